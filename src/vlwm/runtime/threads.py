"""As many of torch's threads as there are free cores.

Threads spin while they wait for each other. If one must share its core, an update takes 10 to 100 times as long as on
a single thread, and no setting of OpenMP's mends that, since oneDNN's kernels have spinning barriers of their own.
"""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

_WINDOW_SECONDS = 0.5


class _Load:
    """How many cores other processes leave to this one."""

    def __init__(self) -> None:
        self.last, self.free = self._sample(), os.cpu_count() or 1

    @staticmethod
    def _sample() -> tuple[float, float, int]:
        """The time; the seconds of work on our cores, less ours and our workers'; and the number of those cores."""
        cores = psutil.cpu_times(percpu=True)
        allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(len(cores))
        work = sum(t.user + t.system + getattr(t, "nice", 0) for i, t in enumerate(cores) if i in allowed)
        return time.monotonic(), work - sum(os.times()[:4]), len(allowed)

    def free_cores(self) -> int:
        then, worked, _ = self.last
        if time.monotonic() - then >= _WINDOW_SECONDS:
            now, work, cores = self.last = self._sample()
            self.free = max(1, cores - int((work - worked) / (now - then) + 0.6))
        return self.free


_load, _outermost = _Load(), threading.local()


@contextmanager
def on_free_cores() -> Iterator[None]:
    """Also a decorator. Within it, each further use looks at the load again. OMP_NUM_THREADS fixes the number."""
    import torch

    def use(count: int) -> None:
        if count != torch.get_num_threads():  # a change empties oneDNN's caches
            torch.set_num_threads(count)

    nested = hasattr(_outermost, "threads")
    most = vars(_outermost).setdefault("threads", torch.get_num_threads())
    try:
        use(most if "OMP_NUM_THREADS" in os.environ else min(most, _load.free_cores()))
        yield
    finally:
        if not nested:
            use(vars(_outermost).pop("threads"))

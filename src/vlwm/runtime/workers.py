"""Worker threads, and worker processes of one thread each, which end with their parent."""

import os
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from typing import TypeVar

import loky
import psutil
import torch

from vlwm.errors import VlwmError
from vlwm.runtime import console

MOST_THREADS = 16
_cores = cache(loky.cpu_count)
T = TypeVar("T")
R = TypeVar("R")


def own_cores() -> int:
    """This process's share of the cores, when torchrun starts several on a host."""
    return max(1, _cores() // int(os.environ.get("LOCAL_WORLD_SIZE", "1")))


def in_threads(function: Callable[[T], R], items: Sequence[T], parallel: bool = True) -> list[R]:
    """`function` of each item, on a thread a core. It should spend its time in a library that lets go of the GIL."""
    if not parallel or len(items) < 2:
        return list(map(function, items))
    with ThreadPoolExecutor(min(own_cores(), MOST_THREADS)) as pool:
        return list(pool.map(function, items))


@contextmanager
def worker_pool(count: int) -> Iterator[Executor]:
    threads = {"LP_NUM_THREADS": "0", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    warnings.filterwarnings("ignore", "A worker was restarted")  # loky takes a loaded dataset for a leak
    pool = loky.ProcessPoolExecutor(count, initializer=_start_worker, initargs=(os.getpid(),), env=threads)
    try:
        yield pool
    except loky.BrokenProcessPool:
        raise VlwmError("A worker process died, perhaps out of memory; rerun with fewer --workers.") from None
    finally:
        pool.shutdown(kill_workers=True)


def _start_worker(parent: int) -> None:
    torch.set_num_threads(1)
    console.silence()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C for all
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()


def _end_with(parent: int) -> None:
    """After kill -9 of the parent, an orphan would keep its folder locked against the rerun."""
    # Not by getppid: on Windows it never changes, and in a virtual environment it names a launcher.
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(parent)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.1)
    os._exit(1)

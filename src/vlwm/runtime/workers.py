"""Worker processes of one thread each, which end with their parent."""

import os
import signal
import threading
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager, suppress

import loky
import psutil
import torch

from vlwm.errors import VlwmError
from vlwm.runtime import console


def own_cores() -> int:
    """This process's share of the cores, when torchrun starts several on a host."""
    return max(1, loky.cpu_count() // int(os.environ.get("LOCAL_WORLD_SIZE", "1")))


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

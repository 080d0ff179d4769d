"""Several ranks under torchrun. With one process, every function here is the identity."""

import atexit
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from vlwm.runtime.files import exclusive

T = TypeVar("T")


def start() -> None:
    """Join the other ranks, if torchrun launched any."""
    if int(os.environ.get("WORLD_SIZE", "1")) > 1 and not dist.is_initialized():
        if torch.cuda.is_available():
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
        # Windows has no NCCL; gloo carries CUDA tensors too.
        backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() and dist.is_nccl_available() else "gloo"
        dist.init_process_group(backend, timeout=timedelta(hours=24))  # a rank may wait out a long collection
        atexit.register(dist.destroy_process_group)


def ranks() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def share(items: Any) -> Any:
    """This rank's contiguous part of a sequence."""
    return items[len(items) * rank() // ranks() : len(items) * (rank() + 1) // ranks()]


def gather(value: T) -> list[T]:
    """Every rank's value, in order. No rank goes on until all have arrived."""
    values = [value] * ranks()
    if ranks() > 1:
        dist.all_gather_object(values, value)
    return values


def on_leader(action: Callable[[], T]) -> T:
    """Run `action` on the first rank alone; all ranks wait for its result."""
    return gather(action() if rank() == 0 else None)[0]  # type: ignore[return-value]


@contextmanager
def claimed(folder: Path, *subfolders: str) -> Iterator[None]:
    """`files.exclusive`, held by the first rank for all."""
    with exclusive(folder, *subfolders) if rank() == 0 else nullcontext():
        gather(None)
        yield


def total(tensor: Tensor) -> Tensor:
    """The sum over ranks. Under DDP, which averages gradients, a loss of such sums has its true gradient."""
    return _Total.apply(tensor) if ranks() > 1 else tensor


class _Total(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, tensor: Tensor) -> Tensor:
        summed = tensor.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(summed)
        return summed

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return total(gradient)

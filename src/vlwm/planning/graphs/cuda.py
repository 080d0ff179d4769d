"""Replaying a whole solve as one CUDA graph, which removes the cost of launching its thousands of kernels."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from functools import cached_property

import torch
from torch import Tensor

_MOST_GRAPHS = 32


class CudaGraphs:
    """Calls functions of tensors. If `enabled`, each is captured once for its key and shapes, then replayed."""

    def __init__(self, enabled: bool) -> None:
        self.enabled = enabled
        self.graphs: OrderedDict[Hashable, tuple[torch.cuda.CUDAGraph, list[Tensor], Tensor]] = OrderedDict()

    def __reduce__(self) -> tuple[type, tuple[bool]]:
        """A graph is tied to the addresses of its tensors, so a copy captures its own."""
        return type(self), (self.enabled,)

    def call(self, key: Hashable, function: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
        if not self.enabled:
            return function(*inputs)
        key = (key, *(tensor.shape for tensor in inputs))
        # A capture sees only the current device: work on another would run once, and never be replayed.
        with torch.cuda.device(inputs[0].device):
            if key not in self.graphs:
                self.graphs[key] = self._capture(function, [tensor.clone() for tensor in inputs])
                if len(self.graphs) > _MOST_GRAPHS:
                    self.graphs.popitem(last=False)
            graph, slots, output = self.graphs[key]
            for slot, tensor in zip(slots, inputs, strict=True):
                slot.copy_(tensor)
            graph.replay()
            return output.clone()

    @cached_property
    def stream(self) -> torch.cuda.Stream:
        """Torch's own stream for captures stays on the device of the process's first."""
        return torch.cuda.Stream()

    def _capture(
        self, function: Callable[..., Tensor], slots: list[Tensor]
    ) -> tuple[torch.cuda.CUDAGraph, list[Tensor], Tensor]:
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            function(*slots)  # libraries set themselves up on first use, which a capture forbids
        torch.cuda.current_stream().wait_stream(self.stream)
        graph = torch.cuda.CUDAGraph()
        # Outputs are cloned at once, so graphs can share their working memory.
        pool = next(iter(self.graphs.values()))[0].pool() if self.graphs else None
        with torch.cuda.graph(graph, pool=pool, stream=self.stream, capture_error_mode="thread_local"):
            output = function(*slots)
        return graph, slots, output

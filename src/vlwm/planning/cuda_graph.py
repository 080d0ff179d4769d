"""Replaying a whole solve as one CUDA graph, which removes the cost of launching its thousands of kernels."""

from collections import OrderedDict
from collections.abc import Callable, Hashable

import torch
from torch import Tensor

_MOST_GRAPHS = 32


class GraphCache:
    """Calls functions of tensors. If `enabled`, each is captured once for its key and shapes, then replayed."""

    def __init__(self, enabled: bool) -> None:
        self.enabled = enabled
        self.graphs: OrderedDict[Hashable, tuple[torch.cuda.CUDAGraph, list[Tensor], Tensor]] = OrderedDict()

    def call(self, key: Hashable, function: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
        if not self.enabled:
            return function(*inputs)
        key = (key, *(tensor.shape for tensor in inputs))
        if key not in self.graphs:
            self.graphs[key] = self._capture(function, [tensor.clone() for tensor in inputs])
            if len(self.graphs) > _MOST_GRAPHS:
                self.graphs.popitem(last=False)
        graph, slots, output = self.graphs[key]
        for slot, tensor in zip(slots, inputs, strict=True):
            slot.copy_(tensor)
        graph.replay()
        return output.clone()

    def _capture(
        self, function: Callable[..., Tensor], slots: list[Tensor]
    ) -> tuple[torch.cuda.CUDAGraph, list[Tensor], Tensor]:
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            function(*slots)  # libraries set themselves up on first use, which a capture forbids
        torch.cuda.current_stream().wait_stream(stream)
        graph = torch.cuda.CUDAGraph()
        # Outputs are cloned at once, so graphs can share their working memory.
        pool = next(iter(self.graphs.values()))[0].pool() if self.graphs else None
        with torch.cuda.graph(graph, pool=pool):
            output = function(*slots)
        return graph, slots, output

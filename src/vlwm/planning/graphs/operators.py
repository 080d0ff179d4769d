"""Torch's operators as ONNX's. A rule gets the graph, the result and the arguments, and names that result."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

Rule = Callable[..., Any]


def _elementwise(kind: str, graph: Any, result: Tensor, *operands: Any) -> str:
    dtype = torch.result_type(*operands) if result.dtype == torch.bool and len(operands) == 2 else result.dtype
    return graph.node(kind, *(graph.cast(operand, dtype) for operand in operands))


def _reduction(kind: str, graph: Any, result: Tensor, x: Tensor, axes: Any = None, keep: bool = False) -> str:
    axes = [axes] if isinstance(axes, int) else axes or list(range(x.ndim))
    return graph.node(kind, graph.cast(x, result.dtype), axes, keepdims=int(keep))


def _clamp(graph: Any, result: Tensor, x: Any, low: Any = None, high: Any = None) -> Any:
    x = graph.cast(x, result.dtype)
    for kind, bound in (("Max", low), ("Min", high)):
        x = x if bound is None else graph.node(kind, x, graph.cast(bound, result.dtype))
    return x


def _linear(graph: Any, result: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> str:
    product = graph.node("MatMul", x, weight.T)
    return product if bias is None else graph.node("Add", product, bias)


def _convolution(
    graph: Any, result: Tensor, x: Tensor, weight: Tensor, bias: Any, strides: Any, pads: Any, gaps: Any, flip: bool,
    _: Any, groups: int,
) -> str:  # fmt: skip
    kind, inputs = "ConvTranspose" if flip else "Conv", [x, weight] if bias is None else [x, weight, bias]
    return graph.node(kind, *inputs, strides=strides, pads=2 * pads, dilations=gaps, group=groups)


def _top(graph: Any, result: Tensor, x: Tensor, count: int, axis: int = -1, largest: bool = True) -> list[str]:
    values = graph.node("TopK", x, [count], outputs=2, axis=axis, largest=int(largest))
    return [values, graph.nodes[-1].output[1]]


def _layer_norm(graph: Any, result: Tensor, x: Tensor, shape: Any, weight: Any, bias: Any, eps: float = 1e-5) -> str:
    weight, bias = torch.ones(shape) if weight is None else weight, torch.zeros(shape) if bias is None else bias
    return graph.node("LayerNormalization", x, weight, bias, axis=-len(shape), epsilon=eps)


def _attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None) -> Tensor:
    scores = query @ key.mT * query.shape[-1] ** -0.5
    return (scores if mask is None else scores + torch.where(mask, 0, -torch.inf)).softmax(-1) @ value


def _index(x: Tensor, indices: list[Tensor | None]) -> Tensor:
    """By whole numbers, on neighbouring axes."""
    first = next(axis for axis, index in enumerate(indices) if index is not None)
    flat: Any = 0
    for size, index in zip(x.shape[first:], indices[first:], strict=False):
        if index is None or index.dtype != torch.int64:
            raise NotImplementedError("a mask, or indices of axes that lie apart")
        flat = flat * size + torch.where(index < 0, index + size, index)
    chosen = x.flatten(first, len(indices) - 1).index_select(first, flat.flatten())
    return chosen.reshape(*x.shape[:first], *flat.shape, *x.shape[len(indices) :])


def _norm(x: Tensor, order: float = 2, axes: Any = None, keep: bool = False) -> Tensor:
    return (x * x if order == 2 else x.abs() ** order).sum(axes, keep) ** (1 / order)


def _power(graph: Any, result: Tensor, x: Any, exponent: Any) -> str:
    kind, *operands = {2: ("Mul", x, x), 0.5: ("Sqrt", x)}.get(exponent, ("Pow", x, exponent))
    return _elementwise(kind, graph, result, *operands)


def _copy(graph: Any, result: Tensor, x: Tensor, **_: Any) -> Any:
    return graph.cast(x, result.dtype)


_SAME_NAME = "Abs Add Ceil Cos Div Exp Floor Log Mul Neg Reciprocal Relu Round Sigmoid Sin Softplus Sqrt Sub Tanh Gelu"
_ELEMENTWISE = {kind.lower(): kind for kind in _SAME_NAME.split()} | {
    "maximum": "Max", "minimum": "Min", "bitwise_not": "Not", "bitwise_and": "And", "bitwise_or": "Or", "eq": "Equal",
    "gt": "Greater", "ge": "GreaterOrEqual", "lt": "Less", "le": "LessOrEqual", "matmul": "MatMul", "bmm": "MatMul",
}  # fmt: skip
_REDUCTIONS = {"sum": "ReduceSum", "mean": "ReduceMean", "amax": "ReduceMax", "amin": "ReduceMin"}

OPERATORS: dict[str, Rule] = {
    **{name: partial(_elementwise, kind) for name, kind in _ELEMENTWISE.items()},
    **{name: partial(_reduction, kind) for name, kind in _REDUCTIONS.items()},
    "argmax": lambda graph, _, x, axis, keep=False: graph.node("ArgMax", x, axis=axis, keepdims=int(keep)),
    "argmin": lambda graph, _, x, axis, keep=False: graph.node("ArgMin", x, axis=axis, keepdims=int(keep)),
    "batch_norm": lambda graph, _, x, weight, bias, mean, variance, *rest: graph.node(
        "BatchNormalization", x, weight, bias, mean, variance, epsilon=rest[2]
    ),
    "cat": lambda graph, result, parts, axis=0: graph.node(
        "Concat", *(graph.cast(part, result.dtype) for part in parts if part.numel()), axis=axis
    ),
    "clamp": _clamp,
    "clamp_min": _clamp,
    "clone": _copy,
    "convolution": _convolution,
    "copy": lambda graph, result, _, x: _copy(graph, result, x.expand_as(result)),
    "gather": lambda graph, _, x, axis, index: graph.node("GatherElements", x, index, axis=axis),
    "index_select": lambda graph, _, x, axis, index: graph.node("Gather", x, index, axis=axis),
    "isnan": lambda graph, _, x: graph.node("IsNaN", x),
    "layer_norm": _layer_norm,
    "linear": _linear,
    "pow": _power,
    "softmax": lambda graph, _, x, axis: graph.node("Softmax", x, axis=axis),
    "to_copy": _copy,
    "topk": _top,
    "where": lambda graph, result, test, *options: graph.node(
        "Where", test, *(graph.cast(option, result.dtype) for option in options)
    ),
}

REWRITES: dict[str, Callable[..., Any]] = {
    "addcmul": lambda x, a, b: x + a * b,
    "all": lambda x, *axes: (~x).float().sum(*axes) <= 0,
    "any": lambda x, *axes: x.float().sum(*axes) > 0,
    "index": _index,
    "isfinite": lambda x: x.abs() < torch.inf,
    "linalg_vector_norm": _norm,
    "ne": lambda a, b: ~(a == b),
    "rsqrt": lambda x: x.sqrt().reciprocal(),
    "rsub": lambda x, other: -x + other,
    "scaled_dot_product_attention": _attention,
    "silu": lambda x: x * x.sigmoid(),
    "sort": lambda x, axis=-1, descending=False: x.topk(x.shape[axis], axis, descending),
    "stack": lambda parts, axis=0: torch.cat([part.unsqueeze(axis) for part in parts], axis),
}
"""Operators in terms of the others. An argument that no rule names stops the recording, so none is ever ignored."""

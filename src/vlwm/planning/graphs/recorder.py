"""Recording one call of a function as an ONNX graph, for inputs of those very shapes.

Torch's exporter takes any model and any size, but a quarter of a minute, which a robot's first plan cannot wait.
With fixed shapes there is little to do: what does not depend on the inputs is a constant, and a view is its strides.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from vlwm.planning.graphs.operators import OPERATORS, REWRITES

_OPSET, _IR_VERSION = 20, 9
_MOST_NODES, _MOST_NUMBERS = 12_000, 1 << 25  # past these, arithmetic is what takes the time


def record(function: Callable[..., Sequence[Tensor]], inputs: Sequence[Tensor]) -> bytes:
    """A graph for `Session.replay`. Raises `NotImplementedError` for what cannot be recorded."""
    with torch.inference_mode():  # in which composite operators, such as a linear layer, arrive whole
        graph, own = Graph(), [tensor.clone(memory_format=torch.contiguous_format) for tensor in inputs]
        slots = [graph.slot(graph.bind(tensor, str(i)), tensor) for i, tensor in enumerate(own)]
        with _Recorder(graph) as recorder:
            outputs = [*function(*own)]
        if not all(map(graph.follows, outputs)):
            raise NotImplementedError("a result that was computed outside torch")
        outputs.insert(0, recorder.same_branches)
        return graph.serialised(slots, [graph.slot(graph.node("Identity", tensor), tensor) for tensor in outputs])


class Graph:
    def __init__(self) -> None:
        import onnx

        self.onnx, self.numbers = onnx, 0
        self.nodes: list[Any] = []
        self.constants: dict[tuple[Any, ...], Any] = {}
        self.values: dict[int, tuple[str, Tensor]] = {}
        """What depends on the inputs, by the address of its storage. Holding the tensor keeps that address taken."""

    def follows(self, value: Any) -> bool:
        if isinstance(value, list | tuple):
            return any(map(self.follows, value))
        return isinstance(value, Tensor) and value.numel() > 0 and _address(value) in self.values

    def bind(self, tensor: Tensor, name: str) -> str:
        self.numbers += tensor.numel()
        whole = tensor.is_contiguous() and tensor.untyped_storage().nbytes() == tensor.nbytes
        if not whole or len(self.nodes) > _MOST_NODES or self.numbers > _MOST_NUMBERS:
            raise NotImplementedError("a write to part of a tensor, or too much work")
        self.values[_address(tensor)] = name, tensor
        return name

    def node(self, kind: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> str:
        names = [self.name(value) for value in inputs]
        results = [f"n{len(self.nodes)}.{i}" for i in range(outputs)]
        self.nodes.append(self.onnx.helper.make_node(kind, names, results, **attributes))
        return results[0]

    def cast(self, value: Any, dtype: torch.dtype) -> Any:
        if not self.follows(value):
            return torch.as_tensor(value, dtype=dtype)
        return value if value.dtype == dtype else self.node("Cast", value, to=self._type(dtype))

    def name(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        if self.follows(value):
            return self._view(value)
        array = value.numpy() if isinstance(value, Tensor) else np.array(value, np.int64)
        key = array.dtype, array.shape, array.tobytes()
        if key not in self.constants:
            self.constants[key] = self.onnx.numpy_helper.from_array(array, f"c{len(self.constants)}")
        return self.constants[key].name

    def _view(self, view: Tensor) -> str:
        """Any chain of views is at most a choice of rows and a transposition."""
        name, base = self.values[_address(view)]
        if view.is_contiguous() and view.numel() == base.numel():
            return name if view.shape == base.shape else self.node("Reshape", name, view.shape)
        axes = [axis for axis in range(view.ndim) if view.shape[axis] > 1]
        order = list(range(view.ndim))
        for place, axis in zip(axes, sorted(axes, key=lambda axis: -(view.stride()[axis] or math.inf)), strict=True):
            order[place] = axis
        if order != sorted(order):
            return self.node("Transpose", view.permute(order), perm=np.argsort(order).tolist())
        places = torch.arange(base.numel()).as_strided(view.shape, view.stride(), view.storage_offset()).numpy().ravel()
        breaks = np.flatnonzero(np.diff(places, prepend=-2) != 1)
        row = int(np.gcd.reduce([base.numel(), len(places), *breaks, *places[breaks]]))
        rows = self.node("Gather", self.node("Reshape", name, [-1, row]), torch.from_numpy(places[::row] // row))
        return self.node("Reshape", rows, view.shape)

    def slot(self, name: str, tensor: Tensor) -> Any:
        return self.onnx.helper.make_tensor_value_info(name, self._type(tensor.dtype), tensor.shape)

    def serialised(self, inputs: list[Any], outputs: list[Any]) -> bytes:
        helper = self.onnx.helper
        graph = helper.make_graph(self.nodes, "recorded", inputs, outputs, self.constants.values())
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=_IR_VERSION)
        return model.SerializeToString()

    def _type(self, dtype: torch.dtype) -> int:
        return self.onnx.helper.np_dtype_to_tensor_dtype(torch.empty(0, dtype=dtype).numpy().dtype)


def _address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


class _Recorder(TorchDispatchMode):
    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.graph, self.same_branches = graph, torch.tensor(True)
        """Whether each number that Python read from a tensor is what it was in the recording."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch would import its compiler, which takes longer than all the rest

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        graph, kwargs, called = self.graph, kwargs or {}, operator.overloadpacket.__name__
        name = called.strip("_")
        if not graph.follows([args, *kwargs.values()]) or name.endswith("_like") or name.startswith("new_"):
            result = operator(*args, **kwargs)
            if name == "randn" and result.numel():  # so that onnxruntime rounds what follows, as if it were an input
                graph.bind(result, graph.name(result))
            return result
        if name == "local_scalar_dense":
            number = operator(*args)
            with self:
                self.same_branches = self.same_branches & (args[0].reshape(()) == number)
            return number
        writes = called.endswith("_") and not called.endswith("__")
        if name not in OPERATORS:
            with self:
                if name in REWRITES:
                    result = REWRITES[name](*args, **kwargs)
                    return args[0].copy_(result) if writes else result
                if (result := operator.decompose(*args, **kwargs)) is not NotImplemented:
                    return result
            if not operator.is_view and name != "unsafe_view":
                raise NotImplementedError(operator)
            return operator(*args, **kwargs)
        result = operator(*args, **kwargs)
        parts = [result] if isinstance(result, Tensor) else result
        # A graph's values have no memory layout, so each is given the plain one.
        parts = parts if writes else [part.clone(memory_format=torch.contiguous_format) for part in parts]
        if parts[0].numel():
            names = OPERATORS[name](graph, parts[0], *args, **kwargs)
            for part, own in zip(parts, [names] if isinstance(result, Tensor) else names, strict=True):
                graph.bind(part, graph.name(own))
        return parts[0] if isinstance(result, Tensor) else tuple(parts)

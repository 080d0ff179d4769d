"""A `privateuseone` device that computes on the CPU, and is as strict as CUDA and Apple's GPU together.

It refuses CPU tensors among its own, float64, a CPU generator, a second thread and operators that Apple's lacks.
Registering it cannot be undone, so it is for a process of its own.
"""

import threading
from functools import partial

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils.backend_registration import _DummyBackendModule, _setup_privateuseone_for_python_backend

NAME = "pretend"
aten = torch.ops.aten
_INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
_LACKING = (aten._linalg_eigh, aten._linalg_svd, aten.linalg_pinv, aten.linalg_lstsq, aten.linalg_qr)
_Generator, _DEVICE_GENERATORS = torch.Generator, {}


class Refused(AssertionError):
    pass


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        if held.dtype in (torch.float64, torch.complex128):
            raise Refused(f"{held.dtype} on the device")
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset(), "dtype": held.dtype}
        tensor = torch.Tensor._make_wrapper_subclass(cls, held.shape, device=f"{NAME}:0", **layout)
        tensor.held = held
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        result = _run(operator, *args, **kwargs or {})
        if operator.is_view or torch.Tag.inplace_view in operator.tags:
            return return_and_correct_aliasing(operator, args, kwargs or {}, result)
        return result

    def tolist(self):
        return self.held.tolist()

    def __repr__(self):
        return f"OnDevice({self.held!r})"

    def __format__(self, spec):
        return format(self.held, spec)

    def __reduce_ex__(self, protocol):
        return self.held.__reduce_ex__(protocol)


class DeviceGenerator(_Generator):
    def __new__(cls, device="cpu"):
        return _Generator.__new__(cls) if torch.device(device).type == NAME else _Generator(device)

    def __init__(self, device):
        _DEVICE_GENERATORS[self._cdata] = self  # an operator is handed another Python object


def _run(operator, *args, **kwargs):
    kind = operator.overloadpacket
    if kind is aten._copy_from:
        operator, kind, args = aten.copy_.default, aten.copy_, (args[1], args[0])
    _check(kind, args, kwargs)
    wrappers = {id(x.held): x for x in pytree.tree_leaves((args, kwargs)) if isinstance(x, OnDevice)}
    if kind is aten.copy_ and not isinstance(args[0], OnDevice):
        return args[0].copy_(args[1].held)
    args, kwargs = pytree.tree_map_only(OnDevice, lambda x: x.held, (args, kwargs))
    leaves = kwargs.get("device") is not None and kwargs["device"].type == "cpu"
    result = operator(*args, **kwargs | ({"device": torch.device("cpu")} if "device" in kwargs else {}))
    if leaves:
        return result
    same = wrappers if operator._schema.is_mutable else {}
    return pytree.tree_map_only(torch.Tensor, lambda x: same[id(x)] if id(x) in same else OnDevice(x), result)


def _check(kind, args, kwargs):
    if threading.current_thread().name.split("-")[0] not in ("MainThread", "Dummy"):  # autograd's own is a dummy
        raise Refused(f"{kind} from a second thread")
    if kind in _LACKING:
        raise Refused(f"{kind} is not on every device")
    if kind is aten._adaptive_avg_pool2d and any(n % m for n, m in zip(args[0].shape[-2:], args[1], strict=True)):
        raise Refused("adaptive pooling at sizes that do not divide")
    if kwargs.get("generator") and kwargs["generator"]._cdata not in _DEVICE_GENERATORS:
        raise Refused(f"{kind} with a CPU generator")
    operands = () if kind is aten.copy_ else (args[0], *args[2:]) if kind in _INDEXING else (args, kwargs)
    for x in pytree.tree_leaves(operands):
        if isinstance(x, torch.Tensor) and not isinstance(x, OnDevice) and x.ndim:
            raise Refused(f"{kind} mixes a CPU tensor {tuple(x.shape)} with the device's")


class _Module(_DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.bfloat16, torch.float16]


def install():
    _setup_privateuseone_for_python_backend(NAME, backend_module=_Module())
    install.libraries = fallback, special = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
    fallback.fallback(_run, "PrivateUse1")
    resizing = (aten.arange.start_step, aten.arange.start, aten.arange.default, aten.eye.default, aten.eye.m)
    for operator in (*resizing, aten._copy_from.default):  # which the fallback cannot serve
        special.impl(operator, partial(_run, operator), "PrivateUse1")
    torch.Generator = DeviceGenerator

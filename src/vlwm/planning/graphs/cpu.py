"""One problem's functions under onnxruntime, where an operation costs a tenth of what it does from Python."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from vlwm.planning.graphs.recorder import record
from vlwm.runtime.onnx_sessions import Session

_MOST_GRAPHS = 32
_recording = ContextVar("recording", default=False)
T = TypeVar("T", bound=Tensor | tuple[Tensor, ...])


class CpuGraphs:
    """Calls functions of tensors. If `enabled`, and for a batch of one, each is recorded once, then replayed."""

    def __init__(self, enabled: bool) -> None:
        self.enabled = enabled
        self.sessions: dict[Hashable, Session | None] = {}

    def __reduce__(self) -> tuple[type, tuple[bool]]:
        return type(self), (self.enabled,)

    def call(self, key: Hashable, function: Callable[..., T], *inputs: Tensor) -> T:
        """`function` gives a tensor, or several."""
        if not self.enabled or len(inputs[0]) > 1 or _recording.get():
            return function(*inputs)
        key = (key, *(tensor.shape for tensor in inputs))
        if key not in self.sessions and len(self.sessions) < _MOST_GRAPHS:
            self.sessions[key] = recorded(function, inputs)
        session = self.sessions.get(key)
        if not (arrays := session and session.replay(tensor.numpy(force=True) for tensor in inputs)):
            return function(*inputs)
        outputs: Any = tuple(map(torch.from_numpy, arrays))
        return outputs if len(outputs) > 1 else outputs[0]


def recorded(function: Callable[..., Any], inputs: Sequence[Tensor]) -> Session | None:
    """None unless the function can be recorded, and its graph gives the same result."""

    def listed(*inputs: Tensor) -> Sequence[Tensor]:
        context = copy_context()
        context.run(_recording.set, True)  # the calls within it become part of its graph
        outputs = context.run(function, *inputs)
        return [outputs] if isinstance(outputs, Tensor) else outputs

    plain = listed(*inputs)
    with suppress(Exception):  # onnxruntime's errors share no narrower base
        session = Session(record(listed, inputs))
        pairs = zip(session.replay(tensor.numpy(force=True) for tensor in inputs) or (), plain, strict=True)
        if all(a.shape == b.shape and np.allclose(a, b.numpy(), 1e-3, 1e-3, equal_nan=True) for a, b in pairs):
            return session
    return None

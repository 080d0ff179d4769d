"""An agent's first plan, for `vlwm plan`. Its graph is kept, so that the same command again need not import torch."""

import hashlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

import vlwm
from vlwm.errors import require
from vlwm.runtime.files import write_bytes
from vlwm.runtime.onnx_sessions import Session
from vlwm.runtime.pictures import read_image

_MOST_KEPT = 16


def first_plan(
    model: str, frames: Sequence[str], goals: Sequence[str], state: Sequence[float], options: Mapping[str, Any]
) -> list[np.ndarray]:
    """The actions, the steps to the goal and whether it is reached, from image files that may be CAMERA=FILE."""
    named = [("", f) if Path(f).exists() or "=" not in f else f.split("=", 1) for f in (*frames, *goals)]
    names = [[name for name, _ in part] for part in (named[: len(frames)], named[len(frames) :])]
    inputs = [read_image(Path(file)) for _, file in named] + [np.array(state, np.float32)] * bool(state)
    path, outputs = _graph_path(model, [names, options, [array.shape for array in inputs]]), None
    with suppress(Exception):  # there is none yet, or it is damaged
        outputs = path and Session(path.read_bytes()).replay(inputs)
    if not outputs:
        outputs, graph = _with_torch(model, names, inputs, dict(options))
        if path and graph:
            _keep(path, graph)
    return [batch[0] for batch in outputs]


def _with_torch(
    name: str, names: list[list[str]], inputs: list[np.ndarray], options: dict[str, Any]
) -> tuple[list[np.ndarray], bytes | None]:
    import torch

    from vlwm.planning.graphs.cpu import recorded

    steps, model = options.pop("steps"), vlwm.load(name, options.pop("device", "auto"), options.pop("data"))
    agent, cameras = vlwm.Agent(model, **options), model.robot.cameras
    wanted = f"Give {len(cameras)} image(s), for: {', '.join(cameras) or 'the camera'}."
    require(all(len(part) == len(cameras) for part in names), wanted)

    def plan(*tensors: torch.Tensor) -> list[torch.Tensor]:
        batches = iter(tensor[None] for tensor in tensors)
        frame, goal = ({a or b: next(batches) for a, b in zip(part, cameras, strict=True)} for part in names)
        agent.reset()
        actions = agent.plan(frame, goal, next(batches, None), steps)
        assert agent.status
        return [torch.from_numpy(array) for array in (actions, agent.status.steps_to_goal, agent.status.reached)]

    if model.joints and (given := inputs[2 * len(cameras) :]):
        size = model.robot.state_dim
        require(len(given[0]) == size, f"The state must have shape ({size},); got {given[0].shape}.")
    tensors = [torch.from_numpy(array) for array in inputs]
    session = recorded(plan, tensors) if agent.graphs.enabled else None
    if session and (outputs := session.replay(inputs)):
        return outputs, session.graph
    return [tensor.numpy() for tensor in plan(*tensors)], None


def _graph_path(model: str, request: Any) -> Path | None:
    """Any change to the model's files, or to this package's, gives another. A model on the hub has none."""
    folder, package = Path(model).expanduser(), Path(vlwm.__file__).parent
    if not folder.is_dir() and not (package / "bundled" / model).is_dir():
        return None
    found = (*package.rglob("*"), *folder.glob("*"), *folder.glob("model/*"))
    files = [file for file in found if file.suffix in (".py", ".json", ".safetensors")]
    stamps = [(file.absolute(), (s := file.stat()).st_size, s.st_mtime_ns, s.st_ctime_ns) for file in sorted(files)]
    digest = hashlib.sha256(repr([model, request, stamps]).encode()).hexdigest()
    return platformdirs.user_cache_path("vlwm") / "plans" / f"{digest[:32]}.onnx"


def _keep(path: Path, graph: bytes) -> None:
    with suppress(OSError, vlwm.VlwmError):  # a read-only or full disk costs only time
        path.parent.mkdir(parents=True, exist_ok=True)
        write_bytes(path, graph)
        for old in sorted(path.parent.glob("*.onnx"), key=lambda file: file.stat().st_mtime)[:-_MOST_KEPT]:
            old.unlink()

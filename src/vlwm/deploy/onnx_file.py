"""A whole plan as one ONNX file: from camera frames to safe actions and the agent's status."""

import copy
import json
import logging
import math
import os
import warnings
from dataclasses import asdict
from pathlib import Path
from typing import Any, Unpack

import torch
from torch import Tensor, nn

from vlwm import checkpoint
from vlwm.config import keywords
from vlwm.errors import optional_import, require
from vlwm.model.world_model import ModelLike
from vlwm.planning.agent import Agent
from vlwm.planning.guided import GuidedPlanner
from vlwm.planning.sight import ASPECT_TOLERANCE, progress, see
from vlwm.runtime.files import require_ours, write_bytes
from vlwm.runtime.images import resize_any
from vlwm.runtime.onnx_sessions import Session

OUTPUTS = ("actions", "steps_to_goal", "reached", "familiar")
_PRODUCER, _OPSET = "vlwm export", 20


def export(model: ModelLike, out: str | os.PathLike[str], **settings: Unpack[keywords.Exporting]) -> Path:
    """Write the guided planner as a file that needs only onnxruntime. `settings` are those of `Agent`."""
    keywords.check(settings, keywords.Exporting)
    require(isinstance(out, str | os.PathLike), f"Give the file as a path; got {out!r:.60}.")
    out, loaded = Path(out).expanduser(), checkpoint.load(model)
    require_ours(out, _PRODUCER, "model that vlwm exported")
    require(loaded.guide, "Only a model with a guide can be exported; train with --guide-ratio above 0.")
    optional_import("onnxscript", "onnx")
    search: dict[str, Any] = dict(settings)
    policy = Policy(Agent(copy.deepcopy(loaded).cpu(), "guided", precision="float32", **search))
    graph = _traced(policy)
    graph.producer_name = _PRODUCER
    for key, value in policy.metadata(checkpoint.fingerprint(loaded)).items():
        graph.metadata_props.add(key=key, value=json.dumps(value))
    content = graph.SerializeToString()
    Session(content)  # so that it fails here, not on the robot
    out.parent.mkdir(parents=True, exist_ok=True)
    write_bytes(out, content)
    return out


class Policy(nn.Module):
    """One problem, as a pure function. A graph cannot raise an error, so on what is unfamiliar it holds still."""

    def __init__(self, agent: Agent) -> None:
        super().__init__()
        assert isinstance(agent.planner, GuidedPlanner)
        self.agent, self.planner, self.model = agent, agent.planner, agent.planner.model
        cameras = self.model.robot.cameras
        self.suffixes = [f".{camera}" for camera in cameras] if len(cameras) > 1 else [""]

    def example(self) -> dict[str, Tensor]:
        """The inputs, by name."""
        model, noise = self.model, self.planner.noise_shape
        images = [kind + suffix for kind in ("frame", "goal") for suffix in self.suffixes]
        return (
            {name: torch.zeros(37 + 2 * i, 53 + 2 * i, 3, dtype=torch.uint8) for i, name in enumerate(images)}
            | ({"state": torch.zeros(model.robot.state_dim)} if model.joints else {})
            | {"last_action": torch.zeros(model.action_dim), "noise": torch.zeros(noise), "steps_left": torch.tensor(0)}
        )

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        model, count = self.model, len(self.suffixes)
        state, (last, noise, steps_left) = inputs[-4][None] if model.joints else None, inputs[-3:]
        (frames, fits), (goals, goals_fit) = self._prepared(inputs[:count]), self._prepared(inputs[count : 2 * count])
        # As one batch, so that the graph holds each encoder once.
        pairs = [torch.cat(pair) for pair in zip(frames, goals, strict=True)]
        both = see(model, pairs, None if state is None else state.expand(2, -1))
        now, goal = both.latents[:1], both.latents[1:, : model.picture_dim]
        familiar = both.familiar.all(0, keepdim=True) & fits & goals_fit
        remaining, reached = progress(model, now, goal)
        actions = model.to_actions(self.planner.solve(now, goal, noise, steps_left.float()))
        angles, limits = model.habits.angles, self.agent.limits
        start = limits.start(now, state, angles.unwrapped(last)[None])
        actions = limits.safe(actions, start, reached, familiar)
        return angles.wrapped(actions)[0], remaining[0], (reached & familiar)[0], familiar[0]

    def _prepared(self, images: tuple[Tensor, ...]) -> tuple[list[Tensor], Tensor]:
        """Each camera's image at the model's size, and whether all have the training frames' shape."""
        fits = torch.tensor(True)
        for image, aspects in zip(images, self.model.robot.aspects, strict=False):
            height, width = (torch.full((), side, dtype=torch.float32) for side in image.shape[:2])
            fits = fits & ((width / height / torch.tensor(aspects) - 1).abs() <= ASPECT_TOLERANCE).any()
        pairs = zip(self.model.encoders, images, strict=True)
        return [encoder.prepared(resize_any(image, encoder.size)[None]) for encoder, image in pairs], fits

    def metadata(self, fingerprint: str) -> dict[str, Any]:
        model, limits = self.model, self.agent.limits
        return asdict(model.robot) | {
            "model": fingerprint,
            "action_dim": model.action_dim,
            "noise_shape": self.example()["noise"].shape,
            "plan_steps": len(self.planner.smoothing),
            "replan_steps": self.planner.executed * model.frameskip,
            "max_step": [step if math.isfinite(step) else None for step in limits.step.tolist()],
        }


def _traced(policy: Policy) -> Any:
    inputs, any_size = policy.example(), dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC)
    sizes = tuple(any_size if tensor.dtype == torch.uint8 else None for tensor in inputs.values())
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        policy(*inputs.values())  # fills every cache of constants, which must not take the tracer's stand-ins
        logging.disable(logging.WARNING)  # the exporter reports on torchvision and on each constant that it keeps
        try:
            program = torch.onnx.export(
                policy.eval(),
                tuple(inputs.values()),
                input_names=list(inputs),
                output_names=OUTPUTS,
                dynamic_shapes=(sizes,),
                opset_version=_OPSET,
                verbose=False,
            )
        finally:
            logging.disable(logging.NOTSET)
    assert program
    graph = program.model_proto
    for node in graph.graph.node:
        node.ClearField("metadata_props")  # stack traces, with this machine's paths
    for image in graph.graph.input[: 2 * len(policy.suffixes)]:
        for axis, name in zip(image.type.tensor_type.shape.dim, ("height", "width"), strict=False):
            axis.dim_param = f"{image.name}.{name}"
    return graph

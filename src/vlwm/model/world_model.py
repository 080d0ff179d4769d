"""An encoder and a predictor, with the preprocessing that they were trained under."""

import copy
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from vlwm.config import RunConfig
from vlwm.config.reading import short_name
from vlwm.errors import VlwmError, require
from vlwm.model.encoders import encoder_class
from vlwm.model.encoders.base import Encoder
from vlwm.model.familiarity import Familiarity
from vlwm.model.guide import Guide, ImitatingGuide
from vlwm.model.habits import Anchor, Habits
from vlwm.model.lewm import OneStepPredictor
from vlwm.model.linear import pack_for_inference
from vlwm.model.observation import Array, Frames, Observation, as_tensor
from vlwm.model.predictor import Context, TokenPredictor
from vlwm.model.robot import Joints, Robot
from vlwm.model.sizes import least_parameters
from vlwm.runtime.devices import require_memory
from vlwm.runtime.threads import on_free_cores

_PIXELS_PER_PASS = {"cpu": 1 << 19}


@dataclass(frozen=True, kw_only=True)
class Provenance:
    """What a model learned from, so that evaluation can keep clear of it."""

    task: str | None = None
    look: str = "plain"
    train_keys: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    validation_keys: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    test_keys: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    episodes: list[dict[str, Any]] = field(default_factory=list)
    """For people to read: each dataset's name, and the numbers of its validation and test episodes."""
    scene: np.ndarray | None = None
    """A thumbnail of the mean training frame, by which data of an unnamed task is told from another's."""


class WorldModel(nn.Module):
    action_mean: Tensor
    action_std: Tensor
    action_low: Tensor
    action_high: Tensor

    tolerance: Tensor
    """The distance within which two pictures' latents show the same state. Until it is measured, none do."""
    pace: Tensor
    """The usual distance between the latents of pictures a block apart."""

    def __init__(
        self, config: RunConfig, action_dim: int, provenance: Provenance | None = None, robot: Robot | None = None
    ) -> None:
        super().__init__()
        require_memory(4 * least_parameters(config), "A model of these sizes", "Check its widths and depths.")
        self.config, self.action_dim, self.frameskip = config, action_dim, config.model.frameskip
        self.provenance, self.robot = provenance or Provenance(), robot or Robot()
        self.picture_dim = len(self.robot.cameras) * config.model.latent_dim
        self.latent_dim = self.picture_dim + self.robot.state_dim
        """A latent holds each camera's part, then the robot's state. A goal's has the cameras' alone."""
        self.encoder, *others = (encoder_class(config.model)(config.model) for _ in self.robot.cameras)
        self.other_encoders = nn.ModuleList(others)
        predictor = TokenPredictor if config.model.method == "vlwm" else OneStepPredictor
        self.predictor = predictor(replace(config.model, latent_dim=self.latent_dim), self.frameskip * action_dim)
        self.guide = None
        if config.guide.guide_ratio:
            guide = ImitatingGuide if config.guide.imitate else Guide
            self.guide = guide(config.guide, self.latent_dim, self.picture_dim, self.frameskip * action_dim)
        self.joints = Joints(self.robot.state_dim) if self.robot.state_dim else None
        self.habits = Habits(action_dim)
        checks = nn.ModuleList(Familiarity(config.model.latent_dim) for _ in self.robot.cameras)
        self.familiarity = cast(Sequence[Familiarity], checks)
        for name, value in {"mean": 0.0, "std": 1.0, "low": -1.0, "high": 1.0}.items():
            self.register_buffer(f"action_{name}", torch.full((action_dim,), value))
        self.register_buffer("tolerance", -torch.ones(()))
        self.register_buffer("pace", torch.ones(()))

    @property
    def device(self) -> torch.device:
        return self.action_mean.device

    @property
    def encoders(self) -> list[Encoder]:
        """One for each camera."""
        return [self.encoder, *cast(Sequence[Encoder], self.other_encoders)]

    @property
    def anchor(self) -> Anchor:
        return self.predictor.anchor

    def fit_actions(self, actions: np.ndarray) -> None:
        """Take the scale and the bounds of actions from (N, A) training rows."""
        low, high = actions.min(0), actions.max(0)
        std = np.where(low < high, actions.std(0, ddof=1, dtype=np.float64), 1)
        self.action_mean.copy_(torch.from_numpy(actions.mean(0, dtype=np.float64)))
        self.action_std.copy_(torch.from_numpy(std))
        self.action_low.copy_(torch.from_numpy(low))
        self.action_high.copy_(torch.from_numpy(high))

    @property
    def has_action_statistics(self) -> bool:
        return not self.action_std.isnan().any()

    def require_action_statistics(self) -> None:
        require(
            self.has_action_statistics,
            "This LeWM checkpoint does not hold the scale of its actions. Give the dataset that it was trained on: "
            "--data PATH, or vlwm.load(name, data=PATH).",
        )

    def require_guide(self) -> Guide:
        if self.guide is None:
            raise VlwmError("This model has no guide; use planner p1, or train with --guide-ratio above 0.")
        return self.guide

    def to_blocks(self, actions: Tensor) -> Tensor:
        """(..., K * frameskip, A) in the task's units to normalised blocks (..., K, frameskip * A)."""
        scores = (self.habits.angles.unwrapped(actions) - self.action_mean) / self.action_std
        return scores.unflatten(-2, (-1, self.frameskip)).flatten(-2)

    def to_actions(self, blocks: Tensor) -> Tensor:
        return blocks.unflatten(-1, (self.frameskip, -1)).flatten(-3, -2) * self.action_std + self.action_mean

    def block_bounds(self) -> tuple[Tensor, Tensor]:
        """The data's action range, as normalised blocks (frameskip * A,)."""
        low, high = (bound.expand(self.frameskip, -1) for bound in (self.action_low, self.action_high))
        return self.to_blocks(low)[0], self.to_blocks(high)[0]

    @torch.no_grad()
    @on_free_cores()
    def encode(self, frames: Frames | Observation, state: Array | None = None) -> Tensor:
        """uint8 frames (..., H, W, 3) of any size, or a dict of them by camera, to latents (..., D).

        A model that reads the robot's `state` (..., S) appends it. Without that, the latent serves as a goal.
        """
        observation = Observation.of(frames, state)
        step = max(1, _PIXELS_PER_PASS.get(self.device.type, 1 << 24) // self.encoder.size**2)
        parts = [
            torch.cat([encoder(encoder.prepared(part.to(self.device))).float() for part in images.split(step)])
            for encoder, images in zip(self.encoders, self.by_camera(observation), strict=True)
        ]
        return self.joined(parts, self.state_of(observation)).reshape(*observation.batch_shape, -1)

    def joined(self, pictures: Sequence[Tensor], state: Tensor | None) -> Tensor:
        """Each camera's latents, and the robot's state, as one latent."""
        return torch.cat([*pictures, self.joints(state)] if self.joints and state is not None else list(pictures), -1)

    def by_camera(self, observation: Observation) -> list[Tensor]:
        """Each camera's frames as (N, H, W, 3). A camera may be called by the end of its name."""
        given, cameras = observation.frames, self.robot.cameras
        if len(given) == len(cameras) == 1:
            names = list(given)
        else:
            short = {short_name(name): name for name in given}
            names = [name if name in given else short.get(short_name(name), "?") for name in cameras]
        require(
            len(set(names) & given.keys()) == len(cameras),
            f"The model needs an image for each of its cameras, as a dict with {', '.join(cameras)}; "
            f"got {', '.join(given) or 'one image'}.",
        )
        return [given[name].reshape(-1, *given[name].shape[-3:]) for name in names]

    def state_of(self, observation: Observation) -> Tensor | None:
        """(N, S), if the model reads the robot's state and is given it."""
        if observation.state is None or self.joints is None:
            return None
        shape, state = (*observation.batch_shape, self.robot.state_dim), observation.state
        require(state.shape == shape, f"The state must have shape {shape}; got {tuple(state.shape)}.")
        return state.reshape(-1, shape[-1]).to(self.device)

    def specialised(self, dtype: torch.dtype) -> "WorldModel":
        """A frozen copy for planning, with its heavy layers in `dtype`. Latents and actions stay in float32."""
        model = copy.deepcopy(self).eval().requires_grad_(False)
        for heavy in filter(None, (model.predictor.blocks, model.guide)):
            heavy.to(dtype)
        for encoder in model.encoders:
            encoder.narrow(dtype)
        pack_for_inference(model)
        return model

    def predict(self, z_history: Array, actions: Array, past_actions: Array | None = None) -> Tensor:
        """Latents (B, K, D) after each block of `actions` (B, K * frameskip, A), in the task's units.

        `z_history` (B, L, D) is a block apart, oldest first. K past the longest jump is chunked.
        LeWM with L > 1 also needs `past_actions` (B, (L - 1) * frameskip, A), taken between those frames.
        """
        self.require_action_statistics()
        latents = as_tensor(z_history, "z_history").to(self.device, torch.float32)
        size = self.latent_dim
        require(
            latents.ndim == 3 and latents.shape[1] > 0 and latents.shape[2] == size,
            f"z_history must have shape (B, L, {size}); got {tuple(latents.shape)}."
            + " Give encode the robot's state too." * bool(self.joints),
        )
        blocks = self._checked_blocks("actions", actions, len(latents))
        past = None
        if past_actions is not None and latents.shape[1] > 1:
            past = self._checked_blocks("past_actions", past_actions, len(latents))
        chunks = even_chunks(blocks.shape[1], self.config.model.longest_jump)
        return self.predictor.rollout(Context(latents, past), chunks)(blocks[:, None])[:, 0]

    def _checked_blocks(self, name: str, actions: Array, batch: int) -> Tensor:
        steps = as_tensor(actions, name).to(self.device, torch.float32)
        require(
            steps.ndim == 3
            and (steps.shape[0], steps.shape[2]) == (batch, self.action_dim)
            and steps.shape[1] > 0
            and steps.shape[1] % self.frameskip == 0,
            f"{name} must have shape ({batch}, K * {self.frameskip}, {self.action_dim}); got {tuple(steps.shape)}.",
        )
        return self.to_blocks(steps)


def even_chunks(horizon: int, chunk: int) -> tuple[int, ...]:
    """Jumps of `chunk` blocks that sum to `horizon`, the last one clipped."""
    return tuple(min(chunk, horizon - done) for done in range(0, horizon, chunk))


ModelLike = WorldModel | str | os.PathLike[str]
"""A loaded model, a run or model folder, a bundled model's name or a hub id."""

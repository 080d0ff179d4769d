"""The default encoder: points that ride on the agent and on what it moves, learned from frames and actions alone."""

from typing import Any

import torch
from torch import Tensor

from vlwm.config import ModelConfig, OptimConfig, RunConfig
from vlwm.model.encoders.base import Encoder
from vlwm.model.encoders.keypoints.network import GLANCE_FEATURES, Network, floats
from vlwm.model.encoders.keypoints.reaching import Reaching
from vlwm.model.encoders.keypoints.stages import Discovery, Refinement
from vlwm.model.encoders.keypoints.views import Warp, degraded
from vlwm.model.stage import Episodes, Stage


class KeypointEncoder(Encoder, name="keypoints"):
    own_settings = frozenset({"keypoints", "perception_steps", "knocked_share"})
    size_multiple = 8

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        self.network = Network(config.image_size, config.keypoints, config.latent_dim)

    @classmethod
    def defaults(cls, preset: RunConfig) -> dict[str, Any]:
        return {"image_size": min(preset.model.image_size, 64)}

    def stages(self, train: Episodes, validation: Episodes, optim: OptimConfig) -> list[Stage]:
        if (joints := train.state(train.first_rows[:1])) is not None:
            return [Reaching(self.network, train, optim, joints.shape[-1])]
        discovery = Discovery(self.network, train, optim)
        return [discovery, Refinement(discovery, optim)]

    def forward(self, frames: Tensor) -> Tensor:
        with torch.autocast(frames.device.type, enabled=False):
            return (self.network(floats(frames)).features() - self.network.feature_mean) @ self.network.projection

    def points(self, frames: Tensor) -> Tensor:
        return ((self.network(floats(frames)).points[:, self.network.used] + 1) / 2).clamp(0, 1)

    def things(self) -> Tensor:
        """Those made of neither the agent's keypoint nor the glances."""
        weights = self.network.projection
        return weights.any(0) & ~weights[:4].any(0) & ~weights[-GLANCE_FEATURES:].any(0)

    def knocked(self, frames: Tensor, setups: Tensor) -> Tensor:
        images = floats(frames)
        warps = Warp(images.new_empty(int(setups.max()) + 1), upright=int(setups.max()) + 1)
        return degraded(warps[setups].images(images)).mul_(255).round_().byte().permute(0, 2, 3, 1)

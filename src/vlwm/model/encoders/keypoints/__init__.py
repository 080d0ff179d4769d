"""The default encoder: points that ride on the agent and on what it moves, learned from frames and actions alone."""

from typing import Any

import torch
from torch import Tensor

from vlwm.config import ModelConfig, OptimConfig, RunConfig
from vlwm.model.encoders.base import Encoder
from vlwm.model.encoders.keypoints.network import Network, floats
from vlwm.model.encoders.keypoints.stages import Discovery, Refinement
from vlwm.model.stage import Episodes, Stage


class KeypointEncoder(Encoder, name="keypoints"):
    own_settings = frozenset({"keypoints", "perception_steps"})
    size_multiple = 8

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        self.network = Network(config.image_size, config.keypoints, config.latent_dim)

    @classmethod
    def defaults(cls, preset: RunConfig) -> dict[str, Any]:
        return {"image_size": min(preset.model.image_size, 64)}

    def stages(self, train: Episodes, validation: Episodes, optim: OptimConfig) -> list[Stage]:
        discovery = Discovery(self.network, train, optim)
        return [discovery, Refinement(discovery, train, optim)]

    def forward(self, frames: Tensor) -> Tensor:
        with torch.autocast(frames.device.type, enabled=False):
            return (self.network(floats(frames)).features() - self.network.feature_mean) @ self.network.projection

    def points(self, frames: Tensor) -> Tensor:
        return ((self.network(floats(frames)).points[:, self.network.used] + 1) / 2).clamp(0, 1)

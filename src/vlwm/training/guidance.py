"""Fitting the guide to the latents of the finished world model."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vlwm.data.corpus import Segments
from vlwm.model.world_model import WorldModel
from vlwm.training.guide_losses import distance_loss, prior_loss
from vlwm.training.latents import LatentTable
from vlwm.training.loop import Stage

_LEARNING_RATE, _WEIGHT_DECAY = 1.2e-2, 0.03
_ARRIVED_SHARE = 0.04
_VALIDATION_PAIRS = 2048


class GuideStage(Stage):
    name = "guide"

    def __init__(
        self, model: WorldModel, train: Segments, validation: Segments, latents: LatentTable, world_steps: int
    ) -> None:
        super().__init__(model)
        assert model.guide is not None
        self.trained = self.guide = model.guide
        self.config, self.train, self.latents = model.config.guide, train, latents
        self.train_starts, self.validation_starts = train.block_starts(), validation.block_starts()
        self.steps = max(1, round(self.config.guide_ratio * world_steps))
        self.optim = replace(self.optim.annealed(_LEARNING_RATE), weight_decay=_WEIGHT_DECAY, muon=True)

    def losses(self, update: int) -> dict[str, Tensor]:
        sharing = max(0.02, 1 - 10 * update / self.steps)
        return self._losses(self.train_starts, self.config.guide_batch, sharing, [self.optim.seed, update])

    def validate(self, update: int) -> dict[str, Any]:
        losses = self._losses(self.validation_starts, _VALIDATION_PAIRS, 0.02, [0])
        return {"validation_loss": losses["loss"].item()}

    def _losses(self, starts: np.ndarray, count: int, sharing: float, seed: list[int]) -> dict[str, Tensor]:
        model, lookahead, rng = self.model, self.config.lookahead, np.random.default_rng(seed)
        rows = rng.choice(starts, count)
        furthest = np.minimum((self.train.last_rows(rows) - rows) // model.frameskip, self.config.reach)
        gaps = 1 + (rng.random(count) ** 1.5 * furthest).astype(np.int64)  # near goals need the most precision
        latents, goals = self.latents[rows], self.latents[rows + gaps * model.frameskip]
        actions = model.to_blocks(self.train.actions_from(rows, lookahead))
        taken = torch.from_numpy(gaps).to(model.device, torch.float32)
        prior = prior_loss(self.guide.propose(latents, goals, taken), actions, taken, sharing)
        arrived = torch.arange(count, device=model.device) < _ARRIVED_SHARE * count
        estimated = self.guide.blocks_to_goal(torch.where(arrived[:, None], goals, latents), goals)
        distance = distance_loss(estimated, taken * ~arrived)
        return {"loss": prior + distance, "prior": prior, "distance": distance}

"""Fitting the guide in hindsight: any later frame of an episode is a goal that its actions reached."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vlwm.data.corpus import Segments
from vlwm.model.guide import Proposals
from vlwm.model.stage import Stage
from vlwm.model.world_model import WorldModel
from vlwm.training.latents import LatentTable

_LEARNING_RATE, _WEIGHT_DECAY = 1.2e-2, 0.03
_ARRIVED_SHARE = 0.04
_EXPECTILE = 0.8
_BLOCK_DISCOUNT = 0.7  # only the first block is ever executed; later ones matter less
_SIDE_WEIGHT = 0.05
_VALIDATION_PAIRS = 2048


class GuideStage(Stage):
    name = "guide"

    def __init__(
        self, model: WorldModel, train: Segments, validation: Segments, latents: LatentTable, world_steps: int
    ) -> None:
        super().__init__(model.config.optim)
        self.model = model
        assert model.guide is not None
        self.trained = self.guide = model.guide
        self.judged_by = {"validation_prior": self.guide.prior, "validation_distance": self.guide.distance}
        self.config, self.train, self.latents = model.config.guide, train, latents
        self.train_starts, self.validation_starts = train.block_starts(), validation.block_starts()
        self.steps = max(1, round(self.config.guide_ratio * world_steps))
        self.optim = replace(self.optim.annealed(_LEARNING_RATE), weight_decay=_WEIGHT_DECAY, muon=True)

    def losses(self, update: int) -> dict[str, Tensor]:
        sharing = max(0.02, 1 - 10 * update / self.steps)
        return self._losses(self.train_starts, self.config.guide_batch, sharing, [self.optim.seed, update])

    def validate(self, update: int) -> dict[str, Any]:
        losses = self._losses(self.validation_starts, _VALIDATION_PAIRS, 0.02, [0])
        return {f"validation_{name}": loss.item() for name, loss in losses.items()}

    def _losses(self, starts: np.ndarray, count: int, sharing: float, seed: list[int]) -> dict[str, Tensor]:
        model, lookahead, rng = self.model, self.config.lookahead, np.random.default_rng(seed)
        rows = rng.choice(starts, count)
        furthest = np.minimum((self.train.last_rows(rows) - rows) // model.frameskip, self.config.reach)
        gaps = 1 + (rng.random(count) ** 1.5 * furthest).astype(np.int64)  # near goals need the most precision
        latents, goals = self.latents[rows], self.latents[rows + gaps * model.frameskip]
        actions = model.anchor.relative(model.to_blocks(self.train.actions_from(rows, lookahead)), latents[:, None])
        arrivals, goals = goals, goals[:, : model.picture_dim]
        taken = torch.from_numpy(gaps).to(model.device, torch.float32)
        prior = prior_loss(self.guide.propose(latents, goals, taken), actions, taken, sharing)
        arrived = torch.arange(count, device=model.device) < _ARRIVED_SHARE * count
        estimated = self.guide.blocks_to_goal(torch.where(arrived[:, None], arrivals, latents), goals)
        distance = distance_loss(estimated, taken * ~arrived)
        return {"loss": prior + distance, "prior": prior, "distance": distance}


def distance_loss(estimated: Tensor, taken: Tensor) -> Tensor:
    """Relative error of block counts. Overestimates cost more, so the estimate follows the quick episodes."""
    error = (estimated + 2).log() - (taken + 2).log()
    return (torch.where(error > 0, _EXPECTILE, 1 - _EXPECTILE) * error.square()).mean()


def prior_loss(proposals: Proposals, actions: Tensor, gaps: Tensor, sharing: float) -> Tensor:
    """Only the nearest mode learns from a sample, so modes part ways instead of averaging.

    `actions` (B, K, A) count for the `gaps` (B,) blocks before the goal. All modes get `sharing` of the loss,
    so that none is left unused.
    """
    blocks = torch.arange(actions.shape[1], device=actions.device)
    weights = F.normalize((blocks < gaps[:, None]) * _BLOCK_DISCOUNT**blocks, 1)
    strays = ((proposals.actions - actions[:, None]).square().mean(-1) + 1e-3).sqrt()
    errors = (strays * weights[:, None]).sum(-1)
    least, nearest = errors.min(1)
    samples = torch.arange(len(actions), device=actions.device)
    spreads = proposals.spreads[samples, nearest]
    spread_loss = ((spreads.log() + strays.detach()[samples, nearest] / spreads) * weights).sum(-1).mean()
    side = F.cross_entropy(proposals.logits, nearest) + spread_loss
    return torch.lerp(least.mean(), errors.mean(), sharing) + _SIDE_WEIGHT * side

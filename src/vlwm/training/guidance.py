"""Fitting the guide in hindsight: any later frame of an episode is a goal that its actions reached."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vlwm.data.corpus import Segments
from vlwm.model.guide import Proposals
from vlwm.model.stage import Stage
from vlwm.model.world_model import WorldModel
from vlwm.training.latents import LatentTable
from vlwm.training.optimiser import learning_rate
from vlwm.training.strays import Strays

_LEARNING_RATE, _WEIGHT_DECAY = 1.2e-2, 0.03
_ARRIVED_SHARE = 0.04
_EXPECTILE = 0.8
_BLOCK_DISCOUNT = 0.7  # only the first block is ever executed; later ones matter less
_SIDE_WEIGHT = 0.05
_NEAR_BLOCKS, _FAR_BLOCKS, _FAR_GOAL_NOISE = 3, 8, 0.2
_VALIDATION_PAIRS = 2048
_REIN_RANGE = 0.5, 4.0
_UPTURN, _GAP = 1.02, 1.2  # a validation loss over its least, and over the training loss
_REINED_DECAY, _REINED_PICTURE_NOISE, _REINED_STATE_NOISE = 0.5, 1.4, 0.6


class GuideStage(Stage):
    """On few episodes a network soon learns them by heart. Each time its validation loss turns up, it is reined in.

    Its inputs are then shifted by noise that leaves the way to the goal as it is, its weights decay faster, and
    the prior's modes draw together.
    """

    name = "guide"

    def __init__(
        self, model: WorldModel, train: Segments, validation: Segments, latents: LatentTable, world_steps: int
    ) -> None:
        super().__init__(replace(model.config.optim.annealed(_LEARNING_RATE), weight_decay=_WEIGHT_DECAY, muon=True))
        assert model.guide is not None
        self.model, self.config, self.train, self.latents = model, model.config.guide, train, latents
        self.trained = self.guide = model.guide
        self.judged_by = {"validation_prior": self.guide.prior, "validation_distance": self.guide.distance}
        self.train_starts, self.validation_starts = train.block_starts(), validation.block_starts()
        self.steps = max(1, round(self.config.guide_ratio * world_steps))
        self.reins, self.least = torch.zeros(2), torch.full((2,), torch.inf)
        if self.optim.keep_best:
            self.helpers = nn.ParameterList(nn.Parameter(x, requires_grad=False) for x in (self.reins, self.least))

    @cached_property
    def strays(self) -> Strays:
        return Strays(self.model, self.train, self.latents, self.optim)

    def losses(self, update: int) -> dict[str, Tensor]:
        sharing = max(0.02, 1 - 10 * update / self.steps, min(1, 2 * self.reins[0].item()))
        return self._losses(self.train_starts, self.config.guide_batch, sharing, [self.optim.seed, update], self.reins)

    @torch.no_grad()
    def after_update(self, update: int) -> None:
        for rein, network in zip(self.reins.tolist(), self.judged_by.values(), strict=True):
            for weight in network.parameters() if rein else ():
                weight.mul_(1 - rein * _REINED_DECAY * learning_rate(update, self.steps, self.optim))

    def validate(self, update: int) -> dict[str, Any]:
        losses, known = (
            self._losses(starts, _VALIDATION_PAIRS, 0.02, [0], torch.zeros(2))
            for starts in (self.validation_starts, self.train_starts)
        )
        now, learned = (torch.stack([x["prior"], x["distance"]]).cpu() for x in (losses, known))
        if self.optim.keep_best:
            overfits = (now > _UPTURN * self.least) & (now > _GAP * learned)
            self.reins.copy_(torch.where(overfits, (2 * self.reins).clamp(*_REIN_RANGE), self.reins))
            self.least.copy_(self.least.minimum(now))
        return {f"validation_{name}": loss.item() for name, loss in losses.items()} | {
            "reins": self.reins.mean().item()
        }

    def _losses(
        self, starts: np.ndarray, count: int, sharing: float, seed: list[int], reins: Tensor
    ) -> dict[str, Tensor]:
        model, lookahead, rng = self.model, self.config.lookahead, np.random.default_rng(seed)
        rows = rng.choice(starts, count)
        furthest = np.minimum((self.train.last_rows(rows) - rows) // model.frameskip, self.config.reach)
        gaps = 1 + (rng.random(count) ** 1.5 * furthest).astype(np.int64)  # near goals need the most precision
        pairs = self.latents[np.stack([rows, rows + gaps * model.frameskip])]
        blocks = model.to_blocks(self.train.actions_from(rows, lookahead))
        actions = model.anchor.relative(blocks, pairs[0, :, None])
        taken, size = torch.from_numpy(gaps).to(model.device, torch.float32), model.picture_dim
        if self.config.stray and self.guide.training:
            shifts, remedies = self.strays.draw(rows, True, rng)
            later = model.anchor.relative(blocks[:, 1:], (pairs[0] + shifts)[:, None])
            actions = torch.cat([(actions[:, 0] + remedies)[:, None], later], 1)
            # A far goal is vague: neither where the agent is in it nor its fine detail should change the way there.
            vague = self.strays.draw(rows + gaps * model.frameskip, gaps > _NEAR_BLOCKS, rng)[0]
            blur = _FAR_GOAL_NOISE * pairs[0].std(0).mean() * (taken[:, None] / _FAR_BLOCKS).clamp(max=1)
            pairs = pairs + torch.stack([shifts, vague + blur * torch.randn_like(vague)])
        (latents, goals), (here, there) = (self._shifted(pairs, rein) for rein in reins.tolist())
        proposals = self.guide.propose(latents, goals[:, :size], taken.clamp(max=self.config.clock))
        prior = prior_loss(proposals, actions, taken, sharing, self._weights())
        arrived = torch.arange(count, device=model.device) < _ARRIVED_SHARE * count
        estimated = self.guide.blocks_to_goal(torch.where(arrived[:, None], there, here), there[:, :size])
        distance = distance_loss(estimated, taken * ~arrived)
        losses = {"loss": prior + distance, "prior": prior, "distance": distance}
        if not self.guide.training:  # the best of several modes would flatter a prior that scatters them
            mean = (proposals.logits.softmax(-1)[..., None, None] * proposals.actions).sum(1, keepdim=True)
            losses["prior"] = _errors(mean, actions, taken, self._weights())[0].sum(-1).mean()
        return losses

    def _shifted(self, pairs: Tensor, rein: float) -> Tensor:
        if not rein:
            return pairs
        size, scales = self.model.picture_dim, torch.full_like(pairs[0, 0], _REINED_STATE_NOISE)
        scales[:size] = _REINED_PICTURE_NOISE * pairs[0, :, :size].std(0).mean()
        return pairs + rein * scales * torch.randn_like(pairs[0]) * torch.rand_like(pairs[0, :, :1])

    def _weights(self) -> Tensor:
        """Among absolute actions, a joint that only trembles counts for less than one that moves."""
        anchor = self.model.anchor
        anchored = anchor.weight.abs().sum(0) > 0
        weights = torch.where(anchored, anchor.scale / (anchor.scale * anchored).max().clamp(min=1e-9), 1).square()
        return weights / weights.mean()


def distance_loss(estimated: Tensor, taken: Tensor) -> Tensor:
    """Relative error of block counts. Overestimates cost more, so the estimate follows the quick episodes."""
    error = (estimated + 2).log() - (taken + 2).log()
    return (torch.where(error > 0, _EXPECTILE, 1 - _EXPECTILE) * error.square()).mean()


def prior_loss(
    proposals: Proposals, actions: Tensor, gaps: Tensor, sharing: float, importance: Tensor | float = 1
) -> Tensor:
    """Only the nearest mode learns from a sample, so modes part ways instead of averaging.

    `actions` (B, K, A) count for the `gaps` (B,) blocks before the goal. All modes get `sharing` of the loss,
    so that none is left unused.
    """
    by_block, strays, weights = _errors(proposals.actions, actions, gaps, importance)
    errors = by_block.sum(-1)
    least, nearest = errors.min(1)
    samples = torch.arange(len(actions), device=actions.device)
    spreads = proposals.spreads[samples, nearest]
    spread_loss = ((spreads.log() + strays.detach()[samples, nearest] / spreads) * weights).sum(-1).mean()
    side = F.cross_entropy(proposals.logits, nearest) + spread_loss
    return torch.lerp(least.mean(), errors.mean(), sharing) + _SIDE_WEIGHT * side


def _errors(modes: Tensor, actions: Tensor, gaps: Tensor, importance: Tensor | float) -> tuple[Tensor, Tensor, Tensor]:
    """Each mode's weighted and plain RMS error in each block (B, M, K), and the blocks' weights (B, K)."""
    blocks = torch.arange(actions.shape[1], device=actions.device)
    weights = F.normalize((blocks < gaps[:, None]) * _BLOCK_DISCOUNT**blocks, 1)
    strays = ((modes - actions[:, None]).square().mul(importance).mean(-1) + 1e-3).sqrt()
    return strays * weights[:, None], strays, weights

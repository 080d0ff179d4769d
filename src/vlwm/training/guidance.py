"""Fitting the guide in hindsight: any later frame of an episode is a goal that its actions reached."""

from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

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

_ARRIVED_SHARE = 0.04
_EXPECTILE = 0.8
_BLOCK_DISCOUNT = 0.7  # only the first block is ever executed; later ones matter less
_SIDE_WEIGHT = 0.05
_NEAR_BLOCKS, _FAR_BLOCKS, _FAR_GOAL_NOISE = 3, 8, 0.2
_VALIDATION_PAIRS = 2048
_REIN_RANGE = 0.5, 4.0
_UPTURN, _GAP = 1.02, 1.2  # a validation loss over its least, and over the training loss
_REINED_DECAY, _REINED_PICTURE_NOISE, _REINED_STATE_NOISE = 0.5, 1.4, 0.6


class Pairs(NamedTuple):
    rows: np.ndarray
    latents: Tensor
    goals: Tensor
    """The latents `gaps` blocks later."""
    gaps: Tensor
    actions: Tensor
    """(B, lookahead, A), relative to the anchor."""
    told: Tensor
    """The deadline that the prior is given, in blocks."""
    counted: Tensor
    """The blocks of `actions` that it learns."""


class GuideStage(Stage):
    """On few episodes a network soon learns them by heart. Each time its validation loss turns up, it is reined in.

    Its inputs are then shifted by noise that leaves the way to the goal as it is, its weights decay faster, and
    the prior's modes draw together.
    """

    name = "guide"
    peak_rate, decay, may_rein = 1.2e-2, 0.03, True

    def __init__(
        self, model: WorldModel, train: Segments, validation: Segments, latents: LatentTable, world_steps: int
    ) -> None:
        super().__init__(replace(model.config.optim.annealed(self.peak_rate), weight_decay=self.decay, muon=True))
        assert model.guide is not None
        self.model, self.config, self.train, self.latents = model, model.config.guide, train, latents
        self.trained = self.guide = model.guide
        self.judged_by = {"validation_prior": self.guide.prior, "validation_distance": self.guide.distance}
        self.train_starts, self.validation_starts = train.block_starts(), validation.block_starts()
        self.steps = max(1, round(self.config.guide_ratio * world_steps))
        self.reins, self.least = torch.zeros(2), torch.full((2,), torch.inf)
        if self.optim.keep_best:
            self.helpers = nn.ParameterList(nn.Parameter(x, requires_grad=False) for x in (self.reins, self.least))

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
        if self.optim.keep_best and self.may_rein:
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
        gaps = self.gaps(np.minimum((self.train.last_rows(rows) - rows) // model.frameskip, self.config.reach), rng)
        now, later = self.latents[np.stack([rows, rows + gaps * model.frameskip])]
        actions = model.anchor.relative(model.to_blocks(self.train.actions_from(rows, lookahead)), now[:, None])
        taken, size = torch.from_numpy(gaps).to(now), model.picture_dim
        pairs = Pairs(rows, now, later, taken, actions, told=taken, counted=taken)
        shown = self.varied(pairs, rng) if self.guide.training else pairs
        (latents, goals), (here, there) = (self._shifted(shown, rein) for rein in reins.tolist())
        proposals = self.guide.propose(latents, goals[:, :size], shown.told)
        prior = prior_loss(proposals, self.misses(proposals.actions - shown.actions[:, None]), shown.counted, sharing)
        arrived = torch.arange(count, device=model.device) < _ARRIVED_SHARE * count
        estimated = self.guide.blocks_to_goal(torch.where(arrived[:, None], there, here), there[:, :size])
        distance = distance_loss(estimated, taken * ~arrived)
        losses = {"loss": prior + distance, "prior": prior, "distance": distance}
        if not self.guide.training:  # the best of several modes would flatter a prior that scatters them
            mean = (proposals.logits.softmax(-1)[..., None, None] * proposals.actions).sum(1, keepdim=True)
            losses["prior"] = (self.misses(mean - actions[:, None])[:, 0] * _weights(taken, lookahead)).sum(-1).mean()
        return losses

    def gaps(self, furthest: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The blocks to each goal. Near goals need the most precision."""
        return 1 + (rng.random(len(furthest)) ** 1.5 * furthest).astype(np.int64)

    def varied(self, pairs: Pairs, rng: np.random.Generator) -> Pairs:
        """What the guide learns from."""
        if not self.config.stray:
            return pairs
        gaps, strayed = pairs.gaps.long().cpu().numpy(), self.strayed(pairs, rng)
        # A far goal is vague: neither where the agent is in it nor its fine detail should change the way there.
        vague = self.strays.draw(pairs.rows + gaps * self.model.frameskip, gaps > _NEAR_BLOCKS, rng)[0]
        blur = _FAR_GOAL_NOISE * pairs.latents.std(0).mean() * (pairs.gaps[:, None] / _FAR_BLOCKS).clamp(max=1)
        return strayed._replace(goals=pairs.goals + (vague + blur * torch.randn_like(vague)))

    def strayed(self, pairs: Pairs, rng: np.random.Generator) -> Pairs:
        """After an imagined slip. An absolute target glides back to the recorded one within a block."""
        anchor, skip = self.model.anchor, self.model.frameskip
        shifts, remedies = self.strays.draw(pairs.rows, True, rng)
        offsets = (anchor(shifts) - anchor.bias) / anchor.scale
        glide = torch.arange(1, skip + 1, device=shifts.device).repeat_interleave(self.model.action_dim) / skip
        first = pairs.actions[:, 0] + torch.where(anchor.anchored, -glide * offsets, remedies)
        actions = torch.cat([first[:, None], pairs.actions[:, 1:] - offsets[:, None]], 1)
        return pairs._replace(latents=pairs.latents + shifts, actions=actions)

    @cached_property
    def strays(self) -> Strays:
        return Strays(self.model, self.train, self.latents, self.optim)

    def misses(self, errors: Tensor) -> Tensor:
        """The size of each block's `errors` (..., A)."""
        return (errors.square().mul(self.importance).mean(-1) + 1e-3).sqrt()

    def _shifted(self, pairs: Pairs, rein: float) -> tuple[Tensor, Tensor]:
        if not rein:
            return pairs.latents, pairs.goals
        size, scales = self.model.picture_dim, torch.full_like(pairs.latents[0], _REINED_STATE_NOISE)
        scales[:size] = _REINED_PICTURE_NOISE * pairs.latents[:, :size].std(0).mean()
        shifts = rein * scales * torch.randn_like(pairs.latents) * torch.rand_like(pairs.latents[:, :1])
        return pairs.latents + shifts, pairs.goals + shifts

    @cached_property
    def importance(self) -> Tensor:
        """Among absolute actions, a joint that only trembles counts for less than one that moves."""
        scale, anchored = self.model.anchor.scale, self.model.anchor.anchored
        weights = torch.where(anchored, scale / (scale * anchored).max().clamp(min=1e-9), 1).square()
        return weights / weights.mean()


def distance_loss(estimated: Tensor, taken: Tensor) -> Tensor:
    """Relative error of block counts. Overestimates cost more, so the estimate follows the quick episodes."""
    error = (estimated + 2).log() - (taken + 2).log()
    return (torch.where(error > 0, _EXPECTILE, 1 - _EXPECTILE) * error.square()).mean()


def prior_loss(proposals: Proposals, misses: Tensor, gaps: Tensor, sharing: float) -> Tensor:
    """Only the nearest mode learns from a sample, so modes part ways instead of averaging.

    `misses` (B, M, K) count for the `gaps` (B,) blocks before the goal. All modes get `sharing` of the loss,
    so that none is left unused.
    """
    weights = _weights(gaps, misses.shape[2])
    errors = (misses * weights[:, None]).sum(-1)
    least, nearest = errors.min(1)
    samples = torch.arange(len(misses), device=misses.device)
    spreads = proposals.spreads[samples, nearest]
    spread_loss = ((spreads.log() + misses.detach()[samples, nearest] / spreads) * weights).sum(-1).mean()
    side = F.cross_entropy(proposals.logits, nearest) + spread_loss
    return torch.lerp(least.mean(), errors.mean(), sharing) + _SIDE_WEIGHT * side


def _weights(gaps: Tensor, lookahead: int) -> Tensor:
    blocks = torch.arange(lookahead, device=gaps.device)
    return F.normalize((blocks < gaps[:, None]) * _BLOCK_DISCOUNT**blocks, 1)

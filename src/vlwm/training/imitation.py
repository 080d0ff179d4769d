"""Fitting the guide to a robot's demonstrations, which are few and of one pace."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vlwm.model.guide import ImitatingGuide
from vlwm.training.guidance import GuideStage, Pairs

_NEAR = ImitatingGuide.NEAR_BLOCKS
_NEAR_SHARE, _TOLD_FAR_SHARE, _POSED_SHARE = 0.3, 0.3, 0.3
_LATENT_NOISE, _STATE_NOISE, _DETOUR = 0.035, 0.5, 1.5


class ImitationStage(GuideStage):
    peak_rate, decay = 6e-3, 0.2
    may_rein = False  # its inputs are noisy from the start, and more would cost a grasp its precision

    def begin(self) -> None:
        things = torch.cat([encoder.things() for encoder in self.model.encoders])
        self.of_things.copy_(things | ~things.any())

    @property
    def of_things(self) -> Tensor:
        return self.guide.get_buffer("of_things")

    def gaps(self, furthest: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        near = rng.integers(1, _NEAR + 1, len(furthest)).clip(max=furthest)
        return np.where(rng.random(len(near)) < _NEAR_SHARE, near, 1 + rng.integers(furthest))

    def misses(self, errors: Tensor) -> Tensor:
        """Number by number, so that a gripper's unforeseeable moment does not drown the arm's small errors."""
        sizes = F.smooth_l1_loss(errors, torch.zeros_like(errors), reduction="none", beta=0.1)
        return (sizes * self.importance.sqrt()).mean(-1)

    def varied(self, pairs: Pairs, rng: np.random.Generator) -> Pairs:
        """Toward a far goal the robot has slipped. Toward a near one its joints are vague, so the pictures decide."""
        size = self.model.picture_dim
        # Some near goals pass for far, so that the things alone can see a task through to its end.
        told = torch.where(torch.rand_like(pairs.gaps) < _TOLD_FAR_SHARE, torch.inf, pairs.gaps)
        near, strayed = (told <= _NEAR)[:, None], self.strayed(pairs, rng) if self.config.stray else pairs
        latents, goals = (
            x + _LATENT_NOISE * torch.randn_like(x)
            for x in (torch.where(near, pairs.latents, strayed.latents), self._posed(pairs, rng))
        )
        latents[:, size:] += near * _STATE_NOISE * torch.randn_like(latents[:, size:]) * torch.rand_like(goals[:, :1])
        with torch.no_grad():  # a goal that was reached by way of some other place does not show the way to it
            direct = pairs.gaps <= _DETOUR * self.guide.blocks_to_goal(pairs.latents, pairs.goals[:, :size]) + 2
        actions = torch.where(near[:, None], pairs.actions, strayed.actions)
        return pairs._replace(latents=latents, goals=goals, actions=actions, told=told, counted=pairs.gaps * direct)

    def _posed(self, pairs: Pairs, rng: np.random.Generator) -> Tensor:
        """Some far goals show the robot as it is about to be, lest a like pose be taken for a near goal."""
        blocks = np.minimum(rng.integers(_NEAR, size=len(pairs.rows)), pairs.gaps.long().cpu().numpy())
        soon = self.latents[pairs.rows + self.model.frameskip * blocks]
        posed = (pairs.gaps[:, None] > _NEAR) & (torch.rand_like(soon[:, :1]) < _POSED_SHARE)
        return torch.where(posed & ~F.pad(self.of_things, (0, self.model.robot.state_dim)), soon, pairs.goals)

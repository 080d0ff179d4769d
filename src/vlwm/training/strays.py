"""Mistakes that the predictor imagines, and the actions that mend them.

Good demonstrations never miss a grasp, so a prior that learns from them alone is lost after its own first slip.
"""

import numpy as np
import torch
from torch import Tensor

from vlwm.config import OptimConfig
from vlwm.data.corpus import Segments
from vlwm.model.guide import PairNetwork
from vlwm.model.predictor import Context
from vlwm.model.world_model import WorldModel
from vlwm.training.latents import LatentTable
from vlwm.training.optimiser import Optimiser, learning_rate

_MOST_SLIPS, _MOST_KEPT, _ROWS_PER_PASS = 6, 1_200_000, 1024
_INVERSE_WIDTH, _INVERSE_DEPTH, _INVERSE_UPDATES = 96, 2, 800


class Strays:
    """For each training frame, a few latents that a wrong last block would have led to. Slip 0 is none."""

    def __init__(self, model: WorldModel, train: Segments, latents: LatentTable, optim: OptimConfig) -> None:
        self.model, self.train, self.latents, self.rows = model, train, latents, train.frame_rows
        self.slips = 1 + int(np.clip(_MOST_KEPT // len(self.rows), 1, _MOST_SLIPS))
        self.shifts, self.remedies = (
            torch.zeros(self.slips, len(self.rows), width, device=model.device)
            for width in (model.latent_dim, model.frameskip * model.action_dim)
        )
        starts, rng = train.block_starts(), np.random.default_rng(optim.seed)
        with torch.random.fork_rng([]), torch.autocast(model.device.type, enabled=False):
            torch.default_generator.manual_seed(optim.seed)
            inverse = self._fit_inverse(starts, optim, rng)
            for part in np.array_split(starts, -(-len(starts) // _ROWS_PER_PASS)):
                self._imagine(part, inverse, rng)

    def draw(self, rows: np.ndarray, wanted: np.ndarray | bool, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """What a random slip before each of `rows` adds to its latent, and to the relative block that is due there."""
        index = rng.integers(self.slips, size=len(rows)) * wanted, np.searchsorted(self.rows, rows)
        return self.shifts[index], self.remedies[index]

    def _blocks(self, rows: np.ndarray) -> Tensor:
        return self.model.to_blocks(self.train.actions_from(rows, 1))[:, 0]

    def _next_pictures(self, rows: np.ndarray) -> Tensor:
        later = rows + self.model.frameskip
        return self.latents[np.where(later <= self.train.last_rows(rows), later, rows)][:, : self.model.picture_dim]

    def _fit_inverse(self, starts: np.ndarray, optim: OptimConfig, rng: np.random.Generator) -> PairNetwork:
        """The block between two latents. Undoing the slip would not do: an open gripper, told to open, never moved."""
        model, updates = self.model, min(_INVERSE_UPDATES, len(starts) // 10)
        inputs = model.latent_dim + 3 * model.picture_dim
        inverse = PairNetwork(inputs, _INVERSE_WIDTH, _INVERSE_DEPTH, self.remedies.shape[-1]).to(model.device)
        optimiser = Optimiser(inverse, optim, torch.float32)
        for update in range(1, updates + 1):
            rows = rng.choice(starts, model.config.guide.guide_batch)
            here = self.latents[rows]
            errors = inverse(here, self._next_pictures(rows)) - model.anchor.relative(self._blocks(rows), here)
            inverse.zero_grad()
            errors.square().mean().backward()
            optimiser.step(learning_rate(update, updates, optim))
        return inverse

    @torch.no_grad()
    def _imagine(self, starts: np.ndarray, inverse: PairNetwork, rng: np.random.Generator) -> None:
        """Only differences from slip 0 are kept, so that neither network's own error enters."""
        model, rows, shape = self.model, starts + self.model.frameskip, (len(starts), self.slips)
        sizes = model.config.guide.stray * rng.random((*shape, 1)) * (np.arange(self.slips) > 0)[:, None]
        slips = torch.from_numpy(np.tile(sizes * rng.normal(size=(*shape, model.action_dim)), model.frameskip))
        blocks = self._blocks(starts)[:, None] + slips.to(self.shifts) * model.anchor.scale
        ends = model.predictor.rollout(Context(self.latents[starts][:, None]), (1,))(blocks[:, :, None])[:, :, 0]
        shifts = ends - ends[:, :1]
        due = inverse(self.latents[rows][:, None] + shifts, self._next_pictures(rows)[:, None])
        places = np.searchsorted(self.rows, rows)
        self.shifts[:, places], self.remedies[:, places] = shifts.transpose(0, 1), (due - due[:, :1]).transpose(0, 1)

"""Fitting the parts encoder, which then stays frozen."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vlwm.data.corpus import Segments
from vlwm.errors import require
from vlwm.model.encoders.parts import PartsEncoder, centres_and_radii
from vlwm.model.world_model import WorldModel
from vlwm.training.loop import Stage
from vlwm.training.parts_losses import parts_losses, predictable_directions

_SCENE_FRAMES, _PROJECTION_PAIRS, _FRAMES_PER_PASS = 600, 20_000, 128
_MOST_MOVING = 0.7
_ADVICE = "The parts encoder needs a fixed camera and things that move; otherwise use --encoder conv."


class PerceptionStage(Stage):
    name = "perception"
    full_precision = True

    def __init__(self, model: WorldModel, train: Segments, validation: Segments) -> None:
        super().__init__(model)
        assert isinstance(model.encoder, PartsEncoder)
        self.trained = self.encoder = model.encoder
        self.train, self.validation = train, validation
        self.steps = self.optim.perception_steps
        self.optim = replace(self.optim.annealed(1e-2), weight_decay=0.0, muon=False)

    def camera_moves(self) -> bool:
        """A quick form of the check that `begin` makes."""
        rows = self.train.frame_rows
        frames = self.train.corpus.frames(rows[:: -(-len(rows) // _FRAMES_PER_PASS)]).cpu()
        trial = copy.deepcopy(self.encoder).cpu()
        trial.background.copy_(frames.median(0).values)
        return len(trial.foreground(frames).place) >= _MOST_MOVING * frames[..., 0].numel()

    @torch.no_grad()
    def begin(self) -> None:
        """Take the background, the colour statistics and a first palette from a sample of frames."""
        encoder, corpus = self.encoder, self.train.corpus
        rows = _sample(self.train.frame_rows, _SCENE_FRAMES)
        # Episodes linger where they end. Their first frames keep an object's goal out of the background.
        firsts = _sample(np.intersect1d(corpus.offsets, self.train.frame_rows), _SCENE_FRAMES // 2)
        frames = corpus.frames(rows)
        encoder.background.copy_(torch.cat([frames, corpus.frames(firsts)]).cpu().median(0).values)
        pixels = encoder.foreground(frames)
        require(len(pixels.place) > 1, f"Nothing moves in the training frames. {_ADVICE}")
        moving = len(pixels.place) / (len(frames) * encoder.size**2)
        require(moving < _MOST_MOVING, f"{moving:.0%} of the pixels differ from a still background. {_ADVICE}")
        change = (pixels.colour - pixels.background).cpu()
        variances, axes = torch.linalg.eigh(change.T @ change / len(change))
        encoder.whitening.copy_(axes / (variances + 1e-3 * variances.max()).sqrt())
        encoder.colour_mean.copy_(pixels.colour.mean(0))
        encoder.colour_std.copy_(pixels.colour.std(0).clamp(min=0.05))
        # k-means++: each colour is drawn far from those already taken.
        colours = pixels.colour @ encoder.whitening
        gaps = torch.ones_like(colours[:, 0])
        for slot in range(len(encoder.palette)):
            chosen = torch.multinomial(gaps[: 1 << 24] + 1e-12, 1)[0]
            encoder.palette[slot] = pixels.colour[chosen]
            gap = (colours - colours[chosen]).square().sum(1)
            gaps = gaps.minimum(gap) if slot else gap

    def losses(self, update: int) -> dict[str, Tensor]:
        frames = self.train.corpus.frames(_sample(self.train.frame_rows, 16))
        return parts_losses(self.encoder, frames, imitate=update <= self.steps // 5)

    @torch.no_grad()
    def after_update(self, update: int) -> None:
        # Outside this range the slots become a basis for colours, not a set of things.
        self.encoder.palette.clamp_(0, 1)

    def validate(self, update: int) -> dict[str, Any]:
        rows = self.validation.frame_rows
        frames = self.train.corpus.frames(rows[:: -(-len(rows) // 64)])
        return {"validation_loss": parts_losses(self.encoder, frames, imitate=False)["loss"].item()}

    @torch.no_grad()
    def finish(self) -> None:
        """Measure each part's usual size, then choose the mixtures of moments that make the latent."""
        encoder, corpus, frameskip = self.encoder, self.train.corpus, self.model.frameskip
        frames = corpus.frames(_sample(self.train.frame_rows, _SCENE_FRAMES))
        encoder.areas.copy_(encoder.shares(encoder.foreground(frames)).sum(0) / len(frames))
        require(encoder.used.any(), f"No moving part was found in the training frames. {_ADVICE}")
        radii = torch.cat([centres_and_radii(encoder.masks(part))[1] for part in frames.split(_FRAMES_PER_PASS)])
        encoder.radii[encoder.used] = radii.median(0).values.clamp(min=1)
        rows = np.unique(_sample(self.train.block_starts(), _PROJECTION_PAIRS))
        parts = np.array_split(rows, -(-len(rows) // _FRAMES_PER_PASS))
        before, after = (
            torch.cat([encoder.features(corpus.frames(part + gap)) for part in parts]) for gap in (0, frameskip)
        )
        mean = before.mean(0)
        projection = predictable_directions(
            (before - mean).flatten(1),
            self.model.to_blocks(self.train.actions_from(rows, 1))[:, 0],
            (after - mean).flatten(1),
            encoder.projection.shape[-1],
        )
        encoder.feature_mean[encoder.used] = mean
        encoder.projection[encoder.used] = projection.unflatten(0, mean.shape).to(mean.device)


def _sample(rows: np.ndarray, count: int) -> np.ndarray:
    return rows[torch.randint(len(rows), (count,)).numpy()]

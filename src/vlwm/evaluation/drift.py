"""Drift: how far open-loop predictions stray from the truth as the horizon grows."""

import os
from dataclasses import dataclass
from typing import Unpack

import numpy as np
import torch

from vlwm.config import keywords
from vlwm.config.measuring import DriftConfig
from vlwm.datasets.opening import DataLike
from vlwm.errors import require
from vlwm.evaluation.subject import Subject
from vlwm.model.world_model import ModelLike
from vlwm.runs import records
from vlwm.runtime.threads import on_free_cores


@dataclass(frozen=True)
class Drift:
    chunk: int
    """Blocks in a jump; 0 is the baseline that predicts no change."""
    steps: np.ndarray
    """(H,) horizons."""
    errors: np.ndarray
    """(N, H) squared errors of N stretches, as shares of the latents' variance: always guessing the mean gives 1."""


@on_free_cores()
def drift(
    model: ModelLike,
    data: DataLike | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    **settings: Unpack[keywords.Drifting],
) -> list[Drift]:
    """Predict held-out stretches from one frame and their actions, with each jump length. Rows are added to `out`."""
    keywords.check(settings, keywords.Drifting)
    config, subject = DriftConfig.of(settings), Subject.open(model, data, settings)
    rows = subject.stretches(config.steps, config.stretches)
    truth = subject.latents(rows)
    variance = truth.flatten(0, 1).var(0).sum()
    require(variance > 0, "Every held-out frame gives the same latent, so there is no drift to measure.")
    horizons = rows[0, 1:] - rows[0, 0]
    results = []
    for chunk in range(subject.model.config.model.longest_jump + 1):
        with torch.no_grad():
            predicted = subject.predicted(rows, truth[:, 0], chunk) if chunk else truth[:, :1]
        results.append(Drift(chunk, horizons, ((predicted - truth[:, 1:]).square().sum(-1) / variance).cpu().numpy()))
    if out:
        origins = subject.origins(rows[:, 0]).tolist()
        saved = [
            {"chunk": result.chunk, "steps": horizons.tolist(), "origins": origins, "errors": _rounded(result.errors)}
            for result in results
        ]
        subject.save(out, records.DRIFT, saved)
    return results


def _rounded(errors: np.ndarray) -> list[list[float]]:
    return [[float(f"{error:.3g}") for error in row] for row in errors.tolist()]

"""Linear probes: what can be read straight off a model's latents."""

import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Unpack

import numpy as np

from vlwm.config import keywords
from vlwm.config.measuring import ProbeConfig
from vlwm.data.dataset import Dataset
from vlwm.datasets.opening import DataLike
from vlwm.errors import require
from vlwm.evaluation.subject import Subject
from vlwm.model.world_model import ModelLike
from vlwm.runs import records
from vlwm.runtime.threads import on_free_cores
from vlwm.tasks import get_task


@dataclass(frozen=True)
class Probe:
    quantity: str
    mse: float
    """Of the quantity scaled to unit variance, so 1 is no better than its mean."""
    pearson_r: float
    test_frames: int


@on_free_cores()
def probe(
    model: ModelLike,
    data: DataLike | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    **settings: Unpack[keywords.Probing],
) -> list[Probe]:
    """Fit least squares from latents to each numeric column, or by default to the task's quantities.

    Up to `frames` frames fit the probes, and a quarter as many test them, from episodes that neither the
    probes nor the model learned from. Rows are added to the folder `out`, if given.
    """
    keywords.check(settings, keywords.Probing)
    config, subject = ProbeConfig.of(settings), Subject.open(model, data, settings)
    quantities, frames = _quantities(subject.dataset, config.columns), config.frames
    fit_rows, test_rows = subject.rows(subject.fitted, frames), subject.rows(subject.tested, frames // 4)
    fit, test = (
        _with_intercept(subject.latents(rows)[:, : subject.model.picture_dim].cpu().numpy())
        for rows in (fit_rows, test_rows)
    )
    origins, groups, counts = np.unique(subject.origins(test_rows), return_inverse=True, return_counts=True)
    probes, saved = [], []
    for name, values in quantities.items():
        errors, correlation = _score(name, fit, values[fit_rows], test, values[test_rows])
        probes.append(Probe(name, float(errors.mean()), correlation, len(test)))
        means = [float(f"{mean:.4g}") for mean in np.bincount(groups, errors) / counts]
        saved.append(asdict(probes[-1]) | {"origins": origins.tolist(), "counts": counts.tolist(), "errors": means})
    if out:
        subject.save(out, records.PROBES, saved, "quantity")
    return probes


def _quantities(dataset: Dataset, columns: Sequence[str]) -> dict[str, np.ndarray]:
    if not columns:
        known = ", ".join(dataset.columns) or "none"
        require(dataset.simulated, f"Name the --columns to probe; {dataset.name} has: {known}.")
        assert dataset.simulated
        return dict(get_task(dataset.simulated.task).quantities(dataset.simulated.states))
    return {name: dataset.column(name).astype(np.float64) for name in columns}


def _with_intercept(latents: np.ndarray) -> np.ndarray:
    return np.column_stack([latents, np.ones(len(latents))])


def _score(
    name: str, fit: np.ndarray, labels: np.ndarray, test: np.ndarray, truth: np.ndarray
) -> tuple[np.ndarray, float]:
    """Each test frame's squared error, and Pearson's r; both are means over the quantity's varying parts."""
    varies = (np.ptp(labels, axis=0) > 0) & (np.ptp(truth, axis=0) > 0)
    require(varies.any(), f"{name} is constant, so there is nothing to probe.")
    labels, truth = labels[:, varies], truth[:, varies]
    estimate = test @ np.linalg.lstsq(fit, labels)[0]
    correlations = [np.corrcoef(a, b)[0, 1] for a, b in zip(estimate.T, truth.T, strict=True)]
    return (((estimate - truth) / labels.std(0)) ** 2).mean(1), float(np.mean(correlations))

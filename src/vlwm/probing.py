"""Linear probes: what can be read straight off a model's latents."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from vlwm import checkpoint
from vlwm.config import TrialConfig
from vlwm.data.dataset import Dataset
from vlwm.data.hdf5 import read_column
from vlwm.data.split import episode_keys
from vlwm.datasets import DataLike
from vlwm.errors import require
from vlwm.evaluation.trials import default_dataset
from vlwm.model.world_model import WorldModel
from vlwm.tasks import get_task

_FRAMES_PER_PASS = 512


@dataclass(frozen=True)
class Probe:
    quantity: str
    mse: float
    """Of the quantity scaled to unit variance, so 1 is no better than its mean."""
    pearson_r: float
    test_frames: int


def probe(
    model: str | os.PathLike[str],
    data: DataLike | None = None,
    *,
    columns: Sequence[str] = (),
    frames: int = 10_000,
    device: str = "auto",
) -> list[Probe]:
    """Fit least squares from latents to each numeric column, or by default to the task's quantities.

    Up to `frames` frames fit the probes, and a quarter as many test them, from episodes that neither the
    probes nor the model learned from.
    """
    require(frames >= 8, f"frames is {frames}; choose 8 or more.")
    loaded = checkpoint.load(model, device)
    dataset = default_dataset(model, loaded, data, TrialConfig())
    quantities = _quantities(dataset, columns)
    keys = episode_keys(dataset)
    unseen = np.setdiff1d(keys, np.append(loaded.provenance.train_keys, loaded.provenance.validation_keys))
    tested = np.isin(keys, unseen[: max(1, len(np.unique(keys)) // 5)])
    require(
        0 < tested.sum() < len(keys),
        f"{dataset.name} needs episodes to fit on, and held-out ones to test on.",
    )
    fit_rows, test_rows = _rows(dataset, ~tested, frames), _rows(dataset, tested, frames // 4)
    fit, test = _latents(loaded, dataset, fit_rows), _latents(loaded, dataset, test_rows)
    return [_score(name, fit, values[fit_rows], test, values[test_rows]) for name, values in quantities.items()]


def _quantities(dataset: Dataset, columns: Sequence[str]) -> dict[str, np.ndarray]:
    known = ", ".join(dataset.columns) or "none"
    if not columns:
        require(dataset.simulated, f"Name the --columns to probe; {dataset.name} has: {known}.")
        assert dataset.simulated
        return dict(get_task(dataset.simulated.task).quantities(dataset.simulated.states))
    quantities = {}
    for name in columns:
        require(name in dataset.columns, f"{dataset.name} has no column {name!r}; it has: {known}.")
        values = read_column(dataset.columns[name], dataset.name)
        require(len(values) == len(dataset.actions), f"{dataset.name}: {name!r} lacks a value for each row.")
        quantities[name] = values.reshape(len(values), -1).astype(np.float64)
        dataset.check_finite(name, quantities[name])
    return quantities


def _rows(dataset: Dataset, episodes: np.ndarray, count: int) -> np.ndarray:
    rows = np.concatenate([dataset[i].rows[:: dataset.frame_stride] for i in np.flatnonzero(episodes).tolist()])
    return np.sort(np.random.default_rng(0).permutation(rows)[:count])


def _latents(model: WorldModel, dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    """With a constant last, for the intercept."""
    size = dataset.size_for(model.config.model.image_size)
    parts = np.array_split(rows, -(-len(rows) // _FRAMES_PER_PASS))
    latents = torch.cat([model.encode(dataset.frames(part, size)).cpu() for part in parts])
    return np.column_stack([latents.double().numpy(), np.ones(len(rows))])


def _score(name: str, fit: np.ndarray, labels: np.ndarray, test: np.ndarray, truth: np.ndarray) -> Probe:
    varies = (np.ptp(labels, axis=0) > 0) & (np.ptp(truth, axis=0) > 0)
    require(varies.any(), f"{name} is constant, so there is nothing to probe.")
    labels, truth = labels[:, varies], truth[:, varies]
    estimate = test @ np.linalg.lstsq(fit, labels)[0]
    correlations = [np.corrcoef(a, b)[0, 1] for a, b in zip(estimate.T, truth.T, strict=True)]
    return Probe(
        name,
        float((((estimate - truth) / labels.std(0)) ** 2).mean()),
        float(np.mean(correlations)),
        len(test),
    )

"""Which start and goal pairs are tried, and the checks that make them fair."""

from dataclasses import dataclass

import numpy as np

from vlwm.config import TrialConfig
from vlwm.data.dataset import Dataset
from vlwm.data.split import known_among
from vlwm.errors import require
from vlwm.model.world_model import Provenance
from vlwm.runtime.console import note
from vlwm.tasks.base import Task

_REDRAW_SIZE, _REDRAW_MEAN_LIMIT, _REDRAW_PEAK_LIMIT = 32, 8, 60


@dataclass(frozen=True)
class Trials:
    dataset: Dataset
    offset: int
    rows: np.ndarray
    """Each trial's start row; its goal is `offset` rows later."""
    starts: np.ndarray
    goals: np.ndarray


def eligible_episodes(dataset: Dataset, provenance: Provenance, split: str) -> np.ndarray:
    """Episodes of `dataset` in `split`. Data that the model has never met serves as either."""
    trained, validation = known_among(dataset, provenance.train_keys, provenance.validation_keys)
    if split == "all" or not (trained | validation).any():
        return np.arange(len(dataset))
    chosen = ~trained & (validation if split == "validation" else ~validation)
    require(
        chosen.any(),
        f"{dataset.name} has no {split} episodes: the model was trained on {trained.sum()} of its {len(dataset)}. "
        "Give other --data, or --split all to score on training episodes.",
    )
    return np.flatnonzero(chosen)


def draw_trials(dataset: Dataset, task: Task, episodes: np.ndarray, offset: int, config: TrialConfig) -> Trials:
    """Start rows drawn uniformly, without replacement. They depend on the data and the seed, not the model."""
    assert dataset.simulated
    states = dataset.simulated.states
    longest = dataset.lengths[episodes].max() - 1
    require(offset >= 1, f"offset is {offset}; choose 1 or more steps.")
    require(
        offset <= longest,
        f"No {config.split} episode is long enough for offset {offset}; the longest has {longest} steps.",
    )
    rows = np.concatenate([dataset[episode].rows[:-offset] for episode in episodes])
    if config.unsolved:
        rows = rows[~task.reached(states[rows], states[rows + offset])]
        require(len(rows), f"Every trial at offset {offset} is solved at the start.")
    if len(rows) < config.trials:
        note(f"Offset {offset} has only {len(rows)} {config.split} trials; running all of them.")
    rows = np.sort(np.random.default_rng([config.seed, offset]).permutation(rows)[: config.trials])
    return Trials(dataset, offset, rows, states[rows], states[rows + offset])


def check_redraw(dataset: Dataset, episodes: np.ndarray) -> None:
    """Stop if stored states, redrawn, are not the stored frames: scores would then mean nothing."""
    if dataset.stored is None:
        return
    rows = dataset.offsets[episodes[:8]]
    # Small frames forgive antialiasing, compression and shadow quality, but not a misplaced object.
    size = min(_REDRAW_SIZE, *dataset.frame_shape)
    gaps = (dataset.frames(rows, size).float() - dataset.draw(rows, size)).abs().flatten(1)
    mean, peak = gaps.mean(1).median().item(), gaps.amax(1).median().item()
    require(
        mean <= _REDRAW_MEAN_LIMIT and peak <= _REDRAW_PEAK_LIMIT,
        f"{dataset.name}: its states, redrawn, do not give its frames (they differ by {mean:.1f} levels on "
        f"average and {peak:.0f} at worst). The file is from another scene, or its columns are misaligned.",
    )

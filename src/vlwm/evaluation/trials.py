"""Which start and goal pairs are tried, and the checks that make them fair."""

from dataclasses import dataclass

import numpy as np

from vlwm.config import TrialConfig
from vlwm.data.dataset import Dataset
from vlwm.data.split import episode_keys, known_among
from vlwm.errors import require
from vlwm.model.world_model import Provenance
from vlwm.runtime.console import note
from vlwm.tasks.base import Task

_UNMET_PER_VALIDATION_EPISODE = 4
_MUCH_LATER = 100_003


@dataclass(frozen=True)
class Trials:
    dataset: Dataset
    offset: int
    rows: np.ndarray
    """Each trial's start row; its goal is `offset` rows later."""
    starts: np.ndarray
    goals: np.ndarray

    def shots(self, step: int) -> np.ndarray | None:
        """In the wild look: each episode's scene, long after the episode and so after the goal's picture."""
        shots = self.dataset.simulated and self.dataset.simulated.shots_at(self.rows)
        return None if shots is None else shots + np.array([0, _MUCH_LATER + step])

    def part(self, chosen: slice) -> "Trials":
        return Trials(self.dataset, self.offset, self.rows[chosen], self.starts[chosen], self.goals[chosen])


def eligible_episodes(dataset: Dataset, provenance: Provenance, split: str) -> np.ndarray:
    """Episodes of `dataset` in `split`. Of data that the model has never met, a quarter is for validation."""
    trained, validation = known_among(dataset, provenance.train_keys, provenance.validation_keys)
    made_for_the_split = dataset.path is None and dataset.stored is None
    if split == "all" or made_for_the_split:
        return np.arange(len(dataset))
    if not (trained | validation).any():
        validation = episode_keys(dataset) % _UNMET_PER_VALIDATION_EPISODE == 0
    chosen = ~trained & (validation if split == "validation" else ~validation)
    require(
        chosen.any(),
        f"{dataset.name} has no {split} episodes: of its {len(dataset)}, the model was trained on {trained.sum()}, "
        f"and {validation.sum()} are for validation. Give other --data, or --split all to score on every episode.",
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

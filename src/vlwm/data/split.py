"""Train, validation and test episodes, identified by content so that a renamed file changes nothing."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vlwm.config import DataConfig
from vlwm.data.dataset import Dataset
from vlwm.errors import require


@dataclass(frozen=True)
class Split:
    """Keys of the episodes that training may learn from, and of those kept for choices. The rest are test."""

    train: np.ndarray
    validation: np.ndarray


def episode_keys(dataset: Dataset) -> np.ndarray:
    """An int64 for each episode, shared by those that must stay together.

    A simulated episode is known by its first state, which all replays of a demonstration share.
    """
    keys = _first_state_keys(dataset) if dataset.simulated else action_keys(dataset)
    if dataset.sources is not None:
        _, first, group = np.unique(dataset.sources, return_index=True, return_inverse=True)
        keys = keys[first][group]
    return keys


def action_keys(dataset: Dataset) -> np.ndarray:
    """These outlast a copy of the dataset that drops its states."""
    spans = zip(dataset.offsets.tolist(), (dataset.offsets + dataset.lengths - 1).tolist(), strict=True)
    return np.array([_hash(dataset.actions[first:last].tobytes()) for first, last in spans])


def _first_state_keys(dataset: Dataset) -> np.ndarray:
    assert dataset.simulated
    return np.array([_hash(state.tobytes()) for state in dataset.simulated.states[dataset.offsets].astype(np.float32)])


def known_among(dataset: Dataset, *key_sets: np.ndarray) -> list[np.ndarray]:
    """For each set, whether it holds each episode, by either kind of key."""
    kinds = [episode_keys(dataset), action_keys(dataset)]
    return [np.logical_or(*np.isin(kinds, keys)) for keys in key_sets]


def with_action_keys(datasets: Sequence[Dataset], keys: np.ndarray) -> np.ndarray:
    return np.unique(np.concatenate([keys, *(action_keys(d)[np.isin(episode_keys(d), keys)] for d in datasets)]))


def make_split(datasets: Sequence[Dataset], config: DataConfig, frameskip: int = 1) -> Split:
    """A key's own hash decides its place, so other episodes may come, go or change order.

    Where chance leaves a part under half its share, or empty, it also takes the keys that missed it most narrowly.
    """
    own = [episode_keys(dataset) for dataset in datasets]
    keys = np.unique(np.concatenate(own))
    require(
        len(keys) >= 3,
        f"{datasets[0].name} has {len(keys)} distinct episodes; train, validation and test need at least 3.",
    )
    usable = np.concatenate([found[d.lengths > frameskip] for found, d in zip(own, datasets, strict=True)])
    draws = np.array([_hash(f"{config.split_seed} {key}".encode()) for key in keys.tolist()]) / 2**64 + 0.5
    keys, draws = keys[draws.argsort()], np.sort(draws)
    test, validation = draws < config.test_share, draws > 1 - config.validation_share
    # Scores are of the first dataset, so that is the one that must have all three parts.
    first = np.flatnonzero(np.isin(keys, own[0]) | (len(np.unique(own[0])) < 3))
    if (long := first[np.isin(keys[first], usable)]).size >= 3:
        first = long
    tests, validations = (max(1, int(len(first) * share / 2)) for share in (config.test_share, config.validation_share))
    test[first[:tests]], validation[first[-validations:]] = True, True
    test[first[-validations:]], validation[first[:tests]] = False, False
    if (test | validation)[first].all():
        middle = first[len(first) // 2]
        test[middle] = validation[middle] = False
    train = keys[~(test | validation)] if config.hold_out else keys
    return Split(np.sort(train), np.sort(keys[validation]))


def shuffled_split(datasets: Sequence[Dataset], config: DataConfig, frameskip: int) -> Split:
    """Only for resuming a run of format 1, which shuffled each dataset's keys and held out the first."""
    seen = train = validation = np.empty(0, np.int64)
    for dataset in datasets:
        own = episode_keys(dataset)
        keys = np.setdiff1d(own, seen)
        seen = np.append(seen, keys)
        keys = np.random.default_rng(config.split_seed).permutation(keys)
        tests, validations = (max(1, int(len(keys) * s)) for s in (config.test_share, config.validation_share))
        usable = np.isin(keys, own[dataset.lengths > frameskip])
        if not len(validation) and not usable[tests : tests + validations].any():
            keys = np.append(keys[usable], keys[~usable])  # chance left only too short episodes to validate on
        validation = np.append(validation, keys[tests : tests + validations])
        train = np.append(train, keys[tests + validations :] if config.hold_out else keys)
    return Split(np.sort(train), np.sort(validation))


def _hash(content: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest(), "little", signed=True)

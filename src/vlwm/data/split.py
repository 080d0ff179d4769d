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
    if dataset.simulated:
        contents = list(dataset.simulated.states[dataset.offsets].astype(np.float32))
    else:
        contents = [episode.actions for episode in dataset]
    keys = np.array([_hash(content.tobytes()) for content in contents])
    if dataset.sources is not None:
        _, first, group = np.unique(dataset.sources, return_index=True, return_inverse=True)
        keys = keys[first][group]
    return keys


def make_split(datasets: Sequence[Dataset], config: DataConfig) -> Split:
    """Hold out the configured shares of each dataset's keys. A key's first dataset decides its place."""
    seen = train = validation = np.empty(0, np.int64)
    for dataset in datasets:
        keys = np.setdiff1d(episode_keys(dataset), seen)
        require(
            len(seen) or len(keys) >= 3,
            f"{dataset.name} has {len(keys)} distinct episodes; train, validation and test need at least 3.",
        )
        seen = np.append(seen, keys)
        keys = np.random.default_rng(config.split_seed).permutation(keys)
        tests, validations = (max(1, int(len(keys) * s)) for s in (config.test_share, config.validation_share))
        validation = np.append(validation, keys[tests : tests + validations])
        train = np.append(train, keys[tests + validations :] if config.hold_out else keys)
    return Split(np.sort(train), np.sort(validation))


def _hash(content: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest(), "little", signed=True)

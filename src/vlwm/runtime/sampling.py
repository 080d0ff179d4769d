"""Picking from a long run of things."""

import numpy as np


def evenly(total: int, count: int) -> np.ndarray:
    """Up to `count` distinct places among `total`, evenly spaced from the first to the last."""
    return np.unique(np.linspace(0, total - 1, count).astype(int))

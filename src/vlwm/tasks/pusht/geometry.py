"""The arena and the T. Points are complex numbers x + iy, so that turning one is a product."""

import numpy as np

ARENA = 512
WALL_LOW, WALL_HIGH, WALL_RADIUS = 5, 506, 2
PUSHER_RADIUS = 15
BOXES = ((15j, 60, 15), (75j, 15, 45))
"""Centre, half-width and half-height of the bar and of the stem, in the block's frame."""
CENTRE_OF_GRAVITY = 45j
MASS, MOMENT = 1, 3000
GREEN_POSE = (256.0, 256.0, np.pi / 4)


def as_points(pairs: np.ndarray) -> np.ndarray:
    """(..., 2) coordinates to (...) points."""
    return np.ascontiguousarray(pairs, np.float64).view(np.complex128)[..., 0]


def as_pairs(points: np.ndarray) -> np.ndarray:
    """(...) points to (..., 2) coordinates."""
    return np.ascontiguousarray(points, np.complex128)[..., None].view(np.float64)


def box_corners(centre: complex, half_width: float, half_height: float) -> np.ndarray:
    return centre + half_width * np.array([-1, 1, 1, -1]) + half_height * np.array([-1j, -1j, 1j, 1j])


def wrap(angles: np.ndarray) -> np.ndarray:
    """The same angles within [-π, π)."""
    return (angles + np.pi) % (2 * np.pi) - np.pi


def clearance(points: np.ndarray) -> np.ndarray:
    """Distance to the T from `points` in its frame; 0 inside it."""
    across = np.abs(points.real)
    bar, stem = (
        np.maximum(across - half_width, 0) ** 2 + np.maximum(np.abs(points.imag - centre.imag) - half_height, 0) ** 2
        for centre, half_width, half_height in BOXES
    )
    return np.sqrt(np.minimum(bar, stem))

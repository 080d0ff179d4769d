"""Where the pusher can push the T, and the shortest ways round to each place. All in the block's frame."""

from itertools import pairwise

import numpy as np

from vlwm.tasks.pusht.geometry import ARENA, PUSHER_RADIUS, clearance

_STANDOFF = 9  # the gap from which a push begins
_CORNER_GAP = 14
_FACE_MARGIN = 5  # nearer to a corner than this, the pusher slips off
_CONTACT_SPACING = 11
_OUTSIDE_COST = 25  # in path length, per unit that a waypoint lies beyond the walls
_RIGHT_HALF = (0j, 60 + 0j, 60 + 30j, 15 + 30j, 15 + 120j, 120j)
_SAMPLES = np.linspace(0, 1, 14)[1:]


def _contacts() -> tuple[np.ndarray, np.ndarray]:
    """The pusher's centre, and the direction of its force, for each contact."""
    inner_corner = _RIGHT_HALF[3] + PUSHER_RADIUS * (1 + 1j)
    # Wedged in an inner corner, the pusher can press in any direction between the two faces' normals.
    contacts = [(inner_corner, -np.exp(1j * angle)) for angle in np.linspace(0, np.pi / 2, 6)]
    wedged = PUSHER_RADIUS + _CONTACT_SPACING
    margins = [(0, _FACE_MARGIN), (_FACE_MARGIN,) * 2, (_FACE_MARGIN, wedged), (wedged, _FACE_MARGIN)]
    for (start, end), (first, last) in zip(pairwise(_RIGHT_HALF), [*margins, (_FACE_MARGIN, 0)], strict=True):
        length = abs(end - start)
        along = (end - start) / length
        count = 1 + round((length - first - last) / _CONTACT_SPACING)
        for offset in np.linspace(first, length - last, count):
            contacts.append((start + along * (offset - 1j * PUSHER_RADIUS), 1j * along))
    right = np.array(contacts)
    points, forces = np.concatenate([right, -right[right[:, 0].real > 1e-6].conj()]).T
    return points, forces


def _corner_waypoints() -> np.ndarray:
    """Three points on an arc round each outer corner."""
    arcs = ((_RIGHT_HALF[1], -np.pi / 2), (_RIGHT_HALF[2], 0), (_RIGHT_HALF[4], 0))
    turns = (PUSHER_RADIUS + _CORNER_GAP) * np.exp(1j * np.pi * np.array([1, 3, 5]) / 12)
    right = np.concatenate([corner + turns * np.exp(1j * angle) for corner, angle in arcs])
    return np.concatenate([right, -right.conj()])


def _straight_lengths(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Lengths of the straight moves that keep their distance from the T; infinity for the rest."""
    spans = ends - starts
    gaps = clearance(starts[..., None] + spans[..., None] * _SAMPLES)
    # A move that starts at the block need only draw away from it.
    drawing_away = clearance(starts)[..., None] + 0.25 * np.abs(spans)[..., None] * _SAMPLES
    clear = (gaps >= np.minimum(drawing_away, PUSHER_RADIUS + _STANDOFF - 1)).all(-1)
    return np.where(clear, np.abs(spans), np.inf)


CONTACTS, FORCES = _contacts()
_WEDGED = np.isclose(np.abs(CONTACTS.real), 30) & np.isclose(CONTACTS.imag, 45)
_STANDOFFS = CONTACTS + _STANDOFF * np.where(_WEDGED, np.sign(CONTACTS.real) + 1j, -FORCES)
_CORNERS = _corner_waypoints()
_WAYPOINTS = np.concatenate([_CORNERS, _STANDOFFS])
_FROM_CORNERS = _straight_lengths(_CORNERS[:, None], _WAYPOINTS)


def outside_cost(points: np.ndarray) -> np.ndarray:
    """The pusher passes through walls, but should stay in sight wherever it can."""
    beyond = np.maximum(np.abs(points.real - ARENA / 2), np.abs(points.imag - ARENA / 2)) - (ARENA / 2 - 8)
    return _OUTSIDE_COST * np.maximum(beyond, 0)


class Routes:
    """Shortest paths from `start` to every contact, for a block at `origin` turned by `heading`."""

    def __init__(self, start: complex, origin: complex, heading: complex) -> None:
        tolls = outside_cost(origin + heading * _WAYPOINTS)
        direct = _straight_lengths(np.array([start]), _WAYPOINTS)
        if np.isinf(direct).all():  # the pusher is inside the block, so take the nearest way out
            distances = np.abs(_WAYPOINTS - start)
            direct[distances.argmin()] = distances.min()
        lengths, hops = direct + tolls, _FROM_CORNERS + tolls + 1
        while True:
            via_corners = lengths[: len(_CORNERS), None] + hops
            shortest = via_corners.min(0)
            if not (shortest < lengths).any():
                break
            lengths = np.minimum(lengths, shortest)
        self._previous = np.where(direct + tolls <= lengths, -1, via_corners.argmin(0))
        # Along the face that it is already at, the pusher slides without backing off.
        offsets = CONTACTS - start
        self._slides = (np.abs(offsets) < 3 * _CONTACT_SPACING) & (
            clearance(start + offsets[:, None] * _SAMPLES[::3]).min(1)
            > np.minimum(clearance(np.array(start)), PUSHER_RADIUS) - 1
        )
        self.lengths = np.where(
            self._slides, np.abs(offsets) + tolls[len(_CORNERS) :], lengths[len(_CORNERS) :] + _STANDOFF
        )

    def to(self, contact: int) -> list[complex]:
        """Waypoints, last first: the contact, back to the one after the start."""
        path = [complex(CONTACTS[contact])]
        waypoint = -1 if self._slides[contact] else len(_CORNERS) + contact
        while waypoint >= 0:
            path.append(complex(_WAYPOINTS[waypoint]))
            waypoint = self._previous[waypoint]
        return path

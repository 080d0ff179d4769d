"""Choose the next push by looking two pushes ahead with a quasi-static model.

Without friction or momentum, a force f through the point r (from the centre of gravity) moves the block
along f / mass and turns it by r × f / moment. A pusher that keeps its place on the block therefore drives it
round an arc, which can be tabulated for every contact.
"""

import cmath
import math
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from vlwm.tasks.pusht import geometry
from vlwm.tasks.pusht.geometry import CENTRE_OF_GRAVITY
from vlwm.tasks.pusht.routes import CONTACTS, FORCES, Routes, outside_cost

GYRATION_RADIUS = math.sqrt(geometry.MOMENT / geometry.MASS)
"""Arena units that one radian counts as."""

# Costs are in units of the pusher's free travel.
_PUSH_COST = 1.4
_CHANGE_COST = 25
_WALL_COST = 12
_WHIM = 25
# The root makes small errors dear: each takes another trip round the block, so finishing beats creeping up.
_ERROR_COST, _ROOT_ERROR_COST = 5.0, 130
_BEAM = 10  # first contacts whose second pushes are tried
_STROKES = np.array([5, 10, 17, 26, 38, 54, 75, 100, 135, 180])


class Pose(NamedTuple):
    centre: complex
    """The block's centre of gravity."""
    angle: float

    @classmethod
    def from_origin(cls, origin: complex, angle: float) -> "Pose":
        return cls(origin + CENTRE_OF_GRAVITY * cmath.exp(1j * angle), angle)

    def place(self, point: complex) -> complex:
        """A point of the block's frame, in the arena."""
        return self.centre + (point - CENTRE_OF_GRAVITY) * cmath.exp(1j * self.angle)

    def locate(self, point: complex) -> complex:
        """A point of the arena, in the block's frame."""
        return CENTRE_OF_GRAVITY + (point - self.centre) * cmath.exp(-1j * self.angle)

    def gap(self, other: "Pose") -> float:
        """Distance between poses, with the turn counted at `GYRATION_RADIUS`."""
        turn = math.remainder(other.angle - self.angle, math.tau)
        return math.hypot(abs(other.centre - self.centre), GYRATION_RADIUS * turn)


@dataclass
class Push:
    block: Pose
    """Where the block was when this was chosen."""
    route: list[complex]
    """Waypoints still to pass, in the block's frame, the next one last."""
    contact: complex
    slide: complex
    spin: float
    """How the centre of gravity moves and the block turns, per unit of the pusher's travel."""
    stroke: float
    """The pusher's travel while pushing."""


_LEVERS = CONTACTS - CENTRE_OF_GRAVITY
_TORQUES = (_LEVERS.conj() * FORCES).imag / GYRATION_RADIUS**2
_CONTACT_SPEEDS = np.abs(FORCES + 1j * _TORQUES * _LEVERS)
_SLIDES, _SPINS = FORCES / _CONTACT_SPEEDS, _TORQUES / _CONTACT_SPEEDS
# (contact, stroke) tables of where a push takes the block, in the frame that it starts from.
_TURNS = _SPINS[:, None] * _STROKES
_SHIFTS = _SLIDES[:, None] * _STROKES * np.sinc(_TURNS / math.tau) * np.exp(0.5j * _TURNS)
_ROTATIONS = np.exp(1j * _TURNS)
_TIPS = np.array([-60, 60, -60 + 30j, 60 + 30j, -15 + 120j, 15 + 120j]) - CENTRE_OF_GRAVITY
_MOVED_TIPS = _SHIFTS + _ROTATIONS * _TIPS[:, None, None]
_MOVED_CONTACTS = _SHIFTS + _ROTATIONS * _LEVERS[:, None]


@cache
def _follow_up_costs() -> np.ndarray:
    """(contact, next contact, stroke): the cost of going round and pushing again, in open space."""
    middle = complex(geometry.ARENA, geometry.ARENA) / 2
    lengths = np.stack([Routes(contact, middle, 1).lengths for contact in CONTACTS])
    return (lengths[..., None] + _CHANGE_COST + _PUSH_COST * _STROKES).astype(np.float32)


def _cost_to_go(offsets: np.ndarray, turns: np.ndarray, tolerance: float) -> np.ndarray:
    turns = turns - math.tau * np.rint(turns / math.tau)
    errors = np.sqrt(offsets.real**2 + offsets.imag**2 + (GYRATION_RADIUS * turns) ** 2)
    errors = np.maximum(errors - tolerance / 2, 0)
    return _ERROR_COST * errors + _ROOT_ERROR_COST * np.sqrt(errors)


def choose_push(pusher: complex, block: Pose, target: Pose, tolerance: float, whims: np.ndarray) -> Push:
    """The first of the cheapest two pushes towards `target`. `whims` adds to each contact's cost."""
    heading = cmath.exp(1j * block.angle)
    routes = Routes(block.locate(pusher), block.place(0), heading)
    offsets = (target.centre - block.centre) / heading - _SHIFTS
    turns = target.angle - block.angle - _TURNS

    tips = block.centre - complex(geometry.ARENA, geometry.ARENA) / 2 + heading * _MOVED_TIPS
    reach = np.maximum(np.abs(tips.real), np.abs(tips.imag)).max(0)
    into_wall = np.maximum(reach - (geometry.WALL_HIGH - geometry.WALL_RADIUS - geometry.ARENA / 2), 0)
    hazards = _WALL_COST * into_wall + outside_cost(block.centre + heading * _MOVED_CONTACTS)
    costs = (routes.lengths + _WHIM * whims)[:, None] + _PUSH_COST * _STROKES
    costs += np.maximum.accumulate(hazards, 1)
    alone = costs + _cost_to_go(offsets, turns, tolerance)

    contacts = np.argsort(alone.min(1), kind="stable")[:_BEAM]
    strokes = (alone[contacts].argmin(1)[:, None] + np.array([-1, 0, 1])).clip(0, len(_STROKES) - 1)
    first = np.repeat(contacts, strokes.shape[1]), strokes.ravel()
    second_offsets = (offsets[first] / _ROTATIONS[first]).astype(np.complex64)[:, None, None]
    second_turns = turns[first].astype(np.float32)[:, None, None]
    seconds = _follow_up_costs()[first[0]] + _cost_to_go(
        second_offsets - _SHIFTS.astype(np.complex64), second_turns - _TURNS.astype(np.float32), tolerance
    )
    best = np.minimum(alone[first], costs[first] + seconds.min((1, 2))).argmin()
    contact, stroke = first[0][best], first[1][best]
    return Push(
        block,
        routes.to(contact),
        complex(CONTACTS[contact]),
        complex(_SLIDES[contact]),
        float(_SPINS[contact]),
        float(_STROKES[stroke]),
    )

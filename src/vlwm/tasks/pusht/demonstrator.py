"""The built-in demonstrator: a simulated hand that pushes the T to one target pose after another."""

import cmath
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from vlwm.tasks.base import Trajectory
from vlwm.tasks.pusht.geometry import CENTRE_OF_GRAVITY, GREEN_POSE, as_pairs, as_points
from vlwm.tasks.pusht.physics import Arenas, action_to_move, initial_state
from vlwm.tasks.pusht.pushes import Pose, Push, choose_push
from vlwm.tasks.pusht.routes import CONTACTS

MIN_STEPS, MAX_STEPS = 120, 300
TOLERANCE = 5.0
"""A target is reached once `Pose.gap` is below this."""

# Speeds are in arena units a step, at pace 1.
_TRAVEL_SPEED, _PUSH_SPEED, _ACCELERATION = 17.0, 9.0, 4.0
_FINE_SPEED = 2.0
_FINE_GAIN, _BRAKING = 0.15, 0.2  # speed allowed per unit left to the target, and to the contact
_AGILITY = 0.55  # the share of a wanted change of action that is made in one step
_TEMPO_SPREAD = 0.2
_TREMOR, _TREMOR_MEMORY = 0.8, 0.7
# The hand chooses again after this much pushing, slipping from its contact, or knocking the block on the way.
_RETHINK_AFTER, _MAX_SLIP, _MAX_BUMP = 70, 10, 15
_GREEN = Pose.from_origin(complex(*GREEN_POSE[:2]), GREEN_POSE[2])


@dataclass(frozen=True)
class Demonstration:
    trajectory: Trajectory
    targets: np.ndarray
    """(T, 3): the block x, y and angle that each action was working towards."""


def demonstrate(pace: float, rngs: Sequence[np.random.Generator]) -> list[Demonstration]:
    """One episode for each generator. It ends on the first target reached from `MIN_STEPS` on."""
    if not rngs:
        return []
    arenas = Arenas(np.stack([initial_state(rng) for rng in rngs]))
    hands = [_Hand(rng, pace) for rng in rngs]
    active = np.ones(len(hands), bool)
    states, actions = [arenas.states()], []
    for step in range(MAX_STEPS):
        pushers, velocities = arenas.pushers.tolist(), arenas.velocities.tolist()
        origins, angles = arenas.origins.tolist(), arenas.angles.tolist()
        commands = np.zeros(len(hands), complex)
        for i in np.flatnonzero(active).tolist():
            command = hands[i].act(step, pushers[i], velocities[i], Pose.from_origin(origins[i], angles[i]))
            if command is None:
                active[i] = False
            else:
                commands[i] = command
        if not active.any():
            break
        actions.append(as_pairs(commands).astype(np.float32))
        states.append(arenas.step(actions[-1], active))
    paths, controls = np.stack(states, 1), np.stack(actions, 1)
    return [
        Demonstration(Trajectory(path[: len(hand.aims) + 1], control[: len(hand.aims)]), np.array(hand.aims))
        for hand, path, control in zip(hands, paths, controls, strict=True)
    ]


class _Hand:
    """One episode's policy: go round to a contact, push along its arc, and choose again."""

    def __init__(self, rng: np.random.Generator, pace: float) -> None:
        self.aims: list[tuple[float, float, float]] = []
        self._rng = rng
        self._tempo = rng.uniform(1, pace) * rng.uniform(1 - _TEMPO_SPREAD, 1 + _TEMPO_SPREAD)
        self._jolts = as_points(rng.normal(0, _TREMOR * math.sqrt(1 - _TREMOR_MEMORY**2), (MAX_STEPS, 2))).tolist()
        self._tremor = self._action = 0j
        self._speed = 0.0
        self._push: Push | None = None
        self._pushed = 0.0
        self._aim_at(_GREEN if rng.random() < 0.5 else self._random_pose())

    def act(self, step: int, pusher: complex, velocity: complex, block: Pose) -> complex | None:
        """The next action, or None when the episode is over."""
        if block.gap(self._target) < TOLERANCE:
            if step >= MIN_STEPS:
                return None
            self._aim_at(self._random_pose() if self._target is _GREEN else _GREEN)
        self.aims.append(self._aim)
        here = block.locate(pusher)
        push = self._push
        if push is None or self._finished(push, here, block):
            push = self._push = choose_push(pusher, block, self._target, TOLERANCE, self._whims)
            self._pushed = 0.0
        self._tremor = _TREMOR_MEMORY * self._tremor + self._jolts[step]
        move = block.place(self._advance(push, here, block.gap(self._target))) + self._tremor - pusher
        self._action += _AGILITY * (action_to_move(move, velocity) - self._action)
        return self._action

    def _random_pose(self) -> Pose:
        """Any angle, with room for the pusher between the block and the walls."""
        return Pose(complex(*self._rng.uniform(120, 392, 2)), self._rng.uniform(0, math.tau))

    def _aim_at(self, target: Pose) -> None:
        origin = target.place(0)
        self._target, self._aim, self._push = target, (origin.real, origin.imag, target.angle), None
        # Kept for the whole target: preferences that changed at every choice would make the hand dither.
        self._whims = self._rng.random(len(CONTACTS))

    def _finished(self, push: Push, here: complex, block: Pose) -> bool:
        if push.route:
            return block.gap(push.block) > _MAX_BUMP
        return (
            self._pushed + self._speed / 2 >= min(push.stroke, _RETHINK_AFTER) or abs(here - push.contact) > _MAX_SLIP
        )

    def _advance(self, push: Push, here: complex, gap: float) -> complex:
        """Where the pusher goes next in the block's present frame: along the route, then into the push."""
        ahead = sum(abs(b - a) for a, b in pairwise([*push.route, here]))
        # Ease into each contact, and push gently near the target.
        # Scaled by the whole tempo, that would overshoot.
        haste = math.sqrt(self._tempo)
        pushing = min(self._tempo * _PUSH_SPEED, haste * (_FINE_SPEED + _FINE_GAIN * gap))
        self._speed = min(
            self._speed + self._tempo * _ACCELERATION,
            self._tempo * _TRAVEL_SPEED,
            pushing + haste * _BRAKING * ahead,
        )
        left = self._speed
        while push.route:
            leg = push.route[-1] - here
            if abs(leg) > left:
                return here + leg * left / abs(leg)
            left -= abs(leg)
            here = push.route.pop()
        self._pushed += left
        half_turn = cmath.exp(0.5j * push.spin * left)
        lever = push.contact - CENTRE_OF_GRAVITY
        return CENTRE_OF_GRAVITY + push.slide * left * half_turn + lever * half_turn**2

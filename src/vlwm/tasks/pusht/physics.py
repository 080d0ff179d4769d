"""PushT's dynamics: a position-controlled disc, and a frictionless T that stops when nothing pushes it."""

import numpy as np
import pymunk
from pymunk._chipmunk_cffi import ffi, lib

from vlwm.errors import require
from vlwm.tasks.pusht import geometry
from vlwm.tasks.pusht.geometry import as_pairs, as_points

ACTION_SCALE = 100
"""Arena units from the pusher to its target, per unit of action."""
SUBSTEPS, DT = 10, 0.01
STIFFNESS, DAMPING = 100, 20
_OUTLINES = [as_pairs(geometry.box_corners(*box)).tolist() for box in geometry.BOXES]


def _servo_response() -> tuple[np.ndarray, np.ndarray]:
    """Displacement and velocity (2, SUBSTEPS) per unit of action and of starting velocity.

    The servo is linear and nothing can deflect the pusher, so these give its whole path.
    """
    target, moved, velocity = np.array([ACTION_SCALE, 0.0]), np.zeros(2), np.array([0.0, 1.0])
    history = []
    for _ in range(SUBSTEPS):
        velocity = velocity + DT * (STIFFNESS * (target - moved) - DAMPING * velocity)
        moved = moved + DT * velocity
        history.append((moved, velocity))
    displacements, velocities = np.transpose(history, (1, 2, 0))
    return displacements, velocities


_DISPLACEMENTS, _VELOCITIES = _servo_response()
_REACH, _COAST = _DISPLACEMENTS[:, -1].tolist()
_KICK, _CARRY = _VELOCITIES[:, -1].tolist()


def action_to_move(displacement: complex, velocity: complex) -> complex:
    """The action that moves a pusher, now at `velocity`, by `displacement` in one step."""
    return (displacement - _COAST * velocity) / _REACH


def velocity_after(action: complex, velocity: complex) -> complex:
    return _KICK * action + _CARRY * velocity


def initial_state(rng: np.random.Generator) -> np.ndarray:
    """As in the benchmark, the block may start overlapping a wall or the pusher, and is then eased out."""
    pusher, origin = rng.uniform(50, 450, 2), rng.uniform(100, 400, 2)
    return np.array([*pusher, *origin, rng.uniform(0, 2 * np.pi), 0, 0], np.float32)


class _Scene:
    """One pymunk space. Stepping calls its C functions, since the Python wrappers cost more than they do."""

    def __init__(self, pusher: complex, velocity: complex, origin: complex, angle: float) -> None:
        self._space = space = pymunk.Space()
        space.damping = 0
        low, high = geometry.WALL_LOW, geometry.WALL_HIGH
        corners = [(low, high), (low, low), (high, low), (high, high)]
        for start, end in ((0, 1), (1, 2), (2, 3), (0, 3)):
            space.add(pymunk.Segment(space.static_body, corners[start], corners[end], geometry.WALL_RADIUS))
        self._pusher = pymunk.Body(body_type=pymunk.Body.KINEMATIC)
        self._block = block = pymunk.Body(geometry.MASS, geometry.MOMENT)
        block.center_of_gravity = geometry.CENTRE_OF_GRAVITY.real, geometry.CENTRE_OF_GRAVITY.imag
        block.angle = angle  # first, because the block turns about its centre of gravity
        block.position = origin.real, origin.imag
        space.add(self._pusher, pymunk.Circle(self._pusher, geometry.PUSHER_RADIUS))
        space.add(block, *(pymunk.Poly(block, outline) for outline in _OUTLINES))
        # A state omits the block's velocity, but that follows from the contacts. Bringing the pusher
        # in from one substep earlier makes the solver find it, and leaves both bodies where asked.
        earlier = pusher - DT * velocity
        self._pusher.position = earlier.real, earlier.imag
        self._pusher.velocity = velocity.real, velocity.imag
        space.step(DT)

    def advance(self, pusher: complex, velocities: ffi.CData) -> tuple[complex, float]:
        """Drive the pusher from `pusher` at each substep's velocity; return the block's origin and angle."""
        space, body, block = self._space._space, self._pusher._body, self._block._body
        set_velocity, step = lib.cpBodySetVelocity, lib.cpSpaceStep
        lib.cpBodySetPosition(body, (pusher.real, pusher.imag))
        for velocity in velocities:
            set_velocity(body, velocity)
            step(space, DT)
        origin = lib.cpBodyGetPosition(block)
        return complex(origin.x, origin.y), lib.cpBodyGetAngle(block)


class Arenas:
    """Independent PushT simulations, in double precision. Positions and velocities are (N,) points."""

    def __init__(self, states: np.ndarray) -> None:
        states = np.asarray(states, np.float64)
        require(
            states.ndim == 2 and states.shape[1] == 7 and np.isfinite(states).all(),
            f"PushT states are rows of 7 finite numbers; got an array of shape {states.shape}.",
        )
        self.pushers, self.origins, self.velocities = (as_points(states[:, i : i + 2]).copy() for i in (0, 2, 5))
        self.angles = states[:, 4].copy()
        starts = (self.pushers, self.velocities, self.origins, self.angles)
        self._scenes = [_Scene(*start) for start in zip(*(part.tolist() for part in starts), strict=True)]
        self._resting = np.zeros(len(states), bool)

    def states(self) -> np.ndarray:
        states = np.empty((len(self.angles), 7), np.float32)
        states[:, :2], states[:, 2:4] = as_pairs(self.pushers), as_pairs(self.origins)
        states[:, 4], states[:, 5:] = self.angles % (2 * np.pi), as_pairs(self.velocities)
        return states

    def step(self, actions: np.ndarray, active: np.ndarray) -> np.ndarray:
        rows = np.flatnonzero(active)
        commands, velocity = as_points(actions)[rows, None], self.velocities[rows, None]
        require(np.isfinite(commands).all(), "PushT actions must be finite.")
        start = self.pushers[rows, None]
        path = start + commands * _DISPLACEMENTS[0] + velocity * _DISPLACEMENTS[1]
        velocities = commands * _VELOCITIES[0] + velocity * _VELOCITIES[1]

        # The engine would leave a resting block as it is unless the pusher touches it.
        local = (np.hstack([start, path]) - self.origins[rows, None]) * np.exp(-1j * self.angles[rows, None])
        touches = geometry.clearance(local).min(1) < geometry.PUSHER_RADIUS + 1e-6
        busy = touches | ~self._resting[rows]
        if busy.any():
            self._simulate(rows[busy], velocities[busy])
        self.pushers[rows], self.velocities[rows] = path[:, -1], velocities[:, -1]
        return self.states()

    def _simulate(self, rows: np.ndarray, velocities: np.ndarray) -> None:
        vectors = ffi.from_buffer("cpVect[]", velocities)
        poses = [
            self._scenes[row].advance(pusher, vectors[i * SUBSTEPS : (i + 1) * SUBSTEPS])
            for i, (row, pusher) in enumerate(zip(rows.tolist(), self.pushers[rows].tolist(), strict=True))
        ]
        origins, angles = map(np.array, zip(*poses, strict=True))
        self._resting[rows] = (origins == self.origins[rows]) & (angles == self.angles[rows])
        self.origins[rows], self.angles[rows] = origins, angles

"""Episodes that move the cube to one random target after another, by ogbench's oracles or a rougher mixture."""

from collections.abc import Callable, Iterator
from itertools import islice
from types import SimpleNamespace
from typing import Any

import numpy as np
from ogbench.manipspace.oracles.markov.cube_markov import CubeMarkovOracle
from ogbench.manipspace.oracles.plan.cube_plan import CubePlanOracle

from vlwm.tasks.base import Trajectory, global_random_seeded_by
from vlwm.tasks.cube.physics import ACTION_SCALE, STEP_SECONDS, random_placement, shared_physics, yaw_of
from vlwm.tasks.cube.scene import CUBE_POSITION, CUBE_QUATERNION

EPISODE_STEPS = 200
_SEGMENT_SECONDS = 0.4  # ogbench's time between keyframes
_NOISE_SHAPE = np.array([1, 1, 1, 3, 10])  # that of ogbench's noisy data
_CUBE, _ALOFT, _LONGEST_ERRAND = "privileged/block_0_pos", 0.06, 90

# All that the oracles read from their environment.
_ENVIRONMENT = SimpleNamespace(
    unwrapped=SimpleNamespace(
        _control_timestep=STEP_SECONDS,
        _arm_sampling_bounds=np.array([[0.25, -0.35, 0.2], [0.6, 0.35, 0.35]]),
        normalize_action=lambda change: (change / ACTION_SCALE).clip(-1, 1),
    )
)

Info = dict[str, Any]
"""What ogbench's environment tells an oracle. It is updated in place at each step."""
Errand = Callable[[Info, np.random.Generator, float], Iterator[np.ndarray]]
"""From that, a generator and a speed, to the actions that take the cube to the target."""


def _follow(oracle: Any, info: Info, rng: np.random.Generator) -> Iterator[np.ndarray]:
    with global_random_seeded_by(rng):
        oracle.reset(None, info)
    while not oracle.done:
        yield oracle.select_action(None, info)


def _planned(info: Info, rng: np.random.Generator, speed: float) -> Iterator[np.ndarray]:
    return _follow(CubePlanOracle(env=_ENVIRONMENT, segment_dt=_SEGMENT_SECONDS / speed), info, rng)


def _markov(info: Info, rng: np.random.Generator, speed: float) -> Iterator[np.ndarray]:
    """It is always at full speed."""
    return _follow(CubeMarkovOracle(env=_ENVIRONMENT), info, rng)


def _noisy(info: Info, rng: np.random.Generator, speed: float) -> Iterator[np.ndarray]:
    deviation = rng.uniform(0, 0.1) * _NOISE_SHAPE
    for action in islice(_markov(info, rng, speed), _LONGEST_ERRAND):
        yield rng.uniform(-1, 1, 5) if rng.random() < 0.1 else (action + rng.normal(0, deviation)).clip(-1, 1)


def _missed(info: Info, rng: np.random.Generator, speed: float) -> Iterator[np.ndarray]:
    """Reach for a place beside the cube, close, start to lift, and then try again."""
    info[_CUBE] = info[_CUBE] + np.append(rng.normal(0, 0.03, 2), rng.uniform(0, 0.03))  # a plan reads it only once
    yield from islice(_planned(info, rng, 2), int(rng.integers(14, 19)))
    yield from islice(_markov(info, rng, speed), _LONGEST_ERRAND)


def _dropped(info: Info, rng: np.random.Generator, speed: float) -> Iterator[np.ndarray]:
    """Let go of the cube on the way, and then fetch it."""
    actions = islice(_markov(info, rng, speed), _LONGEST_ERRAND)
    for action in actions:
        yield action
        if info[_CUBE][2] > _ALOFT and rng.random() < 0.3:
            yield from [np.append(rng.uniform(-0.5, 0.5, 4), -1)] * 4
            break
    yield from actions


def _mixed(info: Info, rng: np.random.Generator, speed: float) -> Iterator[np.ndarray]:
    errands, shares = (_planned, _markov, _noisy, _missed, _dropped), (0.35, 0.3, 0.15, 0.12, 0.08)
    errand = errands[rng.choice(len(errands), p=shares)]
    return islice(errand(info, rng, max(speed, rng.uniform(1, 2))), 120)


POLICIES: dict[str, Errand] = {"plan": _planned, "markov": _markov, "mixture": _mixed}


def demonstrate(rng: np.random.Generator, pace: float, errand: Errand) -> Trajectory:
    physics = shared_physics()
    states, actions, contact = [physics.initial_state(rng)], [], 0.0
    speed = rng.uniform(1, pace)
    info: Info = {"privileged/target_block": 0}

    def errands() -> Iterator[np.ndarray]:
        while True:
            info["privileged/target_block_pos"], yaw = random_placement(rng)
            info["privileged/target_block_yaw"] = [yaw]
            yield from errand(info, rng, speed)

    commands = errands()
    for step in range(EPISODE_STEPS):
        state = states[-1]
        effector = physics.effector(state)
        info |= {
            "time": [step * STEP_SECONDS],
            "proprio/effector_pos": effector[:3],
            "proprio/effector_yaw": effector[3:4],
            "proprio/gripper_opening": effector[4:],
            "proprio/gripper_contact": contact,
            _CUBE: state[CUBE_POSITION].copy(),
            "privileged/block_0_yaw": [yaw_of(state[CUBE_QUATERNION])],
        }
        # Step with the action as it will be stored, so that a replay is exact.
        actions.append(next(commands).astype(np.float32))
        states.append(physics.step(state, actions[-1]))
        contact = physics.last_contact()
    return Trajectory(np.stack(states), np.stack(actions))

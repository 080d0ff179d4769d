"""Episodes of ogbench's plan oracle, which moves the cube to one random target after another."""

from types import SimpleNamespace

import numpy as np
from ogbench.manipspace.oracles.plan.cube_plan import CubePlanOracle

from vlwm.tasks.base import Trajectory, global_random_seeded_by
from vlwm.tasks.cube.physics import ACTION_SCALE, STEP_SECONDS, random_placement, shared_physics, yaw_of
from vlwm.tasks.cube.scene import CUBE_POSITION, CUBE_QUATERNION

EPISODE_STEPS = 200
_SEGMENT_SECONDS = 0.4  # ogbench's time between keyframes

# All that the oracle reads from its environment.
_ENVIRONMENT = SimpleNamespace(
    unwrapped=SimpleNamespace(
        _control_timestep=STEP_SECONDS,
        _arm_sampling_bounds=np.array([[0.25, -0.35, 0.2], [0.6, 0.35, 0.35]]),
        normalize_action=lambda change: (change / ACTION_SCALE).clip(-1, 1),
    )
)


def demonstrate(rng: np.random.Generator, pace: float) -> Trajectory:
    physics = shared_physics()
    states, actions = [physics.initial_state(rng)], []
    oracle = CubePlanOracle(env=_ENVIRONMENT, segment_dt=_SEGMENT_SECONDS / rng.uniform(1, pace))
    for step in range(EPISODE_STEPS):
        state = states[-1]
        effector = physics.effector(state)
        seen = {
            "time": [step * STEP_SECONDS],
            "proprio/effector_pos": effector[:3],
            "proprio/effector_yaw": effector[3:4],
            "proprio/gripper_opening": effector[4:],
        }
        if step == 0 or oracle.done:
            target_position, target_yaw = random_placement(rng)
            errand = {
                "privileged/target_block": 0,
                "privileged/block_0_pos": state[CUBE_POSITION].copy(),
                "privileged/block_0_yaw": [yaw_of(state[CUBE_QUATERNION])],
                "privileged/target_block_pos": target_position,
                "privileged/target_block_yaw": [target_yaw],
            }
            with global_random_seeded_by(rng):
                oracle.reset(None, seen | errand)
        # Step with the action as it will be stored, so that a replay is exact.
        actions.append(oracle.select_action(None, seen).astype(np.float32))
        states.append(physics.step(state, actions[-1]))
    return Trajectory(np.stack(states), np.stack(actions))

"""How many Cube goals can be reached in the budget at all: a scripted controller that sees the state.

Run: python benchmarks/cube_ceiling.py
"""

import numpy as np

from vlwm.tasks import get_task
from vlwm.tasks.cube.physics import ACTION_SCALE, CUBE_HALF_SIZE, shared_physics, yaw_of
from vlwm.tasks.cube.scene import CUBE_POSITION, CUBE_QUATERNION

OFFSETS = (25, 50, 75, 100)
TRIALS = 200
EPISODES = 100
BUDGET_STEPS = 50
HOVER_HEIGHT = 0.05
GRIPPING_CLOSURE = 0.45  # the fingers meet the cube a little beyond this


def pick_and_carry(state: np.ndarray, goal: np.ndarray) -> np.ndarray:
    """Line up above the cube, drop onto it, close, and carry it straight to the goal."""
    effector = shared_physics().effector(state)
    position, yaw, closure = effector[:3], effector[3], effector[4]
    cube = state[CUBE_POSITION]
    to_cube = cube - position
    sideways = np.linalg.norm(to_cube[:2])
    turn = (yaw_of(state[CUBE_QUATERNION]) - yaw + np.pi / 4) % (np.pi / 2) - np.pi / 4
    between_fingers = sideways < 0.02 and abs(to_cube[2]) < 0.02
    if between_fingers and closure > GRIPPING_CLOSURE:
        move, turn, grip = goal[CUBE_POSITION] - cube, 0, 1
        move[2] = max(move[2], CUBE_HALF_SIZE + 0.015 - cube[2])  # clear of the floor
    elif between_fingers:
        move, grip = to_cube, 1
    else:
        lined_up = sideways < 0.025 and abs(turn) < 0.3 and closure < GRIPPING_CLOSURE
        move, grip = to_cube + np.array([0, 0, 0 if lined_up else HOVER_HEIGHT]), -1
    # The arm covers only part of what a step asks for, so ask for more.
    return (np.array([*(1.5 * move), turn, grip]) / ACTION_SCALE).clip(-1, 1)


def main() -> None:
    task = get_task("cube")
    rng = np.random.default_rng(0)
    paths = np.stack([episode.states for episode in task.demonstrator()(range(EPISODES), rng.spawn(EPISODES))])
    for offset in OFFSETS:
        unsolved = np.argwhere(~task.reached(paths[:, :-offset], paths[:, offset:]))
        episodes, steps = rng.choice(unsolved, TRIALS, replace=False).T
        states, goals = paths[episodes, steps], paths[episodes, steps + offset]
        simulation = task.restore(states)
        succeeded = np.zeros(TRIALS, bool)
        for _ in range(BUDGET_STEPS):
            actions = np.stack([pick_and_carry(*pair) for pair in zip(states, goals, strict=True)])
            states = simulation.step(actions, ~succeeded)
            succeeded |= task.reached(states, goals)
        print(f"offset {offset}: {succeeded.sum()}/{TRIALS}")


if __name__ == "__main__":
    main()

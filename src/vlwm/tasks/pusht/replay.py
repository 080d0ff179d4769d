"""Noisy, and optionally faster, replays of recorded demonstrations."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from vlwm.tasks.base import Trajectory
from vlwm.tasks.pusht.geometry import as_pairs, as_points
from vlwm.tasks.pusht.physics import ACTION_SCALE, Arenas, action_to_move, velocity_after
from vlwm.tasks.pusht.recordings import Recording

FULL_NOISE = 5.0
"""Standard deviation of the noise on each coordinate of the pusher's target, in arena units."""
ROUNDS_TO_FULL_NOISE = 5


def replay(
    recordings: Sequence[Recording],
    pace: float,
    episodes: Sequence[int],
    rngs: Sequence[np.random.Generator],
) -> list[Trajectory]:
    """Episode e replays recording e % n, with noise that rises from none with e // n."""
    sources, plans = [], []
    for episode, rng in zip(episodes, rngs, strict=True):
        round_number, source = divmod(int(episode), len(recordings))
        recording = recordings[source]
        targets = recording.targets if pace == 1 else hurried_targets(recording, rng.uniform(1, pace))
        noise = FULL_NOISE * min(1, round_number / ROUNDS_TO_FULL_NOISE)
        sources.append(source)
        plans.append(targets + rng.normal(0, noise, targets.shape))
    if not plans:
        return []

    lengths = np.array([len(plan) for plan in plans])
    padded = np.stack([np.pad(plan, ((0, lengths.max() - len(plan)), (0, 0))) for plan in plans], 1)
    arenas = Arenas(np.stack([np.pad(recordings[source].poses[0], (0, 2)) for source in sources]))
    states, actions = [arenas.states()], []
    for step, targets in enumerate(padded):
        actions.append(((targets - as_pairs(arenas.pushers)) / ACTION_SCALE).astype(np.float32))
        states.append(arenas.step(actions[-1], step < lengths))
    paths, commands = np.stack(states, 1), np.stack(actions, 1)
    return [Trajectory(paths[i, : n + 1], commands[i, :n], sources[i]) for i, n in enumerate(lengths)]


def hurried_targets(recording: Recording, speed: float) -> np.ndarray:
    """Targets (T', 2) that take the pusher along its recorded path `speed` times as fast."""
    recorded = as_points(recording.poses[:, :2])
    steps = max(1, int(np.ceil((len(recorded) - 1) / speed)))
    path = np.interp(speed * np.arange(steps + 1), np.arange(len(recorded)), recorded).tolist()
    targets, velocity = [], 0j
    for here, there in pairwise(path):
        action = action_to_move(there - here, velocity)
        velocity = velocity_after(action, velocity)
        targets.append(here + ACTION_SCALE * action)
    return as_pairs(np.array(targets))

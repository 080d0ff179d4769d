"""Whether a simulator still is the one that recorded a dataset. If not, scores would mean nothing."""

import zlib

import numpy as np

from vlwm.data.dataset import Dataset
from vlwm.errors import require
from vlwm.runtime.images import resize
from vlwm.tasks.base import Benchmark, Task

_REDRAW_SIZE, _REDRAW_MEAN_LIMIT, _REDRAW_PEAK_LIMIT, _REDRAW_GAIN_LIMIT = 32, 8, 60, 0.01
_REPLAYS, _REPLAY_STEPS = 32, 5
# A replay's error, as a share of the way travelled. Someone's own environment may have noise in its steps.
_BENCHMARK_REPLAY_LIMIT, _REPLAY_LIMIT = 0.05, 0.5
_RULE_GAPS, _RULE_HALVINGS = 2 ** np.arange(8), 16


def check_redraw(dataset: Dataset, episodes: np.ndarray) -> None:
    """Stop if stored states, redrawn, are not the stored frames."""
    if dataset.stored is None:
        return
    rows, side = dataset.offsets[episodes[:8]], min(*dataset.frame_shape, 224)
    # Small frames forgive antialiasing, compression and shadow quality, but not a misplaced object.
    stored, drawn = (
        resize(frames, min(_REDRAW_SIZE, side)).flatten(1, 2).float()
        for frames in (dataset.frames(rows, side), dataset.draw(rows, side))
    )
    gaps = (stored - drawn).abs().flatten(1)
    mean, peak = gaps.mean(1).median().item(), gaps.amax(1).median().item()
    require(
        mean <= _REDRAW_MEAN_LIMIT and peak <= _REDRAW_PEAK_LIMIT,
        f"{dataset.name}: its states, redrawn, do not give its frames (they differ by {mean:.1f} levels on "
        f"average and {peak:.0f} at worst). The file is from another scene, or its columns are misaligned.",
    )
    gains = ((stored - drawn) / drawn.clamp(min=1)).flatten(0, 1).median(0).values
    gain = gains[gains.abs().argmax()].item()
    require(
        abs(gain) <= _REDRAW_GAIN_LIMIT,
        f"{dataset.name}: its frames are {abs(gain):.0%} {'brighter' if gain > 0 else 'darker'} than the simulator "
        "draws them, so a goal would not match what the agent sees. Give data with its frames as they were recorded.",
    )


def check_replay(dataset: Dataset, task: Task, episodes: np.ndarray) -> None:
    """Stop if stored actions do not lead to the stored states."""
    rows, expected, replayed = _replay(dataset, task, episodes)
    assert dataset.simulated
    travel = np.linalg.norm(expected - dataset.simulated.states[rows], axis=1)
    errors = np.linalg.norm(replayed - expected, axis=1)[travel > 0] / travel[travel > 0]
    error = np.median(errors) if len(errors) else 0
    require(
        error <= (_BENCHMARK_REPLAY_LIMIT if isinstance(task, Benchmark) else _REPLAY_LIMIT),
        f"{dataset.name}: its actions, replayed in {task.name}, miss its states by {error:.0%} of the way. They are in "
        "other units or a step out of line, or the physics has changed. Give data with the actions that were taken.",
    )


def rules_fingerprint(dataset: Dataset, task: Task, episodes: np.ndarray) -> int:
    """Of how an environment steps and judges, which its code can change at any time."""
    assert dataset.simulated
    rows, _, replayed = _replay(dataset, task, episodes)
    owners = dataset.episode_of(rows)
    later = np.minimum(rows + _RULE_GAPS[:, None], dataset.offsets[owners] + dataset.lengths[owners] - 1)
    states, goals = (dataset.simulated.states[r.ravel()] for r in (np.broadcast_to(rows, later.shape), later))
    verdicts = task.reached(states, goals)
    # Halving the way from a goal to a miss finds the rule's edge, and so the least change to a threshold.
    far, goals = states[~verdicts][:_REPLAYS], goals[~verdicts][:_REPLAYS]
    near = goals
    for _ in range(_RULE_HALVINGS):
        middle = (near + far) / 2
        inside = task.reached(middle, goals)[:, None]
        near, far = np.where(inside, middle, near), np.where(inside, far, middle)
    return zlib.crc32(replayed.astype(np.float32).tobytes() + verdicts.tobytes() + near.tobytes())


def _replay(dataset: Dataset, task: Task, episodes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Some rows, the stored states a few steps on, and those to which the stored actions lead."""
    assert dataset.simulated
    rng, states = np.random.default_rng(0), dataset.simulated.states
    chosen = rng.choice(episodes, _REPLAYS)
    steps = np.minimum(_REPLAY_STEPS, dataset.lengths[chosen] - 1)
    rows = dataset.offsets[chosen] + rng.integers(dataset.lengths[chosen] - steps)
    simulation = task.restore(states[rows])
    for step in range(_REPLAY_STEPS):
        replayed = simulation.step(dataset.actions[rows + np.minimum(step, steps)], step < steps)
    return rows, states[rows + steps], replayed

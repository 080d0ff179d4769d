"""Finding all broken episodes at once: unreadable frames, a black or frozen camera, and impossible numbers."""

import re
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np

from vlwm.data.columns import listing
from vlwm.data.dataset import Dataset
from vlwm.data.frames import ArrayFrames, BadFrame, StoredFrames
from vlwm.errors import require
from vlwm.runtime.console import note
from vlwm.runtime.workers import own_cores

_SAMPLED_EPISODES, _LANDMARKS, _THUMBNAIL_SIZE, _QUANTILE_ROWS = 256, 5, 32, 1 << 15
_BLACK_LEVEL, _SHORTEST_FREEZE = 10, 8
_NAMED_EPISODES, _EXPLAINED_KINDS = 1000, 4

Faults = Iterator[tuple[int, str]]
"""Episodes by index, each with a sentence."""


def screened(data: Dataset, known: Mapping[int, str]) -> Dataset:
    """Refuse broken episodes, or leave them out if its `reading` says so. `known` are those that the reader found."""
    faults = dict(known)
    checks = [_number_faults(data, data.actions, data.reading.action_column)]
    if data.state is not None:
        checks.append(_number_faults(data, data.state, data.reading.state))
    for check in checks + [_camera_faults(data, camera) for camera in data.views]:
        for episode, fault in check:
            faults.setdefault(int(data.numbers[episode]), fault)
    if not faults:
        return data
    sound = int((~np.isin(data.numbers, list(faults))).sum())
    remedy = " Or choose the sound cameras with --camera." * (len(data.views) > 1)
    require(sound, describe(data.name, faults, 0) + remedy.replace("Or choose", "Choose"))
    require(
        data.reading.skip_broken, f"{describe(data.name, faults, sound)} Leave them out with --skip-broken.{remedy}"
    )
    note(f"{describe(data.name, faults, sound)} They are left out.")
    return data.without(dict(sorted(faults.items())))


def describe(where: str, faults: Mapping[int, str], sound: int) -> str:
    """Names every broken episode, and explains the first of each kind."""
    kinds: dict[str, list[int]] = {}
    for number in sorted(faults):
        kinds.setdefault(re.sub(r"-?\d[\d.,e+]*", "", faults[number]), []).append(number)
    causes = [
        f"{faults[first]}{f' (likewise {listing(rest, 10)})' * bool(rest)}."
        for first, *rest in list(kinds.values())[:_EXPLAINED_KINDS]
    ]
    count = f"{len(faults):,} of {len(faults) + sound:,} episodes {'is' if len(faults) == 1 else 'are'} broken"
    return (
        f"{where}: {count}: {listing(sorted(faults), _NAMED_EPISODES if sound else 20)}. Why: {' Also, '.join(causes)}"
    )


def recording_fault(frames: np.ndarray, actions: np.ndarray) -> str | None:
    """What is wrong with the camera in a new episode of uint8 frames (N, H, W, 3), as the rest of a sentence."""
    stored = ArrayFrames(frames)
    black, still = _look(stored, stored.landmarks(0, len(frames), _LANDMARKS))
    frozen = still.all() and len(frames) >= _SHORTEST_FREEZE and np.ptp(actions, axis=0).any()
    return "is black" if black else "is frozen: its picture never changes" if frozen else None


def _number_faults(data: Dataset, values: np.ndarray, columns: Sequence[str]) -> Faults:
    column, finite = f"column {' + '.join(columns)!r}", np.isfinite(values).all(1)
    for episode, row in data.first_in_episodes(~finite):
        yield episode, f"{column} has NaN or inf in {data.place(episode, row)}"
    real = finite.copy()
    real[data.offsets + data.lengths - 1] &= values is not data.actions
    if real.any():
        wild, low, high = _wild(data, values, real)
        for episode, row in data.first_in_episodes(wild.max(1)):
            i = wild[row].argmax()
            usual = f"dimension {i} is usually {low[i]:.4g} to {high[i]:.4g}"
            yield episode, f"{column} has {values[row, i]:.6g} in {data.place(episode, row)}, where {usual}"


def _wild(data: Dataset, values: np.ndarray, real: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Marks values that only a glitch explains. Also gives each dimension's usual range."""
    rows = np.flatnonzero(real)
    sample = np.sort(values[rows[:: len(rows) // _QUANTILE_ROWS + 1]], 0)
    low, high = sample[len(sample) // 10], sample[-1 - len(sample) // 10]
    spread = high - low
    widest = spread.max() or max(1, np.abs(high).max())
    excess = np.where(real[:, None], np.maximum(low - values, values - high), 0)
    wild = excess > 50 * widest
    # A dimension in smaller units than the rest gives itself away by a spike of one step.
    calm = excess <= 5 * spread
    spike = (excess > np.maximum(100 * spread, widest)) & np.roll(calm, 1, 0) & np.roll(calm, -1, 0)
    wild |= spike & (spread > 0)
    for i in np.flatnonzero(wild.any(0) & (spread == 0)):
        # A switch, such as a gripper's 0 or 255, that most episodes throw.
        wild[:, i] &= len(list(data.first_in_episodes(wild[:, i]))) < len(data) / 2
    return wild, low, high


def _camera_faults(data: Dataset, camera: str) -> Faults:
    """In a large dataset, pictures are looked at in a sample of episodes, and in all if any of those is broken."""
    stored, stride = data.views[camera], data.frame_stride
    faults: dict[int, str] = {}
    looks: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def examine(episode: int, look: bool = True) -> None:
        first, end = int(data.offsets[episode]), int(data.offsets[episode] + data.lengths[episode])
        try:
            stored.check(first, end)
            if look:
                rows = np.unique(first + (stored.landmarks(first, end, _LANDMARKS) - first) // stride * stride)
                black, still = _look(stored, rows)
                looks[episode] = rows, still
                if black:
                    faults[episode] = f"camera {camera!r} is black in episode {data.numbers[episode]}"
        except BadFrame as bad:
            faults[episode] = bad.within(camera, data.offsets, data.numbers)

    for episode in range(len(data)):
        examine(episode, look=False)
    for step in (-(-len(data) // _SAMPLED_EPISODES), 1):
        with ThreadPoolExecutor(own_cores() if stored.parallel else 1) as pool:
            list(pool.map(examine, sorted(set(range(0, len(data), step)) - faults.keys() - looks.keys())))
        frozen = dict(_frozen(data, camera, looks))
        if not faults and not frozen:
            break
    yield from (frozen | faults).items()


def _look(stored: StoredFrames, rows: np.ndarray) -> tuple[bool, np.ndarray]:
    """Whether the camera is black, and whether its picture stays the same from each of `rows` to the next."""
    frames = stored.resized(rows, min(_THUMBNAIL_SIZE, *stored.shape)).reshape(len(rows), -1).astype(np.int16)
    black = (frames.max(1) <= _BLACK_LEVEL).sum() >= min(2, len(rows))  # one may be the camera starting up
    if black or not (still := np.abs(np.diff(frames, axis=0)).max(1, initial=0) <= stored.noise).any():
        return bool(black), np.zeros(len(rows) - 1, bool)
    # A small or faint thing may move unseen in a thumbnail.
    frames = stored.read(rows).reshape(len(rows), -1).astype(np.int16)
    return False, still & (np.abs(np.diff(frames, axis=0)).max(1) <= 8 * stored.noise)


def _frozen(data: Dataset, camera: str, looks: Mapping[int, tuple[np.ndarray, np.ndarray]]) -> Faults:
    """Episodes whose picture stands still while the robot moves about as much as it usually does."""
    if not any(still.any() for _, still in looks.values()):
        return
    known = data.simulated.states if data.simulated else data.state
    values = data.actions if known is None else known
    last = int(known is not None)  # an episode's last row has a state, but no action
    motions = {
        episode: np.nan_to_num([np.ptp(values[a : b + last], axis=0).sum() for a, b in pairwise(rows)])
        for episode, (rows, _) in looks.items()
    }
    usual = np.median(np.concatenate(list(motions.values())))
    stuck = {episode: still & (motions[episode] > usual / 4) for episode, (_, still) in looks.items()}
    # A part counts only for a camera that sees nearly every move; and not in a simulator, which a wall may hold still.
    parts = not data.task and np.concatenate(list(stuck.values())).mean() < 0.25
    for episode, (rows, still) in looks.items():
        steps, number = rows - data.offsets[episode], data.numbers[episode]
        if still.all() and stuck[episode].any() and steps[-1] + 1 >= _SHORTEST_FREEZE:
            yield episode, f"camera {camera!r} is frozen in episode {number}: its picture never changes"
        elif parts and stuck[episode].sum() >= 2 - last and np.diff(steps)[stuck[episode]].sum() >= _SHORTEST_FREEZE:
            first = steps[stuck[episode].argmax()]
            yield episode, f"camera {camera!r} is frozen in episode {number} from step {first}, while the robot moves"

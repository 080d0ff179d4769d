"""Finding all broken episodes at once: unreadable frames, a black or frozen camera, and impossible numbers."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

import numpy as np

from vlwm.data.columns import listing
from vlwm.data.dataset import Dataset
from vlwm.data.frames import ArrayFrames, BadFrame, StoredFrames
from vlwm.errors import require
from vlwm.runtime.console import note
from vlwm.runtime.workers import in_threads

_SAMPLED_EPISODES, _LANDMARKS, _THUMBNAIL_SIZE, _QUANTILE_ROWS = 256, 5, 32, 1 << 15
_BLACK_LEVEL, _SHORTEST_FREEZE, _PIXELS_READ_WHOLE = 10, 8, 1 << 26
_NOISE_IN_THE_DARK, _SAME_LEVELS, _CODEC_LEVELS = 100, 2, (6, 28)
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
    black, changes = _look(stored, stored.landmarks(0, len(frames), _LANDMARKS))
    frozen = (changes <= _SAME_LEVELS).all() and len(frames) >= _SHORTEST_FREEZE and np.ptp(actions, axis=0).any()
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
    wild, calm = excess > 50 * widest, excess <= 5 * spread
    # A nearer glitch, or one in a dimension of smaller units than the rest, gives itself away by lasting one step.
    spike = (
        (excess > np.maximum(10 * spread, max(2, widest))) & np.roll(calm, 1, 0) & np.roll(calm, -1, 0) & (spread > 0)
    )
    for i in np.flatnonzero((wild | spike).any(0)):
        spiking, far = (len(list(data.first_in_episodes(marked[:, i]))) for marked in (spike, wild))
        if not spread[i]:  # a switch, such as a gripper's 0 or 1, or its 0 or 255 that most episodes throw
            wild[:, i] &= (excess[:, i] > 2) & (far < len(data) / 2)
        wild[:, i] |= spike[:, i] & (spiking <= max(2, len(data) / 20))
    return wild, low, high


def _camera_faults(data: Dataset, camera: str) -> Faults:
    """A few frames of each episode are read, or all if the dataset is small.

    In a large one, that is done for a sample of episodes, and for the rest only if any of those is broken.
    """
    stored, stride = data.views[camera], data.frame_stride
    faults: dict[int, str] = {}
    looks: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def examine(episode: int, look: bool = True) -> None:
        first, end = int(data.offsets[episode]), int(data.offsets[episode] + data.lengths[episode])
        try:
            stored.check(first, end)
            if look:
                if stored.rows * stored.shape[0] * stored.shape[1] <= _PIXELS_READ_WHOLE:
                    stored.read(np.arange(first, end, stride))
                rows = np.unique(first + (stored.landmarks(first, end, _LANDMARKS) - first) // stride * stride)
                black, changes = _look(stored, rows)
                looks[episode] = rows, changes
                if black:
                    faults[episode] = f"camera {camera!r} is black in episode {data.numbers[episode]}"
        except BadFrame as bad:
            faults[episode] = bad.within(camera, data.offsets, data.numbers)

    for episode in range(len(data)):
        examine(episode, look=False)
    for step in (-(-len(data) // _SAMPLED_EPISODES), 1):
        in_threads(examine, sorted(set(range(0, len(data), step)) - faults.keys() - looks.keys()), stored.parallel)
        frozen = dict(_frozen(data, camera, {e: look for e, look in looks.items() if e not in faults}))
        if not faults and not frozen:
            break
    yield from (frozen | faults).items()


def _look(stored: StoredFrames, rows: np.ndarray) -> tuple[bool, np.ndarray]:
    """Whether the camera is black, and by how many levels its picture changes from each of `rows` to the next."""

    def changes(frames: np.ndarray) -> np.ndarray:
        return np.abs(np.diff(frames.reshape(len(rows), -1).astype(np.int16), axis=0)).max(1)

    thumbnails = stored.resized(rows, min(_THUMBNAIL_SIZE, *stored.shape))
    black = (thumbnails.max((1, 2, 3)) <= _BLACK_LEVEL).sum() >= min(2, len(rows))  # one may be the camera starting up
    found = changes(thumbnails)
    if black or (found <= _SAME_LEVELS).any():  # a small or faint thing may go unseen in a thumbnail
        frames = stored.read(rows)
        black &= frames[thumbnails.max((1, 2, 3)) <= _BLACK_LEVEL].max(initial=0) <= _NOISE_IN_THE_DARK
        found = np.maximum(found, (_SAME_LEVELS + 1) * (changes(frames) > 2 * _SAME_LEVELS))
    return bool(black), found


def _frozen(data: Dataset, camera: str, looks: Mapping[int, tuple[np.ndarray, np.ndarray]]) -> Faults:
    """Episodes whose picture stands still while the robot moves about as much as it usually does."""
    looks = {episode: look for episode, look in looks.items() if data.lengths[episode] >= _SHORTEST_FREEZE}
    seen, noise = np.concatenate([[], *(changes for _, changes in looks.values())]), _SAME_LEVELS
    if len(seen) and data.views[camera].lossy:
        noise = np.clip(np.quantile(seen, 0.75) / 4, *_CODEC_LEVELS)
    if not (seen <= noise).any():
        return
    known = data.simulated.states if data.simulated else data.state
    values, has_state = (data.actions, False) if known is None else (known, True)
    motions = {
        episode: np.nan_to_num([np.ptp(values[a : b + has_state], axis=0).sum() for a, b in pairwise(rows)])
        for episode, (rows, _) in looks.items()
    }
    usual = np.median(np.concatenate(list(motions.values())))
    stuck = {episode: (changes <= noise) & (motions[episode] > usual / 4) for episode, (_, changes) in looks.items()}
    whole = {episode for episode, (_, changes) in looks.items() if (changes <= noise).all() and stuck[episode].any()}
    for episode in whole:
        yield episode, f"camera {camera!r} is frozen in episode {data.numbers[episode]}: its picture never changes"
    # A part of an episode counts only for a camera that sees nearly every move, and not in a simulator, where a wall
    # may hold everything still. Such a part must be half of it, or else show the very same picture as the joints move.
    others = [stuck[episode].any() for episode in looks if episode not in whole]
    if data.task or not others or np.mean(others) > 1 / 3:
        return
    for episode in looks.keys() - whole:
        (rows, changes), marked = looks[episode], stuck[episode]
        sure = marked.sum() >= 2 or (has_state and (changes[marked] <= _SAME_LEVELS).any())
        if sure and np.diff(rows)[marked].sum() >= _SHORTEST_FREEZE:
            place = data.place(episode, rows[marked.argmax()])
            yield episode, f"camera {camera!r} is frozen in {place}, while the robot moves"

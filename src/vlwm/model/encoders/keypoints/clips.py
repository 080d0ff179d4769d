"""A sample of the training episodes, held in memory a block apart, and the pairs of frames drawn from it."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from vlwm.model.encoders.keypoints.network import floats
from vlwm.model.stage import Episodes

_LONGEST_CLIP, _MOST_BYTES, _FRAMES_PER_READ = 40, 600_000_000, 256


def difference(first: Tensor, second: Tensor) -> Tensor:
    """(N, 1, size, size) from 0 to 1: where two images differ by more than their noise."""
    red, green, blue = (first - second).abs_().split(1, 1)
    gaps = red.maximum(green).maximum(blue)
    return gaps.sub_(0.03 + 1.5 * gaps.mean((2, 3), keepdim=True).clamp(max=0.05)).mul_(8).clamp_(0, 1)


def _median(frames: Tensor) -> Tensor:
    """Roughly: the median of three medians of three frames, which is far quicker than sorting."""
    picks = frames[torch.linspace(0, len(frames) - 1, 9).round().long().tolist()]
    for _ in range(2):
        a, b, c = picks.chunk(3)
        picks = c.clamp(a.minimum(b), a.maximum(b))
    return picks[0]


def _cut(episodes: Episodes, wanted: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Random clips of about `wanted` rows in all. Few episodes are cut again, each time from a step later."""
    chosen = []
    for phase in range(episodes.frameskip):
        firsts = np.intersect1d(episodes.first_rows + phase, episodes.block_starts)
        ends = episodes.last_rows(firsts) + 1
        whole = (np.arange(first, end, episodes.frameskip) for first, end in zip(firsts, ends, strict=True))
        clips = [clip for rows in whole for clip in np.array_split(rows, -(-len(rows) // _LONGEST_CLIP))]
        for i in rng.permutation(len(clips)):
            chosen.append(clips[i])
            if (wanted := wanted - len(clips[i])) <= 0:
                return chosen
    return chosen


@dataclass(frozen=True)
class Pairs:
    """N pairs of images of one clip. The first M are a block apart, and the others any time."""

    rows: np.ndarray
    first: Tensor
    second: Tensor
    change: Tensor
    actions: Tensor
    """(M, 2, frameskip, A): the block before the first image, and the one after it."""


class Clips:
    def __init__(self, episodes: Episodes, wanted: int, seed: int) -> None:
        skip, example = episodes.frameskip, episodes.frames(episodes.first_rows[:1])[0]
        clips = _cut(episodes, min(wanted, _MOST_BYTES // example.numel()), np.random.default_rng(seed))
        rows, lengths = np.concatenate(clips), np.array([len(clip) for clip in clips])
        self.frames = example.new_empty(len(rows), *example.shape)
        for first in range(0, len(rows), _FRAMES_PER_READ):
            self.frames[first : first + _FRAMES_PER_READ] = episodes.frames(rows[first : first + _FRAMES_PER_READ])
        self.blocks = episodes.blocks(rows, 1)[:, 0].unflatten(1, (skip, -1))
        self.rows = rows
        """The episodes' own numbers for the rows here."""
        self.firsts, self.lengths = np.repeat(lengths.cumsum() - lengths, lengths), np.repeat(lengths, lengths)
        self.clip_of = np.repeat(np.arange(len(lengths)), lengths)
        self.scenes = torch.stack([_median(clip) for clip in self.frames.split(lengths.tolist())])
        self.starts = np.flatnonzero(np.arange(len(rows)) + 1 < self.firsts + self.lengths)

    def _at(self, table: Tensor, rows: np.ndarray) -> Tensor:
        return table.index_select(0, torch.from_numpy(rows).to(table.device))

    def images(self, rows: np.ndarray) -> Tensor:
        return floats(self._at(self.frames, rows))

    def backgrounds(self, rows: np.ndarray) -> Tensor:
        """The usual picture of each row's clip."""
        return floats(self._at(self.scenes, self.clip_of[rows]))

    def actions(self, rows: np.ndarray) -> Tensor:
        return torch.stack([self._at(self.blocks, at) for at in (np.maximum(rows - 1, self.firsts[rows]), rows)], 1)

    def any_time(self, rows: np.ndarray) -> np.ndarray:
        """A random row of each row's clip."""
        return self.firsts[rows] + torch.randint(1 << 30, rows.shape).numpy() % self.lengths[rows]

    def shifted(self, rows: np.ndarray, blocks: np.ndarray) -> np.ndarray:
        """(*rows.shape, len(blocks)): the rows so many blocks later, or the clip's first or last."""
        firsts = self.firsts[rows][..., None]
        return (rows[..., None] + blocks).clip(firsts, firsts + self.lengths[rows][..., None] - 1)

    def pairs(self, rows: np.ndarray, adjacent: int) -> Pairs:
        later = np.append(rows[:adjacent] + 1, self.any_time(rows[adjacent:]))
        first, second = self.images(rows), self.images(later)
        return Pairs(rows, first, second, difference(first, second), self.actions(rows[:adjacent]))

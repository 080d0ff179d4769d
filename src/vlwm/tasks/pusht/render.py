"""Draw PushT as the benchmark does, at any size.

A frame is a weighted sum of colours, each weighted by the share of the pixel that it covers. Only a patch
around the block and one around the pusher are computed; the rest is a copy of the empty arena.
"""

import math
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate, pad

from vlwm.runtime.images import area_weights, resize
from vlwm.tasks.base import REFERENCE_SIZE
from vlwm.tasks.pusht import geometry
from vlwm.tasks.pusht.geometry import ARENA, BOXES, PUSHER_RADIUS
from vlwm.tasks.wild.picture import Picture, Shape, disc

_WHITE, _GREEN, _WALL = (255, 255, 255), (144, 238, 144), (211, 211, 211)
_BLOCK_EDGE, _BLOCK_FILL = (119, 136, 153), (142, 163, 183)
_PUSHER_EDGE, _PUSHER_FILL = (65, 105, 225), (78, 126, 255)
_PUSHER_FILL_RADIUS = 11

_OUTLINE_RADIUS = 2

# The benchmark draws whole pixels at 512 px. These say what that does on average, in arena units, and were
# fitted to its frames.
_BLOCK_SHIFT = 0.4
_DISC_TRIM = 0.2
_BLUR = 1.3

_BLOCK_SPAN = 150  # the longest line within the outlined T
_BLOCK_REACH = 77  # from its centre of gravity
_MIN_DIRECT_SIZE = 32  # below it a pixel is too wide for an edge to count as straight
_PATCH_PIXELS_PER_PASS = {"cpu": 1 << 17}
_DEFAULT_PATCH_PIXELS_PER_PASS = 1 << 23


def render(states: Tensor, size: int) -> Tensor:
    """States (N, 5 or more) to uint8 frames (N, size, size, 3)."""
    if not _MIN_DIRECT_SIZE <= size <= REFERENCE_SIZE:
        return resize(render(states, REFERENCE_SIZE), size)
    with torch.autocast(states.device.type, enabled=False):
        return _painter(size, states.device).draw(states.detach().float())


def wild_scenery() -> Tensor:
    masks = _scenery()
    return torch.cat(
        [torch.einsum("kc,khw->chw", torch.tensor([_GREEN, _WALL]).float(), masks), 1 - masks.sum(0)[None]]
    )


def paint(picture: Picture, states: np.ndarray) -> None:
    unit, middle = 2 / ARENA, geometry.CENTRE_OF_GRAVITY
    pushers, origins = (geometry.as_points(states[:, i : i + 2]) * unit - (1 + 1j) for i in (0, 2))
    boxes = np.array([(0, (centre - middle).imag, *halves) for centre, *halves in BOXES])
    block = Shape(boxes * unit, _BLOCK_REACH * unit)
    picture.stamp(block, origins + np.exp(1j * states[:, 4]) * middle * unit, states[:, 4])
    picture.stamp(disc(PUSHER_RADIUS * unit), pushers, np.zeros(len(states)))


@lru_cache(maxsize=8)
def _painter(size: int, device: torch.device) -> "_Painter":
    with torch.inference_mode(False):
        return _Painter(size, device)


def _shrink_weights(size: int) -> Tensor:
    """(size, ARENA): the benchmark's bilinear sampling to 224 px, then the area average to `size`."""
    bilinear = interpolate(torch.eye(ARENA)[None], REFERENCE_SIZE, mode="linear")[0].T
    return area_weights(REFERENCE_SIZE, size) @ bilinear


def _wall_lines() -> np.ndarray:
    """(ARENA,) mask of the rows, or columns, that a wall runs along."""
    walls = np.array([geometry.WALL_LOW, geometry.WALL_HIGH])
    return np.abs(np.arange(ARENA)[:, None] - walls).min(1) <= geometry.WALL_RADIUS


def _scenery() -> Tensor:
    """Masks (2, ARENA, ARENA) of the green T and of the walls."""
    pixels = np.arange(ARENA) + 1j * np.arange(ARENA)[:, None]
    x, y, angle = geometry.GREEN_POSE
    green = np.zeros((ARENA, ARENA), bool)
    for box in BOXES:
        corners = complex(x, y) + np.exp(1j * angle) * geometry.box_corners(*box)
        corners = corners.round()
        sides = np.roll(corners, -1) - corners
        # Each row is filled from the pixel in which its left end falls.
        probes = pixels[..., None] + 0.99 * (sides.imag < 0)
        rows = (pixels.imag >= corners.imag.min()) & (pixels.imag <= corners.imag.max())
        green |= rows & (((probes - corners) * sides.conj()).imag >= 0).all(-1)
    line, across = np.arange(ARENA), _wall_lines()
    along = (line >= geometry.WALL_LOW) & (line <= geometry.WALL_HIGH)
    walls = np.outer(along, across) | np.outer(across, along)
    return torch.from_numpy(np.stack([green, walls])).float()


def _discs() -> Tensor:
    """Masks (2, D, D) of the whole pusher and of its bright middle."""
    offsets = torch.arange(-PUSHER_RADIUS, PUSHER_RADIUS) + 0.5
    distances = torch.hypot(offsets, offsets[:, None]) + _DISC_TRIM
    return torch.stack([distances <= PUSHER_RADIUS, distances <= _PUSHER_FILL_RADIUS]).float()


def _outline_half_width(cos: Tensor, sin: Tensor) -> Tensor:
    """The benchmark offsets each edge by whole pixels, so the outline thins and swells as it turns."""
    offset = (_OUTLINE_RADIUS * cos).round() * cos + (_OUTLINE_RADIUS * sin).round() * sin
    return offset + cos.maximum(sin) / 2


def _windows(planes: Tensor, width: int) -> Tensor:
    """View (K, H, W) as every square window: (K, top, left, width, width)."""
    return planes.unfold(1, width, 1).unfold(2, width, 1)


class _Painter:
    def __init__(self, size: int, device: torch.device) -> None:
        self.size, self.pixel = size, ARENA / size
        self.softness = _BLUR if size == REFERENCE_SIZE else math.hypot(self.pixel, _BLUR)
        self.block_width = math.ceil((_BLOCK_SPAN + self.softness) / self.pixel)
        budget = _PATCH_PIXELS_PER_PASS.get(device.type, _DEFAULT_PATCH_PIXELS_PER_PASS)
        self.frames_per_pass = budget // self.block_width**2

        shrink = _shrink_weights(size)
        self.scenery = (shrink @ _scenery() @ shrink.T).to(device)
        colours = [_GREEN, _WALL, _BLOCK_EDGE, _BLOCK_FILL, _PUSHER_EDGE, _PUSHER_FILL]
        beneath = [_WHITE, _WHITE, _WHITE, _BLOCK_EDGE, _WHITE, _PUSHER_EDGE]
        self.tints = np.subtract(colours, beneath).T.tolist()
        self.background = torch.stack(self._mix(list(self.scenery)), -1)

        # The pusher is one stamp at whole arena units, so its shrunk rows and columns can be tabulated.
        # Entry i is for a stamp that ends at i; the first and last are out of sight.
        diameter = 2 * PUSHER_RADIUS
        uncovered = shrink * torch.from_numpy(~_wall_lines())  # the pusher passes under the walls
        weights = pad(uncovered, (diameter, diameter)).unfold(1, diameter, 1).transpose(0, 1)  # (i, size, D)
        touched = weights.sum(-1) > 0
        self.pusher_width = int(touched.sum(1).max())
        firsts = touched.byte().argmax(1).clamp(max=size - self.pusher_width)
        weights = weights.take_along_dim((firsts[:, None] + torch.arange(self.pusher_width))[..., None], 1)
        self.pusher_firsts = firsts.to(device)
        self.pusher_rows = (weights[:, None] @ _discs()).flatten(1, 2).to(device)
        self.pusher_columns = weights.mT.contiguous().to(device)
        hull = np.concatenate([geometry.box_corners(*box) for box in BOXES])
        self.corners = torch.from_numpy(geometry.as_pairs(hull)).float().T.to(device)

    def draw(self, states: Tensor) -> Tensor:
        frames = self.background.new_empty(len(states), self.size, self.size, 3)
        origins = states[:, 2:4] + _BLOCK_SHIFT
        cos, sin = states[:, 4:5].cos(), states[:, 4:5].sin()
        poses = torch.cat([origins, cos, sin, _outline_half_width(cos.abs(), sin.abs())], 1)
        x, y = self.corners
        lowest = origins + torch.stack([(cos * x - sin * y).amin(1), (sin * x + cos * y).amin(1)], 1)
        firsts = ((lowest - poses[:, 4:] - self.softness / 2) / self.pixel + 0.5).long()
        firsts = firsts.clamp_(0, self.size - self.block_width)
        for part in zip(*(t.split(self.frames_per_pass) for t in (frames, poses, firsts)), strict=True):
            self._draw_block(*part)
        larger_pass = self.frames_per_pass * (self.block_width // self.pusher_width) ** 2
        for part in zip(*(t.split(larger_pass) for t in (frames, poses, states[:, :2])), strict=True):
            self._draw_pusher(*part)
        return frames

    def _draw_block(self, frames: Tensor, poses: Tensor, firsts: Tensor) -> None:
        frames.copy_(self.background)
        green, walls = _windows(self.scenery, self.block_width)[:, firsts[:, 1], firsts[:, 0]]
        block, fill = self._block_cover(poses, firsts, 1 - walls)
        self._paste(frames, firsts, [green.addcmul_(green, block, value=-1), walls, block, fill])

    def _draw_pusher(self, frames: Tensor, poses: Tensor, positions: Tensor) -> None:
        """Redraw everything in the pusher's patch, since the block may share its pixels."""
        stamps = (positions.round() + PUSHER_RADIUS).long().clamp_(0, len(self.pusher_firsts) - 1)
        firsts = self.pusher_firsts[stamps]
        green, walls = _windows(self.scenery, self.pusher_width)[:, firsts[:, 1], firsts[:, 0]]
        free = 1 - walls
        block, fill = self._block_cover(poses, firsts, free)
        rows = self.pusher_rows.index_select(0, stamps[:, 1])
        disc, middle = (rows @ self.pusher_columns.index_select(0, stamps[:, 0])).chunk(2, 1)
        # Solid things lie side by side within a pixel, so the pusher gets all the room the others leave.
        disc = disc.minimum(free.sub_(block))
        green.addcmul_(green, block + disc, value=-1)
        self._paste(frames, firsts, [green, walls, block, fill, disc, middle.minimum(disc)])

    def _block_cover(self, poses: Tensor, firsts: Tensor, free: Tensor) -> tuple[Tensor, Tensor]:
        """Shares (N, P, P), at most `free`, that the T and its lighter inside cover from pixels `firsts`."""
        centres = firsts[..., None] + torch.arange(free.shape[-1], device=free.device) + 0.5
        x, y = ((centres * self.pixel - poses[:, :2, None]) / self.softness).unbind(1)
        cos, sin = poses[:, 2:3], poses[:, 3:4]
        across = ((cos * x)[:, None] + (sin * y)[..., None]).abs_()
        along = (cos * y)[..., None] - (sin * x)[:, None]

        def within(distances: Tensor, limit: Tensor) -> Tensor:
            return (limit / self.softness + 0.5 - distances).clamp_(0, 1)

        (bar, bar_half_width, bar_half_height), (stem, stem_half_width, stem_half_height) = BOXES
        top, joint, foot = (
            bar.imag - bar_half_height,
            bar.imag + bar_half_height,
            stem.imag + stem_half_height,
        )
        edge = poses[:, 4:, None]
        above_joint = within(along, joint + edge)
        block = within(across, bar_half_width + edge).mul_(above_joint - within(along, top - edge))
        block.addcmul_(within(across, stem_half_width + edge), within(along, foot + edge).sub_(above_joint))
        bar_rows = within(along, joint - edge).sub_(within(along, top + edge))
        fill = within(across, bar_half_width - edge).mul_(bar_rows)
        fill.addcmul_(within(across, stem_half_width - edge), within(along, foot - edge).sub_(above_joint))
        block = block.minimum(free)
        return block, fill.minimum(block)

    def _mix(self, covers: list[Tensor]) -> list[Tensor]:
        """The three uint8 channels of white, tinted by the first `len(covers)` colours."""
        channels = []
        for tints in self.tints:
            level = torch.full_like(covers[0], 255.5)  # the half makes the cast round
            for cover, tint in zip(covers, tints, strict=False):
                level.add_(cover, alpha=tint)
            channels.append(level.int().byte())
        return channels

    def _paste(self, frames: Tensor, firsts: Tensor, covers: list[Tensor]) -> None:
        where = torch.arange(len(frames), device=frames.device), firsts[:, 1], firsts[:, 0]
        for plane, channel in zip(frames.unbind(-1), self._mix(covers), strict=True):
            _windows(plane, channel.shape[-1])[where] = channel

"""How a camera is mounted, as its frames show."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vlwm.model.encoders.keypoints.clips import Clips
from vlwm.model.encoders.keypoints.network import Cells
from vlwm.runtime.sampling import evenly

_FRAMES, _BLOCKS_APART, _LEAST_CALM_SHARE = 256, 3, 0.3


def _edges(clips: Clips, blocks_later: int) -> Tensor:
    rows = clips.shifted(evenly(len(clips.frames), _FRAMES), np.array([blocks_later]))[:, 0]
    return torch.cat(torch.gradient(F.avg_pool2d(clips.images(rows).mean(1, keepdim=True), 2), dim=(2, 3)), 1)


def steadiest_place(clips: Clips, cells: Cells) -> Tensor:
    """Where all frames share their edges: a robot's base, or the fingers before a wrist camera."""
    edges = _edges(clips, 0)
    shared = edges.mean(0).square().sum(0) / (edges.var(0, correction=0).sum(0) + 1e-3)
    scores = cells.blurred(cells.pooled(shared.sqrt()[None, None]))[0] + 1e-6
    return cells.places[(scores * (cells.places.abs().amax(1) < 0.75)).argmax()]


def rides(clips: Clips) -> bool:
    """Whether it is on the robot's arm, so that little of its picture ever stays."""
    now, later = _edges(clips, 0), _edges(clips, _BLOCKS_APART)
    changed, kept = (F.adaptive_avg_pool2d(x.square().mean((0, 1))[None], 8) for x in (now - later, now + later))
    return bool((changed <= 0.25 * kept + 0.03 * changed.mean()).float().mean() < _LEAST_CALM_SHARE)

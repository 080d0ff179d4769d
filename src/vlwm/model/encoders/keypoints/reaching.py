"""Training on a robot that tells its joints.

The keypoints are the hand, the thing that it reaches for, some that are free to show anything else about its way, and
last a landmark, from which the others are measured. On a camera that rides on the arm, all but the landmark are free.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vlwm.config import OptimConfig
from vlwm.errors import require
from vlwm.model.encoders.keypoints import mounting, selection
from vlwm.model.encoders.keypoints.clips import Clips, difference
from vlwm.model.encoders.keypoints.hand import Hand, ramp
from vlwm.model.encoders.keypoints.losses import perceptron
from vlwm.model.encoders.keypoints.network import GLANCE_FEATURES, Network, Sight
from vlwm.model.encoders.keypoints.views import Warp, degraded, veiled
from vlwm.model.stage import Episodes, Stage, sample

WEIGHTS = {"pointing": 1.0, "seeking": 1.0, "pose": 10.0, "landmark": 0.3, "foresight": 5.0, "focus": 0.1}
_GROUPS, _GROUP, _SPAN = 12, 4, 18  # a group is frames of one clip, within so many blocks
_PATH, _HORIZONS = np.arange(-9, 10), np.array([1, 2, 3, 4, 6, -1, -2, -4])
_FRAMES_PER_STEP, _MOST_OBSERVED = 20, 3000


class Reaching(Stage):
    name = "perception"

    def __init__(self, network: Network, episodes: Episodes, optim: OptimConfig, joints: int) -> None:
        super().__init__(replace(optim.annealed(0.012), weight_decay=0.03, muon=True))
        require(len(network.used) > 2, "keypoints is 2; a robot needs 3: its hand, a thing and a landmark.")
        self.network, self.episodes, self.steps = network, episodes, optim.perception_steps
        features, actions = len(network.feature_mean), episodes.blocks(episodes.first_rows[:1], 1).numel()
        self.hand, self.pose = Hand(network.cells, joints, _GROUP), nn.Linear(4 + GLANCE_FEATURES, joints)
        told = len(_HORIZONS) * joints + actions // episodes.frameskip
        self.foresight = perceptron(3 * features + joints, 2 * told)
        self.helpers = nn.ModuleList([self.hand, self.pose, self.foresight]).to(network.used.device)
        self.trained = nn.ModuleList([network, self.helpers])

    @cached_property
    def clips(self) -> Clips:
        return Clips(self.episodes, _FRAMES_PER_STEP * self.steps, self.optim.seed)

    @cached_property
    def joints(self) -> Tensor | None:
        return self.episodes.state(self.clips.rows)

    @cached_property
    def landmark(self) -> Tensor:
        return mounting.steadiest_place(self.clips, self.network.cells)

    @cached_property
    def rides(self) -> bool:
        return mounting.rides(self.clips)

    @cached_property
    def usual_moves(self) -> Tensor:
        return self._moves(self.clips.starts).square().mean((0, 2)).sqrt()[:, None] + 1e-6

    def _joints_at(self, rows: np.ndarray) -> Tensor:
        assert self.joints is not None
        return self.joints[rows]

    def _moves(self, rows: np.ndarray) -> Tensor:
        return self._joints_at(self.clips.shifted(rows, _HORIZONS)) - self._joints_at(rows[:, None])

    def losses(self, update: int) -> dict[str, Tensor]:
        network, device = self.network, self.network.used.device.type
        with torch.autocast(device, enabled=False):
            clips, offsets = self.clips, (torch.rand(_GROUPS, _GROUP) - 0.5) * _SPAN * torch.rand(_GROUPS, 1).sqrt()
            rows = clips.shifted(sample(clips.starts, _GROUPS), offsets.round().long().sort().values.numpy()).ravel()
            images = clips.images(rows)
            warp = Warp(images[:_GROUPS], upright=_GROUPS)[torch.arange(len(rows)) // _GROUP]
            others = clips.images(sample(clips.starts, len(rows)))
            # A box from a wrist camera would mostly hold a second copy of the thing.
            views = degraded(veiled(warp.images(images), others, boxed=not self.rides))
        maps = network.maps(views)
        with torch.autocast(device, enabled=False):
            terms = self._terms(network.read(maps), rows, warp, update / self.steps)
        return {"loss": torch.stack([WEIGHTS[name] * term for name, term in terms.items()]).sum(), **terms}

    def _terms(self, sight: Sight, rows: np.ndarray, warp: Warp, progress: float) -> dict[str, Tensor]:
        cells, attention, free = self.network.cells, sight.attention, slice(0 if self.rides else 2, -1)
        # At first a free point is its attention's plain mean, whose gradient reaches every cell.
        points = sight.points.clone()
        points[:, free] = (attention[:, free] @ cells.places).lerp(sight.points[:, free], ramp(progress, 0.3, 0.5))
        points[:, -1] = sight.points[:, -1].detach()
        # Before a still camera, glances that were free to would learn each episode's scene by heart.
        shown = Sight(warp.sources(points), sight.directions, attention, self.rides * sight.glances)
        landmark = warp.targets(self.landmark.expand(len(rows), 1, 2))[:, 0]
        off_landmark = (100 * (sight.points[:, -1] - landmark).square().sum(1)).log1p()
        of_hand = self._hand_terms(sight, rows, warp, progress)
        scatter = -((cells.around(sight.points, 1.5) * attention).sum(-1) + 1e-3).log().mean()
        return {name: (not self.rides) * term for name, term in of_hand.items()} | {
            "landmark": (off_landmark - ((cells.around(landmark, 1.2) * attention[:, -1]).sum(-1) + 1e-3).log()).mean(),
            "foresight": self._foresight(shown.features() / selection.PIXELS_PER_UNIT, rows),
            "focus": ramp(progress, 0.15, 0.5) * scatter,
        }

    def _hand_terms(self, sight: Sight, rows: np.ndarray, warp: Warp, progress: float) -> dict[str, Tensor]:
        clips, near = self.clips, self.clips.shifted(rows, _PATH)
        real = torch.from_numpy(near == rows[:, None] + _PATH).to(sight.points.device)
        terms = self.hand(sight, warp, self._joints_at(near), real, progress)
        if progress < 0.1:  # the search for the hand starts among whatever moves
            change = difference(clips.images(rows), clips.images(near[:, len(_PATH) // 2 + 1]))
            moving = F.normalize(self.network.cells.pooled(warp.images(change)).flatten(), p=1, dim=0)
            terms["pointing"] = terms["pointing"] - (1 - 10 * progress) * moving @ sight.attention[:, 0].log().flatten()
        pose = self.pose(torch.cat([3 * sight.points[:, [0, -1]].detach().flatten(1), sight.glances], 1))
        errors = (pose - self._joints_at(rows)).unflatten(0, (_GROUPS, _GROUP))
        # Within a clip above all, since a plan rests on how far the goal's pose is from the present one.
        errors = errors - 0.7 * errors.mean(1, keepdim=True)
        return terms | {"pose": F.smooth_l1_loss(errors, torch.zeros_like(errors), beta=0.2)}

    def _foresight(self, features: Tensor, rows: np.ndarray) -> Tensor:
        """A frame and a later one tell how the joints move.

        The joints themselves are given, or the points would settle for showing them, from a finger or a shadow. For
        the same reason a camera that rides is not shown the later frame.
        """
        pairs = torch.triu_indices(_GROUP, _GROUP, 1)[:, None] + _GROUP * torch.arange(_GROUPS)[:, None]
        now, later = pairs.flatten(1)
        later = now if self.rides else later
        inputs = [features[now], features[later], features[later] - features[now], self._joints_at(rows)[now]]
        told, doubt = self.foresight(torch.cat(inputs, 1)).chunk(2, 1)
        moves = [(self._moves(rows) / self.usual_moves).flatten(1), self.clips.actions(rows)[:, 1].mean(1)]
        doubt = F.softplus(doubt) + 0.1
        return ((told - torch.cat(moves, 1)[now]).abs() / doubt + doubt.log()).mean()

    def finish(self) -> None:
        rows = np.sort(sample(self.clips.starts, min(_MOST_OBSERVED, 8 * self.steps)))
        selection.fit_robot_latent(self.network, self.clips, rows, None if self.rides else self._joints_at(rows))
        del self.clips

"""Finding a robot's hand from its joints, and from the hand's path the thing that it reaches for."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vlwm.model.encoders.keypoints.losses import miss, perceptron
from vlwm.model.encoders.keypoints.network import Cells, Sight
from vlwm.model.encoders.keypoints.views import Warp

_RADIUS, _NEAR, _MOST_KNOCK = 0.6, 0.03, 0.1  # the radius is in cells


def ramp(progress: float, start: float, end: float) -> float:
    return min(1, max(0, (progress - start) / (end - start)))


class Hand(nn.Module):
    """Where the joints put the hand in the picture, and at which moments it touches things.

    Each `group` successive frames of a batch are of one clip, and share their warp.
    """

    def __init__(self, cells: Cells, joints: int, group: int) -> None:
        super().__init__()
        self.cells, self.group = cells, group
        self.place, self.contact = perceptron(joints, 2), perceptron(3 * joints, 1)

    def forward(self, sight: Sight, warp: Warp, joints: Tensor, real: Tensor, progress: float) -> dict[str, Tensor]:
        """`joints` (N, T, S) are a block apart, with each frame's own in the middle; `real` (N, T) if in its clip."""
        places = self.place(joints)
        pointing, knocks = self._pointing(sight, warp, places[:, joints.shape[1] // 2], progress)
        moves = 2 * F.pad(joints.diff(dim=1).abs(), (0, 0, 1, 1))
        contacts = self.contact(torch.cat([joints, moves[:, 1:], moves[:, :-1]], -1))[..., 0] - 10 * ~real
        seeking = self._seeking(sight, warp.targets(places.detach()) + knocks, contacts.softmax(-1), progress)
        return {"pointing": pointing, "seeking": (progress > 0.08) * seeking}

    def _pointing(self, sight: Sight, warp: Warp, places: Tensor, progress: float) -> tuple[Tensor, Tensor]:
        """The first keypoint tells a frame's joints from the others', which the end of an arm does best.

        Also gives how far each frame's camera stands off its usual place.
        """
        places = warp.targets(places.expand(len(places), -1, -1))
        columns, rows = self.cells.bells(places, _RADIUS + 1.5 * (1 - ramp(progress, 0, 0.12))).unbind(-2)
        fits = ((rows @ self.cells.square(sight.attention[:, 0]) * columns).sum(-1) + 1e-4).log()
        strays = (sight.points[:, 0] - places.diagonal().T).unflatten(0, (-1, self.group))
        knocks = strays.detach().quantile(0.5, 1, keepdim=True).clamp(-_MOST_KNOCK, _MOST_KNOCK)
        loss = 10 * miss(strays - knocks).mean() - (fits.log_softmax(1) + 0.3 * fits).diagonal().mean()
        return loss, knocks.repeat_interleave(self.group, 0)

    def _seeking(self, sight: Sight, path: Tensor, contacts: Tensor, progress: float) -> Tensor:
        """The second tells the hand's `path` from other clips'. Only what it goes to, or has left, can do that."""
        columns, rows = self.cells.bells(path, _RADIUS).unbind(-2)
        visits, attention = ((rows * contacts[..., None]).mT @ columns).flatten(1), sight.attention[:, 1]
        clips = torch.arange(len(path), device=path.device) // self.group
        fits = (attention @ visits.T + 2e-3).log().masked_fill((clips[:, None] == clips).fill_diagonal_(False), -20)
        haunts = F.normalize(visits.detach().square(), p=1)  # a blunt target, which needs no lucky start
        nearness = contacts.detach() / (1 + ((sight.points[:, 1, None] - path) / _NEAR).square().sum(-1))
        return -(
            fits.log_softmax(1).diagonal()
            + 0.5 * (1 - ramp(progress, 0, 0.25)) * (haunts * attention.log()).sum(1)
            + (nearness.sum(-1) + 0.01).log()
        ).mean()

"""Label-free losses. docs/method.md says why each is there."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vlwm.model.encoders.keypoints.clips import Pairs
from vlwm.model.encoders.keypoints.network import GLANCE_FEATURES, Cells, Sight, centres, length
from vlwm.model.encoders.keypoints.views import Warp, circle, sampled, turned

WEIGHTS = {
    "steering": 1.0,
    "forward": 0.5,
    "inverse": 2.0,
    "coverage": 0.3,
    "continuity": 0.2,
    "holding": 0.2,
    "searching": 1.0,
    "template": 1.0,
    "following": 3.0,
    "turning": 0.5,
    "focus": 0.1,
    "stillness": 1.0,
    "carrying": 4.0,
}
_RINGS, _ANGLES, _PATCH_RADIUS = 6, 24, 0.33


def perceptron(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, 128), nn.SiLU(), nn.Linear(128, 128), nn.SiLU(), nn.Linear(128, outputs))


def _mean(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum() / (weights.expand_as(values).sum() + 1e-6)


def miss(gaps: Tensor) -> Tensor:
    """A distance that levels off, so that a jump to a look-alike does not swamp fine errors."""
    return (10 * length(gaps)).log1p() / 10


def _softened(images: Tensor) -> Tensor:
    """Each pixel averaged with its neighbours, less the border."""
    rows = (images[:, :, :-2] + images[:, :, 2:]).add_(images[:, :, 1:-1])
    return F.pad((rows[..., :-2] + rows[..., 2:]).add_(rows[..., 1:-1]).div_(9), (1, 1, 1, 1))


@dataclass(frozen=True)
class Seen:
    """The network's view of some pairs, and of their first images warped."""

    pairs: Pairs
    cells: Cells
    warp: Warp
    first: Sight
    second: Sight
    warped: Sight
    used: Tensor
    """(K,), as floats."""

    def consistency(self, settled: bool) -> dict[str, Tensor]:
        """Keypoints move with the picture, and stay where it does not change."""
        first, second, warped, cells, used = self.first, self.second, self.warped, self.cells, self.used
        in_view = used * (self.warp.targets(first.points.detach()).abs().amax(-1) < 0.9)
        there = sampled(cells.square(cells.blurred(warped.attention)), self.warp.targets(cells.places)[:, None])
        overlap = (there[:, :, 0] * first.attention).sum(-1)
        near = cells.around(first.points, 2.3)
        focus = -_mean(((near * first.attention).sum(-1) + 1e-3).log(), used) - _mean((overlap + 1e-3).log(), in_view)
        close = F.normalize(cells.around(first.points, 1.2), p=1, dim=-1)
        calm = (used * (-6 * close @ cells.pooled(self.pairs.change)[..., None]).exp()[..., 0])[:, 1:]
        back = turned(warped.directions, self.warp.turn)[:, 1:]
        now, later = (back * first.directions[:, 1:]).sum(-1), (back * second.directions[:, 1:]).sum(-1)
        turning = _mean(1 - now, in_view[:, 1:]) + _mean(1 - later, calm * in_view[:, 1:])
        adjacent = len(self.pairs.actions)
        drift = miss(second.points - first.points)[:, 1:]
        if settled:  # any earlier, these would hold every direction constant
            drift = drift + 0.3 * length(second.directions - first.directions, 1e-3)[:, 1:]
            turning = turning + 0.5 * _mean(length(back - first.directions[:, 1:], 1e-3), in_view[:, 1:])
        reach = cells.bells(cells.axis, 1.5)
        reached = (reach @ cells.square(first.attention[:adjacent, 1:]) @ reach).flatten(2)
        return {
            "continuity": -_mean(((reached * second.attention[:adjacent, 1:]).sum(-1) + 1e-3).log(), used[1:]),
            "following": _mean(miss(self.warp.sources(warped.points) - first.points), in_view),
            "turning": turning,
            "focus": focus,
            "stillness": _mean(drift[:adjacent], calm[:adjacent]),
            "carrying": self._carrying(),
        }

    def holding(self, foreground: Tensor) -> Tensor:
        """An object's keypoint stays on the foreground. Bare floor beside it would satisfy the other losses too."""
        on = (self.first.attention * foreground[:, None]).sum(-1)
        return -_mean((on[:, 1:] + 0.1).log(), self.used[1:])

    def _carrying(self) -> Tensor:
        """Where pixels changed, the patch that rides on an object's keypoint looks the same in both images."""
        pairs, axis = self.pairs, centres(10, self.used.device)
        disc = torch.cartesian_prod(axis, axis)
        before, after = (
            sampled(
                _softened(torch.cat([images, pairs.change], 1)),
                sight.points[:, 1:, None] + turned(0.3 * disc, F.normalize(sight.directions[:, 1:, None], dim=-1)),
            )
            for images, sight in ((pairs.first, self.first), (pairs.second, self.second))
        )
        weights = (before[:, 3] + after[:, 3]).detach() * (-1.5 * disc.square().sum(1)).exp() * self.used[1:, None]
        return _mean((before - after)[:, :3].abs().mean(1), weights)


class Control(nn.Module):
    """Ties the first keypoint, and the glances, to the actions. Two blocks of them also tell an absolute one's move."""

    def __init__(self, frameskip: int, action_dim: int) -> None:
        super().__init__()
        self.shift, self.move = (nn.Linear(2 * frameskip * action_dim + extra, 2) for extra in (0, 2))
        self.inverse = nn.Linear(2 * (2 + GLANCE_FEATURES), action_dim)
        self.guess = nn.Linear(4, action_dim)
        for parameter in (*self.shift.parameters(), *self.move.parameters()):
            nn.init.zeros_(parameter)

    def forward(self, seen: Seen, moving: tuple[Tensor, Tensor], progress: float) -> dict[str, Tensor]:
        """`moving` has maps of what moves in each image. `progress` is 1 once the agent should have been found."""
        actions, cells = seen.pairs.actions, seen.cells
        count, commands = len(actions), actions.flatten(1) * (2 / actions.shape[1:].numel() ** 0.5)
        first, second = seen.first.split(count)[0], seen.second.split(count)[0]
        # How well each pair's actions carry the attention of every pair from its first image to its second.
        start, end = (
            cells.square(sight.attention[:, :1] * (moves[:count, None] + 0.03))
            for sight, moves in zip((first, second), moving, strict=True)
        )
        shifts = self.shift(commands) / 8
        across, down = cells.bells(cells.axis + shifts[..., None], 0.65 + 1.2 * (1 - progress)).unbind(1)
        fits = (
            torch.einsum("ayv,nyx->navx", down, start[:, 0]) * torch.einsum("nvu,axu->navx", end[:, 0], across)
        ).sum((2, 3))
        fits = (fits + 1e-3 * start.sum((2, 3)) * end.sum((2, 3))).log()
        found = progress > 0.6
        place, move = first.points[:, 0], 8 * (second.points - first.points)[:, 0]
        told = self.inverse(torch.cat([place, move, first.glances / 4, 2 * (second.glances - first.glances)], 1))
        here, there = (sight.attention[:, 0] @ cells.places for sight in (first, second))
        guessing = (self.guess(torch.cat([here, 8 * (there - here)], 1)) - actions[:, 1].mean(1)).abs().mean()
        return {
            "searching": 3 * (progress < 1) * guessing
            - 0.3 * (1 - progress) * _mean(seen.first.attention[:, 0].log(), moving[0]),
            "steering": -(fits.log_softmax(1) + 0.1 * found * fits).diagonal().mean(),
            "forward": found
            * length(self.move(torch.cat([place, commands], 1)) - move).mean()
            / (length(move).mean() + 0.05),
            "inverse": (told - actions[:, 1].mean(1)).abs().mean(),
        }


class Objects(nn.Module):
    """Puts each further keypoint on something that the earlier ones leave unexplained, and turns it with that thing."""

    templates: Tensor

    def __init__(self, keypoints: int, cells: int) -> None:
        super().__init__()
        self.painter = perceptron(5 * keypoints + GLANCE_FEATURES, cells)
        self.register_buffer("templates", 1e-3 * torch.randn(keypoints - 1, 4 * _RINGS * _ANGLES))

    def coverage(self, seen: Seen, foreground: Tensor, resting: Tensor) -> Tensor:
        """An arm and its shadow follow from the gripper's place, so only what the arm moves is left to attend to."""
        first, cells, count = seen.first, seen.cells, len(seen.used)
        earlier = torch.ones(count, count, device=resting.device).tril()[:-1, :, None]
        known = (
            F.pad(torch.cat([3 * first.points, first.directions], -1), (0, 1), value=1)[:, None] * earlier
        ).flatten(2)
        painted = self.painter(torch.cat([known, first.glances[:, None].expand(-1, count - 1, -1)], -1).detach()) - 2
        painting = F.binary_cross_entropy_with_logits(painted, foreground[:, None].expand_as(painted))
        free = F.pad(1 - cells.around(first.points[:, 1:-1], 1.2), (0, 0, 1, 0), value=1).cumprod(1)
        within_reach = cells.around(first.points[:, :1], 0.3 * cells.side) + 0.1
        wanted = (resting + 0.02 * foreground)[:, None] * within_reach * free * (-painted.detach()).sigmoid() ** 4
        wanted = wanted / (wanted.sum(-1, keepdim=True) + 0.3)
        wanted = wanted / (wanted.sum((0, 2), keepdim=True) + 1e-6)
        return 15 * painting - (wanted * first.attention[:, 1:].log()).sum() / (count - 1)

    def template(self, seen: Seen, foreground: Tensor) -> Tensor:
        """Each direction learns the turn that best lays its surroundings on their running mean.

        Trying every turn escapes what gradients settle for: a direction that points at the agent, or follows the room.
        """
        images, first, device = seen.pairs.first, seen.first, foreground.device
        with torch.no_grad():
            steps, radii = (
                torch.arange(_ANGLES, device=device),
                torch.linspace(0.06, _PATCH_RADIUS, _RINGS, device=device),
            )
            turns = circle(steps * (2 * math.pi / _ANGLES))
            shapes = F.pad(images - images.mean((2, 3), keepdim=True), (0, 0, 0, 0, 0, 1), value=0.25) * foreground
            rings = sampled(_softened(shapes), first.points[:, 1:, None] + (radii[:, None, None] * turns).flatten(0, 1))
            rings = rings.transpose(1, 2).unflatten(3, (_RINGS, _ANGLES))
            rings = (rings - rings.mean(-1, keepdim=True)) * radii.sqrt()[:, None]
            rings = (rings / (rings.flatten(2).norm(dim=-1)[..., None, None, None] + 0.1)).flatten(2, 3)
            rolls = (steps[:, None] + steps) % _ANGLES
            matches = torch.einsum("nkra,krb->nkab", rings, F.normalize(self.templates).unflatten(1, (-1, _ANGLES)))
            chances = (150 * matches[:, :, rolls, steps].sum(-1)).softmax(-1)
            aligned = torch.einsum("nkra,nkab->krb", rings, chances[:, :, (steps[:, None] - steps) % _ANGLES])
            self.templates.lerp_(aligned.flatten(1) / len(rings), 0.1)
        return 1 - (chances @ turns * first.directions[:, 1:]).sum(-1).mean()

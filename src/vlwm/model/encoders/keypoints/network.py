"""The keypoint network. Places are x, y from -1 to 1; maps have a cell for every few pixels."""

from itertools import pairwise
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from vlwm.model.layers import Convolution

GLANCE_FEATURES = 12
_WIDTH, _GLANCES, _WINDOW = 32, 2, 1.6  # the window's radius, in cells


def floats(frames: Tensor) -> Tensor:
    """uint8 (N, size, size, 3) to images (N, 3, size, size) from 0 to 1."""
    return frames.permute(0, 3, 1, 2).contiguous().float().mul_(1 / 255)


def centres(count: int, device: torch.device) -> Tensor:
    """Of `count` pixels or cells along one side."""
    return (torch.arange(count, device=device) + 0.5) * (2 / count) - 1


def length(vectors: Tensor, softness: float = 1e-5) -> Tensor:
    return (vectors.square().sum(-1) + softness).sqrt()


class Cells(nn.Module):
    """The grid of a map, whose last axis holds its `side` * `side` cells. Radii are in cells."""

    axis: Tensor
    places: Tensor

    def __init__(self, side: int) -> None:
        super().__init__()
        self.side, self.width, axis = side, 2 / side, centres(side, torch.device("cpu"))
        self.register_buffer("axis", axis, persistent=False)
        self.register_buffer("places", torch.cartesian_prod(axis, axis).flip(1), persistent=False)

    def bells(self, middles: Tensor, radius: float) -> Tensor:
        """(..., side): a Gaussian along one axis about each of `middles`, which peaks at 1."""
        gaps = (self.axis - middles[..., None]) / (radius * self.width)
        return (gaps.square() / -2).clamp(min=-20).exp()  # denormal numbers are very slow

    def around(self, points: Tensor, radius: float) -> Tensor:
        columns, rows = self.bells(points.detach(), radius).unbind(-2)
        return (rows[..., None] * columns[..., None, :]).flatten(-2)

    def square(self, maps: Tensor) -> Tensor:
        return maps.unflatten(-1, (self.side, self.side))

    def blurred(self, maps: Tensor) -> Tensor:
        blur = self.bells(self.axis, 0.8)
        return (blur @ (self.square(maps) @ blur)).flatten(-2)

    def pooled(self, pictures: Tensor) -> Tensor:
        """(N, 1, size, size) to maps (N, cells)."""
        return nn.functional.avg_pool2d(pictures, pictures.shape[-1] // self.side).flatten(1)


class Sight(NamedTuple):
    """What the network finds in N images. The first of its K keypoints is the agent."""

    points: Tensor
    """(N, K, 2), as are the unit `directions`."""
    directions: Tensor
    attention: Tensor
    """(N, K, cells), each summing to 1."""
    glances: Tensor
    """(N, GLANCE_FEATURES): for what points miss, such as depth or a gripper's opening."""

    def features(self) -> Tensor:
        """(N, F), each about as fine as a pixel of a 64 px frame."""
        return torch.cat([torch.cat([32 * self.points, 8 * self.directions], -1).flatten(1), 8 * self.glances], 1)

    def split(self, count: int) -> list[Self]:
        return [type(self)(*parts) for parts in zip(*(values.split(count) for values in self), strict=True)]


def _layer(inputs: int, outputs: int, kernel: int, stride: int = 1, gap: int = 1) -> nn.Module:
    convolution = Convolution(inputs, outputs, kernel, stride, gap * (kernel - stride) // 2, gap, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class Network(nn.Module):
    used: Tensor
    feature_mean: Tensor
    projection: Tensor

    def __init__(self, size: int, keypoints: int, latent_dim: int) -> None:
        super().__init__()
        widths = [3, 16, _WIDTH] if size < 128 else [3, 16, 16, _WIDTH]
        self.stem = nn.Sequential(*(_layer(a, b, 4, 2) for a, b in pairwise(widths)))
        self.body = nn.ModuleList(_layer(_WIDTH, _WIDTH, 3, gap=gap) for gap in (1, 2, 1))
        self.cells = Cells(size >> len(self.stem))
        self.queries = nn.Parameter(0.1 * torch.randn(keypoints + _GLANCES, _WIDTH))
        self.point_readers = nn.Parameter(0.05 * torch.randn(keypoints, _WIDTH, 4))
        self.glance_reader = nn.Linear(_GLANCES * (_WIDTH + 2), GLANCE_FEATURES, bias=False)
        features = 4 * keypoints + GLANCE_FEATURES
        self.register_buffer("used", torch.ones(keypoints, dtype=torch.bool))
        self.register_buffer("feature_mean", torch.zeros(features))
        self.register_buffer("projection", torch.eye(features, latent_dim) / 16)

    def forward(self, images: Tensor) -> Sight:
        return self.read(self.maps(images))

    def maps(self, images: Tensor) -> Tensor:
        """(N, cells, width), whatever the light's level. Only this part is fit for bfloat16."""
        images = images - images.mean((2, 3), keepdim=True)
        contrast = images.flatten(1).norm(dim=1) / images.shape[1:].numel() ** 0.5 + 0.03
        x = self.stem((images / contrast[:, None, None, None]).contiguous(memory_format=torch.channels_last))
        for layer in self.body:
            x = x + layer(x)
        return x.flatten(2).mT.float()

    def read(self, maps: Tensor) -> Sight:
        """A point is a mean about its attention's peak, so that a look-alike elsewhere does not pull it aside."""
        cells, count = self.cells, len(self.used)
        logits = 3 * self.queries @ maps.mT
        everywhere = (logits - logits.detach().amax(-1, keepdim=True)).clamp(min=-30).softmax(-1)
        attention, glancing = everywhere[:, :count], everywhere[:, count:]
        points = cells.places[cells.blurred(attention.detach()).argmax(-1)]
        for _ in range(2):
            near = attention * cells.around(points, _WINDOW)
            near = near / near.sum(-1, keepdim=True)
            points = near @ cells.places
        pooled = torch.cat([near, glancing], 1) @ maps
        offsets, directions = torch.einsum("nkw,kwo->nko", pooled[:, :count], self.point_readers).chunk(2, -1)
        return Sight(
            points=points + (offsets / 2).tanh() * cells.width,
            directions=directions / length(directions, 0.1)[..., None],
            attention=attention,
            glances=self.glance_reader(torch.cat([pooled[:, count:], 4 * glancing @ cells.places], -1).flatten(1)),
        )

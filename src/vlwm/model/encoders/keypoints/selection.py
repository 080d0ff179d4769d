"""Which keypoints matter, and the mixtures of their features that make the latent."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vlwm.model.encoders.directions import predictable_directions
from vlwm.model.encoders.keypoints.clips import Clips
from vlwm.model.encoders.keypoints.losses import perceptron
from vlwm.model.encoders.keypoints.network import GLANCE_FEATURES, Network, Sight, length
from vlwm.model.encoders.keypoints.views import Warp, degraded

_LEAST_CONTROL, _LEAST_GLANCE_GAIN, _LEAST_GAP = 0.1, 0.2, 1.5  # the gap is in cells
_FRAMES_PER_PASS, _RIDGE = 64, 0.1
_RIDING_SCALE, _UNSURE_SCALE = 0.7, 0.15
PIXELS_PER_UNIT = 12
"""Of a robot's latent."""


@torch.no_grad()
def observe(network: Network, clips: Clips, rows: np.ndarray) -> tuple[Sight, Sight, Tensor]:
    """What is seen at `rows` and, degraded, a block later; and the mean action between. All on the CPU."""
    parts = np.array_split(rows, -(-len(rows) // _FRAMES_PER_PASS))
    network.eval()
    sights = (
        [network(clips.images(part)) for part in parts],
        [network(degraded(clips.images(part + 1))) for part in parts],
    )
    before, after = (Sight(*(torch.cat(values).cpu() for values in zip(*each, strict=True))) for each in sights)
    return before, after, clips.actions(rows)[:, 1].mean(1).cpu()


def controllability(before: Sight, after: Sight, actions: Tensor, steps: int) -> Tensor:
    """(K,): the share of each keypoint's error of prediction that the true actions save over others'."""
    beside_agent = (3 * (before.points - before.points[:, :1])).tanh()
    known = torch.cat([before.points, before.directions, beside_agent], -1).flatten(1)
    moves, fitted = 5 * (after.points - before.points), 3 * len(actions) // 4 + 1
    predictor = perceptron(known.shape[1] + actions.shape[1], moves[0].numel())

    def errors(rows: Tensor, acted: Tensor) -> Tensor:
        return length(
            predictor(torch.cat([known[rows], actions[acted]], 1)).view(moves[rows].shape) - moves[rows]
        ).mean(0)

    optimiser = torch.optim.AdamW(predictor.parameters(), fused=True)
    for step in range(steps):
        optimiser.param_groups[0]["lr"] = 0.01 * min(1, 2 * (1 - step / steps))
        rows = torch.randint(fitted, (256,))
        optimiser.zero_grad()
        errors(rows, rows).mean().backward()
        optimiser.step()
    rows = torch.arange(fitted - 1, len(actions))
    return (1 - errors(rows, rows) / errors(rows, rows[torch.randperm(len(rows))])).detach()


def choose_keypoints(network: Network, before: Sight, after: Sight, actions: Tensor, steps: int) -> None:
    """Keep the agent, and each keypoint that the actions move and that is not the twin of one already kept."""
    kept = [0]
    apart = torch.cdist(before.points, before.points).quantile(0.8, 0) > _LEAST_GAP * network.cells.width
    for k, share in enumerate(controllability(before, after, actions, steps).tolist()):
        if network.used[k] and share > _LEAST_CONTROL and apart[k, kept].all():
            kept.append(k)
    network.used.copy_(torch.isin(torch.arange(len(apart)), torch.tensor(kept)))


def fit_latent(network: Network, before: Sight, after: Sight, actions: Tensor) -> None:
    """Glances join the kept keypoints only if they tell more of the actions than those do."""
    first, second = before.features().double(), after.features().double()
    of_points = network.used.cpu().repeat_interleave(4)
    of_points[2:4] = False  # the agent's direction is never trained

    def error(chosen: Tensor) -> Tensor:
        inputs = F.pad(torch.cat([first[:, chosen], second[:, chosen]], 1), (0, 1), value=1)
        return (inputs @ torch.linalg.lstsq(inputs, actions.double(), driver="gelsd").solution - actions).abs().mean()

    without, every = (F.pad(of_points, (0, GLANCE_FEATURES), value=value) for value in (False, True))
    chosen = every if error(without) - error(every) > _LEAST_GLANCE_GAIN * actions.std(0).mean() / 2 else without
    mean, projection = first.mean(0), torch.zeros(network.projection.shape)
    first, second = (first - mean)[:, chosen], (second - mean)[:, chosen]
    projection[chosen] = predictable_directions(first, actions, second, projection.shape[1])
    network.feature_mean.copy_(mean.float())
    network.projection.copy_(projection)


@torch.no_grad()
def fit_robot_latent(network: Network, clips: Clips, rows: np.ndarray, joints: Tensor | None) -> None:
    """Places are measured from the landmark, so that a knock to the camera hardly shows.

    A still camera gives the things, the hand, and the pose of the `joints` as the picture shows it. On one that rides
    on the arm nothing is free of that pose, so it gives mixtures. All but the surest places are scaled down: a guide
    that leaned on them would learn its few episodes by heart.
    """
    network.eval()
    views = (clips.images(part) for part in np.array_split(rows, -(-len(rows) // _FRAMES_PER_PASS)))
    features = torch.cat([network(degraded(Warp(x, len(x)).images(x))).features() for x in views]).cpu()
    centred, each = features - features.mean(0), torch.eye(features.shape[1]) / PIXELS_PER_UNIT
    places, directions = each[:-GLANCE_FEATURES].unflatten(0, (-1, 2, 2)).unbind(1)
    places = places[:-1] - places[-1]

    def widest(rows: Tensor) -> Tensor:
        return torch.linalg.svd(centred @ rows.T, full_matrices=False).Vh @ rows

    if joints is None:
        sure = _RIDING_SCALE * widest(places.flatten(0, 1))
        others = [widest(torch.cat([*directions[:-1], each[-GLANCE_FEATURES:]]))]
    else:
        gram = centred.T @ centred + _RIDGE * len(centred) * torch.eye(len(each))
        pose = widest(torch.linalg.solve(gram, centred.T @ joints.cpu()).T)
        sure, others = places[:2].flatten(0, 1), [*places[2:], *directions[1:-1], pose]
    projection = torch.cat([sure, _UNSURE_SCALE * torch.cat(others)]).T
    network.feature_mean.copy_(features.mean(0))
    network.projection.copy_(F.pad(projection, (0, network.projection.shape[1] - projection.shape[1])))

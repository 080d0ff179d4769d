import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import vlwm
from vlwm.config import presets
from vlwm.model.encoders.keypoints import KeypointEncoder, selection
from vlwm.model.encoders.keypoints.clips import Clips, difference
from vlwm.model.encoders.keypoints.network import GLANCE_FEATURES, Cells, Network, Sight
from vlwm.model.encoders.keypoints.views import Warp, degraded


@given(st.integers(0, 1000))
def test_a_warp_moves_points_as_it_moves_pixels(seed):
    torch.manual_seed(seed)
    cells, points = Cells(64), torch.rand(4, 1, 2) * 0.8 - 0.4
    images = cells.square(cells.around(points, 2))
    warp = Warp(images, upright=1)
    moved = warp.images(images).flatten(2)
    torch.testing.assert_close(
        moved @ cells.places / moved.sum(-1, keepdim=True), warp.targets(points), atol=2e-3, rtol=0
    )
    torch.testing.assert_close(warp.sources(warp.targets(points)), points)


def test_degrading_keeps_colours_apart():
    images = torch.full((200, 3, 16, 16), 0.3)
    images[:, 0, :, :8] = images[:, 1, :, 8:] = 0.6
    colours = degraded(images).unflatten(3, (2, 8)).mean((2, 4))
    assert (colours.argmax(1) == torch.tensor([0, 1])).all()


def test_noise_is_not_taken_for_change():
    first, second = 0.5 + 8 / 255 * torch.randn(2, 4, 3, 32, 32)
    second[:, :, :4, :4] += 0.3
    changed = difference(first, second)
    assert changed[..., :4, :4].mean() > 0.9 > 0.05 > changed[..., 4:, 4:].mean()


class Numbered:
    """Episodes whose pixels hold their episode and their row within it."""

    frameskip = 2

    def __init__(self, lengths):
        self.ends = np.cumsum(lengths)
        self.first_rows, rows = self.ends - lengths, np.arange(self.ends[-1])
        self.block_starts = rows[rows + self.frameskip <= self.last_rows(rows)]

    def last_rows(self, rows):
        return self.ends[np.searchsorted(self.ends, rows, side="right")] - 1

    def frames(self, rows):
        episodes = np.searchsorted(self.ends, rows, side="right")
        return torch.tensor(np.c_[episodes, rows - self.first_rows[episodes], 0 * rows], dtype=torch.uint8)[
            :, None, None
        ]

    def blocks(self, rows, count):
        return self.frames(rows)[:, :, 0, :2].float()


@given(st.lists(st.integers(3, 250), min_size=1, max_size=6), st.integers(1, 300))
def test_pairs_stay_within_an_episode_and_have_the_actions_between_them(lengths, wanted):
    clips = Clips(Numbered(lengths), wanted, seed=0)
    count = len(clips.starts)
    pairs = clips.pairs(np.tile(clips.starts, 2), adjacent=count)
    first, second = ((255 * images).round()[:, :2, 0, 0] for images in (pairs.first, pairs.second))
    assert torch.equal(first[:, 0], second[:, 0])
    assert ((second - first)[:count, 1] == 2).all()
    assert torch.equal(pairs.actions[:, 1, :, 0], first[:count])
    assert len(clips.rows) == len(set(clips.rows)) >= min(wanted, sum(lengths) - len(lengths))


def test_only_what_the_actions_move_is_kept():
    """An agent, a thing that it pushes when near, a distractor, and a twin of the thing."""
    actions, points = torch.randn(2000, 2), torch.rand(2000, 4, 2) - 0.5
    points[:, 3] = points[:, 1] + 0.02
    pushed = actions * ((points[:, 1] - points[:, 0]).norm(dim=1, keepdim=True) < 0.5)
    moves = 0.1 * torch.stack([actions, pushed, torch.randn(2000, 2), pushed], 1)
    before, after = (
        Sight(p, 0 * p, torch.empty(0), torch.randn(2000, GLANCE_FEATURES)) for p in (points, points + moves)
    )
    network = Network(64, keypoints=4, latent_dim=8)
    selection.choose_keypoints(network, before, after, actions, steps=150)
    selection.fit_latent(network, before, after, actions)
    assert network.used.tolist() == [True, True, False, False]
    assert network.projection.any(1).nonzero().flatten().tolist() == [0, 1, 4, 5]


@pytest.mark.parametrize("size", [16, 40, 128])
def test_blank_frames_of_any_size_give_finite_latents(size):
    encoder = KeypointEncoder(presets.cpu().updated(image_size=size).model).eval()
    assert encoder(torch.zeros(2, size, size, 3, dtype=torch.uint8)).isfinite().all()


def test_it_finds_the_agent_without_labels_and_keeps_it_under_other_light(tworoom, tmp_path):
    model = vlwm.train(
        tworoom, tmp_path, "smoke", encoder="keypoints", image_size=32, perception_steps=240, device="cpu"
    )
    rows = np.arange(0, len(tworoom.actions), 13)
    frames, truth = tworoom.frames(rows, 32), tworoom.simulated.states[rows] / 224
    with torch.no_grad():
        found, dimmed = (model.encoders[0].points(seen)[:, 0].numpy() for seen in (frames, (frames * 0.8).byte()))
    assert np.median(np.linalg.norm(found - truth - np.median(found - truth, 0), axis=1)) < 0.04
    assert np.median(np.linalg.norm(found - dimmed, axis=1)) < 0.01

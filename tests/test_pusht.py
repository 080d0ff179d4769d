import shutil
import sys

import gymnasium
import h5py
import hdf5plugin  # noqa: F401
import numpy as np
import pymunk
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st

from vlwm.errors import VlwmError
from vlwm.runtime.images import resize
from vlwm.tasks import get_task
from vlwm.tasks.pusht.demonstrator import demonstrate
from vlwm.tasks.pusht.geometry import GREEN_POSE, as_points, clearance
from vlwm.tasks.pusht.recordings import read_recordings
from vlwm.tasks.pusht.render import _painter

TASK = get_task("pusht")

any_state = st.tuples(
    *[st.floats(-40, 550)] * 2, *[st.floats(0, 512)] * 2, st.floats(0, 6.28), *[st.floats(-400, 400)] * 2
).map(lambda values: np.array([values], np.float32))


def generators(episodes):
    return [np.random.default_rng([0, episode]) for episode in episodes]


def run(demonstrator, episodes):
    return demonstrator(episodes, generators(episodes))


def play(starts, actions):
    """States (N, T, 7) after each of `actions` (N, T, 2)."""
    simulation, active = TASK.restore(starts), np.ones(len(starts), bool)
    return np.stack([simulation.step(action, active) for action in actions.swapaxes(0, 1)], 1)


def action_std(trajectories):
    return np.concatenate([trajectory.actions for trajectory in trajectories]).std()


def in_block_frame(points, states):
    return (points - as_points(states[..., 2:4])) * np.exp(-1j * states[..., 4])


@pytest.fixture(scope="module")
def demonstrations():
    return demonstrate(1, generators(range(64)))


@pytest.fixture(scope="module")
def scripted(demonstrations):
    return [demonstration.trajectory for demonstration in demonstrations]


@pytest.fixture(scope="module")
def demo_arrays(scripted):
    """Three scripted episodes in Diffusion Policy's layout."""
    poses = np.concatenate([trajectory.states[:-1, :5] for trajectory in scripted[:3]])
    actions = np.concatenate([trajectory.actions for trajectory in scripted[:3]])
    ends = np.cumsum([len(trajectory.actions) for trajectory in scripted[:3]])
    return {"state": poses, "action": poses[:, :2] + 100 * actions, "episode_ends": ends}


@pytest.fixture
def demo_file(demo_arrays, tmp_path):
    np.savez(tmp_path / "demos.npz", **demo_arrays)
    return tmp_path / "demos.npz"


@pytest.fixture(scope="module")
def human_file(reference_folder):
    return reference_folder / "pusht-demos.npz"


@pytest.fixture(scope="module")
def noisy_replays(human_file):
    return run(TASK.replayer(human_file), range(1900, 2090))


@pytest.fixture(scope="module")
def recorded(reference_files):
    with h5py.File(reference_files / "pusht.h5") as file:
        return {name: file[name][:] for name in ("state", "proprio", "action", "pixels", "ep_offset")}


def test_physics_gives_the_benchmarks_check_value():
    states = play(np.array([[200, 150, 256, 200, 0, 0, 0]]), np.tile([0, 0.3], (1, 5, 1)))
    np.testing.assert_allclose(states[0, -1], [200, 207.724, 248.091, 212.885, 6.079, 0, 111.514], atol=1e-3)


def plain_pymunk(start, actions):
    """The benchmark's dynamics, with every substep through pymunk's public interface."""
    space = pymunk.Space()
    space.damping = 0
    for ends in (((5, 506), (5, 5)), ((5, 5), (506, 5)), ((506, 5), (506, 506)), ((5, 506), (506, 506))):
        space.add(pymunk.Segment(space.static_body, *ends, 2))
    pusher, block = pymunk.Body(body_type=pymunk.Body.KINEMATIC), pymunk.Body(1, 3000)
    block.center_of_gravity, block.angle = (0, 45), start[4]
    pusher.position, block.position = start[:2], start[2:4]
    boxes = pymunk.BB(-60, 0, 60, 30), pymunk.BB(-15, 30, 15, 120)
    space.add(pusher, pymunk.Circle(pusher, 15), block, *(pymunk.Poly.create_box_bb(block, b) for b in boxes))
    space.step(0.01)
    for action in actions:
        target = pusher.position + 100 * pymunk.Vec2d(*action)
        for _ in range(10):
            pusher.velocity += 0.01 * (100 * (target - pusher.position) - 20 * pusher.velocity)
            space.step(0.01)
        yield [*pusher.position, *block.position, block.angle % (2 * np.pi), *pusher.velocity]


def test_shortcuts_change_nothing_against_plain_pymunk(scripted):
    for trajectory in scripted[:12]:
        expected = list(plain_pymunk(trajectory.states[0].tolist(), trajectory.actions.tolist()))
        np.testing.assert_allclose(trajectory.states[1:], expected, atol=1e-3)


def test_physics_follows_the_benchmarks_recordings(recorded):
    rows = recorded["ep_offset"][:, None] + np.arange(100)
    states = play(recorded["state"][rows[:, 0]], recorded["action"][rows])
    assert TASK.distance(states, recorded["state"][rows + 1]).max() < 1
    np.testing.assert_array_equal(TASK.columns(recorded["state"])["proprio"], recorded["proprio"])


@given(any_state)
def test_restoring_does_not_move_a_state(state):
    simulation = TASK.restore(state)
    np.testing.assert_array_equal(simulation.step(np.ones((1, 2)), np.zeros(1, bool)), state)


def test_a_restored_push_carries_on_as_it_would_have(scripted):
    states, actions = scripted[0].states, scripted[0].actions
    assert np.ptp(states[:, 2:4], axis=0).max() > 50
    np.testing.assert_allclose(play(states[:-1], actions[:, None])[:, 0], states[1:], atol=0.05)


def test_actions_are_not_clipped():
    start = np.array([[50, 50, 300, 300, 0, 0, 0]] * 2)
    moved = play(start, np.array([[[1.0, 0]], [[3.0, 0]]]))[:, 0, 0] - 50
    assert moved[1] == pytest.approx(3 * moved[0], rel=1e-5)


def test_physics_refuses_numbers_that_are_not_finite():
    with pytest.raises(VlwmError, match="7 finite numbers"):
        TASK.restore(np.full((1, 7), np.nan))
    with pytest.raises(VlwmError, match="actions must be finite"):
        play(np.full((1, 7), 200), np.full((1, 1, 2), np.nan))


@pytest.mark.parametrize("source", ["scripted", "noisy_replays"])
@pytest.mark.parametrize("offset", [25, 100])
def test_replayed_actions_reach_the_recorded_goal(request, source, offset):
    rng = np.random.default_rng(0)
    episodes = [episode for episode in request.getfixturevalue(source) if len(episode.actions) > offset]
    trials = [(e, rng.integers(1, len(e.actions) - offset + 1)) for e in rng.choice(episodes, 200)]
    starts, goals = (np.stack([e.states[t + ahead] for e, t in trials]) for ahead in (0, offset))
    ends = play(starts, np.stack([e.actions[t : t + offset] for e, t in trials]))[:, -1]
    assert TASK.reached(starts, goals).mean() < 0.1
    assert TASK.reached(ends, goals).mean() >= 0.99


@pytest.mark.parametrize(
    ("change", "reached", "block_reached"),
    [
        ([14, 0, 0, 14, 0.34, 300, 300], True, True),
        ([15, 0, 0, 15, 0, 0, 0], False, True),
        ([0, 0, 12, 17, 0, 0, 0], False, False),
        ([0, 0, 0, 0, 0.35, 0, 0], False, False),
        ([0, 0, 0, 0, 6.0, 0, 0], True, True),
    ],
)
def test_success_rule(change, reached, block_reached):
    goal = np.array([[100, 100, 200, 200, 0.1, 0, 0]])
    assert TASK.reached(goal + change, goal).tolist() == [reached]
    assert TASK.object_reached(goal + change, goal).tolist() == [block_reached]


@pytest.mark.parametrize("size", [224, 96, 64, 48, 32])
def test_frames_match_the_benchmarks(recorded, size):
    states, pixels = recorded["state"][::4], torch.from_numpy(recorded["pixels"][::4])
    frames = TASK.render(torch.from_numpy(states), size)
    errors = (frames.float() - resize(pixels, size)).abs().mean(-1).numpy()
    centres = (np.arange(size) + 0.5) * 512 / size
    points, states = centres + 1j * centres[:, None], states[:, None, None]
    assert errors.mean() < 0.2
    assert errors[np.abs(points - as_points(states[..., :2])) < 15].mean() < 1.5
    assert errors[clearance(in_block_frame(points, states)) == 0].mean() < 3


@given(any_state, st.sampled_from([16, 32, 50, 64, 223, 256]))
def test_any_size_matches_the_resized_full_frame(state, size):
    frame, full = (TASK.render(torch.from_numpy(state), side) for side in (size, 224))
    errors = (frame.float() - resize(full, size)).abs()
    assert errors.mean() < 0.4
    assert errors.max() < 50


def test_the_whole_block_is_drawn_at_every_angle():
    states = torch.tensor([[-100, -100, 0, 0, 0, 0, 0.0]]).repeat(90, 1)
    states[:, 4] = torch.linspace(0, 2 * torch.pi, 90)
    states[:, 2], states[:, 3] = 390 + 45 * states[:, 4].sin(), 120 - 45 * states[:, 4].cos()
    centres = (np.arange(224) + 0.5) * 512 / 224
    gaps = clearance(in_block_frame(centres + 1j * centres[:, None], states.numpy()[:, None, None]))
    frames, empty = TASK.render(states, 224), TASK.render(torch.full((1, 7), -500.0), 224)
    drawn = (frames != empty).any(-1).numpy()
    assert drawn[gaps < 1].all()
    assert not drawn[gaps > 6].any()


def test_a_frame_does_not_depend_on_its_batch(scripted):
    states = torch.from_numpy(scripted[0].states)
    alone = torch.cat([TASK.render(state[None], 224) for state in states[::10]])
    assert (TASK.render(states, 224)[::10].int() - alone).abs().max() <= 1
    assert TASK.render(states[:0], 64).shape == (0, 64, 64, 3)


def test_rendering_never_reads_values_back_from_the_device():
    frames = _painter(64, torch.device("meta")).draw(torch.empty(3, 7, device="meta"))
    assert (frames.shape, frames.dtype, frames.device.type) == ((3, 64, 64, 3), torch.uint8, "meta")


def test_human_demonstrations_replay_to_within_one_unit(human_file):
    recordings = read_recordings(human_file)
    replays = run(TASK.replayer(human_file), range(len(recordings)))
    ends = np.stack([replay.states[-2] for replay in replays])
    assert np.mean(TASK.distance(ends, np.stack([r.poses[-1] for r in recordings])) < 1) >= 0.99


def test_noisy_replays_have_the_published_action_spread(noisy_replays):
    assert action_std(noisy_replays) == pytest.approx(0.208, abs=0.003)


def test_hurried_replays_are_shorter_and_end_at_the_same_pose(human_file):
    recordings = read_recordings(human_file)
    replays = run(TASK.replayer(human_file, pace=2), range(len(recordings)))
    speeds = np.array([len(a.targets) / len(b.actions) for a, b in zip(recordings, replays, strict=True)])
    assert 1 <= speeds.min() < 1.1 < 1.9 < speeds.max() < 2.05
    ends = np.stack([replay.states[-1] for replay in replays])
    assert TASK.reached(ends, np.stack([r.poses[-1] for r in recordings])).mean() >= 0.9


def test_replay_noise_rises_by_round_and_levels_off(demo_file):
    recording = read_recordings(demo_file)[1]
    replays = run(TASK.replayer(demo_file), [1, 4, 10, 16, 3001])
    assert [replay.source for replay in replays] == [1] * 5
    noise = [(r.states[:-1, :2] + 100 * r.actions - recording.targets).std() for r in replays]
    np.testing.assert_allclose(noise, [0, 1, 3, 5, 5], rtol=0.15, atol=1e-3)


@pytest.mark.parametrize("replays", [False, True])
def test_an_episode_does_not_depend_on_its_batch(demo_file, replays):
    demonstrator = TASK.replayer(demo_file, 2) if replays else TASK.demonstrator(2)
    together = run(demonstrator, range(3, 12))
    for episode in (3, 7, 11):
        (alone,) = run(demonstrator, [episode])
        np.testing.assert_array_equal(alone.states, together[episode - 3].states)
        np.testing.assert_array_equal(play(alone.states[:1], alone.actions[None])[0], alone.states[1:])
        assert alone.states.dtype == alone.actions.dtype == np.float32


@pytest.mark.parametrize("packing", ["folder", "zip", "nested zip"])
def test_zarr_reads_like_npz(demo_arrays, demo_file, tmp_path, packing):
    zarr = pytest.importorskip("zarr")
    path = tmp_path / "download" / "pusht" / "replay.zarr"
    group = zarr.open_group(path, mode="w", zarr_format=2)
    for name, array in demo_arrays.items():
        group[f"{'meta' if name == 'episode_ends' else 'data'}/{name}"] = array
    if packing != "folder":
        shutil.make_archive(tmp_path / "demos", "zip", path if packing == "zip" else tmp_path / "download")
        path = tmp_path / "demos.zip"
    for ours, expected in zip(read_recordings(path), read_recordings(demo_file), strict=True):
        np.testing.assert_array_equal(ours.poses, expected.poses)
        np.testing.assert_array_equal(ours.targets, expected.targets)


def test_missing_zarr_names_the_extra(tmp_path, monkeypatch):
    (tmp_path / ".zgroup").write_text('{"zarr_format": 2}')
    monkeypatch.setitem(sys.modules, "zarr", None)
    with pytest.raises(VlwmError, match=r"vlwm\[zarr\]"):
        TASK.replayer(tmp_path)


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("state", None, "lacks an array"),
        ("state", lambda state: state[:, :4], "state has shape"),
        ("state", lambda state: state * np.nan, "finite"),
        ("action", lambda action: action[1:], "states but"),
        ("action", lambda action: action / 512, "look relative"),
        ("episode_ends", lambda ends: ends[:-1], "episode_ends"),
        ("episode_ends", lambda ends: ends[[1, 0, 2]], "episode_ends"),
    ],
)
def test_bad_arrays_are_explained(demo_arrays, tmp_path, name, spoil, message):
    arrays = {key: array for key, array in demo_arrays.items() if key != name}
    np.savez(tmp_path / "bad.npz", **arrays, **({name: spoil(demo_arrays[name])} if spoil else {}))
    with pytest.raises(VlwmError, match=message):
        TASK.replayer(tmp_path / "bad.npz")


def test_bad_files_and_paces_are_explained(demo_file, tmp_path):
    demo_file.write_bytes(demo_file.read_bytes()[:1000])
    for path, message in (
        (demo_file, "Cannot read"),
        (tmp_path, "not a zarr"),
        (tmp_path / "x", "not exist"),
    ):
        with pytest.raises(VlwmError, match=message):
            TASK.replayer(path)
    with pytest.raises(VlwmError, match="pace"):
        TASK.demonstrator(0.5)


def reaches_every_target(demonstration):
    targets = np.pad(demonstration.targets, ((0, 0), (2, 2)))
    last_steps = np.flatnonzero(np.diff(targets, axis=0, append=np.inf).any(1))
    return TASK.object_reached(demonstration.trajectory.states[last_steps + 1], targets[last_steps]).all()


def test_the_demonstrator_reaches_its_targets(demonstrations):
    assert np.mean([reaches_every_target(episode) for episode in demonstrations]) >= 0.9
    assert all(120 <= len(episode.trajectory.actions) <= 300 for episode in demonstrations)
    green = [np.isclose(episode.targets, GREEN_POSE).all(1).mean() for episode in demonstrations]
    assert np.mean(green) == pytest.approx(0.5, abs=0.1)


def test_pace_speeds_the_demonstrator_up(scripted):
    hurried = demonstrate(3, generators(range(32)))
    assert np.mean([reaches_every_target(episode) for episode in hurried]) >= 0.9
    assert action_std(scripted) == pytest.approx(0.2, abs=0.02)
    assert action_std([episode.trajectory for episode in hurried]) > 0.3


def test_the_demonstrator_pushes_every_face_and_inner_corner(scripted):
    states = np.concatenate([trajectory.states for trajectory in scripted])
    pushers = in_block_frame(as_points(states[:, :2]), states)
    touching = pushers[clearance(pushers) < 15.5]
    right = [40 - 15j, 75 + 15j, 50 + 45j, 30 + 45j, 30 + 100j, 8 + 135j]
    for place in [*right, *-np.conj(right)]:
        assert (np.abs(touching - place) < 8).sum() >= 10, place


def test_gymnasium_environment():
    check_env(gymnasium.make("vlwm/PushT-v0", render_mode="rgb_array").unwrapped)

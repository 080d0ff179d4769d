"""The wild look: what changes from the plain one, and what must not."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from hypothesis import given, settings
from hypothesis import strategies as st

import vlwm
from vlwm.runtime.images import resize
from vlwm.tasks import get_task
from vlwm.tasks.wild import scenes
from vlwm.tasks.wild.picture import Cameras, Picture


@pytest.fixture(params=["tworoom", "pusht", "cube"])
def task(request):
    if request.param == "cube":
        pytest.importorskip("ogbench")
    return get_task(request.param)


def starts(task, count):
    rng = np.random.default_rng(0)
    return np.stack([task.initial_state(rng) for _ in range(count)])


def draw(task, states, shots, size=64):
    return task.draw(torch.from_numpy(states), size, np.array(shots)).numpy().astype(float)


def painted(task, states, shift=0j, turn=1 + 0j):
    """Where the task's own objects are, as (N, 64, 64) shares."""
    cameras = Cameras(np.full(len(states), shift), np.full(len(states), turn), 64)
    black, white = (Picture(torch.full((len(states), 3, 64, 64), level), cameras) for level in (0.0, 1.0))
    for picture in (black, white):
        task.paint(picture, states.astype(np.float64))
    return 1 - (white.levels - black.levels)[:, 0].numpy()


def middle(shares):
    rows, columns = np.indices(shares.shape[-2:]) + 0.5
    return ((columns + 1j * rows) * shares).sum((-2, -1)) / shares.sum((-2, -1)) / 32 - (1 + 1j)


def test_a_frame_depends_on_its_state_and_shot_alone(task):
    states, shots = starts(task, 5), [(3, 0), (4, 7), (3, 1), (2**55, 2**55), (4, 0)]
    together = draw(task, states, shots)
    scenes._scene.cache_clear()
    alone = np.concatenate([draw(task, states[i : i + 1], shots[i : i + 1]) for i in range(5)])
    assert np.abs(together - alone).max() <= 1


def test_scenes_differ_and_within_one_only_distractors_and_noise_do(task):
    first, later, other = draw(task, starts(task, 1).repeat(3, 0), [(1, 0), (1, 40), (2, 0)])
    change = np.abs(first - later).max(-1)
    assert 2 < np.median(change) < 20  # noise everywhere
    assert 0.004 < (change > 50).mean() < 0.06  # two distractors, each in two places
    assert np.median(np.abs(first - other).max(-1)) > 25


@pytest.mark.parametrize("size", [32, 96, 224])
def test_every_size_shows_the_same_scene(task, size):
    states, shots = starts(task, 3), np.array([(1, 0), (2, 9), (3, 5)])
    small, other = (resize(task.draw(torch.from_numpy(states), side, shots), 16).float() for side in (64, size))
    assert (small - other).abs().mean() < 3


@pytest.mark.parametrize("name", ["tworoom", "pusht"])
def test_objects_lie_where_the_plain_look_has_them(name):
    task = get_task(name)
    states = starts(task, 20)
    plain = task.render(torch.from_numpy(states), 64).numpy().astype(float)
    changed = np.abs(plain - np.median(plain, 0)).max(-1) > 40
    solid = painted(task, states) > 0.9
    assert solid.any((1, 2)).all()
    assert changed[solid].mean() > 0.97


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.complex_numbers(max_magnitude=0.06), st.floats(-0.06, 0.06), st.floats(0.95, 1.05))
def test_the_camera_moves_objects_and_backdrop_alike(shift, roll, zoom):
    task, turn = get_task("tworoom"), np.exp(1j * roll) / zoom
    state = np.array([[60.0, 150.0]])
    unmoved = torch.nn.functional.pad(torch.from_numpy(painted(task, state)).repeat_interleave(5, 1), (0, 0, 32, 32))
    unmoved = torch.nn.functional.pad(unmoved.repeat_interleave(5, 2), (32, 32))
    as_backdrop = Cameras(np.array([shift]), np.array([turn]), 64).see(unmoved[None])[0].numpy()
    assert abs(middle(as_backdrop) - middle(painted(task, state, shift, turn))) < 0.005


def test_an_environment_keeps_its_physics_and_draws_a_scene_at_each_reset():
    plain, wild = (gymnasium.make("vlwm/PushT-v0", image_size=64, look=look) for look in ("plain", "wild"))
    check_env(wild.unwrapped, skip_render_check=True)
    (_, expected), (frame, info) = plain.reset(seed=3), wild.reset(seed=3)
    np.testing.assert_array_equal(info["state"], expected["state"])
    for _ in range(5):
        there, goal = (env.step(np.array([0.5, 0.2], np.float32))[4]["state"] for env in (plain, wild))
        np.testing.assert_array_equal(there, goal)
    picture = wild.reset(seed=3, options={"state": goal})[0].astype(float)
    assert 1 < np.median(np.abs(picture - frame)) < 10
    assert np.median(np.abs(wild.reset()[0] - picture)) > 15
    with pytest.raises(vlwm.VlwmError, match="plain, wild or ogbench"):
        gymnasium.make("vlwm/PushT-v0", look="tame")


def test_a_dataset_keeps_its_look_and_no_two_episodes_share_a_scene(tmp_path):
    def collect(name, **settings):
        return vlwm.open_dataset(vlwm.collect("tworoom", tmp_path / name, episodes=6, image_size=64, **settings))

    plain, stored = collect("plain.h5"), collect("stored.h5", look="wild")
    drawn, faster = collect("drawn.h5", look="wild", frames="none"), collect("faster.h5", look="wild", pace=3)
    converted = vlwm.open_dataset(vlwm.convert(stored.path, tmp_path / "converted.h5"))
    assert [data.look for data in (plain, stored, drawn, converted)] == ["plain", "wild", "wild", "wild"]
    np.testing.assert_array_equal(plain.simulated.states, stored.simulated.states)
    for data in (drawn, converted):
        assert (data.draw(stored[4].rows, 64).int() - stored.frames(stored[4].rows)).abs().max() <= 1
    assert len({int(scene) for data in (stored, faster) for scene in data.simulated.shots[:, 0]}) == 12


def test_the_simulated_robot_acts_late_and_records_what_vlwm_reads(tmp_path):
    for module in ("ogbench", "av", "pyarrow"):
        pytest.importorskip(module)
    arm = SimpleNamespace(**runpy.run_path(str(Path(__file__).parent.parent / "benchmarks/arm.py")))
    env = arm.Arm()
    first, info = env.reset(seed=0)
    assert first in env.observation_space
    assert info["goal"].keys() == set(arm.CAMERAS)
    moved = [env.step(first[arm.STATE] + 0.1)[0][arm.STATE][0] - first[arm.STATE][0] for _ in range(2)]
    assert abs(moved[0]) < 0.002 < 0.01 < moved[1]
    assert arm.ceiling(3) == 3
    assert not arm.succeeds(env, 0, lambda goal: lambda observe: env.pending)
    arm.record(tmp_path / "arm", 1)
    data = vlwm.open_dataset(tmp_path / "arm")
    assert (data.cameras, data.fps) == (arm.CAMERAS, 20)
    assert np.abs(data[0].frames[0] - first[arm.CAMERAS[0]].astype(int)).mean() < 12
    assert np.abs(data[0].state[4:, :6] - data[0].actions[:-3, :6]).mean() < 0.02

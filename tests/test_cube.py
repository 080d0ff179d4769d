import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import gymnasium
import h5py
import hdf5plugin  # noqa: F401
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env

for module in ("mujoco", "ogbench"):
    pytest.importorskip(module, reason='needs pip install "vlwm[cube]"')

import vlwm  # noqa: E402
from vlwm.errors import VlwmError  # noqa: E402
from vlwm.runtime.images import resize  # noqa: E402
from vlwm.tasks import get_task, opengl  # noqa: E402
from vlwm.tasks.cube import oracle  # noqa: E402
from vlwm.tasks.cube.meshes import simplify  # noqa: E402
from vlwm.tasks.cube.physics import random_placement  # noqa: E402
from vlwm.tasks.cube.scene import CUBE_POSITION  # noqa: E402

cube = get_task("cube")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has a choice of back ends")


def demonstrate(seeds, pace=1.0, policy=None):
    return cube.demonstrator(pace, policy)(seeds, [np.random.default_rng(seed) for seed in seeds])


def draw(states, size):
    return cube.render(torch.from_numpy(states), size).numpy().astype(int)


def read(path):
    with h5py.File(path) as file:
        columns = {name: column[:] for name, column in file.items()}
    return np.hstack([columns["qpos"], columns["qvel"]]), columns


def is_cube(frames):
    red, green, blue = np.moveaxis(frames, -1, 0)
    return (red > 2 * green) & (red > 1.8 * blue)


def run_python(code, **variables):
    inherited = {k: v for k, v in os.environ.items() if k not in ("MUJOCO_GL", "PYOPENGL_PLATFORM")}
    return subprocess.run([sys.executable, "-c", code], env=inherited | variables, capture_output=True, text=True)


@pytest.fixture(scope="module")
def episodes():
    return demonstrate(range(12))


@pytest.fixture(scope="module")
def paths(episodes):
    return np.stack([episode.states for episode in episodes])


def test_steps_match_ogbench(episodes, tmp_path):
    # Grasping and carrying, then wild actions that press against the floor and the workspace's edge.
    wild = np.random.default_rng(0).uniform(-1.5, 1.5, (8, 5)).repeat(10, axis=0)
    actions = np.concatenate([episodes[0].actions[:100], wild])
    np.savez(tmp_path / "replay.npz", start=episodes[0].states[0], actions=actions)
    # In its own process, as ogbench's environment claims an OpenGL back end.
    result = run_python(
        f"""
import os
import numpy as np
from ogbench.manipspace.envs.cube_env import CubeEnv
os.chdir({str(tmp_path)!r})
replay = np.load("replay.npz")
env = CubeEnv("single", mode="data_collection", terminate_at_goal=False)
env.reset(seed=0)
env.set_state(*np.split(replay["start"], [21]))
infos = [env.step(action)[-1] for action in replay["actions"]]
np.save("states.npy", [replay["start"], *(np.r_[info["qpos"], info["qvel"]] for info in infos)])
""",
        MUJOCO_GL="off",
    )
    assert result.returncode == 0, result.stderr
    expected = np.load(tmp_path / "states.npy")
    stepped = cube.restore(expected[:-1]).step(actions, np.ones(len(actions), bool))
    errors = np.abs(stepped - expected[1:])[:, :21].max(1)
    assert np.median(errors) < 1e-7
    assert errors.max() < 1e-4


def test_the_markov_oracle_acts_as_in_ogbenchs_own_environment(tmp_path):
    (episode,) = demonstrate([3], policy="markov")
    rng = np.random.default_rng(3)
    cube.initial_state(rng), rng.random()
    target, yaw = random_placement(rng)
    np.savez(tmp_path / "replay.npz", start=episode.states[0], target=target, yaw=yaw)
    result = run_python(
        f"""
import os
import numpy as np
from ogbench.manipspace.envs.cube_env import CubeEnv
from ogbench.manipspace.oracles.markov.cube_markov import CubeMarkovOracle
os.chdir({str(tmp_path)!r})
replay = np.load("replay.npz")
errand = {{"privileged/target_block_pos": replay["target"], "privileged/target_block_yaw": [replay["yaw"]]}}
env = CubeEnv("single", mode="data_collection", terminate_at_goal=False)
env.reset(seed=0)
env.set_state(*np.split(replay["start"], [21]))
oracle, info, actions = CubeMarkovOracle(env=env), env.compute_ob_info(), []
oracle.reset(None, info)
while np.linalg.norm(info["privileged/block_0_pos"] - replay["target"]) > 0.02:
    actions.append(oracle.select_action(None, info | errand))
    info = env.step(actions[-1])[-1]
np.save("actions.npy", actions)
""",
        MUJOCO_GL="off",
    )
    assert result.returncode == 0, result.stderr
    expected = np.load(tmp_path / "actions.npy")
    assert len(expected) > 25
    np.testing.assert_allclose(episode.actions[: len(expected)], expected, atol=0.02)


@pytest.mark.parametrize("errand", [oracle._missed, oracle._dropped])
def test_mistakes_are_made_and_mended(errand):
    def first_errand(info, rng, speed):
        if not ends:
            yield from errand(info, rng, speed)
            ends.append(info["privileged/block_0_pos"] - info["privileged/target_block_pos"])
        yield np.zeros(5)

    for seed in range(3):
        ends = []
        actions = oracle.demonstrate(np.random.default_rng(seed), 1, first_errand).actions
        closing = actions[:, 4] > 0
        assert (closing[1:] & ~closing[:-1]).sum() >= 2
        assert np.linalg.norm(ends[0]) < 0.04


def test_data_is_a_mixture_unless_a_policy_is_named(tmp_path):
    def collect(name, **policy):
        return vlwm.open_dataset(vlwm.collect("cube", tmp_path / name, episodes=1, frames="none", **policy))

    datasets = [collect("a.h5"), collect("b.h5", policy="plan"), collect("c.h5", policy="markov")]
    assert [data.policy for data in datasets] == ["mixture", "plan", "markov"]
    assert len({data.fingerprint for data in datasets}) == 3
    with pytest.raises(VlwmError, match="is now mixture"):
        collect("b.h5")


def test_restored_states_replay_exactly(episodes, paths):
    starts = np.random.default_rng(0).integers(1, 100, len(episodes))
    rows = np.arange(len(episodes))
    actions = np.stack([episode.actions for episode in episodes])
    simulation = cube.restore(paths[rows, starts])
    for step in range(100):
        states = simulation.step(actions[rows, starts + step], np.ones(len(rows), bool))
    np.testing.assert_array_equal(states, paths[rows, starts + 100])


def test_inactive_copies_and_the_callers_states_stay_put(paths):
    states = paths[:2, 40].copy()
    stepped = cube.restore(states).step(np.ones((2, 5), np.float32), np.array([True, False]))
    np.testing.assert_array_equal(states, paths[:2, 40])
    assert (stepped == states).all(1).tolist() == [False, True]


def test_reference_episodes_replay(reference_files):
    states, columns = read(reference_files / "cube.h5")
    starts = (columns["ep_offset"][:, None] + [0, 15]).ravel()
    assert not cube.reached(states[starts], states[starts + 100]).all()
    simulation = cube.restore(states[starts])
    for step in range(100):
        replayed = simulation.step(columns["action"][starts + step], np.ones(len(starts), bool))
    assert cube.distance(replayed, states[starts + 100]).max() < 0.005


def test_columns_match_the_reference(reference_files):
    states, expected = read(reference_files / "cube.h5")
    w, x, y, z = expected["privileged_block_0_quat"].T
    has_yaw = abs(2 * (w * y - z * x)) < 0.999  # a cube pitched a quarter turn has none
    for name, column in cube.columns(states[has_yaw]).items():
        np.testing.assert_allclose(column, expected[name][has_yaw], atol=1e-9, err_msg=name)


def test_starts_match_the_reference(reference_files):
    states, columns = read(reference_files / "cube.h5")
    ours = np.stack([cube.initial_state(np.random.default_rng(seed)) for seed in range(6)])
    theirs = states[columns["ep_offset"]]
    effectors = [cube.columns(starts)["proprio_effector_pos"] for starts in (ours, theirs)]
    np.testing.assert_allclose(*effectors, atol=3e-4)
    np.testing.assert_allclose(ours[:, :5], theirs[:, :5], atol=1e-3)


def test_success_depends_on_the_cubes_position_alone():
    states, goals = np.zeros((2, 41)), np.ones((2, 41))
    goals[:, CUBE_POSITION] = [[0, 0.03, 0.026], [0, 0.03, 0.027]]
    assert cube.reached(states, goals).tolist() == [True, False]


def test_the_oracle_keeps_moving_the_cube(episodes, paths):
    assert paths.shape == (12, 201, 41)
    assert all(episode.actions.dtype == np.float32 and abs(episode.actions).max() <= 1 for episode in episodes)
    assert 0.3 < cube.reached(paths[:, :-25], paths[:, 25:]).mean() < 0.46
    assert cube.reached(paths[:, :-100], paths[:, 100:]).mean() < 0.15


def test_a_higher_pace_lifts_the_cube_more_often(paths):
    def lifts(states):
        aloft = states[..., CUBE_POSITION][..., 2] > 0.06
        return (aloft[:, 1:] & ~aloft[:, :-1]).sum(1).mean()

    assert lifts(np.stack([episode.states for episode in demonstrate(range(4), 2)])) > 1.3 * lifts(paths)


def test_an_episode_depends_only_on_its_generator(episodes):
    np.random.seed(7)
    expected_draw = np.random.random()
    np.random.seed(7)
    (alone,) = demonstrate([5])
    assert np.random.random() == expected_draw
    np.testing.assert_array_equal(alone.states, episodes[5].states)


@pytest.mark.parametrize("size", [224, 64])
def test_frames_match_the_reference(reference_files, size):
    states, columns = read(reference_files / "cube_224.h5")
    expected = resize(torch.from_numpy(columns["pixels"]), size).numpy().astype(int)
    errors = np.abs(draw(states, size) - expected)
    assert errors.mean() <= 3
    assert errors[is_cube(expected)].mean() <= 15
    assert errors[:, : size // 56].mean() <= 3, "the sky"


def test_small_frames_match_shrunken_large_ones(paths):
    states = paths[:, ::67].reshape(-1, 41)
    shrunken = resize(cube.render(torch.from_numpy(states), 224), 64).numpy()
    assert np.abs(draw(states, 64) - shrunken).mean() < 1.5


def test_small_frames_keep_the_cubes_position_within_a_pixel(paths):
    states = paths[0, :1].repeat(8, axis=0)
    states[:, CUBE_POSITION] = np.linspace([0.5, 0.2, 0.02], [0.5, 0.21, 0.02], 8)  # about one pixel
    frames = draw(states, 64)
    redness = (frames[..., 0] - frames[..., 2]).clip(min=0)[:, 32:].sum(1)
    assert (np.diff(redness @ np.arange(64) / redness.sum(1)) > 0).all()


@pytest.mark.parametrize("size", [224, 64])
def test_a_frame_depends_only_on_its_state(paths, size):
    states = paths[:10, 50]
    together = draw(states, size)
    with ThreadPoolExecutor(1) as other_thread:
        np.testing.assert_array_equal(other_thread.submit(draw, states[::-1].copy(), size).result()[::-1], together)
    assert draw(states[:0], size).shape == (0, size, size, 3)


def test_simplifying_keeps_a_thin_tubes_size():
    angles, heights = np.meshgrid(np.linspace(0, 2 * np.pi, 400), np.linspace(0, 0.05, 8), indexing="ij")
    vertices = np.stack([np.cos(angles), np.sin(angles), heights], -1).reshape(-1, 3)
    corners = np.arange(len(vertices)).reshape(400, 8)[:-1, :-1].reshape(-1, 1)
    faces = np.concatenate([corners + np.array([0, 8, 9]), corners + np.array([0, 9, 1])])
    points, fewer = simplify(vertices, faces, 0.25)
    assert 20 < len(fewer) < len(faces) / 50
    np.testing.assert_allclose(np.linalg.norm(points[:, :2], axis=1), 1, atol=0.01)


def test_gymnasium_contract():
    check_env(gymnasium.make("vlwm/Cube-v0", render_mode="rgb_array", image_size=64).unwrapped)


@linux_only
def test_drawing_finds_a_back_end_and_exits_quietly():
    result = run_python(
        "import numpy, torch; from vlwm.tasks import get_task; cube = get_task('cube'); "
        "state = torch.from_numpy(cube.initial_state(numpy.random.default_rng(0))); "
        "assert cube.render(state[None], 64).float().mean() > 20"
    )
    assert (result.returncode, result.stderr) == (0, "")


@linux_only
def test_without_opengl_physics_runs_and_drawing_names_a_package():
    result = run_python(
        "import numpy, torch; from vlwm.tasks import get_task; cube = get_task('cube'); "
        "(episode,) = cube.demonstrator()([0], [numpy.random.default_rng(0)]); print(len(episode.actions)); "
        "cube.render(torch.from_numpy(episode.states), 64)",
        MUJOCO_GL="off",
    )
    assert result.stdout == "200\n"
    assert "VlwmError: Drawing with MuJoCo needs OpenGL. Unset MUJOCO_GL=off" in result.stderr
    assert "apt install libosmesa6" in result.stderr


@linux_only
def test_every_failed_back_end_is_reported(monkeypatch):
    monkeypatch.delenv("MUJOCO_GL", raising=False)
    monkeypatch.setattr(opengl, "_TRIAL", "raise OSError('no driver')")
    with pytest.raises(VlwmError, match=r"(?s)libosmesa6.*egl: OSError: no driver.*osmesa: .*glfw: "):
        opengl.working_backend.__wrapped__()


def test_a_missing_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "ogbench", None)
    monkeypatch.delitem(sys.modules, "vlwm.tasks.cube")
    with pytest.raises(VlwmError, match=r'pip install "vlwm\[cube\]"'):
        get_task.__wrapped__("cube")

"""The ONNX file against the agent."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from conftest import untrained
from hypothesis import example, given
from hypothesis import strategies as st
from test_graphs import assert_replays_as_plain

import vlwm
from vlwm.cli import main
from vlwm.runtime.images import area_weights, resize, resize_any
from vlwm.tasks import get_task

CAMERAS, MAX_STEP = ("top", "side"), 1.5


def pictures(place, scale=1):
    """Two cameras' views of a disc at `place`, which runs from 0 to 100."""
    rows, columns = np.mgrid[: 24 * scale, : 32 * scale] / scale
    scene = np.stack([60 + 4 * columns, 200 - 6 * rows, 90 + 60 * (columns > 20)], -1)
    views = {}
    for camera, (x, y) in zip(CAMERAS, (place, place[::-1]), strict=True):
        cover = np.clip(3 - np.hypot(columns - 3 - 0.26 * x, rows - 3 - 0.18 * y), 0, 1)[..., None]
        views[camera] = (scene * (1 - cover) + cover * np.array([250, 20, 20])).astype(np.uint8)
    return views


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """With the run and the file of a robot that has two cameras, its own state, absolute targets and a switch."""
    folder, rng, episodes = tmp_path_factory.mktemp("export"), np.random.default_rng(0), []
    for ends in rng.uniform(0, 100, (40, 2, 2)):
        path = np.linspace(*ends, 41, dtype=np.float32)
        views = [pictures(place) for place in path]
        episode = {"observation.state": path, "action": np.column_stack([path[1:], path[1:, 0] > 50])}
        episodes.append(episode | {camera: np.stack([view[camera] for view in views]) for camera in CAMERAS})
    data = {name: [episode[name] for episode in episodes] for name in episodes[0]}
    vlwm.train(
        data,
        folder / "run",
        "smoke",
        encoder="keypoints",
        image_size=32,
        perception_steps=10,
        camera=CAMERAS,
        device="cpu",
    )
    assert main(["export", str(folder / "run"), "--out", str(folder / "a.onnx"), "--max-step", str(MAX_STEP)]) == 0
    return folder


@pytest.fixture(scope="module")
def session(folder):
    return onnxruntime.InferenceSession(folder / "a.onnx")


def inputs(session, frames, goals, state, last=(np.nan,) * 3, steps_left=0, rng=None):
    shape = json.loads(session.get_modelmeta().custom_metadata_map["noise_shape"])
    images = {f"{kind}.{c}": views[c] for kind, views in (("frame", frames), ("goal", goals)) for c in CAMERAS}
    numbers = {"state": state, "last_action": last, "noise": torch.randn(shape, generator=rng).numpy()}
    return images | {k: np.array(v, np.float32) for k, v in numbers.items()} | {"steps_left": np.array(steps_left)}


@pytest.mark.parametrize("scale", [1, 3, 20])
def test_the_file_gives_the_agents_actions_and_status(folder, session, scale):
    agent, moves = vlwm.Agent(folder / "run", precision="float32", max_step=(MAX_STEP,), unfamiliar="hold"), []
    for place, target in np.random.default_rng(scale).uniform(10, 90, (4, 2, 2)):
        goals, last, rng = pictures(target), [np.nan] * 3, torch.Generator().manual_seed(0)
        agent.reset(budget=20)
        for left in (20, 15, 10):
            frames = pictures(place, scale)
            actions, *status = session.run(None, inputs(session, frames, goals, place, last, left, rng))
            expected = [agent.act(frames, goals, place) for _ in range(5)]
            np.testing.assert_allclose(actions[:5], expected, atol=1e-4, rtol=0)
            assert status == pytest.approx(list(vars(agent.status).values()), abs=1e-3)
            assert np.abs(np.diff([place, *actions[:, :2]], axis=0)).max() <= MAX_STEP + 1e-5
            assert set(actions[:, 2]) <= {0, 1}
            moves.append(np.abs(actions[4, :2] - place).max())
            place, last = expected[-1][:2], expected[-1]
    assert np.median(moves) > 0.5


@pytest.mark.parametrize("fault", ["covered", "shape", "state", "none"])
def test_the_file_holds_still_at_the_goal_and_on_what_is_unfamiliar(session, fault):
    place = np.array([30.0, 60.0])
    frames, goals = pictures(place), pictures(place if fault == "none" else place[::-1])
    frames["side"] = {"covered": 0 * frames["side"], "shape": frames["side"].repeat(2, 0)}.get(fault, frames["side"])
    state = place * np.nan if fault == "state" else place
    actions, _, reached, familiar = session.run(None, inputs(session, frames, goals, state, [*place, 0]))
    assert reached == familiar == (fault == "none")
    assert (actions[:, :2] == place).all() and np.isfinite(actions).all()


def test_a_trained_models_file_gives_its_actions(tmp_path):
    session = onnxruntime.InferenceSession(vlwm.export("pusht", tmp_path / "a.onnx"))
    agent, task, rng = vlwm.Agent("pusht", precision="float32"), get_task("pusht"), np.random.default_rng(0)
    noise = torch.randn(session.get_inputs()[3].shape, generator=torch.Generator().manual_seed(0)).numpy()
    rest = {"last_action": np.full(2, np.nan, np.float32), "noise": noise, "steps_left": np.array(0)}
    for _ in range(10):
        frame, goal = task.render(torch.from_numpy(np.stack([task.initial_state(rng) for _ in range(2)])), 224).numpy()
        agent.reset()
        expected = agent.plan(frame, goal)
        actions = session.run(["actions"], {"frame": frame, "goal": goal, **rest})[0]
        np.testing.assert_allclose(actions[: len(expected)], expected, atol=1e-4, rtol=0)
        assert expected.any()


def test_the_example_runs_without_torch_or_vlwm(folder, session):
    given = inputs(session, pictures(np.array([30, 60])), pictures(np.array([70, 20])), [30, 60])
    np.savez(folder / "inputs.npz", **given)
    script = "import runpy, sys; sys.modules.update(torch=None, vlwm=None, onnx=None); sys.argv.pop(0)"
    command = [sys.executable, "-c", f"{script}; runpy.run_path(sys.argv[0], run_name='__main__')"]
    files = Path(__file__).parent.parent / "examples/onnx_policy.py", folder / "a.onnx", folder / "inputs.npz"
    assert np.shape(json.loads(subprocess.check_output([*command, *files]))) == (5, 3)


def test_the_file_describes_itself_and_not_this_machine(folder, session):
    about = {key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()}
    assert (about["cameras"], about["state_dim"], about["replan_steps"]) == (list(CAMERAS), 2, 5)
    assert session.get_outputs()[0].shape == [about["plan_steps"], about["action_dim"]]
    content = (folder / "a.onnx").read_bytes()
    assert b"vlwm export" in content[:512] and b".py" + b'", line' not in content


def test_export_replaces_no_other_file_and_needs_a_guide(folder, tmp_path):
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(vlwm.VlwmError, match="choose another --out"):
        vlwm.export(folder / "run", tmp_path / "notes")
    with pytest.raises(vlwm.VlwmError, match="with a guide"):
        vlwm.export(untrained(guide_ratio=0.0), tmp_path / "a.onnx")


@given(st.integers(1, 700), st.integers(1, 700), st.sampled_from([16, 56, 64]))
@example(480, 640, 64)
@example(96, 96, 16)
def test_the_graphs_resize_is_the_models_to_the_last_level(height, width, size):
    frame = torch.from_numpy(np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8))
    resized = resize(frame[None], size)[0]
    assert torch.equal(resize_any(frame, size), resized)
    means = area_weights(height, size) @ frame.float().permute(2, 0, 1) @ area_weights(width, size).T
    assert (resized.permute(2, 0, 1) - means).abs().max() <= 0.501


def test_a_robots_lone_plan_is_replayed_and_is_the_plain_one(folder):
    places = np.random.default_rng(0).uniform(10, 90, (4, 2, 2))
    requests = [(pictures(place, 20), pictures(goal, 20), place, 7) for place, goal in places]
    assert_replays_as_plain(folder / "run", requests, max_step=(MAX_STEP,))

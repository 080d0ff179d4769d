"""Mistakes that would give a wrong score, or exhaust the machine, and settings at their edges."""

import shutil

import h5py
import numpy as np
import pytest
import torch
from conftest import untrained
from hypothesis import given
from hypothesis import strategies as st
from samples import LENGTHS, flat

import vlwm
from vlwm import VlwmError
from vlwm.model.predictor import Context
from vlwm.runtime.files import read_json, write_json


def without_states(data):
    return {"frames": [episode.frames for episode in data], "actions": [episode.actions for episode in data]}


def test_training_episodes_are_known_in_a_copy_without_states(run_folder, tworoom, tmp_path):
    original = vlwm.imagine(run_folder, stretches=8, decoder_steps=1, out=tmp_path / "a")
    copy = vlwm.imagine(run_folder, without_states(tworoom), stretches=8, decoder_steps=1, out=tmp_path / "b")
    np.testing.assert_array_equal(copy.rows, original.rows)
    assert len(set(tworoom.episode_of(copy.rows[:, 0]))) <= 4


def test_a_model_of_an_unnamed_task_is_kept_from_its_training_episodes_and_from_other_scenes(
    tworoom, tworoom_file, tmp_path
):
    run = tmp_path / "run"
    vlwm.train(without_states(tworoom), run, "smoke")
    rows = vlwm.evaluate(run, tworoom_file, planners=["nothing"], offsets=[25], trials=400, controls=False)
    assert len({o.episode for o in rows}) == 5
    pusht = vlwm.collect("pusht", tmp_path / "p.h5", episodes=8, frames="none")
    with pytest.raises(VlwmError, match="look nothing like"):
        vlwm.evaluate(run, pusht)


def test_changed_frames_do_not_resume_and_changed_episodes_are_not_scored(tworoom_file, tmp_path):
    path = shutil.copy(tworoom_file, tmp_path / "a.h5")
    vlwm.train(path, tmp_path / "run", "smoke")
    with h5py.File(path, "r+") as file:
        file["pixels"][1:] = 255 - file["pixels"][1:]
    with pytest.raises(VlwmError, match="frames was"):
        vlwm.train(path, tmp_path / "run", "smoke")
    with h5py.File(path, "r+") as file:
        file["action"][3] = 0
    with pytest.raises(VlwmError, match="has changed since the run"):
        vlwm.evaluate(tmp_path / "run")


@pytest.mark.parametrize(
    "sizes",
    [
        {"encoder": "conv", "image_size": 1024, "batch_size": 65536},
        {"encoder": "conv", "image_size": 1024, "channels": 512},
        {"batch_size": 65536, "segment_frames": 256, "mlp_dim": 16384},
    ],
)
def test_a_sizing_mistake_is_refused_before_anything_is_built(sizes, tworoom, tmp_path):
    with pytest.raises(VlwmError, match=r"needs at least .* GB; the limit is"):
        vlwm.train(tworoom, tmp_path / "run", "cpu", device="cpu", **sizes)
    assert not (tmp_path / "run").exists()


def test_a_model_that_claims_terabytes_is_refused(run_folder, tmp_path):
    path = shutil.copytree(run_folder / "model", tmp_path / "model") / "model.json"
    description = read_json(path)
    description["settings"] |= {"encoder": "conv", "image_size": 1024, "channels": 512}
    write_json(path, description)
    with pytest.raises(VlwmError, match="needs at least"):
        vlwm.load(path.parent)


def test_one_elite_is_refused(model):
    with pytest.raises(VlwmError, match="elites is 1"):
        vlwm.Agent(model, "p1", elites=1)


@pytest.mark.parametrize("history", [1, 4])
@pytest.mark.parametrize("method", ["vlwm", "lewm"])
def test_edge_settings_give_finite_legal_plans(method, history, tmp_path):
    columns = flat() | {"ep_len": LENGTHS}
    columns["action"] = columns["action"] * (1e-6, -1e4, 1) + (0, -1e7, 0)
    settings = {"method": method, "history": history, "frameskip": 3, "max_jump": 3, "encoder": "conv"}
    model = vlwm.train(columns, tmp_path, "smoke", **settings)
    frames = columns["pixels"]
    for planner, search in [
        ("p1", {"horizon": 7, "elites": 2, "candidates": 2}),
        ("p2", {"horizon": 1}),
        ("p3", {"horizon": 8, "replan_every": 1, "context": history}),
        ("guided", {}),
    ]:
        agent = vlwm.Agent(model, planner, **search)
        actions = np.array([agent.act(frame, frames[-1]) for frame in frames[:16]])
        assert (actions >= model.action_low.numpy()).all()
        assert (actions <= model.action_high.numpy()).all()


@given(st.sampled_from(["vlwm", "lewm"]), st.integers(2, 3))
def test_with_context_a_solve_reads_the_latest_frames_and_the_blocks_between(tworoom, method, context):
    model, frames, seen = untrained(method=method), tworoom[0].frames, []
    agent = vlwm.Agent(model, "p1", precision="float32", replan_every=1, context=context)
    rollout = agent.planner.predictor.rollout
    agent.planner.predictor.rollout = lambda given, *rest, **named: seen.append(given) or rollout(given, *rest, **named)
    actions = torch.tensor(np.array([agent.act(frame, frames[-1]) for frame in frames[:16]]))
    expected = Context(model.encode(frames[:16:5])[None, -context:], model.to_blocks(actions[:15])[None, 1 - context :])
    assert [given.latents.shape[1] for given in seen] == [1, 2, context, context]
    torch.testing.assert_close(seen[-1].latents, expected.latents, atol=1e-4, rtol=0)
    torch.testing.assert_close(seen[-1].past_actions, expected.past_actions, atol=1e-4, rtol=0)

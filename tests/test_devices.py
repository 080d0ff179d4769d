"""Each fast path against the plain one, on the device that VLWM_TEST_DEVICE names (by default the CPU)."""

import copy
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from conftest import untrained

import vlwm
from vlwm import checkpoint
from vlwm.model.linear import pack_for_inference
from vlwm.model.predictor import Context
from vlwm.tasks import get_task
from vlwm.training.dynamics import DynamicsStage

DEVICE = os.environ.get("VLWM_TEST_DEVICE", "cpu")


@pytest.mark.parametrize("method", ["vlwm", "lewm"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.05)])
def test_planning_predictor_matches_the_plain_one(method, dtype, tolerance):
    plain = untrained(method=method, width=64, mlp_dim=512, heads=4, head_dim=32).predictor
    for parameter in plain.parameters():
        parameter.mul_(0.3)
    fast = copy.deepcopy(plain).to(DEVICE)
    fast.blocks.to(dtype)
    pack_for_inference(fast)
    latents, plans, chunks = (
        torch.randn(2, 1, 8),
        torch.randn(2, 40, 5, 10),
        (3, 2) if method == "vlwm" else (1,) * 5,
    )
    expected = plain.rollout(Context(latents), chunks, last_only=True)(plans)
    with torch.inference_mode():
        found = fast.rollout(Context(latents.to(DEVICE)), chunks, last_only=True)(plans.to(DEVICE))
    torch.testing.assert_close(found.cpu(), expected, atol=tolerance, rtol=0)


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-3), ("bfloat16", 0.05)])
def test_planning_vit_matches_the_plain_one(tworoom, precision, tolerance):
    model, frames = untrained(encoder="vit", image_size=56).to(DEVICE), tworoom[0].frames[:4]
    fast = vlwm.Agent(model, precision=precision).planner.model
    torch.testing.assert_close(fast.encode(frames), model.encode(frames), atol=tolerance, rtol=0)


@pytest.mark.parametrize("name", ["tworoom", "pusht"])
def test_frames_drawn_on_the_device_match(name):
    task, rng = get_task(name), np.random.default_rng(0)
    states = torch.from_numpy(np.stack([task.initial_state(rng) for _ in range(40)]))
    alone = torch.cat([task.render(state[None], 64) for state in states])
    assert (task.render(states.to(DEVICE), 64).cpu().int() - alone).abs().max() <= 1


@pytest.mark.parametrize("encoder", ["parts", "conv", "vit"])
def test_a_model_trained_on_the_device_works_on_the_cpu(tworoom, tmp_path, encoder):
    model = vlwm.train(tworoom, tmp_path, "smoke", device=DEVICE, encoder=encoder, image_size=56, steps=4)
    frames = tworoom[0].frames[:8]
    torch.testing.assert_close(model.encode(frames).cpu(), vlwm.load(tmp_path).encode(frames), atol=0.02, rtol=0)
    outcomes = vlwm.evaluate(tmp_path, planners=["guided", "p3"], offsets=[25], trials=4, device=DEVICE)
    assert len(outcomes) == 20


def test_loading_ahead_changes_nothing(tworoom, tmp_path, monkeypatch):
    plain = vlwm.train(tworoom, tmp_path / "plain", "smoke", encoder="conv", device="cpu", precision="float32")
    begin = DynamicsStage.begin
    monkeypatch.setattr(DynamicsStage, "begin", lambda s: (begin(s), setattr(s, "loader", ThreadPoolExecutor(1))))
    ahead = vlwm.train(tworoom, tmp_path / "ahead", "smoke", encoder="conv", device="cpu", precision="float32")
    assert checkpoint.fingerprint(ahead) == checkpoint.fingerprint(plain)


@pytest.mark.skipif(DEVICE != "cuda", reason="needs VLWM_TEST_DEVICE=cuda")
@pytest.mark.parametrize("planner", ["p1", "p3", "guided"])
def test_cuda_graphs_give_the_same_plans(run_folder, tworoom, planner):
    model = vlwm.load(run_folder, DEVICE)
    plain, replayed = (vlwm.Agent(model, planner, cuda_graphs=graphs) for graphs in (False, True))
    for episode in range(3):
        images = tworoom[episode].frames[:4], tworoom[episode].frames[-4:]
        np.testing.assert_allclose(replayed.plan(*images), plain.plan(*images), atol=1e-3)

"""Each fast path against the plain one, on the device that VLWM_TEST_DEVICE names (by default the CPU)."""

import copy
import os
import platform
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch
from conftest import untrained
from test_backbones import NETWORKS

import vlwm
from vlwm import checkpoint
from vlwm.config import presets
from vlwm.model import layers
from vlwm.model.encoders import encoder_class
from vlwm.model.linear import Linear, onednn_works, pack_for_inference
from vlwm.model.predictor import Context
from vlwm.model.sizes import least_training_bytes
from vlwm.planning.graphs.cuda import CudaGraphs
from vlwm.runtime import distributed
from vlwm.runtime.devices import resolve_device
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


@pytest.mark.skipif(not DEVICE.startswith("cuda"), reason="needs VLWM_TEST_DEVICE=cuda")
@pytest.mark.parametrize("planner", ["p1", "p3", "guided"])
def test_cuda_graphs_give_the_same_plans(run_folder, tworoom, planner):
    model = vlwm.load(run_folder, f"cuda:{torch.cuda.device_count() - 1}")  # not the current one, if there are two
    plain, replayed = (vlwm.Agent(model, planner, cuda_graphs=graphs) for graphs in (False, True))
    for episode in range(3):
        images = tworoom[episode].frames[:4], tworoom[episode].frames[-4:]
        np.testing.assert_allclose(replayed.plan(*images), plain.plan(*images), atol=1e-3)


def test_all_work_stays_on_a_strict_device(tmp_path):
    NETWORKS["vit"]().save_pretrained(tmp_path / "net")
    command = [sys.executable, Path(__file__).with_name("on_pretend_device.py"), tmp_path / "net"]
    done = subprocess.run([*command, tmp_path], capture_output=True, text=True, check=False, cwd=tmp_path)
    assert done.returncode == 0, done.stderr[-4000:]


def test_a_graph_is_captured_and_replayed_on_its_tensors_device(monkeypatch):
    cuda, x = MagicMock(), torch.ones(2)
    monkeypatch.setattr(torch, "cuda", cuda)
    cache = CudaGraphs(True)
    cache.call("key", torch.neg, x)
    calls = [call[0] for call in cuda.mock_calls]
    assert cuda.mock_calls[0].args == (x.device,)
    assert (calls[1], *calls[-2:]) == ("device().__enter__", "CUDAGraph().replay", "device().__exit__")
    assert cuda.graph.call_args.kwargs["stream"] is cuda.Stream.return_value
    assert not copy.deepcopy(cache).graphs


@pytest.mark.parametrize("mask_shape", [None, (3, 3), (70_000, 1, 3, 3)])
def test_attention_keeps_within_cudas_rows(mask_shape, monkeypatch):
    query, key, value = torch.randn(3, 70_000, 1, 3, 8, device=DEVICE)
    mask = mask_shape and ((torch.rand(mask_shape) < 0.5) | torch.eye(3, dtype=torch.bool)).to(DEVICE)
    fused, rows = layers.F.scaled_dot_product_attention, []
    expected = fused(*(x.cpu() for x in (query, key, value)), mask_shape and mask.cpu())
    monkeypatch.setattr(layers.F, "scaled_dot_product_attention", lambda *a: rows.append(len(a[0])) or fused(*a))
    torch.testing.assert_close(layers.attend(query, key, value, mask, 0.0).cpu(), expected)
    assert max(rows) <= 65_535


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", ["vit", "conv"])
def test_the_memory_guard_is_close_below_what_a_frame_keeps(name, dtype):
    config = presets.paper().updated(encoder=name).model
    encoder = encoder_class(config)(config)

    def kept(frames):
        saved = {}
        hooks = torch.autograd.graph.saved_tensors_hooks(
            lambda x: saved.setdefault(x.untyped_storage().data_ptr(), x), lambda x: x
        )
        with hooks, torch.autocast("cpu", dtype, enabled=dtype != torch.float32):
            encoder(torch.zeros(frames, 224, 224, 3, dtype=torch.uint8))
        return sum(x.untyped_storage().nbytes() for x in saved.values())

    estimate = encoder.least_activations(config, 1, torch.device("cuda"), dtype)
    # In bfloat16 a CPU also keeps the attention's weights, which a GPU does not.
    assert (0.85 if dtype == torch.float32 else 0.7) < estimate / (kept(3) - kept(2)) < 1.01


def test_the_memory_guard_knows_the_device_and_the_precision():
    def gigabytes(device, dtype):
        return least_training_bytes(presets.gpu(), torch.device(device), dtype, 1) / 1e9

    assert 22 < gigabytes("mps", torch.float32) == gigabytes("cuda", torch.float32) < 26
    assert gigabytes("cpu", torch.float32) < gigabytes("cuda", torch.bfloat16) < 16


def test_ranks_keep_off_apples_gpu(monkeypatch):
    apple = {"current_accelerator": torch.device("mps"), "device_count": 1, "current_device_index": 0}
    for name, answer in apple.items():
        monkeypatch.setattr(torch.accelerator, name, lambda answer=answer, **_: answer)
    assert resolve_device("auto").type == "mps"
    monkeypatch.setattr(distributed, "ranks", lambda: 2)
    assert resolve_device("auto").type == "cpu"
    with pytest.raises(vlwm.VlwmError, match="several ranks"):
        resolve_device("mps")


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64") or sys.platform == "darwin", reason="needs oneDNN")
def test_torchs_private_onednn_operators_still_work():
    layer, x = Linear(16, 24).requires_grad_(False), torch.randn(3, 5, 16)
    expected = layer(x), layer(x, (8, 24), gelu=True)
    pack_for_inference(layer)
    torch.testing.assert_close((layer(x), layer(x, (8, 24), gelu=True)), expected)
    assert layer._packed.keys() == {None, (8, 24)}


@pytest.mark.parametrize("broken", [MagicMock(side_effect=AttributeError), lambda x, *_: x + 1])
def test_without_working_onednn_operators_layers_stay_plain(broken, monkeypatch, request):
    monkeypatch.setattr(torch.ops.mkldnn, "_linear_pointwise", broken, raising=False)
    onednn_works.cache_clear()
    request.addfinalizer(onednn_works.cache_clear)
    layer, x = Linear(16, 24).requires_grad_(False), torch.randn(3, 16)
    pack_for_inference(layer)
    torch.testing.assert_close(layer(x), x @ layer.weight.T + layer.bias)

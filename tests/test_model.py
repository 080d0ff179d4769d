import numpy as np
import pytest
import torch
from conftest import untrained
from hypothesis import given
from hypothesis import strategies as st

from vlwm import VlwmError
from vlwm.config import presets
from vlwm.model.layers import attend, causal_mask
from vlwm.model.predictor import Context
from vlwm.model.world_model import WorldModel
from vlwm.runtime.images import resize

METHODS = ["vlwm", "lewm"]


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


def plain_rollout(model, latents, past, blocks, chunks):
    """Eq. 7 by whole forward passes, with nothing shared or skipped."""
    history, start = model.config.model.history, latents.shape[1]
    for chunk in blocks.split(list(chunks), 1):
        if model.config.model.method == "vlwm":
            predicted = model.predictor(latents[:, -history:], chunk)
        else:
            past = torch.cat([past, chunk], 1)
            predicted = model.predictor(latents[:, -history:], past[:, -history:])[:, -1:]
        latents = torch.cat([latents, predicted], 1)
    return latents[:, start:]


def test_lewm_at_paper_size_has_the_published_parameter_count():
    model = WorldModel(presets.paper().updated(method="lewm"), action_dim=2)
    assert count(model) == 18_034_478
    assert count(model.encoder) - count(model.encoder.projector) == 5_501_376
    assert count(model.predictor.action_in) == 156_206


def test_paper_preset_is_appendix_c():
    expected = {
        "encoder": "vit", "image_size": 224, "latent_dim": 192, "frameskip": 5, "history": 3, "max_jump": 5,
        "width": 192, "depth": 6, "heads": 16, "head_dim": 64, "mlp_dim": 2048, "dropout": 0.1,
        "residual": False, "learning_rate": 5e-5, "weight_decay": 1e-3, "batch_size": 128, "clip_norm": 1.0,
        "muon": False, "steps": 0, "epochs": 10, "schedule_stretch": 10, "seed": 3072, "curriculum": True,
        "sigreg_weight": 0.09, "sigreg_directions": 1024, "candidates": 300, "iterations": 30, "elites": 30,
        "horizon": 5, "replan_every": 0,
    }  # fmt: skip
    settings = presets.paper().flat()
    assert {name: settings[name] for name in expected} == expected
    assert settings["validation_share"] + settings["test_share"] == pytest.approx(0.1)


@pytest.mark.parametrize("method", METHODS)
@given(kept=st.integers(1, 11))
def test_later_actions_cannot_change_earlier_predictions(method, kept):
    model = untrained(method=method)
    latents, actions = torch.randn(3, 1, 8), torch.randn(3, 60, 2)
    changed = torch.cat([actions[:, : 5 * kept], torch.randn(3, 60 - 5 * kept, 2)], 1)
    before, after = model.predict(latents, actions), model.predict(latents, changed)
    torch.testing.assert_close(before[:, :kept], after[:, :kept])
    assert not torch.allclose(before[:, kept], after[:, kept], atol=1e-5)


@pytest.mark.parametrize("method", METHODS)
@given(
    chunks=st.lists(st.integers(1, 5), min_size=1, max_size=4),
    given_frames=st.integers(1, 4),
    history=st.integers(1, 4),
    residual=st.booleans(),
)
def test_fast_and_plain_rollouts_agree(method, chunks, given_frames, history, residual):
    model = untrained(method=method, history=history, residual=residual, projector_dim=16)
    chunks = tuple(chunks) if method == "vlwm" else (1,) * sum(chunks)
    latents, past = torch.randn(2, given_frames, 8), torch.randn(2, given_frames - 1, 10)
    candidates = torch.randn(2, 3, sum(chunks), 10)
    plain = torch.stack([plain_rollout(model, latents, past, candidates[:, n], chunks) for n in range(3)], 1)
    context = Context(latents, past)
    torch.testing.assert_close(model.predictor.rollout(context, chunks)(candidates), plain, atol=1e-4, rtol=1e-3)
    last = model.predictor.rollout(context, chunks, last_only=True)(candidates)
    torch.testing.assert_close(last, plain[:, :, -1:], atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("length", [1, 2, 3])
def test_masked_history_in_training_is_a_short_history_in_planning(length):
    predictor = untrained().predictor
    latents, blocks = torch.randn(4, 3, 8), torch.randn(4, 5, 10)
    masked = predictor(latents, blocks, torch.full((4,), length))
    torch.testing.assert_close(masked, predictor(latents[:, -length:], blocks))


@pytest.mark.parametrize("causal", [False, True])
def test_attention_in_bfloat16_matches_float32(causal):
    query, key, value = torch.randn(6, 2, 5, 8), torch.randn(6, 2, 7, 8), torch.randn(6, 2, 7, 8)
    mask = causal_mask(5, 2, query.device) if causal else None
    narrow = attend(query.bfloat16(), key.bfloat16(), value.bfloat16(), mask, 0.0)
    torch.testing.assert_close(narrow.float(), attend(query, key, value, mask, 0.0), atol=0.04, rtol=0)


def test_encode_takes_any_size_leading_axes_and_array_kind(model, tworoom):
    frames = tworoom[0].frames[:6]
    latents = model.encode(frames)
    assert latents.shape == (6, 8)
    torch.testing.assert_close(model.encode(frames.reshape(2, 3, 32, 32, 3)), latents.view(2, 3, 8))
    torch.testing.assert_close(model.encode(torch.from_numpy(frames[0])), latents[0])
    torch.testing.assert_close(model.encode(frames.repeat(2, 1).repeat(3, 2)), latents, atol=0.02, rtol=0)
    torch.testing.assert_close(model.encode(frames[::-1]), latents.flip(0))


@pytest.mark.parametrize("frames", [np.zeros((8, 8, 3), np.float32), np.zeros((3, 8, 8), np.uint8)])
def test_encode_refuses_other_layouts(model, frames):
    with pytest.raises(VlwmError, match="uint8 of shape"):
        model.encode(frames)


def test_predict_names_what_is_wrong():
    with pytest.raises(VlwmError, match=r"K \* 5"):
        untrained().predict(torch.zeros(1, 1, 8), torch.zeros(1, 7, 2))
    with pytest.raises(VlwmError, match="past_actions"):
        untrained(method="lewm").predict(torch.zeros(1, 2, 8), torch.zeros(1, 5, 2))


def test_vit_in_chunks_and_with_recomputation_has_the_same_gradients():
    encoder = untrained(encoder="vit", image_size=28).encoder.requires_grad_()
    frames = torch.randint(256, (7, 28, 28, 3), dtype=torch.uint8)
    whole = torch.autograd.grad(encoder(frames).square().sum(), list(encoder.parameters()))
    encoder.TOKENS_IN_CACHE, encoder.FRAMES_IN_MEMORY = 10, 2
    chunked = torch.autograd.grad(encoder(frames).square().sum(), list(encoder.parameters()))
    torch.testing.assert_close(chunked, whole, atol=1e-3, rtol=1e-3)


@given(st.integers(2, 40), st.integers(2, 40), st.integers(1, 50))
def test_resize_is_the_area_average(height, width, size):
    frames = torch.randint(256, (2, height, width, 3), dtype=torch.uint8)
    fine = frames.float().repeat_interleave(size, 1).unflatten(1, (size, height)).mean(2)
    exact = fine.repeat_interleave(size, 2).unflatten(2, (size, width)).mean(3)
    assert (resize(frames, size) - exact).abs().max() <= 0.501

import pytest
import torch
from conftest import untrained
from hypothesis import given
from hypothesis import strategies as st

from vlwm.config import presets
from vlwm.model.encoders.directions import predictable_directions
from vlwm.training.optimiser import Muon, learning_rate
from vlwm.training.prediction import curriculum_stage, jump_errors
from vlwm.training.sigreg import effective_rank, sigreg


def test_sigreg_check_values():
    assert sigreg(torch.zeros(128, 4, 192), 1024).item() == pytest.approx(51.462, abs=1e-3)
    assert sigreg(torch.randn(128, 16, 192), 256).item() == pytest.approx(1.052, abs=0.04)


def test_effective_rank_counts_directions():
    assert effective_rank(torch.randn(4000, 3) @ torch.eye(3, 8)) == pytest.approx(3, abs=0.05)
    assert effective_rank(torch.ones(10, 8)) == 0


@pytest.mark.parametrize(("update", "stage"), [(1, 1), (20, 1), (21, 2), (40, 2), (80, 4), (81, 5), (100, 5)])
def test_curriculum_boundaries(update, stage):
    assert curriculum_stage(update, 100, 5) == stage


@given(st.integers(1, 8), st.integers(1, 50))
def test_curriculum_stages_are_equally_long(max_jump, length):
    stages = [curriculum_stage(u, max_jump * length, max_jump) for u in range(1, max_jump * length + 1)]
    assert stages == sorted(list(range(1, max_jump + 1)) * length)


@given(st.integers(1, 5))
def test_all_horizon_loss_is_the_mean_over_sampled_k(longest):
    predictor = untrained(history=1).predictor
    latents, blocks = torch.randn(4, 8, 8), torch.randn(4, 7, 10)
    one_pass = jump_errors(predictor, latents, latents, blocks, torch.ones(4, 8, dtype=bool), longest).mean()
    # Eq. 3 as written: one pass for each start and k, reading only the last token.
    separate = [
        (predictor(latents[:, t : t + 1], blocks[:, t : t + k])[:, -1] - latents[:, t + k]).square().mean()
        for k in range(1, longest + 1)
        for t in range(8 - longest)
    ]
    torch.testing.assert_close(one_pass, torch.stack(separate).mean())


def test_padding_does_not_enter_the_loss():
    predictor = untrained(history=1).predictor
    latents, blocks = torch.randn(4, 8, 8), torch.randn(4, 7, 10)
    real = torch.arange(8) < torch.tensor([8, 8, 3, 5])[:, None]
    spoiled = torch.where(real[..., None], latents, 100)
    torch.testing.assert_close(
        jump_errors(predictor, latents, latents, blocks, real, 5),
        jump_errors(predictor, spoiled, spoiled, blocks, real, 5),
    )


def test_paper_schedule_warms_up_for_an_epoch_and_stops_near_its_peak():
    rates = [learning_rate(u, 1000, presets.paper().optim) / 5e-5 for u in (50, 100, 1000)]
    assert rates == pytest.approx([0.5, 1, 0.98], abs=2e-3)


def test_predictable_directions_keep_what_actions_move_and_drop_flicker():
    position, actions = 10 * torch.randn(5000, 1), torch.randn(5000, 2)
    before = torch.cat([position, 30 * torch.randn(5000, 1)], 1)
    after = torch.cat([position + 5 * actions[:, :1], 30 * torch.randn(5000, 1)], 1)
    latents = before @ predictable_directions(before, actions, after, 3)
    assert torch.corrcoef(torch.stack([latents[:, 0], position[:, 0]]))[0, 1].abs() > 0.999
    assert latents.std(0).tolist() == pytest.approx([1, 0, 0], abs=0.02)


def test_muon_takes_the_steps_of_torchs_own():
    start = [torch.randn(shape) for shape in [(64, 96), (96, 64), (64, 96)]]
    ours, theirs = ([weight.clone().requires_grad_() for weight in start] for _ in range(2))
    optimisers = Muon(ours, 0.1, torch.float32), torch.optim.Muon(theirs, adjust_lr_fn="match_rms_adamw")
    for group in (group for optimiser in optimisers for group in optimiser.param_groups):
        group["lr"] = 0.1
    for _ in range(3):
        for mine, other in zip(ours, theirs, strict=True):
            mine.grad = other.grad = torch.randn_like(mine)
        for optimiser in optimisers:
            optimiser.step()
    torch.testing.assert_close(ours, theirs, atol=0.01, rtol=0)

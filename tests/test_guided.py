import numpy as np
import pytest
import torch
from conftest import untrained

import vlwm
from vlwm import Agent, VlwmError, checkpoint
from vlwm.model.guide import Proposals
from vlwm.report.statistics import rate
from vlwm.training.guidance import distance_loss, prior_loss


def minimise(loss, *parameters):
    optimiser = torch.optim.Adam(parameters, 0.05)
    for _ in range(300):
        optimiser.zero_grad()
        loss().backward()
        optimiser.step()


def misses(proposals, recorded):
    return (proposals.actions - recorded[:, None]).abs().mean(-1)


def test_modes_part_ways_instead_of_averaging():
    recorded = torch.tensor([-1.0, 1, 1, 1]).view(4, 1, 1)
    modes, logits = torch.tensor([-0.1, 0.1], requires_grad=True), torch.zeros(2, requires_grad=True)

    def loss():
        proposals = Proposals(logits.expand(4, 2), modes.view(2, 1, 1).expand(4, 2, 1, 1), torch.ones(4, 2, 1))
        return prior_loss(proposals, misses(proposals, recorded), torch.ones(4), sharing=0.02)

    minimise(loss, modes, logits)
    assert modes.tolist() == pytest.approx([-1, 1], abs=0.05)
    assert logits.softmax(0).tolist() == pytest.approx([0.25, 0.75], abs=0.02)


def test_actions_after_the_goal_do_not_count():
    proposals = Proposals(torch.randn(2, 3), torch.randn(2, 3, 3, 4), torch.ones(2, 3, 3))
    recorded, gaps = torch.randn(2, 3, 4), torch.tensor([1.0, 2.0])
    spoiled = recorded.clone()
    spoiled[0, 1:] = spoiled[1, 2:] = 50
    spoiled_loss, loss = (prior_loss(proposals, misses(proposals, x), gaps, 0.1) for x in (spoiled, recorded))
    assert spoiled_loss == loss


def test_the_distance_follows_the_quicker_episodes():
    estimate = torch.tensor(8.0, requires_grad=True)
    minimise(lambda: distance_loss(estimate, torch.tensor([2.0, 14.0])), estimate)
    assert 2 < estimate < 4


@pytest.mark.parametrize(("left", "hurry", "due"), [(0, True, 12), (22, True, 5), (22, False, 12), (-3, True, 12)])
def test_deadlines_fit_the_budget(model, left, hurry, due):
    planner, latents = Agent(model, hurry=hurry).planner, torch.zeros(1, model.config.model.latent_dim)
    planner.guide.blocks_to_goal = lambda latents, goals: torch.full(latents.shape[:-1], 10.0)
    assert planner.deadlines(latents, latents, torch.tensor(left)).item() == due


def test_a_trial_does_not_depend_on_its_batch(model, tworoom):
    frames, goals = tworoom[0].frames[:5], tworoom[1].frames[:5]
    together = Agent(model, precision="float32").plan(frames, goals)
    np.testing.assert_allclose(Agent(model, precision="float32").plan(frames[3], goals[3]), together[3], atol=1e-4)


def test_a_model_without_a_guide_falls_back_to_p1():
    model = untrained(guide_ratio=0.0)
    assert Agent(model).planner.label == "p1-k5"
    with pytest.raises(VlwmError, match="no guide"):
        Agent(model, "guided")


def test_another_planners_setting_is_refused_not_ignored(run_folder, tmp_path):
    with pytest.raises(VlwmError, match="guided has no setting horizon"):
        vlwm.evaluate(run_folder, horizon=10, out=tmp_path)


@pytest.mark.parametrize(("name", "trials", "floor"), [("tworoom", 60, 0.85), ("pusht", 60, 0.7), ("cube", 20, 0.6)])
def test_bundled_models_are_small_and_reach_far_goals(tmp_path, name, trials, floor):
    if name == "cube":
        pytest.importorskip("ogbench")
    assert sum(path.stat().st_size for path in checkpoint.locate(name).iterdir()) <= 5_000_000
    outcomes = vlwm.evaluate(name, offsets=[75], trials=trials, unsolved=True, controls=False, out=tmp_path)
    assert {outcome.planner for outcome in outcomes} == {"guided"}
    assert rate(outcomes).share >= floor


@pytest.mark.parametrize(("name", "file"), [("tworoom", "tworoom"), ("pusht", "pusht"), ("cube", "cube_224")])
def test_bundled_models_see_reference_frames_as_their_own(reference_files, name, file):
    if name == "cube":
        pytest.importorskip("ogbench")
    model, data = vlwm.load(name), vlwm.open_dataset(reference_files / f"{file}.h5")
    rows = np.arange(0, len(data.actions), 7)
    theirs, ours = model.encode(data.frames(rows)), model.encode(data.draw(rows, 64))
    assert (theirs - ours).norm(dim=1).median() < 0.25 * (ours - ours.mean(0)).norm(dim=1).median()


def test_probes_read_the_block_angle_from_the_bundled_model(tmp_path):
    data = vlwm.collect("pusht", tmp_path / "a.h5", episodes=30, seed=77, frames="none")
    scores = {row.quantity: row for row in vlwm.probe("pusht", data, frames=2000)}
    assert scores["block angle"].pearson_r > 0.98
    assert scores["pusher position"].mse < 0.01
    (clock,) = vlwm.probe("pusht", data, columns=["step_idx"], frames=2000)
    assert clock.mse > 0.3
    with pytest.raises(VlwmError, match="no column 'speed'"):
        vlwm.probe("pusht", data, columns=["speed"])

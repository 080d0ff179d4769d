import numpy as np
import pytest
import torch
from conftest import untrained
from hypothesis import given
from hypothesis import strategies as st

import vlwm
from vlwm import Agent, VlwmError, checkpoint
from vlwm.model.world_model import even_chunks
from vlwm.planning import planner
from vlwm.planning.agent import PLANNERS
from vlwm.planning.schedules import sample_chunks
from vlwm.planning.solvers import get_solver


@pytest.fixture
def images(tworoom):
    return tworoom[0].frames[:4], tworoom[1].frames[:4]


@given(st.integers(1, 40), st.integers(1, 8), st.floats(0, 100), st.integers(0, 99))
def test_schedules_sum_to_the_horizon(horizon, longest, bias, seed):
    drawn = sample_chunks(horizon, longest, bias, np.random.default_rng(seed))
    for chunks in (drawn, even_chunks(horizon, longest)):
        assert sum(chunks) == horizon
        assert 1 <= min(chunks) <= max(chunks) <= longest


def test_p2_is_uniform_and_p3_goes_from_long_to_short():
    rng = np.random.default_rng(0)
    p2, p3 = ([sample_chunks(20, 5, bias, rng) for _ in range(3000)] for bias in (0, 1))
    first_p2, first_p3 = (np.bincount([chunks[0] for chunks in p])[1:] / 3000 for p in (p2, p3))
    softmax = np.exp(np.arange(1, 6)) / np.exp(np.arange(1, 6)).sum()
    np.testing.assert_allclose(first_p2, 0.2, atol=0.03)
    np.testing.assert_allclose(first_p3, softmax, atol=0.03)
    assert np.mean([chunks[-2] for chunks in p3]) < 2.5


@pytest.mark.parametrize("bounded", [False, True])
@pytest.mark.parametrize("name", ["cem", "mppi", "gradient"])
def test_solvers_solve_quadratics(name, bounded):
    optimum = torch.randn(3, 5, 2)
    bounds = (
        (torch.tensor([-0.5, 0.0]), torch.tensor([0.2, 3.0]))
        if bounded
        else (-torch.tensor(torch.inf), torch.tensor(torch.inf))
    )

    def cost(plans):
        return (plans - optimum[:, None]).square().sum((2, 3))

    found = get_solver(name, elites=30)(cost, torch.zeros(3, 5, 2), torch.randn(30, 300, 5, 2), bounds)
    torch.testing.assert_close(found, optimum.clamp(*bounds), atol=0.05 if name == "cem" else 0.25, rtol=0)


@pytest.mark.parametrize("name", PLANNERS)
def test_a_reloaded_model_gives_the_same_plan(model, images, tmp_path, name):
    checkpoint.save(model, tmp_path)
    settings = {"caution": 0.0} if name == "guided" else {}  # so that its samples, and the seed, matter
    plan = Agent(model, name, seed=1, **settings).plan(*images)
    np.testing.assert_array_equal(Agent(vlwm.load(tmp_path), name, seed=1, **settings).plan(*images), plan)
    assert not np.array_equal(Agent(model, name, seed=2, **settings).plan(*images), plan)


@pytest.mark.parametrize("name", PLANNERS)
def test_chunking_for_memory_does_not_change_plans(model, images, monkeypatch, name):
    whole = Agent(model, name, precision="float32").plan(*images)
    monkeypatch.setitem(planner._FLOATS_PER_PASS, "cpu", 1000)
    np.testing.assert_allclose(Agent(model, name, precision="float32").plan(*images), whole, atol=1e-3)


def test_agent_needs_a_frame_only_to_plan(model, images):
    frame, goal = images[0][0], images[1][0]
    agent, planned = Agent(model, "p3", replan_every=2), []
    for step in range(25):
        if agent.needs_frame:
            planned.append(step)
        action = agent.act(frame if agent.needs_frame else None, goal)
        assert action.shape == (2,)
        assert np.abs(action).max() <= 1
    assert planned == [0, 10, 20]
    agent.reset()
    with pytest.raises(VlwmError, match="needs a frame"):
        agent.act(None, goal)


def test_a_new_goal_is_planned_for_at_once(model, images):
    frame, goal = images[0][0], images[1][0].copy()
    agent = Agent(model, "p1")
    agent.act(frame, goal)
    goal[:] = images[0][3]
    np.testing.assert_array_equal(agent.act(frame, goal), Agent(model, "p1").act(frame, goal))


@pytest.mark.parametrize("method", ["vlwm", "lewm"])
@given(horizon=st.integers(1, 12), history=st.integers(1, 4), low=st.floats(-9, 5), span=st.floats(0, 9))
def test_plans_stay_within_lopsided_bounds(method, horizon, history, low, span):
    model = untrained(method=method, history=history)
    recorded = np.array([[low, 0], [low + span, 1], [low, 1]], np.float32)
    model.fit_actions(recorded)
    frames = np.random.default_rng(0).integers(256, size=(2, 16, 16, 3), dtype=np.uint8)
    plan = Agent(model, "p2", horizon=horizon).plan(*frames)
    assert plan.shape == (5 * horizon, 2)
    assert ((recorded.min(0) <= plan) & (plan <= recorded.max(0))).all()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"planner": "p4"}, "Unknown planner"),
        ({"planner": "p1", "chunk": 6}, "jumps at most 5"),
        ({"planner": "p1", "elites": 1}, "elites is 1"),
        ({"planner": "p1", "elites": 99}, "elites is 99"),
        ({"planner": "p1", "candidates": 100_000, "iterations": 10_000}, "over the limit"),
        ({"speed": 1}, "Unknown setting: speed"),
    ],
)
def test_impossible_settings_are_named(model, arguments, cause):
    with pytest.raises(VlwmError, match=cause):
        Agent(model, **arguments)

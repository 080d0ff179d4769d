import copy
import inspect
import pickle
import runpy
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch

import vlwm
from vlwm import Agent, VlwmError
from vlwm.cli import main
from vlwm.config import keywords
from vlwm.training.recipe import configured

ROOT = Path(__file__).parent.parent


@pytest.fixture
def images(tworoom):
    return tworoom[0].frames[0], tworoom[1].frames[-1]


def example(name):
    assert len((ROOT / "examples" / name).read_text().splitlines()) < 40
    return runpy.run_path(str(ROOT / "examples" / name))


def test_the_custom_cost_changes_the_plan():
    effort = example("custom_cost.py")["effort"]
    assert effort(100) < 0.8 * effort(0)


def test_the_custom_encoder_trains_loads_and_plans(tmp_path):
    assert len(example("custom_encoder.py")["main"](tmp_path, "smoke", episodes=30, steps=5)) == 50
    assert type(vlwm.load(tmp_path).encoder).__name__ == "SoftArgmax"


@pytest.mark.parametrize("planner", ["p1", "guided"])
@pytest.mark.parametrize("solver", ["cem", "mppi", "gradient"])
def test_every_solver_lowers_a_cost_of_the_users(model, images, planner, solver):
    def rightward(latents, goals, actions):
        return -50 * actions[..., 0].mean(-1)

    more = {"rounds": 4, "caution": 0.0} if planner == "guided" else {"iterations": 6, "horizon": 1}
    plans = [
        Agent(model, planner, solver=solver, cost=cost, **more).plan(*images)
        for cost in (rightward, lambda *given: -rightward(*given))
    ]
    assert plans[0][:, 0].mean() > plans[1][:, 0].mean() + 0.5


def test_only_cem_needs_as_many_candidates_as_elites(model):
    assert Agent(model, "p1", solver="gradient", candidates=2).planner.label == "p1-k5-solver=gradient-candidates=2"


def test_a_solver_of_the_users_decides_the_plan(model, images):
    plan = Agent(model, "p1", solver=lambda objective, start, noise, bounds: start).plan(*images)
    np.testing.assert_allclose(plan, model.action_mean.expand(25, -1), atol=1e-6)
    with pytest.raises(VlwmError, match=r"shape \(B, N\)"):
        Agent(model, cost=lambda latents, goals, actions: latents).plan(*images)


def test_a_solve_is_a_pure_function_that_exports(model, images):
    class Solve(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = copy.deepcopy(model)
            self.planner = type(planner)(self.model, vlwm.planning.planner.Search("guided", model.config))

        def forward(self, *inputs):
            return self.planner.solve(*inputs)

    planner, (latent, goal) = Agent(model, precision="float32").planner, model.encode(np.stack(images))[:, None]
    exported = torch.export.export(Solve(), (latent, goal, torch.randn(1, 16, 15, 2), torch.tensor(50.0))).module()
    other = goal, latent, torch.randn(1, 16, 15, 2), torch.tensor(5.0)
    torch.testing.assert_close(exported(*other), planner.solve(*other), atol=1e-4, rtol=0)


def test_the_stub_of_keywords_is_current_and_no_public_function_takes_any():
    script = runpy.run_path(str(ROOT / "recipes" / "keywords.py"))
    assert script["STUB"].read_text() == script["stub"](), "run python recipes/keywords.py"
    for public in (getattr(vlwm, name) for name in vlwm.__all__):
        if inspect.isfunction(public) or public is Agent:
            for parameter in inspect.signature(public).parameters.values():
                assert parameter.annotation is not Any
                assert parameter.kind != parameter.VAR_KEYWORD or parameter.annotation.__args__[0] in keywords.SECTIONS


def test_a_loaded_model_serves_wherever_a_name_does(model, run_folder, tworoom, images, tmp_path):
    small = {"offsets": [25], "trials": 3, "controls": False}
    assert vlwm.evaluate(model, tworoom, out=tmp_path / "a", **small) == vlwm.evaluate(
        run_folder, out=tmp_path / "b", **small
    )
    assert vlwm.probe(model, tworoom, frames=40) == vlwm.probe(run_folder, frames=40)
    assert vlwm.inspect(model) == vlwm.inspect(run_folder)
    np.testing.assert_array_equal(Agent(run_folder).plan(*images), Agent(model).plan(*images))


@pytest.mark.parametrize("planner", ["p3", "guided"])
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda agent: pickle.loads(pickle.dumps(agent))])
def test_a_copy_of_an_agent_goes_on_as_it_would(model, images, planner, duplicate):
    agent = Agent(model, planner)
    agent.act(*images)
    twin = duplicate(agent)
    np.testing.assert_array_equal(*([one.act(*images) for _ in range(30)] for one in (agent, twin)))


def test_a_flickering_goal_is_the_same_goal(model, images):
    (frame, goal), steady, live, rng = images, Agent(model, "p1"), Agent(model, "p1"), np.random.default_rng(0)
    for step in range(30):
        flickering = (goal + rng.integers(-1, 2, goal.shape) * (step > 0)).clip(0, 255).astype(np.uint8)
        np.testing.assert_array_equal(live.act(frame, flickering), steady.act(frame, goal))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda model, frame: Agent(3), "Give a model"),
        (lambda model, frame: Agent(model, ["p1"]), "Unknown planner"),
        (lambda model, frame: Agent(model, seed="a"), "seed is 'a'"),
        (lambda model, frame: Agent(model, solver=3), "Unknown solver"),
        (lambda model, frame: Agent(model, cost="near"), "Unknown cost"),
        (lambda model, frame: Agent(model, "p3", chunk=2), "no setting chunk"),
        (lambda model, frame: Agent(model, "p1", bias=2.0), "no setting bias"),
        (lambda model, frame: Agent(model, "p1", solver="mppi", elites=3), "no setting elites"),
        (lambda model, frame: Agent(model, max_step=[1, 2, 3]), "max_step has 3 numbers"),
        (lambda model, frame: Agent(model, low=5), "leave action 0 no value"),
        (lambda model, frame: Agent(model).reset("long"), "budget is 'long'"),
        (lambda model, frame: Agent(model).act(frame, None), "array of numbers"),
        (lambda model, frame: Agent(model).act("now.png", frame), "array of numbers"),
        (lambda model, frame: Agent(model).act(frame / 255, frame), "must be uint8"),
        (lambda model, frame: Agent(model).act(frame[:24], frame), "times as wide as high"),
        (lambda model, frame: Agent(model).plan(frame, frame, steps=0), "steps is 0"),
    ],
)
def test_wrong_arguments_are_named(model, images, call, cause):
    with pytest.raises(VlwmError, match=cause):
        call(model, images[0])


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"target": "ema"}, "target has no effect .* frozen"),
        ({"sigreg_weight": 0.5}, "sigreg_weight has no effect"),
        ({"steps": 5, "epochs": 2}, "epochs has no effect"),
        ({"encoder": "conv", "ema_decay": 0.5}, "without --target ema"),
        ({"encoder": "conv", "slots": 3}, "on the conv encoder"),
        ({"encoder": "conv", "perception_steps": 3}, "on the conv encoder"),
        ({"method": "lewm", "curriculum": False}, "predicts one step"),
        ({"guide_ratio": 0, "modes": 2}, "--guide-ratio 0"),
        ({"history": 3, "segment_frames": 7}, "need 8"),
    ],
)
def test_a_setting_that_would_be_ignored_is_refused(settings, cause):
    with pytest.raises(VlwmError, match=cause):
        configured("cpu", settings)


def test_settings_that_depend_on_others_follow_them():
    assert configured("cpu", {"epochs": 2}).optim.steps == 0
    assert configured("cpu", {"history": 3}).data.segment_frames == 8


def test_no_output_replaces_or_spoils_the_users_files(run_folder, tworoom, tmp_path, monkeypatch, capsys):
    data = tmp_path / "episodes"
    data.mkdir()
    for i in range(len(tworoom)):
        np.savez(data / f"{i}.npz", frames=tworoom[i].frames, actions=tworoom[i].actions)
    before = {path: path.read_bytes() for path in data.iterdir()}
    monkeypatch.chdir(tmp_path)
    for command, cause in {
        f"report {run_folder} --out {data}/0.npz": "is no report",
        f"report {run_folder} --out .": "is a folder",
        f"train {data} --preset smoke --out {data}": "part of the dataset",
        f"imagine {run_folder} --data {data} --out {data}": "part of the dataset",
        f"drift {run_folder} --data {data} --out {data}/results": "part of the dataset",
    }.items():
        assert main(command.split()) == 1
        assert cause in capsys.readouterr().err
    assert {path: path.read_bytes() for path in data.iterdir()} == before


def test_a_tilde_is_the_home_folder(run_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    vlwm.collect("tworoom", "~/a.h5", episodes=12, image_size=16)
    vlwm.train("~/a.h5", "~/run", "smoke", steps=2)
    vlwm.load(vlwm.save("~/run", "~/copy"))
    vlwm.write_report("~/run", out="~/page.html", export="~/export")
    assert [path.name for path in tmp_path.iterdir()] == ["home"]


def test_analyses_can_use_validation_episodes(run_folder):
    test, validation = (vlwm.drift(run_folder, steps=10, split=split)[0].errors for split in ("test", "validation"))
    assert not np.array_equal(test, validation)

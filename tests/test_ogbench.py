import json
import os
import subprocess
import sys
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

for module in ("mujoco", "ogbench"):
    pytest.importorskip(module, reason='needs pip install "vlwm[cube]"')

from conftest import untrained  # noqa: E402

import vlwm  # noqa: E402
from vlwm.cli import main  # noqa: E402
from vlwm.config import TrialConfig  # noqa: E402
from vlwm.datasets.collection import demonstrate  # noqa: E402
from vlwm.evaluation.official import trial_seed  # noqa: E402
from vlwm.model.world_model import Provenance  # noqa: E402
from vlwm.report.tables import make_tables  # noqa: E402
from vlwm.tasks import get_task, opengl  # noqa: E402
from vlwm.tasks.cube import official  # noqa: E402

TASKS = {"cube": ("Cube", 200), "cube-double": ("CubeDouble", 500), "scene": ("Scene", 750)}


@pytest.fixture(scope="module", params=TASKS)
def task(request):
    return get_task(request.param).in_look("ogbench")


@pytest.fixture(scope="module")
def episode(task):
    return demonstrate(task.demonstrator(policy="play"), [0], 0)[0]


@pytest.fixture
def brief(monkeypatch):
    """The scene, with so few steps that its slow renderer hardly runs."""
    env = official.environment(get_task("scene").layout, False)
    monkeypatch.setattr(env, "step_limit", 7)
    monkeypatch.setattr(env, "render", lambda: np.full((64, 64, 3), round(1000 * env.data.time) % 256, np.uint8))
    return env


def model_of(task):
    model = untrained(action_dim=5)
    model.provenance = Provenance(task=task, look="ogbench")
    return model


def test_our_physics_retraces_play_in_ogbenchs_environment(task, episode):
    assert episode.states.shape == (1001, task.state_dim)
    stepped = task.restore(episode.states[:-1]).step(episode.actions, np.ones(1000, bool))
    errors = np.abs(stepped - episode.states[1:])[:, np.r_[task.layout.qpos, task.layout.buttons]].max(1)
    assert np.median(errors) < 1e-7
    assert errors.max() < 1e-3
    for name, values in task.quantities(episode.states).items():
        assert np.ptp(values, axis=0).max() > 0.1, f"the play never changes the {name}"


def test_our_frames_match_ogbenchs(task, episode):
    env = official.environment(task.layout, True)
    official.start(task.layout, np.random.default_rng([0, 0]))
    for action in episode.actions[:60]:
        state = env.step(action)[0]
    expected = env.render().astype(int)
    errors = np.abs(task.render(torch.from_numpy(state[None]), 64)[0].numpy() - expected)
    assert errors.mean() < 1.5
    assert errors[expected[..., 0] > 2 * expected[..., 2]].mean() < 6, "the red things"


def test_our_rule_and_limit_are_ogbenchs(task):
    env = official.environment(task.layout, False)
    assert env.step_limit == TASKS[task.name][1]
    goal = env.reset(0, task_id=1)[1]["goal"]
    layout, verdicts = task.layout, []
    judged = [14 + 7 * i for i in range(layout.cubes)] + list(np.r_[layout.slides])
    for index, shift in [*((i, s) for i in judged for s in (0.03, 0.05)), *((i, -1) for i in np.r_[layout.buttons])]:
        state = goal.copy()
        state[index] += shift
        env.set_state(state[layout.qpos], state[layout.qvel], *[state[layout.buttons].astype(int)] * layout.furnished)
        env.pre_step(), env.post_step()
        verdicts.append(env.terminate_episode())
        assert task.reached(state, goal) == verdicts[-1]
    assert verdicts[:2] == [True, False]


def test_gymnasium_ids_start_from_a_given_state(task, episode):
    env = gymnasium.make(f"vlwm/{TASKS[task.name][0]}-v0", image_size=64, look="ogbench")
    assert env.reset(seed=0)[1]["state"].shape == (task.state_dim,)
    frame, _ = env.reset(options={"state": episode.states[50], "goal": episode.states[51]})
    np.testing.assert_array_equal(frame, task.render(torch.from_numpy(episode.states[50:51]), 64)[0])
    assert env.step(episode.actions[50])[2]


def test_play_is_recorded_in_ogbenchs_look_and_decided_by_its_seed(task, episode, tmp_path):
    path = vlwm.collect(task.name, tmp_path / "a.h5", policy="play", episodes=1, frames="none", image_size=64)
    data = vlwm.open_dataset(path)
    assert (data.task, data.look, data.policy) == (task.name, "ogbench", "play")
    np.testing.assert_array_equal(data.simulated.states, episode.states)
    np.testing.assert_array_equal(data.frames(np.array([9])), task.render(torch.from_numpy(episode.states[9:10]), 64))


def test_bad_collections_are_refused(tmp_path):
    with pytest.raises(vlwm.VlwmError, match="leave out --pace"):
        vlwm.collect("scene", tmp_path / "a.h5", pace=2)
    with pytest.raises(vlwm.VlwmError, match="not one of OGBench's"):
        vlwm.collect("tworoom", tmp_path / "a.h5", look="ogbench")
    assert not list(tmp_path.iterdir())


def test_a_cube_out_of_sight_spoils_an_episode_unless_it_is_in_the_drawer():
    places = [(0.3, 0, 0.02), (0.3, -0.35, 0.066), (0.3, -0.35, 0.17), (0.3, 0.3, 0.02)]
    assert [official._cube_lost(np.r_[np.zeros(14), place][None]) for place in places] == [False, False, True, True]


def test_a_trial_is_what_the_registered_environment_shows(tmp_path):
    code = f"""
import gymnasium, numpy, ogbench
env = gymnasium.make("visual-cube-single-v0")
type(env.unwrapped).action_space = gymnasium.spaces.Box(-1, 1, (5,), seed=6)
frame, info = env.reset(seed=6, options={{"task_id": 2}})
numpy.save({str(tmp_path / "seen.npy")!r}, [frame, info["goal"], env.step(numpy.full(5, 0.5))[0]])
"""
    variables = {k: v for k, v in os.environ.items() if k != "PYOPENGL_PLATFORM"}
    subprocess.run(
        [sys.executable, "-c", code], env=variables | {"MUJOCO_GL": opengl.working_backend() or ""}, check=True
    )
    env = official.environment(get_task("cube").layout, False)
    goal = env.reset(6, task_id=2, render_goal=True)[1]["goal_rendered"]
    first = env.render()
    env.step(np.full(5, 0.5))
    np.testing.assert_array_equal([first, goal, env.render()], np.load(tmp_path / "seen.npy"))


trials = st.tuples(st.integers(0, 2**31), st.integers(0, 499_999), st.sampled_from(["test", "validation"]))


@given(st.sets(trials, min_size=2, max_size=8))
def test_no_two_trials_share_a_seed(chosen):
    both = {(seed, episode, split) for seed, episode, _ in chosen for split in ("test", "validation")}
    assert len({trial_seed(TrialConfig(seed=seed, split=split), episode) for seed, episode, split in both}) == len(both)


def test_episodes_are_added_to_those_saved_and_reported_by_goal(brief, tmp_path, monkeypatch, capsys):
    vlwm.save(model_of("scene"), tmp_path / "model")
    command = ["eval", str(tmp_path / "model"), "--goals", "ogbench", "--out", str(tmp_path / "out")]
    assert main([*command, "--trials", "1"]) == 0
    assert "goal 5" in capsys.readouterr().out
    first = (tmp_path / "out/outcomes.jsonl").read_text()
    rows = [json.loads(line) for line in first.splitlines()]
    assert [(row["planner"], row["goal"]) for row in rows] == [
        (name, goal) for name in ("guided", "random", "nothing") for goal in range(1, 6)
    ]
    drawn, render = [], brief.render
    monkeypatch.setattr(brief, "render", lambda: drawn.append(0) or render())
    outcomes = vlwm.evaluate(tmp_path / "model", goals="ogbench", trials=2, controls=False, out=tmp_path / "out")
    assert len(drawn) == 5 * 3, "a goal and two plans for each new episode"
    assert (tmp_path / "out/outcomes.jsonl").read_text().startswith(first)
    (table,) = make_tables([replace(o, success=o.goal == 2) for o in outcomes])
    rates = {table.columns[column]: (rate.hits, rate.count) for column, rate in table.success["vlwm guided"].items()}
    assert (rates["goal 1"], rates["goal 2"], rates["all"]) == ((0, 2), (2, 2), (2, 10))
    page = vlwm.write_report(tmp_path / "out").read_text()
    assert "Gain over random" in page
    assert "goal 3: missed in 7 steps" in page


def test_success_is_the_environments_verdict(brief, tmp_path, monkeypatch):
    step = brief.step
    monkeypatch.setattr(brief, "step", lambda a: (*step(a)[:-1], {"success": brief.cur_task_id == 3}))
    outcomes = vlwm.evaluate(model_of("scene"), goals="ogbench", trials=1, controls=False, out=tmp_path)
    assert [(o.success, o.steps) for o in outcomes] == [(False, 7)] * 2 + [(True, 1)] + [(False, 7)] * 2


@pytest.mark.parametrize(
    ("name", "given", "message"),
    [
        ("pusht", {}, "goals for cube, cube-double, scene, but this model learned pusht"),
        ("cube", {"offsets": [25], "data": "a.h5"}, "takes no --data or --offsets"),
        ("cube", {"split": "all"}, "test or validation"),
        ("cube", {"planners": ["replay"]}, "no recorded actions"),
    ],
)
def test_what_ogbench_cannot_score_is_refused(name, given, message, tmp_path):
    with pytest.raises(vlwm.VlwmError, match=message):
        vlwm.evaluate(name, goals="ogbench", out=tmp_path, **given)

"""A toy robot as a user would record it: two cameras, joints, absolute targets, a gripper and an idle joint."""

import json
import threading

import numpy as np
import pytest
import torch
from conftest import untrained
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import vlwm
from vlwm import Agent, Unfamiliar, VlwmError
from vlwm.cli import main
from vlwm.config.search import SafetyConfig
from vlwm.model.robot import Angles
from vlwm.planning.limits import Limits
from vlwm.runtime.files import read_json, read_rows

STEP, IDLE = 0.05, 0.7
SETTINGS = {"encoder": "parts", "image_size": 24, "steps": 250, "batch_size": 64, "width": 32, "prior_width": 64}
SETTINGS |= {"guide_batch": 256, "guide_ratio": 1.5, "learning_rate": 1e-2, "distance_width": 32, "latent_dim": 3}


def pictures(joints):
    """A red spot on a shaded floor, from above and mirrored."""
    x, y = np.meshgrid(np.linspace(0.8, 3.2, 32), np.linspace(0.8, 3.2, 24))
    spot = np.exp(-((x - joints[..., :1, None]) ** 2 + (y - joints[..., 1:2, None]) ** 2) / 0.03)[..., None]
    top = ((1 - spot) * 50 * x[..., None] + spot * [255, 0, 0]).astype(np.uint8)
    return {"top": top, "side": top[..., ::-1, ::-1, ::-1].copy()}


def moved(joints, action):
    return joints + 0.6 * (action - joints)


def record(episodes, seed=0):
    rng, columns = np.random.default_rng(seed), {"observation.state": [], "action": []}
    for _ in range(episodes):
        action = np.array([*rng.uniform(1, 3, 2), 0, IDLE])
        states, actions = [action], []
        for step in range(90):
            if step % 30 == 0:
                place = rng.uniform(1, 3, 2)
            action = np.array([*action[:2] + (place - action[:2]).clip(-STEP, STEP), action[0] > 2, IDLE])
            actions.append(action)
            states.append(moved(states[-1], action))
        columns["observation.state"].append(np.float32(states))
        columns["action"].append(np.float32(actions))
    return columns | {name: [pictures(s)[name] for s in columns["observation.state"]] for name in ("top", "side")}


@pytest.fixture(scope="module")
def data():
    return vlwm.open_dataset(record(60))


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("robot")
    vlwm.train(data, folder, "smoke", **SETTINGS)
    return folder


@pytest.fixture(scope="module")
def robot(run):
    return vlwm.load(run)


START, GOAL = np.float32([1.4, 2.5, 0, IDLE]), np.float32([2.4, 1.6, 1, IDLE])


def drive(agent, steps=60):
    joints, sent = START, []
    for _ in range(steps):
        sent.append(agent.act(pictures(joints), pictures(GOAL), state=joints))
        joints = moved(joints, sent[-1])
    return np.array(sent), joints


def assert_safe(sent, step=STEP):
    assert np.abs(np.diff([START, *sent], axis=0))[:, :2].max() <= step * 1.0001
    assert set(sent[:, 2]) <= {0, 1}
    assert (sent[:, 3] == np.float32(IDLE)).all()


def test_it_drives_to_the_goal_by_safe_steps(robot):
    sent, joints = drive(Agent(robot))
    assert np.abs(joints - GOAL)[:2].max() < 0.2
    assert_safe(sent)
    assert robot.habits.absolute.all()


def test_the_user_tightens_the_limits(robot):
    sent, _ = drive(Agent(robot, max_step=[0.01, 0.01, 1, 1], high=[1.6, 9, 9, 9]))
    assert_safe(sent, 0.01)
    assert 1.55 < sent[:, 0].max() <= np.float32(1.6)


def test_a_long_plan_starts_at_the_joints_and_heads_for_the_goal(robot):
    agent = Agent(robot)
    for _ in range(2):  # the first is not carried out
        plan = agent.plan(pictures(START), pictures(GOAL), state=START, steps=23)
        assert plan.shape == (23, 4)
        assert_safe(plan)
        assert np.linalg.norm((plan[-1] - GOAL)[:2]) < 0.6 * np.linalg.norm((START - GOAL)[:2])
    assert (agent.status.reached, agent.status.familiar) == (False, True)
    assert 8 < agent.status.steps_to_goal < 60


def test_at_the_goal_it_holds_still(robot):
    agent = Agent(robot)
    np.testing.assert_array_equal(agent.plan(pictures(GOAL), pictures(GOAL), state=GOAL, steps=10), [GOAL] * 10)
    assert (agent.status.reached, agent.status.steps_to_goal) == (True, 0)


@pytest.mark.parametrize("fault", ["covered", "noise", "elsewhere", "recoloured"])
def test_an_unfamiliar_frame_or_goal_is_refused(robot, fault):
    noise = np.random.default_rng(0).integers(256, size=(24, 32, 3), dtype=np.uint8)
    usual = pictures(START)
    faulty = {"covered": noise // 64, "noise": noise, "elsewhere": usual["top"]}
    strange = usual | {"side": (faulty | {"recoloured": np.uint8(usual["side"] * [0.55, 0.8, 1])})[fault]}
    agent = Agent(robot)
    with pytest.raises(Unfamiliar, match="frame from side"):
        agent.act(strange, pictures(GOAL), state=START)
    assert not agent.status.familiar
    with pytest.raises(Unfamiliar, match="goal from side"):
        agent.act(pictures(START), strange, state=START)
    np.testing.assert_array_equal(Agent(robot, unfamiliar="hold").plan(strange, pictures(GOAL), START), [START] * 5)


@pytest.mark.parametrize(
    ("frame", "state", "cause"),
    [
        (pictures(START), None, "reads the robot's state"),
        (pictures(START), START * np.nan, "reads the robot's state"),
        (pictures(START), START[:3], r"shape \(4,\)"),
        (pictures(START), np.degrees(START), "check its units"),
        (pictures(START)["top"], START, "each of its cameras"),
    ],
)
def test_missing_or_wrong_inputs_are_named(robot, frame, state, cause):
    with pytest.raises(VlwmError, match=cause):
        Agent(robot).act(frame, pictures(GOAL), state=state)


def test_in_the_background_act_goes_on_while_a_plan_is_stuck(robot):
    agent, free = Agent(robot, background=True), threading.Event()
    first, plan = agent.act(pictures(START), pictures(GOAL), state=START), agent.planner.plan
    agent.planner.plan = lambda *given: free.wait(60) and plan(*given)
    try:
        sent = np.array([first, *drive(agent, 30)[0]])
    finally:
        free.set()
    assert_safe(sent)
    assert np.abs(sent[14] - START)[:2].max() > 0.1
    np.testing.assert_array_equal(sent[15:], sent[14:-1])  # the first plan has run out, so it holds still


def test_background_plans_reach_the_goal(robot):
    agent = Agent(robot, background=True)
    act = agent.act
    agent.act = lambda *given, **named: (agent._pending and agent._pending.exception(), act(*given, **named))[1]
    sent, joints = drive(agent)
    assert_safe(sent)
    assert np.abs(joints - GOAL)[:2].max() < 0.25


def test_the_score_and_the_verdict_tell_a_good_model_from_a_bad_one(data, run, tmp_path):
    good = vlwm.score(run, data)
    assert good.shares["the plan"][-1][2] < 0.8 < good.shares["with a wrong goal"][-1][1]
    assert good.largest_step <= 1
    assert good.unfamiliar <= 0.01
    assert read_rows(run / "sight.jsonl")[0]["grade"] == "good"
    assert "An offline score cannot prove" in vlwm.write_report(run).read_text()
    vlwm.train(data, tmp_path, "smoke", encoder="conv", steps=25, learning_rate=1e-8)
    assert read_rows(tmp_path / "sight.jsonl")[0]["grade"] == "bad"
    assert read_rows(tmp_path / "scores.jsonl")[0]["grade"] != "good"


def test_absolute_actions_need_no_state(tmp_path):
    model = vlwm.train(record(60), tmp_path, "smoke", **SETTINGS, state="none", camera="top")
    agent, joints = Agent(model), START
    for _ in range(60):
        joints = moved(joints, agent.act(pictures(joints)["top"], pictures(GOAL)["top"]))
    assert np.abs(joints - GOAL)[:2].max() < 0.2


def test_relative_actions_are_not_taken_for_absolute(model):
    assert not model.habits.absolute.any()
    assert not model.anchor.weight.any()


def test_fine_tuning_starts_from_the_model_and_keeps_its_test_episodes(robot, run, tmp_path):
    old, new = record(60), record(10, seed=1)
    more = {name: new[name] + old[name] for name in old}
    tuned = vlwm.train(more, tmp_path, "smoke", init=str(run), steps=5, split_seed=7)
    (before,), (after,) = (read_json(folder / "model/model.json")["split"] for folder in (run, tmp_path))
    for part in ("test", "validation"):
        assert [int(n) - 10 for n in after[part].split() if int(n) >= 10] == [int(n) for n in before[part].split()]
    assert not np.isin(robot.provenance.test_keys, tuned.provenance.train_keys).any()
    assert np.abs(drive(Agent(tuned))[1] - GOAL)[:2].max() < 0.3
    with pytest.raises(VlwmError, match="width is 32 in the model"):
        vlwm.train(more, tmp_path / "wider", "smoke", init=str(run), width=64)


def test_training_stops_when_validation_worsens_and_keeps_the_best(tmp_path):
    vlwm.train(record(6), tmp_path, "smoke", **SETTINGS | {"steps": 20, "guide_ratio": 60.0})
    rows = [row for row in read_rows(tmp_path / "metrics.jsonl") if row["stage"] == "guide"]
    assert rows[-1]["update"] < 1200
    assert rows[-1]["validation_prior"] > min(row["validation_prior"] for row in rows)


def test_the_command_takes_cameras_joints_and_steps(run, robot, tmp_path, capsys):
    for name, joints in {"now": START, "goal": GOAL}.items():
        for camera, frame in pictures(joints).items():
            Image.fromarray(frame).save(tmp_path / f"{name}-{camera}.png")
    now, goal = ([f"{camera}={tmp_path}/{name}-{camera}.png" for camera in ("side", "top")] for name in ("now", "goal"))
    assert (
        main(["plan", str(run), "--observation", *now, "--goal", *goal, "--steps", "7", "--state", *map(str, START)])
        == 0
    )
    expected = Agent(robot).plan(pictures(START), pictures(GOAL), START, 7)
    np.testing.assert_array_equal(np.float32(json.loads(capsys.readouterr().out)), expected)


@given(st.integers(0, 10**6), st.floats(0.01, 3))
def test_any_plan_is_brought_within_the_datas_habits(seed, tightest):
    rng, model = np.random.default_rng(seed), untrained(action_dim=4)
    recorded = np.float32(
        [rng.normal(0, 0.1, 300).cumsum(), rng.choice([-0.5, 0.25], 300), rng.integers(-40, 40, 300), [3.3] * 300]
    ).T
    model.fit_actions(recorded)
    model.habits.fit(recorded, np.ones(300, bool), None)
    start = torch.from_numpy(recorded[:5])
    safe = Limits(model, SafetyConfig(max_step=tightest)).applied(30 * torch.randn(5, 20, 4), start).numpy()
    assert ((recorded.min(0) <= safe) & (safe <= recorded.max(0))).all()
    assert (
        np.abs(np.diff(safe, axis=1, prepend=start[:, None]))
        <= np.abs(np.diff(recorded, axis=0)).max(0).clip(max=tightest)
    ).all()
    assert set(safe[..., 1].ravel()) <= {-0.5, 0.25}
    assert (safe[..., 2] % 1 == 0).all()


@given(st.sampled_from([(np.pi, -np.pi), (2 * np.pi, 0), (180, -180)]), st.integers(0, 99))
def test_only_an_angle_at_its_seam_is_unwrapped(ends, seed):
    (top, bottom), rng, angles = ends, np.random.default_rng(seed), Angles(3)
    period = top - bottom
    seam = (rng.normal(0, period / 60, 500)) % period + bottom
    values = np.float32([seam, rng.uniform(bottom, top, 500), np.linspace(bottom, top, 500)]).T
    unwrapped = angles.fit(values)
    assert np.ptp(unwrapped[:, 0]) < period / 5
    np.testing.assert_array_equal(unwrapped[:, 1:], values[:, 1:])
    np.testing.assert_allclose(angles.wrapped(torch.from_numpy(unwrapped)), values, atol=1e-4)


def test_an_angle_at_its_seam_is_planned_there(tworoom, tmp_path):
    rng = np.random.default_rng(0)

    def with_angle(actions):
        return np.column_stack([actions, rng.choice([-1, 1], len(actions)) * rng.uniform(3.05, 3.14, len(actions))])

    episodes = {"frames": [e.frames for e in tworoom], "actions": [with_angle(e.actions) for e in tworoom]}
    model = vlwm.train(episodes, tmp_path, "smoke")
    for planner in ("guided", "p1"):
        angles = np.abs(Agent(model, planner).plan(tworoom[0].frames[:4], tworoom[1].frames[0])[..., 2])
        assert ((angles > 3.04) & (angles < np.pi)).all()

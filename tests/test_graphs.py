"""Recorded graphs against the plain functions."""

import copy
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import untrained
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import vlwm
import vlwm.checkpoint
from vlwm.cli import main
from vlwm.planning.graphs.cpu import CpuGraphs, recorded
from vlwm.tasks import get_task


def frames_of(name, count, size=96):
    task, rng = get_task(name), np.random.default_rng(0)
    return task.render(torch.from_numpy(np.stack([task.initial_state(rng) for _ in range(count)])), size).numpy()


def assert_replays_as_plain(model, requests, **settings):
    """`requests` are the arguments of successive plans."""
    quick, plain = (vlwm.Agent(model, unfamiliar="hold", **settings) for _ in range(2))
    plain.graphs.enabled = plain.planner.graphs.enabled = False
    for request in requests:
        np.testing.assert_allclose(quick.plan(*request), plain.plan(*request), 1e-4, 1e-4)
        assert vars(quick.status) == pytest.approx(vars(plain.status), rel=1e-4)
    sessions = quick.graphs.sessions | quick.planner.graphs.sessions
    assert len(sessions) >= 4 and all(sessions.values()), sessions


@pytest.mark.parametrize(("name", "solver", "steps"), [("pusht", None, 12), ("tworoom", "mppi", None)])
def test_a_lone_plan_is_replayed_and_is_the_plain_one(name, solver, steps):
    frames = frames_of(name, 6)
    requests = [(frames[i], frames[i // 2], None, steps) for i in range(6)] + [(0 * frames[0], frames[0], None, steps)]
    assert_replays_as_plain(name, requests, solver=solver)


def test_so_is_that_of_the_conv_encoder_and_of_lewm():
    frames = frames_of("tworoom", 3, 16)
    assert_replays_as_plain(untrained(method="lewm"), [(frames[i], frames[2]) for i in range(2)])


def test_a_lone_plan_is_its_row_of_a_batch_and_survives_a_copy():
    frames, agent = frames_of("pusht", 3), vlwm.Agent("pusht")
    together = agent.plan(frames[:2], frames[2])
    agent.reset()
    alone = agent.plan(frames[1], frames[2])
    np.testing.assert_allclose(alone, together[1], atol=1e-4)
    twin = copy.deepcopy(agent)
    np.testing.assert_array_equal(twin.plan(frames[0], frames[2]), agent.plan(frames[0], frames[2]))


def test_a_users_cost_may_change_between_plans():
    frames, weight = frames_of("pusht", 2), [100.0]
    agent, plans = vlwm.Agent("pusht", cost=lambda latents, goals, actions: weight[0] * actions[..., 0].mean(-1)), []
    for weight[0] in (100.0, -100.0):
        agent.reset()
        plans.append(agent.plan(*frames)[:, 0].mean())
    assert plans[0] < plans[1]


VIEWS = [
    lambda x: x.mT,
    lambda x: x.movedim(0, -1),
    lambda x: x[..., 1:] if x.shape[-1] > 1 else x,
    lambda x: x[::2],
    lambda x: x[None].expand(2, *x.shape),
    lambda x: x[:, -1, None],
    lambda x: x.reshape(x.shape[::-1]),
    lambda x: x[torch.tensor([[-1], [0]]), torch.tensor([0, -1])],
]


@given(st.lists(st.sampled_from(VIEWS), max_size=5))
def test_any_chain_of_views_is_recorded(views):
    def function(x):
        for view in views:
            x = view(x)
        return 2 * x

    session, other = recorded(function, [torch.randn(3, 4, 6)]), torch.randn(3, 4, 6)
    np.testing.assert_array_equal(session.replay([other.numpy()])[0], function(other))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + 1 if x.sum() > 0 else x - 1,
        lambda x: x[x > 0],
        lambda x: torch.add(x, x, alpha=2),
        lambda x: torch.tensor(x.tolist()),
        lambda x: x.clone()[:, :1].mul_(2).expand(2, 2),
        lambda x: x.cumsum(1),
    ],
)
def test_branches_and_what_cannot_be_recorded_give_the_plain_result(function):
    graphs = CpuGraphs(True)
    for x in torch.tensor([[[0.0, 0.0]], [[1.0, 2.0]], [[-3.0, 2.0]]]):
        torch.testing.assert_close(graphs.call(None, function, x), function(x))


def test_the_plan_command_starts_without_torch_the_second_time(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frames = [*frames_of("pusht", 3), np.zeros((96, 96, 3), np.uint8)]
    for i, frame in enumerate(frames):
        Image.fromarray(frame).save(f"{i}.png")
    shutil.copytree(vlwm.checkpoint.BUNDLED / "pusht", "mine")

    def command(frame, goal, *more):
        return f"plan mine --observation {frame}.png --goal {goal}.png --steps 8 --device cpu".split() + list(more)

    def printed(*arguments):
        assert main(command(*arguments)) == 0
        return json.loads(capsys.readouterr().out)

    first = printed(0, 1)
    program = "import sys; from vlwm.cli import main; sys.exit(main() or 'torch' in sys.modules)"
    again = subprocess.run([sys.executable, "-c", program, *command(2, 0)], capture_output=True, check=True)
    np.testing.assert_allclose(json.loads(again.stdout), vlwm.Agent("pusht").plan(frames[2], frames[0], steps=8), 1e-6)
    assert printed(0, 1) == first
    assert main(command(3, 1)) == 1 and "unlike the training data" in capsys.readouterr().err
    assert np.abs(np.diff(printed(0, 1, "--max-step", "0.001"), axis=0)).max() <= 0.001
    for graph in Path(os.environ["XDG_CACHE_HOME"]).rglob("*.onnx"):
        graph.write_bytes(b"damaged")
    assert printed(0, 1) == first
    shutil.copytree(vlwm.checkpoint.BUNDLED / "tworoom", "mine", dirs_exist_ok=True)
    assert main(command(0, 1)) == 1

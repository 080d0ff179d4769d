import runpy
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import vlwm
from vlwm import VlwmError
from vlwm.cli import main
from vlwm.data.split import episode_keys
from vlwm.runs.run import Run

MODULE = '''
from pathlib import Path

import gymnasium
import numpy as np

Path("imported").touch()


class Slider(gymnasium.Env):
    """A bar that moves by the action, in millimetres. Its bounds are lopsided, and its picture is wide."""

    observation_space = gymnasium.spaces.Box(0, 40, (1,))
    action_space = gymnasium.spaces.Box(np.float32([[-1, 5]]), np.float32([[3, 5.5]]))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.uniform(0, 10, 1)
        return self.place.astype(np.float32), {}

    def step(self, action):
        assert action in self.action_space
        self.place = np.minimum(self.place + action[0, 0], 40)
        return self.place.astype(np.float32), 0.0, bool(self.place[0] == 40), False, {}

    def render(self):
        glow = 255 * np.exp(-((np.arange(48) - self.place[0] - 4) ** 2) / 8)
        return np.broadcast_to(glow[:, None], (24, 48, 3)).astype(np.uint8)


class Restorable(Slider):
    def save_state(self):
        return self.place

    def restore_state(self, state):
        self.place = state

    def reached(self, state, goal):
        return abs(state[0] - goal[0]) < 0.5


class Frozen(Slider):
    def render(self):
        return np.full((24, 48, 3), 90, np.uint8)


class Black(Slider):
    def render(self):
        return super().render() // 100


def eager(observation):
    return [np.random.uniform(2, 9), 0]


def broken(observation):
    return [np.nan, 0]
'''


@pytest.fixture(autouse=True)
def own_module(tmp_path, monkeypatch):
    (tmp_path / "my_robot.py").write_text(MODULE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    yield
    sys.modules.pop("my_robot", None)


def test_a_factory_is_recorded_with_a_policy_whatever_the_workers():
    options = {"episodes": 10, "image_size": 16, "policy": "my_robot:eager"}
    alone, pooled = (
        vlwm.open_dataset(vlwm.collect("my_robot:Slider", f"{n}.h5", workers=n, **options)) for n in (1, 2)
    )
    assert (alone.fingerprint, alone.frames_fingerprint) == (pooled.fingerprint, pooled.frames_fingerprint)
    places = alone.column("observation")[:, 0]
    for episode in alone:
        assert places[episode.rows[-1]] == 40
        assert ((episode.actions >= (2, 5)) & (episode.actions <= (3, 5))).all()
        np.testing.assert_allclose(np.diff(places[episode.rows])[:-1], episode.actions[:-1, 0], atol=1e-4)
        np.testing.assert_allclose(episode.frames[:, 0, :, 0].argmax(1), (places[episode.rows] + 3) / 3, atol=0.6)
    with pytest.raises(VlwmError, match="policy was my_robot:eager, is now None"):
        vlwm.collect("my_robot:Slider", "1.h5", episodes=10, image_size=16)


def test_an_id_is_recorded_with_random_actions():
    assert (
        main(["collect", "vlwm/PushT-v0", "--out", "a.h5", "--episodes", "3", "--max-steps", "7", "--image-size", "32"])
        == 0
    )
    data = vlwm.open_dataset("a.h5")
    assert (data.task, data.lengths.tolist(), data.frame_shape) == ("vlwm/PushT-v0", [8] * 3, (32, 32))
    assert 0.4 < np.concatenate([episode.actions for episode in data]).std() < 0.75


def test_three_methods_give_evaluation_and_no_file_can_make_code_run(capsys):
    data = vlwm.collect("my_robot:Restorable", "a.h5", episodes=40, image_size=16, frames="block")
    model = vlwm.train(data, "run", "smoke", encoder="conv")
    Path("imported").unlink(missing_ok=True)
    for arguments, advice in ((["run"], "--task my_robot:Restorable"), (["run/model"], "give --data")):
        done = subprocess.run(
            [sys.executable, "-m", "vlwm", "eval", *arguments], capture_output=True, text=True, check=False
        )
        assert advice in done.stderr
    assert not Path("imported").exists()
    assert (
        main(["eval", "run", "--task", "my_robot:Restorable", "--offsets", "8", "--trials", "30", "--budget", "8"]) == 0
    )
    rows = Run(Path("run")).outcomes()
    scores = {name: sum(o.success for o in rows if o.planner == name) for name in ("replay", "random", "nothing")}
    assert scores["replay"] == 30 > scores["random"] > scores["nothing"]
    tried = episode_keys(vlwm.open_dataset(data))[[o.episode for o in rows]]
    assert len(model.provenance.train_keys) > 20
    assert not np.isin(tried, [*model.provenance.train_keys, *model.provenance.validation_keys]).any()
    assert main(["eval", "run", "--task", "my_robot:Slider"]) == 1
    assert "save_state, restore_state, reached" in capsys.readouterr().err


def test_cells_are_rerun_once_the_success_rule_changes():
    data = vlwm.collect("my_robot:Restorable", "a.h5", episodes=12, image_size=16)
    vlwm.train(data, "run", "smoke", encoder="conv", steps=2)

    def evaluate(radius):
        class Judged(runpy.run_path("my_robot.py")["Restorable"]):
            def reached(self, state, goal):
                return abs(state[0] - goal[0]) < radius

        rows = vlwm.evaluate("run", task=Judged, planners="nothing", offsets=5, budget=1, trials=10, controls=False)
        assert rows[0].policy == "random"
        return rows[0].trial_set, sum(o.success for o in rows)

    strict, again, nearly, loose = map(evaluate, (0.5, 0.5, 0.505, 100))
    assert strict == again
    assert nearly[0] != strict[0]
    assert strict[1] < loose[1] == 10


@pytest.mark.parametrize(
    ("task", "options", "cause"),
    [
        ("CartPole-v1", {}, "needs continuous ones"),
        ("Nowhere-v0", {}, "Unknown task"),
        ("my_robot:nothing", {}, "Cannot load 'my_robot:nothing'"),
        ("json:loads", {}, "raised TypeError"),
        ("my_robot:Path", {}, "not a Gymnasium environment"),
        ("my_robot:Slider", {"policy": "my_robot:broken"}, "2 finite numbers"),
        ("my_robot:Frozen", {}, "camera is frozen.* in episode 0"),
        ("my_robot:Black", {}, "camera is black"),
        ("my_robot:Slider", {"look": "wild"}, "for the built-in tasks"),
        ("my_robot:Slider", {"frames": "none"}, "for the built-in tasks"),
        ("tworoom", {"policy": "my_robot:eager"}, "has its own demonstrator"),
        (lambda: gymnasium.make("vlwm/TwoRoom-v0"), {}, "render_mode='rgb_array'"),
    ],
)
def test_what_cannot_be_recorded_says_why(task, options, cause):
    with pytest.raises(VlwmError, match=cause):
        vlwm.collect(task, "a.h5", episodes=1, **options)
    assert not Path("a.h5").exists()


def test_the_reacher_example():
    example = runpy.run_path(str(Path(__file__).parent.parent / "examples/reacher.py"))
    outcomes = example["main"]("run", episodes=20, preset="smoke", steps=20, trials=6)
    assert {o.planner for o in outcomes} == {"p1-k5", "random", "nothing", "replay"}
    assert all(o.success for o in outcomes if o.planner == "replay")

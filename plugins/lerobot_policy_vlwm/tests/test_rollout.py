"""From LeRobot's own recordings to its own rollout command. `make lerobot-test` runs these."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from lerobot.datasets import LeRobotDataset
from PIL import Image
from simulated_robot import HEIGHT, JOINTS, WIDTH, GantryConfig, pictures

import vlwm

FPS, SPEED, START, GOAL = 20, 3.0, np.array(GantryConfig().start), np.array([75.0, 40.0])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """With a run, trained on absolute targets toward random places, and a goal image for each camera."""
    folder, rng = tmp_path_factory.mktemp("gantry"), np.random.default_rng(0)
    joints = {"dtype": "float32", "shape": (2,), "names": list(JOINTS)}
    camera = {"dtype": "image", "shape": (HEIGHT, WIDTH, 3), "names": ["height", "width", "channels"]}
    features = {"action": joints, "observation.state": joints}
    features |= {f"observation.images.{name}": camera for name in ("top", "side")}
    data = LeRobotDataset.create("test/gantry", FPS, features, root=folder / "data", use_videos=False)
    for _ in range(50):
        position = rng.uniform(0, 100, 2).astype(np.float32)
        for target in rng.uniform(0, 100, (2, 2)).repeat(30, 0):
            gap = target - position
            action = (position + gap * min(0.5, SPEED / (np.linalg.norm(gap) + 1e-9))).astype(np.float32)
            images = {f"observation.images.{name}": image for name, image in pictures(position).items()}
            data.add_frame({"action": action, "observation.state": position, "task": "move", **images})
            position = action
        data.save_episode()
    data.finalize()
    vlwm.train(folder / "data", folder / "run", device="cpu", steps=800, image_size=32, perception_steps=600)
    for name, image in pictures(GOAL).items():
        Image.fromarray(image).save(folder / f"{name}.png")
    Image.fromarray(0 * image).save(folder / "black.png")
    return folder


def rollout(folder, *flags):
    """The command's outcome, and the actions that the robot got: None if it was never connected."""
    (log := folder / "log.json").unlink(missing_ok=True)
    usual = {
        "--robot.discover_packages_path": "simulated_robot",
        "--robot.type": "gantry",
        "--robot.log": log,
        "--policy.type": "vlwm",
        "--policy.pretrained_path": "run",
        "--policy.goals": "{top: top.png, side: side.png}",
        "--fps": FPS,
        "--duration": 5,
        "--play_sounds": "false",
        "--return_to_initial_position": "false",
    }
    chosen = usual | dict(flag.split("=", 1) for flag in flags)
    command = [Path(sys.executable).with_name("lerobot-rollout"), *(f"{k}={v}" for k, v in chosen.items())]
    paths = os.pathsep.join([str(Path(__file__).parent), os.environ.get("PYTHONPATH", "")])
    environment = os.environ | {"PYTHONPATH": paths, "HF_HUB_OFFLINE": "1", "HF_LEROBOT_HOME": str(folder)}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    return done, np.array(json.loads(log.read_text())) if log.exists() else None


def test_the_robot_goes_to_the_goal_in_safe_steps(folder):
    done, sent = rollout(folder)
    assert done.returncode == 0, done.stderr
    assert np.linalg.norm(sent[-1] - GOAL) < 5  # from 65
    assert np.abs(np.diff([START, *sent], axis=0)).max() <= SPEED + 1e-4


def test_the_robot_gets_the_agents_own_actions_under_other_camera_names_and_joint_order(folder):
    renamed = "--robot.top_name=above", "--rename_map={observation.images.above: observation.images.top}"
    done, sent = rollout(folder, "--policy.background=false", "--policy.max_step=[1.5]", "--device=cpu", *renamed)
    assert done.returncode == 0, done.stderr
    agent, path = vlwm.Agent(folder / "run", max_step=(1.5,)), [START]
    for _ in sent:
        path.append(agent.act(pictures(path[-1].astype(float)), pictures(GOAL), path[-1]))
    np.testing.assert_allclose(sent, path[1:], atol=1e-3)
    assert 1 < np.abs(np.diff(path, axis=0)).max() <= 1.5 + 1e-4


def test_a_covered_lens_ends_the_rollout(folder):
    done, sent = rollout(folder, "--robot.covered_after=8")
    assert done.returncode and "unlike the training data" in done.stderr
    assert 8 <= len(sent) < 40


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--fps=30", "add --fps=20"),
        ("--policy.goals={top: top.png}", "an image for each of its cameras"),
        ("--policy.goals={top: black.png, side: side.png}", "The goal from observation.images.top is unlike"),
    ],
)
def test_a_mistake_stops_it_before_the_robot_is_connected(folder, flag, cause):
    done, sent = rollout(folder, flag)
    assert done.returncode and cause in done.stderr, done.stderr
    assert sent is None

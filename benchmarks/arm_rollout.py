"""The simulated arm of arm.py, driven by LeRobot's own rollout command through the vlwm plug-in.

Run it in the plug-in's environment, with the `cube` extra: python benchmarks/arm_rollout.py RUN [--trials N]
Other flags go to lerobot-rollout. It runs in real time, and prints a JSON row for each trial and then the rate.
"""

import argparse
import json
import sys
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import arm
from lerobot.robots import Robot, RobotConfig
from lerobot.scripts import lerobot_rollout
from PIL import Image

import vlwm
from vlwm.report.statistics import wilson

MOTORS = [f"{joint}.pos" for joint in arm.JOINTS]
CAMERAS = {name.rsplit(".", 1)[1]: name for name in arm.CAMERAS}
ENV = arm.Arm()


@RobotConfig.register_subclass("simulated_arm")
@dataclass
class SimulatedArmConfig(RobotConfig):
    pass


class SimulatedArm(Robot):
    config_class = SimulatedArmConfig
    name = "simulated_arm"
    is_connected, is_calibrated, succeeded = False, True, False
    action_features = dict.fromkeys(MOTORS, float)
    observation_features = action_features | dict.fromkeys(CAMERAS, (arm.SIZE, arm.SIZE, 3))

    def get_observation(self):
        seen = ENV.observe()
        return dict(zip(MOTORS, seen[arm.STATE].tolist(), strict=True)) | {k: seen[v] for k, v in CAMERAS.items()}

    def send_action(self, action):
        SimulatedArm.succeeded = ENV.advance([action[motor] for motor in MOTORS])
        if self.succeeded or ENV.steps >= arm.BUDGET:
            raise KeyboardInterrupt  # as the person watching would
        return action

    def connect(self, calibrate=True):
        self.is_connected = True

    def disconnect(self):
        self.is_connected = False

    def calibrate(self):
        pass

    configure = calibrate


def trial(model, number, flags):
    SimulatedArm.succeeded, refused = False, None
    goal = ENV.reset(seed=arm.FIRST_TRIAL_SEED + number)[1]["goal"]
    with TemporaryDirectory() as folder:
        files = {name: str(Path(folder, f"{name}.png")) for name in goal}
        for name, image in goal.items():
            Image.fromarray(image).save(files[name])
        sys.argv = [
            "lerobot-rollout",
            "--robot.type=simulated_arm",
            "--policy.type=vlwm",
            f"--policy.pretrained_path={model}",
            f"--policy.goals={json.dumps(files)}",
            f"--fps={arm.FPS}",
            "--play_sounds=false",
            "--return_to_initial_position=false",
            *flags,
        ]
        try:
            lerobot_rollout.main()
        except vlwm.Unfamiliar as error:
            refused = str(error)
    return {"trial": number, "success": SimulatedArm.succeeded, "steps": ENV.steps, "refused": refused}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--trials", type=int, default=50)
    parser.add_argument("--first", type=int, default=0, help="the first trial's number")
    options, others = parser.parse_known_args()
    wins = 0
    for number in range(options.first, options.first + options.trials):
        row = trial(options.model, number, others)
        wins += row["success"]
        print(json.dumps(row), flush=True)
    low, high = wilson(wins, options.trials)
    print(f"{wins}/{options.trials}, {wins / options.trials:.0%} (95% CI {100 * low:.0f}-{100 * high:.0f})")

"""A two-axis gantry with two cameras, as a LeRobot robot. Each action moves it, and is written to its log."""

import json
from dataclasses import dataclass, field

import numpy as np
from lerobot.robots import Robot, RobotConfig

JOINTS, HEIGHT, WIDTH = ("x.pos", "y.pos"), 48, 64


def pictures(position):
    """`position` runs from 0 to 100 on each axis."""
    rows, columns = np.mgrid[:HEIGHT, :WIDTH]
    views = {}
    for camera, (across, down) in {"top": position, "side": position[::-1]}.items():
        scene = np.stack([60 + 2 * columns, 200 - 3 * rows, 90 + 60 * (columns > 40)], -1)
        cover = np.clip(5 - np.hypot(columns - 6 - 0.52 * across, rows - 6 - 0.36 * down), 0, 1)[..., None]
        views[camera] = (scene * (1 - cover) + cover * np.array([250, 20, 20])).round().astype(np.uint8)
    return views


@RobotConfig.register_subclass("gantry")
@dataclass
class GantryConfig(RobotConfig):
    log: str = ""
    start: list[float] = field(default_factory=lambda: [20.0, 75.0])
    covered_after: int = 10**9
    top_name: str = "top"


class Gantry(Robot):
    config_class = GantryConfig
    name = "gantry"
    is_connected, is_calibrated = False, True

    def __init__(self, config):
        super().__init__(config)
        self.config, self.position, self.sent = config, np.array(config.start), []

    @property
    def action_features(self):
        return dict.fromkeys(reversed(JOINTS), float)  # not the order of the recordings

    @property
    def observation_features(self):
        return self.action_features | dict.fromkeys((self.config.top_name, "side"), (HEIGHT, WIDTH, 3))

    def get_observation(self):
        top, side = pictures(self.position).values()
        views = {self.config.top_name: top * (len(self.sent) < self.config.covered_after), "side": side}
        return dict(zip(JOINTS, self.position.tolist(), strict=True)) | views

    def send_action(self, action):
        self.sent.append([action[joint] for joint in JOINTS])
        self.position = np.array(self.sent[-1])
        return action

    def connect(self, calibrate=True):
        self.is_connected = True

    def disconnect(self):
        self.is_connected = False
        with open(self.config.log, "w") as file:  # noqa: PTH123
            json.dump(self.sent, file)

    def calibrate(self):
        pass

    configure = calibrate

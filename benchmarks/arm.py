"""A simulated robot, as a roboticist would have it: Cube's arm under absolute joint targets, one step late.

It has a scene and a wrist camera in the wild look, and tells its own joints. The job is to move the cube to where a
goal image shows it.
Usage: python benchmarks/arm.py record FOLDER [--episodes 100]    demonstrations, in LeRobot's v2.1 layout
       python benchmarks/arm.py ceiling [--episodes 100]          how often the demonstrator succeeds
"""

import argparse
import json
from functools import cache
from pathlib import Path

import av
import gymnasium
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from torch.nn.functional import grid_sample

from vlwm.tasks.cube import renderer
from vlwm.tasks.cube.physics import STEP_SECONDS, random_placement, shared_physics, yaw_of
from vlwm.tasks.cube.scene import ARM, CUBE_POSITION, CUBE_QUATERNION, GRIPPER_DRIVER
from vlwm.tasks.cube.task import GOAL_RADIUS
from vlwm.tasks.wild import scenes
from vlwm.tasks.wild.picture import MARGIN

JOINTS = ("shoulder_pan", "shoulder_lift", "elbow", "wrist_1", "wrist_2", "wrist_3", "gripper")
CAMERAS = ("observation.images.scene", "observation.images.wrist")
STATE = "observation.state"
FPS, BUDGET, SIZE = round(1 / STEP_SECONDS), 200, 96
FIRST_TRIAL_SEED = 10**6
"""Recorded episodes have the seeds below it."""
HOME = np.array([0.425, 0, 0.275])
LEAST_MOVE, ON_THE_FLOOR, WRIST_FIELD = 0.1, 0.025, 75


class SceneView:
    """A subject for the wild look."""

    def __init__(self):
        self.camera = renderer.Camera(self.spec())

    def spec(self):
        return renderer.visual_spec(renderer.WILD_COARSE)

    def scenery(self):
        return None

    def paint(self, picture, states):
        picture.overlay(self.camera.layers(states))


class WristView(SceneView):
    """Its floor, with the distractors on it, is the scene camera's, seen from elsewhere."""

    def __init__(self):
        super().__init__()
        self.camera.empty[:] = np.median(view(SceneView).camera.empty, (0, 1, 2))

    def spec(self):
        spec = super().spec()
        spec.visual.map.znear = 0.03
        # Beside the palm, tilted toward the fingertips.
        spec.body("arm/gripper/base").add_camera(
            pos=(0.075, 0, 0.03), xyaxes=(0, 1, 0, 0.94, 0, 0.34), fovy=WRIST_FIELD
        )
        return spec

    def paint(self, picture, states):
        layers, data, cameras = self.camera.layers(states), self.camera.data, picture.cameras
        (shift,), (turn,) = cameras.shifts, cameras.turns
        scene_reach, wrist_reach = np.tan(np.radians(self.camera.model.cam_fovy) / 2) / MARGIN
        line = (np.arange(cameras.size) + 0.5) * 2 / cameras.size - 1
        own = (shift + turn * (line + 1j * line[:, None])) * wrist_reach
        rays = np.stack([own.real, -own.imag, -np.ones_like(own.real)], -1) @ data.cam_xmat[1].reshape(3, 3).T
        floor = data.cam_xpos[1] - rays * data.cam_xpos[1, 2] / rays[..., 2:].clip(max=-0.05)
        x, y, z = np.moveaxis((floor - data.cam_xpos[0]) @ data.cam_xmat[0].reshape(3, 3), -1, 0)
        places = ((x - 1j * y) / (-z).clip(min=0.05) / scene_reach - shift) / turn
        grid = torch.view_as_real(torch.from_numpy(places).cfloat())[None]
        picture.levels.copy_(grid_sample(picture.levels, grid, "bicubic", "reflection", align_corners=False))
        picture.overlay(layers)


@cache
def view(kind):
    return kind()


class Arm(gymnasium.Env):
    """An action is six joint angles and the gripper's closure from 0 to 1. It takes effect at the next step.

    `reset` gives the goal as `info["goal"]`, a picture for each camera with the arm at home. The episode ends once the
    cube lies on the floor within 4 cm of that place. `state` and `target` are for the demonstrator alone.
    """

    metadata = {"render_modes": [], "render_fps": FPS}  # noqa: RUF012

    def __init__(self, image_size=SIZE):
        self.size, self.physics = image_size, shared_physics()
        self.action_space = gymnasium.spaces.Box(np.float32([-7] * 6 + [0]), np.float32([7] * 6 + [1]))
        picture = gymnasium.spaces.Box(0, 255, (image_size, image_size, 3), np.uint8)
        self.observation_space = gymnasium.spaces.Dict({STATE: self.action_space, **dict.fromkeys(CAMERAS, picture)})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        rng = self.np_random
        self.scene, self.steps = rng.integers(2**56), 0
        self.state = self._at_home()
        while np.linalg.norm((goal := self._at_home())[CUBE_POSITION] - self.state[CUBE_POSITION]) < LEAST_MOVE:
            pass
        self.target, self.pending = goal[CUBE_POSITION], self._joints()
        return self.observe(), {"goal": self._pictures(goal, rng.integers(10**4, 10**6))}

    def step(self, action):
        done = self.advance(action)
        return self.observe(), float(done), done, self.steps >= BUDGET, {}

    def advance(self, action):
        """A step without pictures, which are nearly all of its cost. Tells whether the job is done."""
        late, self.pending = self.pending, np.clip(action, self.action_space.low, self.action_space.high)
        self.state, self.steps = self.physics.drive(self.state, late[:6], late[6]), self.steps + 1
        cube = self.state[CUBE_POSITION]
        return bool(np.linalg.norm(cube - self.target) <= GOAL_RADIUS and cube[2] < ON_THE_FLOOR)

    def _at_home(self):
        state, rng = self.physics.initial_state(self.np_random), self.np_random
        for _ in range(2):  # one search may stop short of a half turn
            state[ARM] = self.physics.solve_joints(HOME + rng.normal(0, 0.01, 3), rng.normal(0, 0.05), state[ARM])
        state[ARM] = np.unwrap([np.zeros(6), state[ARM]], axis=0)[1]  # home is one pose, not also a full turn on
        return state

    def _joints(self):
        return np.float32([*self.state[ARM], np.clip(self.state[GRIPPER_DRIVER] / 0.8, 0, 1)])

    def observe(self):
        return {STATE: self._joints(), **self._pictures(self.state, self.steps)}

    def _pictures(self, state, moment):
        shots = np.array([[self.scene, moment]])
        return {
            name: scenes.render(view(kind), state[None], self.size, shots)[0].numpy()
            for name, kind in zip(CAMERAS, (SceneView, WristView), strict=True)
        }


def demonstration(env, target, rng):
    """The actions of one pick and place, as a person would steer it: smooth, a little off, and at a varied pace."""
    cube, yaw = env.state[CUBE_POSITION], (yaw_of(env.state[CUBE_QUATERNION]) + np.pi / 4) % (np.pi / 2) - np.pi / 4
    grasp, place = cube + rng.normal(0, (0.003, 0.003, 0.001)), target + rng.normal(0, (0.003, 0.003, 0.001))

    def above(point):
        return point + rng.normal((0, 0, 0.12), (0.008, 0.008, 0.015))

    turned = rng.uniform(-0.6, 0.6)
    stops = [  # seconds to get there, then the place, the yaw and the closure
        (0.8, above(grasp), yaw, 0),
        (0.6, grasp, yaw, 0),
        (0.4, grasp, yaw, 1),
        (0.4, above(grasp), yaw, 1),
        (0.8, above(place), turned, 1),
        (0.5, place, turned, 1),
        (0.4, place, turned, 0),
        (0.4, above(place), turned, 0),
        (0.6, HOME + rng.normal(0, 0.01, 3), rng.normal(0, 0.05), 0),
    ]
    pose, joints, pace = env.physics.effector(env.state), env.state[ARM], rng.uniform(0.85, 1.2)
    for seconds, point, *rest in stops:
        start, steps = pose, round(seconds * FPS / pace * rng.uniform(0.9, 1.1))
        for t in np.arange(1, steps + 1) / steps:
            pose = start + (np.array([*point, *rest]) - start) * t * t * (3 - 2 * t)
            joints = env.physics.solve_joints(pose[:3], pose[3], joints)
            yield np.float32([*joints, pose[4]])


def succeeds(env, trial, make_policy):
    """Run a trial. `make_policy` takes its goal and returns a policy, which may call its argument to observe."""
    policy = make_policy(env.reset(seed=FIRST_TRIAL_SEED + trial)[1]["goal"])
    return any(env.advance(policy(env.observe)) for _ in range(BUDGET))


def episode(env, seed):
    """Two placements, as in an episode of Cube, by column."""
    (observation, _), rng, rows = env.reset(seed=seed), np.random.default_rng([seed, 1]), []
    for target in (env.target, random_placement(rng)[0]):
        for action in demonstration(env, target, rng):
            rows.append(observation | {"action": action})
            observation = env.step(action)[0]
    return {name: np.stack([row[name] for row in rows]) for name in rows[0]}


def write_video(path, frames):
    with av.open(path, "w") as file:
        stream = file.add_stream("libx264", FPS, options={"crf": "20", "g": "10"})
        stream.height, stream.width = frames.shape[1:3]
        for frame in [*(av.VideoFrame.from_ndarray(frame, "rgb24") for frame in frames), None]:
            file.mux(stream.encode(frame))


def statistics(values):
    planes = values.ndim == 4
    flat = values[::10].reshape(-1, 3, 1, 1) / 255 if planes else values.reshape(len(values), -1)
    return {name: getattr(flat, name)(0).tolist() for name in ("min", "max", "mean", "std")} | {"count": [len(values)]}


def record(folder, episodes):
    folder.mkdir(parents=True)
    env, task, total = Arm(), "Move the cube to where the goal shows it.", 0
    paths = {
        "data_path": "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet",
        "video_path": "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4",
    }
    meta = {"tasks": [{"task_index": 0, "task": task}], "episodes": [], "episodes_stats": []}

    def place(template, **fields):
        path = folder / template.format(**fields)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    for number in range(episodes):
        columns, where = episode(env, number), {"episode_chunk": number // 1000, "episode_index": number}
        steps = np.arange(len(columns["action"]))
        index = {"timestamp": np.float32(steps / FPS), "frame_index": steps, "index": total + steps}
        index |= {"episode_index": 0 * steps + number, "task_index": 0 * steps}
        table = pa.table({name: list(columns[name]) for name in (STATE, "action")} | index)
        pq.write_table(table, place(paths["data_path"], **where))
        for name in CAMERAS:
            write_video(place(paths["video_path"], video_key=name, **where), columns[name])
        meta["episodes"].append({"episode_index": number, "tasks": [task], "length": len(steps)})
        stats = {name: statistics(values) for name, values in (columns | index).items()}
        meta["episodes_stats"].append({"episode_index": number, "stats": stats})
        total += len(steps)
    for name, rows in meta.items():
        place(f"meta/{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    features = {name: {"dtype": str(values.dtype), "shape": [1], "names": None} for name, values in index.items()}
    features |= dict.fromkeys((STATE, "action"), {"dtype": "float32", "shape": [len(JOINTS)], "names": JOINTS})  # noqa: RUF024
    features |= {
        name: {"dtype": "video", "shape": [SIZE, SIZE, 3], "names": ["height", "width", "channels"]} for name in CAMERAS
    }
    totals = {"episodes": episodes, "frames": total, "tasks": 1, "videos": 2 * episodes, "chunks": -(-episodes // 1000)}
    info = {"codebase_version": "v2.1", "robot_type": "ur5e", "fps": FPS, "chunks_size": 1000, **paths}
    info |= {f"total_{name}": count for name, count in totals.items()} | {"splits": {"train": f"0:{episodes}"}}
    place("meta/info.json").write_text(json.dumps(info | {"features": features}, indent=2))


def ceiling(trials):
    env, rng = Arm(), np.random.default_rng(0)

    def demonstrator(goal):
        actions = demonstration(env, env.target, rng)
        return lambda observe: next(actions, env.pending)

    return sum(succeeds(env, trial, demonstrator) for trial in range(trials))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job", choices=["record", "ceiling"])
    parser.add_argument("folder", type=Path, nargs="?", default=Path("arm"))
    parser.add_argument("--episodes", type=int, default=100)
    options = parser.parse_args()
    if options.job == "record":
        record(options.folder, options.episodes)
    else:
        print(f"{ceiling(options.episodes)}/{options.episodes}")

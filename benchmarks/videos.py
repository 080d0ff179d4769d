"""LeRobot recordings of any length for the benchmarks: two cameras of 640 × 480, in the v2.1 layout.

A few episodes of PushT are encoded once, and linked to as often as needed.
"""

import json

import gymnasium
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from arm import CAMERAS, FPS, STATE, write_video
from PIL import Image

from vlwm.datasets.collection import demonstrate
from vlwm.runtime.files import write_rows
from vlwm.tasks import get_task

WIDTH, HEIGHT, DISTINCT, ROWS = 640, 480, 4, 330
PATHS = {"data_path": "data/{episode_index}.parquet", "video_path": "videos/{video_key}/{episode_index}.mp4"}


def camera_frames(count, seed=0, look="plain"):
    """PushT under a demonstrator's actions, as a camera's frames; and the actions and the pusher's places."""
    env, rows = gymnasium.make("vlwm/PushT-v0", look=look), []
    shown = demonstrate(get_task("pusht").demonstrator(), [seed], 0)[0]
    frame, info = env.reset(seed=seed, options={"state": shown.states[0]})
    for action in np.resize(shown.actions, (count, 2)):
        rows.append((np.asarray(Image.fromarray(frame).resize((WIDTH, HEIGHT))), action, info["state"][:2]))
        frame, *_, info = env.step(action)
    return [np.stack(column) for column in zip(*rows, strict=True)]


def write_recordings(folder, look, sizes):
    """A dataset `folder/N` for each number of episodes in `sizes`."""
    (folder / "clips").mkdir(parents=True)
    taken, rng = [], np.random.default_rng(0)
    for number in range(DISTINCT):
        frames, *numbers = camera_frames(ROWS, number, look)
        for camera, view in zip(CAMERAS, (frames, frames[:, ::-1]), strict=True):
            write_video(folder / f"clips/{camera}{number}.mp4", view)
        taken.append(dict(zip(("action", STATE), numbers, strict=True)))
    for size in sizes:
        root = folder / str(size)
        for part in ("meta", "data", *(f"videos/{camera}" for camera in CAMERAS)):
            (root / part).mkdir(parents=True)
        for number in range(size):
            # A little noise keeps the copies from being taken for one episode.
            columns = {
                k: list(np.float32(v + rng.normal(0, 0.01, v.shape))) for k, v in taken[number % DISTINCT].items()
            }
            columns |= {"timestamp": np.float32(np.arange(ROWS) / FPS), "episode_index": [number] * ROWS}
            pq.write_table(pa.table(columns), root / PATHS["data_path"].format(episode_index=number))
            for camera in CAMERAS:
                path = root / PATHS["video_path"].format(video_key=camera, episode_index=number)
                path.hardlink_to(folder / f"clips/{camera}{number % DISTINCT}.mp4")
        write_rows(root / "meta/episodes.jsonl", ({"episode_index": n, "length": ROWS} for n in range(size)))
        features = {name: {"dtype": "float32", "shape": [2]} for name in taken[0]}
        features |= {camera: {"dtype": "video", "shape": [HEIGHT, WIDTH, 3]} for camera in CAMERAS}
        info = {"codebase_version": "v2.1", "fps": FPS, "total_episodes": size, "features": features}
        (root / "meta/info.json").write_text(json.dumps(info | PATHS))

"""The lerobot package's side of the speed benchmark: its own writer, and its loader as `lerobot-train` sets it up."""

import os
from pathlib import Path

import torch
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from timing import serve, timed

import vlwm

NAME = "vlwm/bench"


def make_videos(source, out):
    """The same episodes in LeRobot's default layout and codec."""
    data = vlwm.open_dataset(source)
    features = {name: {"dtype": "video", "shape": (*data.frame_shape, 3), "names": None} for name in data.cameras}
    features |= {name: {"dtype": "float32", "shape": (2,), "names": None} for name in ("action", "observation.state")}
    options = {"streaming_encoding": True, "encoder_drop_on_full": False}
    written = LeRobotDataset.create(NAME, round(data.fps), features, Path(out), **options)
    for episode in data:
        columns = {name: data.view(name).frames(episode.rows).numpy() for name in data.cameras}
        columns |= {"action": data.actions[episode.rows], "observation.state": episode.state}
        for values in zip(*columns.values(), strict=True):
            written.add_frame(dict(zip(columns, values, strict=True)) | {"task": "push"})
        written.save_episode()
    written.finalize()
    return {}


def video_passes(path):
    """The first pass opens the data, and its workers stay for the second. They are forked, which starts quickest."""
    loaders = []

    def one_pass():
        if not loaders:
            data = LeRobotDataset(NAME, path, return_uint8=True)
            options = {"num_workers": os.cpu_count(), "persistent_workers": True, "multiprocessing_context": "fork"}
            loaders.append(torch.utils.data.DataLoader(data, 32, shuffle=True, **options))
        for _ in loaders[0]:
            pass

    cold, warm = timed(one_pass, 2)
    data = loaders[0].dataset
    return {"seconds": {"cold": [cold], "warm": [warm]}, "units": len(data), "notes": {"decoder": data._video_backend}}


if __name__ == "__main__":
    serve(globals())

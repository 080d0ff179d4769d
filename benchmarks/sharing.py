"""Does sharing frames among windows shorten the time to a fixed success on TwoRoom?

Each recipe trains for longer and longer until it meets its target on validation trials. A JSON row is printed
for every run.
"""

import json
import time
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import vlwm
from vlwm.report.statistics import rate
from vlwm.training.latents import LatentTable

PARTS_LENGTHS, JOINT_LENGTHS = (750, 1100), (100, 150, 220, 330, 500, 750)
JOINT = {"encoder": "conv", "image_size": 32, "learning_rate": 3e-3, "curriculum": False, "guide_ratio": 0.0}


def encode_anew(table, rows):
    return table.model.encode(table.corpus.frames(rows))


def time_to_success(name, data, offset, target, **settings):
    for steps in JOINT_LENGTHS if "encoder" in settings else PARTS_LENGTHS:
        with TemporaryDirectory() as run:
            began = time.perf_counter()
            vlwm.train(data, run, "cpu", steps=steps, **settings)
            row = {"recipe": name, "seed": settings["seed"], "steps": steps}
            row["seconds"] = round(time.perf_counter() - began, 1)
            success = rate(vlwm.evaluate(run, offsets=[offset], split="validation", controls=False))
        print(json.dumps(row | {"offset": offset, "success": str(success)}), flush=True)
        if success.share >= target:
            return


with TemporaryDirectory() as folder:
    data = vlwm.collect("tworoom", Path(folder) / "data.h5", episodes=1000, image_size=64)
    # The preset as it is: a frame is encoded once for all its windows, or anew for each.
    for name, context in {"once": nullcontext(), "anew": patch.object(LatentTable, "__getitem__", encode_anew)}.items():
        with context:
            time_to_success(f"parts, frames encoded {name}", data, 75, 0.9, seed=0)
    # With an encoder that learns too: 72 windows an update, from 432 frames or from 192.
    for seed in range(3):
        time_to_success("conv, 1 window a segment", data, 25, 0.9, seed=seed, segment_frames=6, batch_size=72, **JOINT)
        time_to_success("conv, 3 windows a segment", data, 25, 0.9, seed=seed, segment_frames=8, batch_size=24, **JOINT)

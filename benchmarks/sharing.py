"""Does sharing frames among windows shorten the time to a fixed success?

Trains the cpu preset with the conv encoder, whose frames cost the most, on TwoRoom. Every update encodes
about the same number of frames: as single windows of 6, or as segments of 16 that hold 11 windows each.
A JSON row is printed for each run; each doubling of the run's length stops once TARGET is met.
"""

import json
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import vlwm
from vlwm.report.statistics import rate

TARGET, FRAMES_PER_UPDATE = 0.95, 384
LENGTHS = (100, 140, 200, 280, 400, 560, 800, 1120, 1600)

with TemporaryDirectory() as folder:
    data = vlwm.collect("tworoom", Path(folder) / "data.h5", episodes=1000, image_size=32)
    for seed in range(3):
        for frames in (6, 16):
            for steps in LENGTHS:
                run, began = Path(folder) / f"{seed}-{frames}-{steps}", time.perf_counter()
                vlwm.train(
                    data, run, "cpu", encoder="conv", image_size=32, guide_ratio=0.0, seed=seed, steps=steps,
                    segment_frames=frames, batch_size=FRAMES_PER_UPDATE // frames,
                )  # fmt: skip
                seconds = round(time.perf_counter() - began, 1)
                success = rate(vlwm.evaluate(run, offsets=[25], split="validation", controls=False))
                row = {"seed": seed, "segment_frames": frames, "steps": steps, "seconds": seconds}
                print(json.dumps(row | {"success": str(success)}), flush=True)
                if success.share >= TARGET:
                    break

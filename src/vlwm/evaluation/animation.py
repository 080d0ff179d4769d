"""A trial as a looping picture, beside its goal."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image

from vlwm.evaluation.trials import Trials
from vlwm.runtime.files import replacing
from vlwm.runtime.sampling import evenly
from vlwm.tasks.base import Task

_SIZE, _MOST_FRAMES, _GAP = 112, 26, 4


def save_animation(path: Path, task: Task, trial: Trials, states: np.ndarray) -> None:
    shown = evenly(len(states), _MOST_FRAMES)
    frames = [task.draw(torch.from_numpy(states[[step]]), _SIZE, trial.shots(step))[0].numpy() for step in shown]
    target = trial.dataset.draw(trial.rows + trial.offset, _SIZE)[0].numpy()
    save_frames(path, frames, target, np.diff(shown * 60).tolist())


def save_frames(path: Path, frames: list[np.ndarray], target: np.ndarray, milliseconds: list[int]) -> None:
    """`milliseconds` are those of all frames but the last, which lingers."""
    gap = np.full((len(target), _GAP, 3), 128, np.uint8)
    first, *rest = (Image.fromarray(np.hstack([frame, gap, target])) for frame in frames)
    durations = [*milliseconds, 1200]
    path.parent.mkdir(exist_ok=True)
    with replacing(path) as scratch:
        first.save(scratch, "WEBP", save_all=True, append_images=rest, duration=durations, quality=85, method=0)

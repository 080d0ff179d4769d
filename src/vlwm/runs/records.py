"""The files of a run folder, and the row that every score is derived from."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from vlwm.errors import VlwmError, require
from vlwm.runtime.files import read_json, read_rows, replacing, write_rows

RUN_FORMAT = 1
CONFIG = "config.json"
METRICS = "metrics.jsonl"
MODEL = "model"
RESUME = "resume.pt"
FEATURES = "features.bin"
OUTCOMES = "outcomes.jsonl"
DRIFT = "drift.jsonl"
PROBES = "probes.jsonl"
DECODER = "decoder.safetensors"
IMAGINED = "imagined.npz"
ANIMATIONS = "animations"
REPORT = "report.html"
STUDY = "study.json"
STEPS = "steps.jsonl"

CONTROLS = ("random", "nothing", "replay")


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """One trial."""

    task: str
    method: str
    seed: int
    """The model's training seed."""
    model: str
    """Fingerprint of the weights."""
    planner: str
    """With its settings, as in `p1-k3`."""
    trial_set: str
    """Split, data fingerprint, trial seed and count. Equal sets hold identical trials at each offset."""
    offset: int
    budget: int
    episode: int
    source: int | None
    """The demonstration that the episode replays; trials that share one are not independent."""
    start: int
    success: bool
    """The goal held after some step."""
    solved_at_start: bool
    steps: int
    """Steps to the first success, or else the budget."""
    held_at_end: bool
    final_distance: float
    object_success: bool | None
    """Success by the moved object alone, where the task's rule asks for more."""

    @property
    def cell(self) -> tuple[str, str, str, int, int]:
        """What the trials behind one figure in a table have in common."""
        return self.model, self.trial_set, self.planner, self.offset, self.budget

    @property
    def trial(self) -> tuple[int, int, int]:
        return self.offset, self.episode, self.start

    @property
    def origin(self) -> int:
        """Trials that share this are not independent."""
        return self.episode if self.source is None else self.source


@dataclass(frozen=True, kw_only=True)
class Imagined:
    """N held-out stretches of T frames a block apart, each as uint8 (N, T, size, size, 3)."""

    method: str
    seed: int
    model: str
    data: str
    """The dataset's fingerprint."""
    rows: np.ndarray
    """(N, T) rows of that dataset."""
    truth: np.ndarray
    reconstructed: np.ndarray
    """Each true frame, encoded and decoded: the best that a prediction can look."""
    predicted: np.ndarray
    """Open loop from the first frame."""
    cost_maps: np.ndarray | None = None
    """TwoRoom only, (1 or 2, side, side): latent distance to a goal, then the guide's steps to it."""
    map_goal: np.ndarray | None = None
    """That goal's column and row."""


def write_imagined(folder: Path, imagined: Imagined) -> None:
    with replacing(folder / IMAGINED) as scratch, scratch.open("wb") as file:
        np.savez_compressed(file, **{name: value for name, value in vars(imagined).items() if value is not None})


def read_imagined(folder: Path) -> Imagined | None:
    if not (folder / IMAGINED).exists():
        return None
    try:
        with np.load(folder / IMAGINED) as file:
            return Imagined(**{name: array if array.ndim else array.item() for name, array in file.items()})
    except (BadZipFile, EOFError, ValueError, TypeError):
        raise VlwmError(f"{folder / IMAGINED} is damaged; run vlwm imagine again.") from None


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    """A run's or a study's description."""
    found = read_json(path)
    require(isinstance(found, dict) and {"format", "settings"} <= found.keys(), f"{path} is not from vlwm.")
    require(found["format"] <= newest, f"{path} has format {found['format']}; this vlwm reads up to {newest}.")
    return found


def read_run(folder: Path) -> dict[str, Any]:
    return read_versioned(folder / CONFIG, RUN_FORMAT)


def is_run(folder: Path) -> bool:
    return (folder / CONFIG).is_file() and (folder / MODEL).is_dir()


def read_outcomes(folder: Path) -> list[Outcome]:
    """An archived run may hold its rows gzipped."""
    path = folder / OUTCOMES
    try:
        return [Outcome(**row) for row in read_rows(path if path.exists() else folder / f"{OUTCOMES}.gz")]
    except TypeError as error:
        raise VlwmError(f"{folder / OUTCOMES} has a row that is not an outcome: {error}.") from None


def write_outcomes(folder: Path, outcomes: list[Outcome]) -> None:
    write_rows(folder / OUTCOMES, map(asdict, outcomes))


def animation_name(outcome: Outcome) -> str:
    o = outcome
    return f"{o.model}_{o.trial_set}_{o.planner}_{o.offset}_{o.budget}_{o.episode}_{o.start}.webp"

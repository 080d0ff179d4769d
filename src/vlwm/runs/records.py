"""The names of a run folder's files, and the rows that every score is derived from."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from vlwm.errors import require
from vlwm.runtime.files import read_json

CONFIG = "config.json"
METRICS = "metrics.jsonl"
MODEL = "model"
RESUME = "resume.pt"
FEATURES = "features.bin"
OUTCOMES = "outcomes.jsonl"
DRIFT = "drift.jsonl"
PROBES = "probes.jsonl"
SCORES = "scores.jsonl"
SIGHT = "sight.jsonl"
ATTENTION = "attention.webp"
DECODER = "decoder.safetensors"
IMAGINED = "imagined.npz"
ANIMATIONS = "animations"
REPORT = "report.html"
EXPORT = "export"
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
    """Split, look, data fingerprint, trial seed and count. Equal sets hold identical trials at each offset."""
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
    policy: str | None = None
    """What chose the actions in the episode, and so the goal; None if its file does not say."""
    goal: int | None = None
    """Which of OGBench's goals it is, from 1. Such a trial has no offset and no start: both are 0."""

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


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    """A run's or a study's description."""
    found = read_json(path)
    require(isinstance(found, dict) and {"format", "settings"} <= found.keys(), f"{path} is not from vlwm.")
    require(found["format"] <= newest, f"{path} has format {found['format']}; this vlwm reads up to {newest}.")
    return found


def animation_name(outcome: Outcome) -> str:
    o = outcome
    return f"{o.model}_{o.trial_set}_{o.planner}_{o.offset}_{o.budget}_{o.episode}_{o.start}.webp"


Grade = Literal["good", "doubtful", "bad"]


@dataclass(frozen=True, kw_only=True)
class Score:
    """Plans toward a later frame of held-out episodes, against the actions that were recorded."""

    grade: Grade
    verdict: str
    split: str
    episodes: int
    stretches: int
    horizons: list[int]
    joints: list[str]
    errors: dict[str, list[list[float]]]
    """For the plan, each baseline and each control: (horizons, joints) RMS errors so far, in the data's units."""
    shares: dict[str, list[list[float]]]
    """For the same, at each horizon and then at the end: the error over holding still's, and its 95% interval."""
    largest_step: float
    """As a share of the data's largest, for the joint that comes nearest to it."""
    unfamiliar: float
    """The share of frames that an agent would have refused."""


@dataclass(frozen=True, kw_only=True)
class Eyesight:
    """Whether a model's latents hold what planning needs."""

    grade: Grade
    verdict: str
    tells_actions: float
    """The share of stretches in which the true actions predict the outcome better than those of `rivals` others."""
    rivals: int
    follows_motion: float
    """The share of the variance in where pixels changed that two frames' latents explain."""

"""The files of a run folder, and the row that every score is derived from."""

from dataclasses import asdict, dataclass
from pathlib import Path

from vlwm.errors import VlwmError
from vlwm.files import read_rows, write_rows

CONFIG = "config.json"
METRICS = "metrics.jsonl"
MODEL = "model"
RESUME = "resume.pt"
OUTCOMES = "outcomes.jsonl"
ANIMATIONS = "animations"
REPORT = "report.html"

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


def is_run(folder: Path) -> bool:
    return (folder / CONFIG).is_file() and (folder / MODEL).is_dir()


def read_outcomes(folder: Path) -> list[Outcome]:
    try:
        return [Outcome(**row) for row in read_rows(folder / OUTCOMES)]
    except TypeError as error:
        raise VlwmError(f"{folder / OUTCOMES} has a row that is not an outcome: {error}.") from None


def write_outcomes(folder: Path, outcomes: list[Outcome]) -> None:
    write_rows(folder / OUTCOMES, map(asdict, outcomes))


def animation_name(outcome: Outcome) -> str:
    o = outcome
    return f"{o.model}_{o.trial_set}_{o.planner}_{o.offset}_{o.budget}_{o.episode}_{o.start}.webp"

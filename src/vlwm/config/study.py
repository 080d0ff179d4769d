"""The study's parts, variants and planners, by the names that its folders and rows use."""

from dataclasses import dataclass
from typing import Any, Literal, get_args

from vlwm.config.settings import Settings, setting

Part = Literal["table1", "table2", "table3", "figure3", "drift", "backbone"]
FORMAT = 1
PARTS: tuple[Part, ...] = get_args(Part)
OFFSETS = (25, 50, 75, 100)
BUDGET = 50
HORIZONS, HORIZON_BUDGET = (5, 10, 20), 100
"""A plan of 20 blocks takes 100 steps to carry out, so the horizons are compared under that budget."""

METHODS = ("vlwm", "lewm")
ABLATIONS = {"eq3": "p1-k5", "sampled": "p1-k5", "one-step": "p1-k1", "lewm-untuned": "p1-k1"}
_UNGUIDED = {"guide_ratio": 0.0}
VARIANTS: dict[str, dict[str, Any]] = {
    "vlwm": {},
    "lewm": {"method": "lewm"},
    "no-curriculum": {"curriculum": False, **_UNGUIDED},
    "eq3": {"target": "ema", "sigreg_weight": 0.0, **_UNGUIDED},
    "sampled": {"horizons": "sampled", **_UNGUIDED},
    "one-step": {"max_jump": 1, **_UNGUIDED},
    "lewm-untuned": {"method": "lewm", **_UNGUIDED},
    "backbone": {"encoder": "backbone"},
}
PAPER_PLANNERS = ("p1-k3", "p1-k5", "p2-k5", "p3-k3", "p3-k5")
ONE_STEP = "p1-k1"
BEST, CHOSEN = "best", "chosen"
"""Stand-ins for a planner: the best of the paper's five on a cell's test trials, and P1 with the k* of validation."""


@dataclass(frozen=True, kw_only=True)
class StudyConfig(Settings):
    """How much of the paper's study is run, and by how many processes."""

    seeds: int = setting(0, "Training seeds for every task; 0 takes the preset's. More can be added later.", 0, 100)
    trials: int = setting(0, "Test trials in a cell; 0 takes the preset's.", 0, 100_000)
    workers: int = setting(0, "Runs at a time; 0 takes one a core, or three on a GPU.", 0, 1024)
    parts: tuple[Part, ...] = setting((), "Only these parts; by default all.")
    tasks: tuple[str, ...] = setting((), "Only these of tworoom, pusht and cube; by default all.")
    dry_run: bool = setting(False, "Say what is left to do, and stop.")

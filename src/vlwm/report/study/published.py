"""The figures that the paper reports."""

import numpy as np

from vlwm.config.study import BEST, CHOSEN, OFFSETS, ONE_STEP, PAPER_PLANNERS

_TASKS = ("pusht", "cube", "tworoom")
# Tables 1 and 2: success in percent, by task and then by offset.
_SUCCESS = {
    ("lewm", ONE_STEP): ((90, 46, 12, 8), (74, 44, 46, 42), (88, 58, 34, 36)),
    ("vlwm", "p1-k3"): ((84, 52, 6, 2), (70, 48, 52, 46), (94, 80, 62, 58)),
    ("vlwm", "p1-k5"): ((88, 56, 14, 8), (72, 44, 50, 44), (90, 70, 60, 62)),
    ("vlwm", "p2-k5"): ((86, 52, 10, 6), (74, 54, 54, 50), (92, 72, 66, 52)),
    ("vlwm", "p3-k3"): ((94, 60, 20, 12), (68, 52, 48, 44), (96, 70, 64, 60)),
    ("vlwm", "p3-k5"): ((84, 48, 8, 4), (66, 46, 50, 40), (90, 80, 70, 68)),
    ("vlwm", BEST): ((94, 60, 20, 12), (74, 54, 54, 50), (96, 80, 70, 68)),
    ("no-curriculum", BEST): ((90, 58, 14, 8), (72, 60, 62, 48), (96, 76, 68, 64)),
}
PROBES = {
    "lewm": {"pusher position": (0.088, 0.955), "block position": (0.029, 0.975), "block angle": (0.169, 0.882)},
    "vlwm": {"pusher position": (0.076, 0.971), "block position": (0.035, 0.981), "block angle": (0.142, 0.904)},
}
"""Table 3, on PushT: mean squared error and Pearson's r."""


def success(task: str, variant: str, planner: str, offset: int) -> int | None:
    rows = _SUCCESS.get((variant, planner))
    return rows[_TASKS.index(task)][OFFSETS.index(offset)] if rows else None


def scores(task: str, variant: str, planner: str, offset: int) -> np.ndarray:
    """In the form of `Findings.scores`. The paper has no validation, so its k* is the task's better P1 row."""
    if planner == CHOSEN:
        planner = max(PAPER_PLANNERS[:2], key=lambda fixed: sum(_SUCCESS[variant, fixed][_TASKS.index(task)]))
    return np.array([success(task, variant, planner, offset)], float)

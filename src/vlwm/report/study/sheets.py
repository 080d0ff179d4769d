"""The paper's tables, with our figures beside its own."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from vlwm.config.study import BEST, CHOSEN, HORIZON_BUDGET, HORIZONS, METHODS, OFFSETS, ONE_STEP
from vlwm.report.items import Cell, Sheet
from vlwm.report.latents import probe_sheet
from vlwm.report.page import PAIRED_NOTE
from vlwm.report.statistics import Estimate, paired, rate
from vlwm.report.study import published
from vlwm.report.study.claims import spikiness
from vlwm.report.study.findings import METHOD_NAMES, TASKS, Findings, Missing

_BASELINE = ("lewm", ONE_STEP)
_PLANNERS = {
    "LeWM": _BASELINE,
    "P1, k = 3": ("vlwm", "p1-k3"),
    "P1, k = 5": ("vlwm", "p1-k5"),
    "P2, K = 5": ("vlwm", "p2-k5"),
    "P3, K = 3": ("vlwm", "p3-k3"),
    "P3, K = 5": ("vlwm", "p3-k5"),
}
_SINGLE_STEPS = {"P1, k = 1": ("vlwm", ONE_STEP)}
_AGENTS = {
    **_PLANNERS,
    "Best of those five, chosen on the test": ("vlwm", BEST),
    "P1, k* chosen on validation": ("vlwm", CHOSEN),
    **_SINGLE_STEPS,
    "VLWM, guided": ("vlwm", "guided"),
    "LeWM, guided": ("lewm", "guided"),
}
_CONTROLS = {"Random actions": "random", "Doing nothing": "nothing", "Replay of the recorded actions": "replay"}
_CURRICULA = {"With the curriculum": "vlwm", "Without": "no-curriculum"}
_OBJECTIVES = {
    "VLWM": ("vlwm", "p1-k5"),
    "No curriculum": ("no-curriculum", "p1-k5"),
    "Eq. 3 to the letter: averaged target, no SIGReg": ("eq3", "p1-k5"),
    "One sampled k in each update": ("sampled", "p1-k5"),
    "Token predictor with K = 1": ("one-step", ONE_STEP),
    "LeWM with VLWM's settings": ("lewm-untuned", ONE_STEP),
    "LeWM": _BASELINE,
}
_OFFSET_COLUMNS = [f"offset {offset}" for offset in OFFSETS]
_TRAINING_COLUMNS = ["gradient norm", "its peak / median", "effective rank"]

Lazy = Callable[[], Cell]


def _sheet(title: str, columns: Sequence[str], rows: Mapping[str, Sequence[Lazy]], **options: Any) -> list[Sheet]:
    """The sheet, without the rows of parts that were not run; nothing if none was."""

    def filled(make: Lazy) -> Cell | None:
        try:
            return make()
        except Missing:
            return None

    cells = {label: row for label, makers in rows.items() if any(row := [filled(make) for make in makers])}
    return [Sheet(title, columns, cells, **options)] if cells else []


class Tables:
    def __init__(self, findings: Findings) -> None:
        self.findings = findings

    def planners(self, task: str) -> list[Sheet]:
        rows = _AGENTS | {label: ("vlwm", name) for label, name in _CONTROLS.items()}
        success = {label: [partial(self._success, task, v, p, o) for o in OFFSETS] for label, (v, p) in rows.items()}
        gains = {
            label: [partial(self._gain, task, row, _BASELINE, o) for o in OFFSETS]
            for label, row in _AGENTS.items()
            if row != _BASELINE
        }
        return [
            *_sheet(f"Table 1, {TASKS[task]}", _OFFSET_COLUMNS, success),
            *_sheet(f"Gain over LeWM, {TASKS[task]}", _OFFSET_COLUMNS, gains, note=PAIRED_NOTE, folded=True),
        ]

    def curriculum(self, task: str) -> list[Sheet]:
        if not self.findings.runs[task, "no-curriculum"]:
            return []
        rows: dict[str, list[Lazy]] = {
            label: [*(partial(self._success, task, variant, BEST, o) for o in OFFSETS), *self._training(task, variant)]
            for label, variant in _CURRICULA.items()
        }
        gains = [partial(self._gain, task, ("vlwm", BEST), ("no-curriculum", BEST), o) for o in OFFSETS]
        rows["Gain"] = [*gains, *[partial(Cell, "")] * len(_TRAINING_COLUMNS)]
        return _sheet(f"Table 2, {TASKS[task]}", _OFFSET_COLUMNS + _TRAINING_COLUMNS, rows)

    def objectives(self) -> list[Sheet]:
        if not self.findings.runs["tworoom", "eq3"]:
            return []
        offset, usual = OFFSETS[-1], _OBJECTIVES["VLWM"]
        rows: dict[str, list[Lazy]] = {
            label: [
                partial(self._success, "tworoom", *row, offset, beside=False),
                partial(self._gain, "tworoom", row, usual, offset) if row != usual else partial(Cell, ""),
                *self._training("tworoom", row[0]),
            ]
            for label, row in _OBJECTIVES.items()
        }
        note = "Each model plans with P1 at its longest jump. Counts show how many seeds a row has."
        return _sheet("Objectives, TwoRoom at offset 100", ["success", "gain", *_TRAINING_COLUMNS], rows, note=note)

    def horizons(self) -> list[Sheet]:
        def cell(variant: str, planner: str, horizon: int) -> Cell:
            label = planner + f"-horizon={horizon}" * (horizon != HORIZONS[0])
            return Cell.of_rate(rate(self.findings.trials("tworoom", variant, label, OFFSETS[-1], HORIZON_BUDGET)))

        rows = {
            label: [partial(cell, v, p, h) for h in HORIZONS] for label, (v, p) in (_PLANNERS | _SINGLE_STEPS).items()
        }
        note = f"First seed. The budget is {HORIZON_BUDGET} steps, which the longest plan needs to be carried out."
        return _sheet("Planning horizons, TwoRoom at offset 100", [f"{h} blocks" for h in HORIZONS], rows, note=note)

    def probes(self, task: str, variants: Sequence[str] = METHODS) -> list[Sheet]:
        rows = [row for variant in variants for run in self.findings.runs[task, variant] for row in run.probes]
        if not rows:
            return []
        title = (
            "Table 3, PushT" if task == "pusht" else f"Probes, {TASKS[task] if variants == METHODS else variants[0]}"
        )
        sheet = probe_sheet(title, rows, self.findings.names)
        if task != "pusht":
            return [replace(sheet, folded=variants == METHODS)]
        cells = {}
        for method, name in METHOD_NAMES.items():
            if name in sheet.rows:
                papers = map(published.PROBES[method].get, sheet.columns)
                cells[name] = list(map(_beside_probe, sheet.rows[name], papers))
        return [replace(sheet, rows=cells)]

    def backbone(self) -> list[Sheet]:
        planners = {"P1, k = 5": "p1-k5", "guided": "guided", "Random actions": "random"}
        rows = {
            label: [partial(self._success, "tworoom", "backbone", p, o) for o in OFFSETS]
            for label, p in planners.items()
        }
        return _sheet("Frozen backbone, TwoRoom", _OFFSET_COLUMNS, rows) + self.probes("tworoom", ["backbone"])

    def _success(self, task: str, variant: str, planner: str, offset: int, beside: bool = True) -> Cell:
        failures = [row["failure"] for row in self.findings.log(task, variant) if "failure" in row]
        if len(failures) == len(self.findings.runs[task, variant]) > 0:
            return Cell("stopped", detail=failures[0])
        trials = self.findings.trials(task, variant, planner, offset)
        cell = Cell.of_rate(rate(trials))
        remarks = [", ".join(dict.fromkeys(o.planner for o in trials))] * (planner in (BEST, CHOSEN))
        remarks += [f"{len(failures)} more seeds stopped"] * bool(failures)
        cell = replace(cell, detail=" · ".join([cell.detail, *remarks]))
        return cell.beside(published.success(task, variant, planner, offset)) if beside else cell

    def _gain(self, task: str, first: tuple[str, str], second: tuple[str, str], offset: int) -> Cell:
        return Cell.of_difference(paired(*(self.findings.trials(task, *row, offset) for row in (first, second))))

    def _training(self, task: str, variant: str) -> list[Lazy]:
        def mean(measure: str, last: bool) -> Cell:
            rows = self.findings.rows(task, variant, "metrics", stage="dynamics")
            values = list({row["seed"]: row[measure] for row in rows}.values()) if last else [r[measure] for r in rows]
            return Cell(f"{np.mean(values):.3g}", numbers={"value": float(np.mean(values))})

        def spikes() -> Cell:
            return Cell.of_estimate(Estimate.of(spikiness(self.findings, task, variant)), ".2f")

        return [partial(mean, "gradient_median", False), spikes, partial(mean, "effective_rank", True)]


def _beside_probe(cell: Cell | None, paper: tuple[float, float] | None) -> Cell | None:
    if cell is None or paper is None:
        return cell
    error, r = paper
    return replace(cell, numbers={**cell.numbers, "paper_r": r}).beside(error, f"{error}, r = {r}")

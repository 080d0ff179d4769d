"""A study folder's results, by task and variant."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from vlwm.config.study import BEST, BUDGET, CHOSEN, FORMAT, OFFSETS, PAPER_PLANNERS, VARIANTS
from vlwm.errors import require
from vlwm.report.run_files import Names, RunFiles
from vlwm.report.statistics import Bootstrap, Draws
from vlwm.report.tables import grouped
from vlwm.runs import records
from vlwm.runs.records import Outcome
from vlwm.runtime.files import read_rows

TASKS = {"tworoom": "TwoRoom", "pusht": "PushT", "cube": "Cube"}
METHOD_NAMES = {"vlwm": "VLWM", "lewm": "LeWM"}


class Missing(LookupError):
    """A result of a part that has not been run."""


class Findings:
    def __init__(self, folder: Path) -> None:
        self.settings = records.read_versioned(folder / records.STUDY, FORMAT)["settings"]
        self.runs: dict[tuple[str, str], list[RunFiles]] = defaultdict(list)
        self.names: Names = {}
        self._cells: dict[tuple[str, str, str, str, int, int], list[Outcome]] = defaultdict(list)
        self._bootstraps: dict[str, Bootstrap] = {}
        for stream, task in enumerate(TASKS):
            origins = set()
            for variant in VARIANTS:
                for log in sorted(folder.glob(f"{task}/{variant}-[0-9]*/{records.STEPS}")):
                    self.runs[task, variant].append(run := RunFiles.read(log.parent))
                    self.names |= dict.fromkeys(run.models, METHOD_NAMES.get(variant, variant))
                    self._add(task, variant, run.outcomes)
                    origins |= {o.origin for o in run.outcomes if variant != "backbone" and _split(o) == "test"}
            self._bootstraps[task] = Bootstrap(np.array(sorted(origins)), stream)
        self.tasks = [task for task in TASKS if any(self.runs[task, variant] for variant in VARIANTS)]
        require(self.tasks, f"{folder} has no finished run yet.")

    def _add(self, task: str, variant: str, outcomes: list[Outcome]) -> None:
        # Evaluating a run by hand adds other sets of trials; the study's own are the first of each split.
        own_sets = {_split(outcome): outcome.trial_set for outcome in reversed(outcomes)}.values()
        outcomes = [outcome for outcome in outcomes if outcome.trial_set in own_sets]
        fixed = grouped(
            (o for o in outcomes if _split(o) == "validation" and o.planner[:2] == "p1"), lambda o: o.planner
        )
        # A tie goes to the longer jump, which is the quicker.
        chosen = max(fixed, key=lambda label: (np.mean([o.success for o in fixed[label]]), label), default=None)
        for o in outcomes:
            for planner in [o.planner] + [CHOSEN] * (o.planner == chosen):
                self._cells[task, variant, _split(o), planner, o.offset, o.budget].append(o)

    def trials(self, task: str, variant: str, planner: str, offset: int, budget: int = BUDGET) -> list[Outcome]:
        """The test trials of a cell, for all seeds. `BEST` gives those of the best of the paper's five planners."""
        if planner == BEST:
            rivals = [self.trials(task, variant, name, offset) for name in PAPER_PLANNERS]
            return max(rivals, key=lambda outcomes: np.mean([outcome.success for outcome in outcomes]))
        if (key := (task, variant, "test", planner, offset, budget)) not in self._cells:
            raise Missing(key)
        return self._cells[key]

    def has_every_planner(self, task: str) -> bool:
        return all((task, "vlwm", "test", p, o, BUDGET) in self._cells for p in PAPER_PLANNERS for o in OFFSETS)

    def scores(self, task: str, variant: str, planner: str, offset: int) -> Draws:
        """Success in percent. For `BEST`, each resample chooses its own best."""
        if planner == BEST:
            return np.max([self.scores(task, variant, name, offset) for name in PAPER_PLANNERS], axis=0)
        return 100 * self._bootstraps[task].share(self.trials(task, variant, planner, offset))

    def rows(self, task: str, variant: str, kind: str, **wanted: object) -> list[dict]:
        """The `probes`, `drift` or `metrics` rows of all seeds that have the `wanted` values."""
        rows = [{"seed": run.settings["seed"]} | row for run in self.runs[task, variant] for row in getattr(run, kind)]
        if not (rows := [row for row in rows if wanted.items() <= row.items()]):
            raise Missing(task, variant, kind)
        return rows

    def log(self, task: str, variant: str) -> list[dict]:
        return [row for run in self.runs[task, variant] for row in read_rows(run.folder / records.STEPS)]


def _split(outcome: Outcome) -> str:
    return outcome.trial_set.split("-")[0]

"""The files of run folders, and the names under which their models are shown."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vlwm.runs import records
from vlwm.runs.records import Imagined, Outcome
from vlwm.runs.run import Run
from vlwm.runtime.files import read_rows

Rows = list[dict[str, Any]]
Names = dict[str, str]
"""A label for each model's fingerprint. Models that share one are pooled."""


@dataclass(frozen=True)
class RunFiles:
    folder: Path
    settings: dict[str, Any]
    metrics: Rows
    outcomes: list[Outcome]
    probes: Rows
    drift: Rows
    imagined: Imagined | None
    sight: Rows
    scores: Rows

    @classmethod
    def read(cls, folder: Path) -> "RunFiles":
        run, settings = Run(folder), {}
        if config := run.description:
            settings = config["settings"] | {"data": " ".join(item["fingerprint"] for item in config["data"])}
        metrics, probes, drift = (read_rows(folder / name) for name in (records.METRICS, records.PROBES, records.DRIFT))
        verdicts = read_rows(run / records.SIGHT), read_rows(run / records.SCORES)
        return cls(folder, settings, metrics, run.outcomes(), probes, drift, run.imagined(), *verdicts)

    @property
    def name(self) -> str:
        return self.folder.resolve().name

    @property
    def models(self) -> dict[str, tuple[str, str]]:
        """The task, where it is known, and the method of each model with results here."""
        measured = [*self.probes, *self.drift, *self.scores, *([vars(self.imagined)] if self.imagined else [])]
        unplaced = {row["model"]: ("", row["method"]) for row in measured}
        return unplaced | {outcome.model: (outcome.task, outcome.method) for outcome in self.outcomes}


def name_models(runs: Sequence[RunFiles]) -> Names:
    """Runs that differ only in seed are pooled. Other models that share a method are told apart by folder."""
    recipes: dict[tuple[str, str], dict[str, list[tuple[str, str]]]] = {}
    for run in runs:
        for model, kind in run.models.items():
            recipe = repr(run.settings | {"seed": None}) if run.settings else model
            recipes.setdefault(kind, {}).setdefault(recipe, []).append((run.name, model))
    names: Names = {}
    for (_, method), groups in recipes.items():
        firsts = [members[0][0] for members in groups.values()]
        for members in groups.values():
            folder, first_model = members[0]
            name = method if len(groups) == 1 else folder if firsts.count(folder) == 1 else f"{folder} {first_model}"
            models = {model for _, model in members}
            names |= dict.fromkeys(models, name if len(models) == 1 else f"{name} ({len(models)} seeds)")
    return names

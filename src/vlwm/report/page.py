"""One self-contained HTML page for one run or several."""

import base64
import io
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from vlwm import records
from vlwm.errors import require
from vlwm.files import read_json, read_rows, write_text
from vlwm.records import Outcome
from vlwm.report.figures import learning_figure, success_figure
from vlwm.report.tables import Table, make_tables

_MOST_ANIMATIONS = 48


@dataclass(frozen=True)
class _Run:
    folder: Path
    settings: dict[str, Any]
    metrics: list[dict[str, Any]]
    outcomes: list[Outcome]

    @property
    def name(self) -> str:
        return self.folder.resolve().name


def write_report(*folders: str | os.PathLike[str], out: str | os.PathLike[str] | None = None) -> Path:
    """Write the page, by default as `report.html` in the first folder."""
    runs = [_read_run(Path(folder)) for folder in folders]
    environment = jinja2.Environment(loader=jinja2.PackageLoader("vlwm.report", ""), autoescape=True)
    page = environment.get_template("page.html").render(
        title=", ".join(run.name for run in runs),
        tables=[(table, _svg(success_figure(table))) for table in _tables(runs)],
        runs=[(run, _svg(learning_figure(run.metrics)) if run.metrics else None, _animations(run)) for run in runs],
    )
    path = Path(out) if out else runs[0].folder / records.REPORT
    path.parent.mkdir(parents=True, exist_ok=True)
    write_text(path, page)
    return path


def read_tables(*folders: str | os.PathLike[str]) -> list[Table]:
    return _tables([_read_run(Path(folder)) for folder in folders])


def _tables(runs: Sequence[_Run]) -> list[Table]:
    """Runs that differ only in seed are pooled. Other models that share a method are told apart by folder."""
    recipes: dict[tuple[str, str], dict[str, list[tuple[str, str]]]] = {}
    for run in runs:
        for task, method, model in dict.fromkeys((o.task, o.method, o.model) for o in run.outcomes):
            recipe = repr(run.settings | {"seed": None}) if run.settings else model
            recipes.setdefault((task, method), {}).setdefault(recipe, []).append((run.name, model))
    names: dict[str, str] = {}
    for (_, method), groups in recipes.items():
        firsts = [members[0][0] for members in groups.values()]
        for members in groups.values():
            folder, first_model = members[0]
            name = method if len(groups) == 1 else folder if firsts.count(folder) == 1 else f"{folder} {first_model}"
            models = {model for _, model in members}
            names |= dict.fromkeys(models, name if len(models) == 1 else f"{name} ({len(models)} seeds)")
    return make_tables([outcome for run in runs for outcome in run.outcomes], names)


def _read_run(folder: Path) -> _Run:
    metrics, outcomes = read_rows(folder / records.METRICS), records.read_outcomes(folder)
    require(metrics or outcomes, f"{folder} has no {records.OUTCOMES} or {records.METRICS} to report on.")
    settings = {}
    if (folder / records.CONFIG).exists():
        config = read_json(folder / records.CONFIG)
        settings = config["settings"] | {"data": " ".join(item["fingerprint"] for item in config["data"])}
    return _Run(folder, settings, metrics, outcomes)


def _animations(run: _Run) -> list[tuple[Outcome, str]]:
    files = {path.name: path for path in (run.folder / records.ANIMATIONS).glob("*.webp")}
    shown = [(o, files[name]) for o in run.outcomes if (name := records.animation_name(o)) in files]
    return [(outcome, _uri("image/webp", path.read_bytes())) for outcome, path in shown[:_MOST_ANIMATIONS]]


def _svg(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None})
    return _uri("image/svg+xml", buffer.getvalue())


def _uri(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"

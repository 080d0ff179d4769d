"""One self-contained HTML page for one run or several."""

import base64
import io
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import jinja2
import matplotlib
from matplotlib.figure import Figure

from vlwm.report import latents, pictures
from vlwm.report.export import export as export_sections
from vlwm.report.figures import learning_figure, success_figure
from vlwm.report.fonts import save_figure
from vlwm.report.items import Cell, Item, Plot, Row, Section, Sheet
from vlwm.report.run_files import RunFiles, name_models
from vlwm.report.statistics import paired
from vlwm.report.tables import Rows, Table, by_column, make_tables
from vlwm.report.verdicts import verdict_sections
from vlwm.runs import records
from vlwm.runtime.files import require_ours, write_text

PathLike = str | os.PathLike[str]
TRIAL_NOTE = (
    "A trial starts at a recorded frame. Its goal is the frame offset steps later, and it succeeds if the goal holds "
    "after any step of the budget. Under each rate stand its 95% interval and its count. The controls are random "
    "actions, doing nothing, and a replay of the recorded actions."
)
OFFICIAL_NOTE = (
    "A trial is an episode of OGBench's own environment, with its goal image, step limit and success rule. Under "
    "each rate stand its 95% interval and its count. The controls are random actions and doing nothing."
)
PAIRED_NOTE = "Points of success gained on identical trials, with the 95% interval and a two-sided test."


def write_page(title: str, sections: Sequence[Section], path: Path, export: PathLike | None) -> Path:
    require_ours(path, "<title>vlwm", "report of vlwm")
    sections = [section for section in sections if section.items]
    environment = jinja2.Environment(loader=jinja2.PackageLoader("vlwm.report", ""), autoescape=True)
    environment.filters |= {"svg": _svg, "uri": _uri}
    path.parent.mkdir(parents=True, exist_ok=True)
    write_text(path, environment.get_template("page.html").render(title=title, sections=sections))
    if export:
        export_sections(sections, Path(export).expanduser())
    return path


def settings_sheet(title: str, runs: dict[str, RunFiles]) -> Sheet:
    names = next(iter(runs.values())).settings
    rows = {name: [Cell(str(run.settings.get(name, ""))) for run in runs.values()] for name in names}
    return Sheet(title, list(runs), rows, folded=True)


def run_sections(runs: Sequence[RunFiles]) -> Iterator[Section]:
    names = name_models(runs)
    for run in runs:
        yield from verdict_sections(run)
    notes = {False: TRIAL_NOTE, True: OFFICIAL_NOTE}
    for table in make_tables([outcome for run in runs for outcome in run.outcomes], names):
        yield Section(table.title, notes.pop(table.official, ""), _success_items(table))
    imagined = pictures.imagined_by_stretches(runs, names)
    rows = [row for models in imagined for row in pictures.imagined_rows("Imagined", models)]
    yield Section("Imagined rollouts", pictures.IMAGINED_NOTE, rows)
    maps = [plot for models in imagined for plot in pictures.cost_plots(models)]
    yield Section("The cost over the room", pictures.COST_NOTE, [Row(maps, 24)] if maps else [])
    for group in latents.comparable([row for run in runs for row in run.drift]):
        plot = Row([latents.drift_plot("Drift", group, names)], 24)
        yield Section("Drift", latents.DRIFT_NOTE, [plot, latents.drift_sheet("Drift", group, names)])
    probes = latents.comparable([row for run in runs for row in run.probes])
    yield Section("Probes", latents.PROBE_NOTE, [latents.probe_sheet("Probes", group, names) for group in probes])
    for run in runs:
        if animations := pictures.trial_animations(run, run.outcomes):
            yield Section(f"Trials: {run.name}", pictures.TRIALS_NOTE, [Row(animations, 13)])
        if run.metrics:
            curves = Plot(f"Learning curves, {run.name}", learning_figure(run.metrics))
            yield Section(f"Learning: {run.name}", "", [curves, settings_sheet(f"Settings, {run.name}", {"": run})])


def rate_sheet(title: str, table: Table, rows: Rows, folded: bool = False) -> Sheet:
    cells = {label: [Cell.of_rate(r[o]) if o in r else None for o in table.columns] for label, r in rows.items()}
    return Sheet(title, list(table.columns.values()), cells, folded=folded)


def _success_items(table: Table) -> list[Item]:
    success = rate_sheet(f"Success, {table.title}", table, table.success)
    items: list[Item] = [success] if table.official else [Plot(success.title, success_figure(table)), success]
    agents = {label: rows for label, rows in table.outcomes.items() if label not in records.CONTROLS}
    # Rows are compared with the baseline if it is there, and a lone planner with chance.
    preferred = [label for label, rows in agents.items() if rows[0].method == "lewm"] + list(agents)
    reference = preferred[0] if len(agents) > 1 else "random"
    if agents and reference in table.outcomes:
        cells = {label: by_column(table.outcomes[label]) for label in [*agents, reference]}
        base = cells.pop(reference)
        gains = {
            label: [
                Cell.of_difference(paired(own[o], base[o])) if o in own and o in base else None for o in table.columns
            ]
            for label, own in cells.items()
        }
        items.append(Sheet(f"Gain over {reference}", success.columns, gains, PAIRED_NOTE))
    return items + [rate_sheet(heading, table, rows, folded=True) for heading, rows in table.details.items()]


def _svg(figure: Figure) -> str:
    buffer = io.BytesIO()
    with matplotlib.rc_context({"svg.hashsalt": "vlwm"}):  # so that the same results give the same page
        save_figure(figure, buffer, "svg", metadata={"Date": None})
    return _uri(buffer.getvalue(), "image/svg+xml")


def _uri(content: bytes, kind: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"

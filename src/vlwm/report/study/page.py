"""The study's report: the paper's tables and figures in its order, each beside ours."""

from collections.abc import Callable, Iterator
from contextlib import suppress

from vlwm.config.study import BUDGET, METHODS, OFFSETS, ONE_STEP, VARIANTS
from vlwm.report import latents, pictures
from vlwm.report.items import Animation, Cell, Item, Plot, Row, Section, Sheet
from vlwm.report.page import TRIAL_NOTE, settings_sheet
from vlwm.report.study import claims
from vlwm.report.study.findings import METHOD_NAMES, TASKS, Findings, Missing
from vlwm.report.study.plots import success_plot, training_plot
from vlwm.report.study.sheets import Tables

_WATCHED = {"vlwm": ("p1-k5", "guided"), "lewm": (ONE_STEP,)}
_CURRICULUM_NOTE = (
    "Success is the best of the five planners in each cell, as in the paper. The gradient norm is the median before "
    "clipping; peak / median is taken within each twentieth of training. The effective rank of the validation latents, "
    "at the end, measures collapse: it falls toward 1."
)
_BACKBONE_NOTE = "A head and the predictor learn on a frozen network's cached features. Trials are from fresh episodes."


def study_sections(findings: Findings) -> Iterator[Section]:
    tables, tasks = Tables(findings), findings.tasks

    def plots(draw: Callable[[Findings, str], Plot]) -> list[Item]:
        found = []
        for task in tasks:
            with suppress(Missing):
                found.append(draw(findings, task))
        return [Row(found, 19)] if found else []

    verdicts = claims.claims_sheet(findings)
    yield Section("The paper's claims", claims.NOTE, [verdicts] if verdicts.rows else [])
    success = [sheet for task in tasks for sheet in tables.planners(task)]
    yield Section("Planning: Figure 2 and Table 1", TRIAL_NOTE, [*plots(success_plot), *success])
    curricula = [sheet for task in tasks for sheet in tables.curriculum(task)]
    extras = [*tables.objectives(), *tables.horizons()]
    yield Section("The curriculum: Table 2", _CURRICULUM_NOTE, [*curricula, *plots(training_plot), *extras])
    probes = sorted((sheet for task in tasks for sheet in tables.probes(task)), key=lambda sheet: sheet.folded)
    yield Section("Probes: Table 3", latents.PROBE_NOTE, probes)
    imagined = {
        task: models
        for task in tasks
        for models in pictures.imagined_by_stretches(
            [r for m in METHODS for r in findings.runs[task, m]], findings.names
        )
    }
    strips = [
        row for task, models in imagined.items() for row in pictures.imagined_rows(f"Figure 3, {TASKS[task]}", models)
    ]
    yield Section("Imagined rollouts: Figure 3", pictures.IMAGINED_NOTE, strips)
    maps = pictures.cost_plots(dict(sorted(imagined.get("tworoom", {}).items(), reverse=True)))
    yield Section("The cost over the room", pictures.COST_NOTE, [Row(maps, 24)] if maps else [])
    drift = {
        f"Drift, {TASKS[task]}": [row for m in METHODS for r in findings.runs[task, m] for row in r.drift]
        for task in tasks
    }
    drift = {title: rows for title, rows in drift.items() if rows}
    curves = Row([latents.drift_plot(title, rows, findings.names) for title, rows in drift.items()], 19)
    sheets = [latents.drift_sheet(title, rows, findings.names, folded=True) for title, rows in drift.items()]
    yield Section("Drift", latents.DRIFT_NOTE, [curves, *sheets] if drift else [])
    yield Section("Any backbone", _BACKBONE_NOTE, tables.backbone())
    watched = list(_trials_to_watch(findings))
    yield Section("Trials to watch", pictures.TRIALS_NOTE, [Row(watched, 13)] if watched else [])
    source = "replays of human demonstrations" if findings.settings.get("demos") else "the built-in demonstrator"
    note = "Both methods share the encoder, data, batches and solver." + f" PushT's trials are from {source}." * (
        "pusht" in tasks
    )
    yield Section("Scale", note, _scale_sheets(findings))


def _trials_to_watch(findings: Findings) -> Iterator[Animation]:
    for task in findings.tasks:
        for method, planners in _WATCHED.items():
            for run in findings.runs[task, method][:1]:
                shown = [
                    o
                    for o in run.outcomes
                    if o.planner in planners and (o.offset, o.budget) == (OFFSETS[1], BUDGET) and "test" in o.trial_set
                ]
                yield from pictures.trial_animations(run, shown, f"{TASKS[task]}, {METHOD_NAMES[method]} ")


def _scale_sheets(findings: Findings) -> list[Item]:
    def cell(task: str, variant: str) -> Cell | None:
        seeds, minutes = len(findings.runs[task, variant]), sum(r["seconds"] for r in findings.log(task, variant)) / 60
        numbers = {"value": minutes, "count": seeds}
        return Cell(f"{minutes:.1f}", detail=f"{seeds} seed{'s' * (seeds > 1)}", numbers=numbers) if seeds else None

    times = {variant: row for variant in VARIANTS if any(row := [cell(task, variant) for task in findings.tasks])}
    firsts = {
        f"{TASKS[t]}, {METHOD_NAMES[m]}": run
        for t in findings.tasks
        for m in METHODS
        for run in findings.runs[t, m][:1]
    }
    minutes = Sheet("Minutes of one worker, training and measuring", [TASKS[task] for task in findings.tasks], times)
    return [minutes, settings_sheet("Settings", firsts)] if firsts else [minutes]

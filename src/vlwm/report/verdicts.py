"""Offline scores and the check of a model's sight, as tables and sections."""

from collections.abc import Iterator
from dataclasses import fields

from rich.table import Column, Table

from vlwm.errors import printable
from vlwm.evaluation.scoring import BASELINES, LIMITS, PLAN, WRONG_GOAL, WRONG_PICTURE
from vlwm.report.items import Animation, Cell, Row, Section, Sheet
from vlwm.report.run_files import RunFiles
from vlwm.report.statistics import Estimate
from vlwm.report.tables import result_console
from vlwm.runs import records
from vlwm.runs.records import Score

_ATTENTION = "Validation frames. Dots are the points that the encoder follows; without them, it ignores what is shaded."


def verdict_sections(run: RunFiles) -> Iterator[Section]:
    for row in run.sight:
        picture = run.folder / records.ATTENTION
        shown = [Animation(_ATTENTION, picture.read_bytes())] if picture.exists() else []
        yield Section(f"What it sees: {run.name}", row["verdict"], [Row(shown, 60)])
    for row in run.scores:
        score = Score(**{spec.name: row[spec.name] for spec in fields(Score)})
        yield Section(f"Offline score: {run.name}", summary(score), score_sheets(score))


def summary(score: Score) -> str:
    return (
        f"The largest step in any plan is {score.largest_step:.0%} of the data's largest. An agent would refuse "
        f"{score.unfamiliar:.1%} of these frames as unfamiliar. {score.verdict} {LIMITS}"
    )


def score_sheets(score: Score) -> list[Sheet]:
    title = f"Error over holding still's, on {score.stretches} stretches of {score.episodes} {score.split} episodes"
    shares = {
        name: [Cell.of_estimate(Estimate(*share), ".2f") for share in score.shares[name]]
        for name in (PLAN, *BASELINES, WRONG_GOAL, WRONG_PICTURE)
    }
    shown = sorted({score.horizons.index(min(5, score.horizons[-1])), len(score.horizons) - 1})
    columns = [(name, h) for h in shown for name in (PLAN, *BASELINES)]
    joints = {
        joint: [
            Cell(f"{score.errors[name][h][i]:.3g}", numbers={"value": score.errors[name][h][i]}) for name, h in columns
        ]
        for i, joint in enumerate(score.joints)
    }
    return [
        Sheet(
            "RMS error by joint, in the data's units",
            [f"{name}, {score.horizons[h]} steps" for name, h in columns],
            joints,
        ),
        Sheet(title, [*(f"first {h} step{'s' * (h > 1)}" for h in score.horizons), "where it ends"], shares),
    ]


def print_score(score: Score) -> None:
    console = result_console()
    for sheet in score_sheets(score):
        grid = Table(Column(overflow="fold"), *sheet.columns, title=sheet.title)
        for label, cells in sheet.rows.items():
            grid.add_row(printable(label), *(f"{c.text} ({c.interval})" if c.interval else c.text for c in cells if c))
        console.print(grid)
    console.print(summary(score), soft_wrap=True)

"""Outcome rows, grouped into tables of identical trials."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from rich.console import Console
from rich.table import Column
from rich.table import Table as RichTable

from vlwm.report.statistics import Rate, rate
from vlwm.runs.records import CONTROLS, Outcome

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")
Rows = dict[str, dict[int, Rate]]
"""Rates by row label and column."""
ALL_GOALS = 0


@dataclass(frozen=True)
class Table:
    title: str
    columns: dict[int, str]
    """The heading of each offset; or of each of OGBench's goals, and of all together."""
    success: Rows
    details: dict[str, Rows]
    """Further measures of the same trials, by heading."""
    outcomes: dict[str, list[Outcome]]
    """The trials behind each row."""

    @property
    def official(self) -> bool:
        return ALL_GOALS in self.columns


def grouped(items: Iterable[Value], key: Callable[[Value], Key]) -> dict[Key, list[Value]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def by_column(outcomes: Sequence[Outcome]) -> dict[int, list[Outcome]]:
    columns = grouped(outcomes, lambda o: o.goal or o.offset)
    return columns | {ALL_GOALS: list(outcomes)} if outcomes[0].goal else columns


def make_tables(outcomes: Sequence[Outcome], names: dict[str, str] | None = None) -> list[Table]:
    """One table for each task, set of trials and budget. Models with one name in `names` are pooled."""
    tables = []
    for (task, trial_set), same_trials in grouped(outcomes, lambda o: (o.task, o.trial_set)).items():
        split = trial_set.split("-")[0].replace("all", "training and held-out")
        if same_trials[0].goal:
            title = f"{task}: OGBench's goals, {split} trials, budget {same_trials[0].budget} steps"
            tables.append(_table(title, same_trials, names or {}))
            continue
        kind = f"{split} trials{' not solved at the start' * ('unsolved' in trial_set)}"
        kind += "".join(f", {look} look" for look in ("wild", "ogbench") if f"-{look}-" in trial_set)
        kind += f", data policy {same_trials[-1].policy or 'unknown'}"
        for budget, chosen in _by_budget(same_trials).items():
            tables.append(_table(f"{task}: {kind}, budget {budget}", chosen, names or {}))
    return tables


def result_console() -> Console:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 200  # a log or a pipe has no edge to wrap at
    return console


def print_tables(tables: Iterable[Table], details: Sequence[str] = ("Not solved at the start",)) -> None:
    console = result_console()
    for table in tables:
        grid = RichTable(
            Column(overflow="fold"), *table.columns.values(), title=table.title,
            caption="success (95% interval) successes/trials",
        )  # fmt: skip
        for heading, rows in {"": table.success, **table.details}.items():
            if heading in ("", *details):
                if heading:
                    grid.add_row(heading, style="bold")
                for label, rates in rows.items():
                    grid.add_row(label, *(str(rates.get(column, "")) for column in table.columns))
                grid.add_section()
        console.print(grid)


def _by_budget(outcomes: list[Outcome]) -> dict[str, list[Outcome]]:
    """Fixed budgets, and multiples of the offset. A cell that fits both rules appears under both."""
    fixed = grouped(outcomes, lambda o: f"{o.budget} steps")
    multiples = grouped(outcomes, lambda o: f"{o.budget / o.offset:g} × offset")
    rules = {rule: rows for rule, rows in (fixed | multiples).items() if len({o.offset for o in rows}) > 1}
    placed = {(o.offset, o.budget) for rows in rules.values() for o in rows}
    return rules | {rule: rows for rule, rows in fixed.items() if (rows[0].offset, rows[0].budget) not in placed}


def _table(title: str, outcomes: list[Outcome], names: dict[str, str]) -> Table:
    def label(o: Outcome) -> str:
        return o.planner if o.planner in CONTROLS else f"{names.get(o.model, o.method)} {o.planner}"

    # Controls do not depend on the model, and a run may be listed twice: count each trial once.
    distinct = {(o.planner, o.planner in CONTROLS or o.model, o.trial): o for o in outcomes}
    ordered = sorted(distinct.values(), key=lambda o: o.planner in CONTROLS)

    def rates(chosen: Iterable[Outcome], measure: str, name: Callable[[Outcome], str] = label) -> Rows:
        return {
            row: {column: rate(cell, measure) for column, cell in by_column(rows).items()}
            for row, rows in grouped(chosen, name).items()
        }

    if outcomes[0].goal:
        goals = {goal: f"goal {goal}" for goal in sorted({o.goal for o in outcomes if o.goal})}
        return Table(title, goals | {ALL_GOALS: "all"}, rates(ordered, "success"), {}, grouped(ordered, label))
    trials = {o.trial: o for o in ordered}.values()
    success = rates(ordered, "success") | rates(trials, "solved_at_start", lambda o: "solved at the start")
    details = {}
    if any(o.solved_at_start for o in trials):
        details["Not solved at the start"] = rates((o for o in ordered if not o.solved_at_start), "success")
    details["Goal still held at the end"] = rates(ordered, "held_at_end")
    if ordered[0].object_success is not None:
        details["Success by the block alone"] = rates(ordered, "object_success")
    offsets = {offset: f"offset {offset}" for offset in sorted({o.offset for o in outcomes})}
    return Table(title, offsets, success, details, grouped(ordered, label))

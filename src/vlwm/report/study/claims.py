"""Each claim of the paper as one paired difference, and the rule that turns its interval into a verdict."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from statistics import NormalDist

import numpy as np

from vlwm.config.study import BEST, CHOSEN, OFFSETS, ONE_STEP, PAPER_PLANNERS
from vlwm.report.items import Cell, Sheet
from vlwm.report.latents import mean_error
from vlwm.report.statistics import Bootstrap, Draws, Estimate
from vlwm.report.study import published
from vlwm.report.study.findings import TASKS, Findings, Missing

Scores = Callable[[str, str, str, int], Draws]
"""Success in percent, given a task, a variant, a planner and an offset: ours, or the paper's."""

NOTE = (
    "Each claim is one difference on identical trials, positive if the claim holds, with a 95% interval from "
    "resampling episodes and training seeds. It is supported if the interval lies above zero. It is not supported if, "
    "instead, the interval lies below the paper's own difference, or below zero where the paper gives none. The claim "
    "of 13 points must also reach that size. For a task with one seed, the interval leaves out the luck of training."
)
_NO_BEST_PLANNER = "No planner is best everywhere (the steadiest one's worst deficit)"


@dataclass(frozen=True)
class Claim:
    text: str
    ours: Callable[[Findings, str], Draws]
    """The difference on one task."""
    paper: float | None = None
    style: str = "+.1f"
    of_size: bool = False
    """Whether the paper's figure is itself the claim."""


def verdict(estimate: Estimate, paper: float | None, of_size: bool = False) -> str:
    rules_out_paper = estimate.high < max(paper or 0, 0)
    if estimate.low > 0 and not (of_size and rules_out_paper):
        return "supported"
    return "not supported" if rules_out_paper else "undecided"


def claims_sheet(findings: Findings) -> Sheet:
    rows: dict[str, list[Cell | None]] = {}
    for claim in _claims():
        by_task = {}
        for task in findings.tasks:
            with suppress(Missing):
                by_task[task] = claim.ours(findings, task)
        if by_task:
            estimates = {task: Estimate.of(draws) for task, draws in by_task.items()}
            overall = Estimate.of(np.mean(list(by_task.values()), 0))
            rows[claim.text] = _row(overall, estimates, findings.tasks, claim.paper, claim.style, claim.of_size)
    if planned := [task for task in findings.tasks if findings.has_every_planner(task)]:
        estimates = {task: _least_deficit(findings.scores, [task]) for task in planned}
        overall, paper = _least_deficit(findings.scores, planned), _least_deficit(published.scores, list(TASKS)).value
        rows[_NO_BEST_PLANNER] = _row(overall, estimates, findings.tasks, paper)
    return Sheet("Claims", ["Verdict", "Difference", *(TASKS[task] for task in findings.tasks)], rows)


def _row(
    overall: Estimate,
    by_task: dict[str, Estimate],
    tasks: Sequence[str],
    paper: float | None,
    style: str = "+.1f",
    of_size: bool = False,
) -> list[Cell | None]:
    difference = Cell.of_estimate(overall, style).beside(paper, f"{paper or 0:{style}}")
    own = [Cell.of_estimate(by_task[task], style) if task in by_task else None for task in tasks]
    return [Cell(verdict(overall, paper, of_size), strong=True), difference, *own]


def _claims() -> list[Claim]:
    def on_success(text: str, difference: Callable[[Scores, str], Draws]) -> Claim:
        paper = float(np.mean([difference(published.scores, task) for task in TASKS]))
        return Claim(text, lambda findings, task: difference(findings.scores, task), paper)

    def on_probes(text: str, *quantities: str) -> Claim:
        paper = np.mean([published.PROBES["lewm"][q][0] - published.PROBES["vlwm"][q][0] for q in quantities])
        return Claim(text, partial(_probe_gain, quantities), float(paper), "+.3f")

    headline = on_success("VLWM beats LeWM by 13 points (best of five planners)", partial(_gain, BEST, OFFSETS))
    return [
        replace(headline, of_size=True),
        on_success("VLWM beats LeWM (P1, k* chosen on validation)", partial(_gain, CHOSEN, OFFSETS)),
        on_success("That gap grows with the offset (75 and 100 against 25 and 50)", _growth),
        on_success("Variable chunks beat fixed ones (P2 and P3 against P1)", _variable_gain),
        on_success("The curriculum helps (best of five planners)", _curriculum_gain),
        Claim("The curriculum steadies training (fall in peak / median gradient norm)", _steadying, style="+.2f"),
        on_probes("Probes improve (fall in mean squared error)", *published.PROBES["vlwm"]),
        on_probes("Probes of the block's angle improve", "block angle"),
        Claim("VLWM drifts less than LeWM (fall in error at 100 steps)", partial(_drift_gain, "lewm"), style="+.3f"),
        Claim("Long jumps drift less than VLWM's own single steps", partial(_drift_gain, "vlwm"), style="+.3f"),
    ]


def _mean(scores: Scores, task: str, variant: str, planners: Sequence[str], offsets: Sequence[int] = OFFSETS) -> Draws:
    return np.mean([scores(task, variant, planner, offset) for planner, offset in product(planners, offsets)], 0)


def _gain(planner: str, offsets: Sequence[int], scores: Scores, task: str) -> Draws:
    return _mean(scores, task, "vlwm", [planner], offsets) - _mean(scores, task, "lewm", [ONE_STEP], offsets)


def _growth(scores: Scores, task: str) -> Draws:
    return _gain(CHOSEN, OFFSETS[2:], scores, task) - _gain(CHOSEN, OFFSETS[:2], scores, task)


def _variable_gain(scores: Scores, task: str) -> Draws:
    return _mean(scores, task, "vlwm", PAPER_PLANNERS[2:]) - _mean(scores, task, "vlwm", PAPER_PLANNERS[:2])


def _curriculum_gain(scores: Scores, task: str) -> Draws:
    return _mean(scores, task, "vlwm", [BEST]) - _mean(scores, task, "no-curriculum", [BEST])


def spikiness(findings: Findings, task: str, variant: str) -> Draws:
    """The largest gradient norm over the median one, in each twentieth of training. Those stretches are resampled."""
    rows = findings.rows(task, variant, "metrics", stage="dynamics")
    updates, ratios = [row["update"] for row in rows], [row["gradient_peak"] / row["gradient_median"] for row in rows]
    return Bootstrap(np.unique(updates), list(TASKS).index(task)).mean(updates, [row["seed"] for row in rows], ratios)


def _steadying(findings: Findings, task: str) -> Draws:
    return spikiness(findings, task, "no-curriculum") - spikiness(findings, task, "vlwm")


def _probe_gain(quantities: Sequence[str], findings: Findings, task: str) -> Draws:
    lewm, vlwm = (
        np.mean([mean_error(findings.rows(task, method, "probes", quantity=quantity)) for quantity in quantities], 0)
        for method in ("lewm", "vlwm")
    )
    return lewm - vlwm


def _drift_gain(stepper: str, findings: Findings, task: str) -> Draws:
    steps, jumps = (
        mean_error(findings.rows(task, method, "drift", chunk=chunk), list(TASKS).index(task), horizon=-1)
        for method, chunk in ((stepper, 1), ("vlwm", 5))
    )
    return steps - jumps


def _least_deficit(scores: Scores, tasks: Sequence[str]) -> Estimate:
    """Each planner's largest deficit to a rival in any cell, and of those the least.

    The largest of many noisy gaps is positive by chance, so the interval holds for all of them at once (Bonferroni).
    """
    table = np.array([[scores(t, "vlwm", p, o) for t, o in product(tasks, OFFSETS)] for p in PAPER_PLANNERS])
    deficits = np.array([np.delete(table, i, 0) - own for i, own in enumerate(table)])
    deficits = deficits.reshape(len(table), -1, table.shape[-1])
    margin = NormalDist().inv_cdf(1 - 0.025 / deficits.shape[1]) * np.nanstd(deficits, -1)
    return Estimate(*(float((deficits[..., 0] + sign * margin).max(1).min()) for sign in (0, -1, 1)))

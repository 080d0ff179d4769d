"""The study's own figures: success beside the paper's, and the course of training."""

import numpy as np
from matplotlib.figure import Figure

from vlwm.config.study import BEST, OFFSETS, ONE_STEP
from vlwm.report.figures import colours
from vlwm.report.items import Plot
from vlwm.report.statistics import rate
from vlwm.report.study import published
from vlwm.report.study.findings import TASKS, Findings, Missing
from vlwm.report.tables import grouped

_BARS = {"VLWM, best of five": ("vlwm", BEST), "LeWM": ("lewm", ONE_STEP), "VLWM, guided": ("vlwm", "guided")}
_CURRICULA = {"with the curriculum": "vlwm", "without": "no-curriculum"}


def success_plot(findings: Findings, task: str) -> Plot:
    """Figure 2: the paper's bars on the left, ours on the right."""
    figure = Figure((5, 3.3), layout="constrained")
    paper, ours = figure.subplots(1, 2, sharey=True, width_ratios=[2, 3])
    places, palette = np.arange(len(OFFSETS)), colours(list(_BARS))
    for i, (label, row) in enumerate(_BARS.items()):
        if published.success(task, *row, OFFSETS[0]):
            heights = [published.scores(task, *row, offset)[0] for offset in OFFSETS]
            paper.bar(places + 0.4 * (i - 0.5), heights, 0.38, color=palette[label])
        try:
            rates = [rate(findings.trials(task, *row, offset)) for offset in OFFSETS]
        except Missing:
            if i < 2:
                raise
            continue
        share, low, high = 100 * np.array([(r.share, r.low, r.high) for r in rates]).T
        errors = np.maximum([share - low, high - share], 0)
        ours.bar(
            places + 0.28 * (i - 1), share, 0.26, yerr=errors, color=palette[label], label=label, error_kw={"lw": 1}
        )
    for axes, title in ((paper, "the paper"), (ours, "here")):
        axes.set(title=f"{TASKS[task]}: {title}", xlabel="goal offset (steps)", ylim=(0, 104))
        axes.set_xticks(places, list(map(str, OFFSETS)))
        axes.spines[["top", "right"]].set_visible(False)
    paper.set_ylabel("success (%)")
    figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize="small")
    return Plot(f"Figure 2, {TASKS[task]}", figure)


def training_plot(findings: Findings, task: str) -> Plot:
    """A line for each seed."""
    figure = Figure((5, 4.4), layout="constrained")
    norms, ranks = figure.subplots(2, sharex=True)
    palette = colours(list(_CURRICULA))
    for label, variant in _CURRICULA.items():
        seeds = grouped(findings.rows(task, variant, "metrics", stage="dynamics"), lambda row: row["seed"])
        for i, rows in enumerate(seeds.values()):
            keys = ("update", "gradient_median", "gradient_peak", "effective_rank")
            updates, median, peak, rank = ([row[key] for row in rows] for key in keys)
            norms.plot(updates, median, color=palette[label], label=None if i else label)
            norms.plot(updates, peak, ":", color=palette[label])
            ranks.plot(updates, rank, color=palette[label])
    norms.set(title=TASKS[task], ylabel="gradient norm\n(median; peak dotted)", yscale="log")
    norms.tick_params(which="minor", labelleft=False)
    ranks.set(xlabel="update", ylabel="effective rank", ylim=0)
    figure.legend(loc="outside lower center", ncols=2, frameon=False, fontsize="small")
    return Plot(f"Training, {TASKS[task]}", figure)

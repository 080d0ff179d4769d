"""The report's plots."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from vlwm.report.tables import Table
from vlwm.runs.records import CONTROLS

_CONTROL_STYLES = dict(zip(CONTROLS, (":", "-.", "--"), strict=True))


def verbatim(text: str) -> str:
    """Matplotlib would read dollar signs as mathematics, and hide a label that starts with an underscore."""
    return text.replace("$", r"\$").replace("_", "\u200b_")


def colours(labels: Sequence[str]) -> dict[str, str]:
    return {label: f"C{i}" for i, label in enumerate(dict.fromkeys(labels))}


def quarter_points(blocks: int) -> np.ndarray:
    """0, then the distinct whole blocks at each quarter of the way."""
    return np.unique(np.linspace(0, blocks, 5).round().astype(int))


def success_figure(table: Table) -> Figure:
    figure = Figure((7, 4), layout="constrained")
    axes = figure.subplots()
    for label, rates in table.success.items():
        offsets = sorted(rates)
        share, low, high = 100 * np.array([(rates[o].share, rates[o].low, rates[o].high) for o in offsets]).T
        if label in CONTROLS:
            axes.plot(offsets, share, _CONTROL_STYLES[label], marker=".", color="0.5", label=label)
        elif label != "solved at the start":
            errors = np.maximum([share - low, high - share], 0)
            axes.errorbar(offsets, share, errors, marker="o", capsize=3, label=verbatim(label))
    axes.set(xlabel="goal offset (steps)", ylabel="success (%)", ylim=(-3, 103), xticks=list(table.columns))
    figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize="small")
    return figure


def learning_figure(metrics: Sequence[Mapping[str, Any]]) -> Figure:
    """Each stage's loss, then the world model's error by horizon and its measure of collapse."""
    stages = {row["stage"]: [other for other in metrics if other["stage"] == row["stage"]] for row in metrics}
    panels = [(name, "loss", f"{name} loss") for name in stages]
    if "dynamics" in stages:
        panels += [
            ("dynamics", "validation_error", "validation error / variance"),
            ("dynamics", "effective_rank", "effective rank of the latents"),
        ]
    rows = -(-len(panels) // 3)
    figure = Figure((9, 2.6 * rows), layout="constrained")
    for place, (stage, key, title) in enumerate(panels, 1):
        axes = figure.add_subplot(rows, 3, place)
        lines = axes.plot([row["update"] for row in stages[stage]], [row[key] for row in stages[stage]])
        axes.set(title=title, xlabel="update")
        if key == "validation_error":
            axes.set_yscale("log")
            axes.legend(lines, [f"k = {k}" for k in range(1, len(lines) + 1)], fontsize="small", frameon=False)
    return figure

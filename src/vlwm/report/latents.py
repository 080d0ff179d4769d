"""Tables and plots of what a model's latents hold and how its predictions drift."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from matplotlib.figure import Figure

from vlwm.report.figures import colours, quarter_points, verbatim
from vlwm.report.items import Cell, Plot, Sheet
from vlwm.report.run_files import Names, Rows
from vlwm.report.statistics import Bootstrap, Draws, Estimate
from vlwm.report.tables import grouped

DRIFT_NOTE = (
    "Each held-out stretch is predicted from its first frame and its actions, in jumps of k blocks. The squared error "
    "is a share of that model's latent variance, so always guessing the mean scores 1. Each model has a latent space "
    "of its own, and so its own baseline of predicting that nothing changes."
)
PROBE_NOTE = (
    "Least squares from frozen latents, scored on held-out episodes: the mean squared error of the quantity scaled to "
    "unit variance, its 95% interval, and Pearson's r."
)


def mean_error(rows: Rows, stream: int = 0, horizon: int | None = None) -> Draws:
    """Of probe rows, or of drift rows at the `horizon`-th block: one row for each seed, all on the same frames."""
    errors = np.array([row["errors"] for row in rows])
    seeds = np.array([row["seed"] for row in rows])[:, None]
    origins, seeds, counts = np.broadcast_arrays(rows[0]["origins"], seeds, rows[0].get("counts", 1))
    values = errors if horizon is None else errors[..., horizon]
    return Bootstrap(np.unique(origins), stream).mean(origins.ravel(), seeds.ravel(), values.ravel(), counts.ravel())


def comparable(rows: Rows) -> list[Rows]:
    """Split into groups that were measured on the same frames."""
    return list(grouped(rows, lambda r: repr([r.get(key) for key in ("data", "origins", "counts", "steps")])).values())


def probe_sheet(title: str, rows: Rows, names: Names) -> Sheet:
    def cell(seeds: Rows) -> Cell:
        error, r = Cell.of_estimate(Estimate.of(mean_error(seeds)), ".3f"), np.mean([row["pearson_r"] for row in seeds])
        return replace(
            error, detail=f"r = {r:.3f}", numbers={**error.numbers, "r": r, "count": seeds[0]["test_frames"]}
        )

    quantities = list(grouped(rows, lambda row: row["quantity"]))
    models = {n: grouped(own, lambda r: r["quantity"]) for n, own in grouped(rows, lambda r: names[r["model"]]).items()}
    return Sheet(
        title, quantities, {n: [cell(own[q]) if q in own else None for q in quantities] for n, own in models.items()}
    )


def drift_sheet(title: str, rows: Rows, names: Names, folded: bool = False) -> Sheet:
    steps = rows[0]["steps"]
    shown = quarter_points(len(steps))[1:] - 1
    cells = {
        _curve_label(*key): [Cell.of_estimate(Estimate.of(mean_error(seeds, 0, i)), ".3g") for i in shown]
        for key, seeds in _curves(rows, names).items()
    }
    return Sheet(title, [f"{steps[i]} steps" for i in shown], cells, f"{len(rows[0]['origins'])} stretches.", folded)


def drift_plot(title: str, rows: Rows, names: Names) -> Plot:
    figure = Figure((5, 4.6), layout="constrained")
    axes, curves, steps = figure.subplots(), _curves(rows, names), rows[0]["steps"]
    palette = colours([name for name, _ in curves])
    for (name, chunk), seeds in curves.items():
        longest = max(k for other, k in curves if other == name)
        means = [Estimate.of(mean_error(seeds, 0, i)) for i in range(len(steps))]
        style = {"alpha": 0.2 + 0.8 * (chunk / longest) ** 2} if chunk else {"linestyle": ":"}
        label = verbatim(_curve_label(name, chunk))
        axes.plot(steps, [mean.value for mean in means], color=palette[name], label=label, **style)
        if chunk == longest:
            band = np.array([(mean.low, mean.high) for mean in means]).T
            axes.fill_between(steps, *band, color=palette[name], alpha=0.12, linewidth=0)
    axes.set(title=verbatim(title), xlabel="horizon (steps)", ylabel="squared error / latent variance", yscale="log")
    figure.legend(loc="outside lower center", ncols=2, frameon=False, fontsize="small")
    return Plot(title, figure)


def _curves(rows: Sequence[dict], names: Names) -> dict[tuple[str, int], Rows]:
    return grouped(rows, lambda row: (names[row["model"]], row["chunk"]))


def _curve_label(name: str, chunk: int) -> str:
    return f"{name}, k = {chunk}" if chunk else f"{name}, nothing changes"

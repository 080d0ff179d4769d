"""Strips and animations of imagined rollouts, maps of the cost, and trials to watch."""

import io
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from vlwm.report.figures import quarter_points, verbatim
from vlwm.report.items import Animation, Plot, Row
from vlwm.report.run_files import Names, RunFiles
from vlwm.report.tables import grouped
from vlwm.runs import records
from vlwm.runs.records import Imagined, Outcome

IMAGINED_NOTE = (
    "Each model sees the first frame and the recorded actions, and nothing after. A decoder, fitted afterwards to its "
    "frozen latents, draws its predictions. The last column decodes the true last frame, which is the best that a "
    "prediction can look. The stretches are held out, and drawn at random."
)
COST_NOTE = (
    "The way to the goal (the star) from each place on TwoRoom's floor. The paper's planners descend the latent "
    "distance, so they stall where it is flat or has a false valley. The guided planner adds the learned steps."
)
TRIALS_NOTE = "The first success and the first failure of a cell. The agent is on the left, its goal on the right."
_MOST_ANIMATIONS = 48


def imagined_by_stretches(runs: Iterable[RunFiles], names: Names) -> list[dict[str, Imagined]]:
    """The models' rollouts by name, in groups that show the same stretches."""
    found = [run.imagined for run in runs if run.imagined]
    groups = grouped(found, lambda i: (i.data, i.rows.tobytes(), i.truth.shape)).values()
    return [{names[i.model].split(" (")[0]: i for i in reversed(group)} for group in groups]


def imagined_rows(title: str, models: Mapping[str, Imagined]) -> list[Row]:
    models = dict(sorted(models.items(), key=lambda item: item[1].method == "lewm"))
    stretches = range(len(next(iter(models.values())).rows))
    return [
        Row([Plot(f"{title}, stretch {i + 1}", strip_figure(models, i)) for i in stretches], 19),
        Row([_animation(models, i) for i in stretches], 19),
    ]


def strip_figure(models: Mapping[str, Imagined], stretch: int) -> Figure:
    first = next(iter(models.values()))
    shown = quarter_points(first.rows.shape[1] - 1)
    titles = [f"T = {step}" for step in first.rows[stretch, shown] - first.rows[stretch, 0]]
    lines = {"truth": [*first.truth[stretch, shown]]}
    lines |= {name: [*i.predicted[stretch, shown], i.reconstructed[stretch, -1]] for name, i in models.items()}
    # One picture, tiled by hand: an axes for each frame would take ten times as long to lay out.
    size = first.truth.shape[2]
    pitch = size + 2 + max(1, size // 8)
    tiles = np.full((len(lines) * pitch, (len(shown) + 1) * pitch, 3), 255, np.uint8)
    for row, frames in enumerate(lines.values()):
        for column, frame in enumerate(frames):
            tiles[row * pitch :, column * pitch :][: size + 2, : size + 2] = _outlined(frame)
    figure = Figure((0.5 + 0.8 * (len(shown) + 1), 0.35 + 0.8 * len(lines)), layout="constrained")
    axes = figure.subplots()
    axes.imshow(tiles, interpolation="none")
    axes.set_xticks(np.arange(len(shown) + 1) * pitch + size / 2, [*titles, "decoded"])
    axes.set_yticks(np.arange(len(lines)) * pitch + size / 2, map(verbatim, lines), rotation=90, va="center")
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    axes.set_frame_on(False)
    return figure


def _outlined(frame: np.ndarray) -> np.ndarray:
    return np.pad(frame, ((1, 1), (1, 1), (0, 0)), constant_values=160)


def _animation(models: Mapping[str, Imagined], stretch: int) -> Animation:
    films = [next(iter(models.values())).truth[stretch], *(i.predicted[stretch] for i in models.values())]
    framed = [np.hstack([_outlined(frame) for frame in frames]) for frames in zip(*films, strict=True)]
    first, *rest = (Image.fromarray(frame.repeat(2, 0).repeat(2, 1)) for frame in framed)
    buffer = io.BytesIO()
    first.save(buffer, "WEBP", save_all=True, append_images=rest, duration=[200] * len(rest) + [1200], quality=80)
    return Animation(f"Stretch {stretch + 1}: {', '.join(['truth', *models])}", buffer.getvalue())


def cost_plots(models: Mapping[str, Imagined]) -> list[Plot]:
    plots = []
    for name, imagined in models.items():
        if imagined.cost_maps is not None and imagined.map_goal is not None:
            figure = Figure((3.2 * len(imagined.cost_maps), 2.8), layout="constrained")
            for place, (costs, kind) in enumerate(
                zip(imagined.cost_maps, ("latent distance", "learned steps"), strict=False), 1
            ):
                axes = figure.add_subplot(1, len(imagined.cost_maps), place, facecolor="black")
                figure.colorbar(axes.imshow(costs, cmap="viridis_r", interpolation="none"))
                axes.plot(*imagined.map_goal, "*", color="red", markersize=13, markeredgecolor="white")
                axes.set(title=verbatim(f"{name}: {kind}"), xticks=[], yticks=[])
            plots.append(Plot(f"Cost map, {name}", figure))
    return plots


def trial_animations(run: RunFiles, outcomes: Sequence[Outcome], prefix: str = "") -> list[Animation]:
    files = {path.name: path for path in (run.folder / records.ANIMATIONS).glob("*.webp")}
    shown = [(o, files[name]) for o in outcomes if (name := records.animation_name(o)) in files]
    return [
        Animation(
            f"{prefix}{o.planner}, {f'goal {o.goal}' if o.goal else f'offset {o.offset}'}: "
            + (f"reached at step {o.steps}" if o.success else f"missed in {o.budget} steps"),
            path.read_bytes(),
            o.success,
        )
        for o, path in shown[:_MOST_ANIMATIONS]
    ]

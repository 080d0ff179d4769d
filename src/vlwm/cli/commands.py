"""What each command does. Heavy imports wait until a command runs, so that `--help` is quick."""

import json
from pathlib import Path
from typing import Annotated, Any

from tyro.conf import Positional, arg

from vlwm.config import Part, Precision
from vlwm.config.presets import PresetName
from vlwm.errors import printable

Model = Annotated[Positional[str], arg(metavar="MODEL", help="A run or model folder, a bundled name or a hub id.")]


def demo(out: Path = Path("runs/demo"), preset: PresetName = "cpu", trials: int = 200, **settings: Any) -> None:
    """Collect, train, evaluate and report on TwoRoom.

    Args:
        out: The run folder.
        preset: The recipe; smoke is a check of a few seconds.
        trials: Held-out trials at each offset.
    """
    import vlwm
    from vlwm.config.presets import get_preset

    size = get_preset(preset).updated(**settings).model.image_size
    episodes = 60 if preset == "smoke" else 4000
    data = vlwm.collect("tworoom", out / "tworoom.h5", episodes=episodes, image_size=size)
    vlwm.train(data, out, preset, **settings)
    vlwm.drift(out, out=out)
    vlwm.imagine(out, decoder_steps=5 if preset == "smoke" else 600)
    evaluate(str(out), planner=("guided", "p1"), trials=trials)


def collect(
    task: Annotated[Positional[str], arg(metavar="TASK")],
    out: Path,
    demos: Path | None = None,
    policy: str | None = None,
    workers: int = 0,
    **settings: Any,
) -> None:
    """Record episodes of a task or a Gymnasium environment to an HDF5 file. The same command again resumes.

    Args:
        task: tworoom, pusht, cube, a Gymnasium id, or module:factory.
        out: The file to write.
        demos: PushT only: replay these human demonstrations (Diffusion Policy's zarr, or npz) with noise.
        policy: For an environment: module:function, from an observation to an action. By default random.
        workers: Processes; 0 takes one a core. The data does not depend on it.
    """
    import vlwm

    print(vlwm.collect(task, out, demos=demos, policy=policy, workers=workers, **settings))


def train(
    data: Annotated[Positional[tuple[Path, ...]], arg(metavar="DATA")],
    out: Path,
    preset: PresetName | None = None,
    **settings: Any,
) -> None:
    """Train a world model. The same command again resumes. Defaults shown are the cpu preset's.

    Args:
        data: One dataset or several. Evaluation draws its trials from the first.
        out: The run folder.
        preset: The recipe that other flags modify; by default it follows the device.
    """
    import vlwm

    vlwm.train(data, out, preset, **settings)
    print(out)


def evaluate(
    model: Model,
    data: Path | None = None,
    task: str | None = None,
    planner: tuple[str, ...] = (),
    offsets: tuple[int, ...] = (25, 50, 75, 100),
    budget: str = "50",
    controls: bool = True,
    out: Path | None = None,
    device: str = "auto",
    precision: Precision = "auto",
    cuda_graphs: bool = False,
    **settings: Any,
) -> None:
    """Score planners on held-out trials. The search defaults to the model's own; shown is the cpu preset's.

    Args:
        data: Episodes to draw trials from; by default a run's own, or else fresh ones.
        task: The environment that recorded them, as module:factory, unless it is a built-in task.
        planner: Any of p1, p2, p3 and guided; by default the best that the model supports.
        offsets: Steps between a trial's start and its goal.
        budget: Steps allowed, or a multiple of the offset such as 2x.
        controls: Also run random actions, doing nothing, and the recorded actions.
        out: Folder for the outcomes and the report; by default the run folder, or runs/eval-NAME.
        device: cpu, cuda, cuda:N or mps; auto takes the best present.
        precision: auto takes bfloat16 where the hardware is fast at it.
        cuda_graphs: On CUDA, replay each solve as one graph.
    """
    import vlwm
    from vlwm.evaluation.run import default_folder
    from vlwm.report.tables import make_tables, print_tables
    from vlwm.runtime.console import SPEAKS

    out = out or default_folder(model)
    outcomes = vlwm.evaluate(
        model, data, task=task, planners=planner, offsets=offsets, budget=budget, controls=controls, out=out,
        device=device, precision=precision, cuda_graphs=cuda_graphs, **settings,
    )  # fmt: skip
    if SPEAKS:
        print_tables(make_tables(outcomes))
        print(f"Report: {vlwm.write_report(out)}")


def plan(
    model: Model,
    observation: Path,
    goal: Path,
    planner: str | None = None,
    data: Path | None = None,
    seed: int = 0,
    device: str = "auto",
    precision: Precision = "auto",
    **settings: Any,
) -> None:
    """Plan from one image toward another. Prints, as JSON, the actions to take before planning again.

    Args:
        observation: The current image.
        goal: The goal image.
        planner: p1, p2, p3 or guided; by default the best that the model supports.
        data: For a LeWM checkpoint: the dataset that it was trained on, for the scale of its actions.
        seed: Decides the planner's random draws.
        device: cpu, cuda, cuda:N or mps; auto takes the best present.
        precision: auto takes bfloat16 where the hardware is fast at it.
    """
    import vlwm
    from vlwm.runtime.images import read_image

    images = read_image(observation), read_image(goal)
    agent = vlwm.Agent(vlwm.load(model, device, data), planner, seed, precision, **settings)
    print(json.dumps(agent.plan(*images).tolist()))


def probe(
    model: Model,
    data: Path | None = None,
    columns: tuple[str, ...] = (),
    frames: int = 10_000,
    out: Path | None = None,
    device: str = "auto",
    **settings: Any,
) -> None:
    """Measure what a linear map can read from the latents. Scores are on held-out episodes.

    Args:
        data: Episodes to probe; by default a run's own, or else fresh ones.
        columns: Numeric columns to predict; by default the task's positions and angles.
        frames: Most frames to fit on.
        out: A folder in which to keep the scores for vlwm report, such as the run's.
        device: cpu, cuda, cuda:N or mps; auto takes the best present.
    """
    import vlwm

    for row in vlwm.probe(model, data, columns=columns, frames=frames, out=out, device=device, **settings):
        print(f"{row.quantity}: MSE {row.mse:.4f}, r {row.pearson_r:.4f}, on {row.test_frames} frames")


def drift(
    model: Model,
    data: Path | None = None,
    steps: int = 100,
    stretches: int = 200,
    out: Path | None = None,
    device: str = "auto",
    **settings: Any,
) -> None:
    """Measure how open-loop predictions stray with the horizon. Errors are shares of the latents' variance.

    Args:
        data: Episodes to predict; by default a run's own, or else fresh ones.
        steps: The longest horizon.
        stretches: Held-out stretches to average over.
        out: Folder for the rows and the report; by default the run folder, or runs/eval-NAME.
        device: cpu, cuda, cuda:N or mps; auto takes the best present.
    """
    import vlwm
    from vlwm.evaluation.run import default_folder
    from vlwm.report.figures import quarter_points

    out = out or default_folder(model)
    for curve in vlwm.drift(model, data, steps=steps, stretches=stretches, out=out, device=device, **settings):
        shown = quarter_points(len(curve.steps))[1:] - 1
        errors = ", ".join(f"{curve.errors[:, i].mean():.3g} at {curve.steps[i]} steps" for i in shown)
        print(f"{f'jumps of {curve.chunk}' if curve.chunk else 'nothing changes'}: {errors}")
    print(f"Report: {vlwm.write_report(out)}")


def imagine(
    model: Model,
    data: Path | None = None,
    steps: int = 100,
    stretches: int = 3,
    out: Path | None = None,
    device: str = "auto",
    **settings: Any,
) -> None:
    """Fit a decoder, and show the model's predictions as pictures beside the truth.

    Args:
        data: Episodes to predict; by default a run's own, or else fresh ones.
        steps: How far to imagine.
        stretches: Held-out stretches to show.
        out: Folder for the decoder and the report; by default the run folder, or runs/eval-NAME.
        device: cpu, cuda, cuda:N or mps; auto takes the best present.
    """
    import vlwm
    from vlwm.evaluation.run import default_folder

    out = out or default_folder(model)
    vlwm.imagine(model, data, steps=steps, stretches=stretches, out=out, device=device, **settings)
    print(f"Report: {vlwm.write_report(out)}")


def report(
    runs: Annotated[Positional[tuple[Path, ...]], arg(metavar="RUN")],
    out: Path | None = None,
    export: Path | None = None,
) -> None:
    """Print the tables of one run or several, and write their page.

    Args:
        runs: Run or evaluation folders, or one folder of vlwm reproduce.
        out: The page; by default report.html in the first folder.
        export: A folder for the tables as CSV, Markdown and LaTeX, and the figures as PNG and PDF.
    """
    from vlwm.report.page import read_tables
    from vlwm.report.study.page import is_study, write_report
    from vlwm.report.tables import print_tables

    if not is_study(*runs):
        print_tables(read_tables(*runs))
    print(f"Report: {write_report(*runs, out=out, export=export)}")


def reproduce(
    out: Path = Path("runs/study"),
    preset: PresetName | None = None,
    parts: tuple[Part, ...] = (),
    tasks: tuple[str, ...] = (),
    demos: Path | None = None,
    **settings: Any,
) -> None:
    """Run the paper's whole study, and write its report. The same command again resumes.

    A model setting that is typed changes every run; the others follow the study, not the defaults shown.

    Args:
        out: The study's folder.
        preset: Its scale; by default it follows the device.
        parts: Only these parts; by default all.
        tasks: Only these of tworoom, pusht and cube; by default all.
        demos: PushT's human demonstrations, as for vlwm collect; by default its built-in demonstrator.
    """
    import vlwm

    if page := vlwm.reproduce(out, preset, parts=parts, tasks=tasks, demos=demos, **settings):
        print(f"Report: {page}")


def inspect(path: Annotated[Positional[str], arg(metavar="PATH")], out: Path | None = None, **settings: Any) -> None:
    """Summarise a dataset or a model, and draw a dataset's contact sheet.

    Args:
        path: A dataset in any format, or a model.
        out: The contact sheet, a PNG; by default runs/inspect-NAME.png.
    """
    import vlwm

    facts = vlwm.inspect(path, out=out or Path("runs") / f"inspect-{Path(path).resolve().stem}.png", **settings)
    for name, fact in facts.items():
        print(printable(f"{name:<{max(map(len, facts))}}  {fact}"))


def convert(
    source: Annotated[Positional[Path], arg(metavar="SOURCE")],
    out: Path,
    image_size: int = 0,
    workers: int = 0,
    **settings: Any,
) -> None:
    """Copy a dataset of any format to an HDF5 file. The same command again resumes.

    Args:
        source: The dataset, which is not changed.
        out: The file to write.
        image_size: Shrink frames to a square of this side, as a model would; 0 keeps them as they are.
        workers: Processes; 0 takes one a core.
    """
    import vlwm

    print(vlwm.convert(source, out, image_size=image_size, workers=workers, **settings))


def save(model: Model, out: Path, data: Path | None = None) -> None:
    """Copy a model to a folder of its own, with a model card.

    Args:
        out: The new folder.
        data: For a LeWM checkpoint: the dataset that it was trained on, for the scale of its actions.
    """
    import vlwm

    print(vlwm.save(model, out, data=data))


def push(
    model: Model,
    repository: Annotated[Positional[str], arg(metavar="HUB_ID")],
    public: bool = False,
    overwrite: bool = False,
    data: Path | None = None,
) -> None:
    """Upload a model and its card to the Hugging Face hub.

    Args:
        repository: As user/name. Log in first, with hf auth login.
        public: Let everyone see it.
        overwrite: Replace a model or a card that is already there.
        data: For a LeWM checkpoint: the dataset that it was trained on, for the scale of its actions.
    """
    import vlwm

    print(vlwm.push(model, repository, public=public, overwrite=overwrite, data=data))

"""Each command's operands, and what it prints. Its flags are the settings that its function takes as keywords."""

import json
import os
import tempfile
from pathlib import Path
from typing import Annotated, Literal, Unpack

from tyro.conf import Positional, arg

import vlwm
from vlwm.config import keywords
from vlwm.config.presets import PresetName, get_preset
from vlwm.errors import printable

Model = Annotated[Positional[str], arg(metavar="MODEL", help="A run or model folder, a bundled name or a hub id.")]
Data = Annotated[str | None, arg(metavar="DATA", help="Episodes to use; by default a run's own, or else fresh ones.")]
Scale = Annotated[Path | None, arg(help="For a LeWM checkpoint: its training data, for the scale of its actions.")]
Results = Annotated[Path | None, arg(help="Folder for the results; by default the run's, or runs/eval-NAME.")]
Demos = Annotated[Path | None, arg(help="PushT's human demonstrations (Diffusion Policy's zarr, or npz), to replay.")]
Solver = Annotated[Literal["cem", "mppi", "gradient"] | None, arg(help="The search; by default the planner's own.")]


def demo(
    out: Path = Path("runs/demo"), preset: PresetName = "cpu", trials: int = 200, **settings: Unpack[keywords.Training]
) -> None:
    """Collect, train, evaluate and report on TwoRoom.

    Args:
        out: The run folder.
        preset: The recipe; smoke is a check of a few seconds.
        trials: Held-out trials at each offset.
    """
    size, episodes = settings.get("image_size", get_preset(preset).model.image_size), 60 if preset == "smoke" else 4000
    frames: Literal["all", "block"] = "all" if preset == "smoke" or "frameskip" in settings else "block"
    data = vlwm.collect("tworoom", out / "tworoom.h5", episodes=episodes, image_size=size, frames=frames)
    if preset == "cpu" and not settings.keys() & {"encoder", "backbone"}:
        settings.setdefault("perception_steps", 600)  # one dot is soon learned
        settings.setdefault("guide_ratio", 0.7)
        if not settings.keys() & {"method", "steps", "epochs", "batch_size", "curriculum"}:
            settings |= {"steps": 1400, "batch_size": 128, "curriculum": False}
    vlwm.train(data, out, preset, **settings)
    vlwm.drift(out, out=out)
    vlwm.imagine(out, decoder_steps=5 if preset == "smoke" else 400)
    evaluate(str(out), planner=("guided", "p1"), trials=trials)


def collect(
    task: Annotated[Positional[str], arg(metavar="TASK")],
    out: Path,
    demos: Demos = None,
    policy: str | None = None,
    **settings: Unpack[keywords.Collecting],
) -> None:
    """Record episodes of a task or a Gymnasium environment to an HDF5 file. The same command again resumes.

    Args:
        task: tworoom, pusht, cube, cube-double, scene, a Gymnasium id, or module:factory.
        out: The file to write.
        policy: For an environment: module:function, from an observation to an action. By default random.
            For cube: plan or markov, OGBench's oracles; by default a mixture of both with mistakes and recoveries.
            play makes OGBench's play data, and is the one policy of cube-double and scene.
    """
    print(vlwm.collect(task, out, demos=demos, policy=policy, **settings))


def train(
    data: Annotated[Positional[tuple[str, ...]], arg(metavar="DATA")],
    out: Path,
    preset: PresetName = "cpu",
    **settings: Unpack[keywords.Training],
) -> None:
    """Train a world model. The same command again resumes. Defaults shown are the cpu preset's.

    Args:
        data: One dataset or several. Evaluation draws its trials from the first.
        out: The run folder.
        preset: The recipe that other flags modify. cpu is the measured one, and runs on any device.
    """
    vlwm.train(data, out, preset, **settings)
    print(out)


def evaluate(
    model: Model,
    data: Data = None,
    task: str | None = None,
    planner: tuple[str, ...] = (),
    solver: Solver = None,
    out: Results = None,
    **settings: Unpack[keywords.Evaluating],
) -> None:
    """Score planners on held-out trials. The search defaults to the model's own; shown is the cpu preset's.

    Args:
        task: The environment that recorded the data, as module:factory, unless it is a built-in task.
        planner: Any of p1, p2, p3 and guided; by default the best that the model supports.
    """
    from vlwm.report.tables import make_tables, print_tables
    from vlwm.runtime.console import SPEAKS

    outcomes = vlwm.evaluate(model, data, task=task, planners=planner, solver=solver, out=out, **settings)
    if SPEAKS:
        print_tables(make_tables(outcomes))
        _report(_results(model, out))


def plan(
    model: Model,
    observation: tuple[str, ...],
    goal: tuple[str, ...],
    state: tuple[float, ...] = (),
    steps: int | None = None,
    planner: str | None = None,
    solver: Solver = None,
    data: Scale = None,
    **settings: Unpack[keywords.Planning],
) -> None:
    """Plan from one image toward another. Prints the actions as JSON.

    Args:
        observation: The current image; for several cameras, one each, in the model's order or as CAMERA=FILE.
        goal: The goal image, in the same way.
        state: The robot's own joints, if the model reads them.
        steps: Actions to print; by default those to take before planning again.
        planner: p1, p2, p3 or guided; by default the best that the model supports.
    """
    from vlwm.deploy.first_plan import first_plan
    from vlwm.runtime.console import note

    options = {"steps": steps, "planner": planner, "solver": solver, "data": data, **settings}
    actions, steps_to_goal, reached = first_plan(model, observation, goal, state, options)
    note("The goal is reached." if reached else f"The goal is about {steps_to_goal:.0f} steps away.")
    print(json.dumps(actions.tolist()))


def score(model: Model, data: Data = None, out: Results = None, **settings: Unpack[keywords.Scoring]) -> None:
    """Judge plans without a simulator. They are compared with held-out recordings, beside simple baselines."""
    from vlwm.report.verdicts import print_score

    result = vlwm.score(model, data, out=_results(model, out), **settings)
    _report(_results(model, out))
    print_score(result)


def probe(model: Model, data: Data = None, out: Path | None = None, **settings: Unpack[keywords.Probing]) -> None:
    """Measure what a linear map can read from the latents. Scores are on held-out episodes.

    Args:
        out: A folder in which to keep the scores for vlwm report, such as the run's.
    """
    for row in vlwm.probe(model, data, out=out, **settings):
        print(printable(f"{row.quantity}: MSE {row.mse:.4f}, r {row.pearson_r:.4f}, on {row.test_frames} frames"))


def drift(model: Model, data: Data = None, out: Results = None, **settings: Unpack[keywords.Drifting]) -> None:
    """Measure how open-loop predictions stray with the horizon. Errors are shares of the latents' variance."""
    from vlwm.report.figures import quarter_points

    for curve in vlwm.drift(model, data, out=_results(model, out), **settings):
        shown = quarter_points(len(curve.steps))[1:] - 1
        errors = ", ".join(f"{curve.errors[:, i].mean():.3g} at {curve.steps[i]} steps" for i in shown)
        print(f"{f'jumps of {curve.chunk}' if curve.chunk else 'nothing changes'}: {errors}")
    _report(_results(model, out))


def imagine(model: Model, data: Data = None, out: Results = None, **settings: Unpack[keywords.Imagining]) -> None:
    """Fit a decoder, and show the model's predictions as pictures beside the truth."""
    vlwm.imagine(model, data, out=out, **settings)
    _report(_results(model, out))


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
    from vlwm.report.tables import print_tables
    from vlwm.report.writing import read_tables

    print_tables(read_tables(*runs))
    print(f"Report: {vlwm.write_report(*runs, out=out, export=export)}")


def reproduce(
    out: Path = Path("runs/study"),
    preset: PresetName = "cpu",
    demos: Demos = None,
    **settings: Unpack[keywords.Reproducing],
) -> None:
    """Run the paper's whole study, and write its report. The same command again resumes.

    A model setting that is typed changes every run; the others follow the study, not the defaults shown.

    Args:
        out: The study's folder.
        preset: Its scale.
    """
    if page := vlwm.reproduce(out, preset, demos=demos, **settings):
        print(f"Report: {page}")


def inspect(
    path: Annotated[Positional[str], arg(metavar="PATH")], out: Path | None = None, **settings: Unpack[keywords.Reading]
) -> None:
    """Summarise a dataset or a model, and draw a dataset's contact sheet.

    Args:
        path: A dataset in any format, or a model.
        out: The contact sheet, a PNG; by default runs/inspect-NAME.png, or a temporary file if that is read-only.
    """
    writable = os.access("runs" if Path("runs").exists() else ".", os.W_OK)
    out = out or Path("runs" if writable else tempfile.mkdtemp()) / f"inspect-{Path(path).resolve().stem}.png"
    facts = vlwm.inspect(path, out=out, **settings)
    for name, fact in facts.items():
        print(printable(f"{name:<{max(map(len, facts))}}  {fact}"))


def convert(
    source: Annotated[Positional[str], arg(metavar="SOURCE")], out: Path, **settings: Unpack[keywords.Converting]
) -> None:
    """Copy a dataset of any format to an HDF5 file. The same command again resumes.

    Args:
        source: The dataset, which is not changed.
        out: The file to write.
    """
    print(vlwm.convert(source, out, **settings))


def export(model: Model, out: Path, **settings: Unpack[keywords.Exporting]) -> None:
    """Write one ONNX file from camera frames to safe actions. It runs with onnxruntime and NumPy alone.

    Args:
        out: The file, as in policy.onnx.
    """
    print(vlwm.export(model, out, **settings))


def save(model: Model, out: Path, data: Scale = None) -> None:
    """Copy a model to a folder of its own, with a model card.

    Args:
        out: The new folder.
    """
    print(vlwm.save(model, out, data=data))


def push(
    model: Model,
    repository: Annotated[Positional[str], arg(metavar="HUB_ID")],
    public: bool = False,
    overwrite: bool = False,
    data: Scale = None,
) -> None:
    """Upload a model and its card to the Hugging Face hub.

    Args:
        repository: As user/name. Log in first, with hf auth login.
        public: Let everyone see it.
        overwrite: Replace a model or a card that is already there.
    """
    print(vlwm.push(model, repository, public=public, overwrite=overwrite, data=data))


def _results(model: str, out: Path | None) -> Path:
    from vlwm.runs.run import Run

    return Run.for_results(model, out).folder


def _report(folder: Path) -> None:
    print(f"Report: {vlwm.write_report(folder)}")

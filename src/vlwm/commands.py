"""What each command does. Heavy imports wait until a command runs, so that `--help` is quick."""

import json
from pathlib import Path
from typing import Annotated, Any

from tyro.conf import Positional, arg

from vlwm.config import Precision
from vlwm.errors import VlwmError
from vlwm.presets import PresetName

Model = Annotated[Positional[str], arg(metavar="MODEL", help="A run folder, a model folder or a bundled name.")]


def demo(out: Path = Path("runs/demo"), preset: PresetName = "cpu", trials: int = 200, **settings: Any) -> None:
    """Collect, train, evaluate and report on TwoRoom.

    Args:
        out: The run folder.
        preset: The recipe; smoke is a check of a few seconds.
        trials: Held-out trials at each offset.
    """
    import vlwm
    from vlwm.presets import get_preset

    size = get_preset(preset).updated(**settings).model.image_size
    episodes = 60 if preset == "smoke" else 4000
    data = vlwm.collect("tworoom", out / "tworoom.h5", episodes=episodes, image_size=size)
    vlwm.train(data, out, preset, **settings)
    evaluate(str(out), planner=("guided", "p1"), trials=trials)


def collect(
    task: Annotated[Positional[str], arg(metavar="TASK")],
    out: Path,
    demos: Path | None = None,
    workers: int = 0,
    **settings: Any,
) -> None:
    """Record a task's demonstrator to an HDF5 file. The same command again resumes.

    Args:
        task: tworoom, pusht or cube.
        out: The file to write.
        demos: PushT only: replay these human demonstrations (Diffusion Policy's zarr, or npz) with noise.
        workers: Processes; 0 takes one a core. The data does not depend on it.
    """
    import vlwm

    print(vlwm.collect(task, out, demos=demos, workers=workers, **settings))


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
    from vlwm.console import SPEAKS
    from vlwm.evaluation.run import default_folder
    from vlwm.report.tables import make_tables, print_tables

    out = out or default_folder(model)
    outcomes = vlwm.evaluate(
        model, data, planners=planner, offsets=offsets, budget=budget, controls=controls, out=out,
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
        seed: Decides the planner's random draws.
        device: cpu, cuda, cuda:N or mps; auto takes the best present.
        precision: auto takes bfloat16 where the hardware is fast at it.
    """
    import vlwm
    from vlwm.images import read_image

    images = read_image(observation), read_image(goal)
    agent = vlwm.Agent(vlwm.load(model, device), planner, seed, precision, **settings)
    print(json.dumps(agent.plan(*images).tolist()))


def probe(
    model: Model,
    data: Path | None = None,
    columns: tuple[str, ...] = (),
    frames: int = 10_000,
    device: str = "auto",
) -> None:
    """Measure what a linear map can read from the latents. Scores are on held-out episodes.

    Args:
        data: Episodes to probe; by default a run's own, or else fresh ones.
        columns: Numeric columns to predict; by default the task's positions and angles.
        frames: Most frames to fit on.
        device: cpu, cuda, cuda:N or mps; auto takes the best present.
    """
    import vlwm

    for row in vlwm.probe(model, data, columns=columns, frames=frames, device=device):
        print(f"{row.quantity}: MSE {row.mse:.4f}, r {row.pearson_r:.4f}, on {row.test_frames} frames")


def report(runs: Annotated[Positional[tuple[Path, ...]], arg(metavar="RUN")], out: Path | None = None) -> None:
    """Print the tables of one run or several, and write their page.

    Args:
        runs: Run or evaluation folders.
        out: The page; by default report.html in the first folder.
    """
    from vlwm.report.page import read_tables, write_report
    from vlwm.report.tables import print_tables

    if not runs:
        raise VlwmError("Give at least one run folder to report on.")
    print_tables(read_tables(*runs))
    print(f"Report: {write_report(*runs, out=out)}")

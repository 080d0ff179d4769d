"""Running the study: its runs share out among worker processes, and each step is done once."""

import os
import time
from collections.abc import Sequence
from concurrent.futures import FIRST_EXCEPTION, wait
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from vlwm.config import Hardware, RunConfig, StudyConfig, keywords
from vlwm.config.study import FORMAT, PARTS
from vlwm.datasets.collection import collect
from vlwm.errors import TrainingFailed, VlwmError, require
from vlwm.evaluation import evaluate
from vlwm.evaluation.drift import drift
from vlwm.evaluation.imagination import imagine
from vlwm.evaluation.probing import probe
from vlwm.model.world_model import WorldModel
from vlwm.report.writing import write_report
from vlwm.runs import records
from vlwm.runs.run import Run
from vlwm.runtime.console import ProgressBar, note
from vlwm.runtime.devices import resolve_device
from vlwm.runtime.files import exclusive, read_rows, require_same, write_json, write_rows
from vlwm.runtime.threads import on_free_cores
from vlwm.runtime.workers import own_cores, worker_pool
from vlwm.study.design import Step, Training, list_runs
from vlwm.study.scales import Episodes, Scale, get_scale
from vlwm.tasks import get_task
from vlwm.training.run import fit

_WORKERS_ON_A_GPU = 3  # one prepares its next kernels while another's run
_OUTPUTS = {
    "train": records.MODEL,
    "evaluate": records.OUTCOMES,
    "probe": records.PROBES,
    "drift": records.DRIFT,
    "imagine": records.IMAGINED,
}


@on_free_cores()
def reproduce(
    out: str | os.PathLike[str] = "runs/study",
    preset: str | None = None,
    *,
    demos: str | os.PathLike[str] | None = None,
    **settings: Unpack[keywords.Reproducing],
) -> Path | None:
    """Run the paper's study, or some `parts` and `tasks` of it, and return its report. The same call resumes.

    A model's setting changes every model.
    """
    keywords.check(settings, keywords.Reproducing)
    config, hardware, overrides = StudyConfig.of(settings), Hardware.of(settings), RunConfig.given(settings)
    device, folder = resolve_device(hardware.device), Path(out).expanduser()
    scale = get_scale(preset or "cpu").resized(seeds=config.seeds, trials=config.trials)
    runs = _chosen_runs(replace(scale, overrides=overrides), config.tasks, config.parts)
    identity = {"preset": scale.preset, "trials": config.trials, **overrides}
    if any(episodes.replays for run in runs for episodes in run.data):
        identity["demos"] = demos is not None
    identity = _joined_with_earlier(folder, identity)
    runs = [left for run in runs if (left := _remaining(run, folder)).steps]
    workers = min(len(runs), config.workers or (own_cores() if device.type == "cpu" else _WORKERS_ON_A_GPU))
    _require_libraries(runs)
    steps = [step.kind for run in runs for step in run.steps]
    note(f"Left to do: {steps.count('train')} trainings and {len(steps) - steps.count('train')} measurements.")
    if config.dry_run:
        return None
    with exclusive(folder, records.EXPORT):
        write_json(folder / records.STUDY, {"format": FORMAT, "settings": identity})
        if runs:
            _run_all(runs, folder, scale.preset, demos, hardware, workers)
        return write_report(folder)


def _chosen_runs(scale: Scale, tasks: Sequence[str], parts: Sequence[str]) -> list[Training]:
    for kind, given, known in (("task", tasks, scale.tasks), ("part", parts, PARTS)):
        for name in given:
            require(name in known, f"Unknown {kind} {name!r}; choose among {', '.join(known)}.")
    fixed = scale.overrides.keys() & {"method", "seed", "curriculum", "max_jump", "frameskip", "horizon", "hold_out"}
    require(not fixed, f"The study itself sets {', '.join(sorted(fixed))}.")
    runs = list_runs(scale, [task for task in scale.tasks if task in tasks or not tasks], parts or PARTS)
    require(runs, "The backbone part runs on tworoom alone.")
    return runs


def _require_libraries(runs: list[Training]) -> None:
    """Now, and not hours from now."""
    try:
        for run in runs:
            get_task(run.task)
            if run.variant == "backbone":
                WorldModel(run.config, action_dim=1)
    except VlwmError as error:
        raise VlwmError(f"{error} (or leave that out with --tasks or --parts)") from None


def _joined_with_earlier(folder: Path, identity: dict[str, Any]) -> dict[str, Any]:
    """Parts may be added to a study, but not under other settings. The demonstrations matter to PushT alone."""
    if not (folder / records.STUDY).exists():
        require(not any(folder.glob("[!.]*")), f"{folder} is not empty, and is no study; choose another --out.")
        return identity
    if not any(folder.glob(f"*/*/{records.CONFIG}")):
        return identity
    earlier = records.read_versioned(folder / records.STUDY, FORMAT)["settings"]
    demos = {key: value for key, value in (identity | earlier).items() if key == "demos"}
    require_same(folder, "study", demos | earlier, demos | identity)
    return demos | identity


def _remaining(run: Training, study: Path) -> Training:
    folder = study / run.name
    if begun := Run(folder).begun:  # the study's own settings are checked once, for all its runs
        run = replace(run, config=RunConfig.of(begun["settings"]))
    log = read_rows(folder / records.STEPS)
    if any("failure" in row for row in log):
        return replace(run, steps=())
    done = {row["step"] for row in log}
    return replace(
        run, steps=tuple(s for s in run.steps if s.name not in done or not (folder / _OUTPUTS[s.kind]).exists())
    )


def _run_all(
    runs: list[Training],
    folder: Path,
    preset: str,
    demos: str | os.PathLike[str] | None,
    hardware: Hardware,
    workers: int,
) -> None:
    paths: dict[str, Path] = {}

    def dataset(task: str, episodes: Episodes) -> Path:
        if episodes.name not in paths:
            replayed = demos if episodes.replays else None
            paths[episodes.name] = collect(task, episodes.path(folder), demos=replayed, **episodes.settings)
        return paths[episodes.name]

    with worker_pool(workers) as pool:
        # The first task already trains while the next one's data is collected.
        pending = {
            pool.submit(_carry_out, run, [dataset(run.task, e) for e in run.data], folder / run.name, preset, hardware)
            for run in runs
        }
        with ProgressBar() as bar:
            total = sum(len(run.steps) for run in runs)
            line = bar.add_task("study", total=total)
            while pending:
                finished, pending = wait(pending, 5, FIRST_EXCEPTION)
                for future in finished:
                    future.result()
                bar.update(line, completed=total - sum(len(_remaining(run, folder).steps) for run in runs))


def _carry_out(run: Training, data: list[Path], folder: Path, preset: str, hardware: Hardware) -> None:
    for step in run.steps:
        began, row = time.monotonic(), {"step": step.name}
        try:
            _take(step, run, data, folder, preset, hardware)
        except TrainingFailed as error:  # for an ablation, that is its result
            row["failure"] = str(error).split(". ")[0]
        log = [other for other in read_rows(folder / records.STEPS) if other["step"] != step.name]
        write_rows(folder / records.STEPS, [*log, row | {"seconds": round(time.monotonic() - began, 1)}])
        if "failure" in row:
            return


def _take(step: Step, run: Training, data: list[Path], folder: Path, preset: str, hardware: Hardware) -> None:
    if step.kind == "train":
        fit(data, folder, preset, **run.config.flat(), **hardware.flat())
    elif step.kind == "evaluate":
        name, search = step.search()
        options = {**step.options, **search, "device": hardware.device, "precision": hardware.precision}
        # A backbone's own dataset is too small to hold out enough far goals; a model alone gets fresh episodes.
        model = folder / records.MODEL if run.variant == "backbone" else folder
        evaluate(model, out=folder, planners=[name], controls=False, **options)
    else:
        measure: Any = {"probe": probe, "drift": drift, "imagine": imagine}[step.kind]
        measure(folder, out=folder, device=hardware.device, **step.options)

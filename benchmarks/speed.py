"""Time stable-worldmodel and vlwm in turn on the same work, each case in a fresh process.

Usage: python benchmarks/speed.py PEER_PYTHON [--suite cpu|gpu|rehearsal] [--only WORD ...]
"""

import argparse
import json
import os
import platform
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

HERE = Path(__file__).parent
RESULTS = HERE.parent / "results"


@dataclass
class Case:
    name: str
    unit: str
    ours: tuple
    """A function of ours.py and its arguments, or ("cli", command line, units)."""
    peer: tuple | None = None
    """The same for peer.py. Cases that give the same one share its measurement."""
    peer_units: int = 1
    """The peer's own units in one of this case's: two solves in a trial, four frames to a start frame."""


def planning_cases(device, repeats, search):
    one = {"device": device, "problems": 1, "horizon": 5, **search}
    peer, ours = ("plan", one | {"repeats": repeats}), one | {"repeats": repeats + 2}
    guided = {"device": device, "planner": "guided", "problems": 1, "repeats": 5, "steps": 50}
    return [
        Case("plan: p1", "solve", ("plan", ours), peer),
        Case("plan: p1, float32", "solve", ("plan", ours | {"precision": "float32", "repeats": repeats}), peer),
        Case("plan: LeWM, our planner", "solve", ("plan", ours | {"method": "lewm", "repeats": repeats}), peer),
        Case("plan: guided, 50 steps", "trial", ("plan", guided), peer, 2),
    ]


def training_cases(device, path, frames, repeats):
    both = {"device": device, "frames": frames, "repeats": repeats}
    peer, ours = ("train", both), both | {"path": path}
    return [
        Case("train: paper preset", "frame", ("train", ours | {"preset": "paper", "counted": "frames"}), peer),
        Case("train: gpu preset", "start frame", ("train", ours | {"preset": "gpu", "counted": "starts"}), peer,
             4),
    ]  # fmt: skip


def cpu_suite(folder):
    cpu, path, model = {"device": "cpu"}, f"{folder}/published.h5", f"{folder}/model"
    cases = [Case("start-up: --help", "run", ("cli", "--help", 1), ("cli", "--help", 1))]
    cases += planning_cases("cpu", 3, {"candidates": 300, "iterations": 30})
    # The peer would need an hour for these at 300 x 30, so both sides search less.
    for name, shape in {
        "plan: horizon 20, 300 x 5": {"problems": 1, "horizon": 20, "candidates": 300, "iterations": 5},
        "plan: 200 problems, 40 x 2": {"problems": 200, "horizon": 5, "candidates": 40, "iterations": 2},
    }.items():
        cases.append(Case(name, "solve", *[("plan", cpu | shape | {"repeats": 1})] * 2))
    for name in ("tworoom", "pusht", "cube"):
        for planner, problems in (("guided", 1), ("guided", 200), ("p1", 1), ("p1", 8)):
            work = {"name": name, "planner": planner, "problems": problems}
            cases.append(Case(f"plan: bundled {name}, {planner}, {problems} at once", "trial", ("plan_bundled", work)))
    cases += training_cases("cpu", path, 80, 5)
    cases.append(Case("load: published layout", "window", *[("load", {"path": path, "windows": 512})] * 2))
    lance = {"path": f"{folder}/published.lance"}
    cases.append(Case("load: Lance", "window", *[("load", lance | {"windows": 512})] * 2))
    cases.append(Case("convert: Lance to HDF5", "frame", *[("convert", lance)] * 2))
    for task, episodes in {"tworoom": 100, "pusht": 64, "cube": 2}.items():
        usual = ("collect", {"task": task, "episodes": episodes})
        cases.append(Case(f"collect: {task}", "frame", usual, usual))
        cases.append(
            Case(
                f"collect: {task}, 10x",
                "frame",
                ("collect", {"task": task, "episodes": 10 * episodes}),
                usual,
            )
        )
    cases.append(Case("draw: cube, 64 px", "frame", ("draw", {"task": "cube", "size": 64})))
    trials = cpu | {"path": path, "trials": 5, "candidates": 100, "iterations": 3}
    for size, times in {"": 1, ", 10x": 10}.items():
        ours = ("evaluate", trials | {"model": model, "trials": 5 * times})
        cases.append(Case(f"eval: p1, 100 x 3{size}", "trial", ours, ("evaluate", trials)))
        cases += interface_cases(folder, size, times)
    return cases


def interface_cases(folder, size, times):
    """Features through Python and through the CLI, whose times include start-up. The peer has no such commands."""
    count, frames, steps, data = 100 * times, 2000 * times, 30 * times, f"{folder}/published.h5"
    source = data if times > 1 else f"{folder}/small.npz"
    runs = [str(RESULTS / "tworoom"), *map(str, sorted(RESULTS.glob("*/*/")))]
    runs = [run for run in runs if Path(run, "outcomes.jsonl").exists()][:times]
    commands = {
        "collect": f"tworoom --episodes {count} --out OUT/a.h5",
        "train": f"{data} --steps {steps} --perception-steps {steps} --out OUT",
        "eval": f"pusht --offsets 75 --trials {count} --no-controls --out OUT",
        "probe": f"tworoom --data {data} --frames {frames}",
        "drift": f"tworoom --stretches {count} --out OUT",
        "imagine": f"tworoom --data {data} --decoder-steps {5 * steps} --out OUT",
        "inspect": f"{source} --out OUT/a.png",
        "convert": f"{source} --image-size 64 --out OUT/a.h5",
        "report": f"{' '.join(runs)} --out OUT/report.html",
    }
    return [
        Case(f"Python eval{size}", "run", ("evaluate_bundled", {"trials": count})),
        Case(f"Python probe{size}", "run", ("probe", {"path": data, "frames": frames})),
        Case(f"Python drift{size}", "run", ("call", {"name": "drift", "subject": "tworoom", "stretches": count})),
        Case(
            f"Python imagine{size}",
            "run",
            ("call", {"name": "imagine", "subject": "tworoom", "data": data, "decoder_steps": 5 * steps, "out": "a"}),
        ),
        Case(f"Python inspect{size}", "run", ("call", {"name": "inspect", "subject": source, "out": "a.png"})),
        Case(
            f"Python convert{size}",
            "run",
            ("call", {"name": "convert", "subject": source, "image_size": 64, "out": "a.h5"}),
        ),
        Case(f"Python report{size}", "run", ("report", {"folders": runs})),
        *(Case(f"CLI {name}{size}", "run", ("cli", f"{name} {flags}", 1)) for name, flags in commands.items()),
    ]


def gpu_suite(folder, rehearsal):
    """A rehearsal takes the same steps on the CPU, at sizes that say nothing about speed."""
    device = "cpu" if rehearsal else "cuda"
    search = {"candidates": 20, "iterations": 2} if rehearsal else {"candidates": 300, "iterations": 30}
    batch = {"device": device, "problems": 2 if rehearsal else 50, "horizon": 5, "repeats": 1, **search}
    cases = planning_cases(device, 3, search)
    cases.append(Case("plan: p1, batch", "solve", ("plan", batch), cases[0].peer))
    cases += [
        Case(
            f"{case.name}, CUDA graphs",
            case.unit,
            ("plan", case.ours[1] | {"graphs": True}),
            case.peer,
            case.peer_units,
        )
        for case in (cases[0], *cases[3:])
    ]
    cases += training_cases(device, f"{folder}/published.h5", 16 if rehearsal else 1024, 1 if rehearsal else 20)
    run = {"device": device, "episodes": 10 if rehearsal else 3000, "trials": 2 if rehearsal else 200}
    run |= {"steps": 1, "batch_size": 2, "image_size": 28} if rehearsal else {"steps": 1500}
    return [*cases, Case("TwoRoom from nothing", "run", ("from_nothing", run))]


def launch(command):
    """The last line that a process prints, its seconds, and the peak memory of its largest process in MB."""
    began = time.perf_counter()
    with TemporaryFile("w+") as output, TemporaryFile("w+") as errors:
        process = subprocess.Popen(command, stdout=output, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        output.seek(0)
        errors.seek(0)
        if status:
            sys.exit(f"{' '.join(map(str, command))} failed:\n{errors.read()[-3000:]}")
        return (
            output.read().splitlines()[-1],
            seconds,
            usage.ru_maxrss >> (20 if sys.platform == "darwin" else 10),
        )


@cache
def measure(python, side, work):
    function, *arguments = json.loads(work)
    if function != "cli":
        line, _, memory = launch([python, HERE / f"{side}.py", function, json.dumps(arguments[0])])
        return json.loads(line) | {"peak_mb": memory}
    program, runs = Path(python).with_name("vlwm" if side == "ours" else "swm"), []
    for _ in range(5 if arguments[0] == "--help" else 1):
        with TemporaryDirectory() as out:
            runs.append(launch([program, *arguments[0].replace("OUT", out).split()]))
    return {"seconds": [run[1] for run in runs], "units": arguments[1], "peak_mb": runs[-1][2]}


def run_case(case, peer_python, peaks):
    row = {"case": case.name, "unit": case.unit}
    for side, python, work in (("peer", peer_python, case.peer), ("ours", sys.executable, case.ours)):
        if work:
            result = measure(python, side, json.dumps(work))
            seconds = statistics.median(result["seconds"])
            scale = case.peer_units if side == "peer" else 1
            row |= {
                f"{side}_seconds": scale * seconds / result["units"],
                f"{side}_peak_mb": result["peak_mb"],
            }
    row["timings"] = len(result["seconds"])
    if case.peer:
        row["ratio"] = row["peer_seconds"] / row["ours_seconds"]
    if "flops" in result:
        row["share_of_matrix_peak"] = result["flops"] / seconds / peaks[result["dtype"]]
    if "success" in result:
        row["success"] = result["success"]
    return {key: float(f"{value:.3g}") if isinstance(value, float) else value for key, value in row.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer_python")
    parser.add_argument("--suite", choices=["cpu", "gpu", "rehearsal"], default="cpu")
    parser.add_argument("--only", nargs="+", help="run the cases whose names hold one of these, and replace their rows")
    options = parser.parse_args()
    if sys.platform == "linux":
        os.environ.setdefault("MUJOCO_GL", "egl")  # the peer does not choose a back end itself
    device = "cuda" if options.suite == "gpu" else "cpu"
    peaks = measure(sys.executable, "ours", json.dumps(("matrix_peak", {"device": device})))
    describe = "import torch; print(torch.__version__" + ", torch.cuda.get_device_name()" * (device == "cuda") + ")"
    pythons = {"ours": sys.executable, "peer": options.peer_python}
    results = {
        "machine": {"system": platform.system(), "processor": platform.machine(), "cores": os.cpu_count()},
        "torch": {side: launch([python, "-c", describe])[0] for side, python in pythons.items()},
        "matrix_peak_gflops": {name: round(peaks[name] / 1e9) for name in ("float32", "bfloat16")},
    }
    path = RESULTS / f"speed-{options.suite}.json"
    if options.only and path.exists():
        results = json.loads(path.read_text())
    rows = {row["case"]: row for row in results.get("cases", [])}
    with TemporaryDirectory() as folder:
        episodes = 300 if options.suite == "cpu" else 60
        measure(sys.executable, "ours", json.dumps(("make_inputs", {"folder": folder, "episodes": episodes})))
        if options.suite == "cpu":
            measure(options.peer_python, "peer", json.dumps(("make_lance", {"folder": folder})))
        for case in cpu_suite(folder) if options.suite == "cpu" else gpu_suite(folder, device == "cpu"):
            if not options.only or any(word in case.name for word in options.only):
                rows[case.name] = run_case(case, options.peer_python, peaks)
                print(json.dumps(rows[case.name]), flush=True)
                if options.suite != "rehearsal":
                    path.write_text(json.dumps(results | {"cases": list(rows.values())}, indent=1) + "\n")


if __name__ == "__main__":
    main()

"""Time vlwm and a peer in turn on the same work, each case in a fresh process.

Usage: python benchmarks/speed.py PEER_PYTHON [LEROBOT_PYTHON] [--suite cpu|more|gpu|rehearsal] [--only WORD ...]
"""

import argparse
import io
import json
import os
import platform
import re
import subprocess
import sys
import tarfile
import time
import tomllib
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import NamedTuple

import numpy as np
from cases import RESULTS, cpu_suite, gpu_suite, more_suite

HERE = Path(__file__).resolve().parent
RELEASE = "f11f6d9"  # 0.2.0


class Side(NamedTuple):
    python: str
    script: str
    variables: tuple = ()


def launch(command, variables=()):
    """What a process prints, its seconds, and the peak memory of its largest process in MB."""
    began = time.perf_counter()
    with TemporaryFile("w+") as output, TemporaryFile("w+") as errors:
        process = subprocess.Popen(command, stdout=output, stderr=errors, env=os.environ | dict(variables))
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        output.seek(0)
        errors.seek(0)
        if status:
            raise ChildProcessError(f"{' '.join(map(str, command))} failed:\n{errors.read()[-3000:]}")
        return output.read(), seconds, usage.ru_maxrss >> (20 if sys.platform == "darwin" else 10)


@cache
def measure(side, work, turn=()):
    """`seconds` maps each part of the work to its timings. Only cases of one `turn` share a measurement."""
    function, arguments = json.loads(work)
    if function != "cli":
        printed, _, memory = launch([side.python, HERE / side.script, function, json.dumps(arguments)], side.variables)
        result = json.loads(printed.splitlines()[-1]) | {"peak_mb": memory}
        return result | ({"seconds": {"": result["seconds"]}} if isinstance(result.get("seconds"), list) else {})
    program = [Path(side.python).with_name("swm")] if side.script == "peer.py" else [side.python, "-m", "vlwm"]
    with TemporaryDirectory() as out:
        _, seconds, memory = launch([*program, *arguments.replace("OUT", out).split()], side.variables)
        notes = {"success": success(Path(out) / "outcomes.jsonl")} if arguments.startswith("demo") else {}
    return {"seconds": {"": [seconds]}, "units": 1, "peak_mb": memory, "notes": notes}


def success(path):
    cells = {}
    for row in map(json.loads, path.read_text().splitlines()):
        if re.match("guided|p1", row["planner"]):
            cells.setdefault(f"{row['planner']} at {row['offset']}", []).append(row["success"])
    return {cell: f"{sum(trials)}/{len(trials)}" for cell, trials in cells.items()}


@contextmanager
def busy_core(wanted):
    process = subprocess.Popen([sys.executable, "-c", f"while {wanted}: pass"])
    try:
        yield
    finally:
        process.kill()
        process.wait()


def run_case(case, sides, peaks):
    """A row for each part of its work."""
    turns = {"peer": (sides[case.against], case.peer)} if case.peer else {}
    turns["ours"], results = (sides["ours"], case.ours), {}
    with busy_core(case.busy):
        for turn in range(case.rounds):
            for name, (side, work) in turns.items():
                results.setdefault(name, []).append(measure(side, json.dumps(work), (turn, case.busy)))
    for part in results["ours"][0]["seconds"]:
        row = {"case": ", ".join(filter(None, (case.name, part))), "unit": case.unit}
        for name, rounds in results.items():
            result, scale = rounds[-1], case.peer_units if name == "peer" else 1
            seconds = np.concatenate([each["seconds"][part] for each in rounds]) * scale / result["units"]
            row |= {f"{name}_seconds": np.median(seconds), f"{name}_peak_mb": result["peak_mb"]}
            row |= {f"{name}_99th_percentile": np.quantile(seconds, 0.99)} if len(seconds) >= 100 else {}
            row |= {f"{name}_first": seconds[0]} if len(seconds) == case.rounds > 1 else {}
            row |= {f"{name}_{key}": value for key, value in result.get("notes", {}).items()}
        row["timings"] = len(seconds)
        if case.peer:
            row |= {"against": case.against, "ratio": row["peer_seconds"] / row["ours_seconds"]}
        if "flops" in result:
            each = result["flops"] / result["units"]
            row["share_of_matrix_peak"] = each / row["ours_seconds"] / peaks[result["dtype"]]
        yield {key: float(f"{value:.3g}") if isinstance(value, float) else value for key, value in row.items()}


def make_inputs(inputs, sides, suite):
    """Whichever are missing. They take some minutes, so they are kept."""
    wanted = [("model", "ours", "make_inputs", {"folder": inputs, "episodes": 300 if suite in ("cpu", "more") else 60})]
    if suite in ("cpu", "more"):
        wanted.append(("published.lance", "stable-worldmodel", "make_lance", {"folder": inputs}))
    if suite == "cpu":
        wanted += [
            ("frames.npy", "ours", "make_frames", {"folder": inputs}),
            ("plain", "ours", "make_recordings", {"folder": inputs, "look": "plain", "sizes": [10, 100, 1000]}),
            ("wild", "ours", "make_recordings", {"folder": inputs, "look": "wild", "sizes": [4]}),
            ("lerobot", "lerobot", "make_videos", {"source": f"{inputs}/wild/4", "out": f"{inputs}/lerobot"}),
        ]
        archive = subprocess.check_output(["git", "-C", HERE.parent, "archive", RELEASE, "src"])
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(f"{inputs}/release", filter="data")
    for name, side, *work in wanted:
        if not Path(inputs, name).exists():
            measure(sides[side], json.dumps(work))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer_python")
    parser.add_argument("lerobot_python", nargs="?")
    parser.add_argument("--suite", choices=["cpu", "more", "gpu", "rehearsal"], default="cpu")
    parser.add_argument("--only", nargs="+", help="run the cases whose names hold one of these, and replace their rows")
    parser.add_argument("--inputs", default=HERE.parent / ".bench", help="the folder that keeps the inputs")
    options = parser.parse_args()
    if options.suite == "cpu" and not options.lerobot_python:
        parser.error("the cpu suite needs the Python of an environment that has lerobot")
    if sys.platform == "linux":
        os.environ.setdefault("MUJOCO_GL", "egl")  # the peer does not choose a back end itself
    inputs = str(Path(options.inputs, "gpu" * (options.suite in ("gpu", "rehearsal"))).resolve())
    sides = {
        "ours": Side(sys.executable, "ours.py"),
        "one thread": Side(sys.executable, "ours.py", (("OMP_NUM_THREADS", "1"),)),
        "0.2.0": Side(sys.executable, "public.py", (("PYTHONPATH", f"{inputs}/release/src"),)),
        "stable-worldmodel": Side(options.peer_python, "peer.py"),
        "lerobot": Side(options.lerobot_python, "robot_peer.py"),
    }
    make_inputs(inputs, sides, options.suite)
    device = "cuda" if options.suite == "gpu" else "cpu"
    peaks = measure(sides["ours"], json.dumps(("matrix_peak", {"device": device})))
    describe = "import torch; print(torch.__version__" + ", torch.cuda.get_device_name()" * (device == "cuda") + ")"
    pythons = {"ours": sys.executable, "peer": options.peer_python}
    results = {
        "vlwm": tomllib.loads((HERE.parent / "pyproject.toml").read_text())["project"]["version"],
        "machine": {"system": platform.system(), "processor": platform.machine(), "cores": os.cpu_count()},
        "torch": {side: launch([python, "-c", describe])[0].strip() for side, python in pythons.items()},
        "matrix_peak_gflops": {name: round(peaks[name] / 1e9) for name in ("float32", "bfloat16")},
    }
    path, failures = RESULTS / f"speed-{options.suite}.json", []
    if options.only and path.exists():
        results = json.loads(path.read_text())
    rows = {row["case"]: row for row in results.get("cases", [])}
    suite = {"cpu": cpu_suite, "more": more_suite}.get(options.suite, partial(gpu_suite, rehearsal=device == "cpu"))
    with TemporaryDirectory() as empty:
        os.environ["XDG_CACHE_HOME"] = empty  # so that the first vlwm plan finds no graph
        for case in suite(inputs):
            if options.only and not any(word in case.name for word in options.only):
                continue
            try:
                for row in run_case(case, sides, peaks):
                    rows[row["case"]] = row
                    print(json.dumps(row), flush=True)
            except ChildProcessError as error:
                print(error, file=sys.stderr, flush=True)
                failures.append(case.name)
            if options.suite != "rehearsal":
                path.write_text(json.dumps(results | {"cases": list(rows.values())}, indent=1) + "\n")
    if failures:
        sys.exit(f"Failed: {', '.join(failures)}")


if __name__ == "__main__":
    main()

"""What the speed benchmark times."""

from dataclasses import dataclass
from pathlib import Path

RESULTS = Path(__file__).parent.parent / "results"
PAPER_SEARCH = {"candidates": 300, "iterations": 30}
SHORT_TRAINING = "--perception-steps 40 --steps 40"


@dataclass
class Case:
    name: str
    unit: str
    ours: tuple
    """A function of ours.py and its arguments, or ("cli", command line). OUT in that is a fresh folder."""
    peer: tuple | None = None
    """The same for the other side. Cases that give the same one share its measurement."""
    peer_units: int = 1
    """The peer's own units in one of this case's: two solves in a trial, four frames to a start frame."""
    against: str = "stable-worldmodel"
    rounds: int = 1
    """How often the sides take turns."""
    busy: bool = False
    """Whether another process keeps a core busy meanwhile."""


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


def cpu_suite(inputs):
    """Where users wait: one plan, the paper's search, their own files, a busy machine and the demo."""
    lone, release = ("lone_plan", {"frames": f"{inputs}/frames.npy", "plans": 300}), {"against": "0.2.0"}
    command = ("cli", f"plan pusht --observation {inputs}/0.png --goal {inputs}/1.png")
    p1, _, lewm, _ = planning_cases("cpu", 2, PAPER_SEARCH)
    same = lewm.ours[1] | {"repeats": 2}
    lance, videos = ("load", {"path": f"{inputs}/published.lance", "windows": 512}), {"path": f"{inputs}/lerobot"}
    short = ("cli", f"train {inputs}/small.h5 {SHORT_TRAINING} --out OUT")
    return [
        Case("lone plan", "plan", lone, lone, rounds=3, **release),
        Case("vlwm plan, cold", "run", command, command, rounds=5, **release),
        Case("ONNX file", "call", ("exported", {"frames": f"{inputs}/frames.npy", "plans": 200})),
        p1,
        lewm,
        Case("plan: LeWM, both in float32", "solve", ("plan", same | {"precision": "float32"}), lewm.peer),
        Case("plan: LeWM, both in bfloat16", "solve", lewm.ours, ("plan", lewm.peer[1] | {"bfloat16": True})),
        training_cases("cpu", f"{inputs}/ours.h5", 80, 3)[0],
        Case("load: Lance", "window", lance, lance),
        Case("LeRobot videos", "row", *[("video_passes", videos)] * 2, against="lerobot"),
        Case("updates", "update of each stage", ("updates", {"path": f"{inputs}/small.h5"})),
        Case("busy: updates", "update of each stage", ("updates", {"path": f"{inputs}/small.h5"}), busy=True),
        Case("busy: a short training", "run", short, short, against="one thread", busy=True),
        Case("vlwm demo", "run", *[("cli", "demo --out OUT")] * 2, **release),
        Case("scale: 100 episodes", "run", ("train_on_videos", {"path": f"{inputs}/plain/100", "keep": True})),
        *(case for times in (1, 10) for case in _features(inputs, times, "inspect convert score eval report")),
        Case("scale: 1000 episodes", "run", ("train_on_videos", {"path": f"{inputs}/plain/1000", "keep": False})),
    ]


def more_suite(inputs):
    """Other sizes of search, other formats, collecting, and the analyses."""
    cpu, path = {"device": "cpu"}, f"{inputs}/published.h5"
    cases = [Case("start-up: --help", "run", *[("cli", "--help")] * 2, rounds=5)]
    cases += planning_cases("cpu", 3, PAPER_SEARCH)[1::2]
    # The peer would need an hour for these at 300 x 30, so both sides search less.
    for name, shape in {
        "plan: horizon 20, 300 x 5": {"problems": 1, "horizon": 20, "candidates": 300, "iterations": 5},
        "plan: 200 problems, 40 x 2": {"problems": 200, "horizon": 5, "candidates": 40, "iterations": 2},
    }.items():
        cases.append(Case(name, "solve", *[("plan", cpu | shape | {"repeats": 1})] * 2))
    cases += training_cases("cpu", path, 80, 5)[1:]
    cases.append(Case("load: published layout", "window", *[("load", {"path": path, "windows": 512})] * 2))
    cases.append(Case("convert: Lance to HDF5", "frame", *[("convert", {"path": f"{inputs}/published.lance"})] * 2))
    for task, episodes in {"tworoom": 100, "pusht": 64, "cube": 2}.items():
        usual, large = (("collect", {"task": task, "episodes": count}) for count in (episodes, 10 * episodes))
        cases += [Case(f"collect: {task}", "frame", usual, usual), Case(f"collect: {task}, 10x", "frame", large, usual)]
    cases.append(Case("draw: cube, 64 px", "frame", ("draw", {"task": "cube", "size": 64})))
    trials = cpu | {"path": path, "trials": 5, "candidates": 100, "iterations": 3}
    ours = ("evaluate", trials | {"model": f"{inputs}/model"})
    cases.append(Case("eval: p1, 100 x 3", "trial", ours, ("evaluate", trials)))
    return cases + [case for times in (1, 10) for case in _features(inputs, times, "probe drift imagine")]


def _features(inputs, times, names):
    """Through Python and through the CLI, whose times include start-up. The peer has no such commands."""
    recordings, data = f"{inputs}/plain/{10 * times}", f"{inputs}/published.h5"
    runs = [str(path.parent) for path in sorted(RESULTS.rglob("outcomes.jsonl*"))][:times]
    features = {
        "inspect": ([recordings], {"out": "OUT/a.png"}),
        "convert": ([recordings], {"image_size": 64, "out": "OUT/a.h5"}),
        "score": ([f"{inputs}/run"], {"stretches": 40 * times, "out": "OUT"}),
        "eval": (["pusht"], {"offsets": [75], "trials": 50 * times, "out": "OUT"}),
        "report": (runs, {"out": "OUT/report.html"}),
        "probe": (["tworoom"], {"data": data, "frames": 2000 * times}),
        "drift": (["tworoom"], {"stretches": 100 * times, "out": "OUT"}),
        "imagine": (["tworoom"], {"data": data, "decoder_steps": 150 * times, "out": "OUT"}),
    }
    for name in names.split():
        (operands, options), size = features[name], ", 10x" * (times > 1)
        function = {"eval": "evaluate", "report": "write_report"}.get(name, name)
        flags = [f"--{key.replace('_', '-')} {str(value).strip('[]')}" for key, value in options.items()]
        yield Case(f"Python {name}{size}", "run", ("call", {"name": function, "operands": operands, **options}))
        yield Case(f"CLI {name}{size}", "run", ("cli", " ".join([name, *operands, *flags])))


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

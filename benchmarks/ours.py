"""vlwm's side of the speed benchmark. Timing does not depend on weights, so paper-size ones are random."""

import itertools
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import h5py
import hdf5plugin
import numpy as np
import torch
from timing import serve, timed
from torch.utils.flop_counter import FlopCounterMode

import vlwm
from vlwm import checkpoint
from vlwm.config import Hardware, presets
from vlwm.data.corpus import Corpus, Segments
from vlwm.datasets.collection import demonstrate
from vlwm.model.linear import Linear, pack_for_inference
from vlwm.model.world_model import Provenance, WorldModel
from vlwm.report.statistics import rate
from vlwm.runtime.devices import resolve_device, resolve_dtype
from vlwm.tasks import get_task
from vlwm.training.loop import Trainer
from vlwm.training.optimiser import Optimiser
from vlwm.training.run import prepare


def paper_model(method="vlwm"):
    return WorldModel(presets.gpu().updated(method=method), 2, Provenance(task="tworoom")).eval().requires_grad_(False)


def arithmetic(work, precision, device):
    """The floating-point operations in the matrix products of `work`, and the format that they use."""
    packed = {torch.ops.mkldnn._linear_pointwise: lambda x, *_, out_shape, **__: 2 * x[-1] * np.prod(out_shape)}
    with FlopCounterMode(display=False, custom_mapping=packed) as counter:
        work()
    dtype = resolve_dtype(precision, resolve_device(device))
    return {"flops": float(counter.get_total_flops()), "dtype": str(dtype).removeprefix("torch.")}


def matrix_peak(device):
    """Operations a second in a large product, by the quickest kernel for each format."""
    side, peaks = 2048 if device == "cpu" else 8192, {}
    for name in ("float32", "bfloat16"):
        layer = Linear(side, side).to(device, getattr(torch, name)).requires_grad_(False)
        x = torch.randn_like(layer.weight)
        seconds = timed(lambda layer=layer, x=x: layer(x), 5)
        pack_for_inference(layer)
        peaks[name] = 2 * side**3 / min(seconds + timed(lambda layer=layer, x=x: layer(x), 10))
    return peaks


def make_inputs(folder, episodes):
    """A TwoRoom file in the published layout, with 100 frames to a chunk, and a paper-size model."""
    folder = Path(folder)
    ours = vlwm.collect("tworoom", folder / "ours.h5", episodes=episodes)
    with h5py.File(ours) as source, h5py.File(folder / "published.h5", "w") as target:
        for name in source.keys() - {"pixels"}:
            target[name] = source[name][...]
        shape, blosc = source["pixels"].shape, hdf5plugin.Blosc("lz4", 5)
        pixels = target.create_dataset("pixels", shape, np.uint8, chunks=(100, *shape[1:]), **blosc)
        for first in range(0, len(pixels), 100):
            pixels[first : first + 100] = source["pixels"][first : first + 100]
    few = list(itertools.islice(vlwm.open_dataset(ours), episodes // 10))
    columns = {"frames": [e.frames for e in few], "action": [np.pad(e.actions, ((0, 1), (0, 0))) for e in few]}
    np.savez(
        folder / "small.npz", ep_len=[len(e.rows) for e in few], **{k: np.concatenate(v) for k, v in columns.items()}
    )
    checkpoint.save(paper_model(), folder / "model")
    return {}


def plan(device, problems, repeats, planner="p1", method="vlwm", precision="auto", steps=1, graphs=False, **search):
    if "candidates" in search:
        search["elites"] = search["candidates"] // 10
    agent = vlwm.Agent(paper_model(method).to(device), planner, 0, precision, graphs, **search)
    frames, goals = np.random.default_rng(0).integers(256, size=(2, problems, 224, 224, 3), dtype=np.uint8)
    trial = partial(act, agent, frames, goals, steps)
    counted = {} if graphs else arithmetic(trial, precision, device)  # this warms up too
    return {"seconds": timed(trial, repeats, trial if graphs else None), "units": problems, **counted}


def plan_bundled(name, planner, problems):
    """All the agent's work in a trial of 50 steps, encoding included."""
    task, rng = get_task(name), np.random.default_rng(0)
    states = torch.from_numpy(np.stack([task.initial_state(rng) for _ in range(problems + 1)]))
    agent, frames = vlwm.Agent(vlwm.load(name), planner), task.render(states, 64).numpy()
    trial = partial(act, agent, frames[1:], frames[:-1], 50)
    return {
        "seconds": timed(trial, 3 if problems == 1 else 1, partial(agent.plan, frames[0], frames[1])),
        "units": problems,
    }


def act(agent, frames, goals, steps):
    agent.reset(50)
    for _ in range(steps):
        agent.act(frames if agent.needs_frame else None, goals)


def train(device, path, preset, frames, repeats, counted):
    """Whole updates, loading included, in the last stage of the curriculum."""
    config = presets.get_preset(preset)
    length = config.data.segment_frames
    config = config.updated(batch_size=max(2, round(frames / length)), curriculum=False, steps=10**6)
    model, (stage, *_), _ = prepare([vlwm.open_dataset(path)], config, resolve_device(device), Hardware(cache_gb=8))
    stage.trained.train()
    trainer = Trainer(model, Path(), resolve_dtype("auto", model.device))
    update, numbers = trainer.updater(stage, Optimiser(stage.trained, stage.optim, trainer.dtype)), itertools.count(1)
    if device != "cpu":
        for rows in np.array_split(stage.train.frame_rows, 100):  # a long run has filled its cache
            stage.train.corpus.frames(rows)
    work = arithmetic(lambda: update(next(numbers)), "auto", device)
    for _ in range(2 * (device != "cpu")):
        update(next(numbers))
    per_segment = length if counted == "frames" else length - config.model.max_jump
    return {
        "seconds": timed(lambda: update(next(numbers)), repeats),
        "units": config.optim.batch_size * per_segment,
        **work,
    }


def load(path, windows):
    """The peer's windows of four frames, under the peer's 256 MB of cache."""
    corpus = Corpus([vlwm.open_dataset(path)], 224, torch.device("cpu"), 256 << 20, draw=False)
    segments, numbers = Segments(corpus, corpus.keys, 4, 5), itertools.count()

    def epoch():
        for _ in range(windows // 16):
            corpus.frames(segments.batch(segments.sample(next(numbers), 16, 0)).rows)

    return {"seconds": timed(epoch, 3, epoch), "units": windows}


def collect(task, episodes):
    with TemporaryDirectory() as folder:
        path = Path(folder) / "data.h5"
        seconds = timed(partial(vlwm.collect, task, path, episodes=episodes))
        return {"seconds": seconds, "units": int(vlwm.open_dataset(path).lengths.sum())}


def convert(path):
    return call("convert", path, out="a.h5") | {"units": int(vlwm.open_dataset(path).lengths.sum())}


def call(name, subject, **options):
    with TemporaryDirectory() as folder:
        options |= {"out": Path(folder, options["out"])} if "out" in options else {}
        return {"seconds": timed(partial(getattr(vlwm, name), subject, **options)), "units": 1}


def draw(task, size):
    states = torch.from_numpy(demonstrate(get_task(task).demonstrator(), [0], 0)[0].states)

    def work():
        get_task(task).render(states, size)

    return {"seconds": timed(work, 3, work), "units": len(states)}


def evaluate(device, model, path, trials, candidates, iterations):
    search = {"planners": ["p1"], "candidates": candidates, "elites": candidates // 10, "iterations": iterations}
    return {"seconds": _evaluation(model, path, trials=trials, device=device, **search), "units": trials}


def evaluate_bundled(trials):
    return {"seconds": _evaluation("pusht", None, trials=trials, device="cpu"), "units": 1}


def _evaluation(model, path, **options):
    with TemporaryDirectory() as out:
        return timed(partial(vlwm.evaluate, model, path, offsets=[75], controls=False, out=out, **options))


def probe(path, frames):
    return {"seconds": timed(partial(vlwm.probe, "tworoom", path, frames=frames, device="cpu")), "units": 1}


def report(folders):
    with TemporaryDirectory() as out:
        return {"seconds": timed(partial(vlwm.write_report, *folders, out=Path(out) / "report.html"), 3), "units": 1}


def from_nothing(device, episodes, trials, **settings):
    """Collect, train the gpu preset and evaluate at offset 25."""
    outcomes = []
    with TemporaryDirectory() as folder:

        def work():
            data = vlwm.collect("tworoom", Path(folder) / "data.h5", episodes=episodes, frames="none")
            vlwm.train(data, Path(folder) / "run", "gpu", device=device, **settings)
            outcomes.extend(
                vlwm.evaluate(Path(folder) / "run", offsets=[25], trials=trials, controls=False, device=device)
            )

        return {"seconds": timed(work), "units": 1, "success": str(rate(outcomes))}


if __name__ == "__main__":
    serve(globals())

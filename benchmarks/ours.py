"""vlwm's side of the speed benchmark. Timing does not depend on weights, so paper-size ones are random."""

import io
import itertools
import os
import re
import runpy
import shutil
from contextlib import redirect_stderr
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import h5py
import hdf5plugin
import numpy as np
import torch
from PIL import Image
from public import camera_model, lone_plan  # noqa: F401 - a case of both sides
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
from vlwm.runtime.threads import on_free_cores
from vlwm.tasks import get_task
from vlwm.training.loop import Trainer
from vlwm.training.optimiser import Optimiser
from vlwm.training.run import prepare


def paper_model(method="vlwm"):
    return WorldModel(presets.gpu().updated(method=method), 2, Provenance(task="tworoom")).eval().requires_grad_(False)


def arithmetic(work, precision, device):
    """The floating-point operations in the matrix products of `work`, and the format that they use."""
    with FlopCounterMode(display=False) as counter:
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
    """A TwoRoom file in the published layout, with 100 frames to a chunk; a small one; and a paper-size model."""
    folder = Path(folder)
    ours = vlwm.collect("tworoom", folder / "ours.h5", episodes=episodes)
    with h5py.File(ours) as source, h5py.File(folder / "published.h5", "w") as target:
        for name in source.keys() - {"pixels"}:
            target[name] = source[name][...]
        shape, blosc = source["pixels"].shape, hdf5plugin.Blosc("lz4", 5)
        pixels = target.create_dataset("pixels", shape, np.uint8, chunks=(100, *shape[1:]), **blosc)
        for first in range(0, len(pixels), 100):
            pixels[first : first + 100] = source["pixels"][first : first + 100]
    vlwm.collect("tworoom", folder / "small.h5", episodes=100, image_size=64)
    checkpoint.save(paper_model(), folder / "model")
    return {}


def make_frames(folder):
    from videos import camera_frames

    frames = camera_frames(60)[0][[*range(0, 32, 4), -1]]
    for i in range(2):
        Image.fromarray(frames[-i]).resize((480, 480)).save(f"{folder}/{i}.png")  # the bundled model's shape
    np.save(f"{folder}/frames.npy", frames)
    return {}


def make_recordings(folder, look, sizes):
    from videos import write_recordings

    write_recordings(Path(folder, look), look, sizes)
    return {}


def plan(device, problems, repeats, planner="p1", method="vlwm", precision="auto", steps=1, graphs=False, **search):
    if "candidates" in search:
        search["elites"] = search["candidates"] // 10
    agent = vlwm.Agent(paper_model(method).to(device), planner, 0, precision, graphs, **search)
    frames, goals = np.random.default_rng(0).integers(256, size=(2, problems, 224, 224, 3), dtype=np.uint8)
    trial = partial(act, agent, frames, goals, steps)
    counted = {} if graphs else arithmetic(trial, precision, device)
    return {"seconds": timed(trial, repeats, trial if graphs or repeats == 1 else None), "units": problems, **counted}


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


def video_passes(path):
    """Every row of both cameras in a random order, at the default model's size. The first pass opens the data."""
    corpora = []

    def one_pass():
        if not corpora:
            corpora.append(Corpus([vlwm.open_dataset(path)], 64, torch.device("cpu"), 2 * 10**9, draw=False))
        for rows in torch.randperm(len(corpora[0].actions)).split(32):
            for camera in range(len(corpora[0].cameras)):
                corpora[0].frames(rows.numpy(), camera)

    cold, *warm = timed(one_pass, 4)
    return {"seconds": {"cold": [cold], "warm": warm}, "units": len(corpora[0].actions)}


def train_on_videos(path, keep):
    """The default recipe with few updates, so that what grows with the data shows. Its run may be kept for scoring."""
    with TemporaryDirectory() as folder, redirect_stderr(io.StringIO()) as said:
        run = Path(path).parent.with_name("run") if keep else folder
        shutil.rmtree(run, ignore_errors=True)
        seconds = timed(partial(vlwm.train, path, run, perception_steps=40, steps=40, cache_gb=0.5))
    waited = re.search(r"waited for data (\d+)%", said.getvalue())
    return {"seconds": seconds, "units": 1, "notes": {"percent_waiting_for_data": int(waited[1])}}


def updates(path):
    """One update of each stage of the default recipe: on the threads that vlwm chooses, on one, and on all."""
    model, stages, _ = prepare([vlwm.open_dataset(path)], presets.cpu(), torch.device("cpu"), Hardware())
    trainer, steps, most = Trainer(model, Path(), resolve_dtype("auto", model.device)), [], torch.get_num_threads()
    with on_free_cores():
        for stage in stages:
            model.eval()
            stage.begin()
            optimiser = Optimiser(stage.trained.train(), stage.optim, trainer.dtype)
            steps.append(partial(trainer.updater(stage, optimiser), stage.steps // 2))
            steps[-1]()

    def each_stage():
        for step in steps:
            step()

    seconds = {"by default": timed(each_stage, 12)}
    for name, count, repeats in (("one thread", 1, 12), ("all threads", most, 2)):
        os.environ["OMP_NUM_THREADS"] = str(count)
        torch.set_num_threads(count)
        seconds[name] = timed(each_stage, repeats)
    return {"seconds": seconds, "units": 1}


def exported(frames, plans):
    """Exporting, and the example's client. Its actions are compared with plain torch's, on the same noise."""
    model, (*frames, goal) = camera_model(), np.load(frames)
    with TemporaryDirectory() as folder:
        seconds = {"export": timed(partial(vlwm.export, model, f"{folder}/a.onnx"))}
        client = runpy.run_path(Path(__file__).parent.parent / "examples/onnx_policy.py")["Policy"](f"{folder}/a.onnx")
    agent, shown, gaps = vlwm.Agent(model), itertools.cycle(frames), []
    agent.graphs.enabled = agent.planner.graphs.enabled = False
    seconds["a plan"] = timed(lambda: client.plan({"frame": next(shown), "goal": goal}), plans)
    seconds["a plan in plain torch"] = timed(lambda: agent.plan(next(shown), goal), plans // 4)
    for seed, frame in zip(range(plans), shown, strict=False):
        noise = torch.randn(client.about["noise_shape"], generator=torch.Generator().manual_seed(seed)).numpy()
        fixed = {"last_action": np.full(2, np.nan, np.float32), "steps_left": np.array(0)}
        (actions,) = client.session.run(["actions"], {"frame": frame, "goal": goal, "noise": noise, **fixed})
        agent.seed = seed
        agent.reset()
        gaps.append(float(np.abs(agent.plan(frame, goal) - actions[: model.frameskip]).max()))
    notes = {"median_difference": np.median(gaps), "largest_difference": max(gaps)}
    return {"seconds": seconds, "units": 1, "notes": notes | {"differences_over_1e-4": sum(g > 1e-4 for g in gaps)}}


def collect(task, episodes):
    with TemporaryDirectory() as folder:
        path = Path(folder) / "data.h5"
        seconds = timed(partial(vlwm.collect, task, path, episodes=episodes))
        return {"seconds": seconds, "units": int(vlwm.open_dataset(path).lengths.sum())}


def convert(path):
    return call("convert", [path], out="OUT/a.h5") | {"units": int(vlwm.open_dataset(path).lengths.sum())}


def call(name, operands, **options):
    with TemporaryDirectory() as folder:
        options |= {"out": options["out"].replace("OUT", folder)} if "out" in options else {}
        return {"seconds": timed(partial(getattr(vlwm, name), *operands, **options)), "units": 1}


def draw(task, size):
    states = torch.from_numpy(demonstrate(get_task(task).demonstrator(), [0], 0)[0].states)

    def work():
        get_task(task).render(states, size)

    return {"seconds": timed(work, 3, work), "units": len(states)}


def evaluate(device, model, path, trials, candidates, iterations):
    search = {"planners": ["p1"], "candidates": candidates, "elites": candidates // 10, "iterations": iterations}
    options = {"offsets": [75], "trials": trials, "controls": False, "device": device, "out": "OUT"}
    return call("evaluate", [model, path], **options, **search) | {"units": trials}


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

        return {"seconds": timed(work), "units": 1, "notes": {"success": str(rate(outcomes))}}


if __name__ == "__main__":
    serve(globals())

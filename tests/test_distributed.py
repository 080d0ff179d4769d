import subprocess
import sys

import pytest
import torch
from test_collection import assert_same_file

import vlwm
from vlwm.runs.run import Run
from vlwm.runtime.files import read_rows

# One update of each method, with SIGReg and batch norm; the gradients are saved where the second argument says.
ONE_UPDATE = """
import sys, torch, vlwm
from vlwm.runtime import distributed
from vlwm.config import presets
from vlwm.config import Hardware
from vlwm.training.loop import Trainer
from vlwm.training.optimiser import Optimiser
from vlwm.training.run import prepare

distributed.start()
results = {}
for method in ("vlwm", "lewm"):
    torch.manual_seed(0)
    config = presets.smoke().updated(
        method=method, encoder="conv", history=3, segment_frames=20, projector_dim=16, curriculum=False
    )
    model, (stage, _), _ = prepare([vlwm.open_dataset(sys.argv[1])], config, torch.device("cpu"), Hardware())
    optimiser = Optimiser(stage.trained, stage.optim, torch.float32)
    losses = Trainer(model, None, torch.float32).updater(stage, optimiser)(1)
    gradients = {name: parameter.grad for name, parameter in stage.trained.named_parameters()}
    results[method] = losses | gradients | dict(stage.trained.named_buffers())
if distributed.rank() == distributed.ranks() - 1:
    torch.save(results, sys.argv[2])
"""


def torchrun(*arguments):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone"]
    command = [*launcher, "--local-addr=127.0.0.1", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr


def test_two_ranks_give_one_ranks_loss_and_gradients(tworoom_file, tmp_path):
    script = tmp_path / "one_update.py"
    script.write_text(ONE_UPDATE)
    subprocess.run([sys.executable, script, tworoom_file, tmp_path / "one"], check=True)
    torchrun(script, tworoom_file, tmp_path / "two")
    torch.testing.assert_close(torch.load(tmp_path / "two"), torch.load(tmp_path / "one"), atol=2e-5, rtol=1e-3)


def test_two_ranks_collect_train_and_evaluate_like_one(tworoom_file, tmp_path):
    data, run = tmp_path / "data.h5", tmp_path / "run"
    torchrun("-m", "vlwm", "collect", "tworoom", "--episodes", 40, "--image-size", 32, "--out", data)
    assert_same_file(data, tworoom_file)

    torchrun("-m", "vlwm", "train", data, "--out", run, "--preset=smoke", "--device=cpu", "--precision=float32")
    vlwm.train(data, tmp_path / "alone", "smoke", device="cpu", precision="float32")
    shared, alone = ([row["loss"] for row in read_rows(f / "metrics.jsonl")] for f in (run, tmp_path / "alone"))
    assert shared == pytest.approx(alone, rel=0.02)

    torchrun(
        "-m",
        "vlwm",
        "eval",
        run,
        "--offsets",
        25,
        "--trials",
        6,
        "--planner",
        "random",
        "nothing",
        "replay",
        "--no-controls",
    )
    expected = vlwm.evaluate(run, offsets=[25], trials=6, planners=["random"], out=tmp_path / "alone")
    assert Run(run).outcomes() == expected

"""LeWM checkpoints, the hub, dashboards, the adapter, and installing the package."""

import base64
import hashlib
import json
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch
from conftest import untrained
from lewm_folders import write_lewm_folder
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import vlwm
from vlwm import VlwmError, checkpoint
from vlwm.cli import main
from vlwm.runtime.files import read_rows
from vlwm.training import loop

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="module")
def lewm(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lewm")
    return folder, write_lewm_folder(folder, published_names=False)


@pytest.mark.parametrize("published_names", [True, False])
def test_a_lewm_folder_computes_what_its_weights_say(published_names, tworoom, tmp_path):
    encode, predict = write_lewm_folder(tmp_path, published_names)
    model, frames = vlwm.load(tmp_path, data=tworoom), tworoom.frames(np.arange(0, 15, 5), 28)
    latents, actions = model.encode(frames), torch.from_numpy(tworoom[0].actions[None, :15])
    torch.testing.assert_close(latents, encode(frames), atol=1e-4, rtol=0)
    recorded = torch.from_numpy(np.concatenate([episode.actions for episode in tworoom]))
    blocks = ((actions - recorded.mean(0)) / recorded.std(0)).view(1, 3, 10)
    predicted = model.predict(latents[None], actions[:, 10:], actions[:, :10])
    torch.testing.assert_close(predicted[:, 0], predict(latents[None], blocks)[:, -1], atol=1e-4, rtol=0)


def test_without_data_a_lewm_model_encodes_but_does_not_guess_at_actions(lewm, tworoom, tmp_path):
    model = vlwm.load(lewm[0])
    latents = model.encode(tworoom[0].frames[:1])
    for attempt in (
        lambda: model.predict(latents[None], np.zeros((1, 5, 2))),
        lambda: vlwm.Agent(model),
        lambda: vlwm.CostModel(model),
        lambda: vlwm.evaluate(lewm[0], out=tmp_path),
        lambda: vlwm.save(lewm[0], tmp_path),
    ):
        with pytest.raises(VlwmError, match="does not hold the scale of its actions"):
            attempt()


def test_a_lewm_models_trials_are_not_called_held_out(lewm, tworoom_file, tmp_path, capsys):
    flags = f"--data {tworoom_file} --out {tmp_path} --offsets 25 --trials 2 --candidates 4 --elites 2 --iterations 1"
    assert main(["eval", str(lewm[0]), *flags.split()]) == 0
    assert "training and held-out trials" in capsys.readouterr().out


def test_a_lewm_training_folder_gives_its_last_epoch_or_the_one_named(lewm, tmp_path):
    shutil.copy(lewm[0] / "config.json", tmp_path)
    weights = torch.load(lewm[0] / "weights.pt")
    for epoch in (2, 9, 10):
        weights["encoder.embeddings.cls_token"].fill_(epoch)
        torch.save(weights, tmp_path / f"weights_epoch_{epoch}.pt")
    assert vlwm.load(tmp_path).encoder.class_token.unique() == 10
    assert vlwm.load(tmp_path / "weights_epoch_2.pt").encoder.class_token.unique() == 2
    assert main(["inspect", str(tmp_path / "weights_epoch_2.pt")]) == 0


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_a_lewm_folder_runs_no_code(lewm, tmp_path):
    (tmp_path / "config.json").write_bytes((lewm[0] / "config.json").read_bytes())
    torch.save({"weight": Trap(tmp_path / "ran")}, tmp_path / "weights.pt")
    with pytest.raises(VlwmError, match="could run code"):
        vlwm.load(tmp_path)
    assert not (tmp_path / "ran").exists()
    for content, cause in [
        ((lewm[0] / "weights.pt").read_bytes()[:9999], "truncated"),
        (b"version https://git-lfs", "LFS"),
    ]:
        (tmp_path / "weights.pt").write_bytes(content)
        with pytest.raises(VlwmError, match=f"weights.pt is .*{cause}"):
            vlwm.load(tmp_path)


class Hub(BaseHTTPRequestHandler):
    """The few calls of the hub's protocol that the client makes."""

    COMMIT = "a" * 40

    def do_POST(self):
        body, (_, _, kind, *rest) = self.rfile.read(int(self.headers["Content-Length"])), self.path.split("/")
        address = f"http://{self.headers['Host']}"
        if kind == "repos":
            request = json.loads(body)
            name = f"{request['organization']}/{request['name']}"
            private = request.get("private") or request.get("visibility") == "private"
            self.server.repositories.setdefault(name, {"private": private, "files": {}})
            self.answer({"url": f"{address}/{name}"})
        elif kind == "validate-yaml":
            self.answer({})
        elif rest[2] == "preupload":
            self.answer(
                {"files": [f | {"uploadMode": "regular", "shouldIgnore": False} for f in json.loads(body)["files"]]}
            )
        else:
            added = [line["value"] for line in map(json.loads, body.splitlines()) if line["key"] == "file"]
            self.server.repositories["/".join(rest[:2])]["files"] |= {
                f["path"]: base64.b64decode(f["content"]) for f in added
            }
            self.answer({"commitUrl": f"{address}/{'/'.join(rest[:2])}/commit/{self.COMMIT}", "commitOid": self.COMMIT})

    def do_GET(self):
        parts = self.path.split("?")[0].removeprefix("/api/models").split("/")[1:]
        repository = self.server.repositories.get("/".join(parts[:2]))
        if repository is None:
            self.answer({}, 404, {"X-Error-Code": "RepoNotFound"})
        elif self.path.startswith("/api"):
            about = {"id": "/".join(parts[:2]), "private": repository["private"], "sha": self.COMMIT}
            self.answer(about | {"siblings": [{"rfilename": name} for name in repository["files"]]})
        elif (content := repository["files"].get(parts[-1])) is None:
            self.answer({}, 404, {"X-Error-Code": "EntryNotFound"})
        else:
            self.server.fetched.add(parts[-1])
            self.answer(content, 200, {"ETag": hashlib.sha256(content).hexdigest()})

    do_HEAD = do_GET

    def answer(self, content, status=200, headers=None):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(content), "X-Repo-Commit": self.COMMIT, **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content * (self.command != "HEAD"))

    def log_message(self, *_):
        pass


HUB_SESSION = """
import sys
from vlwm.cli import main

for command in sys.argv[1:]:
    print(main(command.split()), file=sys.stderr)
"""


def test_models_go_to_the_hub_and_come_back(run_folder, model, lewm, tmp_path):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    published = {path.name: path.read_bytes() for path in lewm[0].iterdir()} | {"modeling.py": b"raise SystemExit"}
    server.repositories, server.fetched = {"lab/lewm": {"private": False, "files": published}}, set()
    epochs = {f"weights_epoch_{n}.pt": published["weights.pt"] if n == 10 else b"old" for n in (9, 10)}
    server.repositories["lab/epochs"] = {"private": False, "files": epochs | {"config.json": published["config.json"]}}
    server.repositories["lab/open"] = {"private": False, "files": {}}
    threading.Thread(target=server.serve_forever, daemon=True).start()
    (tmp_path / "runs").mkdir()
    commands = {
        f"push {run_folder} me/room": "",
        "push tworoom me/room": "add --overwrite",
        "push tworoom lab/open": "add --public",
        "inspect me/room": "",
        "inspect lab/lewm": "",
        "inspect lab/epochs": "",
        "save me/typo --out a": "As a hub id",
        "save lab/open --out a": "neither weights.safetensors nor weights.pt",
        "save runs/typo --out a": "tworoom).\n",
    }
    environment = {
        "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
        "HF_HOME": str(tmp_path),
        "HF_TOKEN": "hf_test",
    }
    environment |= {
        "HF_HUB_DISABLE_PROGRESS_BARS": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_HUB_OFFLINE": "0",
        "no_proxy": "127.0.0.1",
    }
    session = [sys.executable, "-c", HUB_SESSION, *commands]
    done = subprocess.run(
        session, env=os.environ | environment, cwd=tmp_path, capture_output=True, text=True, check=True
    )
    server.shutdown()
    statuses = [line for line in done.stderr.splitlines() if line in ("0", "1")]
    assert statuses == [str(int(bool(cause))) for cause in commands.values()], done.stderr
    assert all(cause in done.stderr for cause in commands.values())
    assert checkpoint.fingerprint(model) in done.stdout
    assert done.stdout.count(checkpoint.fingerprint(vlwm.load(lewm[0]))) == 2
    assert server.repositories["me/room"]["private"]
    assert b'vlwm.load("me/room")' in server.repositories["me/room"]["files"]["README.md"]
    assert not {"modeling.py", "weights_epoch_9.pt"} & server.fetched


def test_a_saved_models_card_has_its_test_scores(tworoom_file, tmp_path):
    vlwm.train(tworoom_file, tmp_path / "run", "smoke")
    for split, trials in (("test", 7), ("validation", 3)):
        vlwm.evaluate(tmp_path / "run", offsets=[25], trials=trials, split=split)
    card = (vlwm.save(tmp_path / "run", tmp_path / "out") / "README.md").read_text()
    assert card.startswith("---\nlibrary_name: vlwm\n")
    assert "| replay | 100% (65–100) |" in card
    assert "validation" not in card
    with pytest.raises(VlwmError, match="is not empty"):
        vlwm.save("pusht", tmp_path / "out")


def test_metrics_reach_tensorboard_and_wandb(tworoom_file, tmp_path):
    folders = {f"WANDB_{kind}_DIR": str(tmp_path) for kind in ("CACHE", "CONFIG", "DATA")}
    environment = os.environ | folders | {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
    command = f"-m vlwm train {tworoom_file} --out {tmp_path}/run --preset smoke --tensorboard --wandb rooms"
    subprocess.run([sys.executable, *command.split()], env=environment, check=True, capture_output=True)
    rows = [row for row in read_rows(tmp_path / "run/metrics.jsonl") if row["stage"] == "dynamics"]
    events = EventAccumulator(str(tmp_path / "run/tensorboard")).Reload().Scalars("dynamics/validation_error_k2")
    assert [(event.step, event.value) for event in events] == [(r["update"], r["validation_error"][1]) for r in rows]
    record = next(tmp_path.glob("run/wandb/offline-run-*/*.wandb")).read_bytes()
    assert b"dynamics/effective_rank" in record
    assert json.dumps(rows[-1]["loss"])[:12].encode() in record


def test_only_a_resumed_run_keeps_its_wandb_id(tworoom, tmp_path, monkeypatch):
    wandb = MagicMock(Error=LookupError)
    record = wandb.init.return_value
    record.__exit__.return_value = False
    monkeypatch.setitem(sys.modules, "wandb", wandb)
    monkeypatch.setattr(loop, "SECONDS_BETWEEN_SAVES", 0)

    def attempt(reports):
        record.log.side_effect = [None] * reports + [KeyboardInterrupt]
        with pytest.raises(KeyboardInterrupt):
            vlwm.train(tworoom, tmp_path / "run", "smoke", wandb="rooms")
        return wandb.init.call_args.kwargs["id"]

    first = attempt(3)
    assert attempt(1) == first
    shutil.rmtree(tmp_path / "run")
    assert attempt(1) != first


@pytest.mark.parametrize("method", ["vlwm", "lewm"])
def test_the_adapter_gives_the_models_own_cost(method, tworoom):
    model = untrained(method=method)
    model.fit_actions(tworoom[0].actions)
    adapter, frames = vlwm.CostModel(model, precision="float32"), tworoom.frames(np.array([0, 7, 30, 40]))
    pictures = torch.stack([adapter.transform["pixels"](frame.permute(2, 0, 1)) for frame in frames])
    pixels, goal = pictures.view(2, 2, 1, 1, 3, 32, 32).expand(-1, -1, 6, -1, -1, -1, -1)
    candidates, info = torch.randn(2, 6, 7, 10), {"pixels": pixels, "goal": goal}
    actions = adapter.process["action"].inverse_transform(candidates.view(12, 35, 2).numpy())
    starts, goals = model.encode(frames).repeat_interleave(6, 0).chunk(2)
    expected = (model.predict(starts[:, None], actions)[:, -1] - goals).square().sum(-1).view(2, 6)
    torch.testing.assert_close(adapter.get_cost(info, candidates), expected, atol=1e-3, rtol=1e-3)
    adapter.get_cost(info, candidates.requires_grad_()).sum().backward()
    assert candidates.grad.abs().sum() > 0
    with pytest.raises(VlwmError, match="ImageNet"):
        adapter.get_cost(info | {"pixels": torch.rand_like(pixels)}, candidates)
    with pytest.raises(VlwmError, match="action_block to 5"):
        adapter.get_cost(info, candidates[..., :2])


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_once_installed(source, tmp_path):
    pip, offline = [sys.executable, "-m", "pip", "--quiet"], ["--no-deps", "--no-build-isolation", "--no-index"]
    if source == "wheel":
        subprocess.run([*pip, "wheel", *offline, "--wheel-dir", tmp_path, ROOT], check=True)
    elif not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    package = next(tmp_path.glob("*.whl"), f"git+{ROOT.as_uri()}")
    subprocess.run([*pip, "install", *offline, "--target", tmp_path / "site", package], check=True)
    script = "import vlwm.cli; print(vlwm.__file__); vlwm.save('pusht', 'copy'); exit(vlwm.cli.main())"
    command = [sys.executable, "-c", script, "demo", "--preset", "smoke", "--trials", "4"]
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=True)
    assert done.stdout.startswith(str(tmp_path / "site"))
    assert "offset 100" in (tmp_path / "runs/demo/report.html").read_text()
    assert (tmp_path / "site/bin/vlwm").exists()

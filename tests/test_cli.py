import ast
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import vlwm
from vlwm.cli import main
from vlwm.config import presets
from vlwm.runtime.files import read_json
from vlwm.runtime.pictures import read_image


def test_demo_runs_end_to_end_and_again(tmp_path, capsys):
    command = ["demo", "--preset", "smoke", "--trials", "5", "--out", str(tmp_path)]
    assert main(command) == 0
    table = capsys.readouterr().out
    assert "offset 100" in table
    assert "solved at the start" in table
    for name in (
        "config.json",
        "metrics.jsonl",
        "model/weights.safetensors",
        "outcomes.jsonl",
        "report.html",
    ):
        assert (tmp_path / name).stat().st_size
    assert main(command) == 0
    assert capsys.readouterr().out == table


def test_flags_change_only_what_was_typed(tworoom_file, tmp_path):
    flags = ["--preset", "smoke", "--steps=3", "--no-curriculum", "--batch_size", "4"]
    assert main(["train", str(tworoom_file), "--out", str(tmp_path), *flags]) == 0
    expected = presets.smoke().updated(steps=3, curriculum=False, batch_size=4)
    assert read_json(tmp_path / "config.json")["settings"] == expected.flat()


def test_plan_prints_the_agents_actions(run_folder, model, tworoom, tmp_path, capsys):
    frames = tworoom[0].frames[[0, 30]]
    for frame, name in zip(frames, "ab", strict=True):
        Image.fromarray(frame).save(tmp_path / f"{name}.png")
    images = ["--observation", f"{tmp_path}/a.png", "--goal", f"{tmp_path}/b.png"]
    assert main(["plan", str(run_folder / "model"), "--device", "cpu", *images]) == 0
    np.testing.assert_array_equal(json.loads(capsys.readouterr().out), vlwm.Agent(model).plan(*frames))


def test_pictures_read_the_same_however_they_were_saved(tmp_path):
    grey = np.arange(48, dtype=np.uint8).reshape(6, 8) * 5
    image = Image.fromarray(grey)
    turned = Image.Exif()
    turned[0x0112] = 6
    image.rotate(90, expand=True).save(tmp_path / "exif.png", exif=turned)
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    for mode in ("L", "RGBA", "P"):
        image.convert(mode).save(tmp_path / f"{mode}.png")
    for path in tmp_path.iterdir():
        np.testing.assert_array_equal(read_image(path), grey[..., None].repeat(3, 2), path.name)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("fly", "Unknown command"),
        ("collect maze --out {tmp}/a.h5", "Unknown task"),
        ("collect tworoom --out {tmp}/a.h5 --episodes 0", "episodes is 0"),
        ("train {tmp}/none.h5 --out {tmp}/run", "No dataset at"),
        ("train {data} --out {tmp}/run --batch-size 1", "batch_size is 1"),
        ("train {data} --out {tmp}/run --learning-rate nan", "learning_rate is nan"),
        ("train {data} --out {tmp}/run --device tpu", "'tpu' is not here"),
        ("eval {tmp}/none", "No model at"),
        ("eval {run} --offsets 500 --out {tmp}", "long enough for offset 500"),
        ("plan {run} --observation {data} --goal {data}", "Cannot read the image"),
        ("report {tmp}", "no outcomes.jsonl"),
    ],
)
def test_mistakes_get_one_short_line(command, cause, tmp_path, tworoom_file, run_folder, capsys):
    assert main(command.format(tmp=tmp_path, data=tworoom_file, run=run_folder).split()) == 1
    message = capsys.readouterr().err
    assert cause in message
    assert message.count("\n") == 1
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["weights.safetensors", "model.json"])
def test_a_truncated_model_is_named(run_folder, tmp_path, name):
    folder = shutil.copytree(run_folder / "model", tmp_path / "model")
    (folder / name).write_bytes((folder / name).read_bytes()[:200])
    with pytest.raises(vlwm.VlwmError, match=name):
        vlwm.load(folder)


def test_help_does_not_import_torch():
    code = "import sys, vlwm.cli\ntry: vlwm.cli.main(['train', '--help'])\nfinally: assert 'torch' not in sys.modules"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "--sigreg-weight" in result.stdout


LAYERS = [
    "errors",
    "config runtime",
    "model data tasks",
    "checkpoint",
    "planning",
    "datasets",
    "runs",
    "training",
    "evaluation",
    "report",
    "deploy",
    "study",
    "cli",
    "__main__ __init__",
]


def test_modules_import_only_from_lower_layers():
    level = {name: i for i, names in enumerate(LAYERS) for name in names.split()}
    root = Path(vlwm.__file__).parent
    assert {path.name for path in root.glob("*.py")} == {"__init__.py", "__main__.py", "errors.py"}
    for path in root.rglob("*.py"):
        own = path.relative_to(root).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "vlwm":
                for imported in node.module.split(".")[1:2] or [alias.name for alias in node.names]:
                    assert imported == own or level[imported] < level[own], f"{path} imports {imported}"

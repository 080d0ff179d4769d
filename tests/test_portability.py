"""Windows' rules, played on any system, and figures in any script."""

import io
import ntpath
import os
import subprocess
import sys
from pathlib import Path, PureWindowsPath
from unittest.mock import MagicMock

import psutil
import pytest
from matplotlib.figure import Figure
from test_backbones import NETWORKS

import vlwm
from vlwm.report import fonts
from vlwm.runtime import distributed, files


@pytest.mark.skipif(sys.platform != "linux", reason="reads the process's memory maps")
def test_no_file_is_deleted_or_replaced_while_open_or_mapped(tmp_path, monkeypatch):
    NETWORKS["convnet"]().save_pretrained(tmp_path / "net")
    checked = set()

    def strict(function):
        def call(*paths, **options):
            held = Path("/proc/self/maps").read_text() + " ".join(file.path for file in psutil.Process().open_files())
            for path in paths:
                assert not (str(path).startswith(str(tmp_path)) and str(path) in held.split()), path
                checked.add(Path(path).name)
            return function(*paths, **options)

        return call

    for name in ("unlink", "replace"):
        monkeypatch.setattr(os, name, strict(getattr(os, name)))
    data = vlwm.collect("tworoom", tmp_path / "data.h5", episodes=12, image_size=16, workers=1)
    vlwm.train(data, tmp_path / "run", "smoke", backbone=str(tmp_path / "net"), steps=2)
    assert {"data.h5", "weights.safetensors"} <= checked
    assert any(name.startswith("features") for name in checked)


def test_a_run_finds_its_data_on_another_drive(monkeypatch):
    monkeypatch.setattr(files, "os", MagicMock(path=ntpath, sep="\\"))
    run = PureWindowsPath(r"C:\work\runs\a")
    assert files.portable_path(PureWindowsPath(r"C:\work\data\a.h5"), run) == "../../data/a.h5"
    assert run / files.portable_path(PureWindowsPath(r"D:\a.h5"), run) == PureWindowsPath(r"D:\a.h5")


@pytest.mark.parametrize(("nccl", "backend"), [(True, "cpu:gloo,cuda:nccl"), (False, "gloo")])
def test_nccl_is_used_only_where_torch_has_it(nccl, backend, monkeypatch):
    dist = MagicMock(is_initialized=lambda: False, is_nccl_available=lambda: nccl)
    monkeypatch.setattr(distributed, "dist", dist)
    monkeypatch.setattr(distributed.torch, "cuda", MagicMock(device_count=lambda: 2))
    monkeypatch.setenv("WORLD_SIZE", "2"), monkeypatch.setenv("LOCAL_RANK", "1")
    distributed.start()
    assert dist.init_process_group.call_args.args == (backend,)


def test_a_worker_lives_as_long_as_its_pools_owner_whoever_started_it():
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as owner:
        script = f"from vlwm.runtime.workers import _end_with; print(flush=True); _end_with({owner.pid})"
        with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as worker:
            try:
                worker.stdout.readline()
                with pytest.raises(subprocess.TimeoutExpired):
                    worker.wait(0.5)
                owner.kill()
                assert worker.wait(60) == 1
            finally:
                worker.kill()


def drawn(name, kind):
    figure, file = Figure((3, 2)), io.BytesIO()
    axes = figure.subplots()
    axes.plot([0, 1], label=name)
    axes.set_yticks([0, 1], [name, "b"]), axes.set_title(name), figure.legend()
    fonts.save_figure(figure, file, kind)
    assert axes.get_title() == name
    return file.getvalue()


@pytest.mark.filterwarnings("error")  # matplotlib warns of each box
def test_chinese_names_are_drawn_in_an_installed_font():
    if not fonts._font_with("机"):
        pytest.skip("no Chinese font is installed")
    assert drawn("机械", "png") not in (drawn("手臂", "png"), drawn("<U+673A><U+68B0>", "png"))
    assert drawn("机械", "pdf") and drawn("机械", "svg")


@pytest.mark.filterwarnings("error")
def test_without_a_font_no_name_becomes_boxes(monkeypatch):
    monkeypatch.setattr(fonts, "_font_with", lambda character: None)
    assert drawn("机a", "png") == drawn("<U+673A>a", "png")
    assert drawn("机a", "svg").decode().count(">机a</text>") == 3

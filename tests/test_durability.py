"""Kills, Ctrl-C and full disks lose no finished work, and a rerun ends as an unbroken run does."""

import json
import os
import resource
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from pathlib import Path

import h5py
import pytest

from vlwm.cli import main
from vlwm.training import loop

COMMANDS = {
    "collect": "collect tworoom --out {}/out.h5 --episodes 320 --image-size 16 --workers 1",
    "train": "train DATA --out {} --preset smoke --device cpu --steps 40",
    "eval": "eval RUN --out {} --planner p2 guided --trials 10 --offsets 25 50 --device cpu",
    "convert": "convert DATA --out {}/out.h5 --workers 1",
}


@pytest.fixture
def words(tworoom_file, run_folder):
    return lambda name: [
        {"DATA": str(tworoom_file), "RUN": str(run_folder)}.get(word, word) for word in COMMANDS[name].split()
    ]


def results(folder):
    """All that a command is run for."""
    found = {}
    for path in sorted(folder.rglob("*")):
        if path.suffix == ".h5":
            with h5py.File(path) as file:
                found |= {(path.name, name): column[...].tobytes() for name, column in file.items()}
        elif path.suffix in (".safetensors", ".jsonl", ".tmp") and path.name != "steps.jsonl":
            found[path.relative_to(folder)] = path.read_bytes()
    assert found
    return found


def run_killer(signal, count, folder, command):
    killer = [sys.executable, Path(__file__).with_name("killer.py"), signal, str(count), folder, *command]
    as_in_the_background = ["sh", "-c", 'trap "" INT; exec "$@"', "sh"]
    done = subprocess.run(
        [*as_in_the_background, *killer],
        capture_output=True,
        text=True,
        env=os.environ | {"OMP_NUM_THREADS": "1"},
        check=False,
    )
    log = (folder / "log").read_text()
    assert done.returncode == 0, done.stderr + log
    series = json.loads(done.stdout)
    assert {left["status"] for attempts in series for left in attempts} == {-9 if signal == "SIGKILL" else 130}, log
    for i, attempts in enumerate(series):
        assert results(folder / f"broken-{i}") == results(folder / "unbroken")
        for before, after in pairwise(attempts):
            assert after["count"] >= before["count"]
            assert after["whole"] or before["parts"].items() <= after["parts"].items()
    return [left for attempts in series for left in attempts]


@pytest.mark.parametrize(
    ("name", "signal", "count"),
    [
        ("collect", "SIGKILL", 20),
        ("train", "SIGKILL", 20),
        ("eval", "SIGKILL", 5),
        ("convert", "SIGKILL", 5),
        ("train", "SIGINT", 4),
        ("eval", "SIGINT", 4),
    ],
)
def test_signals_at_random_moments(name, signal, count, words, tmp_path):
    kills = run_killer(signal, count, tmp_path, words(name))
    assert len(kills) == count
    assert any(left["count"] or left["parts"] for left in kills), "no signal came after any work"


@contextmanager
def files_limited_to(size):
    """To a process, this limit is a disk that fills up."""
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, usual[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)


@pytest.mark.parametrize(
    ("name", "size", "survivor"),
    [
        ("collect", 50_000, "out.h5.parts/recipe.json"),
        ("collect", 2_000_000, "out.h5.parts/288.h5"),
        ("convert", 100_000, "out.h5.parts/recipe.json"),
        ("train", 1000, "resume.pt"),
        ("eval", 20_000, "outcomes.jsonl"),
    ],
)
def test_a_full_disk(name, size, survivor, words, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(loop, "SECONDS_BETWEEN_SAVES", 0)
    broken, unbroken = ([word.format(tmp_path / folder) for word in words(name)] for folder in ("a", "b"))
    with ExitStack() as disk, monkeypatch.context() as patch:
        if name == "train":  # its saves are all about one size, so the disk fills once the first is written
            write = loop.write_bytes
            patch.setattr(loop, "write_bytes", lambda *a: (write(*a), disk.enter_context(files_limited_to(size))))
        else:
            disk.enter_context(files_limited_to(size))
        status = main(broken)
    assert status == 1
    assert capsys.readouterr().err.splitlines()[-1].startswith("vlwm: The disk is full")
    assert (tmp_path / "a" / survivor).stat().st_size
    assert main(broken) == main(unbroken) == 0
    assert results(tmp_path / "a") == results(tmp_path / "b")

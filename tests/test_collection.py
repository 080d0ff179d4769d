import os
import signal
import subprocess
import sys
import time

import h5py
import numpy as np
import pytest

import vlwm
from vlwm import VlwmError


def assert_same_file(first, second):
    with h5py.File(first) as a, h5py.File(second) as b:
        assert a.keys() == b.keys()
        for name in a:
            np.testing.assert_array_equal(a[name], b[name], name)


@pytest.mark.parametrize(("task", "episodes"), [("tworoom", 70), ("pusht", 40), ("cube", 3)])
def test_data_does_not_depend_on_the_workers(tmp_path, task, episodes):
    if task == "cube":
        pytest.importorskip("ogbench")
    options = {"episodes": episodes, "image_size": 16, "frames": "block"}
    assert_same_file(*(vlwm.collect(task, tmp_path / f"{n}.h5", workers=n, **options) for n in (1, 2)))


@pytest.mark.parametrize("frames", ["block", "none"])
def test_missing_frames_are_drawn_on_use(tworoom, tmp_path, frames):
    path = vlwm.collect("tworoom", tmp_path / "a.h5", episodes=40, image_size=32, frames=frames, workers=1)
    np.testing.assert_array_equal(vlwm.open_dataset(path)[35].frames, tworoom[35].frames)
    with h5py.File(path) as file:
        assert "pixels" not in file


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_collection_resumes_to_the_same_file(tmp_path, stop):
    out, parts = tmp_path / "a.h5", tmp_path / "a.h5.parts"
    options = {"episodes": 600, "image_size": 16}
    command = f"-m vlwm collect tworoom --episodes 600 --image-size 16 --workers 2 --out {out}".split()
    process = subprocess.Popen([sys.executable, *command], stderr=subprocess.PIPE, start_new_session=True)
    while not (parts / "32.h5").exists():
        assert process.poll() is None
        time.sleep(0.005)
    os.killpg(process.pid, stop)
    assert b"Traceback" not in process.communicate()[1]
    assert not out.exists()
    with pytest.raises(VlwmError, match="seed was 0, is now 1"):
        vlwm.collect("tworoom", out, seed=1, **options)
    os.link(parts / "32.h5", tmp_path / "finished")
    with h5py.File(tmp_path / "finished", "r+") as part:
        part["proprio"][0] = -7  # a mark, to show that the part is reused
    vlwm.collect("tworoom", out, workers=1, **options)
    unbroken = vlwm.collect("tworoom", tmp_path / "b.h5", workers=1, **options)
    with h5py.File(unbroken, "r+") as file:
        file["proprio"][file["ep_offset"][32]] = -7
    assert_same_file(out, unbroken)
    assert not parts.exists()


def test_nothing_is_overwritten(tworoom_file, tmp_path):
    with pytest.raises(VlwmError, match="episodes was 40, is now 5"):
        vlwm.collect("tworoom", tworoom_file, episodes=5, image_size=32)
    (tmp_path / "mine.h5").write_text("notes")
    with pytest.raises(VlwmError, match="exists"):
        vlwm.collect("tworoom", tmp_path / "mine.h5")
    assert (tmp_path / "mine.h5").read_text() == "notes"


@pytest.mark.parametrize(
    ("widths", "action_dim"),
    [({"state": 7, "proprio": 4}, 2), ({"pos_agent": 2}, 2), ({"qpos": 21, "qvel": 20}, 5)],
)
@pytest.mark.parametrize("scale", [1, 400])
def test_columns_of_a_tasks_widths_do_not_make_a_file_that_tasks(widths, action_dim, scale):
    rng = np.random.default_rng(0)
    columns = {name: rng.uniform(-scale, scale, (3, 20, width)) for name, width in widths.items()}
    frames = rng.integers(256, size=(3, 20, 16, 16, 3), dtype=np.uint8)
    data = vlwm.open_dataset({"frames": frames, "actions": rng.normal(size=(3, 20, action_dim)), **columns})
    assert (data.task, data.simulated) == (None, None)

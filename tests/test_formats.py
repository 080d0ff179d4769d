import io
import json
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from samples import (
    ARRAY_WRITERS,
    CAMERAS,
    ENDS,
    EPISODES,
    LENGTHS,
    WRITERS,
    assert_holds_the_episodes,
    flat,
    unpack,
    write_hdf5,
    write_npz,
    write_zarr,
)

import vlwm
from vlwm import VlwmError, checkpoint
from vlwm.cli import main
from vlwm.data.columns import JoinedColumn
from vlwm.data.frames import BadFrame, EncodedFrames
from vlwm.runtime.images import resize

SHORT = {"encoder": "conv", "frameskip": 2, "steps": 4, "device": "cpu"}
VIDEOS = ["v2-av1", "v2-h264", "v3-av1", "v3-h264"]


@pytest.fixture(scope="module")
def lerobot(tmp_path_factory):
    """Written by the lerobot package itself."""
    return unpack("lerobot.tar.xz", tmp_path_factory.mktemp("données: à moi"))


@pytest.fixture(scope="module")
def trained_on_arrays(tmp_path_factory):
    return checkpoint.fingerprint(
        vlwm.train({"ep_len": LENGTHS, **flat()}, tmp_path_factory.mktemp("run"), "smoke", **SHORT)
    )


@pytest.mark.parametrize("format", [*WRITERS, "v2-image", "v3-image"])
def test_every_lossless_format_gives_the_same_arrays_and_the_same_model(format, tmp_path, lerobot, trained_on_arrays):
    source = WRITERS[format](tmp_path / "mes épisodes", flat()) if format in WRITERS else lerobot / format
    reading = {} if format in WRITERS else {"camera": "top"}
    data = vlwm.open_dataset(source, **reading)
    assert_holds_the_episodes(data)
    rows = np.array([80, 3, 15, 16, 3, 47])
    np.testing.assert_array_equal(data.frames(rows), flat()["pixels"][rows])
    converted = vlwm.open_dataset(vlwm.convert(source, tmp_path / "out.h5", **reading))
    assert_holds_the_episodes(converted)
    for dataset in (data, converted):
        np.testing.assert_array_equal(dataset.column("observation.state" if reading else "state"), flat()["state"])
    model = vlwm.train(source, tmp_path / "run", "smoke", **SHORT, **reading, state="none")
    assert checkpoint.fingerprint(model) == trained_on_arrays


@pytest.mark.parametrize("name", VIDEOS)
def test_each_video_frame_is_the_one_that_was_recorded(lerobot, name):
    data, truth = vlwm.open_dataset(lerobot / name, camera="wrist"), flat()["pixels"][:, ::-1].astype(np.float32)
    in_order = np.concatenate([episode.frames for episode in data])
    errors = np.array([np.abs(truth - frame).mean((1, 2, 3)) for frame in in_order])
    np.testing.assert_array_equal(errors.argmin(1), np.arange(len(truth)))
    assert errors.min(1).max() < 3
    for row in np.random.default_rng(0).permutation(len(truth)):
        np.testing.assert_array_equal(data.frames(row[None])[0], in_order[row])
    np.testing.assert_array_equal(data[1].actions, EPISODES[1]["action"][:-1])


def test_the_reference_lance_table_holds_the_episodes_of_its_hdf5_twin(reference_files):
    table, twin = (vlwm.open_dataset(reference_files / name) for name in ("tworoom.lance", "tworoom_v011_64px.h5"))
    assert table.task == "tworoom"
    np.testing.assert_array_equal(table.lengths, twin.lengths)
    np.testing.assert_array_equal(table.actions, twin.actions)
    np.testing.assert_array_equal(table.simulated.states, twin.simulated.states)
    rows = table[4].rows
    assert (table.frames(rows, 64).float() - table.draw(rows, 64)).abs().mean() < 1.5


LAYOUTS = {
    "channels first": lambda frames: frames.transpose(0, 3, 1, 2),
    "floats to 1": lambda frames: frames / np.float32(255),
    "floats to 255": lambda frames: frames.astype(np.float32),
    "floats about 0, channels first": lambda frames: frames.transpose(0, 3, 1, 2) / 127.5 - 1,
    "wide integers": lambda frames: frames.astype(np.int64),
    "opaque alpha": lambda frames: np.pad(frames, ((0, 0),) * 3 + ((0, 1),), constant_values=255),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("format", ["hdf5, blosc", "zarr 2", "npz", "npz files"])
def test_frames_in_other_layouts_and_under_other_names(layout, format, tmp_path):
    columns = {"img": LAYOUTS[layout](flat()["pixels"]), "Actions": flat()["action"].astype(np.float64)}
    assert_holds_the_episodes(vlwm.open_dataset(ARRAY_WRITERS[format](tmp_path / "data", columns)))


def test_grey_frames_become_rgb():
    grey = flat()["pixels"][..., 0]
    for frames in (grey, grey[..., None], grey[:, None]):
        data = vlwm.open_dataset({"image": frames, "action": flat()["action"], "episode_ends": ENDS})
        np.testing.assert_array_equal(data[0].frames, grey[: ENDS[0], ..., None].repeat(3, 3))


@pytest.mark.parametrize("last", ["missing", np.nan, 1e30])
def test_an_episodes_last_action_does_not_matter(last, tmp_path):
    actions = [e["action"][:-1] if last == "missing" else np.vstack([e["action"][:-1], [last] * 3]) for e in EPISODES]
    assert_holds_the_episodes(vlwm.open_dataset({"frames": [e["pixels"] for e in EPISODES], "actions": actions}))
    assert_holds_the_episodes(
        vlwm.open_dataset(write_hdf5(tmp_path / "a.h5", flat() | {"action": np.concatenate(actions)}))
    )


@pytest.mark.parametrize("actions", [8, 9])
@pytest.mark.parametrize("lengths", [None, [9, 4, 9, 6, 9]])
def test_episodes_stacked_along_a_first_axis(actions, lengths, tmp_path):
    stacked = {
        "frames": np.stack([e["pixels"][:9] for e in EPISODES]),
        "actions": np.stack([e["action"][:actions] for e in EPISODES]),
    }
    stacked |= {"ep_len": np.array(lengths)} if lengths else {}
    np.savez(tmp_path / "a.npz", **stacked)
    for source in (stacked, tmp_path / "a.npz"):
        for found, expected, rows in zip(vlwm.open_dataset(source), EPISODES, lengths or [9] * 5, strict=True):
            np.testing.assert_array_equal(found.frames, expected["pixels"][:rows])
            np.testing.assert_array_equal(found.actions, expected["action"][: rows - 1])


def test_a_doubt_about_cameras_or_actions_lists_the_choices(lerobot, tmp_path):
    with pytest.raises(VlwmError, match=f"no camera 'side'; it has: {CAMERAS[0]}"):
        vlwm.open_dataset(lerobot / "v3-av1", camera=["top", "side"])
    path = write_hdf5(tmp_path / "a.h5", {"obs/rgb": flat()["pixels"], "command": flat()["action"]})
    with pytest.raises(VlwmError, match="--action-column, one or several of: command"):
        vlwm.open_dataset(path)
    assert_holds_the_episodes(vlwm.open_dataset(path, action_column="command"))


@pytest.mark.parametrize(("module", "extra"), [("lance", "lance"), ("zarr", "zarr"), ("av", "lerobot")])
def test_a_missing_library_names_its_extra(module, extra, lerobot, tmp_path, monkeypatch):
    path = (
        lerobot / "v3-av1"
        if module == "av"
        else WRITERS[{"zarr": "zarr 2"}.get(module, module)](tmp_path / "a", flat())
    )
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(VlwmError, match=rf'pip install "vlwm\[{extra}\]"'):
        vlwm.open_dataset(path, camera="top" * (module == "av"))


def test_a_robot_with_no_simulator_gets_everything_but_scores(lerobot, tmp_path, capsys):
    run, data = str(tmp_path / "run"), str(lerobot / "v3-h264")
    assert main(["train", data, "--camera", "top", "--out", run, "--preset", "smoke", "--frameskip", "9"]) == 0
    assert "Left out 1 of 5 episodes" in capsys.readouterr().err
    assert main(["probe", run, "--columns", "observation.state", "--out", run]) == 0
    assert main(["drift", run]) == 0
    assert main(["imagine", run, "--decoder-steps", "3"]) == 0
    page = (tmp_path / "run/report.html").read_text()
    assert all(heading in page for heading in ("Imagined rollouts", "Drift", "observation.state"))
    assert main(["eval", run]) == 1
    assert "use vlwm drift, probe or imagine" in capsys.readouterr().err
    for i, name in enumerate("ab"):
        Image.fromarray(EPISODES[0]["pixels"][i]).save(tmp_path / f"{name}.png")
    shown = ["--observation", f"{tmp_path}/a.png", "--goal", f"{tmp_path}/b.png"]
    for planner in ("guided", "p3"):
        assert main(["plan", run, *shown, "--planner", planner, "--state", *map(str, EPISODES[0]["state"][0])]) == 0
        plan, recorded = np.array(json.loads(capsys.readouterr().out)), flat()["action"]
        assert (plan >= recorded.min(0)).all()
        assert (plan <= recorded.max(0)).all()
        assert (plan[:, 2] == 7).all()


def test_inspect_describes_every_camera_and_draws_them(lerobot, tmp_path, capsys):
    sheet = tmp_path / "sheet.png"
    for _ in range(2):
        assert main(["inspect", str(lerobot / "v2-image"), "--out", str(sheet)]) == 0
    text = capsys.readouterr().out
    assert all(fact in text for fact in ("LeRobot v2.1", *CAMERAS, "96 × 64 px", "constant at 7", "8 to 22"))
    first_tile = np.array(Image.open(sheet).crop((4, 16, 132, 101)).resize((96, 64)), float)
    assert np.abs(first_tile - EPISODES[0]["pixels"][0]).mean() < 1
    Image.new("RGB", (4, 4)).save(sheet)
    with pytest.raises(VlwmError, match="no contact sheet"):
        vlwm.inspect(lerobot / "v2-image", out=sheet)


def test_inspect_describes_a_model(run_folder, model):
    assert vlwm.inspect(run_folder)["fingerprint"] == checkpoint.fingerprint(model)
    assert vlwm.inspect("cube")["task"] == "cube"


def test_convert_shrinks_draws_and_never_overwrites(tworoom, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("vlwm.datasets.conversion._PIXELS_PER_PART", 10**5)
    source = write_zarr(tmp_path / "a.zarr", flat() | {"depth": flat()["pixels"][..., :1]})
    out = vlwm.convert(source, tmp_path / "a.h5", image_size=16, workers=2)
    assert "Not copied: depth" in capsys.readouterr().err
    rows = np.arange(ENDS[-1])
    np.testing.assert_array_equal(
        vlwm.open_dataset(out).frames(rows), resize(vlwm.open_dataset(source).frames(rows), 16)
    )
    assert vlwm.convert(source, out, image_size=16) == out
    with pytest.raises(VlwmError, match="image_size was 16, is now 0"):
        vlwm.convert(source, out)
    with pytest.raises(VlwmError, match="not from vlwm collect or convert"):
        vlwm.convert(source, write_npz(tmp_path / "mine.npz", flat()))
    states = vlwm.collect("tworoom", tmp_path / "states.h5", episodes=3, image_size=32, frames="none")
    with pytest.raises(VlwmError, match="a different dataset"):
        vlwm.convert(source, states)
    drawn = vlwm.open_dataset(vlwm.convert(states, tmp_path / "drawn.h5"))
    assert drawn.stored and drawn.task == "tworoom"
    np.testing.assert_array_equal(drawn[2].frames, tworoom[2].frames)


@given(st.lists(st.integers(0, 5), min_size=1, max_size=6).filter(sum), st.data())
def test_a_joined_column_slices_like_one_array(sizes, data):
    whole = np.arange(2 * sum(sizes)).reshape(-1, 2)
    joined = JoinedColumn(np.split(whole, np.cumsum(sizes)[:-1]))
    start = data.draw(st.integers(0, len(whole) - 1))
    stop = data.draw(st.integers(start + 1, len(whole)))
    np.testing.assert_array_equal(joined[start:stop], whole[start:stop])
    np.testing.assert_array_equal(joined[...], whole)


@given(st.sampled_from(["RGB", "L", "CMYK"]), st.integers(0, 2), st.booleans(), st.integers(8, 40))
def test_any_jpeg_is_read_as_pillow_shows_it_unless_it_is_cut_short(mode, subsampling, progressive, width):
    image = Image.fromarray(np.random.default_rng(0).integers(256, size=(19, width, 3), dtype=np.uint8))
    image.convert(mode).save(file := io.BytesIO(), "JPEG", subsampling=subsampling, progressive=progressive)
    contents = [file.getvalue(), file.getvalue()[:-30]]
    stored = EncodedFrames(2, lambda rows: [contents[row] for row in rows])
    np.testing.assert_array_equal(stored.read(np.array([0]))[0], Image.open(file).convert("RGB"))
    with pytest.raises(BadFrame):
        stored.read(np.array([1]))

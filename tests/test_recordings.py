"""Other labs' layouts, broken episodes, and numbers that are not what they seem."""

import os

import h5py
import imagecodecs.numcodecs
import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st
from numcodecs.registry import codec_registry
from PIL import Image
from samples import (
    ENDS,
    EPISODES,
    LENGTHS,
    WRITERS,
    assert_holds_the_episodes,
    flat,
    split,
    write_aloha,
    write_hdf5,
    write_npz,
    write_npz_files,
    write_robomimic,
    write_video,
    write_zarr,
)

import vlwm
from vlwm import VlwmError
from vlwm.cli import main
from vlwm.config import DataConfig
from vlwm.data.dataset import Dataset
from vlwm.data.screening import recording_fault
from vlwm.data.split import episode_keys, make_split
from vlwm.runtime.pictures import read_image

LAST = np.isin(np.arange(ENDS[-1]), ENDS - 1)


def arrays(**changes):
    return {"ep_len": LENGTHS} | flat() | changes


def test_robomimic(tmp_path):
    path = write_robomimic(tmp_path / "image.hdf5", flat() | {"hand_image": flat()["pixels"][:, :32]})
    data = vlwm.open_dataset(path)
    assert (data.cameras, data.fps, data.state) == (("obs/hand_image", "obs/pixels"), 20, None)
    assert (data.numbers.tolist(), data.frame_shape) == ([8, 9, 10, 11, 12], (32, 96))
    data = vlwm.open_dataset(path, camera="pixels", state="state")
    assert_holds_the_episodes(data)
    np.testing.assert_array_equal(data.state, flat()["state"])
    wide = {f"sensor_{i}": flat()["state"] for i in range(100)} | {"action": flat()["action"]}
    with pytest.raises(VlwmError, match="has no frames") as caught:
        vlwm.open_dataset(write_robomimic(tmp_path / "low_dim.hdf5", wide))
    assert len(str(caught.value)) < 1000


@pytest.mark.parametrize("compress", [False, True])
def test_aloha(tmp_path, compress):
    folder = write_aloha(tmp_path / "task", flat() | {"wrist": flat()["pixels"][:, ::-1]}, compress)
    for source in (vlwm.convert(folder, folder / "all.h5"), folder):
        assert_holds_the_episodes(data := vlwm.open_dataset(source))
        np.testing.assert_array_equal(data.state, flat()["state"])
        np.testing.assert_array_equal(data.view("wrist")[2].frames, EPISODES[2]["pixels"][:, ::-1])
    np.testing.assert_array_equal(vlwm.open_dataset(folder / "episode_9.hdf5")[0].frames, EPISODES[1]["pixels"])
    folder = write_aloha(tmp_path / "other", flat() | {"wrist": flat()["pixels"]}, compress)
    os.truncate(folder / "episode_8.hdf5", 3000)
    with h5py.File(folder / "episode_11.hdf5", "r+") as file:
        del file["observations/images/wrist"]
    data = vlwm.open_dataset(folder, skip_broken=True)
    assert data.numbers.tolist() == [9, 10, 12]
    assert "truncated" in data.skipped[8] and "lacks column 'observations/images/wrist'" in data.skipped[11]


@pytest.mark.parametrize(
    "flags",
    [
        {"terminals": LAST},
        {"terminals": LAST & (np.arange(83) < 40), "timeouts": (LAST & (np.arange(83) // 40 == 1)).astype(float)},
        {"terminals": LAST | np.roll(LAST, -1), "valids": ~LAST},
    ],
)
def test_ogbench_and_d4rl(flags, tmp_path):
    frames = flat()["pixels"]
    columns = {"observations": frames, "next_observations": frames[::-1], "actions": flat()["action"]}
    columns |= flags | {"qpos": flat()["state"]}
    np.savez_compressed(tmp_path / "a.npz", **columns)
    with h5py.File(tmp_path / "a.hdf5", "w") as file:
        file.update(columns)
    for name in ("a.npz", "a.hdf5"):
        assert_holds_the_episodes(data := vlwm.open_dataset(tmp_path / name))
        assert (data.cameras, data.state) == (("observations",), None)


@pytest.mark.parametrize("codec", ["Jpegxl", "Jpeg2k"])
def test_zarr_with_picture_codecs(codec, tmp_path, monkeypatch):
    codec = getattr(imagecodecs.numcodecs, codec)(
        **{"Jpegxl": {"lossless": True}, "Jpeg2k": {"reversible": True}}[codec]
    )
    monkeypatch.setitem(codec_registry, codec.codec_id, type(codec))
    path = write_zarr(tmp_path / "a.zarr", {"action": flat()["action"]})
    zarr.open_group(path).create_array(
        "data/camera0_rgb", data=flat()["pixels"], chunks=(1, 64, 96, 3), compressors=codec
    )
    del codec_registry[codec.codec_id]
    assert_holds_the_episodes(vlwm.open_dataset(path))


def test_diffusion_policys_real_recordings(tmp_path):
    write_zarr(tmp_path / "replay_buffer.zarr", {"action": flat()["action"], "timestamp": 1.7e9 + np.arange(83) / 10})
    for number, episode in enumerate(EPISODES):
        (folder := tmp_path / "videos" / str(number)).mkdir(parents=True)
        frames = episode["pixels"].repeat(3, 0)
        frames[1::3] = frames[2::3] = 200
        write_video(folder / "1.mp4", frames[: {0: -3, 3: -12}.get(number)])
    data = vlwm.open_dataset(tmp_path, skip_broken=True)
    assert (data.cameras, data.fps, list(data.skipped)) == (("camera_1",), 10, [3])
    assert np.abs(data[1].frames - EPISODES[1]["pixels"].astype(int)).mean((1, 2, 3)).max() < 3


@pytest.mark.parametrize("marker", ["is_first", "discount"])
def test_dreamers_actions_are_those_that_led_to_their_rows(marker, tmp_path):
    first, actions = np.roll(LAST, 1), np.roll(flat()["action"], 1, 0)
    actions[first] = 0
    columns = {"image": flat()["pixels"], "action": actions, marker: first}
    folder = write_npz_files(tmp_path / "a", columns)
    for source in (folder, columns | {"ep_len": LENGTHS}, vlwm.convert(folder, tmp_path / "a.h5")):
        assert_holds_the_episodes(vlwm.open_dataset(source))
    assert_holds_the_episodes(vlwm.open_dataset(columns | {"action": flat()["action"], "ep_len": LENGTHS}))


def test_files_that_are_stretches_of_a_stream_are_cut_at_each_reset(tmp_path):
    for i, part in enumerate((slice(37), slice(37, 83))):
        np.savez(tmp_path / f"{i}.npz", is_first=np.roll(LAST, 1)[part], **{n: v[part] for n, v in flat().items()})
    assert_holds_the_episodes(vlwm.open_dataset(tmp_path))


@pytest.mark.parametrize("format", WRITERS)
def test_paths_outlast_a_change_of_folder_and_may_start_at_home(format, tmp_path, monkeypatch):
    source = WRITERS[format](tmp_path / "mine", flat())
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    opened = [vlwm.open_dataset(source if format == "arrays" else start + source.name) for start in ("", "~/")]
    monkeypatch.chdir(tmp_path.parent)
    for data in opened:
        assert_holds_the_episodes(data)


@pytest.mark.parametrize("format", [*WRITERS, "robomimic", "aloha"])
def test_all_broken_episodes_are_named_at_once_and_can_be_left_out(format, tmp_path):
    columns = flat()
    episodes = split(columns)
    episodes[0]["pixels"][:] = 1
    episodes[2]["action"][3, 1] = 65535
    episodes[3]["pixels"][:] = episodes[3]["pixels"][0]
    source = (WRITERS | {"robomimic": write_robomimic, "aloha": write_aloha})[format](tmp_path / "a", columns)
    first = 0 if format in WRITERS else 8
    causes = f"black in episode {first}.* 65535 in episode {first + 2}, at step 3.*frozen in episode {first + 3}"
    with pytest.raises(VlwmError, match=f"3 of 5 episodes are broken: {first}, {first + 2}, {first + 3}.*{causes}"):
        vlwm.open_dataset(source)
    data = vlwm.open_dataset(source, skip_broken=True, state="qpos" if format == "aloha" else "state")
    assert data.numbers.tolist() == [first + 1, first + 4]
    for found, expected in zip(data, (EPISODES[1], EPISODES[4]), strict=True):
        np.testing.assert_array_equal(found.frames, expected["pixels"])
        np.testing.assert_array_equal(found.actions, expected["action"][:-1])
        np.testing.assert_array_equal(found.state, expected["state"])
    np.testing.assert_array_equal(data.column(data.reading.state[0]), data.state)


def test_a_run_remembers_what_it_left_out(tmp_path):
    columns = flat()
    columns["action"][3] = np.nan
    path, run = str(write_hdf5(tmp_path / "a.h5", columns)), str(tmp_path / "run")
    flags = ["--preset", "smoke", "--frameskip", "2", "--steps", "2", "--encoder", "conv"]
    assert main(["train", path, "--out", run, *flags]) == 1
    assert main(["train", path, "--skip-broken", "--out", run, *flags]) == 0
    assert main(["drift", run]) == 0


def test_a_robot_at_rest_a_faint_mover_and_a_camera_starting_up_are_not_broken():
    columns = flat()
    resting, faint, starting, *_ = split(columns)
    for values in resting.values():
        values[:] = values[0]
    faint["pixels"][:] = 40
    faint["pixels"][np.arange(23), 5, np.arange(23)] = 50
    starting["pixels"][0] = 0
    assert len(vlwm.open_dataset(columns | {"ep_len": LENGTHS})) == 5
    assert [recording_fault(e["pixels"], e["action"]) for e in (resting, faint, starting)] == [None] * 3
    stars = np.zeros((23, 256, 256, 3), np.uint8)
    stars[np.arange(23), 5, np.arange(23)] = 255
    assert recording_fault(stars, faint["action"]) is None
    assert "frozen" in recording_fault(faint["pixels"][[0] * 23], faint["action"])
    assert "black" in recording_fault(0 * faint["pixels"], faint["action"])


@given(st.integers(0, 99), st.sampled_from([65535, -32768, 999, 1e30]), st.sampled_from([1, 500]))
def test_a_glitch_breaks_its_episode_but_rare_moves_and_switches_do_not(seed, glitch, units):
    rng = np.random.default_rng(seed)
    actions = np.c_[rng.normal(size=83) * units / 3, rng.uniform(-1, 1, 83), rng.normal(size=83) / 1e4, np.zeros(83)]
    actions[20:23, 2], actions[ENDS - 2, 3] = 1, 255
    assert len(vlwm.open_dataset(arrays(action=actions, pixels=flat()["pixels"][:, ::4, ::4]))) == 5
    actions[50, 1] = glitch * (1 + 2 * (units > 1))
    assert list(vlwm.open_dataset(arrays(action=actions), skip_broken=True).skipped) == [3]


def test_a_gripper_that_few_episodes_use_is_no_glitch_beside_small_steps():
    actions = np.c_[np.random.default_rng(0).uniform(-0.005, 0.005, 83), np.arange(83) // 3 == 7]
    assert len(vlwm.open_dataset(arrays(action=actions))) == 5


def test_actions_that_never_vary_are_not_trained_on(tmp_path):
    with pytest.raises(VlwmError, match="never vary"):
        vlwm.train(arrays(action=np.full((83, 2), 0.5)), tmp_path / "run", "smoke")
    assert not (tmp_path / "run").exists()


def test_only_the_robots_own_state_is_taken_unasked():
    state = flat()["state"]
    assert vlwm.open_dataset(arrays(qpos=state, proprio=state, observation=state)).state is None
    own = arrays(**{"observation.state": state + 1})
    np.testing.assert_array_equal(vlwm.open_dataset(own).state, state + 1)
    assert vlwm.open_dataset(own, state="none").state is vlwm.open_dataset(vlwm.open_dataset(own), state="none").state
    np.testing.assert_array_equal(
        vlwm.open_dataset(own, state=["state", "observation.state"]).state[:, 1:3], np.c_[state[:, 1], state[:, 0] + 1]
    )


@pytest.mark.parametrize(
    ("mean", "deviation"),
    [
        ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
        (0.5, 1),
        ((0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)),
    ],
)
def test_frames_standardised_in_a_known_way_are_restored(mean, deviation):
    frames = ((flat()["pixels"] / 255 - mean) / deviation).astype(np.float32)
    assert_holds_the_episodes(vlwm.open_dataset(arrays(pixels=frames.transpose(0, 3, 1, 2))))


@pytest.mark.parametrize("name", ["depth", "range"])
@pytest.mark.parametrize("kind", ["standardised", "metres", "millimetres"])
def test_depth_and_unknown_scales_are_never_read_as_pictures(kind, name, tmp_path):
    frames = flat()["pixels"][..., :1]
    values = {"standardised": (frames - 50.3) / 27, "metres": frames / 37, "millimetres": frames.astype(np.uint16) * 9}
    path = write_npz(tmp_path / "a.npz", flat() | {name: values[kind]})
    assert name in vlwm.inspect(path, out=tmp_path / "a.png")["other cameras"]
    with pytest.raises(VlwmError, match=f"'{name}' spans .* like depth or standardised values"):
        vlwm.open_dataset(path, camera=name)


@pytest.mark.parametrize(
    ("name", "scale", "dtype"),
    [
        ("a.pgm", 257, "u2"),
        ("a.png", 257, "u2"),
        ("a.tif", 257, ">u2"),
        ("a.tif", 1, "i4"),
        ("a.tif", 1 / 255, "f4"),
        ("a.tif", 1, "f4"),
    ],
)
def test_deep_and_float_picture_files(name, scale, dtype, tmp_path):
    grey = EPISODES[0]["pixels"][0, ..., :1]
    Image.fromarray((grey[..., 0] * float(scale)).astype(dtype)).save(tmp_path / name)
    np.testing.assert_array_equal(read_image(tmp_path / name), grey.repeat(3, 2))
    Image.fromarray((grey[..., 0] * float(scale) * (9 if scale < 1 else 1 / 30)).astype(dtype)).save(tmp_path / name)
    with pytest.raises(VlwmError, match="no picture's scale"):
        read_image(tmp_path / name)


def test_convert_leaves_other_peoples_files_alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (mine := tmp_path / "y.h5.parts" / "0.h5").parent.mkdir()
    mine.write_text("mine")
    for out, cause in (("y.h5", "is not from vlwm"), (".", "is a folder")):
        with pytest.raises(VlwmError, match=cause):
            vlwm.convert(arrays(), out)
        with pytest.raises(VlwmError, match=cause):
            vlwm.collect("tworoom", out, episodes=1)
    assert [path.read_text() for path in mine.parent.iterdir()] == ["mine"]
    mine = mine.rename(mine.with_name("notes.txt"))
    mine.with_name(".lock").touch()  # as after an interruption
    vlwm.convert(arrays(), "y.h5")
    assert list(mine.parent.iterdir()) == [mine]


def test_inspect_works_in_a_read_only_folder(tmp_path, monkeypatch, capsys):
    (tmp_path / "data").mkdir()
    monkeypatch.chdir(write_hdf5(tmp_path / "data/a.h5", flat()).parent)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(os, "access", lambda path, mode: mode != os.W_OK)  # permissions do not bind root
    assert main(["inspect", "a.h5"]) == 0
    assert str(next(tmp_path.glob("*/inspect-a.png"))) in capsys.readouterr().out
    assert list((tmp_path / "data").iterdir()) == [tmp_path / "data/a.h5"]


def places(seeds, share):
    """Of episodes with these seeds: 0 for training, 1 for validation and 2 for test."""
    actions, lengths = np.repeat(seeds, 3)[:, None], np.full(len(seeds), 3)
    data = Dataset(name="a", lengths=lengths, offsets=3 * np.arange(len(seeds)), actions=actions, columns={})
    parts, keys = make_split([data], DataConfig(test_share=share, validation_share=share)), episode_keys(data)
    return 2 - 2 * np.isin(keys, parts.train) - np.isin(keys, parts.validation)


@given(st.integers(0, 10**5), st.integers(3, 200), st.sampled_from([0.001, 0.05, 0.1, 0.45]))
def test_a_split_has_every_part_whatever_the_order(first, count, share):
    seeds = first + np.arange(count)
    found = places(seeds, share)
    assert set(found) == {0, 1, 2}
    assert min(np.bincount(found)[1:]) >= int(count * share / 2)
    np.testing.assert_array_equal(places(seeds[::-1], share), found[::-1])


@given(st.integers(0, 10**5), st.integers(30, 200), st.integers(1, 100))
def test_added_episodes_move_none_but_those_that_filled_a_part_up(first, count, added):
    seeds = first + np.arange(count + added)
    settled = places(first + np.arange(2000), 0.1)
    assert np.abs(np.bincount(settled)[1:] / 2000 - 0.1).max() < 0.03
    for size in (count, count + added):
        if min(np.bincount(settled[:size], minlength=3)[1:]) >= size // 20:
            np.testing.assert_array_equal(places(seeds[:size], 0.1), settled[:size])

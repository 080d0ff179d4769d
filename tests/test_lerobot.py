"""LeRobot datasets as recorders, converters and interrupted downloads leave them."""

import shutil

import huggingface_hub
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from samples import (
    CAMERAS,
    ENDS,
    EPISODES,
    LENGTHS,
    edit_info,
    flat,
    name_joints,
    rewrite_parquet,
    unpack,
    write_video,
)

import vlwm
from vlwm import VlwmError
from vlwm.cli import main
from vlwm.config import ReadConfig
from vlwm.config.measuring import ScoreConfig
from vlwm.data.corpus import Corpus
from vlwm.datasets.opening import open_datasets
from vlwm.evaluation.scoring import measure
from vlwm.evaluation.subject import Subject
from vlwm.runtime.images import resize
from vlwm.training.run import fit

TOP, FRAMES, CPU = f"videos/{CAMERAS[0]}", flat()["pixels"], torch.device("cpu")


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    return unpack("lerobot.tar.xz", tmp_path_factory.mktemp("lerobot"))


@pytest.fixture
def copy(originals, tmp_path):
    return lambda name, to="mine": shutil.copytree(originals / name, tmp_path / to)


def shown(episode):
    """The recorded row that each frame is most like."""
    return [np.abs(FRAMES.astype(np.int16) - frame).sum((1, 2, 3)).argmin() for frame in episode.frames]


def assert_opens_without(root, broken, cause=""):
    if broken:
        with pytest.raises(VlwmError, match=f"broken: {', '.join(map(str, broken))}\\. .*{cause}.*--skip-broken"):
            vlwm.open_dataset(root)
    data = vlwm.open_dataset(root, skip_broken=bool(broken))
    assert data.numbers.tolist() == [number for number in range(5) if number not in broken]
    for number, episode in zip(data.numbers, data, strict=True):
        assert shown(episode) == list(range(ENDS[number] - LENGTHS[number], ENDS[number]))
        np.testing.assert_array_equal(episode.actions, EPISODES[number]["action"][:-1])
        np.testing.assert_array_equal(episode.state, EPISODES[number]["state"], strict=True)


def top_video(root, episode):
    return next(root.glob(f"videos/*/*top/*{episode}.mp4"))


def set_entries(root, **columns):
    for name, values in columns.items():
        rewrite_parquet(next(root.glob("meta/episodes/*/*")), f"{TOP}/{name}", lambda _, v=values: np.array(v).tolist())


def test_g1_bottle_lists_its_seven_episodes_without_video(reference_folder):
    with pytest.raises(VlwmError, match="7 of 100 episodes are broken: 0, 3, 6, 9, 47, 58, 61"):
        vlwm.open_dataset(reference_folder / "g1-bottle")
    data = vlwm.open_dataset(reference_folder / "g1-bottle", skip_broken=True)
    assert (len(data), data.fps, data.action_names[7], data.state.shape[1]) == (93, 30, "kRightShoulderPitch", 26)


@pytest.mark.parametrize("name", ["v2-h264", "v3-av1"])
@pytest.mark.parametrize("clock", ["jitter", "wall", "stuck"])
def test_frames_are_matched_by_row_whatever_the_timestamps(copy, name, clock):
    root, rng = copy(name), np.random.default_rng(0)
    times = {
        "jitter": lambda t: t + rng.uniform(-0.7, 0.7) / 30,
        "wall": lambda t: 1.7e9 + 1.2 * t,
        "stuck": lambda t: 0.0,
    }
    for path in root.glob("data/*/*"):
        rewrite_parquet(path, "timestamp", lambda values: [times[clock](value) for value in values])
    assert_opens_without(root, [])


@pytest.mark.parametrize("options", [{"g": "6", "bf": "2"}, {"g": "250"}, {"codec": "libx265", "g": "6"}])
def test_videos_of_uneven_rate_with_reordered_frames(copy, options):
    root, rng = copy("v2-h264"), np.random.default_rng(0)
    write_video(top_video(root, 1), EPISODES[1]["pixels"], 500 + np.cumsum(rng.integers(5, 90, 23)), **options)
    assert_opens_without(root, [])
    data = vlwm.open_dataset(root)
    for step in rng.permutation(23):
        np.testing.assert_array_equal(data.frames(data[1].rows[step, None])[0], data[1].frames[step])


def test_a_video_with_more_frames_than_rows_needs_timestamps_that_place_them(copy):
    root = copy("v2-h264")
    write_video(top_video(root, 2), EPISODES[2]["pixels"].repeat(2, 0))
    rewrite_parquet(rows := next(root.glob("data/*/*2.parquet")), "timestamp", lambda times: [2 * t for t in times])
    assert_opens_without(root, [])
    rewrite_parquet(rows, "timestamp", lambda times: [1.7e9 + t for t in times])
    assert_opens_without(root, [2], "18 frames for the episode's 9 rows")


def test_episodes_that_overlap_in_a_video(copy):
    root, early = copy("v3-h264"), np.array([0, 0, 4, 0, 0])
    set_entries(root, from_timestamp=(ENDS - LENGTHS - early) / 30, to_timestamp=(ENDS - early) / 30)
    assert_opens_without(root, [1, 2], "the same frames to episode 2")


def test_an_episode_whose_part_of_a_video_is_short(copy):
    root, lengths = copy("v3-h264"), LENGTHS - (0, 3, 0, 0, 0)
    write_video(next(root.glob(f"{TOP}/*/*")), np.delete(FRAMES, range(34, 37), 0))
    with pytest.raises(VlwmError, match="has 80 frames where its episodes need 83"):
        vlwm.open_dataset(root)
    set_entries(root, from_timestamp=(lengths.cumsum() - lengths) / 30, to_timestamp=lengths.cumsum() / 30)
    assert_opens_without(root, [1], "20 frames for the episode's 23 rows")


@pytest.mark.parametrize(("lost", "broken"), [(range(80, 83), [4]), (range(34, 37), [1, 2, 3, 4])])
def test_keyframes_show_which_episodes_come_before_lost_frames(copy, lost, broken):
    root, kept = copy("v3-h264"), np.delete(np.arange(83), lost)
    starts = np.searchsorted(kept, ENDS - LENGTHS)
    write_video(next(root.glob(f"{TOP}/*/*")), FRAMES[kept], keyframes=starts, g="250", sc_threshold="0")
    assert_opens_without(root, broken, "has 80 frames where its episodes need 83")


def test_a_stale_file_index(copy):
    root = copy("v3-h264")
    rows, video = next(root.glob("data/*/*")), next(root.glob(f"{TOP}/*/*"))
    table = pq.read_table(rows)
    for i, part in enumerate((slice(37), slice(37, 83))):
        pq.write_table(table[part], rows.with_stem(f"file-00{i}"))
        write_video(video.with_stem(f"file-00{i}"), FRAMES[part])
    ends = ENDS - (0, 0, 37, 37, 37)
    set_entries(root, from_timestamp=(ends - LENGTHS) / 30, to_timestamp=ends / 30)
    assert_opens_without(root, [])
    rewrite_parquet(next(root.glob("meta/episodes/*/*")), "data/file_index", lambda _: [0, 0, 7, 7, 7])
    assert_opens_without(root, [])
    rows.with_stem("file-001").unlink()
    assert_opens_without(root, [2, 3, 4], "is missing")


def test_other_path_templates(copy):
    root = copy("v2-av1")
    edit_info(root, data_path="data/chunk-{chunk_index:03d}/episode_{episode_index:06d}.parquet")
    edit_info(root, video_path="videos/chunk-{chunk_index:03d}/{video_key}/episode_{episode_index:06d}.mp4")
    assert_opens_without(root, [])
    edit_info(root, data_path="data/{day}.parquet")
    with pytest.raises(VlwmError, match="unknown field 'day'"):
        vlwm.open_dataset(root)


@pytest.mark.parametrize("name", ["v2-av1", "v3-image"])
def test_a_relative_path_with_a_colon(copy, name, monkeypatch):
    monkeypatch.chdir(copy(name, "take:12:30").parent)
    assert_opens_without("take:12:30", [])


def test_a_partly_downloaded_set(copy, tmp_path, capsys):
    root = copy("v2-av1")
    next(root.glob("data/*/*0.parquet")).unlink()
    next(root.glob("videos/*/*wrist/*2.mp4")).write_bytes(b"")
    listing = root / "meta/episodes.jsonl"
    listing.write_text("".join(listing.read_text().splitlines(keepends=True)[:4]))
    assert_opens_without(root, [0, 2, 4], "is missing.*is empty.*not in meta/episodes")
    assert vlwm.open_dataset(root, camera="top", skip_broken=True).numbers.tolist() == [1, 2, 3]
    assert main(["inspect", str(root), "--skip-broken", "--out", str(tmp_path / "a.png")]) == 0
    assert "3 broken episodes: 0, 2, 4" in capsys.readouterr().out
    assert main(["convert", str(root), "--skip-broken", "--out", str(tmp_path / "a.h5")]) == 0
    np.testing.assert_array_equal(vlwm.open_dataset(tmp_path / "a.h5")[1].state, EPISODES[3]["state"])


@pytest.mark.parametrize("codec", [{"codec": "libx264", "crf": "30"}, {"codec": "libsvtav1", "crf": "30"}])
def test_a_frozen_or_black_camera_is_told_through_compression(copy, codec):
    root, grain = copy("v2-av1"), np.random.default_rng(0).integers(12, size=FRAMES.shape[1:], dtype=np.uint8)
    write_video(top_video(root, 1), (EPISODES[1]["pixels"] + grain)[np.minimum(np.arange(23), 9)], **codec)
    write_video(top_video(root, 3), (EPISODES[3]["pixels"] + grain)[[0] * 17], **codec)
    write_video(top_video(root, 4), np.stack([grain // 2] * 20), **codec)
    assert_opens_without(root, [1, 3, 4], "frozen in episode 1, at step.*frozen in episode 3.*black in episode 4")


def test_actions_split_over_several_columns(copy):
    root = copy("v3-image")
    table, actions = pq.read_table(path := next(root.glob("data/*/*"))), flat()["action"]
    table = table.drop(["action"]).append_column("action.arm", pa.array(actions[:, :2].tolist()))
    pq.write_table(table.append_column("action.gripper", pa.array(actions[:, 2])), path)
    name_joints(root, "action.arm", ["x", "y"])
    with pytest.raises(VlwmError, match=r"one or several of: action.arm, action.gripper\.$"):
        vlwm.open_dataset(root)
    data = vlwm.open_dataset(root, action_column=["gripper", "arm"])
    assert data.action_names == ("action.gripper[0]", "x", "y")
    np.testing.assert_array_equal(data[2].actions, EPISODES[2]["action"][:-1, [2, 0, 1]])


@pytest.mark.parametrize("names", [["x", "y"], [["x", "y"]], {"motors": ["x", "y"]}, {"y": 1, "x": 0}, ["state"]])
def test_each_way_of_naming_joints(copy, names):
    name_joints(root := copy("v3-image"), "observation.state", names)
    assert vlwm.open_dataset(root).state_names == (None if names == ["state"] else ("x", "y"))


def test_a_hub_id_is_found_where_lerobot_records_or_else_downloaded(copy, originals, tmp_path, monkeypatch):
    asked = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_LEROBOT_HOME", str(tmp_path / "home"))

    def fetch(repository, filename=None, repo_type=None):
        if repo_type != "dataset":
            raise OSError("no such model")
        asked.append(repository)
        return str(originals / "v3-av1")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", fetch)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", fetch)
    copy("v2-av1", "home/me/dot")
    assert (vlwm.inspect("me/dot")["format"], asked) == ("LeRobot v2.1", [])
    assert vlwm.inspect("you/dot")["format"] == "LeRobot v3.0"
    with pytest.raises(VlwmError, match="No dataset at home/typo"):
        vlwm.open_dataset("home/typo")
    assert set(asked) == {"you/dot"}


def test_all_cameras_are_opened_and_converted_with_state_names_and_rate(copy, tmp_path):
    name_joints(root := copy("v2-image"), "action", ["x", "y", "grip"])
    name_joints(root, "observation.state", ["x", "y"])
    for data in map(vlwm.open_dataset, (root, vlwm.convert(root, tmp_path / "a.h5"))):
        assert (data.cameras, data.fps) == (CAMERAS, 30)
        assert (data.action_names, data.state_names) == (("x", "y", "grip"), ("x", "y"))
        np.testing.assert_array_equal(data[1].frames, EPISODES[1]["pixels"])
        np.testing.assert_array_equal(data.view("wrist")[1].frames, EPISODES[1]["pixels"][:, ::-1])
        np.testing.assert_array_equal(data.state, flat()["state"])
        assert vlwm.open_dataset(data.path, **data.reading.flat()).frames_fingerprint == data.frames_fingerprint
    small = vlwm.open_dataset(
        vlwm.convert(root, tmp_path / "b.h5", camera=["wrist", "top"], state="none", image_size=8)
    )
    assert (small.cameras, small.state, small.frame_shape, small.aspect) == (CAMERAS[::-1], None, (8, 8), 1.5)
    facts = vlwm.inspect(root)
    assert (facts["rate"], facts["action[2] grip"]) == ("30 frames a second", "constant at 7")


def test_several_datasets_are_aligned_by_name(copy):
    first, second = copy("v3-image", "a"), copy("v3-image", "b")
    for root, order in ((first, [0, 1, 2]), (second, [1, 2, 0])):
        for column, own in (("action", order), ("observation.state", [i for i in order if i < 2])):
            name_joints(root, column, ["xyz"[i] for i in own])
            rewrite_parquet(next(root.glob("data/*/*")), column, lambda rows, o=own: np.array(rows)[:, o].tolist())
    corpus = Corpus([vlwm.open_dataset(first), vlwm.open_dataset(second, camera=["wrist", "top"])], 16, CPU, 0, False)
    assert (corpus.cameras, corpus.action_names, corpus.fps) == (CAMERAS, ("x", "y", "z"), 30)
    for values in (corpus.actions, corpus.state, corpus.keys, corpus.frames(np.arange(166), 1).numpy()):
        np.testing.assert_array_equal(*np.split(values, 2))
    name_joints(second, "action", ["x", "y", "w"])
    with pytest.raises(VlwmError, match="names its actions x, y, w, but another dataset x, y, z"):
        open_datasets([first, second], ReadConfig())
    edit_info(second, fps=10)
    with pytest.raises(VlwmError, match="at 10 frames a second, but another dataset at 30"):
        open_datasets([first, second], ReadConfig())


@pytest.mark.parametrize("cached_frames", [0, 20, 100])
def test_each_video_frame_is_decoded_once_whatever_the_cache(originals, cached_frames, monkeypatch):
    data, decoded = vlwm.open_dataset(originals / "v3-h264", camera="top"), []
    expected, read = data.frames(np.arange(83), 16), data.stored.resized
    assert (expected.float() - resize(data.frames(np.arange(83)), 16)).abs().mean() < 2
    monkeypatch.setattr(data.stored, "resized", lambda rows, size: decoded.extend(rows) or read(rows, size))
    corpus = Corpus([data], 16, CPU, cached_frames * 16 * 16 * 3, False)
    for rows in np.random.default_rng(0).integers(83, size=(20, 8)):
        np.testing.assert_array_equal(corpus.frames(rows), expected[rows])
    assert sorted(decoded) == list(range(83))


def test_the_checks_after_training_read_its_cache_and_score_as_without_it(originals, tmp_path, monkeypatch, capsys):
    data, decoded = vlwm.open_dataset(originals / "v3-h264", camera="top"), []
    model, _, corpus = fit(data, tmp_path / "run", "smoke", encoder="conv", frameskip=1, device="cpu")
    assert "waited for data" in capsys.readouterr().err
    corpus.frames(data.offsets)
    config, read = ScoreConfig(steps=3), data.stored.resized
    expected = measure(Subject.of(model, data, "test"), config)
    monkeypatch.setattr(data.stored, "resized", lambda rows, size: decoded.append(size) or read(rows, size))
    assert measure(Subject.of(model, data, "test", corpus.caches[0]), config) == expected
    assert decoded == [None]  # one whole frame, for its shape

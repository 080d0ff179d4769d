"""Each kind of fault, in each format, gets an error that names the file, the column and the episode."""

import json
import shutil
import zipfile

import h5py
import numpy as np
import pytest
import zarr
from samples import (
    ENDS,
    EPISODES,
    LENGTHS,
    WRITERS,
    encoded,
    flat,
    rewrite_parquet,
    unpack,
    write_lance,
    write_npz_files,
    write_zarr,
)

import vlwm
from vlwm import VlwmError
from vlwm.cli import main

POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"
DAMAGE = {
    "truncated|damaged": lambda content: content[: len(content) // 2],
    "empty": lambda content: b"",
    "Git LFS pointer": lambda content: POINTER,
}
# For a format that is a folder, the files whose loss matters.
PARTS = {
    "hdf5": [""],
    "npz": [""],
    "compressed npz": [""],
    "zarr zip": [""],
    "npy files": ["pixels.npy", "action.npy"],
    "npz files": ["run10.npz"],
    "zarr 2": ["data/pixels/0.0.0.0", "data/action/1.0", "meta/episode_ends/0", "data/action/.zarray"],
    "zarr 3": ["data/pixels/c/0/0/0/0", "zarr.json"],
    "lance": ["data/*.lance", "_versions/*.manifest"],
    "v2-av1": ["videos/*/*top/*3.mp4", "data/*/*2.parquet", "meta/info.json", "meta/episodes.jsonl"],
    "v3-h264": ["videos/*top/*/*.mp4", "data/*/*.parquet", "meta/episodes/*/*.parquet"],
}


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    return unpack("lerobot.tar.xz", tmp_path_factory.mktemp("lerobot"))


@pytest.fixture
def make(originals, tmp_path):
    def write(format, columns=None):
        if format in WRITERS:
            return WRITERS[format](tmp_path / "mine", columns or flat())
        return shutil.copytree(originals / format, tmp_path / "mine")

    return write


def refusal(source):
    with pytest.raises(VlwmError) as caught:
        vlwm.open_dataset(
            source, camera="top" if not isinstance(source, dict) and (source / "meta/info.json").exists() else ""
        )
    assert isinstance(source, dict) or str(source) in str(caught.value)
    assert "\n" not in str(caught.value)
    return caught


@pytest.mark.parametrize("cause", DAMAGE)
@pytest.mark.parametrize(("format", "part"), [(format, part) for format, parts in PARTS.items() for part in parts])
def test_truncated_empty_and_placeholder_files(make, format, part, cause):
    source = make(format)
    path = next(source.glob(part)) if part else source
    path.write_bytes(DAMAGE[cause](path.read_bytes()))
    refusal(source).match(cause + "|not valid JSON" * ("truncated" in cause))


@pytest.mark.parametrize(
    ("format", "part", "cause"),
    [
        (
            "v2-av1",
            "videos/*/*top/*3.mp4",
            r"'observation.images.top', frame 0 of episode 3 is in .*3.mp4, which is missing",
        ),
        ("v3-av1", "videos/*top/*/*.mp4", r"of episode 0 is in .*file-000.mp4, which is missing"),
        ("v2-av1", "data/*/*2.parquet", "the rows of episode 2, is missing"),
        ("zarr 2", "data/pixels/3.0.0.0", "'pixels', frame 2 of episode 3 is missing"),
        ("zarr 3", "data/pixels/c/3/0/0/0", "'pixels', frame 2 of episode 3 is missing"),
    ],
)
def test_missing_videos_and_chunks(make, format, part, cause):
    source = make(format)
    next(source.glob(part)).unlink()
    refusal(source).match(cause)


def test_a_lost_chunk_of_actions_is_not_read_as_zeros(tmp_path):
    source = write_zarr(tmp_path / "a", {"img": np.full((400, 8, 8, 3), 99, np.uint8), "ep_len": np.full(4, 100)})
    zarr.open_group(source).create_array("data/action", data=np.ones((400, 2)), chunks=(150, 2))
    assert len(vlwm.open_dataset(source)) == 4
    (source / "data/action/1.0").unlink()
    refusal(source).match("'action' lacks the chunk from row 150, in episode 1")


def test_a_video_shorter_than_its_episode(make):
    source = make("v2-h264")
    shutil.copy(*(next(source.glob(f"videos/*/*top/*{i}.mp4")) for i in (2, 1)))
    refusal(source).match("episode 1 is in .*1.mp4, which has 9 frames for the episode's 23 rows")


@pytest.mark.parametrize("format", ["hdf5", "npz", "npy files", "arrays", "zarr 2"])
def test_bad_episode_indexes(make, format):
    if format.startswith("zarr"):
        refusal(make(format, flat() | {"ep_len": np.add(LENGTHS, (0, 0, 0, 0, 5))})).match(
            "episode 4 runs past the last of 83"
        )
    else:
        refusal(make(format, flat() | {"ep_offset": ENDS - LENGTHS - (0, 0, 3, 0, 0)})).match("episode 2 overlaps")


def test_rows_that_the_index_leaves_out_are_counted_aloud(make, capsys):
    assert len(vlwm.open_dataset(make("npz", flat() | {"ep_len": LENGTHS[:3]}))) == 3
    assert "37 of 83 rows are in no episode" in capsys.readouterr().err


def test_episodes_whose_rows_are_apart_or_not_as_listed(make, tmp_path):
    numbers = np.repeat(np.array([0, 1, 2, 1, 4], np.int32), LENGTHS)
    refusal(write_lance(tmp_path / "a", flat() | {"episode_idx": numbers})).match(
        "'episode_idx', the rows of episode 1"
    )
    source = make("v3-av1")
    rewrite_parquet(next(source.glob("meta/episodes/*/*")), "length", lambda lengths: [*lengths[:3], 99, 20])
    refusal(source).match("episode 3 has 17 rows by column 'episode_index', but 99")


@pytest.mark.parametrize("column", ["action", "state"])
@pytest.mark.parametrize("format", ["hdf5", "npz", "npy files", "arrays", "zarr 2", "npz files"])
def test_columns_of_unequal_length(make, format, column):
    caught = refusal(make(format, flat() | {column: flat()[column][:-3]}))
    caught.match(f"'pixels' has (83|20) rows, '{column}' (80|17)")
    caught.match("episode 4")


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("format", [*WRITERS, "v2-av1"])
def test_an_action_that_is_not_finite(make, format, bad):
    columns = flat()
    columns["action"][ENDS[1] + 4, 1] = bad
    source = make(format, columns)
    if format not in WRITERS:
        rewrite_parquet(
            next(source.glob("data/*/*2.parquet")), "action", lambda _: columns["action"][ENDS[1] : ENDS[2]].tolist()
        )
    refusal(source).match("'action' has NaN or inf in episode 2, at step 4")


@pytest.mark.parametrize(("bad", "cause"), [(np.nan, "has NaN or inf"), (90.0, "spans 0.15.* to 90, where 0 to 1")])
def test_a_bad_float_frame_is_never_read_as_a_picture(make, bad, cause):
    frames = flat()["pixels"] / 255
    frames[ENDS[1] + 3, 5, 5] = bad
    with pytest.raises(VlwmError, match=f"'pixels', frame 3 of episode 2 {cause}"):
        _ = vlwm.open_dataset(make("npz", flat() | {"pixels": frames}))[2].frames


def test_mixed_image_sizes(make, tmp_path):
    frames = [episode["pixels"] for episode in EPISODES]
    frames[3] = frames[3][:, :32]
    refusal({"frames": frames, "actions": [e["action"] for e in EPISODES]}).match(
        r"'frames' .*\(32, 96, 3\) in episode 3"
    )
    pictures = [encoded(frame, "JPEG") for episode in frames for frame in episode]
    refusal(write_lance(tmp_path / "a", flat() | {"pixels": pictures})).match(
        "'pixels', frame 0 of episode 3 is 96 × 32 px"
    )
    folder = write_npz_files(tmp_path / "b", flat())
    np.savez(folder / "run11.npz", **EPISODES[3] | {"pixels": frames[3]})
    refusal(folder).match(r"'pixels' .* in episode 3 \(run11.npz\)")
    source = make("v2-image")
    rewrite_parquet(
        next(source.glob("data/*/*3.parquet")),
        "observation.images.top",
        lambda cells: [c | {"bytes": pictures[50]} for c in cells],
    )
    refusal(source).match("frame 0 of episode 3 is 96 × 32 px, but others are 96 × 64")


def test_ragged_actions(make):
    source = make("v3-av1")
    rewrite_parquet(next(source.glob("data/*/*")), "action", lambda rows: [*rows[:40], [1.0], *rows[41:]])
    refusal(source).match("'action' has a missing or misshapen value in episode 2")


def test_headers_that_claim_terabytes(tmp_path):
    rows = 10**12
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["ep_len"] = [rows]
        file.create_dataset("action", (rows, 2), "f4", chunks=(1000, 2))
        file.create_dataset("pixels", (rows, 8, 8, 3), "u1", chunks=(1, 8, 8, 3))
    refusal(tmp_path / "a.h5").match("'action' claims 8,000,000,000,000 bytes; the limit is")
    group = zarr.open_group(tmp_path / "a.zarr", mode="w")
    group.create_array("meta/episode_ends", data=np.array([rows]))
    group.create_array("data/action", shape=(rows, 2), dtype="f4", chunks=(1, 2))
    group.create_array("data/img", shape=(rows, 8, 8, 3), dtype="u1", chunks=(1, 8, 8, 3))
    refusal(tmp_path / "a.zarr").match("missing|limit")
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive, archive.open("frames.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, {"descr": "|u1", "fortran_order": False, "shape": (rows, 8, 8, 3)})
    refusal(tmp_path / "a.npz").match("'frames' claims 192,000,000,000,000 bytes")
    with h5py.File(tmp_path / "wide.h5", "w") as file:
        file["ep_len"], file["action"] = [5], np.zeros((5, 2))
        file.create_dataset("pixels", (5, 10**6, 10**6, 3), "u1", chunks=(1, 8, 8, 3))
    refusal(tmp_path / "wide.h5").match("over the limit of 4096")


def test_pickles_archives_and_paths_that_lead_out_are_refused(make, tmp_path):
    np.savez(tmp_path / "a.npz", frames=np.array([e["pixels"] for e in EPISODES], object))
    refusal(tmp_path / "a.npz").match("pickled objects")
    (tmp_path / "a.h5.zst").write_bytes(b"\x28\xb5\x2f\xfd" + bytes(9))
    refusal(tmp_path / "a.h5.zst").match("unpack it first")
    source = make("v3-av1")
    info = json.loads((source / "meta/info.json").read_text())
    (source / "meta/info.json").write_text(json.dumps(info | {"data_path": "../other.parquet"}))
    refusal(source).match("leads out of the dataset")


@pytest.mark.parametrize(
    "command",
    [
        "inspect {data} --out {out}",
        "convert {data} --out {out}",
        "train {data} --out {out}",
        "eval tworoom --data {data} --out {out}",
    ],
)
def test_every_command_reports_bad_data_in_a_line_and_writes_nothing(command, tmp_path, capsys):
    (tmp_path / "a.h5").write_bytes(POINTER)
    assert main(command.format(data=tmp_path / "a.h5", out=tmp_path / "out").split()) == 1
    assert capsys.readouterr().err == f"vlwm: {tmp_path}/a.h5 is a Git LFS pointer, not the data; run git lfs pull.\n"
    assert [path.name for path in tmp_path.iterdir()] == ["a.h5"]

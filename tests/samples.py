"""The same few episodes, written in every format."""

import io
import json
import shutil
import tarfile
from fractions import Fraction
from pathlib import Path

import av
import h5py
import hdf5plugin
import lance
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import zarr
from fixtures.write_lerobot import CAMERAS, episodes
from PIL import Image

FIXTURES = Path(__file__).parent / "fixtures"
EPISODES = [{"pixels": e[CAMERAS[0]], "action": e["action"], "state": e["observation.state"]} for e in episodes()]
LENGTHS = np.array([len(episode["pixels"]) for episode in EPISODES])
ENDS = np.cumsum(LENGTHS)


def flat():
    return {name: np.concatenate([episode[name] for episode in EPISODES]) for name in EPISODES[0]}


def unpack(archive, folder):
    with tarfile.open(FIXTURES / archive) as file:
        file.extractall(folder, filter="data")
    return folder


def encoded(frame, format="PNG"):
    Image.fromarray(frame).save(buffer := io.BytesIO(), format)
    return buffer.getvalue()


def write_hdf5(path, columns, chunk=None, **options):
    with h5py.File(path, "w") as file:
        for name, values in ({"ep_len": LENGTHS, "ep_offset": ENDS - LENGTHS} | columns).items():
            chunked = {"chunks": (chunk, *values.shape[1:]), **options} if chunk and values.ndim > 1 else {}
            file.create_dataset(name, data=values, **chunked)
    return path


def write_zarr(path, columns, zarr_format=2):
    group = zarr.open_group(path, mode="w", zarr_format=zarr_format)
    ends = np.cumsum(columns["ep_len"]) if "ep_len" in columns else ENDS
    group.create_array("meta/episode_ends", data=ends)
    for name, values in columns.items():
        if name != "ep_len":
            group.create_array(f"data/{name}", data=values, chunks=(16, *values.shape[1:]))
    return path


def write_zarr_zip(path, columns):
    folder = write_zarr(path.with_name("unzipped") / "task" / "replay.zarr", columns)
    return Path(shutil.make_archive(path, "zip", folder.parent.parent))


def write_lance(path, columns):
    table = {"episode_idx": np.repeat(np.arange(len(LENGTHS), dtype=np.int32), LENGTHS)}
    for name, values in columns.items():
        if isinstance(values, list):
            table[name] = values
        elif values.ndim == 4:
            table[name] = [encoded(frame) for frame in values]
        else:
            table[name] = (
                pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1]) if values.ndim > 1 else values
            )
    lance.write_dataset(pa.table(table), path)
    return path


def write_npz(path, columns, save=np.savez):
    with path.open("wb") as file:
        save(file, **{"ep_len": LENGTHS} | columns)
    return path


def write_npy_files(path, columns):
    path.mkdir()
    for name, values in ({"ep_len": LENGTHS} | columns).items():
        np.save(path / f"{name}.npy", values)
    return path


def write_npz_files(path, columns):
    path.mkdir()
    for i, (first, end) in enumerate(zip(ENDS - LENGTHS, ENDS, strict=True)):
        np.savez_compressed(path / f"run{8 + i}.npz", **{name: values[first:end] for name, values in columns.items()})
    return path


ARRAY_WRITERS = {
    "hdf5": write_hdf5,
    "hdf5, a row a chunk": lambda path, columns: write_hdf5(path, columns, 1),
    "hdf5, blosc": lambda path, columns: write_hdf5(path, columns, 20, **hdf5plugin.Blosc("lz4")),
    "hdf5, gzip": lambda path, columns: write_hdf5(path, columns, 20, compression="gzip"),
    "zarr 2": write_zarr,
    "zarr 3": lambda path, columns: write_zarr(path, columns, 3),
    "zarr zip": write_zarr_zip,
    "npz": write_npz,
    "compressed npz": lambda path, columns: write_npz(path, columns, np.savez_compressed),
    "npy files": write_npy_files,
    "npz files": write_npz_files,
    "arrays": lambda _, columns: {"ep_len": LENGTHS} | columns,
}
WRITERS = ARRAY_WRITERS | {"lance": write_lance}


def write_robomimic(path, columns):
    """As robomimic's dataset_states_to_obs.py writes it. HDF5 lists demo_10 before demo_8."""
    with h5py.File(path, "w") as file:
        file.create_group("data").attrs["env_args"] = json.dumps({"env_kwargs": {"control_freq": 20}})
        file["mask/train"] = np.array(["demo_8"], "S")
        for number, episode in enumerate(split(columns), 8):
            demo = file.create_group(f"data/demo_{number}")
            demo["actions"] = episode.pop("action")
            demo["states"], demo["dones"] = np.ones((2, len(demo["actions"])))
            for name, values in episode.items():
                demo[f"obs/{name}"], demo[f"next_obs/{name}"] = values, np.roll(values, -1, 0)
    return path


def write_aloha(path, columns, compress=False):
    """As ALOHA's record_episodes.py writes it. Compressed, OpenCV takes the frames for BGR, and rows are padded."""
    path.mkdir()
    for number, episode in enumerate(split(columns), 8):
        with h5py.File(path / f"episode_{number}.hdf5", "w") as file:
            file["action"], file["observations/qpos"] = episode.pop("action"), episode.pop("state")
            for name, frames in episode.items():
                if compress:
                    pictures = np.array([encoded(frame[..., ::-1]) for frame in frames])
                    frames = pictures.view(np.uint8).reshape(len(frames), -1)
                file[f"observations/images/{name}"] = frames
    return path


def split(columns):
    return [
        {name: values[end - n : end] for name, values in columns.items()} for n, end in zip(LENGTHS, ENDS, strict=True)
    ]


def write_video(path, frames, times=None, keyframes=(), codec="libx264", **options):
    """`times` are in milliseconds; by default those of 30 frames a second."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 30, options={"g": "2", "crf": "18"} | options)
        stream.height, stream.width = frames.shape[1:3]
        tick = stream.codec_context.time_base = Fraction(1, 30 if times is None else 1000)
        for i, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels))
            frame.pts, frame.time_base = i if times is None else int(times[i]), tick
            frame.pict_type = int(i in keyframes)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def rewrite_parquet(path, name, change):
    table = pq.read_table(path)
    values = change(table[name].to_pylist())
    pq.write_table(table.set_column(table.schema.get_field_index(name), name, pa.array(values)), path)


def edit_info(root, **changes):
    path = root / "meta/info.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def name_joints(root, column, names):
    features = json.loads((root / "meta/info.json").read_text())["features"]
    edit_info(root, features=features | {column: features.get(column, {"dtype": "float32"}) | {"names": names}})


def assert_holds_the_episodes(data):
    assert len(data) == len(EPISODES)
    for found, expected in zip(data, EPISODES, strict=True):
        np.testing.assert_array_equal(found.frames, expected["pixels"], strict=True)
        np.testing.assert_array_equal(found.actions, expected["action"][:-1], strict=True)

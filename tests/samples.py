"""The same few episodes, written in every format."""

import io
import shutil
import tarfile
from pathlib import Path

import h5py
import hdf5plugin
import lance
import numpy as np
import pyarrow as pa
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


def assert_holds_the_episodes(data):
    assert len(data) == len(EPISODES)
    for found, expected in zip(data, EPISODES, strict=True):
        np.testing.assert_array_equal(found.frames, expected["pixels"], strict=True)
        np.testing.assert_array_equal(found.actions, expected["action"][:-1], strict=True)

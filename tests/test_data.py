import shutil

import h5py
import hdf5plugin
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import vlwm
from vlwm import VlwmError
from vlwm.config import DataConfig
from vlwm.data.corpus import Corpus, Segments
from vlwm.data.formats.hdf5 import Hdf5Frames
from vlwm.data.split import episode_keys, make_split
from vlwm.runtime.images import resize

CPU = torch.device("cpu")


@pytest.fixture
def copy(tworoom_file, tmp_path):
    return shutil.copy(tworoom_file, tmp_path / "données à moi.h5")


def test_episodes_are_what_the_file_holds(tworoom, tworoom_file):
    with h5py.File(tworoom_file) as file:
        first, length = file["ep_offset"][3], file["ep_len"][3]
        np.testing.assert_array_equal(tworoom[3].frames, file["pixels"][first : first + length])
        np.testing.assert_array_equal(tworoom[3].actions, file["action"][first : first + length - 1])
        assert np.isnan(file["action"][first + length - 1]).all()
        assert file["pixels"].id.get_storage_size() < file["pixels"].nbytes / 3
    assert len(list(tworoom)) == len(tworoom) == 40


@pytest.mark.parametrize(
    ("name", "task"),
    [("tworoom", "tworoom"), ("tworoom_v011_64px", "tworoom"), ("pusht", "pusht"), ("cube", "cube")],
)
def test_reference_files_open_as_their_task(reference_files, name, task):
    data = vlwm.open_dataset(reference_files / f"{name}.h5")
    assert data.simulated.task == task
    with h5py.File(reference_files / f"{name}.h5") as file:
        np.testing.assert_array_equal(data[-1].frames, file["pixels"][file["ep_offset"][-1] :])
        rows = np.array([250, 3, 99, 100, 3, 401])
        np.testing.assert_array_equal(data.frames(rows), file["pixels"][...][rows])
    assert len(data[-1].actions) == len(data[-1].frames) - 1


def set_item(column, index, value):
    return lambda file: file[column].__setitem__(index, value)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda file: file.pop("action"), "no column 'action'"),
        (lambda file: file.pop("pixels"), "no column 'pixels'"),
        (lambda file: [file.pop(name) for name in ("ep_len", "ep_idx")], "no column 'ep_len'"),
        (lambda file: file["pixels"].resize(7, 0), "'pixels' has 7 rows"),
        (lambda file: file["action"].resize(10**12, 0), "rows|limit"),
        (lambda file: file.attrs.modify("vlwm_format", 99), "format 99"),
        (set_item("action", 5, np.nan), "'action' has NaN or inf in episode 0, at step 5"),
        (set_item("pos_agent", 5, np.inf), "'pos_agent' has NaN or inf in episode 0"),
        (set_item("ep_offset", 2, 1), "episode 2 overlaps"),
        (set_item("ep_len", 39, 10**6), "episode 39 runs past"),
    ],
)
def test_damaged_files_are_refused_with_the_cause(copy, damage, cause):
    with h5py.File(copy, "r+") as file:
        damage(file)
    with pytest.raises(VlwmError, match=cause):
        vlwm.open_dataset(copy)


@pytest.mark.parametrize("kept", [0.0, 0.5])
def test_truncated_files_are_refused(copy, kept):
    copy.write_bytes(copy.read_bytes()[: int(copy.stat().st_size * kept)])
    with pytest.raises(VlwmError, match=r"truncated|empty"):
        vlwm.open_dataset(copy)


@pytest.mark.parametrize(("cache_bytes", "draw"), [(0, False), (300_000, False), (10**9, False), (0, True)])
def test_cached_streamed_and_drawn_frames_agree(tworoom, cache_bytes, draw):
    corpus = Corpus([tworoom], 16, CPU, cache_bytes, draw)
    for rows in np.random.default_rng(0).integers(len(tworoom.actions), size=(3, 50)):
        gaps = corpus.frames(rows).int() - resize(tworoom.frames(rows), 16)
        assert gaps.abs().max() <= draw
    assert corpus.caches[0][0].cache.nbytes <= cache_bytes


@given(st.integers(2, 30), st.integers(1, 7), st.integers(0, 50))
def test_segments_stay_inside_their_episode(tworoom, frames, frameskip, update):
    corpus = Corpus([tworoom], 16, CPU, 0, False)
    segments = Segments(corpus, corpus.keys[::2], frames, frameskip)
    batch = segments.batch(segments.sample(update, 16, seed=0))
    episodes = tworoom.episode_of(batch.rows)
    assert (episodes == episodes[:, :1]).all()
    assert (episodes % 2 == 0).all()
    for rows, actions, real in zip(batch.rows, batch.actions, batch.real.numpy(), strict=True):
        assert real[:2].all()
        assert (np.diff(rows[real]) == frameskip).all()
        expected = tworoom.actions[rows[0] : rows[real][-1]]
        np.testing.assert_array_equal(actions[: len(expected)], expected)


def test_an_epoch_visits_each_segment_once(tworoom):
    corpus = Corpus([tworoom], 16, CPU, 0, False)
    segments = Segments(corpus, corpus.keys, 8, 5)
    starts = np.concatenate([segments.sample(u, 10, seed=0) for u in range(len(segments) // 10)])
    assert len(set(starts)) == len(starts) > len(segments) - 10


def test_replays_of_a_demonstration_share_a_split_across_files(reference_folder, tmp_path):
    options = {"demos": reference_folder / "pusht-demos.npz", "frames": "none", "workers": 1}
    usual = vlwm.open_dataset(vlwm.collect("pusht", tmp_path / "a.h5", episodes=380, **options))
    fast = vlwm.open_dataset(vlwm.collect("pusht", tmp_path / "b.h5", episodes=190, pace=2, seed=1, **options))
    split = make_split([usual, fast], DataConfig())
    trained = [set(d.sources[np.isin(episode_keys(d), split.train)]) for d in (usual, fast)]
    held_out = set(usual.sources[~np.isin(episode_keys(usual), split.train)])
    assert trained[0] == trained[1]
    assert 10 <= len(held_out) <= 28
    assert not held_out & trained[0]


@given(st.integers(2, 40), st.sampled_from([8, 61, 150]), st.sampled_from([1, 4, 256]), st.integers(0, 9))
def test_frames_out_of_large_blosc_chunks_match_hdf5s_own(tmp_path_factory, per_chunk, side, levels, level):
    rng, path = np.random.default_rng(side), tmp_path_factory.mktemp("blosc") / "a.h5"
    frames = rng.integers(levels, size=(45, side, side, 3), dtype=np.uint8)
    with h5py.File(path, "w") as file:
        file.create_dataset("pixels", data=frames, chunks=(per_chunk, side, side, 3), **hdf5plugin.Blosc("lz4", level))
    with h5py.File(path) as file:
        stored = Hdf5Frames(file["pixels"], path)
        assert stored.blosc
        for rows in (np.arange(45), np.unique(rng.integers(45, size=9)), np.array([per_chunk - 1])):
            np.testing.assert_array_equal(stored.read(rows), frames[rows])


def test_a_damaged_chunk_is_named(reference_files, tmp_path):
    path = shutil.copy(reference_files / "tworoom.h5", tmp_path / "a.h5")
    with h5py.File(path, "r+") as file:
        chunk = file["pixels"].id.read_direct_chunk((100, 0, 0, 0))[1]
        file["pixels"].id.write_direct_chunk((100, 0, 0, 0), chunk[:16] + b"\xff" * (len(chunk) - 16))
    with pytest.raises(VlwmError, match=r"'pixels', frame 100 of episode 0 is damaged.*likewise 1"):
        _ = vlwm.open_dataset(path)[1].frames

"""Drift, probes, the decoder, and the frozen backbone."""

import shutil

import numpy as np
import pytest
import torch
from transformers import ResNetConfig, ResNetModel, ViTConfig, ViTModel

import vlwm
from vlwm import VlwmError, checkpoint
from vlwm.data.dataset import Dataset
from vlwm.evaluation.trials import eligible_episodes
from vlwm.model.encoders import backbone
from vlwm.runs import records
from vlwm.runs.run import Run
from vlwm.runtime.files import read_rows


def test_drift_is_the_scaled_error_of_the_public_predict(run_folder, model, tworoom, tmp_path):
    curves = vlwm.drift(run_folder, stretches=10_000, steps=90, out=tmp_path)
    episodes = [tworoom[i] for i in eligible_episodes(tworoom, model.provenance, "test").tolist()]
    windows = [(e, t) for e in episodes for t in range(len(e.actions) - 89)]
    truth = model.encode(np.stack([e.frames[t : t + 91 : 5] for e, t in windows]))
    predicted = model.predict(truth[:, :1], np.stack([e.actions[t : t + 90] for e, t in windows]))
    assert [curve.chunk for curve in curves] == [0, 1, 2, 3, 4, 5]
    assert curves[0].steps.tolist() == list(range(5, 91, 5))
    for curve, guess in ((curves[0], truth[:, :1]), (curves[5], predicted)):
        expected = (guess - truth[:, 1:]).square().mean(-1) / truth.flatten(0, 1).var(0).mean()
        np.testing.assert_allclose(curve.errors, expected, rtol=1e-2, atol=1e-4)
    assert not np.allclose(curves[1].errors, curves[5].errors)
    vlwm.drift(run_folder, stretches=3, out=tmp_path)
    assert [len(row["errors"]) for row in read_rows(tmp_path / records.DRIFT)] == [3] * 6


def test_a_good_model_drifts_far_less_than_nothing_changes():
    baseline, *jumps = vlwm.drift("tworoom", stretches=20)
    assert all(curve.errors[:, -1].mean() < baseline.errors[:, -1].mean() / 5 for curve in jumps)


def test_probes_read_what_is_in_the_frames_and_not_noise(run_folder, tworoom, tmp_path):
    columns = {"place": [tworoom.simulated.states[e.rows] for e in tworoom]}
    columns["noise"] = [np.random.default_rng(i).normal(size=len(e.rows)) for i, e in enumerate(tworoom)]
    data = columns | {"frames": [e.frames for e in tworoom], "actions": [e.actions for e in tworoom]}
    place, noise = vlwm.probe(run_folder, data, columns=["place", "noise"], out=tmp_path)
    assert place.mse < 0.05 and place.pearson_r > 0.97
    assert noise.mse > 0.8 and abs(noise.pearson_r) < 0.2
    saved = read_rows(tmp_path / records.PROBES)[0]
    assert np.average(saved["errors"], weights=saved["counts"]) == pytest.approx(place.mse, rel=1e-3)


def test_the_decoder_learns_from_other_episodes_and_draws_the_dot(run_folder, model, tworoom, tmp_path, monkeypatch):
    reads, frames = [], Dataset.frames
    monkeypatch.setattr(Dataset, "frames", lambda self, rows, size=None: reads.append(rows) or frames(self, rows, size))
    options = {"decoder_steps": 300, "decoder_size": 16, "out": tmp_path}
    imagined = vlwm.imagine(run_folder, **options)
    test = eligible_episodes(tworoom, model.provenance, "test")
    assert np.isin(tworoom.episode_of(imagined.rows), test).all()
    assert not np.isin(tworoom.episode_of(max(reads, key=len)), test).any()

    def dots(pictures):
        redness = (pictures[..., 0].astype(int) - pictures[..., 1]).reshape(-1, 16 * 16)
        return np.stack(np.divmod(redness.argmax(1), 16), 1)

    assert np.abs(dots(imagined.reconstructed) - dots(imagined.truth)).mean() < 0.7
    latents = model.encode(tworoom.frames(imagined.rows[0]))
    np.testing.assert_allclose(vlwm.load_decoder(tmp_path).decode(latents), imagined.reconstructed[0], atol=1)
    nearest = np.unravel_index(np.nanargmin(imagined.cost_maps[0]), imagined.cost_maps[0].shape)
    np.testing.assert_allclose(nearest[::-1], imagined.map_goal, atol=1)
    np.testing.assert_array_equal(Run(tmp_path).imagined().predicted, vlwm.imagine(run_folder, **options).predicted)
    with pytest.raises(VlwmError, match="different decoder"):
        vlwm.imagine("tworoom", tworoom, **options)


BACKBONES = {
    "vit": lambda: ViTModel(
        ViTConfig(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16, patch_size=6),
        add_pooling_layer=False,
    ),
    "convnet": lambda: ResNetModel(ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1])),
}


@pytest.mark.parametrize("kind", BACKBONES)
def test_a_backbone_sees_each_frame_once_and_stays_frozen(kind, tworoom, tmp_path, monkeypatch):
    BACKBONES[kind]().save_pretrained(tmp_path / "net")
    settings = {"backbone": str(tmp_path / "net"), "device": "cpu", "precision": "float32"}
    counts, features = [], backbone.BackboneEncoder.features

    def counted(self, frames):
        if stop_after is not None and sum(counts) > stop_after:
            raise KeyboardInterrupt
        counts.append(len(frames) * bool(frames.any()))  # a new encoder tries a blank frame, for its size
        return features(self, frames)

    monkeypatch.setattr(backbone.BackboneEncoder, "features", counted)
    counted_in_training = []  # the checks that follow it encode some frames again
    monkeypatch.setattr("vlwm.training.run.calibrate", lambda *_: counted_in_training.append(sum(counts)))
    stop_after = 1500
    with pytest.raises(KeyboardInterrupt):
        vlwm.train(tworoom, tmp_path / "broken", "smoke", **settings)
    with (tmp_path / "broken" / records.FEATURES).open("ab") as file:
        file.write(b"half a pass")
    stop_after = None
    resumed = vlwm.train(tworoom, tmp_path / "broken", "smoke", **settings)
    test = eligible_episodes(tworoom, resumed.provenance, "test")
    assert counted_in_training == [len(tworoom.actions) - tworoom.lengths[test].sum()]
    assert checkpoint.fingerprint(vlwm.train(tworoom, tmp_path / "run", "smoke", **settings)) == checkpoint.fingerprint(
        resumed
    )
    assert np.isfinite(vlwm.Agent(resumed).plan(*tworoom[0].frames[[0, 20]])).all()
    assert resumed.encode(tworoom[0].frames).std(0).min() > 0.01

    torch.manual_seed(5)
    shutil.rmtree(tmp_path / "net")
    BACKBONES[kind]().save_pretrained(tmp_path / "net")
    backbone._network.cache_clear(), backbone._checksum.cache_clear()
    with pytest.raises(VlwmError, match="no longer has the weights"):
        vlwm.load(tmp_path / "run")

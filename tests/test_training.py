import numpy as np
import pytest
import torch

import vlwm
from vlwm import VlwmError, checkpoint
from vlwm.data.corpus import Corpus
from vlwm.data.split import episode_keys
from vlwm.evaluation.trials import eligible_episodes
from vlwm.runtime.files import exclusive, read_rows
from vlwm.training import loop
from vlwm.training.dynamics import DynamicsStage
from vlwm.training.optimiser import Optimiser


def train(data, folder, **settings):
    return vlwm.train(data, folder, "smoke", device="cpu", **settings)


@pytest.mark.parametrize(
    ("settings", "stop_at"),
    [
        ({"encoder": "conv", "dropout": 0.1, "projector_dim": 8, "target": "ema"}, 9),
        ({"encoder": "conv", "method": "lewm"}, 9),
        ({"encoder": "keypoints", "perception_steps": 12}, 4),
        ({"encoder": "keypoints", "perception_steps": 12}, 9),
        ({"encoder": "parts"}, 9),
        ({"encoder": "parts", "width": 64, "mlp_dim": 64}, 70),
        ({"encoder": "parts"}, 81),
        ({"encoder": "parts"}, 90),
    ],
)
def test_a_resumed_run_equals_an_unbroken_one(tworoom, tmp_path, monkeypatch, settings, stop_at):
    unbroken = train(tworoom, tmp_path / "unbroken", **settings)
    step, updates = Optimiser.step, []

    def interrupted_step(self, rate):
        updates.append(rate)
        if len(updates) == stop_at:
            raise KeyboardInterrupt
        step(self, rate)

    monkeypatch.setattr(loop, "SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(Optimiser, "step", interrupted_step)
    with pytest.raises(KeyboardInterrupt):
        train(tworoom, tmp_path / "broken", **settings)
    resumed = train(tworoom, tmp_path / "broken", **settings)
    metrics = read_rows(tmp_path / "unbroken/metrics.jsonl")
    assert checkpoint.fingerprint(resumed) == checkpoint.fingerprint(unbroken)
    assert read_rows(tmp_path / "broken/metrics.jsonl") == metrics
    assert len(updates) == 1 + sum({row["stage"]: row["update"] for row in metrics}.values())


@pytest.mark.parametrize("encoder", ["conv", "keypoints", "parts"])
def test_no_test_episode_or_state_reaches_training(tworoom_file, tmp_path, monkeypatch, encoder):
    data, read, frames = vlwm.open_dataset(tworoom_file), set(), Corpus.frames

    def watched(self, rows, camera=0):
        read.update(data.episode_of(rows).ravel())
        return frames(self, rows, camera)

    monkeypatch.setattr(Corpus, "frames", watched)
    model = train(data, tmp_path / "clean", encoder=encoder)
    test = eligible_episodes(data, model.provenance, "test")
    assert 2 <= len(test) <= 8
    assert len(read) > 30
    assert not read & set(test)
    for episode in test:
        data.actions[data[episode].rows] = 1e3
    for episode in data:
        data.simulated.states[episode.rows[1:]] = np.nan  # the first state only names the episode
    assert checkpoint.fingerprint(train(data, tmp_path / "spoiled", encoder=encoder)) == checkpoint.fingerprint(model)


def test_each_objective_option_changes_what_is_learned(tworoom, tmp_path):
    options = [
        {},
        {"curriculum": False},
        {"sigreg_start": 0.5},
        {"horizons": "sampled"},
        {"target": "ema"},
        {"target": "stop-gradient"},
    ]
    models = [train(tworoom, tmp_path / str(i), encoder="conv", **option) for i, option in enumerate(options)]
    assert len(set(map(checkpoint.fingerprint, models))) == len(options)


def test_joint_training_learns_the_dynamics(tworoom, tmp_path):
    settings = {"encoder": "conv", "image_size": 32, "steps": 200, "batch_size": 64, "learning_rate": 3e-3}
    vlwm.train(tworoom, tmp_path, "cpu", guide_ratio=0.0, **settings)
    last = [row for row in read_rows(tmp_path / "metrics.jsonl") if row["stage"] == "dynamics"][-1]
    assert last["validation_error"][0] < 0.3
    assert last["effective_rank"] > 1.5


def test_parts_latents_hold_the_position_without_labels(model, tworoom):
    rows = np.arange(0, len(tworoom.actions), 7)
    latents = np.c_[model.encode(tworoom.frames(rows)), np.ones(len(rows))]
    positions = tworoom.simulated.states[rows]
    assert (latents @ np.linalg.lstsq(latents, positions)[0] - positions).std() < 4


def test_without_hold_out_every_episode_is_trained_on(tworoom, tmp_path):
    model = train(tworoom, tmp_path, hold_out=False)
    assert np.isin(episode_keys(tworoom), model.provenance.train_keys).all()
    with pytest.raises(VlwmError, match="no test episodes"):
        vlwm.evaluate(tmp_path)


def test_changed_settings_or_data_do_not_resume(tworoom, run_folder, tmp_path):
    with pytest.raises(VlwmError, match="steps was 20, is now 21"):
        train(tworoom, run_folder, steps=21)
    other = vlwm.collect("tworoom", tmp_path / "b.h5", episodes=10, seed=1, image_size=16, workers=1)
    with pytest.raises(VlwmError, match="data was"):
        train(other, run_folder)


def test_two_writers_cannot_share_a_run(tworoom, tmp_path):
    with exclusive(tmp_path), pytest.raises(VlwmError, match="Another process"):
        train(tworoom, tmp_path)


def test_a_loss_that_is_not_finite_stops_training(tworoom, tmp_path, monkeypatch):
    losses = DynamicsStage.losses
    monkeypatch.setattr(DynamicsStage, "losses", lambda self, u: {"loss": losses(self, u)["loss"] * torch.nan})
    with pytest.raises(VlwmError, match="not finite"):
        train(tworoom, tmp_path)
    assert not (tmp_path / "model").exists()


def test_a_collapsed_encoder_stops_training(tworoom_file, tmp_path):
    data = vlwm.open_dataset(tworoom_file)
    data.stored.read = lambda rows: np.zeros((len(rows), 32, 32, 3), np.uint8)
    with pytest.raises(VlwmError, match="collapsed"):
        train(data, tmp_path / "conv", encoder="conv", steps=500)
    with pytest.raises(VlwmError, match="Nothing moves"):
        train(data, tmp_path / "parts", encoder="parts")


@pytest.mark.parametrize("method", ["vlwm", "lewm"])
def test_paper_preset_takes_steps_on_the_reference_file(reference_files, tmp_path, method):
    data = reference_files / "tworoom.h5"
    model = vlwm.train(data, tmp_path, "paper", method=method, steps=2, batch_size=2)
    rows = read_rows(tmp_path / "metrics.jsonl")
    assert [row["update"] for row in rows] == [1, 2]
    assert all(row["gradient_norm"] > 0 for row in rows)
    assert model.encode(vlwm.open_dataset(data)[0].frames[:2]).shape == (2, 192)

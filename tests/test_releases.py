"""Files that earlier releases wrote, by `fixtures/write_release.py`."""

import numpy as np
import pytest
from samples import unpack

import vlwm
from vlwm import checkpoint
from vlwm.runs.run import Run

CONV, PARTS = {"encoder": "conv", "target": "ema"}, {}  # parts was the default, and need not be named to resume


@pytest.mark.parametrize(
    ("release", "suffix", "settings"), [("0.1.0", "", CONV), ("0.2.0", "", CONV), ("0.2.0", "-parts", PARTS)]
)
def test_datasets_and_runs_open_whole_and_resume(tmp_path, release, suffix, settings):
    folder = unpack(f"release-{release}.tar.xz", tmp_path)
    finished, expected = folder / f"finished{suffix}", np.load(folder / f"expected{suffix}.npz")
    data = vlwm.collect("tworoom", folder / "data.h5", episodes=12, image_size=16, frames="block")
    episode, model, before = vlwm.open_dataset(data)[0], vlwm.load(finished), Run(finished).outcomes()
    np.testing.assert_allclose(episode.frames, expected["frames"], atol=1)
    np.testing.assert_array_equal(episode.actions, expected["actions"])
    latents = model.encode(expected["frames"][:4])
    np.testing.assert_allclose(latents, expected["latents"], atol=1e-5)
    np.testing.assert_allclose(
        model.predict(latents[None, :1], episode.actions[None, :10]), expected["predicted"], atol=1e-5
    )
    again = vlwm.evaluate(finished, offsets=[25], trials=4, controls=False)
    assert [(o.model, o.trial) for o in again] == [(o.model, o.trial) for o in before]
    assert Run(finished).outcomes()[:4] == before
    assert "data:image/webp" in vlwm.write_report(finished).read_text()
    resumed = vlwm.train(
        data, folder / f"interrupted{suffix}", "smoke", steps=6, device="cpu", precision="float32", **settings
    )
    np.testing.assert_allclose(resumed.encode(expected["frames"][:4]), expected["latents"], atol=1e-3)
    assert np.isin(model.provenance.train_keys, resumed.provenance.train_keys).all()
    assert checkpoint.fingerprint(vlwm.load(vlwm.save(model, tmp_path / "copy"))) == before[0].model


def test_a_study_opens_and_goes_on(tmp_path):
    study = unpack("release-0.2.0.tar.xz", tmp_path) / "study"
    assert "Drift, TwoRoom" in vlwm.write_report(study).read_text()
    weights = (study / "tworoom/vlwm-0/model/weights.safetensors").read_bytes()
    page = vlwm.reproduce(study, "smoke", parts=["drift", "table3"], tasks=["tworoom"], workers=1, channels=1)
    assert "Table 3" in page.read_text()
    assert (study / "tworoom/vlwm-0/model/weights.safetensors").read_bytes() == weights

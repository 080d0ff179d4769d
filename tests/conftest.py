import os
import signal
import tarfile
from pathlib import Path

import pytest
import torch
from hypothesis import settings

import vlwm
from vlwm.config import presets
from vlwm.model.world_model import WorldModel

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")
# A background job inherits an ignored SIGINT, and would hand that on to the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def reference_folder():
    """Holds `swm-files.tar.xz`, recorded by stable-worldmodel, and `pusht-demos.npz`."""
    if "VLWM_REFERENCE_DATA" not in os.environ:
        pytest.skip("VLWM_REFERENCE_DATA is not set")
    return Path(os.environ["VLWM_REFERENCE_DATA"])


@pytest.fixture(scope="session")
def reference_files(reference_folder, tmp_path_factory):
    """Folder with `tworoom.h5`, `pusht.h5`, `cube.h5` and `cube_224.h5`."""
    folder = tmp_path_factory.mktemp("reference")
    with tarfile.open(reference_folder / "swm-files.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="session")
def tworoom_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "tworoom.h5"
    return vlwm.collect("tworoom", path, episodes=40, image_size=32, workers=1)


@pytest.fixture(scope="session")
def tworoom(tworoom_file):
    return vlwm.open_dataset(tworoom_file)


@pytest.fixture(scope="session")
def run_folder(tworoom_file, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "smoke"
    vlwm.train(tworoom_file, folder, "smoke", device="cpu")
    return folder


@pytest.fixture(scope="session")
def model(run_folder):
    return vlwm.load(run_folder)


@pytest.fixture(scope="session", autouse=True)
def own_cache_folder(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def seeded_torch():
    torch.manual_seed(0)


def untrained(action_dim=2, **settings):
    """A small model with every weight random, so that no zero initialisation hides a path."""
    model = WorldModel(presets.smoke().updated(**{"encoder": "conv", "history": 3, **settings}), action_dim)
    for parameter in model.predictor.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    return model.eval().requires_grad_(False)

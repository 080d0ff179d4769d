import os
import tarfile
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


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

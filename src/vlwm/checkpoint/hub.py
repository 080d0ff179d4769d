"""The Hugging Face hub."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from vlwm.checkpoint import lewm, native
from vlwm.data.columns import first_line
from vlwm.errors import VlwmError, optional_import


def is_id(name: str) -> bool:
    """A mistyped path in a folder that exists is not sent to the hub, where a stranger may own that name."""
    return bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name)) and not Path(name).parent.exists()


def download(repository: str, if_missing: str) -> Path:
    """The cached folder of a vlwm or a LeWM model. No other file of the repository is fetched."""
    with client(f"{if_missing} As a hub id") as hub:
        for description, weights in ((native.DESCRIPTION, native.WEIGHTS), (lewm.CONFIG, lewm.WEIGHTS)):
            folder = None
            try:
                folder = Path(hub.hf_hub_download(repository, description)).parent
                hub.hf_hub_download(repository, weights, revision=folder.name)  # the same commit
                return folder
            except hub.errors.EntryNotFoundError as error:
                failure = error
        unreachable = isinstance(failure, hub.errors.LocalEntryNotFoundError)
        if folder and unreachable and lewm.is_checkpoint(folder):
            return folder
        if unreachable:
            raise failure
        files = hub.model_info(repository, revision=folder.name).siblings if folder else None
        if folder and (last := lewm.final_weights(file.rfilename for file in files or ())):
            return Path(hub.hf_hub_download(repository, last, revision=folder.name)).parent
        raise VlwmError(f"the repository has neither {native.WEIGHTS} nor {lewm.WEIGHTS}.")


def upload(folder: Path, repository: str, public: bool, overwrite: bool) -> str:
    """As one commit. Returns the repository's address."""
    with client(f"Cannot upload to {repository}") as hub:
        api = hub.HfApi()
        address = api.create_repo(repository, private=not public, exist_ok=True)
        if not overwrite:
            for path in folder.iterdir():
                if api.file_exists(address.repo_id, path.name):
                    raise VlwmError(f"it already has {path.name}; add --overwrite to replace it.")
        if not public and not api.repo_info(address.repo_id).private:
            raise VlwmError("the repository is public; add --public to publish the model there.")
        files = [hub.CommitOperationAdd(path.name, path) for path in sorted(folder.iterdir())]
        api.create_commit(address.repo_id, files, commit_message="Add a vlwm model")
        return str(address)


@contextmanager
def client(context: str) -> Iterator[Any]:
    try:
        yield optional_import("huggingface_hub", "hub")
    except Exception as error:  # the client's errors share no class with those of its HTTP library
        raise VlwmError(f"{context}: {first_line(error)}") from None

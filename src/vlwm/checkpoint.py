"""Model folders: `model.json` and `weights.safetensors`. Loading runs no code."""

import hashlib
import os
from pathlib import Path

import safetensors.torch
import torch

from vlwm import records
from vlwm.config import RunConfig
from vlwm.devices import resolve_device
from vlwm.errors import VlwmError, require
from vlwm.files import read_json, replacing, write_json
from vlwm.model.world_model import Provenance, WorldModel

FORMAT = 1
DESCRIPTION = "model.json"
WEIGHTS = "weights.safetensors"
BUNDLED = Path(__file__).parent / "bundled"
_LARGE = 2048


def save(model: WorldModel, folder: Path, *, compact: bool = False) -> None:
    """With `compact`, large weight matrices are stored in float16, which about halves the file."""
    folder.mkdir(parents=True, exist_ok=True)
    tensors = {name: tensor.cpu().contiguous() for name, tensor in model.state_dict().items()}
    for name, parameter in model.named_parameters():
        if compact and parameter.numel() >= _LARGE:
            tensors[name] = tensors[name].half()
    tensors["split.train"] = torch.tensor(model.provenance.train_keys)
    tensors["split.validation"] = torch.tensor(model.provenance.validation_keys)
    with replacing(folder / WEIGHTS) as scratch:
        scratch.write_bytes(safetensors.torch.save(tensors))
    description = {"format": FORMAT, "task": model.provenance.task, "action_dim": model.action_dim}
    write_json(folder / DESCRIPTION, description | {"settings": model.config.flat()})


def locate(name: str | os.PathLike[str]) -> Path:
    """The model folder that a run folder, a model folder or a bundled model's name stands for."""
    path = Path(name)
    for folder in (path, path / records.MODEL):
        if (folder / DESCRIPTION).is_file():
            return folder
    require(not (path / records.CONFIG).exists(), f"{path} has not finished training; rerun its train command.")
    bundled = sorted(description.parent.name for description in BUNDLED.glob(f"*/{DESCRIPTION}"))
    require(
        str(name) in bundled,
        f"No model at {path}: give a run folder, a model folder or a bundled name ({', '.join(bundled)}).",
    )
    return BUNDLED / name


def load(name: str | os.PathLike[str], device: str = "cpu") -> WorldModel:
    """A trained model, in eval mode with its weights frozen."""
    folder = locate(name)
    description = read_json(folder / DESCRIPTION)
    try:
        require(
            description["format"] <= FORMAT,
            f"{folder} has model format {description['format']}; this vlwm reads up to {FORMAT}. Upgrade it.",
        )
        tensors = safetensors.torch.load_file(folder / WEIGHTS)
        provenance = Provenance(
            task=description["task"],
            train_keys=tensors.pop("split.train").numpy(),
            validation_keys=tensors.pop("split.validation").numpy(),
        )
        config = RunConfig().updated(**description["settings"])
        with torch.random.fork_rng([]):  # initialisation must not disturb the caller's random stream
            model = WorldModel(config, description["action_dim"], provenance)
        model.load_state_dict(tensors)
    except safetensors.SafetensorError as error:
        raise VlwmError(f"{folder / WEIGHTS} is truncated or not a safetensors file: {error}.") from None
    except (KeyError, TypeError, RuntimeError) as error:
        raise VlwmError(f"{folder}: {DESCRIPTION} and {WEIGHTS} do not make a model: {error!s:.200}") from None
    return model.to(resolve_device(device)).eval().requires_grad_(False)


def fingerprint(model: WorldModel) -> str:
    digest = hashlib.sha256()
    for tensor in model.state_dict().values():
        digest.update(tensor.cpu().contiguous().numpy().tobytes())
    return digest.hexdigest()[:8]

"""Our own model folders: `model.json` and `weights.safetensors`."""

import hashlib
from dataclasses import asdict
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from vlwm.checkpoint import migrations
from vlwm.config import RunConfig
from vlwm.errors import VlwmError, require
from vlwm.model.robot import Robot
from vlwm.model.world_model import Provenance, WorldModel
from vlwm.runtime.files import read_json, require_content, write_bytes, write_json

FORMAT = 3
DESCRIPTION = "model.json"
WEIGHTS = "weights.safetensors"
_LARGE = 2048


def save(model: WorldModel, folder: Path, *, compact: bool = False) -> None:
    """With `compact`, large weight matrices are stored in float16, which about halves the file."""
    folder.mkdir(parents=True, exist_ok=True)
    tensors = {name: tensor.cpu().contiguous() for name, tensor in model.state_dict().items()}
    for name, parameter in model.named_parameters():
        if compact and parameter.numel() >= _LARGE:
            tensors[name] = tensors[name].half()
    known = model.provenance
    arrays = {
        "split.train": known.train_keys,
        "split.validation": known.validation_keys,
        "split.test": known.test_keys,
        "scene": known.scene,
    }
    tensors |= {name: torch.tensor(array) for name, array in arrays.items() if array is not None}
    write_bytes(folder / WEIGHTS, safetensors.torch.save(tensors))
    description = {"format": FORMAT, "task": known.task, "look": known.look, "action_dim": model.action_dim}
    write_json(
        folder / DESCRIPTION,
        description | {"robot": asdict(model.robot), "split": known.episodes, "settings": model.config.flat()},
    )


def read(folder: Path) -> WorldModel:
    description = read_json(folder / DESCRIPTION)
    require_content(folder / WEIGHTS)
    try:
        require(
            description["format"] <= FORMAT,
            f"{folder} has model format {description['format']}; this vlwm reads up to {FORMAT}. Upgrade it.",
        )
        description, tensors = migrations.model(description, safetensors.torch.load_file(folder / WEIGHTS))
        provenance = Provenance(
            task=description["task"],
            look=description["look"],
            train_keys=tensors.pop("split.train").numpy(),
            validation_keys=tensors.pop("split.validation").numpy(),
            test_keys=tensors.pop("split.test").numpy(),
            episodes=description["split"],
            scene=tensors.pop("scene").numpy() if "scene" in tensors else None,
        )
        require(
            tensors["action_mean"].shape == (description["action_dim"],), f"{folder}: action_dim is not the weights'."
        )
        config = RunConfig().updated(**description["settings"])
        return build(config, tensors, provenance, Robot(**_frozen(description["robot"])))
    except safetensors.SafetensorError as error:
        raise VlwmError(f"{folder / WEIGHTS} is truncated or not a safetensors file: {error}.") from None
    except (KeyError, TypeError, RuntimeError) as error:
        problem = " ".join(str(error).split())
        raise VlwmError(f"{folder}: {DESCRIPTION} and {WEIGHTS} do not make a model: {problem:.200}") from None


def build(
    config: RunConfig, tensors: dict[str, Tensor], provenance: Provenance, robot: Robot | None = None
) -> WorldModel:
    with torch.random.fork_rng([]):  # initialisation must not disturb the caller's random stream
        model = WorldModel(config, len(tensors["action_mean"]), provenance, robot)
    model.load_state_dict(migrations.weights(tensors, model))
    for name, weight in model.named_parameters():
        require(weight.isfinite().all(), f"The model's {name} holds NaN or inf.")
    return model


def _frozen(value: Any) -> Any:
    """JSON's lists as tuples."""
    if isinstance(value, dict):
        return {name: _frozen(item) for name, item in value.items()}
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


def fingerprint(model: WorldModel) -> str:
    digest = hashlib.sha256()
    for tensor in migrations.as_fingerprinted(model.state_dict()):
        digest.update(tensor.cpu().contiguous().numpy().tobytes())
    return digest.hexdigest()[:8]

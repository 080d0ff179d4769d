"""LeWM's folders: `config.json` and a flat state dict, as `weights.pt` or one `weights_epoch_N.pt` an epoch.

The config names classes to import. Only its numbers are read, and the weights are unpickled as plain tensors.
"""

import math
import pickle
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vlwm.checkpoint.native import build
from vlwm.config import RunConfig
from vlwm.data.columns import DAMAGE
from vlwm.errors import VlwmError, require
from vlwm.model.encoders.vit import ViTEncoder
from vlwm.model.world_model import Provenance, WorldModel
from vlwm.runtime.files import read_json, require_content

CONFIG, WEIGHTS = "config.json", "weights.pt"
_USUAL_FRAMESKIP = 5
# Applied in order. The ViT's layers have one naming in the published files and another in transformers 5.
_RENAMINGS = (
    (r"^encoder\.embeddings\.cls_token", "encoder.class_token"),
    (r"^encoder\.embeddings\.position_embeddings", "encoder.positions"),
    (r"^encoder\.embeddings\.patch_embeddings\.projection", "encoder.patches"),
    (r"^encoder\.(encoder\.layer|layers)\.", "encoder.blocks."),
    (r"^encoder\.layernorm\.", "encoder.norm."),
    (r"\.attention\.attention\.([qkv])[a-z]+\.", r".attention.\1_proj."),
    (r"\.attention\.(output\.dense|o_proj)\.", ".attention.out."),
    (r"\.(intermediate\.dense|mlp\.fc1)\.", ".mlp.up."),
    (r"\.(output\.dense|mlp\.fc2)\.", ".mlp.down."),
    (r"\.layernorm_before\.", ".attention_norm."),
    (r"\.layernorm_after\.", ".mlp_norm."),
    (r"^projector\.", "encoder.projector."),
    (r"^pred_proj\.", "predictor.head."),
    (r"^predictor\.pos_embedding", "predictor.positions"),
    (r"^predictor\.transformer\.layers\.", "predictor.blocks."),
    (r"^predictor\.transformer\.norm", "predictor.norm"),
    (r"\.attn\.norm\.", ".parts.attention_norm."),
    (r"\.attn\.to_qkv\.", ".parts.attention.qkv."),
    (r"\.attn\.to_out\.0\.", ".parts.attention.out."),
    (r"\.mlp\.net\.0\.", ".parts.mlp_norm."),
    (r"\.mlp\.net\.1\.", ".parts.mlp.up."),
    (r"\.mlp\.net\.4\.", ".parts.mlp.down."),
    (r"\.adaLN_modulation\.1\.", ".modulation."),
    (r"^action_encoder\.patch_embed\.", "predictor.action_in.0."),
    (r"^action_encoder\.embed\.0\.", "predictor.action_in.1."),
    (r"^action_encoder\.embed\.2\.", "predictor.action_in.3."),
)


def final_weights(names: Iterable[str]) -> str | None:
    """Among a folder's files: the published weights, or else those of the last epoch."""
    matches = filter(None, (re.fullmatch(r"weights(?:_epoch_([0-9]+))?\.pt", name) for name in names))
    return max(((float(match[1] or math.inf), match[0]) for match in matches), default=(0, None))[1]


def _weights_file(path: Path) -> Path | None:
    if path.suffix == ".pt" and path.is_file():
        return path
    name = final_weights(file.name for file in path.glob("weights*.pt"))
    return path / name if name else None


def is_checkpoint(path: Path) -> bool:
    """A folder, or one of its files of weights."""
    return _weights_file(path) is not None


def read(path: Path, actions: np.ndarray | None) -> WorldModel:
    """`actions` (N, A) give the scale, the bounds and, by their size, the frame skip."""
    weights = _weights_file(path) or path / WEIGHTS
    folder = weights.parent
    description, saved = read_json(folder / CONFIG), _tensors(weights)
    try:
        tensors = _renamed(saved)
        block = tensors["predictor.action_in.0.weight"].shape[1]
        size = max(1, block // _USUAL_FRAMESKIP) if actions is None else actions.shape[1]
        require(
            block % size == 0, f"{folder} takes action blocks of {block} numbers, which actions of {size} do not make."
        )
        for name in ("mean", "std", "low", "high"):
            tensors[f"action_{name}"] = torch.full((size,), torch.nan)
        model = build(_config(folder, description, tensors, block // size), tensors, Provenance())
    except (KeyError, TypeError, IndexError, RuntimeError) as error:
        problem = " ".join(str(error).split())
        raise VlwmError(f"{folder}: {CONFIG} and {weights.name} do not make a LeWM model: {problem:.200}") from None
    if actions is not None:
        model.fit_actions(actions)
    return model


def _tensors(path: Path) -> dict[str, Tensor]:
    require_content(path)
    try:
        saved = torch.load(path, "cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise VlwmError(
            f"{path} holds more than tensors, or is damaged; loading it could run code, so it is refused."
        ) from None
    except DAMAGE:
        raise VlwmError(f"{path} is truncated or damaged.") from None
    flat = isinstance(saved, dict) and all(isinstance(tensor, Tensor) for tensor in saved.values())
    require(flat, f"{path} is not a flat state dict; save model.state_dict() alone.")
    return saved


def _renamed(saved: dict[str, Tensor]) -> dict[str, Tensor]:
    tensors = {}
    for name, tensor in saved.items():
        for pattern, replacement in _RENAMINGS:
            name = re.sub(pattern, replacement, name)
        tensors[name] = tensor
    for name in [name for name in tensors if ".q_proj." in name]:
        parts = [tensors.pop(name.replace(".q_proj.", f".{letter}_proj.")) for letter in "qkv"]
        tensors[name.replace(".q_proj.", ".qkv.")] = torch.cat(parts)
    tensors["predictor.positions"] = tensors["predictor.positions"][0]
    tensors["predictor.action_in.0.weight"] = tensors["predictor.action_in.0.weight"][..., 0]  # a 1 × 1 convolution
    return tensors


def _config(folder: Path, description: dict[str, Any], tensors: dict[str, Tensor], frameskip: int) -> RunConfig:
    predictor, (width, _, patch, _) = description["predictor"], tensors["encoder.patches.weight"].shape
    require(
        (width, patch) == (ViTEncoder.WIDTH, ViTEncoder.PATCH),
        f"{folder} has a ViT of width {width} with {patch} px patches; vlwm reads ViT-Tiny with 14 px patches.",
    )
    history, latent_dim = tensors["predictor.positions"].shape
    return RunConfig().updated(
        method="lewm",
        image_size=patch * math.isqrt(tensors["encoder.positions"].shape[1] - 1),
        latent_dim=latent_dim,
        width=latent_dim,
        frameskip=frameskip,
        history=history,
        segment_frames=history + 1,
        depth=predictor["depth"],
        heads=predictor["heads"],
        head_dim=predictor.get("dim_head", 64),
        mlp_dim=predictor["mlp_dim"],
        projector_dim=len(tensors["predictor.head.net.0.weight"]),
    )

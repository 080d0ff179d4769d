"""Any pretrained vision network as the encoder (section 3.2): it stays frozen, and a small head learns."""

import inspect
import math
import zlib
from functools import cache
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vlwm.config import ModelConfig
from vlwm.errors import VlwmError, optional_import, require
from vlwm.model.encoders.base import IMAGENET, Encoder, Statistics
from vlwm.runtime.devices import resolve_dtype
from vlwm.runtime.files import read_json

_GRID, _HIDDEN = 4, 256


class BackboneEncoder(Encoder, name="backbone"):
    """The network's weights are not saved with the model. A checksum of them is."""

    own_settings = frozenset({"backbone"})
    feature_mean: Tensor
    feature_std: Tensor
    checksum: Tensor

    def __init__(self, config: ModelConfig) -> None:
        network = _network(config.backbone, torch.device("cpu"))
        super().__init__(config, statistics(config.backbone))
        for name in ("pixel_scale", "pixel_shift"):  # saved, since the checksum does not cover the backbone's settings
            self.register_buffer(name, self.get_buffer(name))
        self.name = config.backbone
        self.precision: torch.dtype | None = None
        """That in which the network runs; by default the quickest that the device has."""
        try:
            self.patch = multiple = getattr(network.config, "patch_size", 1)
            if hasattr(network.config, "window_size") and len(depths := getattr(network.config, "depths", ())) > 1:
                multiple *= network.config.window_size * 2 ** (len(depths) - 1)  # Swin's last stage fills a window
            self.side = -(-config.image_size // multiple) * multiple
            width = self.features(torch.zeros(1, self.size, self.size, 3, dtype=torch.uint8)).shape[1]
        except (ValueError, TypeError, RuntimeError, AttributeError) as error:
            raise VlwmError(
                f"The backbone {self.name!r} gives no feature map at {self.size} px ({error!s:.200}). "
                "Try its own --image-size, or choose a ViT, a Swin or a convnet."
            ) from None
        self.head = nn.Sequential(
            nn.Linear(width, _HIDDEN), nn.LayerNorm(_HIDDEN), nn.GELU(), nn.Linear(_HIDDEN, config.latent_dim)
        )
        self.register_buffer("feature_mean", torch.zeros(width))
        self.register_buffer("feature_std", torch.ones(width))
        self.register_buffer("checksum", torch.tensor(_checksum(self.name)))
        self.register_load_state_dict_post_hook(_require_same_weights)

    def forward(self, inputs: Tensor) -> Tensor:
        """Latents of uint8 frames, or of their cached `features`."""
        features = self.features(inputs) if inputs.dtype == torch.uint8 else inputs
        return self.head((features - self.feature_mean) / self.feature_std)

    def calibrate(self, inputs: Tensor) -> None:
        """Most of a feature is the unchanging scene, which would drown what moves."""
        std, mean = torch.std_mean(inputs, 0)
        self.feature_mean.copy_(mean)
        self.feature_std.copy_((std + 0.1 * std.mean()).clamp(min=1e-6))

    def narrow(self, dtype: torch.dtype) -> None:
        self.precision = dtype

    @torch.no_grad()
    def features(self, frames: Tensor) -> Tensor:
        """(N, F): the last layer's feature map, averaged to a coarse grid, which keeps where things are."""
        network, pixels = _network(self.name, frames.device), self.normalised(frames)
        if pixels.shape[-1] != self.side:
            pixels = F.interpolate(pixels, self.side, mode="bilinear")
        dtype = self.precision or resolve_dtype("auto", frames.device)
        with torch.autocast(frames.device.type, torch.bfloat16, enabled=dtype == torch.bfloat16):
            maps = _last_layer(network, pixels, self.patch).float()
        if maps.ndim == 3:  # tokens, of which the patches come last
            rows = min(self.side // self.patch, math.isqrt(maps.shape[1]))
            require(rows == self.side // self.patch or rows**2 == maps.shape[1], "its tokens do not make a grid")
            maps = maps[:, -(rows**2) :].mT.unflatten(2, (rows, rows))
        # Adaptive pooling, written out: Apple's GPU has it only for sizes that divide.
        for axis in (2, 3):
            size, cells = maps.shape[axis], min(_GRID, maps.shape[axis])
            spans = [(i * size // cells, -(-(i + 1) * size // cells)) for i in range(cells)]
            maps = torch.stack([maps.narrow(axis, first, end - first).mean(axis) for first, end in spans], axis)
        return maps.flatten(1)


def _last_layer(network: Any, pixels: Tensor, patch: int) -> Tensor:
    accepted, count, rows = inspect.signature(network.forward).parameters, len(pixels), pixels.shape[-1] // patch
    if "spatial_shapes" in accepted:  # SigLIP 2 takes a picture already cut into patches
        patches = pixels.reshape(count, 3, rows, patch, rows, patch).permute(0, 2, 4, 3, 5, 1).flatten(3).flatten(1, 2)
        present = torch.ones(count, rows**2, dtype=torch.int32, device=pixels.device)
        return network(patches, present, torch.full((count, 2), rows)).last_hidden_state
    options: dict[str, Any] = dict.fromkeys(accepted.keys() & {"interpolate_pos_encoding"}, True)
    if "noise" in accepted:  # ViT-MAE sorts its patches by this, which is otherwise random
        options["noise"] = torch.arange(rows**2, dtype=torch.float32, device=pixels.device).expand(count, -1)
    return network(pixel_values=pixels, **options).last_hidden_state


@cache
def _network(name: str, device: torch.device) -> Any:
    transformers = optional_import("transformers", "backbone")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        with torch.random.fork_rng([]), torch.inference_mode(False):
            network = transformers.AutoModel.from_pretrained(
                name, use_safetensors=True, trust_remote_code=False, dtype=torch.float32
            )
            network = getattr(network, "vision_model", network).to(device).eval().requires_grad_(False)
    except (OSError, ValueError, ImportError) as error:
        raise VlwmError(f"Cannot load the backbone {name!r}: {str(error).strip().splitlines()[0]}") from None
    is_vision = next(iter(inspect.signature(network.forward).parameters), None) == "pixel_values"
    require(is_vision, f"The backbone {name!r} is not a vision model.")
    if hasattr(network.config, "mask_ratio"):
        network.config.mask_ratio = 0.0  # ViT-MAE would hide most patches, as in its own training
    return network


def settings_file(name: str, file: str) -> dict[str, Any]:
    find = optional_import("transformers.utils", "backbone").cached_file
    _network(name, torch.device("cpu"))  # so that a backbone that is not there is reported as such
    path = find(name, file, _raise_exceptions_for_missing_entries=False)
    return read_json(Path(path)) if path else {}


def statistics(name: str) -> Statistics:
    """From where transformers looks, in its order. Its image processors themselves would need torchvision."""
    nested = settings_file(name, "processor_config.json").get("image_processor")
    settings = nested or settings_file(name, "preprocessor_config.json")
    if settings.get("do_normalize") is False:
        return (0.0,) * 3, (1.0,) * 3
    mean, std = settings.get("image_mean", IMAGENET[0]), settings.get("image_std", IMAGENET[1])
    return torch.tensor(mean).expand(3).tolist(), torch.tensor(std).expand(3).tolist()


@cache
def _checksum(name: str) -> int:
    """Independent of the weights' names and order, which change between releases of transformers."""
    weights = _network(name, torch.device("cpu")).named_parameters()
    # A pooler that the checkpoint lacks is filled in at random, and is never used here.
    return sum(zlib.crc32(weight.numpy().tobytes()) for key, weight in weights if not key.startswith("pooler"))


def _require_same_weights(encoder: BackboneEncoder, _: Any) -> None:
    require(
        encoder.checksum == _checksum(encoder.name),
        f"The backbone {encoder.name!r} no longer has the weights that this model was trained on.",
    )

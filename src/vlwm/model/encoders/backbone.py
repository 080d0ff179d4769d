"""Any pretrained vision network as the encoder (section 3.2): it stays frozen, and a small head learns."""

import inspect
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
        super().__init__(config, _statistics(config.backbone))
        self.name = config.backbone
        self.precision: torch.dtype | None = None
        """That in which the network runs; by default the quickest that the device has."""
        self.patch = getattr(network.config, "patch_size", 1)
        self.side = -(-config.image_size // self.patch) * self.patch
        width = self.features(torch.zeros(1, config.image_size, config.image_size, 3, dtype=torch.uint8)).shape[1]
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
        any_size = dict.fromkeys(
            inspect.signature(network.forward).parameters.keys() & {"interpolate_pos_encoding"}, True
        )
        dtype = self.precision or resolve_dtype("auto", frames.device)
        with torch.autocast(frames.device.type, torch.bfloat16, enabled=dtype == torch.bfloat16):
            maps = network(pixel_values=pixels, **any_size).last_hidden_state.float()
        if maps.ndim == 3:  # tokens, of which the patches come last
            rows = self.side // self.patch
            require(maps.shape[1] >= rows**2, f"{self.name} gives no token for each patch; choose a ViT or a convnet.")
            maps = maps[:, -(rows**2) :].mT.unflatten(2, (rows, rows))
        return F.adaptive_avg_pool2d(maps, min(_GRID, maps.shape[-1])).flatten(1)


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
    require(network.main_input_name == "pixel_values", f"The backbone {name!r} is not a vision model.")
    return network


def _statistics(name: str) -> Statistics:
    find = optional_import("transformers.utils", "backbone").cached_file
    path = find(name, "preprocessor_config.json", _raise_exceptions_for_missing_entries=False)
    settings = read_json(Path(path)) if path else {}
    return settings.get("image_mean", IMAGENET[0]), settings.get("image_std", IMAGENET[1])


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

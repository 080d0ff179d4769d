"""Fitting a decoder to a frozen model's latents, and keeping it."""

import os
from pathlib import Path

import safetensors
import safetensors.torch
import torch

from vlwm.config import DecoderConfig, OptimConfig
from vlwm.errors import VlwmError, require
from vlwm.evaluation.subject import Subject
from vlwm.model.decoder import Decoder
from vlwm.runs import records
from vlwm.runtime.console import ProgressBar
from vlwm.runtime.devices import resolve_dtype
from vlwm.runtime.files import write_bytes
from vlwm.training.optimiser import Optimiser, learning_rate

_FRAMES, _BATCH, _MOVING_WEIGHT = 6000, 32, 10
_OPTIM = OptimConfig(muon=True, weight_decay=0.0).annealed(4e-3)


def fit_decoder(subject: Subject, config: DecoderConfig) -> Decoder:
    """On episodes that are not tested. The world model gets no gradient."""
    device, steps = subject.model.device, config.decoder_steps
    rows = subject.rows(subject.fitted, min(_FRAMES, steps * _BATCH))
    latents, frames = subject.latents(rows), subject.dataset.frames(rows, config.decoder_size).to(device)
    dtype = resolve_dtype("auto", device)
    with torch.random.fork_rng([]), ProgressBar() as bar:
        torch.default_generator.manual_seed(0)
        decoder = Decoder(latents.shape[1], config.decoder_size).to(device)
        decoder.latent_mean.copy_(latents.mean(0))
        decoder.latent_std.copy_(latents.var(0).mean().sqrt().clamp(min=1e-6))
        decoder.mean_frame.copy_(sum(part.float().sum(0) for part in frames.split(256)) / (255 * len(frames)))  # type: ignore[arg-type]
        optimiser = Optimiser(decoder, _OPTIM, dtype)
        for update in bar.track(range(1, steps + 1), description="decoder"):
            batch = torch.randint(len(rows), (_BATCH,)).to(device)
            wanted = frames.index_select(0, batch) / 255
            with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
                drawn = decoder(latents[batch])
            # Small moving things are what one looks at, yet they would hardly count in a plain error.
            weights = 1 + _MOVING_WEIGHT * (wanted - decoder.mean_frame).abs()
            decoder.zero_grad()
            (weights * (drawn - wanted).square()).mean().backward()
            optimiser.step(learning_rate(update, steps, _OPTIM))
    return decoder.eval().requires_grad_(False)


def save_decoder(decoder: Decoder, folder: Path, identity: dict[str, str]) -> None:
    tensors = {name: tensor.cpu().contiguous() for name, tensor in decoder.state_dict().items()}
    write_bytes(folder / records.DECODER, safetensors.torch.save(tensors, identity))


def read_decoder(folder: Path) -> tuple[Decoder, dict[str, str]]:
    """The decoder in `folder`, and what it was fitted to."""
    path = folder / records.DECODER
    require(path.exists(), f"{folder} has no decoder; vlwm imagine fits one.")
    try:
        with safetensors.safe_open(path, "pt") as file, torch.random.fork_rng([]):
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            decoder = Decoder(len(tensors["latent_mean"]), len(tensors["mean_frame"]))
            decoder.load_state_dict(tensors)
            return decoder.eval().requires_grad_(False), file.metadata()
    except (safetensors.SafetensorError, KeyError, RuntimeError):
        raise VlwmError(f"{path} is damaged; delete it, and vlwm imagine will fit another.") from None


def load_decoder(folder: str | os.PathLike[str]) -> Decoder:
    """The decoder that `imagine` left in `folder`. Its `decode` turns latents into uint8 frames."""
    return read_decoder(Path(folder).expanduser())[0]

"""Whether a frame looks like those that a model learned from."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vlwm.runtime.images import area_weights

EXAMPLES, _SIDE = 128, 8
FAULTS = (
    "it shows another scene",
    "it is too flat or dark, as with a covered lens",
    "it is noise",
    "it is too blurred",
    "what the model follows is not in it",
    "its colours are another scene's, or the white balance is far off",
)


class Familiarity(nn.Module):
    """For one camera. Until it is calibrated, every frame is familiar."""

    examples: Tensor
    """The layouts of some training frames."""
    tint: Tensor
    """Their mean one, so that a model of many scenes takes any colour."""
    centre: Tensor
    whitening: Tensor
    limits: Tensor

    def __init__(self, latent_dim: int) -> None:
        super().__init__()
        self.register_buffer("examples", torch.zeros(EXAMPLES, 3 * _SIDE**2))
        self.register_buffer("tint", torch.zeros(3))
        self.register_buffer("centre", torch.zeros(latent_dim))
        self.register_buffer("whitening", torch.zeros(latent_dim, latent_dim))
        self.register_buffer("limits", torch.full((len(FAULTS),), torch.inf))

    def forward(self, frames: Tensor, latents: Tensor) -> Tensor:
        """(N, faults), true where prepared frames (N, size, size, 3) have that fault."""
        return self.measures(frames, latents) > self.limits

    def measures(self, frames: Tensor, latents: Tensor) -> Tensor:
        grey = frames.float().mean(-1)
        contrast = (grey - grey.mean((1, 2), keepdim=True)).square().mean((1, 2)).sqrt() + 0.5
        edges = (grey[:, 1:, 1:] - grey[:, 1:, :-1]).square() + (grey[:, 1:, 1:] - grey[:, :-1, 1:]).square()
        roughness = (edges.mean((1, 2)).sqrt() + 0.1) / contrast
        distance = (2 - 2 * (layouts(frames) @ self.examples.T).amax(1)).clamp(min=0).sqrt()
        novelty = ((latents - self.centre) @ self.whitening).square().sum(1).sqrt()
        discolouring = (tints(frames) - self.tint).square().sum(1).sqrt()
        return torch.stack([distance, 1 / contrast, roughness, 1 / roughness, novelty, discolouring], 1)


def tints(frames: Tensor) -> Tensor:
    """(N, 3): each frame's mean colour, whatever its brightness."""
    levels = (frames.float().mean(1).mean(1) + 1).log()
    return levels - levels.mean(1, keepdim=True)


def layouts(frames: Tensor) -> Tensor:
    """Unit vectors of where a frame is lighter and darker, which the light's gain and tint leave alone."""
    shrink = area_weights(frames.shape[1], _SIDE).to(frames.device)
    small = shrink @ frames.float().permute(0, 3, 1, 2) @ shrink.T
    return F.normalize((small - small.mean((2, 3), keepdim=True)).flatten(1), dim=1)

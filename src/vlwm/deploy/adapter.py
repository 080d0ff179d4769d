"""A vlwm model as the cost model of stable-worldmodel's solvers, in the place of its LeWM."""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from vlwm import checkpoint
from vlwm.config import Precision
from vlwm.errors import require
from vlwm.model.encoders.base import IMAGENET
from vlwm.model.predictor import Context
from vlwm.model.world_model import ModelLike, WorldModel, even_chunks
from vlwm.runtime.devices import resolve_dtype

_MEAN, _STD = torch.tensor(IMAGENET)[..., None, None]
_LATENTS = "vlwm_latents"


class CostModel(nn.Module):
    """Give it to a solver, and its `process` and `transform` to `WorldModelPolicy`.

    The cost is the paper's: the squared distance to the goal's latent, after jumps of `chunk` blocks (0: the longest).
    """

    def __init__(self, model: ModelLike, chunk: int = 0, precision: Precision = "auto") -> None:
        super().__init__()
        model = checkpoint.load(model)
        model.require_action_statistics()
        require(
            model.latent_dim == model.config.model.latent_dim, "CostModel takes a model of one camera and no state."
        )
        longest = model.config.model.longest_jump
        require(0 <= chunk <= longest, f"chunk is {chunk}; this model jumps at most {longest}.")
        self.model, self.chunk, self.precision = model, chunk or longest, precision
        self.process = {"action": _ActionScale(model)}
        self.transform = dict.fromkeys(("pixels", "goal"), _normalised)
        self._quick: dict[torch.device, WorldModel] = {}

    def get_cost(self, info_dict: dict[str, Any], action_candidates: Tensor) -> Tensor:
        """Z-scored candidates (B, S, H, frameskip * A) to costs (B, S). Gradients reach the candidates."""
        model = self.model if action_candidates.requires_grad else self._specialised()
        low, high = model.block_bounds()
        require(
            action_candidates.shape[-1] == len(low),
            f"Candidates have blocks of {action_candidates.shape[-1]} numbers, and the model takes {len(low)}; "
            f"set PlanConfig's action_block to {model.frameskip}.",
        )
        # One dict serves all the iterations of a solve, so its frames are encoded once.
        images = info_dict["pixels"], info_dict["goal"]
        known = info_dict.get(_LATENTS)
        if known is None or any(old is not new for old, new in zip(known[0], images, strict=True)):
            known = info_dict[_LATENTS] = images, [model.encode(_as_frames(part[:, 0])) for part in images]
        history, goals = known[1]
        past = info_dict.get("action_history")
        context = Context(history[:, -1:]) if past is None else Context(history, past[:, 0].to(history))
        rollout = model.predictor.rollout(context, even_chunks(action_candidates.shape[2], self.chunk), last_only=True)
        ends = rollout(action_candidates.to(history).clamp(low, high))[:, :, -1]
        return (ends - goals[:, -1:]).square().sum(-1).to(action_candidates.device)

    criterion = get_cost

    def _specialised(self) -> WorldModel:
        device = self.model.device
        if device not in self._quick:
            self._quick[device] = self.model.specialised(resolve_dtype(self.precision, device))
        return self._quick[device]


class _ActionScale:
    def __init__(self, model: WorldModel) -> None:
        parts = model.action_mean, model.action_std, model.action_low, model.action_high
        self.mean, self.std, self.low, self.high = (part.cpu().numpy() for part in parts)
        self.angles = copy.deepcopy(model.habits.angles).cpu()

    def transform(self, actions: np.ndarray) -> np.ndarray:
        return (self.angles.unwrapped(torch.tensor(actions)).numpy() - self.mean) / self.std

    def inverse_transform(self, scores: np.ndarray) -> np.ndarray:
        return self.angles.wrapped(torch.tensor((scores * self.std + self.mean).clip(self.low, self.high))).numpy()


def _normalised(image: Tensor) -> Tensor:
    return (torch.as_tensor(image).as_subclass(Tensor) / 255 - _MEAN) / _STD


def _as_frames(images: Tensor) -> Tensor:
    """LeWM's normalised (..., 3, H, W) pictures back to the uint8 frames that a vlwm model takes."""
    advice = "Pictures must be (..., 3, H, W), normalised with ImageNet's statistics; use this CostModel's transform."
    require(images.is_floating_point() and images.shape[-3] == 3, advice)
    levels = 255 * (images * _STD.to(images.device) + _MEAN.to(images.device))
    unit_range = images.min() >= 0 and images.max() <= 1
    require(levels.min() > -10 and levels.max() < 265 and not unit_range, advice)
    return levels.round().clamp(0, 255).byte().movedim(-3, -1)

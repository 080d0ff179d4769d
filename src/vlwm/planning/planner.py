"""What all planners share."""

import copy
from abc import ABC, abstractmethod

import torch
from torch import Tensor

from vlwm.model.encoders.backbone import BackboneEncoder
from vlwm.model.linear import pack_for_inference
from vlwm.model.world_model import WorldModel
from vlwm.planning.cuda_graph import GraphCache

# Activations of one pass: a CPU is quickest while they stay in cache, a GPU once it is full.
_FLOATS_PER_PASS = {"cpu": 1 << 22}


class Planner(ABC):
    label: str
    """The planner's name and the settings that set it apart."""
    bounded = True
    """Whether plans keep within the data's action range."""

    def __init__(self, model: WorldModel, dtype: torch.dtype, cuda_graphs: bool) -> None:
        model.require_action_statistics()
        self.model = specialised(model, dtype)
        self.predictor = self.model.predictor
        self.graphs = GraphCache(cuda_graphs and model.device.type == "cuda")
        self.bounds = model.block_bounds()

    @abstractmethod
    def reset(self, seed: int) -> None:
        """Forget the last plan, and restart the random stream."""

    @abstractmethod
    def plan(self, latents: Tensor, goals: Tensor, steps_left: int | None) -> Tensor:
        """Normalised blocks (B, R, A) to execute before planning again, from `latents` to `goals` (B, D)."""

    def problems_per_pass(self, tokens_per_problem: int) -> int:
        config = self.model.config.model
        widest = max(config.mlp_dim, 3 * config.heads * config.head_dim)
        return max(1, _FLOATS_PER_PASS.get(self.model.device.type, 1 << 28) // (tokens_per_problem * widest))


def specialised(model: WorldModel, dtype: torch.dtype) -> WorldModel:
    """A frozen copy with its heavy layers in `dtype`. Latents and actions stay in float32."""
    model = copy.deepcopy(model).eval().requires_grad_(False)
    for heavy in (model.predictor.blocks, model.guide, getattr(model.encoder, "blocks", None)):
        if heavy is not None:
            heavy.to(dtype)
    if isinstance(model.encoder, BackboneEncoder):
        model.encoder.precision = dtype
    pack_for_inference(model)
    return model

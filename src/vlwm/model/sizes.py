"""Lower bounds on what a model needs, so that a sizing mistake is refused before anything is built."""

import torch

from vlwm.config import RunConfig
from vlwm.model.encoders import encoder_class


def least_parameters(config: RunConfig) -> int:
    model, guide = config.model, config.guide
    predictor = model.depth * model.width * (2 * model.mlp_dim + 4 * model.heads * model.head_dim)
    guides = 3 * (guide.prior_depth * guide.prior_width**2 + guide.distance_depth * guide.distance_width**2)
    return predictor + encoder_class(model).least_parameters(model) + guides * bool(guide.guide_ratio)


def least_training_bytes(config: RunConfig, device: torch.device, dtype: torch.dtype, ranks: int) -> int:
    """Weights with their gradients and moments, and what one rank's largest update keeps for its backward pass."""
    model, guide, frames = config.model, config.guide, config.data.segment_frames
    segments = config.optim.batch_size // ranks
    window = model.history + model.max_jump if model.method == "vlwm" else model.history
    tokens = segments * max(1, frames - max(model.longest_jump, model.history)) * window
    per_layer = 4 * model.width + 2 * model.mlp_dim + 4 * model.heads * model.head_dim
    dynamics = dtype.itemsize * tokens * (model.depth - 1) * per_layer  # the last layer skips most tokens
    if not (encoder := encoder_class(model)).learns_alone():
        sigreg = 4 * 17 * 2 * config.objective.sigreg_directions * bool(config.objective.sigreg_weight)
        dynamics += segments * frames * sigreg + encoder.least_activations(model, segments * frames, device, dtype)
    guidance = 12 * guide.guide_batch * guide.prior_depth * guide.prior_width * bool(guide.guide_ratio)
    return 12 * least_parameters(config) + max(dynamics, guidance)

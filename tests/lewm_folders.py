"""A small checkpoint in LeWM's layout, and what it computes, written from the published description of the model."""

import json
import re

import torch
import torch.nn.functional as F
from transformers import ViTConfig, ViTModel

WIDTH, HEADS, HEAD_DIM, HIDDEN, DEPTH = 192, 2, 8, 24, 2
PUBLISHED = {
    r"^layers\.": "encoder.layer.",
    r"q_proj": "attention.query",
    r"k_proj": "attention.key",
    r"v_proj": "attention.value",
    r"o_proj": "output.dense",
    r"mlp\.fc1": "intermediate.dense",
    r"mlp\.fc2": "output.dense",
}


def write_lewm_folder(folder, published_names):
    """Returns the checkpoint's encoder, of uint8 frames, and its predictor, of latents and z-scored blocks."""
    torch.manual_seed(1)
    config = ViTConfig(hidden_size=WIDTH, num_attention_heads=3, intermediate_size=768, patch_size=14, image_size=28)
    vit, weights = ViTModel(config, add_pooling_layer=False).eval().requires_grad_(False), {}
    for name, tensor in vit.state_dict().items():
        tensor += 0.03 * torch.randn_like(tensor)
        for pattern, replacement in PUBLISHED.items() if published_names else ():
            name = re.sub(pattern, replacement, name)
        weights[f"encoder.{name}"] = tensor

    def add(name, *shape, bias=True):
        weights[f"{name}.weight"] = torch.randn(shape) / shape[1] ** 0.5 if shape[1:] else 1 + torch.randn(shape) / 5
        if bias:
            weights[f"{name}.bias"] = torch.randn(shape[0]) / 5

    for name in ("projector.net", "pred_proj.net"):
        add(f"{name}.0", HIDDEN, WIDTH), add(f"{name}.1", HIDDEN), add(f"{name}.3", WIDTH, HIDDEN)
        statistics = {"running_mean": torch.randn(HIDDEN), "running_var": torch.rand(HIDDEN) + 1}
        weights |= {
            f"{name}.1.{key}": value for key, value in (statistics | {"num_batches_tracked": torch.tensor(9)}).items()
        }
    add("action_encoder.patch_embed", 10, 10, 1)
    add("action_encoder.embed.0", 4 * WIDTH, 10), add("action_encoder.embed.2", WIDTH, 4 * WIDTH)
    weights["predictor.pos_embedding"] = torch.randn(1, 3, WIDTH)
    add("predictor.transformer.norm", WIDTH)
    layers = [f"predictor.transformer.layers.{i}" for i in range(DEPTH)]
    for layer in layers:
        add(f"{layer}.attn.norm", WIDTH), add(f"{layer}.attn.to_qkv", 3 * HEADS * HEAD_DIM, WIDTH, bias=False)
        add(f"{layer}.attn.to_out.0", WIDTH, HEADS * HEAD_DIM), add(f"{layer}.adaLN_modulation.1", 6 * WIDTH, WIDTH)
        (
            add(f"{layer}.mlp.net.0", WIDTH),
            add(f"{layer}.mlp.net.1", HIDDEN, WIDTH),
            add(f"{layer}.mlp.net.4", WIDTH, HIDDEN),
        )
    torch.save(weights, folder / "weights.pt")
    predictor = {"_target_": "os.abort", "depth": DEPTH, "heads": HEADS, "dim_head": HEAD_DIM, "mlp_dim": HIDDEN}
    (folder / "config.json").write_text(json.dumps({"_target_": "os.abort", "predictor": predictor}))

    def linear(name, x):
        return F.linear(x, weights[f"{name}.weight"].flatten(1), weights.get(f"{name}.bias"))

    def norm(name, x):
        return F.layer_norm(x, (WIDTH,), weights[f"{name}.weight"], weights[f"{name}.bias"])

    def project(name, x):
        mean, variance, scale, shift = (
            weights[f"{name}.net.1.{k}"] for k in ("running_mean", "running_var", "weight", "bias")
        )
        return linear(
            f"{name}.net.3", F.gelu((linear(f"{name}.net.0", x) - mean) / (variance + 1e-5).sqrt() * scale + shift)
        )

    def encode(frames):
        pixels = (frames / 255 - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])
        return project("projector", vit(pixels.permute(0, 3, 1, 2)).last_hidden_state[:, 0])

    def predict(latents, blocks):
        hidden = F.silu(linear("action_encoder.embed.0", linear("action_encoder.patch_embed", blocks)))
        condition, x = F.silu(linear("action_encoder.embed.2", hidden)), latents + weights["predictor.pos_embedding"]
        for layer in layers:
            b1, s1, g1, b2, s2, g2 = linear(f"{layer}.adaLN_modulation.1", condition).chunk(6, -1)
            normed = norm(f"{layer}.attn.norm", F.layer_norm(x, (WIDTH,), eps=1e-6) * (1 + s1) + b1)
            qkv = linear(f"{layer}.attn.to_qkv", normed).unflatten(-1, (3, HEADS, HEAD_DIM)).permute(2, 0, 3, 1, 4)
            mixed = F.scaled_dot_product_attention(*qkv, is_causal=True).transpose(1, 2).flatten(2)
            x = x + g1 * linear(f"{layer}.attn.to_out.0", mixed)
            normed = norm(f"{layer}.mlp.net.0", F.layer_norm(x, (WIDTH,), eps=1e-6) * (1 + s2) + b2)
            x = x + g2 * linear(f"{layer}.mlp.net.4", F.gelu(linear(f"{layer}.mlp.net.1", normed)))
        return project("pred_proj", norm("predictor.transformer.norm", x))

    return encode, predict

"""Each family of pretrained networks, as tiny ones with random weights."""

import json

import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
import transformers as hf

import vlwm
from vlwm import checkpoint
from vlwm.config import presets
from vlwm.model.world_model import WorldModel

SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
SWIN = {"embed_dim": 8, "depths": [2, 2], "num_heads": [1, 2], "window_size": 3, "patch_size": 4, "image_size": 48}
VISION, TEXT = SMALL | {"patch_size": 6}, SMALL | {"vocab_size": 8}
NETWORKS = {
    "vit": lambda: hf.ViTModel(hf.ViTConfig(**VISION), add_pooling_layer=False),
    "mae": lambda: hf.ViTMAEModel(hf.ViTMAEConfig(**VISION, image_size=30)),
    "clip": lambda: hf.CLIPModel(hf.CLIPConfig(vision_config=VISION, text_config=TEXT)),
    "siglip": lambda: hf.SiglipModel(hf.SiglipConfig(vision_config=VISION, text_config=TEXT)),
    "siglip2": lambda: hf.Siglip2Model(hf.Siglip2Config(vision_config=VISION, text_config=TEXT)),
    "swin": lambda: hf.SwinModel(hf.SwinConfig(**SWIN)),
    "swin2": lambda: hf.Swinv2Model(hf.Swinv2Config(**SWIN)),
    "registers": lambda: hf.Dinov2WithRegistersModel(hf.Dinov2WithRegistersConfig(**VISION, num_register_tokens=12)),
    "convnet": lambda: hf.ResNetModel(hf.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1])),
}


def model_on(folder, size=30):
    model = WorldModel(presets.smoke().updated(encoder="backbone", backbone=str(folder), image_size=size), 2)
    model.encoder.narrow(torch.float32)
    return model.eval()


def noise(size=30):
    return torch.randint(256, (2, size, size, 3), dtype=torch.uint8)


@pytest.mark.parametrize("size", [16, 30])
@pytest.mark.parametrize("kind", NETWORKS)
def test_features_are_repeatable_and_keep_where_things_are(kind, size, tmp_path):
    NETWORKS[kind]().save_pretrained(tmp_path)
    encoder, frames = model_on(tmp_path, size).encoder, noise(size)[:1].repeat(2, 1, 1, 1)
    frames[1, :4, -4:] = 255 - frames[1, :4, -4:]
    features = encoder.features(frames)
    assert torch.equal(encoder.features(frames), features)
    cells = 3 if (size, encoder.patch) == (16, 6) or (size == 16 and "swin" in kind) else 4
    change = (features[1] - features[0]).view(-1, cells, cells).norm(dim=0)
    row, column = divmod(change.argmax().item(), cells)
    slack = {"convnet": 1, "swin2": cells}.get(kind, 0)  # random weights spread a change over their whole field
    assert row <= slack and column >= cells - 1 - slack


@pytest.mark.parametrize("kind", ["vit", "siglip2"])
def test_features_are_the_networks_own_pooled(kind, tmp_path):
    (network := NETWORKS[kind]().eval()).save_pretrained(tmp_path)
    encoder, frames = model_on(tmp_path).encoder, noise()
    pixels = encoder.normalised(frames)
    if kind == "vit":
        tokens = network(pixels, interpolate_pos_encoding=True).last_hidden_state[:, 1:]
    else:  # its processor lists a patch's pixels by row, column and colour
        cut = [pixels[..., y : y + 6, x : x + 6] for y in range(0, 30, 6) for x in range(0, 30, 6)]
        patches = torch.stack([patch.permute(0, 2, 3, 1).flatten(1) for patch in cut], 1)
        tokens = network.vision_model(patches, torch.ones(2, 25), torch.full((2, 2), 5)).last_hidden_state
    expected = F.adaptive_avg_pool2d(tokens.mT.unflatten(2, (5, 5)), 4).flatten(1)
    torch.testing.assert_close(encoder.features(frames), expected)


HALVES = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}


@pytest.mark.parametrize(
    ("files", "black"),
    [
        ({"preprocessor": HALVES}, -1),
        ({"processor": {"image_processor": HALVES}}, -1),
        ({"processor": {"image_processor": {"image_mean": 0.5, "image_std": 0.25}}, "preprocessor": HALVES}, -2),
        ({"processor": {"processor_class": "Other"}, "preprocessor": HALVES}, -1),
        ({"preprocessor": HALVES | {"do_normalize": False}}, 0),
    ],
)
def test_normalisation_is_found_where_transformers_keeps_it(files, black, tmp_path):
    NETWORKS["vit"]().save_pretrained(tmp_path)
    for name, content in files.items():
        (tmp_path / f"{name}_config.json").write_text(json.dumps(content))
    assert model_on(tmp_path).encoder.normalised(0 * noise()).unique() == black


@pytest.mark.parametrize("earlier_release", [False, True])
def test_a_stored_model_keeps_the_normalisation_that_it_learned_under(earlier_release, tmp_path):
    NETWORKS["vit"]().save_pretrained(tmp_path / "net")
    model, frames, file = model_on(tmp_path / "net"), noise(), tmp_path / "model/weights.safetensors"
    checkpoint.save(model, file.parent)
    if earlier_release:  # which did not save it, and did not read the file below
        saved = {name: tensor.clone() for name, tensor in safetensors.torch.load_file(file).items()}
        safetensors.torch.save_file({k: v for k, v in saved.items() if ".pixel_" not in k}, file)
    (tmp_path / "net/processor_config.json").write_text(json.dumps({"image_processor": HALVES}))
    loaded = vlwm.load(file.parent).specialised(torch.float32)
    assert torch.equal(loaded.encode(frames), model.encode(frames))
    assert checkpoint.fingerprint(loaded) == checkpoint.fingerprint(model)


def test_a_network_that_gives_no_map_is_refused(tmp_path):
    hf.BertModel(hf.BertConfig(**TEXT)).save_pretrained(tmp_path / "text")
    with pytest.raises(vlwm.VlwmError, match="not a vision model"):
        model_on(tmp_path / "text")
    hf.ViTModel(hf.ViTConfig(**VISION, num_channels=1)).save_pretrained(tmp_path / "grey")
    with pytest.raises(vlwm.VlwmError, match="gives no feature map at 30 px"):
        model_on(tmp_path / "grey")

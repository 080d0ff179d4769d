"""Named recipes."""

from typing import Literal

from vlwm.config import RunConfig
from vlwm.errors import require

PresetName = Literal["smoke", "cpu", "paper"]


def paper() -> RunConfig:
    return RunConfig()


def cpu() -> RunConfig:
    return paper().updated(
        encoder="conv",
        image_size=32,
        latent_dim=16,
        width=64,
        depth=2,
        heads=2,
        head_dim=32,
        mlp_dim=256,
        projector_dim=0,
        dropout=0.0,
        residual=True,
        sigreg_weight=0.02,
        sigreg_directions=32,
        validation_share=0.1,
        test_share=0.1,
        steps=3000,
        batch_size=64,
        learning_rate=3e-3,
        schedule_stretch=1.0,
        warmup_share=0.03,
        candidates=100,
        elites=10,
        iterations=10,
    )


def smoke() -> RunConfig:
    return cpu().updated(
        image_size=16,
        channels=4,
        latent_dim=8,
        width=16,
        head_dim=8,
        mlp_dim=32,
        steps=20,
        batch_size=8,
        candidates=16,
        elites=4,
        iterations=2,
    )


def get_preset(name: str) -> RunConfig:
    presets = {"smoke": smoke, "cpu": cpu, "paper": paper}
    require(name in presets, f"Unknown preset {name!r}; choose one of {', '.join(presets)}.")
    return presets[name]()


def default_preset(device_type: str) -> str:
    return "cpu"

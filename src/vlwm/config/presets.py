"""Named recipes."""

from typing import Literal

from vlwm.config import RunConfig
from vlwm.errors import require

PresetName = Literal["smoke", "cpu", "gpu", "paper"]


def paper() -> RunConfig:
    return RunConfig()


def gpu() -> RunConfig:
    """The paper's model, with long segments, a short annealed schedule and a guide."""
    return paper().updated(
        segment_frames=20,
        batch_size=32,
        steps=6000,
        learning_rate=4e-4,
        schedule_stretch=1.0,
        warmup_share=0.05,
        sigreg_weight=0.03,
        guide_ratio=1.0,
        prior_width=256,
        prior_depth=4,
    )


def cpu() -> RunConfig:
    return paper().updated(
        encoder="keypoints",
        perception_steps=5000,
        image_size=64,
        latent_dim=24,
        history=1,
        width=96,
        depth=3,
        heads=1,
        head_dim=32,
        mlp_dim=256,
        projector_dim=0,
        dropout=0.0,
        residual=True,
        sigreg_weight=0.02,
        sigreg_directions=32,
        segment_frames=6,
        validation_share=0.1,
        test_share=0.1,
        steps=3000,
        batch_size=256,
        learning_rate=1.2e-2,
        weight_decay=0.03,
        muon=True,
        keep_best=True,
        schedule_stretch=1.0,
        warmup_share=0.03,
        guide_ratio=1.5,
        prior_width=192,
        caution=1.5,
        candidates=100,
        elites=10,
        iterations=10,
    )


def smoke() -> RunConfig:
    return cpu().updated(
        encoder="parts",  # no other learns anything in so few updates
        image_size=16,
        channels=4,
        latent_dim=8,
        width=16,
        depth=2,
        head_dim=8,
        mlp_dim=32,
        perception_steps=60,
        steps=20,
        batch_size=8,
        learning_rate=3e-3,
        guide_ratio=0.7,
        guide_batch=32,
        modes=3,
        prior_width=16,
        distance_width=16,
        candidates=16,
        elites=4,
        iterations=2,
    )


def get_preset(name: str) -> RunConfig:
    presets = {"smoke": smoke, "cpu": cpu, "gpu": gpu, "paper": paper}
    require(name in presets, f"Unknown preset {name!r}; choose one of {', '.join(presets)}.")
    return presets[name]()

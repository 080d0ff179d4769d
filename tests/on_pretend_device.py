"""Train, plan and analyse on the pretend device. Usage: python on_pretend_device.py BACKBONE FOLDER"""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pretend_device
import pytest
import torch
import torch.nn.functional as F

import vlwm
from vlwm.model.encoders.base import ENCODERS

DEVICE = pretend_device.NAME


def the_device_is_strict():
    x = torch.ones(1, 5, 5, device=DEVICE)
    for mistake in (
        lambda: x + torch.ones(5),
        lambda: torch.ones(5)[torch.zeros(1, dtype=torch.long, device=DEVICE)],
        lambda: torch.from_numpy(np.ones(2)).to(DEVICE),
        lambda: torch.randn(2, generator=torch.Generator(), device=DEVICE),
        lambda: F.adaptive_avg_pool2d(x, 4),
        lambda: ThreadPoolExecutor(1).submit(x.sum).result(),
        x.numpy,
    ):
        with pytest.raises((pretend_device.Refused, RuntimeError, TypeError)):
            mistake()
    assert (x + 1).sum().item() == 50


def train(data, out, **settings):
    settings |= {"perception_steps": 6} if "perception_steps" in ENCODERS[settings["encoder"]].own_settings else {}
    model = vlwm.train(data, out, "smoke", steps=2, **settings)  # `auto` finds the device
    assert model.device.type == DEVICE
    frames = data[0].frames[:4]
    on_cpu = vlwm.load(out).specialised(torch.float32)
    torch.testing.assert_close(model.encode(frames).cpu(), on_cpu.encode(frames), atol=1e-3, rtol=0)
    return model


def main(backbone, folder):
    pretend_device.install()
    the_device_is_strict()
    folder = Path(folder)
    data = vlwm.open_dataset(vlwm.collect("tworoom", folder / "data.h5", episodes=6, image_size=32, workers=1))
    special = {"vit": {"image_size": 28}, "backbone": {"backbone": backbone, "image_size": 30}}
    for encoder in ENCODERS:
        train(data, folder / encoder, encoder=encoder, **special.get(encoder, {}))
    baseline = train(data, folder / "lewm", encoder="conv", method="lewm", target="ema", draw_frames=True)
    run, images = folder / "conv", data[0].frames[[0, 20]]
    for model, planner, solver in [
        (baseline, "p1", "cem"),
        (vlwm.load(run, DEVICE), "p3", "mppi"),
        (vlwm.load(run, DEVICE), "p2", "gradient"),
    ]:
        assert np.isfinite(vlwm.Agent(model, planner, solver=solver).plan(*images)).all()
    assert vlwm.evaluate(run, offsets=[10], trials=2, budget=10)
    assert vlwm.probe(run, frames=200)
    assert vlwm.drift(run, stretches=4)
    vlwm.imagine(run, decoder_steps=2, decoder_size=16, out=folder / "imagined")
    cost = vlwm.CostModel(vlwm.load(run, DEVICE))
    pixels = cost.transform["pixels"](torch.from_numpy(images).permute(0, 3, 1, 2))[:, None, None]
    for place in ("cpu", DEVICE):
        info = dict.fromkeys(["pixels", "goal"], pixels.to(place))
        assert cost.get_cost(info, torch.randn(2, 3, 5, 10, device=place)).device.type == place
    for task, look in [("tworoom", "wild"), ("pusht", "plain"), ("cube", "plain")]:
        episodes = vlwm.collect(task, folder / f"{task}.h5", episodes=1, look=look, frames="none", workers=1)
        assert vlwm.open_dataset(episodes).draw(np.arange(2), 32, torch.device(DEVICE)).device.type == DEVICE


if __name__ == "__main__":
    main(*sys.argv[1:])

"""An encoder of your own, which learns with the predictor. Run: python examples/custom_encoder.py"""

import torch
from torch import nn

import vlwm


class SoftArgmax(vlwm.Encoder, name="soft-argmax"):
    """Where each of a few learned filters responds most."""

    def __init__(self, config):
        super().__init__(config)
        self.filters = nn.Sequential(nn.Conv2d(3, 16, 4, 2, 1), nn.ReLU(), nn.Conv2d(16, 8, 3, padding=1))
        self.head = nn.Sequential(nn.BatchNorm1d(16), nn.Linear(16, config.latent_dim))

    def forward(self, frames):
        maps = self.filters(self.normalised(frames))
        axis = torch.linspace(-1, 1, maps.shape[-1], device=maps.device)
        return self.head((maps.flatten(2).softmax(-1) @ torch.cartesian_prod(axis, axis)).flatten(1))


def main(folder="runs/soft-argmax", preset="cpu", episodes=1000, steps=1000):
    data = vlwm.collect("tworoom", f"{folder}/data.h5", episodes=episodes, image_size=32, frames="block")
    vlwm.train(data, folder, preset, encoder="soft-argmax", image_size=32, steps=steps)
    # Loading a model runs no code of its own, so import this class wherever the model is loaded.
    return vlwm.evaluate(folder, offsets=[25], trials=50, controls=False)


if __name__ == "__main__":
    print(f"{sum(outcome.success for outcome in main())} of 50 trials succeeded.")

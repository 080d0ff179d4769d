"""Train the keypoints encoder with each loss term removed in turn, and measure what its latent still holds.

A row gives the error of a linear read-out of one true quantity, on episodes that training never saw.
Usage: python benchmarks/perception.py OUT.csv DATA [DATA ...] [--perception-steps N] [--seeds N] [--without TERM ...]
"""

import argparse
import csv
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import vlwm
from vlwm.model.encoders.keypoints.losses import WEIGHTS


def read_outs(data, without, **settings):
    with TemporaryDirectory() as folder, patch.dict(WEIGHTS, {without: 0.0}):
        vlwm.train(data, folder, encoder="keypoints", steps=1, guide_ratio=0, **settings)
        return vlwm.probe(folder, data[0])


def main():
    terms = ["nothing", *WEIGHTS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("data", nargs="+")
    parser.add_argument("--perception-steps", type=int, default=2000)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--without", nargs="+", choices=terms, default=terms)
    options = parser.parse_args()
    options.out.parent.mkdir(parents=True, exist_ok=True)
    with options.out.open("w", newline="", buffering=1) as file:
        rows = csv.writer(file)
        rows.writerow(["without", "seed", "perception_steps", "quantity", "mse", "pearson_r"])
        for seed, without in product(range(options.seeds), options.without):
            for probe in read_outs(options.data, without, seed=seed, perception_steps=options.perception_steps):
                figures = (f"{figure:.4g}" for figure in (probe.mse, probe.pearson_r))
                rows.writerow([without, seed, options.perception_steps, probe.quantity, *figures])


if __name__ == "__main__":
    main()

"""From datasets to a model folder."""

from vlwm.training.run import train

__all__ = ["train"]

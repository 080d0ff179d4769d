"""A vlwm model as a LeRobot policy. LeRobot finds the modules beside the configuration by their names."""

from lerobot_policy_vlwm.configuration_vlwm import VlwmConfig

__all__ = ["VlwmConfig"]

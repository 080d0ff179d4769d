"""`vlwm.Agent` behind LeRobot's policy interface."""

import logging
import sys
from pathlib import Path
from typing import Any, NoReturn

import torch
import yaml
from lerobot.configs import parser
from lerobot.configs.types import FeatureType, PolicyFeature
from lerobot.policies.pretrained import PreTrainedPolicy
from lerobot.utils.constants import ACTION, OBS_IMAGE, OBS_STATE
from torch import Tensor

import vlwm
from lerobot_policy_vlwm.configuration_vlwm import NOT_TRAINED_HERE, VlwmConfig
from vlwm.errors import require
from vlwm.planning.sight import checked_images, complaint, prepared, see
from vlwm.runtime.pictures import read_image

logger = logging.getLogger(__name__)
_RATE_TOLERANCE = 0.03


class VlwmPolicy(PreTrainedPolicy):
    """Whatever can be checked without the robot is checked here, which is before LeRobot connects to it."""

    config_class = VlwmConfig
    name = "vlwm"

    def __init__(self, config: VlwmConfig, **_: Any) -> None:
        super().__init__(config)
        require(config.pretrained_path, "Give the model as --policy.pretrained_path=RUN.")
        require(
            bool(config.goal) != bool(config.goals),
            "Give either --policy.goal=IMAGE, or --policy.goals='{CAMERA: IMAGE, ...}' with an image for each camera.",
        )
        model = vlwm.load(str(config.pretrained_path), config.device)
        _check_rate(model.robot.fps)
        self.goal = {
            name: read_image(Path(file).expanduser()) for name, file in (config.goals or {"": config.goal}).items()
        }
        sight = see(model, prepared(model, checked_images(model, vlwm.Observation.of(self.goal))), None)
        if config.unfamiliar != "act" and not sight.familiar.all():
            raise vlwm.Unfamiliar(complaint(model, "goal", sight))
        limits = {name: tuple(getattr(config, name)) for name in ("low", "high", "max_step")}
        self.agent = vlwm.Agent(
            model, seed=config.seed, background=config.background, unfamiliar=config.unfamiliar, **limits
        )
        actions, states = model.robot.action_names, model.robot.state_names
        config.action_feature_names = list(actions) if actions else None
        config.output_features = {ACTION: PolicyFeature(FeatureType.ACTION, (model.action_dim,))}
        # LeRobot gives the state in the order of the actions, if the two name the same joints.
        same_joints = actions and states and set(actions) == set(states)
        self.state_order = [actions.index(name) for name in states] if same_joints else slice(None)
        self.reset()

    @classmethod
    def from_pretrained(
        cls, pretrained_name_or_path: str | Path, *, config: VlwmConfig | None = None, **_: Any
    ) -> "VlwmPolicy":
        config = config or VlwmConfig()
        config.pretrained_path = Path(pretrained_name_or_path)
        return cls(config)

    def reset(self) -> None:
        self.agent.reset()
        self.announced: str | None = None

    def select_action(self, batch: dict[str, Any], **_: Any) -> Tensor:
        """(B, A), in the robot's units."""
        observation = self._observation(batch) if self.agent.needs_frame else None
        action = self.agent.act(observation, self.goal)
        self._announce()
        return torch.from_numpy(action)

    def predict_action_chunk(self, batch: dict[str, Any], **_: Any) -> Tensor:
        """(B, T, A)."""
        return torch.from_numpy(self.agent.plan(self._observation(batch), self.goal))

    def _observation(self, batch: dict[str, Any]) -> vlwm.Observation:
        """LeRobot's colour images are (B, 3, H, W), from 0 to 1."""
        images = {name: x for name, x in batch.items() if name.startswith(OBS_IMAGE) and x.shape[1:-2] == (3,)}
        require(images, "The robot has no colour camera; give it --robot.cameras, as when the data was recorded.")
        frames = {name: (255 * x).round().byte().movedim(1, -1) for name, x in images.items()}
        state = batch.get(OBS_STATE)
        fits = state is not None and state.shape[-1] == self.agent.model.robot.state_dim
        return vlwm.Observation.of(frames, state[:, self.state_order] if fits else state)

    def _announce(self) -> None:
        status = self.agent.status
        news = "Moving to the goal."
        if not status.familiar.all():
            news = "What the robot sees is unlike the training data."
        elif status.reached.all():
            news = "The goal is reached; holding still."
        if news != self.announced:
            logger.log(logging.INFO if status.familiar.all() else logging.WARNING, news)
        self.announced = news

    def forward(self, *_: Any, **__: Any) -> NoReturn:
        raise NotImplementedError(NOT_TRAINED_HERE)

    get_optim_params = forward


def _check_rate(recorded: float | None) -> None:
    """A step limit is one of speed only at the data's rate. LeRobot does not tell a policy its own."""
    if not recorded or "rollout" not in Path(sys.argv[0]).name:
        return
    from lerobot.rollout import RolloutConfig

    file = parser.parse_arg("config_path")
    in_file = yaml.safe_load(Path(file).read_bytes()).get("fps") if file else None
    rate = float(parser.parse_arg("fps") or in_file or RolloutConfig.fps)
    advice = (
        f"The model learned at {recorded:g} frames a second, and this rollout runs at {rate:g}; add --fps={recorded:g}."
    )
    require(rate <= recorded * (1 + _RATE_TOLERANCE), advice)
    if rate < recorded * (1 - _RATE_TOLERANCE):
        logger.warning(advice)

"""The flags of `--policy.type=vlwm`."""

from dataclasses import dataclass, field
from typing import NoReturn

from lerobot.configs.policies import PreTrainedConfig

NOT_TRAINED_HERE = "A vlwm model is trained with `vlwm train DATASET --out RUN`, not by LeRobot."


@PreTrainedConfig.register_subclass("vlwm")
@dataclass
class VlwmConfig(PreTrainedConfig):
    """`pretrained_path` is a vlwm run folder, model folder or hub id."""

    # The goal image, for a model of one camera.
    goal: str | None = None
    # A goal image for each camera, as {top: top.png, wrist: wrist.png}.
    goals: dict[str, str] = field(default_factory=dict)
    # Plan ahead in a thread, so that the control loop never waits.
    background: bool = True
    # On a frame or a state unlike the training data: refuse (which ends the rollout), hold or act.
    unfamiliar: str = "refuse"
    # Tighter limits than the data's own: one number, or one for each joint.
    low: list[float] = field(default_factory=list)
    high: list[float] = field(default_factory=list)
    max_step: list[float] = field(default_factory=list)
    seed: int = 0
    # Taken from the model. LeRobot puts the robot's joints in this order.
    action_feature_names: list[str] | None = None
    push_to_hub: bool = False

    @property
    def observation_delta_indices(self) -> None:
        return None

    action_delta_indices = reward_delta_indices = observation_delta_indices

    def get_optimizer_preset(self) -> NoReturn:
        raise NotImplementedError(NOT_TRAINED_HERE)

    get_scheduler_preset = get_optimizer_preset

    def validate_features(self) -> None:
        """The model checks its own inputs."""

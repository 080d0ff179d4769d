"""What an agent makes of an observation: its latent, and whether to trust it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from vlwm.errors import require
from vlwm.model.familiarity import FAULTS
from vlwm.model.guide import gap_to
from vlwm.model.observation import Observation
from vlwm.model.world_model import WorldModel

ASPECT_TOLERANCE = 0.03


@dataclass(frozen=True)
class Status:
    """As of an agent's last plan. For a batch of frames, each is an array."""

    steps_to_goal: Any
    """An estimate, at the pace of the quicker recorded episodes."""
    reached: Any
    familiar: Any
    """Whether the frame, the goal and the robot's state all look like the training data."""


class Sight(NamedTuple):
    latents: Tensor
    """(N, D)."""
    faults: Tensor
    """(N, cameras * faults), and one more for the robot's state if it is there."""

    @property
    def familiar(self) -> Tensor:
        return ~self.faults.any(1)


def checked_images(model: WorldModel, observation: Observation) -> list[Tensor]:
    """Each camera's frames. Another shape than the data's would be squeezed, so it is refused."""
    images = model.by_camera(observation)
    for camera, frames, aspects in zip(model.robot.cameras, images, model.robot.aspects, strict=False):
        height, width = frames.shape[1:3]
        require(
            any(abs(width / height / aspect - 1) <= ASPECT_TOLERANCE for aspect in aspects),
            f"The image is {width} × {height} px, but the training frames of {camera} were {aspects[0]:.3g} times as "
            "wide as high. Set the camera as it was then, or crop the image to the same view.",
        )
    return images


def prepared(model: WorldModel, images: Sequence[Tensor]) -> list[Tensor]:
    return [encoder.prepared(frames.to(model.device)) for encoder, frames in zip(model.encoders, images, strict=True)]


def see(model: WorldModel, frames: list[Tensor], state: Tensor | None) -> Sight:
    """A pure function of prepared frames."""
    pictures = [encoder(images).float() for encoder, images in zip(model.encoders, frames, strict=True)]
    faults = [check(*pair) for check, *pair in zip(model.familiarity, frames, pictures, strict=True)]
    if model.joints and state is not None:
        faults.append(~model.joints.familiar(state)[:, None])
    return Sight(model.joined(pictures, state), torch.cat(faults, 1))


def progress(model: WorldModel, latents: Tensor, goals: Tensor) -> tuple[Tensor, Tensor]:
    """The steps to each goal, and whether it is reached."""
    distance = gap_to(goals, latents).square().sum(-1).sqrt()
    blocks = model.guide.blocks_to_goal(latents, goals) if model.guide else distance / model.pace
    reached = distance <= model.tolerance + 1e-5
    return torch.where(reached, 0, model.frameskip * blocks), reached


def complaint(model: WorldModel, what: str, sight: Sight) -> str:
    camera, fault = divmod(int(sight.faults.any(0).nonzero()[0]), len(FAULTS))
    if camera == len(model.robot.cameras):
        return "The robot's state is far outside the training data's; check its units and the order of its joints."
    source = f" from {model.robot.cameras[camera]}" * (len(model.robot.cameras) > 1)
    return (
        f"The {what}{source} is unlike the training data: {FAULTS[fault]}. Check the camera, or train on such frames."
    )

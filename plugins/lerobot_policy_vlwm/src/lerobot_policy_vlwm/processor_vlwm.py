"""A vlwm model takes and gives the robot's own units, so its processors only rename cameras."""

from typing import Any

from lerobot.processor import RenameObservationsProcessorStep
from lerobot.processor.factory import make_policy_processor_pipelines


def make_vlwm_pre_post_processors(config: Any, preprocessor_overrides: dict[str, Any] | None = None, **_: Any) -> Any:
    renaming = (preprocessor_overrides or {}).get("rename_observations_processor", {})
    return make_policy_processor_pipelines([RenameObservationsProcessorStep(**renaming)], [])


make_vlwm_pre_post_processors_from_pretrained = make_vlwm_pre_post_processors

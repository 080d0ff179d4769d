"""Variable-length latent world models: learn from images and actions, plan to a goal image."""

import gymnasium

for _name in ("TwoRoom", "PushT", "Cube"):
    gymnasium.register(f"vlwm/{_name}-v0", "vlwm.tasks.env:TaskEnv", kwargs={"task": _name.lower()})

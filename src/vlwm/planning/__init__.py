"""From a model, a frame and a goal to actions. Nothing here knows of environments."""

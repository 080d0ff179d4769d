"""The paper's protocol: from a recorded frame, reach the frame some steps later."""

from vlwm.evaluation.run import evaluate

__all__ = ["evaluate"]

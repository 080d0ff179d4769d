"""Running ONNX graphs, which needs no torch."""

from collections.abc import Iterable

import numpy as np


class Session:
    """On one thread: the operations of a plan are too small to share, and a robot has other uses for its cores."""

    def __init__(self, graph: bytes) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        slower = ["MatMulAddFusion"]  # it wraps each layer in two more operations
        self.graph, providers = graph, ["CPUExecutionProvider"]
        self.runtime = onnxruntime.InferenceSession(graph, options, providers, disabled_optimizers=slower)

    def replay(self, inputs: Iterable[np.ndarray]) -> list[np.ndarray] | None:
        """A recorded function's outputs; None if for these inputs it would take another branch."""
        same_branches, *outputs = self.runtime.run(None, {str(i): array for i, array in enumerate(inputs)})
        return outputs if same_branches else None

"""Run a file from `vlwm export` with onnxruntime and NumPy alone.

Usage: python onnx_policy.py POLICY.onnx INPUTS.npz, which holds the file's images, and its `state` if it has one.
On a robot, call `Policy.plan` with fresh frames, send its actions at `about["fps"]`, and call it again.
"""

import json
import sys

import numpy as np
import onnxruntime


class Policy:
    def __init__(self, path, seed=0):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # more gain little, and lose much if a core is busy
        self.session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        self.about = {key: json.loads(text) for key, text in self.session.get_modelmeta().custom_metadata_map.items()}
        self.rng = np.random.default_rng(seed)
        self.last_action = np.full(self.about["action_dim"], np.nan, np.float32)  # none has been sent yet

    def plan(self, inputs, steps_left=0):
        """The actions to send before planning again, and whether the goal is reached."""
        noise = self.rng.standard_normal(self.about["noise_shape"], np.float32)
        inputs = {**inputs, "last_action": self.last_action, "noise": noise, "steps_left": np.array(steps_left)}
        actions, _, reached, familiar = self.session.run(None, inputs)
        if not familiar:
            raise RuntimeError("A frame, the goal or the state is unlike the training data.")
        actions = actions[: self.about["replan_steps"]]
        self.last_action = actions[-1]
        return actions, bool(reached)


if __name__ == "__main__":
    print(json.dumps(Policy(sys.argv[1]).plan(np.load(sys.argv[2]))[0].tolist()))

"""The ONNX file against the agent."""

import numpy as np
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from vlwm.runtime.images import area_weights, resize, resize_any


@given(st.integers(1, 700), st.integers(1, 700), st.sampled_from([16, 56, 64]))
@example(480, 640, 64)
@example(96, 96, 16)
def test_the_graphs_resize_is_the_models_to_the_last_level(height, width, size):
    frame = torch.from_numpy(np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8))
    resized = resize(frame[None], size)[0]
    assert torch.equal(resize_any(frame, size), resized)
    means = area_weights(height, size) @ frame.float().permute(2, 0, 1) @ area_weights(width, size).T
    assert (resized.permute(2, 0, 1) - means).abs().max() <= 0.501

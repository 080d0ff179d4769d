import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st

import vlwm
from vlwm.datasets.collection import demonstrate
from vlwm.runtime.images import resize
from vlwm.tasks import get_task
from vlwm.tasks.tworoom import move

TASK = get_task("tworoom")
coordinates = st.floats(14, 209, width=32)


def test_env_passes_gymnasiums_checks():
    check_env(gymnasium.make("vlwm/TwoRoom-v0", render_mode="rgb_array").unwrapped)


def test_env_restores_a_state_and_ends_at_its_goal():
    env = gymnasium.make("vlwm/TwoRoom-v0", render_mode="rgb_array")
    frame, info = env.reset(options={"state": [50, 100], "goal": [75, 100]})
    assert info["state"].tolist() == [50, 100]
    assert frame.shape == (224, 224, 3)
    assert frame[100, 50].tolist() == [255, 0, 0]
    assert [env.step(np.array([1, 0], np.float32))[2] for _ in range(2)] == [False, True]


def test_demonstrations_have_the_published_length_and_spread():
    episodes = demonstrate(TASK.demonstrator(), range(2000), seed=0)
    assert np.mean([len(episode.states) for episode in episodes]) == pytest.approx(92, abs=2)
    assert np.concatenate([episode.actions for episode in episodes]).std() == pytest.approx(0.868, abs=0.01)


@given(coordinates, coordinates, st.integers(0, 1000))
def test_the_wall_is_crossed_only_at_the_door(x, y, seed):
    here = np.array([[x, y]], np.float32)
    for action in np.random.default_rng(seed).uniform(-3, 3, (1, 2)).repeat(40, 0):
        there = move(here, action[None])
        assert (there[0, 0] < 112) == (here[0, 0] < 112) or 33.25 <= there[0, 1] <= 64.75
        here = there


@given(coordinates, coordinates, st.integers(8, 260))
def test_a_frame_of_any_size_is_the_resized_reference_frame(x, y, size):
    state = torch.tensor([[x, y]])
    assert (TASK.render(state, size).int() - resize(TASK.render(state, 224), size)).abs().max() <= 1


def test_reference_episodes_replay_and_redraw(reference_files):
    data = vlwm.open_dataset(reference_files / "tworoom.h5")
    for episode in data:
        states = data.simulated.states[episode.rows]
        simulation = TASK.restore(states[:1])
        replayed = [simulation.step(action[None], np.ones(1, bool))[0] for action in episode.actions]
        np.testing.assert_allclose(replayed, states[1:], atol=1e-3)
        assert np.abs(data.draw(episode.rows, 224).numpy().astype(int) - episode.frames).max() <= 1

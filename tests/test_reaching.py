"""The recipe for a robot that tells its joints, on a toy hand that fetches a thing among still look-alikes."""

import numpy as np
import onnxruntime
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import vlwm
from vlwm.config import GuideConfig, Hardware
from vlwm.model.encoders.keypoints import mounting
from vlwm.model.guide import ImitatingGuide
from vlwm.model.robot import Joints
from vlwm.training.guidance import Pairs
from vlwm.training.run import prepare

SIZE, HOME = 32, np.array([0.5, 0.15])
SETTINGS = {"encoder": "keypoints", "image_size": SIZE, "latent_dim": 24, "frameskip": 3, "perception_steps": 260}


def episode(rng):
    """The hand goes to the green thing, takes it elsewhere and comes home. A blue one stays where it is."""
    start, end, other = rng.uniform((0.15, 0.4), 0.85, (3, 2))
    times, stops = np.arange(43), [0, 9, 15, 24, 30, 39]
    hand = np.stack([np.interp(times, stops, axis) for axis in np.array([HOME, start, start, end, end, HOME]).T], 1)
    thing = np.where(times[:, None] < 15, start, np.where(times[:, None] < 24, hand, end))
    x, y = np.meshgrid(*[(np.arange(SIZE) + 0.5) / SIZE] * 2)
    floor = np.kron(rng.uniform(40, 110, (8, 8, 1)), np.ones((4, 4, 3)))
    floor[3:8, 3:8] = 255
    frames = np.repeat(floor[None], len(times), 0)
    for places, colour in ((other[None], (0, 0, 255)), (thing, (0, 255, 0)), (hand - (0, 0.06), (255, 0, 0))):
        spot = np.exp(-((x - places[:, :1, None]) ** 2 + (y - places[:, 1:, None]) ** 2) / 0.004)[..., None]
        frames += spot * (colour - frames)
    # The wrist camera looks down from the hand.
    wrist = [
        np.roll(frame, np.round(SIZE * (0.5 - place[::-1])).astype(int), (0, 1))
        for frame, place in zip(frames, hand, strict=True)
    ]
    columns = {"top": frames.astype(np.uint8), "wrist": np.uint8(wrist), "observation.state": np.float32(hand)}
    return columns | {"action": np.float32(hand[1:])}, thing


@pytest.fixture(scope="module")
def columns():
    rng = np.random.default_rng(0)
    episodes = [episode(rng)[0] for _ in range(60)]
    return {name: [each[name] for each in episodes] for name in episodes[0]}


@pytest.fixture(scope="module")
def model(columns, tmp_path_factory):
    still = {name: values for name, values in columns.items() if name != "wrist"}
    return vlwm.train(still, tmp_path_factory.mktemp("hand"), "smoke", device="cpu", **SETTINGS)


def prepared(columns, config):
    return prepare([vlwm.open_dataset(columns)], config, torch.device("cpu"), Hardware())


def test_it_finds_the_hand_and_the_thing_that_it_fetches(model):
    rng = np.random.default_rng(1)
    unseen = [episode(rng) for _ in range(30)]
    for point, moment, truth in ((0, 20, lambda c, _: c["observation.state"]), (1, 0, lambda _, thing: thing)):
        with torch.no_grad():
            found = model.encoder.points(torch.tensor(np.stack([c["top"][moment] for c, _ in unseen])))[:, point]
        errors = found.numpy() - np.stack([truth(*each)[moment] for each in unseen])
        assert np.median(np.linalg.norm(errors - np.median(errors, 0), axis=1)) < 0.05  # 0.2 for a fixed point


def test_a_wrist_camera_is_told_from_a_still_one(columns, model):
    fresh, (top, wrist, *_), _ = prepared(columns, model.config)
    assert (top.rides, wrist.rides) == (False, True)
    corner = mounting.steadiest_place(top.clips, top.network.cells)
    assert (corner - (2 * 5.5 / SIZE - 1)).abs().max() < 0.3
    for stage in (top, wrist):
        stage.finish()
    assert [bool(encoder.things().any()) for encoder in fresh.encoders] == [True, False]


@pytest.fixture(scope="module")
def reopened(columns, model):
    """The trained model, with its stages and their data."""
    fresh, stages, sources = prepared({name: x for name, x in columns.items() if name != "wrist"}, model.config)
    fresh.load_state_dict(model.state_dict())
    return fresh.eval(), stages, sources


def test_only_training_clips_are_knocked_and_each_as_a_whole(reopened):
    _, _, (train, validation, latents) = reopened

    def knocked(rows):
        return ((latents[rows] - latents.inputs.latents(rows)).abs().amax(1) > 1e-4).numpy()

    assert not knocked(validation.frame_rows).any()
    clips = knocked(train.frame_rows).reshape(-1, 43)[:, :42].reshape(-1, 14, 3)
    assert (clips.all(1) == clips.any(1)).all()
    assert 0.6 < clips.mean() < 0.8


def test_after_a_slip_the_targets_glide_back_to_the_recorded_ones(reopened):
    fresh, stages, (train, _, latents) = reopened
    rows, anchor = train.block_starts()[::7], fresh.anchor
    now, blocks, gaps = latents[rows], fresh.to_blocks(train.actions_from(rows, 3)), torch.ones(len(rows))
    pairs = Pairs(rows, now, now, gaps, anchor.relative(blocks, now[:, None]), gaps, gaps)
    strayed = stages[-1].strayed(pairs, np.random.default_rng(0))
    off = fresh.to_actions(anchor.absolute(strayed.actions, strayed.latents[:, None])) - fresh.to_actions(blocks)
    sizes = off.abs().mean((0, 2))
    assert sizes[0] > sizes[1] > 100 * sizes[2:].max()


@given(st.integers(0, 1000))
def test_of_a_far_goal_the_prior_heeds_only_the_things(seed):
    torch.manual_seed(seed)
    guide = ImitatingGuide(GuideConfig(), latent_dim=6, goal_dim=4, block_dim=2)
    guide.of_things[2:] = False
    latents, goals = torch.randn(1, 6), torch.randn(1, 4)

    def changes(blocks, part):
        other = goals + torch.eye(4)[part]
        return not torch.equal(*(guide.propose(latents, g, torch.tensor([blocks])).actions for g in (goals, other)))

    assert [changes(9.0, 0), changes(9.0, 3), changes(2.0, 3)] == [True, False, True]


def test_a_joint_that_only_trembles_is_muted_but_a_small_one_is_not():
    rng = np.random.default_rng(0)
    actions = rng.normal(size=(500, 5)) * [30, 30, 30, 0, 0.02]
    joints = Joints(5)
    joints.fit(actions + rng.normal(0, 1e-3, actions.shape), np.arange(500) // 50, actions)
    assert (joints.weight > 0).tolist() == [True, True, True, False, True]


def test_the_exported_file_plans_as_the_agent_does(columns, model, tmp_path):
    frames, state = columns["top"][0], columns["observation.state"][0][2]
    session = onnxruntime.InferenceSession(vlwm.export(model, tmp_path / "hand.onnx", unfamiliar="act"))
    agent = vlwm.Agent(model, precision="float32", unfamiliar="act")
    noise = torch.randn(agent.planner.noise_shape, generator=torch.Generator().manual_seed(0)).numpy()
    inputs = {"frame": frames[2], "goal": frames[-1], "state": state, "noise": noise, "steps_left": np.array(0)}
    actions = session.run(["actions"], inputs | {"last_action": np.full(2, np.nan, np.float32)})[0]
    np.testing.assert_allclose(actions[:3], agent.plan(frames[2], frames[-1], state), atol=1e-4)
    assert np.abs(actions[:3] - state).max() > 1e-3


def test_too_few_keypoints_are_refused(columns, tmp_path):
    with pytest.raises(vlwm.VlwmError, match="a robot needs 3"):
        vlwm.train(columns, tmp_path, "smoke", keypoints=2, **SETTINGS)

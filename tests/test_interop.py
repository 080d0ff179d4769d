"""Against stable-worldmodel itself. `make interop` runs these in its environment; elsewhere they are skipped."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from lewm_folders import PUBLISHED

import vlwm

swm = pytest.importorskip("stable_worldmodel")
sys.path.append(str(Path(__file__).parent.parent / "benchmarks"))

import peer  # noqa: E402
from omegaconf import OmegaConf  # noqa: E402
from stable_worldmodel.data.formats.hdf5 import HDF5Dataset  # noqa: E402
from stable_worldmodel.wm.utils import save_pretrained  # noqa: E402


@pytest.fixture(scope="module")
def episodes(tmp_path_factory):
    return vlwm.collect("tworoom", tmp_path_factory.mktemp("data") / "a.h5", episodes=20, seed=77)


@pytest.mark.parametrize("published_names", [True, False])
@torch.no_grad()
def test_a_checkpoint_that_the_peer_wrote_gives_its_latents_and_predictions(published_names, episodes, tmp_path):
    theirs, data = peer.lewm("cpu"), vlwm.open_dataset(episodes)
    for parameter in theirs.parameters():  # no zero initialisation may hide a path
        parameter += 0.02 * torch.randn_like(parameter)
    for norm in (theirs.projector.net[1], theirs.pred_proj.net[1]):
        norm.running_mean.normal_(0, 0.3), norm.running_var.uniform_(0.5, 2)
    predictor = {"num_frames": 3, "depth": 6, "heads": 16, "mlp_dim": 2048, "dim_head": 64}
    save_pretrained(theirs.eval(), "run", OmegaConf.create({"predictor": predictor}), cache_dir=str(tmp_path))
    folder = tmp_path / "checkpoints/run"
    if published_names:
        renamed = {}
        for name, tensor in torch.load(folder / "weights.pt").items():
            part, rest = name.split(".", 1)
            for pattern, replacement in PUBLISHED.items() if part == "encoder" else ():
                rest = re.sub(pattern, replacement, rest)
            renamed[f"{part}.{rest}"] = tensor
        torch.save(renamed, folder / "weights.pt")
    ours, frames = vlwm.load(folder, data=data), torch.from_numpy(data[0].frames[:15:5])
    pixels = torch.stack([vlwm.CostModel(ours).transform["pixels"](frame.permute(2, 0, 1)) for frame in frames])
    recorded, actions = (
        torch.from_numpy(a) for a in (np.concatenate([e.actions for e in data]), data[0].actions[None, :35])
    )
    blocks = ((actions - recorded.mean(0)) / recorded.std(0)).view(1, 1, 7, 10)
    latents, gaps = ours.encode(frames)[None], []
    for history in (1, 3):
        expected = theirs.rollout({"pixels": pixels[None, None, :history]}, blocks)["predicted_emb"][0]
        steps = 5 * (history - 1)
        found = ours.predict(latents[:, :history], actions[:, steps:], actions[:, :steps])
        gaps += [
            (latents[:, :history] - expected[:, :history]).abs().max(),
            (found - expected[:, history:]).abs().max(),
        ]
        assert expected.std() > 0.3
    print(f"largest difference: {max(gaps):.1e}")
    assert max(gaps) < 1e-4


def test_our_files_open_there(episodes, tmp_path):
    ours = vlwm.open_dataset(episodes)
    arrays = {"img": [e.frames for e in ours][:4], "actions": [e.actions for e in ours][:4]}
    for path in (episodes, vlwm.convert(arrays, tmp_path / "converted.h5")):
        theirs = HDF5Dataset(path=path).load_episode(3)
        np.testing.assert_array_equal(theirs["pixels"].permute(0, 2, 3, 1), ours[3].frames)
        np.testing.assert_array_equal(theirs["action"][:-1], ours[3].actions)


@pytest.mark.parametrize("solver", ["CEMSolver", "MPPISolver", "GradientSolver"])
def test_a_bundled_model_plans_in_the_peers_evaluation(solver, episodes):
    cost, trials = vlwm.CostModel(vlwm.load("tworoom")), 20
    options = (
        {"num_samples": 4, "n_steps": 30}
        if solver == "GradientSolver"
        else {"num_samples": 100, "n_steps": 10, "topk": 10}
    )
    policy = swm.policy.WorldModelPolicy(
        getattr(peer.solvers, solver)(cost, **options),
        swm.PlanConfig(horizon=5, receding_horizon=5, action_block=5),
        process=cost.process,
        transform=cost.transform,
    )
    world = swm.World("swm/TwoRoom-v1", trials, (224, 224), max_episode_steps=100)
    world.set_policy(policy)
    data = HDF5Dataset(path=episodes, keys_to_load=["pixels", "action", "proprio"])
    starts = {"episodes_idx": list(range(trials)), "start_steps": [0] * trials}
    result = world.evaluate(dataset=data, goal_offset=25, eval_budget=50, callables=peer.TWOROOM_SETUP, **starts)
    print(solver, result["success_rate"])
    assert result["success_rate"] >= 70  # random actions reach about a quarter

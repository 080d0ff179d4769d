"""stable-worldmodel's side of the speed benchmark: its own classes and defaults, LeWM at paper size."""

from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import gymnasium
import h5py
import numpy as np
import stable_worldmodel as swm
import torch
from stable_worldmodel.data.formats.hdf5 import HDF5Dataset
from timing import serve, timed

solvers = getattr(swm, "solver", None) or import_module("stable_worldmodel.planning.solver")  # moved after 0.1.1

ENVIRONMENTS = {
    "tworoom": ("swm/TwoRoom-v1", {}),
    "pusht": ("swm/PushT-v1", {}),
    "cube": ("swm/OGBCube-v0", {"env_type": "single", "ob_type": "states", "visualize_info": False,
                                "width": 224, "height": 224}),
}  # fmt: skip
TWOROOM_SETUP = [
    {"method": "_set_state", "args": {"state": {"value": "proprio"}}},
    {"method": "_set_goal_state", "args": {"goal_state": {"value": "goal_proprio"}}},
]


def lewm(device):
    from stable_worldmodel.wm.lewm.lewm import LeWM
    from stable_worldmodel.wm.lewm.module import MLP, Embedder, Predictor
    from transformers import ViTConfig, ViTModel

    vit = ViTConfig(hidden_size=192, num_attention_heads=3, intermediate_size=768, patch_size=14)
    predictor = Predictor(num_frames=3, depth=6, heads=16, mlp_dim=2048, input_dim=192, hidden_dim=192, dropout=0.1)
    projectors = [MLP(192, 2048, 192, torch.nn.BatchNorm1d) for _ in range(2)]
    model = LeWM(ViTModel(vit, add_pooling_layer=False), predictor, Embedder(10, emb_dim=192), *projectors)
    assert sum(parameter.numel() for parameter in model.parameters()) == 18_034_478
    return model.to(device)


def solver(device, candidates, iterations):
    model = lewm(device).eval().requires_grad_(False)
    if not hasattr(model, "get_cost"):  # after 0.1.1, the cost is apart from the model
        model = swm.planning.ShootingCostEvaluator(model, swm.planning.GoalMSE())
    return solvers.CEMSolver(model, num_samples=candidates, n_steps=iterations, topk=candidates // 10, device=device)


def plan(device, problems, horizon, candidates, iterations, repeats, bfloat16=False):
    cem = solver(device, candidates, iterations)
    space = gymnasium.spaces.Box(-1, 1, (problems, 2))
    cem.configure(action_space=space, n_envs=problems, config=swm.PlanConfig(horizon, horizon, action_block=5))
    frames = torch.randn(problems, 1, 3, 224, 224)
    info = {"pixels": frames, "goal": frames.flip(-1), "action": torch.zeros(problems, 1, 2)}

    def warm_up():
        cem.n_steps = 1
        cem.solve({key: value[:1] for key, value in info.items()})
        cem.n_steps = iterations

    with torch.autocast(device, torch.bfloat16, enabled=bfloat16):
        return {"seconds": timed(lambda: cem.solve(info), repeats, warm_up), "units": problems}


def train(device, frames, repeats):
    """Batches are already in memory, so loading costs the peer nothing here."""
    from stable_worldmodel.wm.loss import SIGReg

    model, regulariser, windows = lewm(device), SIGReg().to(device), frames // 4
    optimiser = torch.optim.AdamW(model.parameters(), 5e-5, weight_decay=1e-3)
    batch = {"pixels": torch.randn(windows, 4, 3, 224, 224), "action": torch.randn(windows, 4, 10)}
    batch = {key: value.to(device) for key, value in batch.items()}

    def update():
        with torch.autocast(device, torch.bfloat16):
            encoded = model.encode(dict(batch))
            latents = encoded["emb"]
            error = model.predict(latents[:, :3], encoded["act_emb"][:, :3]) - latents[:, 1:]
            loss = error.square().mean() + 0.09 * regulariser(latents.transpose(0, 1))
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()

    return {"seconds": timed(update, repeats, update), "units": frames}


def load(path, windows):
    reader = swm.data.LanceDataset if path.endswith(".lance") else HDF5Dataset
    data = reader(path=path, frameskip=5, num_steps=4, keys_to_load=["pixels", "action"])
    sampler = torch.utils.data.RandomSampler(data, num_samples=windows)
    loader = torch.utils.data.DataLoader(data, 16, sampler=sampler, num_workers=2, persistent_workers=True)

    def epoch():
        for _ in loader:
            pass

    return {"seconds": timed(epoch, 3, epoch), "units": windows}


def make_lance(folder):
    swm.data.convert(f"{folder}/ours.h5", f"{folder}/published.lance", dest_format="lance", progress=False)
    return {}


def convert(path):
    with TemporaryDirectory() as folder:
        seconds = timed(lambda: swm.data.convert(path, f"{folder}/a.h5", dest_format="hdf5", progress=False))
        with h5py.File(f"{folder}/a.h5") as file:
            return {"seconds": seconds, "units": len(file["pixels"])}


def collect(task, episodes):
    name, options = ENVIRONMENTS[task]
    if task == "cube":
        from stable_worldmodel.envs.ogbench.expert_policy import ExpertPolicy

        policy, options = (
            ExpertPolicy("plan_oracle"),
            options | {"mode": "data_collection", "terminate_at_goal": False},
        )
    elif task == "pusht":
        from stable_worldmodel.envs.pusht.expert_policy import WeakPolicy

        policy = WeakPolicy()
    else:
        from stable_worldmodel.envs.two_room.expert_policy import ExpertPolicy

        policy = ExpertPolicy(action_noise=2.0)
    steps = 200 if task == "cube" else 100
    world = swm.World(name, min(episodes, 4), (224, 224), max_episode_steps=steps, **options)
    world.set_policy(policy)
    with TemporaryDirectory() as folder:
        path = Path(folder) / "data.h5"
        seconds = timed(lambda: world.collect(path, episodes, seed=0, format="hdf5", progress=False))
        with h5py.File(path) as file:
            return {"seconds": seconds, "units": len(file["pixels"])}


def evaluate(device, path, trials, candidates, iterations):
    def to_tensor(image):
        return image.float() / 255

    data = HDF5Dataset(path=path, keys_to_load=["pixels", "action", "proprio"])
    world = swm.World("swm/TwoRoom-v1", trials, (224, 224), max_episode_steps=100)
    config, transform = swm.PlanConfig(5, 5, action_block=5), dict.fromkeys(["pixels", "goal"], to_tensor)
    world.set_policy(swm.policy.WorldModelPolicy(solver(device, candidates, iterations), config, transform=transform))
    episodes = np.flatnonzero(data.lengths > 75)[:trials].tolist()

    def run():
        world.evaluate(dataset=data, episodes_idx=episodes, start_steps=[0] * trials, goal_offset=75,
                       eval_budget=50, callables=TWOROOM_SETUP)  # fmt: skip

    return {"seconds": timed(run), "units": trials}


if __name__ == "__main__":
    serve(globals())

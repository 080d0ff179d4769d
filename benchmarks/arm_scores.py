"""Does `vlwm score` rank models as the closed loop does? Good and bad models on the simulated arm of arm.py.

The first run is also scored with noise in its weights, and beside plain behaviour cloning from its own latents.
Usage: python benchmarks/arm_scores.py OUT.jsonl RUN [RUN ...] [--trials N] [--first N]
"""

import argparse
import copy
from pathlib import Path

import arm
import numpy as np
import torch
from torch import nn

import vlwm
from vlwm.evaluation.subject import Subject
from vlwm.runs.run import Run
from vlwm.runtime.files import write_rows

CHUNK_STEPS, REACH_STEPS, UPDATES = 21, 120, 3000


@torch.no_grad()
def spoiled(model, share):
    """With noise in the prior's and the predictor's weights, as a share of each layer's deviation."""
    model, rng = copy.deepcopy(model), torch.Generator().manual_seed(0)
    for weight in (*model.guide.prior.parameters(), *model.predictor.parameters()):
        if weight.ndim == 2:
            weight.add_(share * weight.std() * torch.randn(weight.shape, generator=rng))
    return model


def planning(model):
    def make_policy(goal):
        agent = vlwm.Agent(model, unfamiliar="hold")

        def policy(observe):
            if not agent.needs_frame:
                return agent.act(None, goal)
            seen = observe()
            return agent.act(seen, goal, seen.pop(arm.STATE))

        return policy

    return make_policy


def cloning(model, data):
    """An MLP from the latent and a later frame's to the next targets less the joints, on the same episodes."""
    subject = Subject.of(model, data, "validation")
    rows = subject.rows(subject.fitted, len(data.actions))
    latents = torch.zeros(len(data.actions), model.latent_dim).index_copy(
        0, torch.from_numpy(rows), subject.latents(rows)
    )
    last, size = (data.offsets + data.lengths - 1)[data.episode_of(rows)], model.picture_dim
    moves = torch.from_numpy(
        data.actions[np.minimum(rows[:, None] + np.arange(CHUNK_STEPS), last[:, None] - 1)] - data.state[rows, None]
    )
    scale, rng = moves.std((0, 1)), np.random.default_rng(0)
    torch.manual_seed(0)
    net = nn.Sequential(
        nn.Linear(model.latent_dim + size, 256),
        nn.GELU(),
        nn.Linear(256, 256),
        nn.GELU(),
        nn.Linear(256, moves[0].numel()),
    )
    optimiser = torch.optim.AdamW(net.parameters(), weight_decay=0.1, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 5e-3, total_steps=UPDATES)
    for _ in range(UPDATES):
        batch = rng.integers(len(rows), size=256)
        goals = latents[np.minimum(rows[batch] + rng.integers(1, REACH_STEPS, 256), last[batch]), :size]
        optimiser.zero_grad()
        nn.functional.l1_loss(
            net(torch.cat([latents[rows[batch]], goals], 1)), (moves[batch] / scale).flatten(1)
        ).backward()
        optimiser.step()
        schedule.step()

    def make_policy(goal):
        target, queue = model.encode(goal), []

        @torch.no_grad()
        def policy(observe):
            if not queue:
                seen = observe()
                joints = seen.pop(arm.STATE)
                chunk = net(torch.cat([model.encode(seen, joints), target])).view(CHUNK_STEPS, -1) * scale
                queue.extend(chunk[: model.frameskip].numpy() + joints)
            return queue.pop(0)

        return policy

    return make_policy


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path), parser.add_argument("runs", type=Path, nargs="+")
    parser.add_argument("--trials", type=int, default=50), parser.add_argument("--first", type=int, default=0)
    options, env, rows = parser.parse_args(), arm.Arm(), []
    models, data = {run.name: vlwm.load(run) for run in options.runs}, Run.at(options.runs[0]).dataset({})
    trained = models[options.runs[0].name]
    models |= {f"weights spoiled by {share}": spoiled(trained, share) for share in (0.15, 0.4)}
    for name, model in {**models, "behaviour cloning": None}.items():
        make_policy = planning(model) if model else cloning(trained, data)
        row = {
            "model": name,
            "successes": [arm.succeeds(env, options.first + i, make_policy) for i in range(options.trials)],
        }
        if model:
            score = vlwm.score(model, data)
            *_, path, end = score.shares["the plan"]
            row |= {"offline_path": path, "offline_end": end, "grade": score.grade}
        write_rows(options.out, rows := [*rows, row])
        print(row | {"successes": sum(row["successes"])}, flush=True)

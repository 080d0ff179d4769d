"""What a model measures from the data, beside what it learns: its actions' habits, and what is familiar."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from vlwm.data.corpus import Segments
from vlwm.model.familiarity import EXAMPLES, layouts, tints
from vlwm.model.world_model import WorldModel
from vlwm.runtime.sampling import evenly
from vlwm.training.latents import LatentTable

_PAIRS, _FRAMES = 20_000, 768
_MARGINS = torch.tensor([1.2, 2.0, 1.6, 2.0, 2.3, 2.0])  # for each fault, over validation frames' 99th percentile
_REACHED_BLOCKS = 0.15


def affordable(model: WorldModel, count: int) -> int:
    """`count` frames for a check; fewer if they are large, or if the check would otherwise outlast the training."""
    optim, shrink = model.config.optim, min(1, (64 / model.config.model.image_size) ** 2)
    return max(16, int(shrink * min(count, optim.steps * optim.batch_size or count)))


def fit_habits(model: WorldModel, train: Segments, fine_tunes: bool) -> None:
    """A model that is fine-tuned keeps its scales, and widens its limits."""
    corpus, rows, habits = train.corpus, train.action_rows, model.habits
    actions, states = corpus.actions[rows], None if corpus.state is None else corpus.state[rows]
    if not fine_tunes:
        model.fit_actions(habits.angles.fit(actions))
    unwrapped = habits.angles.unwrapped(torch.from_numpy(actions))
    model.action_low.copy_(model.action_low.minimum(unwrapped.amin(0)))
    model.action_high.copy_(model.action_high.maximum(unwrapped.amax(0)))
    if model.joints and states is not None:
        model.joints.widen(states) if fine_tunes else model.joints.fit(states, train.last_rows(rows), actions)
        states = habits.angles.unwrapped(torch.from_numpy(states)).numpy() if states.shape == actions.shape else states
    earlier = habits.step.nan_to_num(posinf=0)
    habits.fit(unwrapped.numpy(), np.diff(rows, prepend=-2) == 1, states)
    habits.step.copy_(habits.step.maximum(earlier))


class _Places(NamedTuple):
    """The linear map from a latent to the action taken there, and what it shows of each number in an action."""

    weight: Tensor
    bias: Tensor
    strays: Tensor
    """How far a plan's actions lie from it."""
    placed: Tensor
    absolute: Tensor


def fit_anchor(model: WorldModel, train: Segments, frozen: LatentTable | None) -> None:
    places, anchor, repeats = _places(model, train, frozen), model.anchor, model.frameskip
    anchored = places.placed & model.habits.levels[:, 0].isnan().cpu()  # a switch is set, not nudged
    anchor.weight.copy_((places.weight * anchored).repeat(1, repeats).float())
    anchor.bias.copy_((places.bias * anchored).repeat(repeats).float())
    anchor.scale.copy_(torch.where(anchored, places.strays.clamp(min=1e-3), 1).repeat(repeats).float())


def calibrate(model: WorldModel, train: Segments, validation: Segments, latents: LatentTable | None) -> None:
    """Once the model is trained: how it holds still, and when."""
    model.habits.absolute.copy_(_places(model, train, latents).absolute)
    _fit_familiarity(model, train, validation)


def _places(model: WorldModel, train: Segments, latents: LatentTable | None) -> _Places:
    """Where the robot is explains an absolute action, and how it moves explains a relative one."""
    rows, reach, habits = _spread(train.block_starts(), _PAIRS), model.config.guide.lookahead, model.habits
    blocks = (
        model.to_blocks(train.actions_from(rows, max(reach, 4))).cpu().double().unflatten(-1, (model.frameskip, -1))
    )
    pairs, actions = np.stack([rows, rows + model.frameskip]), blocks[:, 0, 0]
    seen = torch.zeros(*pairs.shape, model.latent_dim, dtype=torch.float64)
    if model.joints:  # quieter than any picture
        seen[..., model.picture_dim :] = model.joints(train.corpus.state_of(pairs)).cpu()
    elif latents:
        seen[:] = latents[pairs].cpu()
    weight, bias, by_place = _regression(seen[0], actions)
    for i, joint in enumerate(habits.follows.tolist()):
        if joint >= 0:  # other joints would only add what is peculiar to the training episodes
            weight[:, i], own = 0, model.picture_dim + joint
            weight[own, i], bias[i], by_place[i] = (
                x.squeeze() for x in _regression(seen[0][:, [own]], actions[:, [i]])
            )
    by_motion = _regression(seen[1] - seen[0], blocks[:, 0].mean(1))[2]
    placed = (by_place > 0.5) & (by_place > by_motion)
    # What no latent shows is judged by how long it keeps its value.
    lasting = 1 - (blocks[:, -1, -1] - actions).var(0, correction=0) / (2 * actions.var(0, correction=0) + 1e-12)
    lingers = (lasting > 0.7) & (by_motion < 0.3) & (placed.any() | ~seen.any())
    switch = (habits.levels[:, 0] == habits.levels[:, 2]).cpu()  # two values, repeated
    never_zero = ((model.action_low > 0) | (model.action_high < 0)).cpu()
    strays = (blocks[:, :reach] - (seen[0] @ weight + bias)[:, None, None]).square().mean((0, 1, 2)).sqrt()
    return _Places(weight, bias, strays, placed, placed | lingers | switch | never_zero)


def _regression(inputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """A linear map's weight and bias, and the share of each target's variance that it explains."""
    centred, scale = inputs - inputs.mean(0), inputs.square().mean(0).sqrt() + 1e-9
    gram = (centred / scale).T @ (centred / scale) + 1e-5 * len(inputs) * torch.eye(inputs.shape[1])
    weight = torch.linalg.solve(gram, (centred / scale).T @ targets) / scale[:, None]
    explained = (centred @ weight).square().mean(0) / (targets.var(0, correction=0) + 1e-12)
    return weight, targets.mean(0) - inputs.mean(0) @ weight, explained


@torch.no_grad()
def _fit_familiarity(model: WorldModel, train: Segments, validation: Segments) -> None:
    """The limits let pass validation frames, as they are and under the small changes of any real camera."""
    corpus, rng = train.corpus, torch.Generator().manual_seed(0)
    known, held_out = (_spread(part.block_starts(), affordable(model, _FRAMES)) for part in (train, validation))
    moves, flickers = [], []
    for camera, (encoder, check) in enumerate(zip(model.encoders, model.familiarity, strict=True)):

        def encoded(frames: Tensor, encoder: torch.nn.Module = encoder) -> Tensor:
            return torch.cat([encoder(part).float() for part in frames.split(64)])

        frames, others = corpus.frames(known, camera), corpus.frames(held_out, camera)
        latents, later = encoded(frames), encoded(corpus.frames(known + model.frameskip, camera))
        variances, axes = torch.linalg.eigh(torch.cat([latents, later]).cpu().T.cov())
        check.centre.copy_(latents.mean(0))
        check.whitening.copy_(axes / (variances + 0.05 * variances.mean() + 1e-12).sqrt())
        check.examples.copy_(layouts(frames[np.resize(evenly(len(frames), EXAMPLES), EXAMPLES)]))
        check.tint.copy_(tints(frames).mean(0))
        own = encoded(others)
        # What the encoder makes of a changed picture is not forgiven: a latent that strays cannot be planned from.
        pairs = ((frames, latents), (others, own), (_disturbed(others, rng), own))
        worst = torch.stack([check.measures(*pair).cpu().quantile(0.99, dim=0) for pair in pairs]).amax(0)
        check.limits.copy_(_MARGINS * worst)
        moves.append(later - latents)
        flickers.append(encoded(_noisy(others, 2, rng)) - own)
    pace, flicker = (torch.cat(parts, 1).norm(dim=1).cpu() for parts in (moves, flickers))
    model.pace.copy_(pace.median().clamp(min=1e-6))
    model.tolerance.copy_(flicker.quantile(0.9).clamp(_REACHED_BLOCKS * pace.median(), 0.5 * pace.median()))


def _disturbed(frames: Tensor, rng: torch.Generator) -> Tensor:
    """With other light, a nudged camera, a new small object, and noise or blur."""
    count, size = frames.shape[:2]
    gains = (0.8 + 0.4 * torch.rand(count, 1, 1, 1, generator=rng)) * (
        0.9 + 0.2 * torch.rand(count, 1, 1, 3, generator=rng)
    )
    changed, side = frames.cpu() * gains, max(1, size // 8)
    for frame, (dy, dx, y, x, level) in zip(changed, torch.rand(count, 5, generator=rng).tolist(), strict=True):
        rows, columns = ((torch.arange(size) + round((d - 0.5) * size / 12)).clamp(0, size - 1) for d in (dy, dx))
        frame.copy_(frame[rows][:, columns])
        frame[int(y * size) :, int(x * size) :][:side, :side] = 255 * level
    changed[::4, 1:, 1:] = (changed[::4, 1:, 1:] + changed[::4, :-1, :-1]) / 2
    return _noisy(changed, 10 * torch.rand(count, 1, 1, 1, generator=rng), rng).to(frames.device)


def _noisy(frames: Tensor, levels: Tensor | float, rng: torch.Generator) -> Tensor:
    noise = (levels * torch.randn(frames.shape, generator=rng)).to(frames.device)
    return (frames + noise).round().clamp(0, 255).byte()


def _spread(rows: np.ndarray, count: int) -> np.ndarray:
    return rows[evenly(len(rows), count)]

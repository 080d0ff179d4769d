"""Whether a model can see: a low latent error proves nothing, since a latent of the background is easy to predict."""

import io

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageDraw
from torch import Tensor, nn

from vlwm.evaluation.subject import Subject
from vlwm.model.encoders.base import Encoder
from vlwm.model.predictor import Context
from vlwm.model.world_model import even_chunks
from vlwm.runs.records import Eyesight, Grade
from vlwm.training.calibration import affordable

_STRETCHES, _PAIRS, _RIVALS, _BLOCKS = 400, 3000, 7, 2
_SIDE, _CELLS, _NOISE_LEVELS = 48, 8, 16
_TELLS, _FOLLOWS = (0.3, 0.5), (0.04, 0.1)  # below the first is bad, and below the second doubtful
_SHOWN, _TILE = 6, 160
_COLOURS = ("#e6194b", "#3cb44b", "#ffe119", "#4363d8", "#f58231", "#911eb4", "#42d4f4", "#f032e6")


@torch.no_grad()
def examine(subject: Subject) -> Eyesight:
    rows = subject.stretches(_BLOCKS * subject.model.frameskip, affordable(subject.model, _STRETCHES))[:, [0, -1]]
    latents = subject.latents(rows)
    tells, follows = _tells_actions(subject, rows, latents), _follows_motion(subject, rows, latents)
    facts = (
        f"It tells the true actions from {_RIVALS} others in {tells:.0%} of stretches "
        f"(chance is {1 / (_RIVALS + 1):.0%}), and its latents explain {max(follows, 0):.0%} "
        "of where the picture changes."
    )
    verdicts: list[tuple[Grade, str]] = [
        ("bad", "The model cannot see what matters; do not plan with it. Try the default encoder, or more episodes."),
        ("doubtful", "The model sees only part of what happens; look at the report's pictures before you trust it."),
        ("good", "The model sees what moves, and what the actions do."),
    ]
    grade, verdict = verdicts[min(np.searchsorted(_TELLS, tells), np.searchsorted(_FOLLOWS, follows))]
    return Eyesight(
        grade=grade, verdict=f"{verdict} {facts}", tells_actions=tells, rivals=_RIVALS, follows_motion=follows
    )


def _tells_actions(subject: Subject, rows: np.ndarray, latents: Tensor) -> float:
    """Judged by the pictures alone. Others' absolute actions are moved to start here, or any model could tell."""
    model, start, steps = subject.model, latents[:, :1], rows[0, 1] - rows[0, 0]
    blocks = model.to_blocks(torch.from_numpy(subject.dataset.actions[rows[:, :1] + np.arange(steps)]).to(model.device))
    rng = np.random.default_rng(0)
    others = (np.arange(len(rows))[:, None] + rng.integers(1, max(2, len(rows)), (len(rows), _RIVALS))) % len(rows)
    rivals = model.anchor.absolute(model.anchor.relative(blocks, start)[others], start[:, None])
    rollout = model.predictor.rollout(Context(start), even_chunks(blocks.shape[1], model.config.model.longest_jump))
    ends = rollout(torch.cat([blocks[:, None], rivals], 1))[:, :, -1]
    errors = (ends - latents[:, 1:])[..., : model.picture_dim].square().sum(-1)
    best = errors <= errors.amin(1, keepdim=True)
    return (best[:, 0] / best.sum(1)).mean().item()


def _follows_motion(subject: Subject, rows: np.ndarray, latents: Tensor) -> float:
    """A small network learns, on other episodes, where pixels changed between two frames from their latents alone."""
    steps, size = rows[0, 1] - rows[0, 0], subject.model.picture_dim
    known = subject.rows(subject.fitted, affordable(subject.model, _PAIRS), steps)[:, None] + [0, steps]
    fit, test = subject.latents(known)[..., :size].cpu(), latents[..., :size].cpu()
    mean, scale = fit.mean((0, 1)), fit.std((0, 1)).mean() + 1e-9
    pace = (fit[:, 1] - fit[:, 0]).square().mean().sqrt() + 1e-9
    fit, test = (
        torch.cat([(z.mean(1) - mean) / scale, (z[:, 1] - z[:, 0]) / pace, (z[:, 1] - z[:, 0]).abs() / pace], 1)
        for z in (fit, test)
    )
    changed, truth = _changes(subject, known), _changes(subject, rows)
    usual, spread = changed.mean(0), changed.std(correction=0) + 1e-9
    with torch.random.fork_rng([]), torch.enable_grad():
        torch.default_generator.manual_seed(0)
        net = nn.Sequential(
            nn.Linear(3 * size, 128), nn.GELU(), nn.Linear(128, 128), nn.GELU(), nn.Linear(128, len(usual))
        )
        optimiser, updates = (
            torch.optim.AdamW(net.parameters(), 5e-3, weight_decay=0.1, fused=True),
            min(600, len(fit) // 4 + 1),
        )
        for update in range(updates):
            batch, optimiser.param_groups[0]["lr"] = torch.randint(len(fit), (128,)), 1e-2 * (1 - update / updates)
            optimiser.zero_grad()
            F.mse_loss(net(fit[batch]), (changed[batch] - usual) / spread).backward()
            optimiser.step()
    return 1 - (F.mse_loss(usual + spread * net(test), truth) / (truth - usual).square().mean().clamp(min=1e-12)).item()


def _changes(subject: Subject, pairs: np.ndarray) -> Tensor:
    maps = []
    for frames in subject.observe(pairs.ravel(), _SIDE).frames.values():
        first, second = frames.unflatten(0, pairs.shape).short().unbind(1)
        moved = ((first - second).abs().amax(-1) > _NOISE_LEVELS).float()
        maps.append(F.avg_pool2d(moved, _SIDE // _CELLS).flatten(1).sqrt())
    return torch.cat(maps, 1)


@torch.no_grad()
def attention_picture(subject: Subject) -> bytes:
    """Held-out frames, a row for each camera, with what its encoder attends to. As WebP."""
    rows = subject.rows(subject.tested, min(_SHOWN, affordable(subject.model, 800) // 16))
    lines: list[np.ndarray] = []
    for encoder, frames in zip(subject.model.encoders, subject.observe(rows).frames.values(), strict=True):
        tile = (_TILE * frames.shape[2] // frames.shape[1], _TILE)
        images = [Image.fromarray(frame).resize(tile) for frame in frames.numpy()]
        prepared = encoder.prepared(frames.to(subject.model.device))
        points = encoder.points(prepared)
        for i, image in enumerate(images):
            if points is None:
                shade = Image.fromarray(_unimportance(encoder, prepared[i])).resize(tile, Image.Resampling.BILINEAR)
                image.paste("black", mask=shade)
            for k, (x, y) in enumerate([] if points is None else (points[i].cpu().numpy() * tile).tolist()):
                ImageDraw.Draw(image).ellipse((x - 4, y - 4, x + 4, y + 4), _COLOURS[k % len(_COLOURS)], "white")
        lines.append(
            np.pad(
                np.stack([np.asarray(image) for image in images], 1),
                ((2, 2), (0, 0), (2, 2), (0, 0)),
                constant_values=255,
            ).reshape(_TILE + 4, -1, 3)
        )
    width = max(line.shape[1] for line in lines)
    sheet = np.vstack(
        [np.pad(line, ((0, 0), (0, width - line.shape[1]), (0, 0)), constant_values=255) for line in lines]
    )
    Image.fromarray(sheet).save(buffer := io.BytesIO(), "WEBP", quality=90)
    return buffer.getvalue()


def _unimportance(encoder: Encoder, frame: Tensor, cells: int = 6) -> np.ndarray:
    """For each cell of a frame, from 0 to 200: how little the latent changes when that cell is painted over."""
    index = torch.arange(len(frame), device=frame.device) * cells // len(frame)
    covered = (index[:, None] * cells + index) == torch.arange(cells**2, device=frame.device)[:, None, None]
    painted = torch.where(covered[..., None], frame.float().mean((0, 1)).byte(), frame)
    effect = (encoder(painted) - encoder(frame[None])).norm(dim=1).view(cells, cells)
    return (200 * (1 - effect / (effect.max() + 1e-12))).byte().cpu().numpy()

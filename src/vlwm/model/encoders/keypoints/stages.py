"""Training in two stages: find the agent and the things that it moves, then place those that matter precisely."""

from abc import abstractmethod
from dataclasses import replace
from functools import _lru_cache_wrapper, cache

import numpy as np
import torch
from torch import Tensor, nn

from vlwm.config import OptimConfig
from vlwm.model.encoders.keypoints import selection
from vlwm.model.encoders.keypoints.clips import Clips, difference
from vlwm.model.encoders.keypoints.losses import WEIGHTS, Control, Objects, Seen
from vlwm.model.encoders.keypoints.network import Network, Sight
from vlwm.model.encoders.keypoints.views import Warp, cluttered, degraded
from vlwm.model.stage import Episodes, Stage, sample

_PAIRS, _ADJACENT, _FRAMES_PER_STEP = 24, 18, 16
_MOST_OBSERVED, _MOST_SELECTION_STEPS = 4000, 400


class _KeypointStage(Stage):
    settled: bool

    def __init__(
        self, network: Network, control: Control, clips: "_lru_cache_wrapper[Clips]", optim: OptimConfig
    ) -> None:
        super().__init__(replace(optim, weight_decay=0.01, muon=True))
        self.network, self.control, self.clips = network, control, clips

    @abstractmethod
    def terms(self, seen: Seen, progress: float) -> dict[str, Tensor]:
        """The stage's own losses."""

    def losses(self, update: int) -> dict[str, Tensor]:
        network, clips, device = self.network, self.clips(), self.network.used.device.type
        with torch.autocast(device, enabled=False):
            pairs = clips.pairs(sample(clips.starts, _PAIRS), _ADJACENT)
            warp = Warp(pairs.first, upright=self.settled * _PAIRS // 2)
            views = torch.cat([pairs.first, pairs.second, warp.images(pairs.first)])
            views = degraded(cluttered(views) if self.settled else views)
        maps = network.maps(views)
        with torch.autocast(device, enabled=False):
            first, second, warped = network.read(maps).split(_PAIRS)
            seen = Seen(pairs, network.cells, warp, first, second, warped, network.used.float())
            terms = self.terms(seen, update / self.steps)
        return {"loss": torch.stack([WEIGHTS[name] * term for name, term in terms.items()]).sum(), **terms}

    def observed(self) -> tuple[Sight, Sight, Tensor]:
        starts = self.clips().starts
        return selection.observe(
            self.network, self.clips(), np.sort(sample(starts, min(_MOST_OBSERVED, 8 * self.steps)))
        )


class Discovery(_KeypointStage):
    name, settled = "discovery", False

    def __init__(self, network: Network, episodes: Episodes, optim: OptimConfig) -> None:
        steps, device = optim.perception_steps, network.used.device
        control = Control(episodes.frameskip, episodes.blocks(episodes.first_rows[:1], 1).numel() // episodes.frameskip)
        clips = cache(lambda: Clips(episodes, _FRAMES_PER_STEP * steps, optim.seed))
        super().__init__(network, control, clips, replace(optim.annealed(0.018), schedule_stretch=1.5))
        self.steps = max(1, min(steps // 2, 600 + steps // 8))
        self.objects = Objects(len(network.used), network.cells.side**2)
        self.helpers = nn.ModuleList([control, self.objects]).to(device)
        self.trained = nn.ModuleList([network, self.helpers])

    def terms(self, seen: Seen, progress: float) -> dict[str, Tensor]:
        """Foreground is what differs from the clip at other times, which needs no fixed background."""
        pairs, clips, pooled = seen.pairs, self.clips(), seen.cells.pooled
        following, usual = clips.images(pairs.rows + 1), clips.backgrounds(pairs.rows)
        change, foreground = difference(pairs.first, following), difference(pairs.first, usual)
        moving = pooled(change * foreground), pooled(change * difference(following, usual))
        resting = pooled(foreground) * (1 - 3 * pooled(change)).clamp(min=0)
        movable = foreground.maximum(difference(pairs.first, clips.images(clips.any_time(pairs.rows))))
        # These reward whatever is easiest to follow, so they come in slowly.
        late = seen.consistency(settled=False) | {"template": self.objects.template(seen, movable)}
        terms = {name: min(1, 4 * progress) * term for name, term in late.items()}
        terms["coverage"] = self.objects.coverage(seen, pooled(foreground), resting)
        return terms | self.control(seen, moving, min(1, 2.5 * progress))

    def finish(self) -> None:
        selection.choose_keypoints(self.network, *self.observed(), min(self.steps, _MOST_SELECTION_STEPS))


class Refinement(_KeypointStage):
    name, settled = "perception", True

    def __init__(self, discovery: Discovery, optim: OptimConfig) -> None:
        super().__init__(discovery.network, discovery.control, discovery.clips, optim.annealed(0.01))
        self.steps = max(1, optim.perception_steps - discovery.steps)
        self.helpers = nn.ModuleList([self.control])
        self.trained = nn.ModuleList([self.network, self.helpers])

    def terms(self, seen: Seen, progress: float) -> dict[str, Tensor]:
        pairs, pooled = seen.pairs, seen.cells.pooled
        change, foreground = pooled(pairs.change), pooled(difference(pairs.first, self.clips().backgrounds(pairs.rows)))
        terms = seen.consistency(settled=True) | self.control(seen, (change, change), 1.0)
        return terms | {"holding": seen.holding(foreground)}

    def finish(self) -> None:
        selection.fit_latent(self.network, *self.observed())
        self.clips.cache_clear()

"""The latents of a frozen encoder, computed once for all the stages that follow."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from vlwm.runtime import distributed
from vlwm.runtime.console import ProgressBar
from vlwm.training.inputs import Inputs


class LatentTable:
    def __init__(self, inputs: Inputs) -> None:
        self.inputs, self.model, self.corpus, self.rows = inputs, inputs.model, inputs.corpus, inputs.rows

    def __getitem__(self, rows: np.ndarray) -> Tensor:
        index = torch.from_numpy(rows.ravel()).to(self.model.device)
        return self.table.index_select(0, index).unflatten(0, rows.shape)

    @cached_property
    def table(self) -> Tensor:
        """A latent for each row of the corpus; NaN for rows of other episodes, so that none can be used."""
        shape = (len(self.corpus.actions), self.model.latent_dim)
        table = torch.zeros(shape, device=self.model.device)
        passes = list(self._passes())
        with ProgressBar() as bar, torch.autocast(self.model.device.type, enabled=False), torch.random.fork_rng([]):
            for i in bar.track(distributed.share(np.arange(len(passes))), description="encoding"):
                rows, setups = passes[i]
                torch.manual_seed(i)
                table[rows] = self.inputs.latents(rows) if setups is None else self.inputs.knocked_latents(rows, setups)
        table[np.setdiff1d(np.arange(len(table)), self.rows, assume_unique=True)] = torch.nan
        return distributed.total(table)

    def _passes(self) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
        """Rows to encode at once and, if their camera is knocked, the clip of each.

        A clip is an episode's rows whole blocks apart. No sample spans two, so each counts as a further episode.
        """
        step, skip, offsets = self.inputs.frames_per_pass, self.model.frameskip, self.corpus.offsets
        rows = self.inputs.train_rows
        episodes = np.searchsorted(offsets, rows, side="right") - 1
        clips = skip * episodes + (rows - offsets[episodes]) % skip
        knocked = np.random.default_rng(0).random(skip * len(offsets))[clips] < self.model.config.data.knocked_share
        plain = np.setdiff1d(self.rows, rows[knocked], assume_unique=True)
        for first in range(0, len(plain), step):
            yield plain[first : first + step], None
        order = np.argsort(clips[knocked], kind="stable")
        rows, clips = rows[knocked][order], clips[knocked][order]
        starts = np.unique(np.searchsorted(clips, clips[::step]))  # a clip stays within one pass
        for part in np.split(np.arange(len(rows)), starts)[1:]:
            yield rows[part], np.unique(clips[part], return_inverse=True)[1]

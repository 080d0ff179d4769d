"""The latents of a frozen encoder, computed once for all the stages that follow."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from vlwm import distributed
from vlwm.console import ProgressBar
from vlwm.data.corpus import Segments
from vlwm.model.world_model import WorldModel


class LatentTable:
    def __init__(self, model: WorldModel, *parts: Segments) -> None:
        self.model, self.corpus = model, parts[0].corpus
        self.rows = np.unique(np.concatenate([part.frame_rows for part in parts]))

    def __getitem__(self, rows: np.ndarray) -> Tensor:
        index = torch.from_numpy(rows.ravel()).to(self.model.device)
        return self.table.index_select(0, index).unflatten(0, rows.shape)

    @cached_property
    def table(self) -> Tensor:
        """A latent for each row of the corpus; NaN for rows of other episodes, so that none can be used."""
        shape = (len(self.corpus.actions), self.model.config.model.latent_dim)
        table = torch.zeros(shape, device=self.model.device)
        own, step = distributed.share(self.rows), max(1, (1 << 21) // self.corpus.size**2)
        with ProgressBar() as bar, torch.autocast(self.model.device.type, enabled=False):
            for first in bar.track(range(0, len(own), step), description="encoding"):
                rows = own[first : first + step]
                table[rows] = self.model.encode(self.corpus.frames(rows))
        table[np.setdiff1d(np.arange(len(table)), self.rows, assume_unique=True)] = torch.nan
        return distributed.total(table)

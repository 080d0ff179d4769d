"""The latents of a frozen encoder, computed once for all the stages that follow."""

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
        own, step = distributed.share(self.rows), self.inputs.frames_per_pass
        with ProgressBar() as bar, torch.autocast(self.model.device.type, enabled=False):
            for first in bar.track(range(0, len(own), step), description="encoding"):
                rows = own[first : first + step]
                table[rows] = self.inputs.latents(rows)
        table[np.setdiff1d(np.arange(len(table)), self.rows, assume_unique=True)] = torch.nan
        return distributed.total(table)

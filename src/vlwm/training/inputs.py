"""What encoders read: frames, or a frozen backbone's features of them."""

from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from vlwm.data.corpus import Segments
from vlwm.model.encoders.backbone import BackboneEncoder
from vlwm.model.world_model import WorldModel
from vlwm.runtime import distributed
from vlwm.runtime.console import ProgressBar

_CALIBRATION_FRAMES = 2048


class CameraEpisodes:
    """`Episodes` for an encoder's own stages."""

    def __init__(self, model: WorldModel, segments: Segments, camera: int = 0) -> None:
        self.model, self.segments, self.camera, self.frameskip = model, segments, camera, segments.frameskip
        self.frame_rows, self.block_starts = segments.frame_rows, segments.block_starts()
        self.first_rows = np.intersect1d(segments.corpus.offsets, segments.frame_rows)

    def frames(self, rows: np.ndarray) -> Tensor:
        return self.segments.corpus.frames(rows, self.camera)

    def blocks(self, rows: np.ndarray, count: int) -> Tensor:
        return self.model.to_blocks(self.segments.actions_from(rows, count))

    def state(self, rows: np.ndarray) -> Tensor | None:
        state = self.segments.corpus.state_of(rows)
        return self.model.joints(state) if self.model.joints else None

    def last_rows(self, rows: np.ndarray) -> np.ndarray:
        return self.segments.last_rows(rows)


class Inputs:
    def __init__(self, model: WorldModel, train: Segments, validation: Segments) -> None:
        self.model, self.corpus, self.train_rows = model, train.corpus, train.frame_rows
        self.rows = np.union1d(train.frame_rows, validation.frame_rows)
        self.frames_per_pass = max(1, (1 << (21 if model.device.type == "cpu" else 25)) // self.corpus.size**2)

    def __getitem__(self, rows: np.ndarray) -> list[Tensor]:
        """One for each camera."""
        return [self.corpus.frames(rows, camera) for camera in range(len(self.corpus.cameras))]

    def latents(self, rows: np.ndarray) -> Tensor:
        return self.model.encode(
            dict(zip(self.model.robot.cameras, self[rows], strict=True)), self.corpus.state_of(rows)
        )

    def knocked_latents(self, rows: np.ndarray, setups: np.ndarray) -> Tensor:
        each = zip(self.model.robot.cameras, self.model.encoders, self[rows], strict=True)
        frames = {camera: encoder.knocked(images, torch.from_numpy(setups)) for camera, encoder, images in each}
        return self.model.encode(frames, self.corpus.state_of(rows))

    def sample(self) -> list[Tensor]:
        count = min(_CALIBRATION_FRAMES, 4 * self.frames_per_pass)
        return self[self.train_rows[:: -(-len(self.train_rows) // count)]]


class CachedFeatures(Inputs):
    """Each frame passes through the backbone once. The features wait on disk, so an interruption keeps them."""

    def __init__(
        self, model: WorldModel, train: Segments, validation: Segments, path: Path, dtype: torch.dtype
    ) -> None:
        super().__init__(model, train, validation)
        assert isinstance(model.encoder, BackboneEncoder)
        self.encoder, self.path = model.encoder, path
        for encoder in model.encoders:
            encoder.narrow(dtype)
        self.width = len(self.encoder.feature_mean) * len(model.encoders)

    def __getitem__(self, rows: np.ndarray) -> list[Tensor]:
        # Mapped for one read only: Windows cannot delete a file that is still mapped.
        table = np.memmap(self.complete_path, np.float16, "r", shape=(len(self.rows), self.width))
        features = torch.from_numpy(table[np.searchsorted(self.rows, rows)]).to(self.model.device).float()
        return list(features.chunk(len(self.model.encoders), -1))

    @torch.no_grad()
    def latents(self, rows: np.ndarray) -> Tensor:
        pictures = [encoder(part) for encoder, part in zip(self.model.encoders, self[rows], strict=True)]
        return self.model.joined(pictures, self.corpus.state_of(rows))

    @cached_property
    def complete_path(self) -> Path:
        distributed.on_leader(self._complete_file)
        return self.path

    def _complete_file(self) -> None:
        step, row_bytes = max(1, self.frames_per_pass // 8), 2 * self.width
        with self.path.open("ab") as file, ProgressBar() as bar:
            done = file.tell() // (step * row_bytes) * step  # a pass that was cut short is made again
            file.truncate(done * row_bytes)
            for first in bar.track(range(done, len(self.rows), step), description="features"):
                frames = super().__getitem__(self.rows[first : first + step])
                file.write(
                    torch.cat([self.encoder.features(part) for part in frames], 1).half().cpu().numpy().tobytes()
                )

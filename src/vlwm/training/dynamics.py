"""The paper's training: predict the latents up to K blocks ahead, with SIGReg against collapse."""

import copy
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor, nn

from vlwm.data.corpus import Batch, Segments
from vlwm.errors import TrainingFailed, require
from vlwm.model.lewm import OneStepPredictor
from vlwm.model.predictor import TokenPredictor
from vlwm.model.stage import Stage
from vlwm.model.world_model import WorldModel
from vlwm.runtime import distributed
from vlwm.training.calibration import fit_anchor
from vlwm.training.inputs import Inputs
from vlwm.training.latents import LatentTable
from vlwm.training.prediction import curriculum_stage, jump_errors, masked_errors, step_errors
from vlwm.training.sigreg import effective_rank, sigreg

COLLAPSED_STD = 1e-3


class DynamicsStage(Stage):
    name = "dynamics"
    shards = True

    def __init__(
        self, model: WorldModel, train: Segments, validation: Segments, inputs: Inputs, frozen: LatentTable | None
    ) -> None:
        """With the latents of a `frozen` encoder, only the predictor learns."""
        super().__init__(model.config.optim)
        self.model = model
        self.train, self.objective, self.inputs, self.frozen = train, model.config.objective, inputs, frozen
        self.validation_batch = validation.batch(
            validation.sample(0, min(2 * self.optim.batch_size, len(validation)), seed=0)
        )
        per_epoch = max(1, len(train) // self.optim.batch_size)
        self.steps = self.optim.steps or max(1, round(self.optim.epochs * per_epoch))
        self.trained = model.predictor if frozen else nn.ModuleList([*model.encoders, model.predictor])
        self.averages = self.objective.target == "ema" and not frozen
        self.judged_by = {"validation_loss": self.trained} if frozen else {}  # a learning encoder moves the target
        self.online = model.encoder if len(model.encoders) == 1 else nn.ModuleList(model.encoders)
        if self.averages:
            self.helpers = copy.deepcopy(self.online).requires_grad_(False).train()
        self.fine_tunes = bool(self.optim.init)
        self.rng = torch.Generator(model.device)
        # On a CPU there is no idle core to load with, and Apple's GPU crashes under a second thread.
        self.loader = None if frozen or model.device.type != "cuda" else ThreadPoolExecutor(1)
        self.ahead: dict[int, Future[tuple[Batch, list[Tensor]]]] = {}

    def begin(self) -> None:
        if not self.fine_tunes:
            fit_anchor(self.model, self.train, self.frozen)
            if not self.frozen:
                for encoder, inputs in zip(self.model.encoders, self.inputs.sample(), strict=True):
                    encoder.calibrate(inputs)
        if self.averages:
            self.helpers.load_state_dict(self.online.state_dict())

    def _batch(self, update: int) -> Batch:
        starts = self.train.sample(update - 1, self.optim.batch_size, self.optim.seed)
        return self.train.batch(distributed.share(starts))

    def _load(self, update: int) -> tuple[Batch, list[Tensor]]:
        batch = self._batch(update)
        return batch, self.inputs[batch.rows.ravel()]

    def losses(self, update: int) -> dict[str, Tensor]:
        self.rng.manual_seed(self.seed(update))  # for the draws that all ranks must agree on
        if self.frozen:
            batch = self._batch(update)
            latents = self.frozen[batch.rows]
            return {"loss": self._prediction_loss(update, latents, latents, batch)}
        with self.inputs.corpus.waiting():
            loaded = self.ahead.pop(update).result() if update in self.ahead else None
        batch, frames = loaded or self._load(update)
        if self.loader and update < self.steps:
            self.ahead[update + 1] = self.loader.submit(self._load, update + 1)
        latents = targets = self._latents(self.online, frames, batch)
        if self.objective.target == "stop-gradient":
            targets = latents.detach()
        elif self.objective.target == "ema":
            targets = self._latents(self.helpers, frames, batch)
        prediction = self._prediction_loss(update, latents, targets, batch)
        if not self.objective.sigreg_weight:
            return {"loss": prediction}
        spread = sigreg(latents[..., : self.model.picture_dim], self.objective.sigreg_directions, self.rng, batch.real)
        weight = max(self.objective.sigreg_weight, self.objective.sigreg_start * (update <= self.steps / 10))
        loss = prediction + weight * spread
        return {"loss": loss, "prediction": prediction, "sigreg": spread}

    def _latents(self, encoders: nn.Module, frames: list[Tensor], batch: Batch) -> Tensor:
        each = encoders if isinstance(encoders, nn.ModuleList) else [encoders]
        pictures = [encoder(x).float().unflatten(0, batch.rows.shape) for encoder, x in zip(each, frames, strict=True)]
        return self.model.joined(pictures, self.inputs.corpus.state_of(batch.rows))

    def _prediction_loss(self, update: int, latents: Tensor, targets: Tensor, batch: Batch) -> Tensor:
        predictor, blocks = self.model.predictor, self.model.to_blocks(batch.actions)
        if isinstance(predictor, OneStepPredictor):
            return step_errors(predictor, latents, targets, blocks, batch.real).mean()
        assert isinstance(predictor, TokenPredictor)
        longest = self.model.config.model.max_jump
        if self.objective.curriculum:
            longest = curriculum_stage(update, self.steps, longest)
        errors = jump_errors(predictor, latents, targets, blocks, batch.real, longest, self.rng)
        return errors.mean() if self.objective.horizons == "all" else errors[self.seed(update) % longest]

    def after_update(self, update: int) -> None:
        if self.averages:
            with torch.no_grad():
                for average, online in zip(self.helpers.parameters(), self.online.parameters(), strict=True):
                    average.lerp_(online, 1 - self.objective.ema_decay)

    def validate(self, update: int) -> dict[str, Any]:
        """Open-loop error from one frame at each horizon, as a share of the latents' variance."""
        model, batch = self.model, self.validation_batch
        horizon = min(model.config.model.max_jump, self.train.frames - 1)
        rows = batch.rows[:, : horizon + 1]
        latents = self.frozen[rows] if self.frozen else self.inputs.latents(rows)
        predicted = model.predict(latents[:, :1], batch.actions[:, : horizon * model.frameskip])
        variance = latents.flatten(0, 1).var(0).mean()
        spread = variance.sqrt().item()
        # A young encoder's latents are small too, so only a long run is judged.
        require(
            spread > COLLAPSED_STD or update < max(500, self.steps // 4),
            f"The encoder has collapsed: by update {update} all frames give nearly one latent. Check that the "
            "frames differ, then train to a new --out with a higher --sigreg-weight or lower --learning-rate.",
            TrainingFailed,
        )
        errors = masked_errors(predicted, latents[:, 1:], batch.real[:, 1 : horizon + 1])
        errors = (errors / variance.clamp(min=1e-12))[batch.real[:, 1 : horizon + 1].any(0)]  # those that were measured
        return {
            "validation_error": errors.tolist(),
            "validation_loss": errors.mean().item(),
            "latent_std": spread,
            "effective_rank": effective_rank(latents.flatten(0, 1)),
        }

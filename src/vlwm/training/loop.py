"""The optimisation loop that every stage of training shares, with exact resumption."""

import io
import math
import pickle
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from vlwm.checkpoint import migrations
from vlwm.errors import TrainingFailed, VlwmError, require
from vlwm.model.stage import Stage
from vlwm.model.world_model import WorldModel
from vlwm.runs import records
from vlwm.runtime import distributed
from vlwm.runtime.console import ProgressBar, note
from vlwm.runtime.devices import keep_freed_memory
from vlwm.runtime.files import write_bytes, write_rows
from vlwm.runtime.threads import on_free_cores
from vlwm.training.best import Best
from vlwm.training.dashboards import Listener
from vlwm.training.optimiser import Optimiser, learning_rate

REPORTS_PER_STAGE = 20
SECONDS_BETWEEN_SAVES = 20


class _Losses(nn.Module):
    """A stage as a module, which is what DDP wraps."""

    def __init__(self, stage: Stage) -> None:
        super().__init__()
        self.trained, self.forward = stage.trained, stage.losses


class Trainer:
    def __init__(self, model: WorldModel, folder: Path, dtype: torch.dtype, listener: Listener | None = None) -> None:
        self.model, self.folder, self.dtype, self.listener = model, folder, dtype, listener
        self.metrics: list[dict[str, Any]] = []
        self.norms: list[Tensor] = []
        """The gradient norm of each update since the last report."""

    def run(self, stages: Sequence[Stage]) -> None:
        saved = self._load()
        names = [stage.name for stage in stages]
        if saved:
            self.model.load_state_dict(migrations.weights(saved["model"], self.model))
            self.metrics = saved["metrics"]
            self.norms = list(torch.tensor(saved["norms"], device=self.model.device))
            note(f"Resuming the {saved['stage']} stage after update {saved['update']}.")
        for stage in stages[names.index(saved["stage"]) if saved else 0 :]:
            try:
                self._run_stage(stage, saved if saved and saved["stage"] == stage.name else None)
            except torch.OutOfMemoryError:
                raise VlwmError("The device ran out of memory; use a smaller --batch-size and a new --out.") from None
            finally:
                keep_freed_memory()

    def _run_stage(self, stage: Stage, saved: dict[str, Any] | None) -> None:
        self._seed(stage, 0)
        self.model.eval()
        if not saved:
            stage.begin()
        optimiser = Optimiser(stage.trained, stage.optim, self.dtype)
        update_weights = self.updater(stage, optimiser)
        if saved:
            optimiser.load_state_dict(saved["optimiser"])
            stage.helpers.load_state_dict(migrations.weights(saved["helpers"], stage.helpers))
        done, best = saved["update"] if saved else 0, Best(stage, saved and saved["best"])
        last_save = time.monotonic()
        stage.trained.train()
        with ProgressBar() as bar:
            line = bar.add_task(stage.name, total=stage.steps, completed=done)
            for update in range(done + 1, stage.steps + 1):
                losses = update_weights(update)
                self.norms.append(losses["gradient_norm"])
                reports = update % math.ceil(stage.steps / REPORTS_PER_STAGE) == 0 or update == stage.steps
                due = update == stage.steps or time.monotonic() - last_save > SECONDS_BETWEEN_SAVES
                saves = due and distributed.rank() == 0
                if reports or saves:
                    # Checked only here, to spare the device a wait at every update.
                    require(
                        losses["gradient_norm"].isfinite() and losses["loss"].isfinite(),
                        f"The {stage.name} loss is not finite at update {update}. Train to a new --out with "
                        "a lower --learning-rate or --precision float32.",
                        TrainingFailed,
                    )
                if update == stage.steps:
                    stage.finish()
                if reports:
                    best.record(row := self._report(stage, update, losses))
                    bar.status = _summary(row)
                ends = update == stage.steps or best.overfitting
                if ends and (kept := best.restore()) not in ([], [update]):
                    bar.status += f"  kept update {' and '.join(map(str, kept))}, the best on validation episodes"
                if saves or (ends and distributed.rank() == 0):
                    self._save(stage, stage.steps if ends else update, optimiser, None if ends else best.state)
                    last_save = time.monotonic()
                bar.advance(line)
                if ends:
                    break

    def updater(self, stage: Stage, optimiser: Optimiser) -> Callable[[int], dict[str, Tensor]]:
        """The function that makes one update, given its number, and returns its losses."""
        keep_freed_memory(-1)
        objective: nn.Module = _Losses(stage)
        if distributed.ranks() > 1:
            objective = nn.parallel.DistributedDataParallel(objective, broadcast_buffers=False)
        parameters = list(stage.trained.parameters())
        mixed = self.dtype != torch.float32 and not stage.full_precision

        # Off the CPU a thread loads ahead, and could empty the cache of cast weights at any moment.
        device = self.model.device.type
        autocast = partial(torch.autocast, device, self.dtype, enabled=mixed, cache_enabled=device == "cpu")

        @on_free_cores()
        def update_weights(update: int) -> dict[str, Tensor]:
            self._seed(stage, update)
            with autocast():
                losses = objective(update)
            stage.trained.zero_grad()
            losses["loss"].backward()
            losses["gradient_norm"] = nn.utils.clip_grad_norm_(parameters, stage.optim.clip_norm)
            optimiser.step(learning_rate(update, stage.steps, stage.optim))
            stage.after_update(update)
            return losses

        return update_weights

    def _seed(self, stage: Stage, update: int) -> None:
        """Each update has its own seed, so that resuming needs no random state."""
        seed = stage.seed(update, distributed.rank() * stage.shards)
        if self.model.device.type == "cpu":
            torch.default_generator.manual_seed(seed)
        else:
            torch.manual_seed(seed)

    def _report(self, stage: Stage, update: int, losses: dict[str, Tensor]) -> dict[str, Any]:
        stage.trained.eval()
        with torch.no_grad():
            measures = stage.validate(update)
        stage.trained.train()
        row = {"stage": stage.name, "update": update, **{k: v.item() for k, v in losses.items()}, **measures}
        norms, self.norms = torch.stack(self.norms), []
        row |= {"gradient_median": norms.median().item(), "gradient_peak": norms.max().item()}
        self.metrics.append(row)
        if distributed.rank() == 0:
            write_rows(self.folder / records.METRICS, self.metrics)
        if self.listener:
            self.listener(row)
        return row

    def _save(self, stage: Stage, update: int, optimiser: Optimiser, best: dict[str, Any] | None) -> None:
        state = {
            "stage": stage.name,
            "update": update,
            "model": self.model.state_dict(),
            "helpers": stage.helpers.state_dict(),
            "optimiser": optimiser.state_dict(),
            "best": best,
            "metrics": self.metrics,
            "norms": [norm.item() for norm in self.norms],
        }
        torch.save(state, buffer := io.BytesIO())  # writing to a file, torch would hide that the disk is full
        write_bytes(self.folder / records.RESUME, buffer.getbuffer())

    def _load(self) -> dict[str, Any] | None:
        path = self.folder / records.RESUME
        try:
            saved = torch.load(path, "cpu", weights_only=True) if path.exists() else None
            return saved and migrations.progress(saved)
        except (RuntimeError, EOFError, OSError, pickle.UnpicklingError):
            raise VlwmError(f"{path} is damaged; delete it to train from the start.") from None


def _summary(row: dict[str, Any]) -> str:
    text = f"  loss {row['loss']:.3g}"
    if "validation_error" in row:
        errors = " ".join(f"{error:.2g}" for error in row["validation_error"])
        text += f"  error by horizon {errors}  rank {row['effective_rank']:.1f}"
    return text

"""Sending the rows of `metrics.jsonl` to TensorBoard or Weights & Biases too."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from vlwm.config import DashboardConfig, RunConfig
from vlwm.data.columns import first_line
from vlwm.errors import VlwmError, optional_import
from vlwm.runs import records
from vlwm.runtime import distributed
from vlwm.runtime.files import write_text

Listener = Callable[[dict[str, Any]], None]
_WANDB_ID = "wandb/id"


@contextmanager
def dashboards(config: DashboardConfig, folder: Path, run: RunConfig) -> Iterator[Listener]:
    senders: list[Callable[[str, int, dict[str, float]], Any]] = []

    def listen(row: dict[str, Any]) -> None:
        numbers: dict[str, float] = {}
        for name, value in row.items():
            if isinstance(value, list):
                numbers |= {f"{row['stage']}/{name}_k{k}": item for k, item in enumerate(value, 1)}
            elif name not in ("stage", "update"):
                numbers[f"{row['stage']}/{name}"] = value
        for send in senders:
            send(row["stage"], row["update"], numbers)

    if distributed.rank() == 0 and not (folder / records.RESUME).exists():
        (folder / _WANDB_ID).unlink(missing_ok=True)  # that of an earlier run in this folder
    with ExitStack() as stack:
        if config.tensorboard and distributed.rank() == 0:
            senders.append(stack.enter_context(_tensorboard(folder)))
        if config.wandb and distributed.rank() == 0:
            senders.append(stack.enter_context(_wandb(config.wandb, folder, run)))
        yield listen


@contextmanager
def _tensorboard(folder: Path) -> Iterator[Any]:
    optional_import("tensorboard", "tensorboard")
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(str(folder / "tensorboard"), flush_secs=5) as writer:
        yield lambda _, update, numbers: [writer.add_scalar(name, value, update) for name, value in numbers.items()]


@contextmanager
def _wandb(project: str, folder: Path, run: RunConfig) -> Iterator[Any]:
    wandb = optional_import("wandb", "wandb")
    # A resumed run goes on in the same record. Only settings and metrics are sent.
    if not (key := folder / _WANDB_ID).exists():
        key.parent.mkdir(exist_ok=True)
        write_text(key, secrets.token_hex(6))
    quiet = wandb.Settings(
        console="off", save_code=False, disable_git=True, x_disable_meta=True, x_save_requirements=False
    )
    try:
        record = wandb.init(
            project=project,
            name=folder.resolve().name,
            id=key.read_text("ascii"),
            resume="allow",
            dir=folder,
            config=run.flat(),
            settings=quiet,
        )
    except wandb.Error as error:
        raise VlwmError(f"Cannot log to Weights & Biases: {first_line(error)}") from None

    def send(stage: str, update: int, numbers: dict[str, float]) -> None:
        record.define_metric(f"{stage}/*", step_metric=f"{stage}/update")
        record.log(numbers | {f"{stage}/update": update})

    with record:
        yield send

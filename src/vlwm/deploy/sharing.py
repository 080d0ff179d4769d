"""Handing a model to others: as a folder, or on the Hugging Face hub, with a model card."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

import jinja2

from vlwm import checkpoint
from vlwm.checkpoint import hub
from vlwm.datasets.opening import DataLike
from vlwm.errors import require
from vlwm.model.world_model import ModelLike, WorldModel
from vlwm.report.export import as_markdown, markdown_text
from vlwm.report.page import rate_sheet
from vlwm.report.tables import make_tables
from vlwm.runs.loading import load
from vlwm.runs.run import Run
from vlwm.runtime.files import write_text


def save(model: ModelLike, out: str | os.PathLike[str], *, data: DataLike | None = None) -> Path:
    """Write a model folder with a card. A run's test scores go on the card. `data` is for a LeWM checkpoint."""
    out = Path(out).expanduser()
    require(not (out.is_file() or any(out.glob("*"))), f"{out} is not empty; choose another --out.")
    return _write(model, out, data, "FOLDER")


def push(
    model: ModelLike, repository: str, *, public: bool = False, overwrite: bool = False, data: DataLike | None = None
) -> str:
    """Upload what `save` writes, to a private repository unless `public`. Returns its address."""
    with TemporaryDirectory() as folder:
        return hub.upload(_write(model, Path(folder), data, repository), repository, public, overwrite)


def _write(model: ModelLike, folder: Path, data: DataLike | None, name: str) -> Path:
    loaded = load(model, data=data)
    loaded.require_action_statistics()
    outcomes = [] if isinstance(model, WorldModel) else Run.at(model).outcomes()
    own = checkpoint.fingerprint(loaded)
    tables = make_tables([o for o in outcomes if o.model == own and o.trial_set.startswith("test")])
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("vlwm.deploy", ""), trim_blocks=True, keep_trailing_newline=True
    )
    environment.filters["text"] = markdown_text
    card = environment.get_template("model_card.md").render(
        name=name,
        model=loaded,
        config=loaded.config.model,
        parameters=sum(parameter.numel() for parameter in loaded.parameters()),
        scores=[(table.title, as_markdown(rate_sheet("", table, table.success))) for table in tables],
    )
    checkpoint.save(loaded, folder)
    write_text(folder / "README.md", card)
    return folder

"""The page of one run, several, or a study."""

from collections.abc import Sequence
from pathlib import Path

from vlwm.errors import require
from vlwm.report.page import PathLike, run_sections, write_page
from vlwm.report.run_files import RunFiles, name_models
from vlwm.report.study.findings import Findings
from vlwm.report.study.page import study_sections
from vlwm.report.tables import Table, make_tables
from vlwm.runs import records
from vlwm.runs.run import Run


def write_report(*folders: PathLike, out: PathLike | None = None, export: PathLike | None = None) -> Path:
    """Write the page of one run, several, or a study; by default as `report.html` in the first folder.

    Its tables and figures also go to the folder `export`, if given. A study's always go to its own.
    """
    require(folders, "Give at least one run folder to report on.")
    first = Run.at(folders[0])
    path = Path(out).expanduser() if out else first / records.REPORT
    if _is_study(folders):
        findings = Findings(first.folder)
        title = f"the paper's study at the {findings.settings['preset']} preset"
        return write_page(title, list(study_sections(findings)), path, export or first / records.EXPORT)
    runs = _read(folders)
    return write_page(", ".join(run.name for run in runs), list(run_sections(runs)), path, export)


def read_tables(*folders: PathLike) -> list[Table]:
    runs = [] if _is_study(folders) else _read(folders)
    return make_tables([outcome for run in runs for outcome in run.outcomes], name_models(runs))


def _is_study(folders: Sequence[PathLike]) -> bool:
    return len(folders) == 1 and (Run.at(folders[0]) / records.STUDY).exists()


def _read(folders: Sequence[PathLike]) -> list[RunFiles]:
    runs = [
        RunFiles.read(folder) for folder in {Run.at(f).folder.resolve(): Run.at(f).folder for f in folders}.values()
    ]
    for run in runs:
        require(run.metrics or run.models, f"{run.folder} has no {records.OUTCOMES} or {records.METRICS} to report on.")
    return runs

"""A report's tables as CSV, Markdown and LaTeX, and its figures as PNG and PDF."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from vlwm.report.fonts import save_figure
from vlwm.report.items import Cell, Plot, Row, Section, Sheet
from vlwm.runtime.files import replacing, write_text

_NUMBERS = ("value", "low", "high", "count", "p", "r", "paper", "paper_r")
_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "<": r"\textless{}",
    ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}", "–": "--", "×": r"$\times$", "−": "$-$",
}  # fmt: skip


def export(sections: Sequence[Section], folder: Path) -> None:
    """One file for each item and format, named after its title."""
    folder.mkdir(parents=True, exist_ok=True)
    taken: Counter[tuple[str, str]] = Counter()
    for item in _sheets_and_plots(sections):
        name = re.sub(r"\W+", "-", item.title.lower()).strip("-")[:60]
        taken[item.kind, name] += 1
        name += f"-{taken[item.kind, name]}" * (taken[item.kind, name] > 1)
        if isinstance(item, Sheet):
            for suffix, render in {"csv": as_csv, "md": as_markdown, "tex": as_latex}.items():
                write_text(folder / f"{name}.{suffix}", render(item))
        else:
            for suffix, metadata in {"png": {}, "pdf": {"CreationDate": None}}.items():
                with replacing(folder / f"{name}.{suffix}") as scratch:
                    save_figure(item.figure, scratch, suffix, dpi=150, metadata=metadata)


def _sheets_and_plots(sections: Sequence[Section]) -> Iterator[Sheet | Plot]:
    for section in sections:
        for item in section.items:
            yield from (i for i in (item.items if isinstance(item, Row) else [item]) if isinstance(i, Sheet | Plot))


def as_csv(sheet: Sheet) -> str:
    """One line a cell, with its numbers unrounded."""
    cells = [
        (label, column, cell)
        for label, row in sheet.rows.items()
        for column, cell in zip(sheet.columns, row, strict=True)
        if cell
    ]
    names = [name for name in _NUMBERS if name == "value" or any(name in cell.numbers for *_, cell in cells)]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["row", "column", *names])
    for label, column, cell in cells:
        values = {"value": _inert(cell.text)} | {name: f"{number:.6g}" for name, number in cell.numbers.items()}
        writer.writerow([_inert(label), _inert(column), *(values.get(name, "") for name in names)])
    return text.getvalue()


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", " ".join(text.split()))


def as_markdown(sheet: Sheet) -> str:
    def shown(cell: Cell | None) -> str:
        if cell is None:
            return ""
        text = markdown_text(cell.text)
        return f"{f'**{text}**' if cell.strong else text} {markdown_text(_rest(cell))}".strip()

    lines = [["", *map(markdown_text, sheet.columns)], ["---"] * (1 + len(sheet.columns))]
    lines += [[markdown_text(label), *map(shown, row)] for label, row in sheet.rows.items()]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def as_latex(sheet: Sheet) -> str:
    def escape(text: str) -> str:
        return "".join(_LATEX.get(character, character) for character in " ".join(text.split()))

    def shown(cell: Cell | None) -> str:
        if cell is None:
            return ""
        text, rest = escape(cell.text), escape(_rest(cell))
        return (rf"\textbf{{{text}}}" if cell.strong else text) + (rf" {{\scriptsize {rest}}}" if rest else "")

    lines = [
        rf"\begin{{tabular}}{{l{'r' * len(sheet.columns)}}}\hline",
        " & ".join(["", *map(escape, sheet.columns)]) + r" \\\hline",
        *(" & ".join([escape(label), *map(shown, row)]) + r" \\" for label, row in sheet.rows.items()),
        r"\hline\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def _rest(cell: Cell) -> str:
    """What follows the figure itself. Counts are left to the CSV."""
    detail = "" if re.fullmatch(r"\d+/\d+", cell.detail) else cell.detail
    rest = "; ".join(filter(None, [cell.interval, detail, cell.published and f"paper {cell.published}"]))
    return f"({rest})" if rest else ""


def _inert(text: str) -> str:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{text}" if text.lstrip()[:1] in tuple("=+-@") else text

"""Saving a figure whose text is in any script. Matplotlib's own font would draw Chinese, say, as boxes."""

import warnings
from contextlib import ExitStack, suppress
from functools import cache
from typing import Any

import matplotlib
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

from vlwm.runtime.console import note


def save_figure(figure: Figure, file: Any, kind: str, **options: Any) -> None:
    """What no installed font has is left to the browser in an SVG, and otherwise spelled out as code points."""
    usual = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    with ExitStack() as stack:
        for text in figure.findobj(Text):
            content, family = text.get_text(), text.get_fontfamily()
            rare = {c: _font_with(c) for c in content if c.isprintable() and not usual.get_char_index(ord(c))}
            stack.callback(text.set_fontfamily, family)
            text.set_fontfamily([*family, *dict.fromkeys(filter(None, rare.values()))])
            lacking = {ord(c): f"<U+{ord(c):04X}>" for c, font in rare.items() if not font}
            if lacking and kind == "svg":
                stack.enter_context(matplotlib.rc_context({"svg.fonttype": "none"}))
                stack.enter_context(warnings.catch_warnings())
                warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
            elif lacking:
                _advise()
                # A tick sets its label's text anew as it is drawn, so the text is changed as it is read.
                vars(text)["get_text"] = content.translate(lacking).__str__
                stack.callback(text.set_text, content)
                stack.callback(vars(text).pop, "get_text", None)
        figure.savefig(file, format=kind, **options)


@cache
def _font_with(character: str) -> str | None:
    for path in _installed():
        with suppress(RuntimeError, OSError):  # not a font, or one of bitmaps
            font = FT2Font(path)
            if font.get_char_index(ord(character)) and "lastresort" not in font.family_name.lower().replace(" ", ""):
                font_manager.fontManager.addfont(path)  # its own list may be older than the font
                return font.family_name
    return None


@cache
def _installed() -> list[str]:
    return sorted(font_manager.findSystemFonts(), key=lambda path: ("bold" in path.lower(), path))


@cache
def _advise() -> None:
    note("No installed font has some characters of the figures, so their codes are shown. Install Noto's fonts.")

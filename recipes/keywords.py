"""Write the stub that shows editors and type checkers each function's keywords. Run it after changing a setting.

Usage: python recipes/keywords.py
"""

import re
from pathlib import Path
from typing import get_args, get_origin

from vlwm.config import keywords

STUB = Path(keywords.__file__).with_suffix(".pyi")
HEAD = """# Written by recipes/keywords.py.
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

from vlwm.config.settings import Settings

SECTIONS: dict[Any, tuple[type[Settings], ...]]

def check(settings: Mapping[str, Any], keywords: Any) -> None: ...
"""


def spelled(kind):
    if get_origin(kind) is tuple:
        return f"{spelled(get_args(kind)[0])} | Sequence[{spelled(get_args(kind)[0])}]"
    return kind.__name__ if isinstance(kind, type) else re.sub(r"typing\.", "", str(kind)).replace("'", '"')


def stub():
    text = HEAD
    for section in dict.fromkeys(section for sections in keywords.SECTIONS.values() for section in sections):
        text += f"\nclass _{section.__name__}(TypedDict, total=False):\n"
        text += "".join(f"    {spec.name}: {spelled(spec.type)}\n" for spec, _ in section().entries())
    lines = (
        f"class {name.__name__}({', '.join(f'_{section.__name__}' for section in sections)}): ...\n"
        for name, sections in keywords.SECTIONS.items()
    )
    return text + "\n" + "".join(lines)


if __name__ == "__main__":
    STUB.write_text(stub(), encoding="utf-8")

"""Finding an OpenGL back end that works here, with or without a display."""

import os
import subprocess
import sys
from functools import cache
from importlib import import_module
from typing import Any

from vlwm.errors import VlwmError

# EGL comes first because it uses a GPU where there is one.
_LINUX_BACKENDS = ("egl", "osmesa", "glfw")
_TRIAL = """
import mujoco
context = mujoco.GLContext(1, 1)
context.make_current()
model = mujoco.MjModel.from_xml_string('<mujoco><visual><quality shadowsize="16"/></visual></mujoco>')
mujoco.MjrContext(model, 50).free()
context.free()
"""
_TRIAL_SECONDS = 120


def _failure(backend: str) -> str | None:
    """Why `backend` cannot draw, if so. A process gets one try at OpenGL, so a child makes it."""
    try:
        trial = subprocess.run(
            [sys.executable, "-c", _TRIAL],
            env=os.environ | {"MUJOCO_GL": backend},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=_TRIAL_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return "timed out"
    if trial.returncode == 0:
        return None
    errors = [line for line in trial.stderr.splitlines() if "Error: " in line]
    return errors[-1] if errors else f"exit status {trial.returncode}"


@cache
def working_backend() -> str | None:
    """The one in MUJOCO_GL, or else the first that works; None leaves the choice to MuJoCo."""
    chosen = os.environ.get("MUJOCO_GL")
    if not chosen and sys.platform != "linux":
        return None
    failures = []
    for backend in [chosen] if chosen else _LINUX_BACKENDS:
        if (failure := _failure(backend)) is None:
            return backend
        failures.append(f"\n  {backend}: {failure}")
    advice = f"Unset MUJOCO_GL={chosen} to try the other back ends, or install" if chosen else "Install"
    raise VlwmError(
        f"Drawing with MuJoCo needs OpenGL. {advice} Mesa's software renderer: `apt install libosmesa6` "
        f"on Debian or Ubuntu, `dnf install mesa-libOSMesa` on Fedora. Tried:{''.join(failures)}"
    )


def context_class() -> Any:
    """MuJoCo's `GLContext` for offscreen drawing."""
    backend = working_backend()
    return import_module(f"mujoco.{backend}" if backend in _LINUX_BACKENDS else "mujoco").GLContext

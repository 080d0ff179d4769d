"""OGBench's manipulation tasks: a UR5e arm moves cubes, presses buttons, and slides a drawer and a window."""

import os

from vlwm.errors import VlwmError

try:
    import mujoco  # noqa: F401
    import ogbench  # noqa: F401
except ModuleNotFoundError as error:
    raise VlwmError(f'The arm tasks need {error.name}; run: pip install "vlwm[cube]"') from error
except Exception as error:
    # MuJoCo loads the back end that this variable names as it is imported.
    if not os.environ.get("MUJOCO_GL"):
        raise
    raise VlwmError(
        f"MuJoCo does not load with MUJOCO_GL={os.environ['MUJOCO_GL']} ({error}). "
        "Unset it to have a working OpenGL back end chosen."
    ) from error

from vlwm.tasks.cube.task import Cube, CubeDouble, Scene

__all__ = ["Cube", "CubeDouble", "Scene"]

"""OGBench's manipulation scenes, assembled from its own model files, and the layout of a state.

ogbench assembles them with dm_control, which takes seconds and claims an OpenGL back end on import.
"""

from dataclasses import dataclass
from pathlib import Path

import mujoco
import numpy as np
import ogbench

ARM = slice(0, 6)
GRIPPER_DRIVER = 6
CUBE_POSITION, CUBE_QUATERNION = slice(14, 17), slice(17, 21)
PHYSICS_STEP_SECONDS = 0.002
SLIDES = ("drawer", "window")
"""Each is locked by the button of its number."""

_ARM_JOINTS = 14
_RED, _BLUE, _WHITE = (0.96, 0.26, 0.33, 1), (0.35, 0.55, 0.91, 1), (0.9, 0.9, 0.9, 1)
_LOCKED_DAMPING, _FREE_DAMPING = 1e6, 2
_DESCRIPTIONS = Path(ogbench.__file__).parent / "manipspace" / "descriptions"


@dataclass(frozen=True)
class Layout:
    """What stands before the arm. A state is MuJoCo's qpos, then qvel, then whether each button is on."""

    environment: str
    """OGBench's id."""
    cubes: int = 1
    furnished: bool = False
    """With two buttons, a drawer and a window, whose four joints end qpos."""
    camera_position: tuple[float, ...] = (1.053, -0.014, 0.639)
    camera_up: tuple[float, ...] = (-0.628, 0.001, 0.778)

    @property
    def qpos(self) -> slice:
        return slice(0, _ARM_JOINTS + 7 * self.cubes + 4 * self.furnished)

    @property
    def qvel(self) -> slice:
        return slice(self.qpos.stop, 2 * self.qpos.stop - self.cubes)

    @property
    def buttons(self) -> slice:
        return slice(self.qvel.stop, self.qvel.stop + 2 * self.furnished)

    @property
    def slides(self) -> slice:
        return slice(self.qpos.stop - 2 * self.furnished, self.qpos.stop)

    @property
    def button_heights(self) -> slice:
        return slice(self.qpos.stop - 4 * self.furnished, self.slides.start)

    def cube_poses(self, states: np.ndarray) -> np.ndarray:
        """(..., cubes, 7): position, then quaternion."""
        return states[..., _ARM_JOINTS : self.button_heights.start].reshape(*states.shape[:-1], self.cubes, 7)


SINGLE = Layout("visual-cube-single-v0")
DOUBLE = Layout("visual-cube-double-v0", cubes=2)
FURNISHED = Layout("visual-scene-v0", furnished=True, camera_position=(0.905, 0, 0.762), camera_up=(-0.771, 0, 0.637))


def _load(name: str) -> mujoco.MjSpec:
    return mujoco.MjSpec.from_file(str(_DESCRIPTIONS / name))


def arm_spec() -> mujoco.MjSpec:
    """The UR5e without its gripper."""
    arm = _load("universal_robots_ur5e/ur5e.xml")
    for element in [*arm.lights, *arm.keys]:
        arm.delete(element)
    return arm


def _cube(colour: tuple[float, ...]) -> mujoco.MjSpec:
    """The benchmark hides the target, so it is left out."""
    cube = _load("cube.xml")
    cube.delete(cube.body("object_target_0"))
    cube.geom("object_0").rgba = colour
    return cube


def scene_spec(layout: Layout) -> mujoco.MjSpec:
    scene, arm, gripper = _load("floor_wall.xml"), arm_spec(), _load("robotiq_2f85/2f85.xml")
    things = {name: _cube(colour) for name, colour in [("cube", _RED), ("second cube", _BLUE)][: layout.cubes]}
    things |= {name: _load(f"{name}.xml") for name in ("buttons", *SLIDES) if layout.furnished}
    # Attaching warns unless the parts agree on the options that each of them sets.
    for part in (scene, arm, gripper, *things.values()):
        part.option.timestep = PHYSICS_STEP_SECONDS
        part.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
        part.option.cone = mujoco.mjtCone.mjCONE_ELLIPTIC
        part.option.impratio = 10
    for actuator, stiffness in zip(arm.actuators, (4500, 4500, 4500, 2000, 2000, 500), strict=True):
        actuator.gainprm[0], actuator.biasprm[1] = stiffness, -stiffness
    arm.attach(gripper, site="attachment_site", prefix="gripper/")
    for name, part in ({"arm": arm} | things).items():
        scene.attach(part, frame=scene.worldbody.add_frame(), prefix=f"{name}/")
    return scene


def pose_as_observed(model: mujoco.MjModel, data: mujoco.MjData, state: np.ndarray) -> None:
    """Lock what the buttons lock, and place the bodies where the benchmark's controller and camera see them.

    Without buttons they read the poses that `mj_step` leaves behind, which are one physics step older than `qpos`.
    Undoing that step's integration recovers them from the state alone.
    """
    data.qpos[:], velocities, buttons = state[: model.nq], state[model.nq :][: model.nv], state[model.nq + model.nv :]
    if not len(buttons):
        mujoco.mj_integratePos(model, data.qpos, velocities, -PHYSICS_STEP_SECONDS)
    for i, (name, on) in enumerate(zip(SLIDES, buttons, strict=False)):
        model.joint(f"{name}/{name}_slide").damping = _FREE_DAMPING if on else _LOCKED_DAMPING
        model.geom(f"buttons/btngeom_{i}").rgba = model.material(f"{name}/{name}_handle").rgba = _WHITE if on else _RED
    mujoco.mj_kinematics(model, data)

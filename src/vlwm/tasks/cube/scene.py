"""OGBench's single-cube scene, assembled from its own model files, and the layout of a state.

ogbench assembles the scene with dm_control, which takes seconds and claims an OpenGL back end on import.
"""

from pathlib import Path

import mujoco
import numpy as np
import ogbench

STATE_DIM = 41
QPOS, QVEL = slice(0, 21), slice(21, 41)
ARM = slice(0, 6)
GRIPPER_DRIVER = 6
CUBE_POSITION, CUBE_QUATERNION = slice(14, 17), slice(17, 21)
PHYSICS_STEP_SECONDS = 0.002

_DESCRIPTIONS = Path(ogbench.__file__).parent / "manipspace" / "descriptions"


def _load(name: str) -> mujoco.MjSpec:
    return mujoco.MjSpec.from_file(str(_DESCRIPTIONS / name))


def arm_spec() -> mujoco.MjSpec:
    """The UR5e without its gripper."""
    arm = _load("universal_robots_ur5e/ur5e.xml")
    for element in [*arm.lights, *arm.keys]:
        arm.delete(element)
    return arm


def scene_spec() -> mujoco.MjSpec:
    """Floor, arm, gripper and cube. The benchmark hides the target, so it is left out."""
    scene, arm = _load("floor_wall.xml"), arm_spec()
    gripper, cube = _load("robotiq_2f85/2f85.xml"), _load("cube.xml")
    cube.delete(cube.body("object_target_0"))
    # Attaching warns unless the parts agree on the options that each of them sets.
    for part in (scene, arm, gripper, cube):
        part.option.timestep = PHYSICS_STEP_SECONDS
        part.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
        part.option.cone = mujoco.mjtCone.mjCONE_ELLIPTIC
        part.option.impratio = 10
    for actuator, stiffness in zip(arm.actuators, (4500, 4500, 4500, 2000, 2000, 500), strict=True):
        actuator.gainprm[0], actuator.biasprm[1] = stiffness, -stiffness
    arm.attach(gripper, site="attachment_site", prefix="gripper/")
    scene.attach(arm, frame=scene.worldbody.add_frame(), prefix="arm/")
    scene.attach(cube, frame=scene.worldbody.add_frame(), prefix="cube/")
    return scene


def pose_as_observed(model: mujoco.MjModel, data: mujoco.MjData, state: np.ndarray) -> None:
    """Place the bodies where the benchmark's controller and camera see them in `state`.

    They read the poses that `mj_step` leaves behind, which are one physics step older than `qpos`.
    Undoing that step's integration recovers them from the state alone.
    """
    data.qpos[:] = state[QPOS]
    mujoco.mj_integratePos(model, data.qpos, state[QVEL], -PHYSICS_STEP_SECONDS)
    mujoco.mj_kinematics(model, data)

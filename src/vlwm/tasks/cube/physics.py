"""The benchmark's step, as a pure function of a state and an action."""

import math
from functools import cache

import mujoco
import numpy as np
from scipy.linalg.lapack import dgesv

from vlwm.tasks.cube import scene
from vlwm.tasks.cube.scene import ARM, GRIPPER_DRIVER, SINGLE, Layout

ACTION_SCALE = np.array([0.05, 0.05, 0.05, 0.3, 1.0])
"""Change of the effector's x, y, z, yaw and gripper closure that an action of 1 asks for."""
SUBSTEPS = 25
STEP_SECONDS = SUBSTEPS * scene.PHYSICS_STEP_SECONDS
CUBE_HALF_SIZE = 0.02

_EFFECTOR_LOW = np.array([0.25, -0.35, 0.02, -np.inf, 0])
_EFFECTOR_HIGH = np.array([0.6, 0.35, 0.35, np.inf, 1])
_HOME_JOINTS = np.pi / 2 * np.array([-1, -1, 1, -1, -1, 0])
_START_POSITION = np.array([0.425, 0, 0.275])
_CLOSED_DRIVER_ANGLE = 0.8
_CLOSED_GRIPPER_CONTROL = 255
_FULL_CONTACT = 50
_PRESSED_HEIGHT = -0.02
_IK_ITERATIONS = 20
_IK_TOLERANCE = 1e-4
_IK_DAMPING = 1e-12 * np.eye(6)
_IK_MAX_TURN = np.pi / 4


def random_placement(rng: np.random.Generator) -> tuple[np.ndarray, float]:
    """Position and yaw of a cube at rest, by the benchmark's law for both starts and targets."""
    return np.append(rng.uniform((0.3, -0.3), (0.55, 0.3)), CUBE_HALF_SIZE), rng.uniform(0, 2 * np.pi)


def yaw_of(quaternions: np.ndarray) -> np.ndarray:
    w, x, y, z = quaternions.T
    return np.arctan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z))


def _compile_without_visuals(spec: mujoco.MjSpec) -> mujoco.MjModel:
    # The arm's meshes are only for show, as its links state their inertia; reading them takes a second.
    for_show = [mesh for mesh in spec.meshes if mesh.file.endswith(".obj")]
    names = {mesh.name for mesh in for_show}
    for element in [*(geom for geom in spec.geoms if geom.meshname in names), *for_show, *spec.lights]:
        spec.delete(element)
    return spec.compile()


class Physics:
    """A step depends on no earlier one, so one instance serves any number of copies, from one thread."""

    def __init__(self, layout: Layout) -> None:
        self._layout, self._model = layout, _compile_without_visuals(scene.scene_spec(layout))
        self._data = mujoco.MjData(self._model)
        self._pinch = self._data.site("arm/gripper/pinch")
        self._arm_model = _compile_without_visuals(scene.arm_spec())
        self._arm_data = mujoco.MjData(self._arm_model)
        self._flange = self._arm_data.site("attachment_site")
        mujoco.mj_kinematics(self._model, self._data)
        flange = self._data.site("arm/attachment_site")
        self._gripper_length = float(np.linalg.norm(flange.xpos - self._pinch.xpos))

    def initial_state(self, rng: np.random.Generator) -> np.ndarray:
        state = np.zeros(SINGLE.qvel.stop)
        state[ARM] = self.solve_joints(_START_POSITION, rng.uniform(-np.pi, np.pi), _HOME_JOINTS)
        state[scene.CUBE_POSITION], yaw = random_placement(rng)
        state[scene.CUBE_QUATERNION] = math.cos(yaw / 2), 0, 0, math.sin(yaw / 2)
        return state

    def effector(self, state: np.ndarray) -> np.ndarray:
        """The five quantities that an action changes: x, y, z, yaw and closure from 0 to 1."""
        scene.pose_as_observed(self._model, self._data, state)
        rotation = self._pinch.xmat
        closure = min(max(state[GRIPPER_DRIVER] / _CLOSED_DRIVER_ANGLE, 0), 1)
        return np.array([*self._pinch.xpos.tolist(), math.atan2(rotation[3], rotation[0]), closure])

    def step(self, state: np.ndarray, action: np.ndarray) -> np.ndarray:
        """As in the benchmark, the workspace limits the target, and the action itself is not clipped."""
        target = (self.effector(state) + action * ACTION_SCALE).clip(_EFFECTOR_LOW, _EFFECTOR_HIGH)
        return self.drive(state, self.solve_joints(target[:3], target[3], state[ARM]), target[4])

    def drive(self, state: np.ndarray, joints: np.ndarray, closure: float) -> np.ndarray:
        """A step toward absolute targets."""
        data, layout = self._data, self._layout
        data.ctrl[ARM], data.ctrl[-1] = joints, _CLOSED_GRIPPER_CONTROL * closure
        data.qpos[:], data.qvel[:] = state[layout.qpos], state[layout.qvel]
        # The solver's first guess is not in the state; without it, replays are exact to the bit.
        data.qacc_warmstart[:] = 0
        mujoco.mj_step(self._model, data, nstep=SUBSTEPS)
        heights = layout.button_heights
        pressed = (state[heights] > _PRESSED_HEIGHT) & (data.qpos[heights] <= _PRESSED_HEIGHT)
        return np.concatenate([data.qpos, data.qvel, state[layout.buttons] != pressed])

    def last_contact(self) -> float:
        """The benchmark's measure, from 0 to 1, of the force on a finger at the end of the last step."""
        mujoco.mj_rnePostConstraint(self._model, self._data)
        return min(float(np.linalg.norm(self._data.body("arm/gripper/right_pad").cfrc_ext)) / _FULL_CONTACT, 1)

    def solve_joints(self, position: np.ndarray, yaw: float, joints: np.ndarray) -> np.ndarray:
        """Arm angles near `joints` that point the gripper down at `position`, by damped least squares.

        The limits are the benchmark's: where the search stops is part of its dynamics.
        """
        model, data, flange = self._arm_model, self._arm_data, self._flange
        flange_position = position + np.array([0, 0, self._gripper_length])
        # The gripper is mounted a quarter turn from the flange.
        half_yaw = yaw / 2 - np.pi / 4
        flange_quaternion = np.array([0, math.cos(half_yaw), math.sin(half_yaw), 0])
        error, jacobian = np.empty(6), np.empty((6, 6))
        offset, turn, quaternion = error[:3], error[3:], np.empty(4)
        angles = data.qpos
        angles[:] = joints
        for _ in range(_IK_ITERATIONS):
            mujoco.mj_kinematics(model, data)
            np.subtract(flange_position, flange.xpos, out=offset)
            mujoco.mju_mat2Quat(quaternion, flange.xmat)
            mujoco.mju_negQuat(quaternion, quaternion)
            mujoco.mju_mulQuat(quaternion, flange_quaternion, quaternion)
            mujoco.mju_quat2Vel(turn, quaternion, 1.0)
            if max(offset @ offset, turn @ turn) <= _IK_TOLERANCE**2:
                break
            mujoco.mj_comPos(model, data)
            mujoco.mj_jacSite(model, data, jacobian[:3], jacobian[3:], flange.id)
            update = dgesv(jacobian @ jacobian.T + _IK_DAMPING, error)[2] @ jacobian
            angles += update * (_IK_MAX_TURN / max(_IK_MAX_TURN, *map(abs, update.tolist())))
        return angles.copy()


_physics = cache(Physics)


def shared_physics(layout: Layout = SINGLE) -> Physics:
    return _physics(layout)


class Copies:
    """Independent simulations; each costs only its state."""

    def __init__(self, layout: Layout, states: np.ndarray) -> None:
        self._layout, self._states = layout, np.array(states, np.float64, order="C")

    def step(self, actions: np.ndarray, active: np.ndarray) -> np.ndarray:
        physics = shared_physics(self._layout)
        for copy in np.flatnonzero(active):
            self._states[copy] = physics.step(self._states[copy], actions[copy])
        return self._states.copy()

"""Frames with the benchmark's camera and look, from a scene made cheap enough for software OpenGL."""

import atexit
import threading
from dataclasses import dataclass, replace
from functools import cache

import mujoco
import numpy as np
import torch
from torch import Tensor

from vlwm.runtime.images import resize
from vlwm.tasks import opengl
from vlwm.tasks.base import REFERENCE_SIZE
from vlwm.tasks.cube import scene
from vlwm.tasks.cube.meshes import simplify
from vlwm.tasks.cube.scene import SINGLE, Layout
from vlwm.tasks.wild.picture import MARGIN, MATERIAL

_ARM_GROUP, _COLLISION_GROUP = 2, 3
_GRIPPER_PURPLE = (0.61, 0.28, 0.82, 1)
_ARM_OPACITY, _PAD_OPACITY = 0.1, 0.5
_SCENE_EXTENT = 0.7
_SHADOW_CENTRE_X, _SHADOW_HALF_WIDTH = 0.22, 0.52  # the square of floor under the arm's working range
_FLOOR_TILE = 0.1  # the floor is lit at the corners of tiles this wide
_SKY_ROWS = 6
_FRAMES_PER_RESIZE = 8
_drawing = threading.Lock()


@dataclass(frozen=True)
class _Detail:
    arm_cell: float
    """Vertices of the arm within about this many metres are merged."""
    gripper_body_cell: float
    finger_cell: float
    shadow_map_size: int
    multisamples: int
    side: int = REFERENCE_SIZE
    """In the plain look, smaller views blur the floor's lines and save little time."""
    wild: bool = False
    faint_arm: bool = False

    def cell(self, mesh: str) -> float:
        if "gripper/" not in mesh:
            return self.arm_cell
        return self.gripper_body_cell if "gripper/base" in mesh else self.finger_cell


_FINE = _Detail(arm_cell=0.008, gripper_body_cell=0.004, finger_cell=0.004, shadow_map_size=512, multisamples=4)
# For frames of half size or less, where shrinking does the antialiasing.
_COARSE = _Detail(arm_cell=0.014, gripper_body_cell=0.01, finger_cell=0.006, shadow_map_size=256, multisamples=0)
WILD_COARSE, _WILD_FINE = replace(_COARSE, side=160, wild=True), replace(_FINE, side=540, multisamples=0, wild=True)
# Drawn at the benchmark's own size, so that edges and the floor's lines alias as they do there.
_VISUAL = replace(_COARSE, side=64, shadow_map_size=512, multisamples=4, faint_arm=True)


def _simplify_meshes(spec: mujoco.MjSpec, detail: _Detail) -> None:
    full = spec.copy().compile()
    for mesh in (mesh for mesh in spec.meshes if mesh.name.startswith("arm/")):
        index = full.mesh(mesh.name).id
        vertices = full.mesh_vert[full.mesh_vertadr[index] :][: full.mesh_vertnum[index]]
        faces = full.mesh_face[full.mesh_faceadr[index] :][: full.mesh_facenum[index]]
        # Compiling moves a mesh to its inertial frame; move it back.
        rotation = np.empty(9)
        mujoco.mju_quat2Mat(rotation, full.mesh_quat[index])
        vertices = vertices @ rotation.reshape(3, 3).T + full.mesh_pos[index]
        vertices, faces = simplify(vertices, faces, detail.cell(mesh.name))
        mesh.file, mesh.scale = "", (1, 1, 1)
        mesh.uservert, mesh.userface = vertices.ravel(), faces.ravel()
        mesh.inertia = mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL  # it may no longer enclose a volume


def _dress_for_the_wild(spec: mujoco.MjSpec) -> None:
    """A wider view, a floor of pure blue to key out, and one woven material for the cube and the gripper."""
    for camera in spec.cameras:
        camera.fovy = np.degrees(2 * np.arctan(MARGIN * np.tan(np.radians(camera.fovy) / 2)))
    floor = spec.geom("floor")
    floor.material, floor.size = spec.add_material(name="key", rgba=(0, 0, 0.5, 1), specular=0).name, (3, 3, 0.5)
    dark, light = MATERIAL / 255
    shape = {"builtin": mujoco.mjtBuiltin.mjBUILTIN_CHECKER, "width": 16, "height": 16, "rgb1": dark, "rgb2": light}
    spec.add_texture(name="weave", type=mujoco.mjtTexture.mjTEXTURE_CUBE, **shape)
    woven = spec.add_material(name="woven", specular=0)
    woven.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = "weave"
    for geom in spec.geoms:
        if geom.material.startswith("arm/gripper/") or geom.name.startswith("cube/"):
            geom.material, geom.rgba = woven.name, (1, 1, 1, 1)


def visual_spec(detail: _Detail, layout: Layout = SINGLE) -> mujoco.MjSpec:
    spec = scene.scene_spec(layout)
    for geom in spec.geoms:
        if geom.group == _COLLISION_GROUP:
            spec.delete(geom)
    _simplify_meshes(spec, detail)
    spec.worldbody.add_camera(pos=layout.camera_position, xyaxes=(0, 1, 0, *layout.camera_up))
    for material in ("black", "pad_gray"):
        spec.material(f"arm/gripper/{material}").rgba = _GRIPPER_PURPLE
    for material in spec.materials:
        if detail.faint_arm and material.name.startswith("arm/"):
            material.rgba[3] = _PAD_OPACITY if material.name.endswith("pad_gray") else _ARM_OPACITY
    spec.geom("floor").size[2] = _FLOOR_TILE
    if detail.wild:
        _dress_for_the_wild(spec)
    spec.stat.extent = _SCENE_EXTENT
    # This light is directional, so its position only centres the shadow map.
    spec.light("global").pos[0] = _SHADOW_CENTRE_X
    visual = spec.visual
    visual.map.shadowclip = _SHADOW_HALF_WIDTH / _SCENE_EXTENT
    visual.map.znear, visual.map.zfar = 0.1, 10
    visual.global_.offwidth = visual.global_.offheight = detail.side
    visual.quality.shadowsize = detail.shadow_map_size
    visual.quality.offsamples = detail.multisamples
    visual.quality.numquads = 1
    return spec


class Camera:
    """A scene's last camera."""

    def __init__(self, spec: mujoco.MjSpec, exact_sky: bool = False) -> None:
        self._side = spec.visual.global_.offwidth
        self._gl = opengl.context_class()(1, 1)
        self.model = spec.compile()
        self.data = mujoco.MjData(self.model)
        self._scene = mujoco.MjvScene(self.model, maxgeom=2 * self.model.ngeom)
        self._options = mujoco.MjvOption()
        self._view = mujoco.MjvCamera()
        self._view.type, self._view.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, self.model.ncam - 1
        with self._gl.as_current():
            self._resources = mujoco.MjrContext(self.model, mujoco.mjtFontScale.mjFONTSCALE_50)
            mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._resources)
        # Left to the garbage collector, these would be freed after the back end has shut down.
        atexit.register(self._close)
        # The sky is a fixed strip, and a tenth of the cost: draw it once, with no arm and the cube under the floor.
        self._options.geomgroup[_ARM_GROUP] = 0
        self.empty = self._draw_scene(np.full((1, self.model.nq + self.model.nv), -9.0))
        self._options.geomgroup[_ARM_GROUP] = 1
        self._scene.flags[mujoco.mjtRndFlag.mjRND_SKYBOX] = exact_sky

    def draw(self, states: np.ndarray) -> Tensor:
        frames = self._draw_scene(states)
        top = frames[:, :_SKY_ROWS]
        np.copyto(top, self.empty[:, :_SKY_ROWS], where=~top.any(-1, keepdims=True))
        return torch.from_numpy(frames)

    def layers(self, states: np.ndarray) -> Tensor:
        """The arm and the cube, and how much light reaches the floor, for `Picture.overlay`."""
        red, green, blue = np.moveaxis(self._draw_scene(states), 3, 0).copy()
        floor = blue * ((red | green) == 0)
        layers = np.stack([red, green, blue - floor, floor], 1, dtype=np.float32)
        layers[:, 3] /= self.empty[..., 2].clip(min=1)
        return torch.from_numpy(layers)

    def _draw_scene(self, states: np.ndarray) -> np.ndarray:
        model, data = self.model, self.data
        viewport = mujoco.MjrRect(0, 0, self._side, self._side)
        bottom_up = np.empty((len(states), self._side, self._side, 3), np.uint8)
        with self._gl.as_current():
            for state, frame in zip(states, bottom_up, strict=True):
                scene.pose_as_observed(model, data, state)
                mujoco.mj_camlight(model, data)
                mujoco.mjv_updateScene(
                    model, data, self._options, None, self._view, mujoco.mjtCatBit.mjCAT_ALL, self._scene
                )
                mujoco.mjr_render(viewport, self._scene, self._resources)
                mujoco.mjr_readPixels(frame, None, viewport, self._resources)
        return bottom_up[:, ::-1].copy()

    def _close(self) -> None:
        with _drawing:
            with self._gl.as_current():
                self._resources.free()
            self._gl.free()


@cache
def _camera(detail: _Detail, layout: Layout) -> Camera:
    return Camera(visual_spec(detail, layout), exact_sky=detail.faint_arm)


def render(layout: Layout, states: np.ndarray, size: int, faint_arm: bool) -> Tensor:
    """States (N, S) to uint8 frames (N, size, size, 3)."""
    frames = torch.empty(len(states), size, size, 3, dtype=torch.uint8, device="cpu")
    detail = _COARSE if 2 * size <= REFERENCE_SIZE else _FINE
    if faint_arm:
        detail = _VISUAL if size <= _VISUAL.side else replace(_FINE, faint_arm=True)
    with _drawing:
        camera = _camera(detail, layout)
        for first in range(0, len(states), _FRAMES_PER_RESIZE):
            rows = slice(first, first + _FRAMES_PER_RESIZE)
            frames[rows] = resize(camera.draw(states[rows]), size)
    return frames


def wild_layers(layout: Layout, states: np.ndarray, size: int) -> Tensor:
    with _drawing:
        return _camera(WILD_COARSE if size <= WILD_COARSE.side / 2 else _WILD_FINE, layout).layers(states)

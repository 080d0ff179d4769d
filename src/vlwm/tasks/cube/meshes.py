"""Mesh simplification by vertex clustering (Lindstrom 2000), quick enough to run at start-up."""

import numpy as np


def simplify(vertices: np.ndarray, faces: np.ndarray, cell: float) -> tuple[np.ndarray, np.ndarray]:
    """Merge the `vertices` (V, 3) in each box about `cell` wide; drop the `faces` (F, 3) that collapse."""
    extent = np.ptp(vertices, axis=0) + 1e-9
    # At least two cells each way, or thin rings and plates would vanish.
    cells = np.maximum(2, np.round(extent / cell))
    grid = ((vertices - vertices.min(0)) / extent * cells).astype(np.int64)
    cluster = np.unique(np.ravel_multi_index(grid.T, grid.max(0) + 1), return_inverse=True)[1]

    def total(values: np.ndarray, clusters: np.ndarray) -> np.ndarray:
        columns = values.reshape(len(values), -1).T
        sums = [np.bincount(clusters, column, cluster.max() + 1) for column in columns]
        return np.stack(sums, 1).reshape(-1, *values.shape[1:])

    centres = total(vertices, cluster) / np.bincount(cluster)[:, None]
    a, b, c = vertices[faces.T]
    normals = np.cross(b - a, c - a)
    areas = np.linalg.norm(normals, axis=1).clip(min=1e-20)
    planes = normals[:, :, None] * normals[:, None] / areas[:, None, None]
    merged = cluster[faces]
    # The mean of a cluster lies inside a curved surface and would thin it. Move to the point nearest
    # to the planes of the cluster's faces, held weakly to the mean where they leave a direction free.
    stiffness = sum(total(planes, corner) for corner in merged.T)
    pull = sum(total(planes @ (a - centres[corner])[..., None], corner) for corner in merged.T)
    tether = (0.01 * np.trace(stiffness, axis1=1, axis2=2) + 1e-20)[:, None, None] * np.eye(3)
    points = centres + np.linalg.solve(stiffness + tether, pull)[..., 0]

    merged = merged[(merged != np.roll(merged, 1, axis=1)).all(1)]
    lowest_first = np.take_along_axis(merged, (merged.argmin(1)[:, None] + np.arange(3)) % 3, axis=1)
    used, renumbered = np.unique(np.unique(lowest_first, axis=0), return_inverse=True)
    return points[used], renumbered.reshape(-1, 3)

"""Rays cast at a landscape, the skinning of an animated mesh, and points tested in a polygon."""

import numpy as np
from harness.data import covering, floats, integers, sample, zeros
from harness.problem import Problem, Sample, benchmark

FAR = 1000.0
LEAF = 4


def hills(side):
    """Returns the corners of the triangles of a landscape over the unit square."""
    x, y = np.indices((side + 1, side + 1)) / side
    z = 0.08 * np.sin(9 * x) * np.cos(7 * y) + floats(x.shape) * 0.3 / side
    p = np.float32(np.stack([x, y, z], -1))
    a, b, c, d = p[:-1, :-1], p[1:, :-1], p[1:, 1:], p[:-1, 1:]
    return np.stack([a, b, c, a, c, d], 2).reshape(-1, 3, 3)


def tree_of(triangles):
    """Halves a power of two of triangles again and again, each time along the longest axis."""
    leaves, levels = len(triangles) // LEAF, []
    for level in range(leaves.bit_length()):
        nodes = np.arange(2**level)
        groups = triangles.reshape(len(nodes), -1, 3, 3)
        low, high = groups.min((1, 2)), groups.max((1, 2))
        levels.append(np.stack([low - 1e-5, high + 1e-5], 1))
        order = groups.mean(2)[nodes, :, (high - low).argmax(1)].argsort(1)
        triangles = groups[nodes[:, None], order].reshape(-1, 3, 3)
    firsts = np.int32(np.append(2 * np.arange(leaves - 1) + 1, LEAF * np.arange(leaves)))
    counts = np.int32(np.repeat([0, LEAF], [leaves - 1, leaves]))
    boxes = np.concatenate(levels)
    return {"boxes": boxes, "firsts": firsts, "counts": counts, "triangles": triangles}


@benchmark(small=(8, 18), gpu=(128, 1200))
def ray_cast(size):
    """A camera looks down at hills. The expected distances come from trying every triangle."""
    side, pixels = size
    rays, triangles, eye = pixels**2, hills(side), np.float32([0.47, -0.2, 0.6])
    down, right = (np.indices((pixels, pixels)).reshape(2, rays) + 0.25) / pixels - 0.5
    directions = np.column_stack([0.9 * right, 0.7 - 0.5 * down, -0.7 - 0.5 * down])
    directions = np.float32(directions / np.linalg.norm(directions, axis=1, keepdims=True))
    # A ray hits if its direction is a sum of the corners, seen from the eye, with weights >= 0.
    to_weights = np.linalg.inv(np.float64(triangles) - eye).transpose(2, 1, 0).copy()
    i, nearest = sample(rays, 2048), []
    for direction in directions[i]:
        weights = direction @ to_weights
        nearest.append((1 / weights[:, (weights >= 0).all(0)].sum(0)).min(initial=FAR))
    arguments = {"origins": np.tile(eye, (rays, 1)), "directions": directions}
    arguments |= tree_of(triangles) | {"distances": zeros(rays)}
    expected = {"distances": Sample((i,), np.array(nearest))}
    # Rounding can let a ray slip between two triangles.
    return Problem(*covering(rays, 128), arguments, {"rays": rays}, expected, 1e-4, outliers=0.004)


@benchmark(small=300, gpu=6_000_000)
def skinning(n):
    """A vertex has four of 128 bones. As in a real mesh, neighbours have much the same ones."""
    positions, normals = floats((n, 3), -1, 1), floats((n, 3), -1, 1, seed=1)
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    joints = np.uint8(np.arange(n) // 500 % 123)[:, None] + integers((n, 4), 0, 6, 2, np.uint8)
    weights = floats((n, 4), 0.05, 1, seed=3)
    weights /= weights.sum(1, keepdims=True)
    bones, i = np.eye(3, 4, dtype=np.float32) + floats((128, 3, 4), -0.2, 0.2, 4), sample(n, 8192)
    m = np.einsum("ik,ikrc->irc", np.float64(weights[i]), bones[joints[i]])
    moved = np.einsum("irc,ic->ir", m[..., :3], positions[i]) + m[..., 3]
    turned = np.einsum("irc,ic->ir", m[..., :3], normals[i])
    turned /= np.linalg.norm(turned, axis=1, keepdims=True)
    arguments = {"positions": positions, "normals": normals, "joints": joints, "weights": weights}
    arguments |= {"bones": bones, "out_positions": zeros((n, 3)), "out_normals": zeros((n, 3))}
    expected = {"out_positions": Sample((i,), moved), "out_normals": Sample((i,), turned)}
    return Problem(*covering(n, 256), arguments, {"n": n}, expected, 1e-5)


@benchmark(small=(300, 40), gpu=(1_000_000, 400))
def point_in_polygon(size):
    """The polygon is a ragged island, and the points are in no order."""
    n, edges = size
    angles = 2 * np.pi * np.arange(edges) / edges
    radii = 0.7 + 0.2 * np.sin(5 * angles) + floats(edges, -0.04, 0.04)
    corners = np.float32(np.column_stack([radii * np.cos(angles), radii * np.sin(angles)]))
    points, i = floats((n, 2), -1, 1, seed=1), sample(n, 4096)
    # Seen from a point inside, the corners go round once.
    rays = corners @ np.array([1, 1j]) - (points[i] @ np.array([1, 1j]))[:, None]
    inside = np.angle(np.roll(rays, -1, 1) / rays).sum(1) > np.pi
    arguments = {"points": points, "corners": corners, "out": zeros(n, np.bool_)}
    sizes, expected = {"n": n, "edges": edges}, {"out": Sample((i,), inside)}
    return Problem(*covering(n, 256), arguments, sizes, expected, outliers=0.0005)

"""Geometry kernels in fencepost."""

import math

import numpy as np

import fencepost as fp

STACK = 32
FAR = 1000.0
INFLUENCES = 4


def minus(a, b):
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


def dot(a, b):
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


def cross(a, b):
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


def hits_box(box, origin, inverse, limit):
    enter, leave = np.float32(0), limit
    for axis in range(3):
        a = (box[0, axis] - origin[axis]) * inverse[axis]
        b = (box[1, axis] - origin[axis]) * inverse[axis]
        enter = max(enter, min(a, b))
        leave = min(leave, max(a, b))
    return enter <= leave


def distance_to(triangle, origin, direction):
    """Möller and Trumbore's test. It returns FAR for a miss."""
    edge1, edge2 = minus(triangle[1], triangle[0]), minus(triangle[2], triangle[0])
    p = cross(direction, edge2)
    determinant = dot(edge1, p)
    if abs(determinant) < 1e-12:
        return FAR
    scale = 1 / determinant
    offset = minus(origin, triangle[0])
    u = dot(offset, p) * scale
    if u < 0 or u > 1:
        return FAR
    q = cross(offset, edge1)
    v = dot(direction, q) * scale
    if v < 0 or u + v > 1:
        return FAR
    distance = dot(edge2, q) * scale
    return distance if distance > 0 else FAR


@fp.kernel
def ray_cast(origins, directions, boxes, firsts, counts, triangles, distances):
    """Finds each ray's nearest hit in a tree of boxes.

    A leaf has `count` triangles from `first` on. Any other node has two children there.
    """
    i = fp.global_idx.x
    if i < len(distances):
        origin = origins[i, 0], origins[i, 1], origins[i, 2]
        direction = directions[i, 0], directions[i, 1], directions[i, 2]
        inverse = 1 / direction[0], 1 / direction[1], 1 / direction[2]
        nearest = np.float32(FAR)
        stack = fp.local(STACK, np.int32)
        stack[0] = 0
        top = 1
        while top > 0:
            top -= 1
            node = stack[top]
            if not hits_box(boxes[node], origin, inverse, nearest):
                continue
            first, count = firsts[node], counts[node]
            if count == 0:
                stack[top] = first + 1
                stack[top + 1] = first
                top += 2
            else:
                for k in range(first, first + count):
                    nearest = min(nearest, distance_to(triangles[k], origin, direction))
        distances[i] = nearest


@fp.kernel
def skinning(positions, normals, joints, weights, bones, out_positions, out_normals):
    """Moves each vertex of a mesh by a weighted sum of its bones' 3 by 4 matrices."""
    i = fp.global_idx.x
    if i < len(positions):
        m = fp.local((3, 4), np.float32)
        m[:] = 0
        for k in range(INFLUENCES):
            joint, weight = joints[i, k], weights[i, k]
            for r in range(3):
                for c in range(4):
                    m[r, c] += weight * bones[joint, r, c]
        x, y, z = positions[i]
        for r in range(3):
            out_positions[i, r] = m[r, 0] * x + m[r, 1] * y + m[r, 2] * z + m[r, 3]
        nx, ny, nz = dot(m[0], normals[i]), dot(m[1], normals[i]), dot(m[2], normals[i])
        scale = 1 / math.sqrt(nx * nx + ny * ny + nz * nz)
        out_normals[i] = nx * scale, ny * scale, nz * scale


@fp.kernel
def point_in_polygon(points, corners, out):
    """A point is inside if the line from it to the right crosses an odd number of edges."""
    i = fp.global_idx.x
    if i < len(points):
        x, y = points[i]
        inside = False
        ax, ay = corners[-1]
        for k in range(len(corners)):
            bx, by = corners[k]
            if (ay > y) != (by > y) and x < ax + (bx - ax) * (y - ay) / (by - ay):
                inside = not inside
            ax, ay = bx, by
        out[i] = inside

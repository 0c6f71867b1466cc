"""Geometry kernels for numba-cuda."""

import math

from numba import cuda
from numpy import float32, int32

STACK = 32
FAR = float32(1000)
INFLUENCES = 4


@cuda.jit(device=True)
def minus(a, b):
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@cuda.jit(device=True)
def dot(a, b):
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@cuda.jit(device=True)
def cross(a, b):
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@cuda.jit(device=True)
def hits_box(box, origin, inverse, limit):
    enter, leave = float32(0), limit
    for axis in range(3):
        a = (box[0, axis] - origin[axis]) * inverse[axis]
        b = (box[1, axis] - origin[axis]) * inverse[axis]
        enter = max(enter, min(a, b))
        leave = min(leave, max(a, b))
    return enter <= leave


@cuda.jit(device=True)
def distance_to(triangle, origin, direction):
    zero, one = float32(0), float32(1)
    edge1, edge2 = minus(triangle[1], triangle[0]), minus(triangle[2], triangle[0])
    p = cross(direction, edge2)
    determinant = dot(edge1, p)
    if abs(determinant) < float32(1e-12):
        return FAR
    scale = one / determinant
    offset = minus(origin, triangle[0])
    u = dot(offset, p) * scale
    if u < zero or u > one:
        return FAR
    q = cross(offset, edge1)
    v = dot(direction, q) * scale
    if v < zero or u + v > one:
        return FAR
    distance = dot(edge2, q) * scale
    return distance if distance > zero else FAR


@cuda.jit
def ray_cast(origins, directions, boxes, firsts, counts, triangles, distances):
    i = cuda.grid(1)
    if i < len(distances):
        origin = origins[i, 0], origins[i, 1], origins[i, 2]
        direction = directions[i, 0], directions[i, 1], directions[i, 2]
        one = float32(1)
        inverse = one / direction[0], one / direction[1], one / direction[2]
        nearest = FAR
        stack = cuda.local.array(STACK, int32)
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


@cuda.jit
def skinning(positions, normals, joints, weights, bones, out_positions, out_normals):
    i = cuda.grid(1)
    if i < len(positions):
        m = cuda.local.array((3, 4), float32)
        for r in range(3):
            for c in range(4):
                m[r, c] = float32(0)
        for k in range(INFLUENCES):
            joint, weight = joints[i, k], weights[i, k]
            for r in range(3):
                for c in range(4):
                    m[r, c] += weight * bones[joint, r, c]
        x, y, z = positions[i, 0], positions[i, 1], positions[i, 2]
        for r in range(3):
            out_positions[i, r] = m[r, 0] * x + m[r, 1] * y + m[r, 2] * z + m[r, 3]
        nx, ny, nz = dot(m[0], normals[i]), dot(m[1], normals[i]), dot(m[2], normals[i])
        scale = float32(1) / math.sqrt(nx * nx + ny * ny + nz * nz)
        out_normals[i, 0], out_normals[i, 1], out_normals[i, 2] = nx * scale, ny * scale, nz * scale


@cuda.jit
def point_in_polygon(points, corners, out):
    i = cuda.grid(1)
    if i < len(points):
        x, y = points[i, 0], points[i, 1]
        inside = False
        ax, ay = corners[-1, 0], corners[-1, 1]
        for k in range(len(corners)):
            bx, by = corners[k, 0], corners[k, 1]
            if (ay > y) != (by > y) and x < ax + (bx - ax) * (y - ay) / (by - ay):
                inside = not inside
            ax, ay = bx, by
        out[i] = inside

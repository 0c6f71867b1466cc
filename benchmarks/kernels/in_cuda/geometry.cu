// Geometry kernels in CUDA C++.

constexpr int STACK = 32;
constexpr float FAR = 1000.0f;
constexpr int INFLUENCES = 4;

__device__ inline float3 load3(const float* p) { return make_float3(p[0], p[1], p[2]); }

__device__ inline float3 minus(float3 a, float3 b) {
    return make_float3(a.x - b.x, a.y - b.y, a.z - b.z);
}

__device__ inline float dot(float3 a, float3 b) { return a.x * b.x + a.y * b.y + a.z * b.z; }

__device__ inline float3 cross(float3 a, float3 b) {
    return make_float3(a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x);
}

__device__ inline bool hits_box(const float* box, float3 origin, float3 inverse, float limit) {
    float3 low = minus(load3(box), origin), high = minus(load3(box + 3), origin);
    float a[3] = {low.x * inverse.x, low.y * inverse.y, low.z * inverse.z};
    float b[3] = {high.x * inverse.x, high.y * inverse.y, high.z * inverse.z};
    float enter = 0.0f, leave = limit;
#pragma unroll
    for (int axis = 0; axis < 3; axis++) {
        enter = fmaxf(enter, fminf(a[axis], b[axis]));
        leave = fminf(leave, fmaxf(a[axis], b[axis]));
    }
    return enter <= leave;
}

__device__ inline float distance_to(const float* triangle, float3 origin, float3 direction) {
    float3 corner = load3(triangle);
    float3 edge1 = minus(load3(triangle + 3), corner), edge2 = minus(load3(triangle + 6), corner);
    float3 p = cross(direction, edge2);
    float determinant = dot(edge1, p);
    if (fabsf(determinant) < 1e-12f) return FAR;
    float scale = 1.0f / determinant;
    float3 offset = minus(origin, corner);
    float u = dot(offset, p) * scale;
    if (u < 0.0f || u > 1.0f) return FAR;
    float3 q = cross(offset, edge1);
    float v = dot(direction, q) * scale;
    if (v < 0.0f || u + v > 1.0f) return FAR;
    float distance = dot(edge2, q) * scale;
    return distance > 0.0f ? distance : FAR;
}

extern "C" __global__ void ray_cast(
    const float* __restrict__ origins, const float* __restrict__ directions,
    const float* __restrict__ boxes, const int* __restrict__ firsts,
    const int* __restrict__ counts, const float* __restrict__ triangles,
    float* __restrict__ distances, int rays
) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < rays) {
        float3 origin = load3(origins + 3 * i), direction = load3(directions + 3 * i);
        float3 inverse = make_float3(1.0f / direction.x, 1.0f / direction.y, 1.0f / direction.z);
        float nearest = FAR;
        int stack[STACK];
        stack[0] = 0;
        int top = 1;
        while (top > 0) {
            int node = stack[--top];
            if (!hits_box(boxes + 6 * node, origin, inverse, nearest)) continue;
            int first = firsts[node], count = counts[node];
            if (count == 0) {
                stack[top++] = first + 1;
                stack[top++] = first;
            } else {
                for (int k = first; k < first + count; k++) {
                    nearest = fminf(nearest, distance_to(triangles + 9 * k, origin, direction));
                }
            }
        }
        distances[i] = nearest;
    }
}

extern "C" __global__ void skinning(
    const float* __restrict__ positions, const float* __restrict__ normals,
    const unsigned char* __restrict__ joints, const float* __restrict__ weights,
    const float* __restrict__ bones, float* __restrict__ out_positions,
    float* __restrict__ out_normals, int n
) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) {
        float m[3][4] = {};
#pragma unroll
        for (int k = 0; k < INFLUENCES; k++) {
            const float* bone = bones + 12 * joints[i * INFLUENCES + k];
            float weight = weights[i * INFLUENCES + k];
            for (int r = 0; r < 3; r++) {
                for (int c = 0; c < 4; c++) m[r][c] += weight * bone[4 * r + c];
            }
        }
        float3 p = load3(positions + 3 * i), normal = load3(normals + 3 * i);
        for (int r = 0; r < 3; r++) {
            out_positions[3 * i + r] = m[r][0] * p.x + m[r][1] * p.y + m[r][2] * p.z + m[r][3];
        }
        float nx = dot(load3(m[0]), normal), ny = dot(load3(m[1]), normal);
        float nz = dot(load3(m[2]), normal);
        float scale = 1.0f / sqrtf(nx * nx + ny * ny + nz * nz);
        out_normals[3 * i] = nx * scale;
        out_normals[3 * i + 1] = ny * scale;
        out_normals[3 * i + 2] = nz * scale;
    }
}

extern "C" __global__ void point_in_polygon(
    const float* __restrict__ points, const float* __restrict__ corners, bool* __restrict__ out,
    int n, int edges
) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) {
        float x = points[2 * i], y = points[2 * i + 1];
        bool inside = false;
        float ax = corners[2 * edges - 2], ay = corners[2 * edges - 1];
        for (int k = 0; k < edges; k++) {
            float bx = corners[2 * k], by = corners[2 * k + 1];
            if ((ay > y) != (by > y) && x < ax + (bx - ax) * (y - ay) / (by - ay)) inside = !inside;
            ax = bx, ay = by;
        }
        out[i] = inside;
    }
}

// The kernels of the examples that use NumPy, as the same algorithms in scalar CUDA C++.

// examples/finite_elements.py. Both invert the Jacobian by elimination with partial pivoting.
extern "C" __global__ void assemble(const float* __restrict__ points, const int* __restrict__ tets,
                                    const int* __restrict__ starts, const int* __restrict__ columns,
                                    float* __restrict__ values, int count) {
    int e = blockIdx.x * blockDim.x + threadIdx.x;
    if (e >= count) return;
    int nodes[4];
    float m[3][6], sign = 1, g[4][3];
    for (int a = 0; a < 4; a++) nodes[a] = tets[4 * e + a];
    for (int i = 0; i < 3; i++)
        for (int j = 0; j < 3; j++) {
            m[i][j] = points[3 * nodes[j + 1] + i] - points[3 * nodes[0] + i];
            m[i][j + 3] = i == j;
        }
#pragma unroll
    for (int k = 0; k < 2; k++) {
#pragma unroll
        for (int i = k + 1; i < 3; i++)
            if (fabsf(m[i][k]) > fabsf(m[k][k])) {
                sign = -sign;
                for (int j = 0; j < 6; j++) { float x = m[i][j]; m[i][j] = m[k][j]; m[k][j] = x; }
            }
#pragma unroll
        for (int i = k + 1; i < 3; i++) {
            float factor = m[i][k] / m[k][k];
            for (int j = k + 1; j < 6; j++) m[i][j] -= factor * m[k][j];
        }
    }
#pragma unroll
    for (int k = 2; k >= 0; k--) {
        float scale = 1 / m[k][k];
        for (int c = 0; c < 3; c++) {
            float x = m[k][3 + c];
            for (int j = k + 1; j < 3; j++) x -= m[k][j] * g[j + 1][c];
            g[k + 1][c] = x * scale;
        }
    }
    for (int c = 0; c < 3; c++) g[0][c] = -g[1][c] - g[2][c] - g[3][c];
    float volume = fabsf(sign * m[0][0] * m[1][1] * m[2][2]) / 6;
#pragma unroll
    for (int a = 0; a < 4; a++) {
        int start = starts[nodes[a]], end = starts[nodes[a] + 1];
#pragma unroll
        for (int b = 0; b < 4; b++) {
            int low = start, high = end;
            while (low < high) {
                int middle = low + (high - low) / 2;
                if (columns[middle] < nodes[b]) low = middle + 1; else high = middle;
            }
            atomicAdd(&values[low], volume * (g[a][0] * g[b][0] + g[a][1] * g[b][1] + g[a][2] * g[b][2]));
        }
    }
}

// examples/material_points.py
struct Stencil { int base[2]; float offset[2], w[3][2]; };

__device__ Stencil stencil(const float* position, int cells) {
    Stencil s;
    for (int d = 0; d < 2; d++) {
        s.base[d] = (int)(position[d] * cells - 0.5f);
        float f = s.offset[d] = position[d] * cells - s.base[d];
        s.w[0][d] = 0.5f * (1.5f - f) * (1.5f - f);
        s.w[1][d] = 0.75f - (f - 1) * (f - 1);
        s.w[2][d] = 0.5f * (f - 0.5f) * (f - 0.5f);
    }
    return s;
}

// One rotation makes the matrix symmetric, and a second makes it diagonal.
__device__ void svd(const float m[2][2], float u[2][2], float s[2], float vh[2][2]) {
    float x = m[0][0] + m[1][1], y = m[0][1] - m[1][0], scale = 1 / sqrtf(x * x + y * y);
    x *= scale, y *= scale;
    float a = x * m[0][0] - y * m[1][0], b = x * m[0][1] - y * m[1][1], d = y * m[0][1] + x * m[1][1];
    float cotangent = (d - a) * 0.5f / b;
    float t = b == 0 ? 0 : copysignf(1 / (fabsf(cotangent) + sqrtf(cotangent * cotangent + 1)), cotangent);
    float c = 1 / sqrtf(t * t + 1), n = t * c, p = c * x - n * y, q = n * x + c * y;
    s[0] = a - t * b, s[1] = d + t * b;
    u[0][0] = p, u[0][1] = q, u[1][0] = -q, u[1][1] = p;
    vh[0][0] = c, vh[0][1] = -n, vh[1][0] = n, vh[1][1] = c;
    for (int k = 0; k < 2; k++)
        if (s[k] < 0) s[k] = -s[k], u[0][k] = -u[0][k], u[1][k] = -u[1][k];
}

extern "C" __global__ void scatter_all(const float* __restrict__ x, const float* __restrict__ v,
                                       const float* __restrict__ affine, float* __restrict__ strain,
                                       float* __restrict__ packing, float* __restrict__ grid,
                                       float dt, int count, int cells) {
    int p = blockIdx.x * blockDim.x + threadIdx.x;
    if (p >= count) return;
    Stencil s = stencil(x + 2 * p, cells);
    const float* c = affine + 4 * p;
    float trial[2][2], u[2][2], stretch[2], vh[2][2], elastic[2], f[2][2], r[2][2], flow[2][2];
    for (int i = 0; i < 2; i++)
        for (int j = 0; j < 2; j++)
            trial[i][j] = ((i == 0) + dt * c[2 * i]) * strain[4 * p + j] +
                          ((i == 1) + dt * c[2 * i + 1]) * strain[4 * p + 2 + j];
    svd(trial, u, stretch, vh);
    for (int k = 0; k < 2; k++) elastic[k] = fminf(fmaxf(stretch[k], 0.975f), 1.0045f);
    float packed = packing[p] *= stretch[0] / elastic[0] * (stretch[1] / elastic[1]);
    for (int i = 0; i < 2; i++)
        for (int j = 0; j < 2; j++) {
            f[i][j] = u[i][0] * elastic[0] * vh[0][j] + u[i][1] * elastic[1] * vh[1][j];
            r[i][j] = u[i][0] * vh[0][j] + u[i][1] * vh[1][j];
            strain[4 * p + 2 * i + j] = f[i][j];
        }
    float volume = elastic[0] * elastic[1], stiffness = expf(10 * (1 - packed));
    for (int i = 0; i < 2; i++)
        for (int j = 0; j < 2; j++) {
            float stress = 4000 * ((f[i][0] - r[i][0]) * f[j][0] + (f[i][1] - r[i][1]) * f[j][1]);
            if (i == j) stress += 1400 * volume * (volume - 1);
            flow[i][j] = c[2 * i + j] - 4 * dt * cells * cells * (stiffness * stress);
        }
    float vx = v[2 * p], vy = v[2 * p + 1];
#pragma unroll
    for (int a = 0; a < 3; a++)
#pragma unroll
        for (int b = 0; b < 3; b++) {
            float dx = (a - s.offset[0]) / cells, dy = (b - s.offset[1]) / cells, w = s.w[a][0] * s.w[b][1];
            float* node = grid + 3 * ((s.base[0] + a) * cells + s.base[1] + b);
            atomicAdd(node, w * (vx + flow[0][0] * dx + flow[0][1] * dy));
            atomicAdd(node + 1, w * (vy + flow[1][0] * dx + flow[1][1] * dy));
            atomicAdd(node + 2, w);
        }
}

extern "C" __global__ void update_nodes(float* grid, float dt, int cells) {
    int index[2] = {(int)blockIdx.y, (int)(blockIdx.x * blockDim.x + threadIdx.x)};
    if (index[1] >= cells) return;
    float* node = grid + 3 * (index[0] * cells + index[1]);
    float mass = node[2];
    if (mass > 0)
        for (int d = 0; d < 2; d++) {
            float speed = node[d] / mass + (d ? -50 * dt : 0);
            node[d] = (index[d] < 3 && speed < 0) || (index[d] > cells - 4 && speed > 0) ? 0 : speed;
        }
}

extern "C" __global__ void gather_all(float* __restrict__ x, float* __restrict__ v,
                                      float* __restrict__ affine, const float* __restrict__ grid,
                                      float dt, int count, int cells) {
    int p = blockIdx.x * blockDim.x + threadIdx.x;
    if (p >= count) return;
    Stencil s = stencil(x + 2 * p, cells);
    float velocity[2] = {}, gradient[2][2] = {};
#pragma unroll
    for (int a = 0; a < 3; a++)
#pragma unroll
        for (int b = 0; b < 3; b++)
            for (int d = 0; d < 2; d++) {
                float share = s.w[a][0] * s.w[b][1] * grid[3 * ((s.base[0] + a) * cells + s.base[1] + b) + d];
                velocity[d] += share;
                gradient[d][0] += 4 * cells * (share * (a - s.offset[0]));
                gradient[d][1] += 4 * cells * (share * (b - s.offset[1]));
            }
    for (int d = 0; d < 2; d++) {
        v[2 * p + d] = velocity[d];
        affine[4 * p + 2 * d] = gradient[d][0], affine[4 * p + 2 * d + 1] = gradient[d][1];
        x[2 * p + d] += dt * velocity[d];
    }
}

// examples/lattice_boltzmann.py
extern "C" __global__ void step(const float* __restrict__ old, float* __restrict__ next,
                                const bool* __restrict__ solid, float rate, int height, int width) {
    constexpr int down[9] = {0, 0, 1, 0, -1, 1, 1, -1, -1}, right[9] = {0, 1, 0, -1, 0, 1, -1, -1, 1};
    constexpr int opposite[9] = {0, 3, 4, 1, 2, 7, 8, 5, 6}, shares[9] = {16, 4, 4, 4, 4, 1, 1, 1, 1};
    int y = blockIdx.y, x = blockIdx.x * blockDim.x + threadIdx.x;
    if (x >= width) return;
    int rows[3] = {y + 1 < height ? y + 1 : 0, y, y ? y - 1 : height - 1};
    int columns[3] = {x + 1 < width ? x + 1 : 0, x, x ? x - 1 : width - 1};
    float f[9], density = 0, u = 0, v = 0;
#pragma unroll
    for (int q = 0; q < 9; q++) {
        f[q] = old[(q * height + rows[1 + down[q]]) * width + columns[1 + right[q]]];
        density += f[q];
        if (down[q]) u += down[q] * f[q];
        if (right[q]) v += right[q] * f[q];
    }
    bool is_solid = solid[y * width + x];
    if (x == 0) density = 1, u = 0.004f, v = 0.1f, rate = 1;
    else u /= density, v /= density;
#pragma unroll
    for (int q = 0; q < 9; q++) {
        float along = down[q] * u + right[q] * v;
        float even = shares[q] / 36.f * density * (1 + 3 * along + 4.5f * along * along - 1.5f * (u * u + v * v));
        next[(q * height + y) * width + x] = is_solid ? f[opposite[q]] : f[q] + rate * (even - f[q]);
    }
}

// Particle kernels in CUDA C++.

constexpr float CUTOFF = 2.5f;

extern "C" __global__ void lennard_jones(
    const float* __restrict__ positions, const int* __restrict__ counts,
    const int* __restrict__ neighbours, float* __restrict__ forces, int n
) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) {
        float x = positions[3 * i], y = positions[3 * i + 1], z = positions[3 * i + 2];
        float fx = 0.0f, fy = 0.0f, fz = 0.0f;
        int count = counts[i];
        for (int k = 0; k < count; k++) {
            int j = neighbours[k * n + i];
            float dx = x - positions[3 * j], dy = y - positions[3 * j + 1];
            float dz = z - positions[3 * j + 2];
            float squared = dx * dx + dy * dy + dz * dz;
            if (squared < CUTOFF * CUTOFF) {
                float inverse2 = 1.0f / squared;
                float inverse6 = inverse2 * inverse2 * inverse2;
                float scale = 24.0f * inverse2 * inverse6 * (2.0f * inverse6 - 1.0f);
                fx += scale * dx;
                fy += scale * dy;
                fz += scale * dz;
            }
        }
        forces[3 * i] = fx, forces[3 * i + 1] = fy, forces[3 * i + 2] = fz;
    }
}

extern "C" __global__ void charge_deposit(
    const float* __restrict__ x, const float* __restrict__ y, const float* __restrict__ charge,
    float* __restrict__ mesh, int particles, int n, int m
) {
    int p = blockIdx.x * blockDim.x + threadIdx.x;
    if (p < particles) {
        int i = int(y[p]), j = int(x[p]);
        float dy = y[p] - i, dx = x[p] - j, q = charge[p];
        int below = (i + 1) % n, right = (j + 1) % m;
        atomicAdd(&mesh[i * m + j], q * (1.0f - dy) * (1.0f - dx));
        atomicAdd(&mesh[i * m + right], q * (1.0f - dy) * dx);
        atomicAdd(&mesh[below * m + j], q * dy * (1.0f - dx));
        atomicAdd(&mesh[below * m + right], q * dy * dx);
    }
}

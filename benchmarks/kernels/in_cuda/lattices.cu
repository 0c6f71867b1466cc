// Lattice and stencil kernels in CUDA C++.

__device__ constexpr int CX[9] = {0, 1, 0, -1, 0, 1, -1, -1, 1};
__device__ constexpr int CY[9] = {0, 0, 1, 0, -1, 1, 1, -1, -1};
__device__ constexpr float WEIGHTS[9] = {
    4.0f / 9, 1.0f / 9, 1.0f / 9, 1.0f / 9, 1.0f / 9, 1.0f / 36, 1.0f / 36, 1.0f / 36, 1.0f / 36
};
constexpr int TILE = 16;
constexpr float AMBIENT = 80.0f;

extern "C" __global__ void lattice_boltzmann(
    const float* __restrict__ f, float omega, float* __restrict__ out, int n, int m
) {
    int i = blockIdx.y * blockDim.y + threadIdx.y, j = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n && j < m) {
        float cell[9], density = 0.0f, ux = 0.0f, uy = 0.0f;
#pragma unroll
        for (int q = 0; q < 9; q++) {
            cell[q] = f[(q * n + (i - CY[q] + n) % n) * m + (j - CX[q] + m) % m];
            density += cell[q];
            ux += CX[q] * cell[q];
            uy += CY[q] * cell[q];
        }
        ux /= density;
        uy /= density;
#pragma unroll
        for (int q = 0; q < 9; q++) {
            float cu = 3.0f * (CX[q] * ux + CY[q] * uy);
            float equilibrium =
                WEIGHTS[q] * density * (1.0f + cu + 0.5f * cu * cu - 1.5f * (ux * ux + uy * uy));
            out[(q * n + i) * m + j] = cell[q] + omega * (equilibrium - cell[q]);
        }
    }
}

extern "C" __global__ void life(const int* __restrict__ u, int* __restrict__ out, int n, int m) {
    int i = blockIdx.y * blockDim.y + threadIdx.y, j = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n && j < m) {
        int neighbours = 0;
#pragma unroll
        for (int a = -1; a <= 1; a++) {
#pragma unroll
            for (int b = -1; b <= 1; b++)
                if (a != 0 || b != 0) neighbours += u[(i + a + n) % n * m + (j + b + m) % m];
        }
        out[i * m + j] = neighbours == 3 || (neighbours == 2 && u[i * m + j] == 1);
    }
}

extern "C" __global__ void heat_3d(
    const double* __restrict__ u, double* __restrict__ out, int depth, int height, int width
) {
    int i = blockIdx.z * blockDim.z + threadIdx.z, j = blockIdx.y * blockDim.y + threadIdx.y;
    int k = blockIdx.x * blockDim.x + threadIdx.x;
    if (0 < i && i < depth - 1 && 0 < j && j < height - 1 && 0 < k && k < width - 1) {
        int plane = height * width, at = i * plane + j * width + k;
        double centre = u[at];
        out[at] = centre
            + 0.125 * (u[at - plane] - 2.0 * centre + u[at + plane])
            + 0.125 * (u[at - width] - 2.0 * centre + u[at + width])
            + 0.125 * (u[at - 1] - 2.0 * centre + u[at + 1]);
    }
}

extern "C" __global__ void hotspot(
    const float* __restrict__ temperature, const float* __restrict__ power, float conduction,
    float cooling, float* __restrict__ out, int height, int width
) {
    __shared__ float tile[TILE + 2][TILE + 2];
    int x = threadIdx.x, y = threadIdx.y, left = blockIdx.x * TILE, top = blockIdx.y * TILE;
    for (int k = y * TILE + x; k < (TILE + 2) * (TILE + 2); k += TILE * TILE) {
        int a = k / (TILE + 2), b = k % (TILE + 2);
        int row = min(max(top + a - 1, 0), height - 1);
        int column = min(max(left + b - 1, 0), width - 1);
        tile[a][b] = temperature[row * width + column];
    }
    __syncthreads();
    int i = top + y, j = left + x;
    if (i < height && j < width) {
        float own = tile[y + 1][x + 1];
        float around = tile[y][x + 1] + tile[y + 2][x + 1] + tile[y + 1][x] + tile[y + 1][x + 2];
        out[i * width + j] = own + power[i * width + j] + conduction * (around - 4.0f * own)
            + cooling * (AMBIENT - own);
    }
}

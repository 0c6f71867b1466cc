// Kernels of numerical methods in CUDA C++.

constexpr int UNKNOWNS = 64;
constexpr int ORDER = 32;

__device__ inline int locate(float position, int n, float& fraction) {
    position = fminf(fmaxf(position, 0.0f), n - 1);
    int cell = min((int)position, n - 2);
    fraction = position - cell;
    return cell;
}

__device__ inline float mix(float a, float b, float fraction) { return a + fraction * (b - a); }

extern "C" __global__ void advection(
    const float* __restrict__ density, const float* __restrict__ velocity, float dt,
    float* __restrict__ out, int depth, int height, int width
) {
    int z = blockIdx.z * blockDim.z + threadIdx.z;
    int y = blockIdx.y * blockDim.y + threadIdx.y;
    int x = blockIdx.x * blockDim.x + threadIdx.x;
    if (z < depth && y < height && x < width) {
        int plane = height * width, cells = depth * plane, here = z * plane + y * width + x;
        float fz, fy, fx;
        int k = locate(z - dt * velocity[here], depth, fz);
        int i = locate(y - dt * velocity[cells + here], height, fy);
        int j = locate(x - dt * velocity[2 * cells + here], width, fx);
        const float* corner = density + (k * plane + i * width + j);
        float a = mix(corner[0], corner[1], fx);
        float b = mix(corner[width], corner[width + 1], fx);
        float c = mix(corner[plane], corner[plane + 1], fx);
        float d = mix(corner[plane + width], corner[plane + width + 1], fx);
        out[here] = mix(mix(a, b, fy), mix(c, d, fy), fz);
    }
}

extern "C" __global__ void tridiagonal_solve(
    const double* __restrict__ lower, const double* __restrict__ diagonal,
    const double* __restrict__ upper, const double* __restrict__ right, double* __restrict__ out,
    int systems
) {
    int s = blockIdx.x * blockDim.x + threadIdx.x;
    if (s < systems) {
        double c[UNKNOWNS], d[UNKNOWNS];
        c[0] = upper[s] / diagonal[s];
        d[0] = right[s] / diagonal[s];
        for (int i = 1; i < UNKNOWNS; i++) {
            int at = i * systems + s;
            double a = lower[at];
            double scale = 1.0 / (diagonal[at] - a * c[i - 1]);
            c[i] = upper[at] * scale;
            d[i] = (right[at] - a * d[i - 1]) * scale;
        }
        double x = d[UNKNOWNS - 1];
        out[(UNKNOWNS - 1) * systems + s] = x;
        for (int i = UNKNOWNS - 2; i >= 0; i--) {
            x = d[i] - c[i] * x;
            out[i * systems + s] = x;
        }
    }
}

extern "C" __global__ void matrix_inverse(
    const float* __restrict__ matrices, float* __restrict__ out
) {
    __shared__ float a[ORDER][2 * ORDER];
    int m = blockIdx.x, j = threadIdx.x;
    for (int i = 0; i < ORDER; i++) {
        if (j < ORDER) a[i][j] = matrices[(m * ORDER + i) * ORDER + j];
        else a[i][j] = j - ORDER == i ? 1.0f : 0.0f;
    }
    __syncthreads();
    for (int k = 0; k < ORDER; k++) {
        int p = k;
        float pivot = a[k][k];
        for (int i = k + 1; i < ORDER; i++) {
            if (fabsf(a[i][k]) > fabsf(pivot)) p = i, pivot = a[i][k];
        }
        __syncthreads();
        float scaled = a[p][j] / pivot;
        a[p][j] = a[k][j];
        a[k][j] = scaled;
        __syncthreads();
        if (j > k) {
            for (int i = 0; i < ORDER; i++) {
                if (i != k) a[i][j] -= a[i][k] * scaled;
            }
        }
        __syncthreads();
    }
    if (j >= ORDER) {
        for (int i = 0; i < ORDER; i++) out[(m * ORDER + i) * ORDER + j - ORDER] = a[i][j];
    }
}

// The usual first kernels of a GPU course, in CUDA C++.

constexpr int TILE = 32;

extern "C" __global__ void saxpy(float a, const float* __restrict__ x, float* __restrict__ y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = a * x[i] + y[i];
}

extern "C" __global__ void stencil(const float* __restrict__ u, float* __restrict__ out, int n) {
    int i = blockIdx.y * blockDim.y + threadIdx.y, j = blockIdx.x * blockDim.x + threadIdx.x;
    if (0 < i && i < n - 1 && 0 < j && j < n - 1) {
        int at = i * n + j;
        out[at] = 0.25f * (u[at - n] + u[at + n] + u[at - 1] + u[at + 1]);
    }
}

extern "C" __global__ void transpose(const float* __restrict__ a, float* __restrict__ out, int n) {
    __shared__ float tile[TILE][TILE + 1];
    int x = threadIdx.x, y = threadIdx.y, left = blockIdx.x * TILE, top = blockIdx.y * TILE;
#pragma unroll
    for (int k = 0; k < TILE; k += 8) tile[y + k][x] = a[(top + y + k) * n + left + x];
    __syncthreads();
#pragma unroll
    for (int k = 0; k < TILE; k += 8) out[(left + y + k) * n + top + x] = tile[x][y + k];
}

extern "C" __global__ void matrix_product(
    const float* __restrict__ a, const float* __restrict__ b, float* __restrict__ out, int n
) {
    __shared__ float a_tile[TILE][TILE], b_tile[TILE][TILE];
    int x = threadIdx.x, y = threadIdx.y;
    int row = blockIdx.y * blockDim.y + y, column = blockIdx.x * blockDim.x + x;
    float total = 0;
    for (int start = 0; start < n; start += TILE) {
        a_tile[y][x] = a[row * n + start + x];
        b_tile[y][x] = b[(start + y) * n + column];
        __syncthreads();
#pragma unroll
        for (int k = 0; k < TILE; k++) total += a_tile[y][k] * b_tile[k][x];
        __syncthreads();
    }
    out[row * n + column] = total;
}

extern "C" __global__ void warp_reduction(const float* __restrict__ x, float* out, int n) {
    const float4* vectors = reinterpret_cast<const float4*>(x);
    int first = blockIdx.x * blockDim.x + threadIdx.x, stride = gridDim.x * blockDim.x;
    float total = 0.0f;
    for (int i = first; i < n / 4; i += stride) {
        float4 v = vectors[i];
        total += (v.x + v.y) + (v.z + v.w);
    }
    if (first < n % 4) total += x[n / 4 * 4 + first];
#pragma unroll
    for (int distance = 16; distance > 0; distance /= 2)
        total += __shfl_down_sync(0xffffffff, total, distance);
    if (threadIdx.x % 32 == 0) atomicAdd(out, total);
}

__device__ void count_bytes(int* counts, unsigned word) {
#pragma unroll
    for (int shift = 0; shift < 32; shift += 8) atomicAdd(&counts[(word >> shift) & 255], 1);
}

extern "C" __global__ void histogram(const unsigned char* __restrict__ data, int* counts, int n) {
    __shared__ int local[256];
    local[threadIdx.x] = 0;
    __syncthreads();
    const uint4* vectors = reinterpret_cast<const uint4*>(data);
    int first = blockIdx.x * blockDim.x + threadIdx.x, stride = gridDim.x * blockDim.x;
    for (int i = first; i < n / 16; i += stride) {
        uint4 v = vectors[i];
        count_bytes(local, v.x);
        count_bytes(local, v.y);
        count_bytes(local, v.z);
        count_bytes(local, v.w);
    }
    if (first < n % 16) atomicAdd(&local[data[n / 16 * 16 + first]], 1);
    __syncthreads();
    atomicAdd(&counts[threadIdx.x], local[threadIdx.x]);
}

__device__ float normal_cdf(float d) { return 0.5f * (1 + erff(d * 0.7071067811865476f)); }

extern "C" __global__ void black_scholes(
    const float* __restrict__ price, const float* __restrict__ strike,
    const float* __restrict__ years, float rate, float volatility,
    float* __restrict__ call, float* __restrict__ put, int n
) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) {
        float s = price[i], k = strike[i], t = years[i];
        float spread = volatility * sqrtf(t);
        float d1 = (logf(s / k) + (rate + 0.5f * volatility * volatility) * t) / spread;
        float n1 = normal_cdf(d1), n2 = normal_cdf(d1 - spread);
        float discounted = k * expf(-rate * t);
        call[i] = s * n1 - discounted * n2;
        put[i] = discounted * (1 - n2) - s * (1 - n1);
    }
}

extern "C" __global__ void n_body(const float4* __restrict__ bodies, float* __restrict__ pull, int n) {
    __shared__ float4 tile[256];
    int i = blockIdx.x * blockDim.x + threadIdx.x, t = threadIdx.x;
    float4 own = bodies[i];
    float ax = 0, ay = 0, az = 0;
    for (int start = 0; start < n; start += 256) {
        tile[t] = bodies[start + t];
        __syncthreads();
        for (int j = 0; j < 256; j++) {
            float dx = tile[j].x - own.x, dy = tile[j].y - own.y, dz = tile[j].z - own.z;
            float inverse = 1 / sqrtf(dx * dx + dy * dy + dz * dz + 0.01f);
            float scale = tile[j].w * inverse * inverse * inverse;
            ax += dx * scale;
            ay += dy * scale;
            az += dz * scale;
        }
        __syncthreads();
    }
    pull[3 * i] = ax, pull[3 * i + 1] = ay, pull[3 * i + 2] = az;
}

extern "C" __global__ void sparse_product(
    const int* __restrict__ starts, const int* __restrict__ columns,
    const float* __restrict__ values, const float* __restrict__ x, float* __restrict__ y, int n
) {
    int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row < n) {
        float total = 0;
        for (int k = starts[row]; k < starts[row + 1]; k++) total += values[k] * x[columns[k]];
        y[row] = total;
    }
}

// The table has twice as many slots as there are keys.
extern "C" __global__ void hash_insertion(const unsigned* __restrict__ keys, unsigned* table, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) {
        unsigned key = keys[i], mask = 2 * n - 1, slot = (key * 2654435761u >> 5) & mask;
        while (true) {
            unsigned old = atomicCAS(&table[slot], 0, key);
            if (old == 0 || old == key) return;
            slot = (slot + 1) & mask;
        }
    }
}

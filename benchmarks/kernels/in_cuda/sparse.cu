// Sparse linear algebra in CUDA C++.

constexpr int VECTORS = 8;

extern "C" __global__ void ellpack_product(
    const int* __restrict__ columns, const float* __restrict__ values, const float* __restrict__ x,
    float* __restrict__ y, int longest, int n
) {
    int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row < n) {
        float total = 0.0f;
        for (int k = 0; k < longest; k++) {
            int column = columns[k * n + row];
            if (column < 0) break;
            total += values[k * n + row] * x[column];
        }
        y[row] = total;
    }
}

// A row of `x` or `y` has a constant length of 32 bytes, so it moves as two float4.
extern "C" __global__ void sparse_dense_product(
    const int* __restrict__ starts, const int* __restrict__ columns,
    const float* __restrict__ values, const float4* __restrict__ x, float4* __restrict__ y, int n
) {
    constexpr int PARTS = VECTORS / 4;
    int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row < n) {
        float4 totals[PARTS] = {};
        int end = starts[row + 1];
        for (int k = starts[row]; k < end; k++) {
            int column = columns[k];
            float value = values[k];
#pragma unroll
            for (int j = 0; j < PARTS; j++) {
                float4 part = x[column * PARTS + j];
                totals[j].x += value * part.x;
                totals[j].y += value * part.y;
                totals[j].z += value * part.z;
                totals[j].w += value * part.w;
            }
        }
#pragma unroll
        for (int j = 0; j < PARTS; j++) y[row * PARTS + j] = totals[j];
    }
}

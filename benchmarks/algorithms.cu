// What benchmarks/algorithms.py compares with: one element a thread, and CUB.
#include <cub/cub.cuh>

static __global__ void add_kernel(const float* x, const float* y, float* out, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = x[i] + y[i];
}

extern "C" int add(const float* x, const float* y, float* out, int n) {
    add_kernel<<<(n + 255) / 256, 256>>>(x, y, out, n);
    return cudaGetLastError();
}

extern "C" int sum(const float* x, float* out, void* scratch, int n, size_t bytes) {
    return cub::DeviceReduce::Sum(scratch, bytes, x, out, n);
}

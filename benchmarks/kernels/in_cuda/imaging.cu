// Imaging kernels in CUDA C++.

#include <cub/block/block_scan.cuh>

constexpr int THREADS = 256;
constexpr float PI = 3.14159265358979f;

extern "C" __global__ void box_filter(
    const float* __restrict__ image, float* __restrict__ out, int height, int width
) {
    int i = blockIdx.y * blockDim.y + threadIdx.y, j = blockIdx.x * blockDim.x + threadIdx.x;
    if (2 <= i && i < height - 2 && 2 <= j && j < width - 2) {
        float total = 0.0f;
#pragma unroll
        for (int a = -2; a <= 2; a++) {
#pragma unroll
            for (int b = -2; b <= 2; b++) total += image[(i + a) * width + j + b];
        }
        out[i * width + j] = total / 25.0f;
    }
}

extern "C" __global__ void convolution(
    const float* __restrict__ image, const float* __restrict__ w, float* __restrict__ out,
    int height, int width, int w_height, int w_width
) {
    int i = blockIdx.y * blockDim.y + threadIdx.y, j = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < height && j < width) {
        float total = 0.0f;
        for (int a = 0; a < w_height; a++) {
            for (int b = 0; b < w_width; b++) {
                int y = min(max(i + a - w_height / 2, 0), height - 1);
                int x = min(max(j + b - w_width / 2, 0), width - 1);
                total += w[a * w_width + b] * image[y * width + x];
            }
        }
        out[i * width + j] = total;
    }
}

extern "C" __global__ void mandelbrot(
    float left, float top, float spacing, int limit, int* __restrict__ out, int height, int width
) {
    int i = blockIdx.y * blockDim.y + threadIdx.y, j = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < height && j < width) {
        float cx = left + j * spacing, cy = top + i * spacing, x = 0.0f, y = 0.0f;
        int steps = 0;
        while (steps < limit && x * x + y * y <= 4.0f) {
            float next = x * x - y * y + cx;
            y = 2.0f * x * y + cy;
            x = next;
            steps++;
        }
        out[i * width + j] = steps;
    }
}

extern "C" __global__ void row_prefix_sums(
    const float* __restrict__ image, float* __restrict__ out, int width
) {
    using Scan = cub::BlockScan<float, THREADS, cub::BLOCK_SCAN_WARP_SCANS>;
    __shared__ Scan::TempStorage storage;
    int row = blockIdx.x, t = threadIdx.x;
    float carry = 0.0f;
    for (int start = 0; start < width; start += THREADS) {
        int j = start + t;
        float value = j < width ? image[row * width + j] : 0.0f, prefix, whole;
        Scan(storage).InclusiveSum(value, prefix, whole);
        if (j < width) out[row * width + j] = carry + prefix;
        carry += whole;
        __syncthreads();
    }
}

extern "C" __global__ void mri_q(
    const float* __restrict__ voxels, const float* __restrict__ frequencies,
    const float* __restrict__ magnitudes, float* __restrict__ real, float* __restrict__ imaginary,
    int n, int samples
) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) {
        float x = voxels[3 * i], y = voxels[3 * i + 1], z = voxels[3 * i + 2];
        float cosines = 0.0f, sines = 0.0f;
        for (int k = 0; k < samples; k++) {
            float kx = frequencies[3 * k], ky = frequencies[3 * k + 1], kz = frequencies[3 * k + 2];
            float sine, cosine;
            sincosf(2.0f * PI * (kx * x + ky * y + kz * z), &sine, &cosine);
            cosines += magnitudes[k] * cosine;
            sines += magnitudes[k] * sine;
        }
        real[i] = cosines;
        imaginary[i] = sines;
    }
}

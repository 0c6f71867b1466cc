// Layers of neural networks in CUDA C++.

#include <cub/block/block_reduce.cuh>

constexpr int THREADS = 256;
constexpr float EPSILON = 1e-5f;

using Reduce = cub::BlockReduce<float, THREADS>;

extern "C" __global__ void nchw_to_nhwc(
    const float* __restrict__ x, float* __restrict__ out,
    int batch, int channels, int height, int width
) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < batch * channels * height * width) {
        int c = i % channels;
        int w = i / channels % width;
        int h = i / (channels * width) % height;
        int n = i / (channels * width * height);
        out[((n * height + h) * width + w) * channels + c] =
            x[((n * channels + c) * height + h) * width + w];
    }
}

// CUB gives its result to the first thread only, which passes it on through shared memory.
extern "C" __global__ void softmax(const float* __restrict__ x, float* __restrict__ out, int width) {
    __shared__ Reduce::TempStorage storage;
    __shared__ float row_largest, row_total;
    int row = blockIdx.x, t = threadIdx.x;
    float largest = -INFINITY;
    for (int j = t; j < width; j += THREADS) largest = fmaxf(largest, x[row * width + j]);
    largest = Reduce(storage).Reduce(largest, [](float a, float b) { return fmaxf(a, b); });
    if (t == 0) row_largest = largest;
    __syncthreads();
    largest = row_largest;
    float total = 0.0f;
    for (int j = t; j < width; j += THREADS) total += expf(x[row * width + j] - largest);
    total = Reduce(storage).Sum(total);
    if (t == 0) row_total = total;
    __syncthreads();
    total = row_total;
    for (int j = t; j < width; j += THREADS)
        out[row * width + j] = expf(x[row * width + j] - largest) / total;
}

extern "C" __global__ void layer_norm(
    const float* __restrict__ x, const float* __restrict__ gain, const float* __restrict__ bias,
    float* __restrict__ out, int width
) {
    __shared__ Reduce::TempStorage storage;
    __shared__ float row_mean, row_scale;
    int row = blockIdx.x, t = threadIdx.x;
    float total = 0.0f;
    for (int j = t; j < width; j += THREADS) total += x[row * width + j];
    total = Reduce(storage).Sum(total);
    if (t == 0) row_mean = total / width;
    __syncthreads();
    float mean = row_mean, squares = 0.0f;
    for (int j = t; j < width; j += THREADS) {
        float difference = x[row * width + j] - mean;
        squares += difference * difference;
    }
    squares = Reduce(storage).Sum(squares);
    if (t == 0) row_scale = 1.0f / sqrtf(squares / width + EPSILON);
    __syncthreads();
    float scale = row_scale;
    for (int j = t; j < width; j += THREADS)
        out[row * width + j] = (x[row * width + j] - mean) * scale * gain[j] + bias[j];
}

extern "C" __global__ void max_pool(
    const float* __restrict__ x, float* __restrict__ out,
    int channels, int height, int width, int out_height, int out_width
) {
    int c = blockIdx.z * blockDim.z + threadIdx.z, i = blockIdx.y * blockDim.y + threadIdx.y;
    int j = blockIdx.x * blockDim.x + threadIdx.x;
    if (c < channels && i < out_height && j < out_width) {
        float largest = -INFINITY;
#pragma unroll
        for (int a = 0; a < 3; a++) {
#pragma unroll
            for (int b = 0; b < 3; b++)
                largest = fmaxf(largest, x[(c * height + 2 * i + a) * width + 2 * j + b]);
        }
        out[(c * out_height + i) * out_width + j] = largest;
    }
}

extern "C" __global__ void bias_relu(
    const float* __restrict__ x, const float* __restrict__ bias, float* __restrict__ out,
    int rows, int width
) {
    int i = blockIdx.y * blockDim.y + threadIdx.y, j = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < rows && j < width) out[i * width + j] = fmaxf(x[i * width + j] + bias[j], 0.0f);
}

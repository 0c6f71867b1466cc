// Video kernels in CUDA C++.

#include <climits>

constexpr int RADIUS = 2;
constexpr int NEIGHBOURS = (2 * RADIUS + 1) * (2 * RADIUS + 1);
constexpr int TILE = 16;
constexpr int REACH = TILE / 2;
constexpr int WINDOW = TILE + 2 * REACH;
constexpr int CANDIDATES = TILE * TILE;
constexpr int SIDE = 8;
constexpr int STRIP = 4 * SIDE;

__device__ inline int clamp(int x, int low, int high) { return min(max(x, low), high); }

extern "C" __global__ void median_filter(
    const unsigned char* __restrict__ image, unsigned char* __restrict__ out, int height, int width
) {
    int i = blockIdx.y * blockDim.y + threadIdx.y, j = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < height && j < width) {
        unsigned char ordered[NEIGHBOURS];
        int count = 0;
        for (int a = -RADIUS; a <= RADIUS; a++) {
            for (int b = -RADIUS; b <= RADIUS; b++) {
                unsigned char value =
                    image[clamp(i + a, 0, height - 1) * width + clamp(j + b, 0, width - 1)];
                int k = count;
                while (k > 0 && ordered[k - 1] > value) {
                    ordered[k] = ordered[k - 1];
                    k--;
                }
                ordered[k] = value;
                count++;
            }
        }
        out[i * width + j] = ordered[NEIGHBOURS / 2];
    }
}

extern "C" __global__ void motion_search(
    const unsigned char* __restrict__ current, const unsigned char* __restrict__ previous,
    int* __restrict__ vectors, int height, int width
) {
    __shared__ unsigned char tile[TILE][TILE], window[WINDOW][WINDOW];
    __shared__ int best;
    int y = threadIdx.y, x = threadIdx.x;
    int row = blockIdx.y, column = blockIdx.x;
    int top = row * TILE, left = column * TILE;
    int t = y * TILE + x;
    tile[y][x] = current[(top + y) * width + left + x];
    for (int k = t; k < WINDOW * WINDOW; k += CANDIDATES) {
        int a = k / WINDOW, b = k % WINDOW;
        int i = clamp(top + a - REACH, 0, height - 1), j = clamp(left + b - REACH, 0, width - 1);
        window[a][b] = previous[i * width + j];
    }
    if (t == 0) best = INT_MAX;
    __syncthreads();
    int cost = 0;
    for (int a = 0; a < TILE; a++) {
#pragma unroll
        for (int b = 0; b < TILE; b++) cost += abs(tile[a][b] - window[y + a][x + b]);
    }
    atomicMin(&best, cost * CANDIDATES + t);
    __syncthreads();
    if (t == 0) {
        int winner = best % CANDIDATES;
        int* vector = vectors + 2 * (row * (width / TILE) + column);
        vector[0] = winner / TILE - REACH;
        vector[1] = winner % TILE - REACH;
    }
}

extern "C" __global__ void tile_dct(
    const unsigned char* __restrict__ image, const float* __restrict__ basis,
    const float* __restrict__ steps, int* __restrict__ out, int width
) {
    __shared__ float pixels[SIDE][STRIP], partial[SIDE][STRIP];
    int i = blockIdx.y * blockDim.y + threadIdx.y, j = blockIdx.x * blockDim.x + threadIdx.x;
    int y = threadIdx.y, x = threadIdx.x;
    int left = x / SIDE * SIDE, u = x % SIDE;
    pixels[y][x] = image[i * width + j] - 128;
    __syncthreads();
    float total = 0.0f;
#pragma unroll
    for (int k = 0; k < SIDE; k++) total += basis[u * SIDE + k] * pixels[y][left + k];
    partial[y][x] = total;
    __syncthreads();
    total = 0.0f;
#pragma unroll
    for (int k = 0; k < SIDE; k++) total += basis[y * SIDE + k] * partial[k][x];
    out[i * width + j] = __float2int_rn(total / steps[y * SIDE + u]);
}

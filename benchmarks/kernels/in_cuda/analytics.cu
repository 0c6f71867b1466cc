// Analytics kernels in CUDA C++.

constexpr int SHOPS = 200;
constexpr int CONTEXT = 512;
constexpr int FEATURES = 128;
constexpr int WARPS = FEATURES / 32;
constexpr float SCALE = 0.08838834764831843f;  // 1 / sqrt(FEATURES)

extern "C" __global__ void parse_decimals(
    const unsigned char* __restrict__ text, const int* __restrict__ starts,
    double* __restrict__ values, bool* __restrict__ valid, int fields
) {
    int f = blockIdx.x * blockDim.x + threadIdx.x;
    if (f < fields) {
        int start = starts[f], end = starts[f + 1];
        bool negative = start < end && text[start] == '-';
        if (negative) start++;
        long long digits = 0;
        double divisor = 1.0;
        bool after_point = false, good = false;
        for (int k = start; k < end; k++) {
            unsigned char c = text[k];
            if ('0' <= c && c <= '9') {
                digits = digits * 10 + (c - '0');
                good = true;
                if (after_point) divisor *= 10.0;
            } else if (c == '.' && !after_point) {
                after_point = true;
            } else {
                good = false;
                break;
            }
        }
        double value = good ? digits / divisor : 0.0;
        values[f] = negative ? -value : value;
        valid[f] = good;
    }
}

extern "C" __global__ void grouped_totals(
    const int* __restrict__ day, const unsigned char* __restrict__ shop,
    const int* __restrict__ quantity, const float* __restrict__ price,
    const float* __restrict__ discount, int first_day, int last_day, int* __restrict__ units,
    float* __restrict__ revenue, int rows
) {
    __shared__ int block_units[SHOPS];
    __shared__ float block_revenue[SHOPS];
    for (int s = threadIdx.x; s < SHOPS; s += blockDim.x) {
        block_units[s] = 0;
        block_revenue[s] = 0.0f;
    }
    __syncthreads();
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < rows; i += gridDim.x * blockDim.x) {
        if (first_day <= day[i] && day[i] <= last_day) {
            float amount = quantity[i] * price[i] * (1.0f - discount[i]);
            atomicAdd(&block_units[shop[i]], quantity[i]);
            atomicAdd(&block_revenue[shop[i]], amount);
        }
    }
    __syncthreads();
    for (int s = threadIdx.x; s < SHOPS; s += blockDim.x) {
        atomicAdd(&units[s], block_units[s]);
        atomicAdd(&revenue[s], block_revenue[s]);
    }
}

extern "C" __global__ void bootstrap_means(
    const float* __restrict__ values, const unsigned* __restrict__ seeds,
    float* __restrict__ means, int n, int resamples
) {
    int r = blockIdx.x * blockDim.x + threadIdx.x;
    if (r < resamples) {
        unsigned state = seeds[r];
        float total = 0.0f;
        for (int k = 0; k < n; k++) {
            state ^= state << 13;
            state ^= state >> 17;
            state ^= state << 5;
            total += values[state % n];
        }
        means[r] = total / n;
    }
}

__device__ inline float warp_sum(float x) {
#pragma unroll
    for (int bit = 16; bit > 0; bit /= 2) x += __shfl_xor_sync(0xFFFFFFFFu, x, bit);
    return x;
}

extern "C" __global__ void token_attention(
    const float* __restrict__ queries, const float* __restrict__ keys,
    const float* __restrict__ values, const int* __restrict__ lengths, float* __restrict__ out
) {
    __shared__ float query[FEATURES], weights[CONTEXT], maxima[WARPS], totals[WARPS];
    int head = blockIdx.x, t = threadIdx.x;
    int warp = t / 32, lane = t % 32;
    int length = lengths[head];
    query[t] = queries[head * FEATURES + t] * SCALE;
    __syncthreads();
    float largest = -INFINITY;
    for (int token = warp; token < length; token += WARPS) {
        const float* key = keys + (head * CONTEXT + token) * FEATURES;
        float score = 0.0f;
        for (int f = lane; f < FEATURES; f += 32) score += query[f] * key[f];
        score = warp_sum(score);
        largest = fmaxf(largest, score);
        if (lane == 0) weights[token] = score;
    }
    if (lane == 0) maxima[warp] = largest;
    __syncthreads();
    for (int w = 0; w < WARPS; w++) largest = fmaxf(largest, maxima[w]);
    float total = 0.0f;
    for (int token = t; token < length; token += FEATURES) {
        float weight = expf(weights[token] - largest);
        weights[token] = weight;
        total += weight;
    }
    total = warp_sum(total);
    if (lane == 0) totals[warp] = total;
    __syncthreads();
    total = 0.0f;
    for (int w = 0; w < WARPS; w++) total += totals[w];
    float mixed = 0.0f;
    for (int token = 0; token < length; token++) {
        mixed += weights[token] * values[(head * CONTEXT + token) * FEATURES + t];
    }
    out[head * FEATURES + t] = mixed / total;
}

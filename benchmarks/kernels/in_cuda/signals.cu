// Signal kernels in CUDA C++.

constexpr int STAGES = 10;
constexpr int POINTS = 1 << STAGES;
constexpr int HALF = POINTS / 2;
constexpr int SECTIONS = 6;

extern "C" __global__ void fft(
    const float* __restrict__ real, const float* __restrict__ imaginary,
    const float* __restrict__ twiddles, float* __restrict__ out_real,
    float* __restrict__ out_imaginary
) {
    __shared__ float re[2][POINTS], im[2][POINTS];
    int row = blockIdx.x, t = threadIdx.x;
    for (int j = t; j < POINTS; j += HALF) {
        re[0][j] = real[row * POINTS + j];
        im[0][j] = imaginary[row * POINTS + j];
    }
    __syncthreads();
#pragma unroll
    for (int stage = 0; stage < STAGES; stage++) {
        int old = stage % 2, next = (stage + 1) % 2;
        int span = 1 << stage;
        int k = t % span, w = k * (HALF / span);
        float wr = twiddles[2 * w], wi = twiddles[2 * w + 1];
        float ar = re[old][t], ai = im[old][t];
        float br = re[old][t + HALF], bi = im[old][t + HALF];
        float cr = br * wr - bi * wi, ci = br * wi + bi * wr;
        int j = t / span * 2 * span + k;
        re[next][j] = ar + cr, im[next][j] = ai + ci;
        re[next][j + span] = ar - cr, im[next][j + span] = ai - ci;
        __syncthreads();
    }
    for (int j = t; j < POINTS; j += HALF) {
        out_real[row * POINTS + j] = re[STAGES % 2][j];
        out_imaginary[row * POINTS + j] = im[STAGES % 2][j];
    }
}

extern "C" __global__ void biquad_cascade(
    const float* __restrict__ samples, const float* __restrict__ coefficients,
    float* __restrict__ out, int length, int channels
) {
    int channel = blockIdx.x * blockDim.x + threadIdx.x;
    if (channel < channels) {
        float state[SECTIONS][2] = {};
        for (int i = 0; i < length; i++) {
            float x = samples[i * channels + channel];
#pragma unroll
            for (int s = 0; s < SECTIONS; s++) {
                const float* c = coefficients + 5 * s;
                float b0 = c[0], b1 = c[1], b2 = c[2], a1 = c[3], a2 = c[4];
                float y = b0 * x + state[s][0];
                state[s][0] = b1 * x - a1 * y + state[s][1];
                state[s][1] = b2 * x - a2 * y;
                x = y;
            }
            out[i * channels + channel] = x;
        }
    }
}

extern "C" __global__ void packet_crc(
    const unsigned char* __restrict__ data, const int* __restrict__ starts,
    const unsigned* __restrict__ table, unsigned* __restrict__ out, int packets
) {
    __shared__ unsigned lookup[256];
    for (int k = threadIdx.x; k < 256; k += blockDim.x) lookup[k] = table[k];
    __syncthreads();
    int p = blockIdx.x * blockDim.x + threadIdx.x;
    if (p < packets) {
        unsigned crc = 0xFFFFFFFFu;
        int end = starts[p + 1];
        for (int k = starts[p]; k < end; k++) crc = lookup[(crc ^ data[k]) & 0xFF] ^ (crc >> 8);
        out[p] = ~crc;
    }
}

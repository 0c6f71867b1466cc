"""Signal kernels for numba-cuda."""

from numba import cuda
from numpy import float32, uint32

STAGES = 10
POINTS = 2**STAGES
HALF = POINTS // 2
SECTIONS = 6


@cuda.jit
def fft(real, imaginary, twiddles, out_real, out_imaginary):
    re = cuda.shared.array((2, POINTS), float32)
    im = cuda.shared.array((2, POINTS), float32)
    row, t = cuda.blockIdx.x, cuda.threadIdx.x
    for j in range(t, POINTS, HALF):
        re[0, j] = real[row, j]
        im[0, j] = imaginary[row, j]
    cuda.syncthreads()
    for stage in range(STAGES):
        old, new = stage % 2, (stage + 1) % 2
        span = 1 << stage
        k = t % span
        w = k * (HALF // span)
        wr, wi = twiddles[w, 0], twiddles[w, 1]
        ar, ai = re[old, t], im[old, t]
        br, bi = re[old, t + HALF], im[old, t + HALF]
        cr, ci = br * wr - bi * wi, br * wi + bi * wr
        j = t // span * 2 * span + k
        re[new, j], im[new, j] = ar + cr, ai + ci
        re[new, j + span], im[new, j + span] = ar - cr, ai - ci
        cuda.syncthreads()
    for j in range(t, POINTS, HALF):
        out_real[row, j] = re[STAGES % 2, j]
        out_imaginary[row, j] = im[STAGES % 2, j]


@cuda.jit
def biquad_cascade(samples, coefficients, out):
    channel = cuda.grid(1)
    length, channels = samples.shape
    if channel < channels:
        state = cuda.local.array((SECTIONS, 2), float32)
        for s in range(SECTIONS):
            state[s, 0] = state[s, 1] = float32(0)
        for i in range(length):
            x = samples[i, channel]
            for s in range(SECTIONS):
                b0, b1, b2 = coefficients[s, 0], coefficients[s, 1], coefficients[s, 2]
                a1, a2 = coefficients[s, 3], coefficients[s, 4]
                y = b0 * x + state[s, 0]
                state[s, 0] = b1 * x - a1 * y + state[s, 1]
                state[s, 1] = b2 * x - a2 * y
                x = y
            out[i, channel] = x


@cuda.jit
def packet_crc(data, starts, table, out):
    lookup = cuda.shared.array(256, uint32)
    for k in range(cuda.threadIdx.x, 256, cuda.blockDim.x):
        lookup[k] = table[k]
    cuda.syncthreads()
    p = cuda.grid(1)
    if p < len(out):
        crc = uint32(0xFFFFFFFF)
        for k in range(starts[p], starts[p + 1]):
            crc = uint32(lookup[(crc ^ data[k]) & 0xFF] ^ (crc >> 8))
        out[p] = ~crc

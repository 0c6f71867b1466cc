"""Signal kernels in fencepost."""

import numpy as np

import fencepost as fp

STAGES = 10
POINTS = 2**STAGES
HALF = POINTS // 2
SECTIONS = 6


@fp.kernel
def fft(real, imaginary, twiddles, out_real, out_imaginary):
    """Stockham's radix-2 transform. A block takes a row, and a thread one butterfly of a stage."""
    re = fp.shared((2, POINTS), np.float32)
    im = fp.shared((2, POINTS), np.float32)
    row, t = fp.block_idx.x, fp.thread_idx.x
    for j in range(t, POINTS, HALF):
        re[0, j] = real[row, j]
        im[0, j] = imaginary[row, j]
    fp.block.sync()
    for stage in range(STAGES):
        old, new = stage % 2, (stage + 1) % 2
        span = 1 << stage
        k = t % span
        wr, wi = twiddles[k * (HALF // span)]
        ar, ai = re[old, t], im[old, t]
        br, bi = re[old, t + HALF], im[old, t + HALF]
        cr, ci = br * wr - bi * wi, br * wi + bi * wr
        j = t // span * 2 * span + k
        re[new, j], im[new, j] = ar + cr, ai + ci
        re[new, j + span], im[new, j + span] = ar - cr, ai - ci
        fp.block.sync()
    for j in range(t, POINTS, HALF):
        out_real[row, j] = re[STAGES % 2, j]
        out_imaginary[row, j] = im[STAGES % 2, j]


@fp.kernel
def biquad_cascade(samples, coefficients, out):
    """A recursive filter made of second-order sections. A thread takes a channel."""
    channel = fp.global_idx.x
    length, channels = samples.shape
    if channel < channels:
        state = fp.local((SECTIONS, 2), np.float32)
        for s in range(SECTIONS):
            state[s, 0] = state[s, 1] = 0
        for i in range(length):
            x = samples[i, channel]
            for s in range(SECTIONS):
                b0, b1, b2, a1, a2 = coefficients[s]
                y = b0 * x + state[s, 0]
                state[s, 0] = b1 * x - a1 * y + state[s, 1]
                state[s, 1] = b2 * x - a2 * y
                x = y
            out[i, channel] = x


@fp.kernel
def packet_crc(data, starts, table, out):
    """The CRC-32 of each packet, a byte at a time. A thread takes a packet."""
    lookup = fp.shared(256, np.uint32)
    for k in range(fp.thread_idx.x, 256, fp.block_dim.x):
        lookup[k] = table[k]
    fp.block.sync()
    p = fp.global_idx.x
    if p < len(out):
        crc = np.uint32(0xFFFFFFFF)
        for k in range(starts[p], starts[p + 1]):
            crc = lookup[(crc ^ data[k]) & 0xFF] ^ (crc >> 8)
        out[p] = ~crc

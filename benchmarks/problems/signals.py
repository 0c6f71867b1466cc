"""A batch of Fourier transforms, an equalizer for many channels, and checksums of packets."""

import numpy as np
from harness.data import covering, floats, integers, sample, starts_of, zeros
from harness.problem import Problem, Sample, benchmark


@benchmark(small=3, gpu=16384)
def fft(rows):
    points, i = 1024, sample(rows, 256)
    shape = rows, points
    real, imaginary = floats(shape, -1, 1), floats(shape, -1, 1, seed=1)
    angles = -2 * np.pi * np.arange(points // 2) / points
    twiddles = np.float32(np.column_stack([np.cos(angles), np.sin(angles)]))
    spectra = np.fft.fft(np.float64(real[i]) + 1j * imaginary[i])
    arguments = {"real": real, "imaginary": imaginary, "twiddles": twiddles}
    arguments |= {"out_real": zeros(shape), "out_imaginary": zeros(shape)}
    expected = {"out_real": Sample((i,), spectra.real), "out_imaginary": Sample((i,), spectra.imag)}
    return Problem(rows, points // 2, arguments, {}, expected, 1e-5, scale=32)


@benchmark(small=(50, 150), gpu=(768, 65000))
def biquad_cascade(shape):
    """Each of six sections raises or lowers one band by a few decibels."""
    length, channels = shape
    centres, gains = np.geomspace(0.2, 2.4, 6), 10 ** (np.array([4, -3, 2, -5, 3, -2]) / 40)
    alpha, middle = np.sin(centres) / 2, -2 * np.cos(centres)
    terms = [1 + alpha * gains, middle, 1 - alpha * gains, middle, 1 - alpha / gains]
    coefficients = np.float32(np.column_stack(terms / (1 + alpha / gains)))
    samples, j = floats(shape, -1, 1), sample(channels, 512)
    y = np.pad(np.float64(samples[:, j]), ((2, 0), (0, 0)))
    for b0, b1, b2, a1, a2 in coefficients:
        y[2:] = b0 * y[2:] + b1 * y[1:-1] + b2 * y[:-2]
        for i in range(2, length + 2):
            y[i] -= a1 * y[i - 1] + a2 * y[i - 2]
    arguments = {"samples": samples, "coefficients": coefficients, "out": zeros(shape)}
    sizes = {"length": length, "channels": channels}
    expected = {"out": Sample((np.arange(length), j), y[2:])}
    return Problem(*covering(channels, 128), arguments, sizes, expected, 1e-4)


@benchmark(small=150, gpu=130_000)
def packet_crc(packets):
    """Packets have 64 to 1,500 bytes, and lie end to end."""
    lengths, i = integers(packets, 64, 1501), sample(packets, 2048)
    starts = starts_of(lengths)
    data = integers(starts[-1], 0, 256, seed=1, dtype=np.uint8)
    table = np.arange(256, dtype=np.uint32)
    for _ in range(8):
        table = (table >> 1) ^ (table & 1) * 0xEDB88320
    crc = np.full(len(i), 0xFFFFFFFF, np.uint32)
    for k in range(lengths.max()):
        byte = data.take(starts[i] + k, mode="clip")
        crc = np.where(k < lengths[i], table[(crc ^ byte) & 0xFF] ^ (crc >> 8), crc)
    arguments = {"data": data, "starts": starts, "table": table, "out": zeros(packets, np.uint32)}
    expected = {"out": Sample((i,), ~crc)}
    return Problem(*covering(packets, 128), arguments, {"packets": packets}, expected)

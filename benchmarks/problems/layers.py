"""Layers of neural networks."""

import numpy as np
from harness.data import covering, floats, sample, zeros
from harness.problem import Problem, Sample, benchmark


@benchmark(small=(3, 5, 7, 9), cpu=(32, 64, 56, 60), gpu=(64, 64, 112, 120))
def nchw_to_nhwc(shape):
    x = floats(shape)
    turned = np.ascontiguousarray(x.transpose(0, 2, 3, 1))
    arguments = {"x": x, "out": zeros(turned.shape)}
    sizes = dict(zip(("batch", "channels", "height", "width"), shape, strict=True))
    return Problem(*covering(x.size, 256), arguments, sizes, {"out": turned})


@benchmark(small=(3, 600), gpu=(16384, 4000))
def softmax(shape):
    x, rows = floats(shape, -5, 5), sample(shape[0], 1024)
    powers = np.exp(np.float64(x[rows]))
    expected = {"out": Sample((rows,), powers / powers.sum(1, keepdims=True))}
    arguments = {"x": x, "out": zeros(shape)}
    return Problem(len(x), 256, arguments, {"width": shape[1]}, expected, 1e-5, scale=0)


@benchmark(small=(3, 600), gpu=(32768, 2048))
def layer_norm(shape):
    x, rows = floats(shape, -1, 3), sample(shape[0], 2048)
    gain, bias = floats(shape[1], 0.5, 1.5, seed=1), floats(shape[1], -1, 1, seed=2)
    own = np.float64(x[rows])
    normal = (own - own.mean(1, keepdims=True)) / np.sqrt(own.var(1, keepdims=True) + 1e-5)
    arguments = {"x": x, "gain": gain, "bias": bias, "out": zeros(shape)}
    expected = {"out": Sample((rows,), normal * gain + bias)}
    return Problem(len(x), 256, arguments, {"width": shape[1]}, expected, 1e-5)


@benchmark(small=(3, 11, 36), gpu=(1536, 112, 128))
def max_pool(shape):
    channels, out_height, out_width = shape
    height, width = 2 * out_height + 1, 2 * out_width + 1
    x = floats((channels, height, width), -1, 1)
    lines = np.maximum(np.maximum(x[:, :-1:2], x[:, 1::2]), x[:, 2::2])
    largest = np.maximum(np.maximum(lines[..., :-1:2], lines[..., 1::2]), lines[..., 2::2])
    sizes = {"channels": channels, "height": height, "width": width}
    sizes |= {"out_height": out_height, "out_width": out_width}
    arguments = {"x": x, "out": zeros(shape)}
    return Problem(*covering(shape, (32, 8, 1)), arguments, sizes, {"out": largest}, over=shape)


@benchmark(small=(3, 600), gpu=(16384, 4096))
def bias_relu(shape):
    x, bias = floats(shape, -1, 1), floats(shape[1], -1, 1, seed=1)
    arguments, expected = {"x": x, "bias": bias, "out": zeros(shape)}, np.maximum(x + bias, 0)
    sizes = {"rows": shape[0], "width": shape[1]}
    return Problem(*covering(shape, (256, 1)), arguments, sizes, {"out": expected}, over=shape)

"""The Triton kernels that `tiles.py` compares with. Each function gives all its configurations."""

import functools

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor


@triton.jit
def _product(a, b, c, m, n, depth, is_b_transposed: tl.constexpr, step: tl.constexpr):
    row, column = tl.swizzle2d(
        tl.program_id(0) // tl.cdiv(n, 256),
        tl.program_id(0) % tl.cdiv(n, 256),
        tl.cdiv(m, 128),
        tl.cdiv(n, 256),
        8,
    )
    total = tl.zeros((128, 256), tl.float32)
    for k in range(0, depth, step):
        right = b.load([256 * column, k]).T if is_b_transposed else b.load([k, 256 * column])
        total = tl.dot(a.load([128 * row, k]), right, total)
    c.store([128 * row, 256 * column], total.to(tl.bfloat16))


def products(a, b, c):
    (m, depth), n, step = a.shape, b.shape[1], 128 // a.element_size()
    is_transposed = not b.is_contiguous()
    right = (b.T, [256, step]) if is_transposed else (b, [step, 256])
    arrays = [TensorDescriptor.from_tensor(*x) for x in ((a, [128, step]), right, (c, [128, 256]))]
    launch = _product[(triton.cdiv(m, 128) * triton.cdiv(n, 256),)]
    arguments = *arrays, m, n, depth, is_transposed, step
    return [functools.partial(launch, *arguments, num_warps=8, num_stages=x) for x in (3, 4)]


@triton.jit
def _softmax(x, out, width: tl.constexpr):
    places = tl.program_id(0) * width + tl.arange(0, width)
    row = tl.load(x + places).to(tl.float32)
    powers = tl.exp(row - tl.max(row))
    tl.store(out + places, powers / tl.sum(powers))


@triton.jit
def _layer_norm(x, gain, bias, out, width: tl.constexpr):
    columns = tl.arange(0, width)
    places = tl.program_id(0) * width + columns
    row = tl.load(x + places).to(tl.float32)
    centred = row - tl.sum(row) / width
    scale = tl.rsqrt(tl.sum(centred * centred) / width + 1e-5)
    tl.store(out + places, centred * scale * tl.load(gain + columns) + tl.load(bias + columns))


def by_rows(name, arrays, block_sizes):
    launch = {"softmax": _softmax, "layer_norm": _layer_norm}[name][(len(arrays[0]),)]
    width = arrays[0].shape[1]
    return [functools.partial(launch, *arrays, width, num_warps=x // 32) for x in block_sizes]


def prepare():
    """Has Triton load its compiler and build its helpers, on another kernel."""
    x = torch.zeros((1, 32), device="cuda")
    by_rows("softmax", [x, x], [32])[0]()

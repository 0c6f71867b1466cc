"""Tile kernels beside cuBLAS, Triton and PyTorch's attention, on a GPU.

    python benchmarks/tiles.py [products] [rows] [attention] [gradients] [compiles]

The data is random and normal. The contenders take turns, and each result is first checked in
higher precision. Where a contender has several configurations, its best one counts.
"""

import argparse
import functools
import gc
import inspect
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import tiles_triton
import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

import fencepost as fp

sys.path.insert(0, str(Path(__file__).parents[1] / "examples" / "tiles"))
import attention
import normalise

ROUNDS, SECONDS = 7, 0.01
BLOCK_SIZES = (128, 256, 512)


@fp.kernel
def matmul(a, b, c):
    i, j = 128 * fp.block_idx.y, 256 * fp.block_idx.x
    total = fp.tile.zeros((128, 256), np.float32)
    for k in range(0, len(b), 64):
        total += fp.tile.load(a, (i, k), (128, 64)) @ fp.tile.load(b, (k, j), (64, 256))
    fp.tile.store(c, (i, j), total)


def normal(*shape, dtype=torch.bfloat16):
    return torch.randn(shape, device="cuda").to(dtype)


def seconds_for(launch, count):
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    launch()  # so that the GPU does not wait for the first timed launch
    start.record()
    for _ in range(count):
        launch()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1000 / count


def compare(title, amount, unit, contenders, check):
    """Prints the rates. `contenders` has each one's configurations, and starts with ours."""
    times = {launch: [] for launches in contenders.values() for launch in launches}
    for launch in times:
        check(launch)
    counts = {launch: math.ceil(SECONDS / seconds_for(launch, 2)) for launch in times}
    for _ in range(ROUNDS):
        for launch, found in times.items():
            found.append(seconds_for(launch, counts[launch]))
    rates = {
        name: max(amount / 1e12 / statistics.median(times[launch]) for launch in launches)
        for name, launches in contenders.items()
    }
    ours = rates["fencepost"]
    cells = (f"{name} {rate:.3g} ({ours / rate:.2f})" for name, rate in rates.items())
    print(f"{title}, {unit}: {', '.join(cells)}", flush=True)


def checker(out, part, expected, tolerance):
    """Returns a function that runs a launch, and compares a part of its result."""

    def check(launch):
        out.fill_(math.nan)
        result = launch()
        found = (result if isinstance(result, torch.Tensor) else out)[part].double()
        error = ((found - expected).abs() / (expected.abs() + expected.abs().mean())).max().item()
        assert error < tolerance, (launch, error)

    return check


def product(m, n, depth, dtype=torch.bfloat16):
    is_8_bit = dtype.itemsize == 1  # tensor cores then need both operands adjacent along the depth
    a, c = normal(m, depth, dtype=dtype), normal(m, n)
    b = normal(n, depth, dtype=dtype).T if is_8_bit else normal(depth, n)
    sizes, one = ((math.ceil(n / 256), math.ceil(m / 128)), 256), torch.ones((), device="cuda")
    contenders = {"fencepost": [lambda: matmul[sizes](a, b, c)]}
    if is_8_bit:
        fast = matmul.options(fastmath=True)
        scaled = functools.partial(torch._scaled_mm, a, b, one, one, out_dtype=c.dtype, out=c)
        contenders["with fastmath"] = [lambda: fast[sizes](a, b, c)]
        contenders["cuBLAS"] = [scaled]
        contenders["cuBLAS with fast sums"] = [functools.partial(scaled, use_fast_accum=True)]
    else:
        older = matmul.compile_launch(*sizes, a, b, c, target="sm_80")
        contenders["for sm_80"] = [lambda: older[sizes](a, b, c)]
        contenders["cuBLAS"] = [lambda: torch.matmul(a, b, out=c)]
    contenders["Triton"] = tiles_triton.products(a, b, c)
    part = slice((m - 1) % 61, None, 61)
    check = checker(c, part, a[part].double() @ b.double(), 2**-4 if is_8_bit else 2**-7)
    compare(f"{m} by {n} by {depth} in {dtype}", 2 * m * n * depth, "TFLOP/s", contenders, check)


def products():
    for shape in (4096, 4096, 4096), (8192, 8192, 8192), (4000, 5000, 3000):
        product(*shape)
    product(8192, 8192, 8192, torch.float8_e4m3fn)


def rows(count=32768, width=4096):
    for dtype, tolerance in (torch.float32, 1e-5), (torch.bfloat16, 2**-7):
        x, out = (normal(count, width, dtype=dtype) for _ in range(2))
        gain, bias, part = (
            normal(width, dtype=dtype),
            normal(width, dtype=dtype),
            slice(0, None, 97),
        )
        for name, inputs, by_torch in (
            ("softmax", [x], lambda x: x.softmax(1)),
            (
                "layer_norm",
                [x, gain, bias],
                lambda x, *rest: functional.layer_norm(x, [width], *rest),
            ),
        ):
            kernel, arrays = getattr(normalise, name), [*inputs, out]
            contenders = {
                "fencepost": [
                    functools.partial(kernel[count, n], *arrays, width) for n in BLOCK_SIZES
                ],
                "Triton": tiles_triton.by_rows(name, arrays, BLOCK_SIZES),
                "PyTorch": [functools.partial(by_torch, *inputs)],
            }
            expected = by_torch(x[part].double(), *(each.double() for each in inputs[1:]))
            check = checker(out, part, expected, tolerance)
            compare(f"{name} in {dtype}", 2 * x.nbytes, "TB/s", contenders, check)


def attend(heads=4 * 32, tokens=4096, size=128):
    q, k, v, out = (normal(heads, tokens, size) for _ in range(4))
    launch, part = attention.attend[(tokens // attention.QUERIES, heads), 256], slice(0, None, 127)

    def by_torch(backend, is_causal, *arrays):
        with sdpa_kernel(backend):
            batches = (x[None] for x in arrays)
            return functional.scaled_dot_product_attention(*batches, is_causal=is_causal)[0]

    for is_causal in False, True:
        contenders = {
            "fencepost": [functools.partial(launch, q, k, v, out, size, is_causal)],
            "flash": [functools.partial(by_torch, SDPBackend.FLASH_ATTENTION, is_causal, q, k, v)],
            "cuDNN": [functools.partial(by_torch, SDPBackend.CUDNN_ATTENTION, is_causal, q, k, v)],
        }
        expected = by_torch(SDPBackend.MATH, is_causal, *(x[part].double() for x in (q, k, v)))
        check, work = checker(out, part, expected, 2**-3), 4 * q.numel() * tokens / (1 + is_causal)
        compare("causal " * is_causal + "attention", work, "TFLOP/s", contenders, check)


def gradient(title, kernel, sizes, inputs, constants, model):
    """Prints the times of a kernel, of its derived kernel, and of PyTorch's backward pass."""
    out = model(**inputs)
    arrays, seed = {**inputs, "out": torch.empty_like(out)}, torch.randn_like(out)
    names = [*inspect.signature(kernel).parameters]
    adjoints = {name: torch.zeros_like(x) for name, x in zip(names, arrays.values(), strict=False)}
    *found, weights = adjoints.values()
    weights.copy_(seed)

    def backward():
        fp.vjp(kernel)[sizes](*arrays.values(), *constants, adjoints=adjoints)

    backward()
    exact = {name: x.float().requires_grad_() for name, x in inputs.items()}
    expected = torch.autograd.grad(model(**exact), [*exact.values()], seed.float())
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours - theirs).abs().max() < 2**-6 * theirs.abs().max(), title
    leaves = {name: x.detach().requires_grad_() for name, x in inputs.items()}
    out = model(**leaves)
    launches = (
        lambda: kernel[sizes](*arrays.values(), *constants),
        backward,
        lambda: torch.autograd.grad(out, [*leaves.values()], seed, retain_graph=True),
    )
    times = [statistics.median(seconds_for(each, 3) for _ in range(3)) for each in launches]
    print(
        "{}, ms: forward {:.2f}, gradient {:.2f}, PyTorch's {:.2f}".format(
            title, *(1000 * x for x in times)
        ),
        flush=True,
    )


def gradients(size=4096):
    a, b, x = normal(size, size), normal(size, size), normal(8 * size, size)
    gradient(
        "product",
        matmul,
        ((size // 256, size // 128), 256),
        {"a": a, "b": b},
        (),
        lambda a, b: a @ b,
    )
    gradient("softmax", normalise.softmax, (len(x), 256), {"x": x}, [size], lambda x: x.softmax(1))
    gradient(
        "layer norm",
        normalise.layer_norm,
        (len(x), 256),
        {"x": x, "gain": normal(size), "bias": normal(size)},
        [size],
        lambda x, gain, bias: functional.layer_norm(x, [size], gain, bias),
    )
    gradient(
        "attention",
        attention.attend,
        ((1024 // attention.QUERIES, 128), 256),
        {name: normal(128, 1024, 64) for name in "qkv"},
        (64, False),
        lambda q, k, v: functional.scaled_dot_product_attention(q[None], k[None], v[None])[0],
    )


def first_product(contender):
    """Prints the time to the first product, once another kernel has loaded the compiler."""
    a, b, c = (normal(4096, 4096) for _ in range(3))
    if contender == "Triton":
        tiles_triton.prepare()
        launch = tiles_triton.products(a, b, c)[0]
    else:
        fp.map(lambda x: x + 1, a[0]).numpy()
        launch = functools.partial(matmul[(16, 32), 256], a, b, c)
    gc.collect()  # or the imports' full collection may fall in either contender's time
    start = time.perf_counter()
    launch()
    torch.cuda.synchronize()
    print(time.perf_counter() - start)


def compiles(runs=3):
    """Each time is from a new process with an empty cache. All of those run at once."""
    with tempfile.TemporaryDirectory() as folder:
        started = [
            (
                name,
                subprocess.Popen(
                    [sys.executable, __file__, "--first", name],
                    stdout=subprocess.PIPE,
                    env=os.environ
                    | {"FENCEPOST_CACHE": "off", "TRITON_CACHE_DIR": f"{folder}/{run}"},
                ),
            )
            for run in range(runs)
            for name in ("fencepost", "Triton")
        ]
        times = [(name, float(process.communicate()[0])) for name, process in started]
    for contender in "fencepost", "Triton":
        found = sorted(round(time, 2) for name, time in times if name == contender)
        print(f"{contender} compiles the product in {statistics.median(found)} s, of {found}")


def main():
    parts = {"products": products, "rows": rows, "attention": attend}
    parts |= {"gradients": gradients, "compiles": compiles}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("parts", nargs="*", default=parts)
    parser.add_argument("--first", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.first:
        return first_product(options.first)
    torch.manual_seed(0)
    print(f"On {torch.cuda.get_device_name()}; in brackets is fencepost's rate over that one")
    for name in options.parts:
        parts[name]()


if __name__ == "__main__":
    main()

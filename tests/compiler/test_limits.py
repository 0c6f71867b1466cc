"""Input at a stated limit compiles; input past it is refused."""

import warnings

import numpy as np
import pytest
from support import load, on_device, refused

import fencepost as fp
from fencepost.core import limits


def elif_chain(n):
    cases = "".join(f"    {'el' * bool(i)}if a[0] == {i}:\n        a[1] = {i}\n" for i in range(n))
    return f"def kernel(a):\n    a[0] = {n - 1}\n{cases}", n - 1


def long_sum(n):
    return f"def kernel(a):\n    a[1] = {' + '.join(['a[0]'] * (n - 1))}\n", n - 1


def call_chain(n):
    helpers = "".join(f"def f{i}(x): return f{i + 1}(x) + 1\n" for i in range(n - 1))
    return f"{helpers}def f{n - 1}(x): return x\ndef kernel(a): a[1] = f0(a[0])\n", n


def unrolled(n):
    body = f"    for i in fp.static_range({n}):\n        total += 1\n"
    return f"def kernel(a):\n    total = 0\n{body}    a[1] = total\n", n


def nested_tuple(n):
    wraps = "    t = (t,)\n" * n
    return f"def kernel(a):\n    t = a[0]\n{wraps}    a[1] = t{'[0]' * n}\n", 1


def kept_arrays(n):
    after = "def after(t):\n new = fp.local(1, np.int64)\n new[0] = t[0] + 1\n return new\n"
    loop = f"    for _ in range({2 * n}): ts = [after(ts[0]), *ts[:-1]]\n"
    return (
        f"{after}def kernel(a):\n    ts = [after(a)] * {n + 1}\n{loop}    a[1] = ts[-1][0]\n",
        n + 2,
    )


@pytest.mark.parametrize(
    ("write", "limit"),
    [
        (elif_chain, limits.NESTING),
        (long_sum, limits.EXPRESSION_DEPTH),
        (call_chain, limits.CALL_DEPTH),
        (unrolled, limits.UNROLL),
        (nested_tuple, limits.VALUE_DEPTH),
        (kept_arrays, limits.KEPT_ARRAYS),
    ],
)
def test_at_and_past_a_limit(tmp_path, write, limit):
    source, expected = write(limit)
    a = fp.asarray([1, 0], device="cpu")
    fp.kernel(load(tmp_path, source)["kernel"])[1, 1](a)
    assert a[1].item() == expected
    refused(load(tmp_path, write(limit + 1)[0])["kernel"], a, code="E0105")


@pytest.mark.parametrize(
    "source",
    [
        "def kernel(a): a[0] = 7 ** 10**10",
        "def kernel(a): a[0] = 1 << 10**12",
        "def kernel(a): print('x' * 10**12)",
        "def kernel(a): print(f'{1:>{10**12}}')",
        "def kernel(a): print(f'{a[0]:>{10**12}}')",
        "def kernel(a): print('x'.center(10**12))",
        "def kernel(a): print('%0999999999999d' % 1)",
        "def kernel(a): print('{:{}}'.format(1, 10**12))",
        "def kernel(a): print(('x' * 60_000).replace('x', 'y' * 60_000))",
        "def kernel(a):\n s = 'x'\n for i in fp.static_range(99): s = f'{s}{s}'",
        "def kernel(a): a[0] = pow(3, 2**60_000, 2**60_000 + 1)",
        "def kernel(a):\n for i in fp.static_range(3):\n  for j in (0,) * 3000: fp.block.sync()",
        "def kernel(a): print((0,) * 10**12)",
        "def kernel(a): print(*[a[0]] * 33)",
        "def kernel(a):\n t = 0\n for i in fp.static_range(99): t = t, t",
        "def f(n: fp.Const[int]): return f(n + 1)\ndef kernel(a): f(0)",
        "def f(t): return f((t, t))\ndef kernel(a): f(a)",
        "def f(g): return f(lambda: g())\ndef kernel(a): f(abs)",
        "def kernel(a):\n for i in fp.static_range(4000):\n  for j in fp.static_range(4000): pass",
        "def f(n: fp.Const):\n if n: f(n - 1); f(n - 1)\n fp.block.sync()\ndef kernel(a): f(60)",
    ],
)
def test_what_would_never_finish_is_refused(tmp_path, source):
    refused(load(tmp_path, source)["kernel"], np.zeros(1), code="E0105")


def test_rounding_to_very_many_digits_takes_no_time(device):
    assert on_device(lambda: (round(5, -(10**8)), round(2.5, 10**30), round(2.5, -(10**30)))) == (
        "(0, 2.5, 0.0)"
    )


@pytest.mark.parametrize("shape", [(2**63 - 1,), (2**62 + 1,), (1, 2**62 + 1)])
def test_an_array_longer_than_the_passes_assume_is_refused(shape):
    def count(a, out):
        for _ in range(0, a.shape[-1], 2**62):
            out[0] += 1

    out = np.zeros(1, np.int64)
    longer = np.broadcast_to(np.int8(0), shape)
    assert "too large" in str(refused(count, longer, out, code="E0203", target="cpu"))
    kernel, longest = fp.kernel(count), np.broadcast_to(np.int8(0), (*shape[:-1], 2**62))
    with warnings.catch_warnings(action="ignore"):  # of the launch on the CPU
        kernel[1, 1](longest, out)
        with pytest.raises(fp.CompileError, match="too large"):
            kernel[1, 1](longer, out)
    assert out[0] == 1


def test_nested_loops_do_not_multiply_the_work(tmp_path):
    depth = 19
    heads = [f"{' ' * d} s{d} = 0\n{' ' * d} for i{d} in range(len(a)):\n" for d in range(depth)]
    tails = [f"{' ' * d}  s{d} += s{d + 1}\n" for d in reversed(range(depth))]
    middle = f"{' ' * depth} s{depth} = a[0]\n"
    source = "".join(["def kernel(a):\n", *heads, middle, *tails, " a[0] += s0"])
    a = fp.asarray([3], np.float32, device="cpu")
    fp.kernel(load(tmp_path, source)["kernel"])[1, 1](a)
    assert a.item() == 6


def test_the_grid_barrier_counts_towards_shared_memory():
    def waits(a, size: fp.Const[int]):
        own = fp.shared(size, np.uint8)
        own[fp.thread_idx.x] = 1
        fp.grid.sync()
        a[0] = own[a[1]]

    kernel, a = fp.kernel(waits), np.zeros(2, np.int64)
    assert kernel.compile(a, 48 * 1024 - 16, target="sm_90").binary.startswith(b"\x7fELF")
    with pytest.raises(fp.CompileError, match=r"(?s)E0405.*49,168 bytes.*grid.sync"):
        kernel.compile(a, 48 * 1024, target="sm_90")

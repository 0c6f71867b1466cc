"""`fp.random` has no state, so a draw that repeats its arguments gets a warning."""

import numpy as np
import pytest
from support import load

import fencepost as fp

HELPERS = """
normal, uniform = fp.random.normal, fp.random.uniform
def jitter(seed, i): return uniform(seed, i) - 0.5
def noise(seed, stream): return uniform(seed, fp.global_idx.x, stream)
def kernel(a, seed, n):
    i = fp.global_idx.x
"""


def compile_body(folder, body):
    source = HELPERS + "".join(f"    {line}\n" for line in body.splitlines())
    return fp.kernel(load(folder, source)["kernel"]).compile(np.zeros(9), 1, 2, target="cpu")


@pytest.mark.parametrize(
    "body",
    [
        "x, y = uniform(seed, i), uniform(seed, i)",
        "x, y = uniform(seed, fp.global_idx.x * 2), normal(seed, i * 2, stream=0)",
        "x = uniform(seed, i)\nif n: y = uniform(seed, i)",
        "x, y = jitter(seed, i), jitter(seed, i)",
        "x, y = noise(seed, n), uniform(seed, i, n)",
        "x = [uniform(seed, i) for _ in range(3)]",
    ],
)
def test_the_same_draw_twice_warns(tmp_path, body):
    with pytest.warns(RuntimeWarning, match="the same random bits as an earlier call"):
        compile_body(tmp_path, body)


@pytest.mark.parametrize(
    "body",
    [
        "for step in range(n): a[i] += uniform(seed, i)",
        "for step in range(n): a[i] += jitter(seed, i + 1)",
        "while uniform(seed, i) > a[i]: a[i] += 0.1",
        "for step in range(n):\n  for axis in range(n): a[axis] += noise(seed, axis)",
        "a[i] = sum(normal(seed, i) for _ in range(n))",
    ],
)
def test_the_same_draw_in_each_step_warns(tmp_path, body):
    with pytest.warns(RuntimeWarning, match="the same number in each step of a loop"):
        compile_body(tmp_path, body)


@pytest.mark.parametrize(
    "body",
    [
        "x, y = uniform(seed, i), uniform(seed, i, 1)",
        "x, y = jitter(seed, 2 * i), jitter(seed, 2 * i + 1)",
        "x, y = noise(seed, 0), noise(seed, 1)",
        "x = uniform(seed, i) if n else normal(seed, i)",
        "for step in range(n): a[i] += noise(seed, step)",
        "for j in range(i, len(a), fp.global_dim.x): a[j] = jitter(seed, j)",
        "while a[i] < 5:\n  n += 1\n  a[i] += uniform(seed, i, n)",
        "for j in range(n):\n  if j == 0: a[i] = uniform(seed, i)",
        "for _ in range(n): a[i] += uniform(seed, int(a[0]))",
        "for j in range(n):\n  if a[j]:\n    a[i] = uniform(seed, i)\n    break",
        "for j in range(n): a[j] = uniform(seed, j)\nfor j in range(n): a[j] += noise(seed, j)",
    ],
)
def test_draws_that_differ_do_not(tmp_path, body):
    assert "R0104" not in [remark.code for remark in compile_body(tmp_path, body).remarks]

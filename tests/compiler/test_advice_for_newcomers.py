"""Names from other libraries, and slips of a newcomer, get an error that says what to write."""

import random

import numpy as np
import pytest
from support import command, refused

import fencepost as fp

pytestmark = pytest.mark.compiles_once


def without_parentheses(a):
    fp.block.sync  # noqa: B018


@pytest.mark.parametrize(
    ("function", "code", "advice"),
    [
        (lambda a: fp.syncthreads(), "E0206", "fp.block.sync()"),
        (lambda a: fp.grid(1), "E0301", "fp.global_idx.x"),
        (lambda a: fp.program_id(0), "E0206", "fp.block_idx.x"),
        (lambda a: fp.shared.array(3, np.float32), "E0206", "fp.shared(shape, dtype)"),
        (lambda a: fp.atomic.cas(a, 0, 1, 2), "E0206", "compare_exchange"),
        (lambda a: np.random.rand(), "E0301", "fp.random"),
        (lambda a: random.random(), "E0301", "fp.random"),
        (lambda a: random.gauss(0, 1), "E0301", "fp.random"),
        (lambda a: fp.thread_idx == 0, "E0303", "`.x`"),
        (lambda a: a[0] != fp.block_idx, "E0303", "`.x`"),
        (lambda a: fp.thread_idx == (0, 0, 0), "E0303", "`.x`"),
        (lambda a: fp.thread_idx in (0, 1), "E0303", "`.x`"),
        (lambda a: bool(fp.thread_idx), "E0303", "`.x`"),
        (lambda a: a[0] * fp.block_dim, "E0303", "`.x`"),
        (lambda a: fp.global_idx(1), "E0301", "`.x`"),
        (lambda a: fp.warp.size(), "E0301", "leave out the parentheses"),
        (lambda a: fp.reduce(np.add, a), "E0301", "fp.block.reduce"),
        (lambda a: fp.scan(np.add, a), "E0301", "fp.block.scan"),
        (lambda a: fp.map(abs, a), "E0301", "write a loop"),
        (lambda a: max(np.int64(a[0]), 0.5), "E0204", "np.float64(...)"),
        (without_parentheses, "E0302", "fp.block.sync(...)"),
    ],
)
def test_in_a_kernel(function, code, advice):
    assert advice in refused(function, np.zeros(3), code=code).help


def test_on_the_host():
    a, kernel = fp.zeros(3), fp.kernel(without_parentheses)
    for owner, name, advice in [(a, "get", "numpy"), (kernel, "forall", "over"), (fp, "jit", "@")]:
        assert not hasattr(owner, name)
        with pytest.raises(AttributeError, match=f"no attribute '{name}': .*{advice}"):
            getattr(owner, name)
    assert "fencepost compile blur.py:k" in command("opt", "blur.py:k").stderr


def test_a_draw_from_constants_is_a_warning():
    with pytest.warns(RuntimeWarning, match="the same number in every thread"):
        fp.kernel(lambda a: a.fill(fp.random.normal(1, 2))).compile(np.zeros(3))

"""Functions of floats keep NaN, infinity and zero when the optimiser knows part of an operand.

LLVM rewrites a call once it can tell that an operand is, say, never infinite. A test that passes
plain arguments never reaches those rewrites.
"""

import numpy as np
import pytest
from support import load, quiet_numpy, same_as_python

import fencepost as fp

pytestmark = pytest.mark.usefixtures("device")

VALUES = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1, 2, 0.5, -3]
PARTLY_KNOWN = ["T(n)", "abs(x)", "np.clip(x, T(-2), T(2))", "(T(2) if n > 0 else T(np.nan))"]
CONSTANTS = ["T(np.nan)", "T(np.inf)", "T(0)", "T(2)", "T(-0.5)"]

SOURCE = """
T = np.{dtype}
def record(value, out):
    out[0], out[1], out[2], out[3] = value, np.isnan(value), np.isinf(value), value == 0
def row(x, n, out):
{statements}
def rows(xs, ns, out):
    i = fp.block_idx.x
    row(xs[i], ns[i], out[i])
"""


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "name", ["fmod", "remainder", "floor_divide", "power", "hypot", "arctan2", "nextafter"]
)
def test_an_operand_that_is_partly_known(name, dtype, tmp_path):
    pairs = [pair for a in PARTLY_KNOWN for b in CONSTANTS for pair in ((a, b), (b, a))]
    lines = [f"    record(np.{name}({a}, {b}), out[{k}])" for k, (a, b) in enumerate(pairs)]
    module = load(tmp_path, SOURCE.format(dtype=dtype, statements="\n".join(lines)))
    xs, ns = np.repeat(np.array(VALUES, dtype), 3), np.tile([1, 0, -3], len(VALUES))
    expected = np.zeros((len(xs), len(pairs), 4), dtype)
    with quiet_numpy():
        for x, n, out in zip(xs, ns, expected, strict=True):
            module["row"](x, n, out)
    found = fp.zeros(expected.shape, dtype)
    fp.kernel(module["rows"])[len(xs), 1](fp.asarray(xs), fp.asarray(ns), found)
    np.testing.assert_allclose(found.numpy(), expected, rtol=8 * np.finfo(dtype).eps)


@pytest.mark.parametrize("is_valid", [True, False])
def test_a_branch_on_the_remainder_of_a_nan(is_valid):
    def remainder_or_last(is_valid, a):
        angle = (np.float64(7.5) if is_valid else np.float64(np.nan)) % 2.0
        return a[-1] if np.isnan(angle) else angle

    same_as_python(remainder_or_last, is_valid, np.arange(4.0))

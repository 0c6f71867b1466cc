"""ml_dtypes is slow to import, so only a program that uses bfloat16 pays for it."""

import pytest
from support import run_python

PROGRAM = """
import sys, numpy as np, fencepost as fp

def show(function, *arguments):
    fp.kernel(lambda: print(float(function(*arguments))))[1, 1]()
    fp.synchronize()

show(lambda x: np.float32(x) * np.finfo(np.float32).eps * np.iinfo("i1").max, 2.0**23)
print("ml_dtypes" in sys.modules)
{}
"""


@pytest.mark.parametrize(
    ("first_use", "expected"),
    [
        ("show(lambda x: fp.bfloat16(x), 257.0)", 256.0),
        ("show(lambda x: np.float32(x).astype('bfloat16'), 257.0)", 256.0),
        ("show(lambda: np.finfo('bfloat16').eps)", 2.0**-7),
        ("import ml_dtypes as m; show(lambda: m.finfo(m.bfloat16).eps)", 2.0**-7),
    ],
)
def test_bfloat16_works_when_first_met_after_a_compile(first_use, expected, device, tmp_path):
    (script := tmp_path / "late.py").write_text(PROGRAM.format(first_use))
    done = run_python(script)
    assert done.stdout.split() == ["127.0", "False", str(expected)], done.stderr

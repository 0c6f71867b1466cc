"""From Python 3.14 on, annotations are evaluated late, and may name what was never imported."""

import importlib
import sys

import numpy as np
import pytest
from support import counting, load, use_cache

import fencepost as fp

SOURCE = """
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple
if TYPE_CHECKING:
    from numpy.typing import NDArray
    from elsewhere import Real
Size = fp.Const[int]

@dataclass
class Window:
    items: NDArray[np.float64]
    def total(self) -> Real:
        return sum(self.items)

class Scaled(NamedTuple):
    by: Real

def middle(a: NDArray[np.float64]) -> NDArray[np.float64]:
    return a[1:3]

@fp.kernel
def kernel(a: NDArray[np.float64], n: Size, m: fp.Const[Real]) -> None:
    a[0] = Window(middle(a)).total() * Scaled(2).by + len(fp.local((n, m), np.int8)[::2])
"""


@pytest.mark.parametrize("late_by", ["__future__", "default"])
def test_names_imported_only_for_type_checkers(device, tmp_path, monkeypatch, late_by):
    if late_by == "default" and sys.version_info < (3, 14):
        pytest.skip("before Python 3.14, such a module fails to import")
    use_cache(monkeypatch, tmp_path / "cache")
    path = tmp_path / "annotated.py"
    future = "from __future__ import annotations\n" * (late_by == "__future__")
    path.write_text(f"{future}import numpy as np\nimport fencepost as fp\n{SOURCE}")
    monkeypatch.syspath_prepend(tmp_path)
    with counting() as counts:
        for _ in range(2):
            a = fp.asarray(np.arange(4.0))
            importlib.import_module("annotated").kernel[1, 1](a, 5, m=1)
            del sys.modules["annotated"]
            assert a[0].item() == 9
    assert counts == [1, 1]


@pytest.mark.skipif(sys.version_info < (3, 12), reason="the `type` statement came with Python 3.12")
def test_a_type_statement_names_a_fields_dtype(device, tmp_path):
    text = "from dataclasses import dataclass\ntype Real = np.float32\n@dataclass\nclass P: x: Real"
    cls = load(tmp_path, text)["P"]
    assert fp.dtype(cls)["x"] == np.float32
    assert fp.map(lambda _: cls(1.5), fp.zeros(2)).dtype["x"] == np.float32

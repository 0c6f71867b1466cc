"""After `fp.precompile`, another process runs the algorithms on any size with no compile."""

import numpy as np
import pytest
from support import in_ci, run_python, use_cache

import fencepost as fp

PROGRAM = """
import sys
import numpy as np
import fencepost as fp
from fencepost.runtime.devices import get_device

def scaled(x, by):
    return x * by + 1

def calls(n):
    line, table = np.arange(n, dtype=np.int32) % 5, np.ones((n, 7), np.float32)
    a, b = fp.asarray(line), fp.asarray(table)
    yield fp.map, (scaled, a, 3), {}, line * 3 + 1
    yield fp.reduce, (np.add, a), {}, line.sum()
    yield fp.reduce, (np.add, b), {"axis": 0}, table.sum(0)
    yield fp.scan, (np.add, a[::2]), {}, line[::2].cumsum()
    yield fp.flatnonzero, (fp.asarray(np.eye(1, n, dtype=np.int8)[0]),), {}, [0][:n]
    yield fp.arange, (n,), {}, np.arange(n)
    if n and sys.argv[2] == "all":
        yield fp.argsort, (a,), {}, line.argsort(stable=True)
        yield fp.argmax, (a,), {}, line.argmax()
        yield fp.searchsorted, (fp.asarray([1, 3]), a), {}, np.searchsorted([1, 3], line)
        yield fp.unique, (fp.asarray(line > 2),), {}, np.unique(line > 2)
        yield fp.reduce, (np.add, a), {"segments": fp.asarray([0, n, n])}, [line.sum(), 0]
    width = 6 if sys.argv[1] == "fill" else 1 + n % 5  # the example is a square with gaps
    yield fp.scan, (np.add, b[:6, :width]), {}, table[:6, :width].cumsum()

if sys.argv[1] == "fill":
    for algorithm, arguments, keywords, _ in calls(10):
        assert fp.precompile(algorithm, *arguments, **keywords, targets=get_device().target.name)
else:
    for n in (0, 1, 2, 100, 300, 1000, 4097, 70_000, 300_001, 3_000_000) + (50,) * 100:
        for algorithm, arguments, keywords, expected in calls(n):
            assert np.array_equal(algorithm(*arguments, **keywords).numpy(), expected), n
    print(fp.cache_info().compiles, [m for m in sys.modules if m.endswith(("xdsl", "host_code"))])
"""


def test_every_size_finds_its_kernels(device, tmp_path, monkeypatch):
    use_cache(monkeypatch, tmp_path / "cache")
    monkeypatch.setenv("FENCEPOST_DEBUG", "0")
    (program := tmp_path / "program.py").write_text(PROGRAM)
    filled, used = (
        run_python(program, step, in_ci(["all", "some"], ["some"])[0], timeout=600)
        for step in ("fill", "use")
    )
    assert (filled.stderr, used.stderr, used.stdout) == ("", "", "0 []\n")


def test_mistakes_are_those_of_the_call(tmp_path, monkeypatch):
    use_cache(monkeypatch, tmp_path)
    x = np.zeros(4, np.float32)
    with pytest.raises(ValueError, match="associative"):
        fp.precompile(fp.reduce, np.subtract, x, targets="sm_90")
    with pytest.raises(fp.CompileError) as caught:
        fp.precompile(fp.map, lambda v: v.nothing, x, targets="sm_90")
    assert caught.value.diagnostics[0].span.file == __file__
    with pytest.raises(TypeError, match=r"^got an unexpected keyword argument 'axes'"):
        fp.precompile(fp.scan, np.add, x, axes=0, targets="sm_90")
    with pytest.raises(TypeError, match="no `signature`"):
        fp.precompile(fp.scan, signature="float32[::1]")

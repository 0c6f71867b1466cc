"""Each cell of the manual's table of combinations is true.

Every feature computes `SCALE * x ** 2`, in a module with the same few names.
"""

import pickle

import numpy as np
import pytest
from llvm_tools import need_rocm, run_tool
from support import ROOT, counting, in_ci, use_cache

import fencepost as fp

pytestmark = pytest.mark.compiles_once

X = np.arange(1.0, 9.0)
COMMON = """
import numpy as np
import fencepost as fp

SCALE = 2.0

@fp.kernel
def kernel(x, out):
    out[fp.thread_idx.x] = helper(x[fp.thread_idx.x])

def launch(kernel, x):
    kernel[1, 8](x, out := fp.zeros_like(x))
    return out

def run(x):
    return launch(kernel, x)

def compiled(x, target):
    return kernel.compile_launch(1, 8, x, fp.zeros_like(x), target=target)

def precompile(x):
    fp.precompile(kernel, x, x)
"""
FEATURES = {
    "NumPy in a kernel": """
def helper(v):
    return SCALE * np.linalg.det(np.array([[v, 0], [1, v]]))
""",
    "tiles": """
def helper(v):
    return SCALE * fp.tile.full(8, v * v).max()

@fp.kernel(max_threads=8)
def kernel(x, out):
    fp.tile.store(out, 0, SCALE * fp.tile.load(x, 0, 8) ** 2)
""",
    "`fp.grad`": """
def helper(v):
    return fp.grad(lambda u: SCALE * u * u * u / 3)(v)
""",
    "`fp.vjp`": """
@fp.kernel
def cube(x, out):
    out[fp.thread_idx.x] = SCALE * x[fp.thread_idx.x] ** 3 / 3

derived = fp.vjp(cube)

def helper(v):
    return derived[1, 1](v, v, adjoints={})

def run(x):
    adjoints = {"x": fp.zeros_like(x), "out": fp.full(8, 1.0)}
    derived[1, 8](x, fp.zeros_like(x), adjoints=adjoints)
    return adjoints["x"]

def launch(kernel, x):
    kernel[1, 8](x=x, out=fp.zeros_like(x), d_x=(d_x := fp.zeros_like(x)), d_out=fp.full(8, 1.0))
    return d_x

def compiled(x, target):
    return derived[1, 8].compile(x, x, adjoints=["x", "out"], target=target)

def precompile(x):
    fp.precompile(derived, x, x)
""",
    "a kernel from MLIR": """
TEXT = '''
gpu.module @m {
  gpu.func @square(%x: memref<?xf64>, %out: memref<?xf64>) kernel {
    %i = gpu.thread_id x
    %v = memref.load %x[%i] : memref<?xf64>
    %scale = arith.constant SCALE : f64
    %square = arith.mulf %v, %v : f64
    %result = arith.mulf %square, %scale : f64
    memref.store %result, %out[%i] : memref<?xf64>
    gpu.return
  }
}'''
kernel = fp.load_ir(TEXT.replace("SCALE", str(SCALE)))

def redefine():
    global kernel
    kernel = fp.load_ir(TEXT.replace("SCALE", str(SCALE)))

def helper(v):
    return kernel[1, 1](v, v)
""",
    "sorts and reductions": """
def helper(v):
    return fp.sort(v)

def key(v):
    return -SCALE * v

def square(v):
    return SCALE * v * v

def run(x):
    ordered = fp.sort(x, key=key)[::-1]
    return fp.reduce(np.add, ordered.reshape(8, 1), transform=square, axis=1)

def precompile(x):
    fp.precompile(fp.sort, x, key=key)
    fp.precompile(fp.reduce, np.add, x[::-1].reshape(8, 1), transform=square, axis=1)

compiled = None
""",
}


class Trial:
    """One feature's module. Each method is a row of the table, and returns its numbers or None."""

    def __init__(self, feature, folder, patch):
        self.path, self.folder, self.patch = folder / "feature.py", folder, patch
        self.path.write_text(COMMON + FEATURES[feature])
        self.module, self.x = self._load(), fp.asarray(X)

    def _load(self):
        module = {"__name__": "__main__", "__file__": str(self.path)}
        exec(compile(self.path.read_text(), self.path, "exec"), module)
        return module

    def run(self):
        return self.module["run"](self.x)

    def tape(self):
        with fp.Tape() as tape:
            out = self.run()
        return tape.gradient(out, [self.x], X / 2)[0]

    def inside_grad(self):
        slope = fp.grad(self.module["helper"])

        def function(x, out):
            out[fp.block_idx.x] = slope(x[fp.block_idx.x]) * x[fp.block_idx.x] / 2

        fp.kernel(function)[8, 1](self.x, out := fp.zeros(8))
        return out

    def inside_tile_map(self):
        helper = self.module["helper"]

        def function(x, out):
            fp.tile.store(out, 0, fp.tile.map(helper, fp.tile.load(x, 0, 8)))

        fp.kernel(function)[1, 8](self.x, out := fp.zeros(8))
        return out

    def inside_algorithm(self):
        ordered = fp.sort(self.x[::-1], key=self.module["helper"])
        return fp.reduce(np.add, ordered.reshape(8, 1), transform=self.module["helper"], axis=1)

    def _loaded_again(self, prepare):
        use_cache(self.patch, self.folder / "cache")
        prepare()
        self.module = self._load()
        with counting() as counts:
            out = self.run()
        assert counts[0] == 0 < counts[1]
        return out

    def cache(self):
        return self._loaded_again(self.run)

    def precompiling(self):
        return self._loaded_again(lambda: self.module["precompile"](self.x))

    def redefinition(self):
        for scale in 3.0, 2.0:
            self.module["SCALE"] = scale
            self.module.get("redefine", int)()
            np.testing.assert_allclose((out := self.run()).numpy(), scale * X * X)
        return out

    def dask(self):
        cloudpickle = pytest.importorskip("cloudpickle", reason="cloudpickle is not installed")
        return pickle.loads(cloudpickle.dumps(self.module["run"]))(self.x)

    def _compiled(self, target):
        """An algorithm has no `compile`, so its kernels come from a dump."""
        if self.module["compiled"]:
            return [self.module["compiled"](self.x, target)]
        with self.patch.context() as patch:
            patch.setenv("FENCEPOST_DUMP", str(dump := self.folder / "dump"))
            self.run()
        found = [fp.load_ir(x).compile(target=target) for x in dump.glob("*/00-capture.mlir")]
        assert found
        return found

    def saved_ir(self):
        for c in self._compiled(None):
            stage = "differentiate" if "differentiate" in [x.name for x in c.stages] else "capture"
            kernel = fp.load_ir(c.stage(stage).ir)
        return self.module["launch"](kernel, self.x) if self.module["compiled"] else None

    def report(self):
        for c in self._compiled("sm_90"):
            c.report(page := self.folder / "page.html")
            assert "lower-to-llvm" in page.read_text() and ".entry" in page.read_text()

    def checker(self):
        with fp.check() as check:
            out = self.run()
        assert check.launches and not check.faults
        return out

    def amd(self):
        need_rocm()
        assert all("s_endpgm" in c.asm for c in self._compiled("gfx1100"))

    def mlir(self):
        for c in self._compiled("sm_90"):
            assert (
                "ptx_kernel"
                in run_tool("mlir-translate", "--mlir-to-llvmir", given=c.mlir.encode()).decode()
            )


ROWS = {
    "a tape": Trial.tape,
    "inside `fp.grad`": Trial.inside_grad,
    "inside `fp.tile.map`": Trial.inside_tile_map,
    "inside a key or a transform": Trial.inside_algorithm,
    "the disk cache": Trial.cache,
    "redefinition": Trial.redefinition,
    "precompiling": Trial.precompiling,
    "Dask": Trial.dask,
    "saved IR": Trial.saved_ir,
    "the report": Trial.report,
    "the race checker": Trial.checker,
    "AMD's targets": Trial.amd,
    "MLIR as output": Trial.mlir,
}


def cells():
    lines = (ROOT / "docs" / "combinations.md").read_text().splitlines()
    head, _, *rows = [
        [x.strip() for x in line.split("|")[1:-1]] for line in lines if line.startswith("|")
    ]
    features = [name[1:].partition("](")[0] for name in head[1:]]
    assert features == [*FEATURES] and [row[0] for row in rows] == [*ROWS]
    return [(row, *pair) for row, *found in rows for pair in zip(features, found, strict=True)]


SLOW = ["precompiling", "saved IR", "the report", "AMD's targets", "MLIR as output"]
QUICK = [cell for cell in cells() if cell[0] not in SLOW or cell[1] != "sorts and reductions"]


@pytest.mark.parametrize(("row", "feature", "promise"), in_ci(cells(), QUICK))
def test_a_cell(row, feature, promise, device, tmp_path, monkeypatch):
    trial = Trial(feature, tmp_path, monkeypatch)
    if promise != "yes":
        with pytest.raises((fp.Error, TypeError)) as error:
            ROWS[row](trial)
        codes = {each.code for each in getattr(error.value, "diagnostics", ())}
        assert codes == {promise} or promise == f"`{error.type.__name__}`"
        assert "help" in str(error.value)
    elif (out := ROWS[row](trial)) is not None:
        np.testing.assert_allclose(out.numpy(), 2 * X * X)

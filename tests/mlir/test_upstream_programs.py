"""Programs in MLIR's own dialects, as a real `mlir-opt` prints them, launch and match NumPy."""

import functools
import re
from pathlib import Path

import numpy as np
import pytest
from llvm_tools import run_tool
from support import assert_round_trips, quickly

import fencepost as fp
from fencepost.dialects.upstream.parser import NAMED_LINALG

PROGRAMS = Path(__file__).with_name("programs")
RNG = np.random.default_rng(0)


@functools.cache
def optimised(name, *more):
    """The first line of each program has the options for `mlir-opt`."""
    text = (PROGRAMS / f"{name}.mlir").read_text()
    options = text.partition("\n")[0].removeprefix("// RUN:").split()
    return run_tool("mlir-opt", *dict.fromkeys([*options, *more]), given=text.encode()).decode()


def after(launch, *arguments):
    given = [fp.asarray(x.copy()) if isinstance(x, np.ndarray) else x for x in arguments]
    launch(*given)
    return [x.numpy() if isinstance(x, fp.Array) else x for x in given]


def integers(shape, dtype):
    return RNG.integers(-9, 10, shape).astype(dtype)


def saxpy(k):
    x, y = integers((2, 100), np.float32)
    assert np.array_equal(after(k[2, 64], x, y, 3.0)[1], 3 * x + y)


def matmul(k):
    a, b, c = (integers(shape, np.float32) for shape in ((37, 19), (19, 50), (37, 50)))
    assert np.array_equal(after(k, a, b, c)[2], c + a @ b)


def stencil(k):
    u, expected = integers((40, 33), float), np.zeros((40, 33))
    around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
    expected[1:-1, 1:-1] = around - 4 * u[1:-1, 1:-1]
    assert np.array_equal(after(k, u, 0 * u)[1], expected)


def transpose(k):
    a = integers((16, 24), np.int32)
    assert np.array_equal(after(k[(3, 2), (8, 8)], a, np.zeros((24, 16), np.int32))[1], a.T)


def histogram(k):
    data = RNG.integers(3, 250, 5000, np.uint8)
    _, counts, extremes = after(
        k, data.view(np.int8), np.zeros(256, np.int32), np.float32([0, 999])
    )
    assert np.array_equal(counts, np.bincount(data, minlength=256))
    assert extremes.tolist() == [data.max(), data.min()]


def collatz(k):
    def steps(n):
        return 0 if n == 1 else 1 + steps(3 * n + 1 if n % 2 else n // 2)

    found = after(k, np.arange(1, 200), np.zeros(199, np.int32))[1]
    assert found.tolist() == [*map(steps, range(1, 200))]


def block_sums(k):
    x, lanes = integers((2, 64), np.int32), np.arange(32)
    out, warps = after(k[2, 64], x.ravel(), np.zeros((128, 5), np.int32))[1], x.reshape(4, 32)
    expected = [
        x.sum(1).repeat(64),
        np.bitwise_xor.reduce(x, 1).repeat(64),
        warps.max(1).repeat(32),
    ]
    expected += [
        warps[:, lanes ^ 3].ravel(),
        np.where(lanes < 29, np.roll(warps, -3, 1), lanes).ravel(),
    ]
    assert np.array_equal(out.T, expected)


def softmax(k):
    x = RNG.normal(size=(70, 16)).astype(np.float32)
    out = after(k, x, np.zeros((70, 16), np.float16))[1]
    np.testing.assert_allclose(out, np.exp(x) / np.exp(x).sum(1, keepdims=True), 1e-3)


def convolution(k):
    x = integers(22, np.float32)
    assert np.array_equal(
        after(k, x, 0 * x, 22)[1], np.correlate(x[::-1], [0.25, 0.5, 0.125], "same")
    )


def views(k):
    _, flat, corner = after(k, a := integers((5, 6), float), np.zeros(30), np.zeros((2, 3)))
    assert np.array_equal(flat, a.ravel())
    assert np.array_equal(corner, a[1:3, 1::2])


CHECKS = [saxpy, matmul, stencil, transpose, histogram]
CHECKS += [collatz, block_sums, softmax, convolution, views]
pytestmark = pytest.mark.filterwarnings("ignore:this parallel loop runs in one thread")


@pytest.mark.parametrize("check", CHECKS)
def test_the_output_of_mlir_opt_matches_numpy(check, device):
    check(fp.load_ir(optimised(check.__name__)))


def ops_of(kernel):
    ir = kernel._definition.saved.converted
    assert_round_trips(ir)
    return [x for x in re.findall(r"(?:kernel|arith|math)\.[\w.]+", ir) if x != "arith.constant"]


@pytest.mark.parametrize("name", [check.__name__ for check in CHECKS])
def test_the_generic_form_gives_the_same_ops(name):
    forms = (optimised(name, *more) for more in ([], ["--mlir-print-op-generic"]))
    custom, generic = (ops_of(fp.load_ir(text)) for text in forms)
    assert custom == generic


@pytest.mark.parametrize("check", quickly(CHECKS[1:], [views, softmax]))
def test_the_programs_also_load_as_they_were_written(check, device):
    check(fp.load_ir(PROGRAMS / f"{check.__name__}.mlir"))


@pytest.mark.parametrize(
    ("name", "rank"), [("matmul", 2), ("stencil", 2), ("histogram", 1), ("convolution", None)]
)
def test_parallel_loops_become_a_launch_over_a_shape(name, rank):
    assert fp.load_ir(optimised(name))._definition.saved.shape[0].rank == rank


def _lowered_and_not(text):
    lowered = run_tool("mlir-opt", "--convert-linalg-to-parallel-loops", given=text.encode())
    return fp.load_ir(lowered.decode()), fp.load_ir(
        run_tool("mlir-opt", given=text.encode()).decode()
    )


def named_op(name, element, shapes, before="", after=""):
    types = [f"memref<{'x'.join(map(str, x))}x{element}>" if x else element for x in shapes]
    names = [f"%a{at}" for at in range(len(shapes))]
    return f"""func.func @f({", ".join(map(": ".join, zip(names, types, strict=True)))}) {{
      linalg.{name} {before} ins({", ".join(names[:-1])} : {", ".join(types[:-1])})
        outs({names[-1]} : {types[-1]}) {after}
      return
    }}"""


STEPS = "{dilations = dense<[1, 2]> : tensor<2xi64>, strides = dense<[2, 1]> : tensor<2xi64>}"
OPERANDS = {
    **dict.fromkeys(("add", "sub", "mul"), ([(2, 3)] * 3,)),
    **dict.fromkeys(("exp", "log", "sqrt", "copy"), ([(2, 3)] * 2,)),
    "fill": ([(), (2, 3)],),
    "transpose": ([(2, 3, 4), (3, 4, 2)], "", "permutation = [1, 2, 0]"),
    "matmul": ([(2, 3), (3, 4), (2, 4)],),
    "conv_2d_nchw_fchw": ([(1, 2, 6, 5), (3, 2, 2, 2), (1, 3, 3, 3)], STEPS),
    "conv_2d_nhwc_hwcf": ([(1, 6, 5, 2), (2, 2, 2, 3), (1, 3, 3, 3)], STEPS),
    "conv_2d_nhwc_fhwc": ([(1, 6, 5, 2), (3, 2, 2, 2), (1, 3, 3, 3)], STEPS),
}


@pytest.mark.compiles_once
@pytest.mark.parametrize("name", NAMED_LINALG)
def test_a_named_op_means_what_mlirs_own_lowering_does(name):
    shapes = OPERANDS[name][0]
    for element, dtype in [("f32", np.float32), ("i32", np.int32)][: 2 - (name in "exp log sqrt")]:
        given = [(abs(integers(x, dtype)) + 1)[()] - 5 * (element == "i32") for x in shapes]
        kernels = _lowered_and_not(named_op(name, element, *OPERANDS[name]))
        expected, found = (after(k, *given)[-1] for k in kernels)
        assert np.array_equal(found, expected) and not np.array_equal(found, given[-1])


@pytest.mark.parametrize(
    "text",
    [
        named_op("add", "i1", [(2,)] * 3),
        named_op("copy", "f32", [(2,)] * 2)
        .replace("%a0: memref<2xf32>", "%a0: memref<2xf16>")
        .replace("ins(%a0 : memref<2xf32>", "ins(%a0 : memref<2xf16>"),
        named_op("pooling_nchw_max", "f32", [(1, 1, 6, 5), (2, 2), (1, 1, 3, 3)], STEPS),
        named_op("reduce", "f32", [(2, 3), (2,)], "{ arith.addf }", "dimensions = [1]"),
        named_op("matmul", "f32", [(2, 2)] * 3, "indexing_maps = []"),
    ],
)
def test_other_named_ops_are_to_be_lowered_first(text):
    with pytest.raises(fp.CompileError, match="convert-linalg-to-parallel-loops"):
        fp.load_ir(text)


@pytest.mark.parametrize(
    ("element", "table"),
    [
        ("f32", np.float32([-np.inf, np.nan, 1, 1234567, 16777215])),
        ("f16", np.float16([np.inf, 0.5])),
        ("f64", np.full(3, -np.inf)),
        ("i1", np.arange(131) % 3 == 0),
    ],
)
def test_a_table_as_mlir_opt_prints_it_keeps_its_values(element, table):
    bits = table.view(f"u{table.itemsize}").tolist()
    listed = [str(bool(x)).lower() if element == "i1" else hex(x) for x in bits]
    type = f"memref<{len(table)}x{element}>"
    text = f"""memref.global constant @t : {type} = dense<[{", ".join(listed)}]>
    func.func @f(%out: {type}) {{
      %t = memref.get_global @t : {type}
      memref.copy %t, %out : {type} to {type}
      return
    }}"""
    for form in [], ["--mlir-print-op-generic"]:
        kernel = fp.load_ir(run_tool("mlir-opt", *form, given=text.encode()).decode())
        np.testing.assert_array_equal(after(kernel, np.zeros_like(table))[0], table)


def test_a_generic_op_may_yield_its_index():
    kernel = fp.load_ir("""func.func @f(%o: memref<4xindex>) {
      linalg.generic {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
          outs(%o : memref<4xindex>) {
      ^bb0(%y: index):
        %i = linalg.index 0 : index
        linalg.yield %i : index
      }
      return
    }""")
    assert after(kernel, np.zeros(4, np.int64))[0].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("flags", ["", "fastmath<contract>", "fastmath<fast>"])
def test_only_flags_let_a_product_be_fused(flags):
    kernel = fp.load_ir(f"""func.func @f(%o: memref<f32>, %a: f32, %b: f32) {{
      %p = arith.mulf %a, %a {flags} : f32
      %s = arith.addf %p, %b {flags} : f32
      memref.store %s, %o[] : memref<f32>
      return
    }}""")
    assert ("fma.rn" in kernel.compile(target="sm_90").asm) == bool(flags)

"""Every op of the kernel dialect prints, parses back, verifies and keeps its location."""

import re
from pathlib import Path

import numpy as np
import pytest
from support import assert_round_trips

import fencepost as fp
from fencepost.dialects import Kernel, parse_module, print_module

TABLE = np.zeros(3, [("tag", "u1"), ("weight", "f8")])


def countdown(n):
    return 0 if n <= 0 else countdown(n - 1) + 1


def first_positive(a):
    fp.block.sync()
    for x in a:
        if x > 0:
            return x
    raise ValueError(f'none of {len(a)} is positive: 100% "sure" ✓')


@fp.kernel
def everything(a, cells, source):
    scratch = fp.shared((4, 8), np.float32)
    for i in range(3):
        last = first_positive(a[i:])
    scratch[1][fp.thread_idx.x] = np.hypot(last, TABLE[0]["weight"])
    while not fp.atomic.compare_exchange(cells, 0, 0, 1).succeeded:
        print(fp.atomic.load(cells, 1))
    fp.atomic.store(cells, 0, countdown(len(a)))
    fp.atomic.add(a, 0, 1e17, order="relaxed")
    fp.atomic.update(fp.shared(3, np.int8), 2, abs)
    fp.store_vector(a, 0, fp.load_vector(a, 4, 2))
    fp.copy_async(fp.dynamic_shared(np.float32), fp.warp.lane, a, fp.warp.active())
    fp.commit_copies()
    fp.wait_copies()
    fp.warp.sync()
    fp.grid.sync()
    cells[fp.block.count(last)] = fp.warp.shuffle(fp.warp.match_any(last), 3)
    a[1] = fp.warp.scan(max, fp.warp.reduce(min, last), init=0)
    halves = fp.shared((16, 16), np.float16)
    a[0] = fp.warp.mma(halves, halves[:, :8])[0]
    a[3] = fp.grad(fp.custom_vjp(np.sin, lambda x, result, seed: seed))(a[3])
    a[2] = np.arange(40)[cells[0]]
    a[: cells[0]] += source[: cells[0]]
    if len(a) > 5:
        return
    else:  # noqa: RET505
        return


@pytest.fixture(scope="module")
def stages():
    arguments = np.zeros(8, np.float32), np.zeros(2, np.int32), np.zeros(8, np.float32)
    return [s for t in ("sm_90", "cpu") for s in everything.compile(*arguments, target=t).stages]


@pytest.fixture(scope="module")
def stages_over_a_shape():
    kernel = fp.kernel(lambda x: print(fp.index(), x * x + 1))
    return kernel.over((2, 3, 5)).compile_launch(0.5, target="sm_90").stages


def test_every_stage_round_trips(stages, stages_over_a_shape):
    for ir in {stage.ir for stage in (*stages, *stages_over_a_shape)}:
        assert_round_trips(ir)


def test_the_sample_has_every_op(stages, stages_over_a_shape):
    stages = [*stages, *stages_over_a_shape]
    seen = {name for stage in stages for name in re.findall(r"kernel\.[\w.]+", stage.ir)}
    tested_below = {"kernel.asm", "kernel.extern_call", "kernel.trace"}
    tested_below.add("kernel.atomic.add_vector")  # in tests/filecheck/aggregate-atomics.mlir
    # These are in tests/filecheck/expand-tiles.mlir and pipeline-tiles.mlir.
    tested_below |= {f"kernel.{x}" for x in ("pack", "async_fence", "phase_barrier", "copy_box")}
    tested_below |= {
        f"kernel.matrix.{x}" for x in ("load", "multiply", "multiply_in_group", "wait")
    }
    assert {op.name for op in Kernel.operations} - seen == tested_below


def test_every_op_keeps_its_source_line(stages):
    lines = dict(enumerate(Path(__file__).read_text(encoding="utf-8").splitlines(), 1))
    for stage in {stage.ir: stage for stage in stages}.values():
        if stage.name != "lower-to-llvm":
            kernel = next(iter(parse_module(stage.ir).ops))
            written = [op for op in kernel.walk() if op.name != "kernel.yield" or op.operands]
            assert all("test_dialect.py" in str(op.location) for op in written)
    before_lowering = next(stage.ir for stage in stages if stage.name == "merge-accesses")
    for op, source in [("atomic.fence", "fp.atomic"), ("barrier", "sync()"), ("spin", "while")]:
        found = re.findall(rf'kernel\.{op} .*?"test_dialect\.py":(\d+)', before_lowering)
        assert found
        assert all(source in lines[int(line)] for line in found)


def function(body):
    arrays = "%a: !kernel.array<int32[::1]>, %r: !kernel.array<const float32[:, :]>"
    code = f"kernel.func entry @f({arrays}, %i: i64, %c: i1) {{\n{body}\nkernel.return\n}}"
    parameters = '["a: int32[::1]", "r: const float32[:, :]", "i: int", "c: bool"]'
    header = f'kernel.version = 1, kernel.target = "sm_90", kernel.parameters = {parameters}'
    return f"builtin.module attributes {{{header}}} {{\n{code}\n}}"


@pytest.mark.parametrize(
    "body",
    [
        "%0 = kernel.atomic.update %a[%i] acq_rel block : i32 with %old { kernel.yield %old }",
        '%0, %1 = kernel.asm pure "mov.b64 {%0, %1}, %2;"(%i) : i32, i32',
        '%0 = kernel.extern_call "f"(%a, %i) in ["a.bc", "b.bc"] : f32',
        'kernel.trace "load acquire block 4 shared 2x3 4 tile"(%i, %i)',
        'kernel.asm "prefetch.global.L2 [%0];"(%a)',
    ],
)
def test_ops_that_no_stage_of_the_sample_has_round_trip(body):
    assert_round_trips(print_module(parse_module(function(body))))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("%0 = kernel.load %a[%i] : f32", "the elements are i32"),
        ("%0 = kernel.load %r[%i] : f32", "each axis needs one index"),
        ("%0 = kernel.load %r[%i, %i] : f32\nkernel.store %r[%i, %i], %0", "read-only"),
        ("%0 = kernel.extent %a axis 1 : i64", "no such axis"),
        ("%0 = kernel.alloc : !kernel.array<int32[4]>", "shared or local"),
        ("%0 = kernel.field %a offset 1 : !kernel.array<int32[:]>", "outside the element"),
        ("%0 = kernel.field %r offset 0 : !kernel.array<int32[:, :]>", "read-only"),
        ("kernel.if %c { kernel.break }", "nothing around it"),
        ("kernel.loop { kernel.break %i }", "values differ"),
        ('kernel.block "a" { kernel.leave "b" }', "nothing around it"),
        ("kernel.if %c { kernel.return %i }", "result types"),
        ('kernel.print ["{float32}"](%i)', "the holes take (f32)"),
        ('kernel.print ["{0.__class__}"](%i)', "bad template"),
        ('kernel.asm "mov %1, 0;"(%i)', "there is no %1"),
        ("kernel.call @g()", "no function `g`"),
        ("kernel.call @f(%a, %r, %i, %c)", "cannot be called"),
        ('%0 = kernel.argument "i" : f32', "has no `i` of type f32"),
        ("%0 = arith.addi %1, %i : i64\n%1 = arith.addi %i, %i : i64", "not defined before it"),
        ("%0 = arith.addi %nothing, %i : i64", "%nothing is not defined"),
        ("kernel.if %c { kernel.barrier }", "does not end in a terminator"),
        ("kernel.lod %a[%i]", "did you mean `kernel.load`"),
        (
            "%0 = kernel.atomic.update %a[%i] relaxed block : i32 with %old {"
            " kernel.if %c { kernel.return } kernel.yield %old }",
            "cannot leave",
        ),
        ("kernel.atomic.fence strong device", "Expected `relaxed`"),
        ("%0 = kernel.load %a[%j] : i32", "%j is not defined"),
        ("%0 = kernel.alloc : !kernel.array<shared int33[4]>", "did you mean `int32`"),
    ],
)
def test_malformed_ops_are_rejected(body, message):
    with pytest.raises(fp.CompileError) as error:
        parse_module(function(body))
    (diagnostic,) = error.value.diagnostics
    assert message in diagnostic.message
    assert 3 <= diagnostic.span.line <= 3 + body.count("\n")

"""What a pass of a user's can call, and xDSL's own passes on our loops."""

import dataclasses

import numpy as np
import pytest
from support import agrees
from xdsl.dialects import arith
from xdsl.passes import ModulePass

import fencepost as fp
from fencepost import dialects as fd
from fencepost.passes import add_argument, inline_call, set_parameter_type, unroll_loop

pytestmark = pytest.mark.usefixtures("device")


def with_pass(edit, after="validate"):
    @dataclasses.dataclass(frozen=True)
    class Edit(ModulePass):
        name = "edit"

        def apply(self, ctx, module):
            edit(module)

    return fp.Pipeline.default().insert_after(after, Edit())


def ops_of(module, cls):
    return [op for op in module.walk() if isinstance(op, cls)]


def copy(a, b):
    b[fp.thread_idx.x] = a[fp.thread_idx.x]


def launched(function, pipeline, *arguments, threads=4, **keywords):
    given = [fp.asarray(x.copy()) if isinstance(x, np.ndarray) else x for x in arguments]
    fp.kernel(function, pipeline=pipeline)[1, threads](*given, **keywords)
    return [x.numpy().tolist() for x in given if isinstance(x, fp.Array)]


def clamp(x, low, high):
    return min(max(x, low), high)


def clamped_sum(x, array, limit):
    assert x == x, "a NaN is stored"
    return clamp(fp.block.reduce(np.add, x), -limit, limit) + len(array)


def test_a_pass_calls_a_python_helper():
    def edit(module):
        for op in ops_of(module, fd.StoreOp):
            op.set_operand("value", fd.Builder.before(op).call(clamped_sum, op.value, op.array, 9))

    pipeline, a = with_pass(edit), np.float32([1, 2, 3, 0])
    assert launched(copy, pipeline, a, a)[1] == [10] * 4
    assert launched(copy, pipeline, -9 * a, a)[1] == [-5] * 4
    with pytest.raises(AssertionError, match="a NaN is stored") as error:
        launched(copy, pipeline, a * np.nan, a)
    assert error.traceback[-1].name == "clamped_sum"


def test_an_error_in_the_helper_points_at_its_line():
    pipeline = with_pass(lambda m: fd.Builder.before(ops_of(m, fd.StoreOp)[0]).call(lambda: [].x))
    with pytest.raises(fp.CompileError, match=r"lambda: \[\]\.x"):
        launched(copy, pipeline, np.zeros(4), np.zeros(4))


ENTRY = np.dtype([("index", np.int32), ("value", np.float64)], align=True)


def note(log, index, value):
    log[index]["index"], log[index]["value"] = index, value


def test_an_added_argument_may_hold_records():
    def edit(module):
        log = add_argument(module, "log", np.zeros(1, ENTRY))
        for op in ops_of(module, fd.StoreOp):
            fd.Builder.after(op).call(note, log, op.indices[0], op.value)

    launched(
        copy, with_pass(edit), np.arange(4.0) / 2, np.zeros(4), log=(log := fp.zeros(4, ENTRY))
    )
    assert log.numpy().tolist() == [(0, 0), (1, 0.5), (2, 1), (3, 1.5)]


def test_a_pass_builds_loops_and_branches_with_results():
    def edit(module):
        """Stores the sum of the odd numbers below each value instead."""
        (op,) = ops_of(module, fd.StoreOp)
        ir = fd.Builder.before(op)
        with ir.loop(0, op.value, carry=[ir.constant(0)]) as loop:
            (total,), odd = loop.carried, ir.apply(arith.AndIOp, loop.index, ir.constant(1))
            loop.carried = ir.choose(
                ir.compare("eq", odd, 1),
                lambda: [ir.apply(arith.AddiOp, total, loop.index)],
                lambda: [total],
            )
        op.set_operand("value", loop.results[0])

    a = np.array([0, 2, 6, 11])
    assert launched(copy, with_pass(edit), a, a)[1] == [0, 1, 9, 25]


def first_above(a, limit):
    total = 0
    for i in range(12):
        if a[i] < 0:
            continue
        if a[i] > limit:
            break
        total += a[i]
    return total


@pytest.mark.parametrize("limit", [7, 99])
def test_a_pass_forces_inlining_and_unrolling(limit):
    def edit(module):
        for call in ops_of(module, fd.CallOp):
            inline_call(call)
        for loop in ops_of(module, fd.ForOp):
            unroll_loop(loop)
        assert not ops_of(module, fd.CallOp | fd.ForOp)

    def store(a, out):
        out[0] = first_above(a, limit)

    a = np.arange(12) * np.resize([1, 1, -1], 12)
    assert launched(store, with_pass(edit), a, a[:1], threads=1)[1] == [first_above(a, limit)]


@pytest.mark.compiles_once
def test_a_parameter_changes_its_type():
    def scale(a, factor):
        a[fp.thread_idx.x] *= factor

    narrow = with_pass(lambda module: set_parameter_type(module, "factor", np.float32), "inline")
    assert launched(scale, narrow, np.ones(4), 0.1) == [[float(np.float32(0.1))] * 4]
    halves = with_pass(lambda module: set_parameter_type(module, "a", "float16[::1]"), "inline")
    c, a = fp.kernel(scale, pipeline=halves).compile(fp.zeros(4), 0.1), fp.full(4, 3, np.float16)
    c[1, 4](a, 0.1)
    assert (a.numpy() == np.float16(3 * 0.1)).all()
    with pytest.raises(fp.LaunchError, match="float16"):
        launched(scale, halves, np.ones(4), 0.1)


def test_whole_arrays_take_a_pipeline(each_path):
    def add_instead(module):
        for op in ops_of(module, arith.MulfOp):
            op.results[0].replace_all_uses_with(
                fd.Builder.before(op).apply(arith.AddfOp, *op.operands)
            )

    pipeline, a = with_pass(add_instead), fp.asarray([2.0, 3.0, 5.0])
    for _ in range(3):
        for chosen, (squares, totals) in (
            (pipeline, ([4, 6, 10], [2, 5, 10])),
            (None, ([4, 9, 25], [2, 6, 30])),
        ):
            assert fp.map(lambda x: x * x, a, pipeline=chosen).numpy().tolist() == squares
            assert fp.scan(np.multiply, a, pipeline=chosen).numpy().tolist() == totals
            assert fp.reduce(np.multiply, a, pipeline=chosen).item() == totals[-1]


def nests(a, n):
    for i in range(n):
        a[i + 2] += (n ^ 5) + (n * n if a[0] > 0 else n - 1)
    for _ in range(3):
        for _ in range(4):
            a[1] = a[1] * 3 % 1000


def depths_of(ir, name):
    return [len(line) - len(line.lstrip()) for line in ir.splitlines() if f"= {name} " in line]


@pytest.mark.parametrize(
    ("name", "has_worked"),
    [
        (
            "licm",
            lambda old, new: depths_of(new, "arith.xori") < depths_of(old, "arith.xori"),
        ),
        ("scf-for-loop-unroll", lambda old, new: new.count("kernel.for") == 1),
        ("scf-for-loop-flatten", lambda old, new: new.count("kernel.for") == 2),
        ("scf-for-loop-range-folding", lambda old, new: "kernel.index %i " in new),
        (
            "control-flow-hoist",
            lambda old, new: depths_of(new, "arith.subi") < depths_of(old, "arith.subi"),
        ),
    ],
)
@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # xDSL uses its own old names
def test_stock_passes_work_on_our_loops(name, has_worked):
    pipeline, a = fp.Pipeline.default().insert_after("simplify", name), np.arange(1, 10)
    agrees(nests, a, 6, pipeline=pipeline)
    c = fp.kernel(nests, pipeline=pipeline).compile(a, 6)
    old, new = c.stage("simplify").ir, c.stage(name).ir
    assert has_worked(old, new)
    assert "scf." not in new


def test_a_stock_pass_that_cannot_apply_says_so():
    pipeline = (
        fp.Pipeline.default().insert_after("validate", "licm").insert_after("licm", "lower-affine")
    )
    with pytest.warns(RuntimeWarning) as found:
        fp.kernel(lambda a: print(first_above(a, 3)), pipeline=pipeline).compile(np.arange(12))
    first, second = (str(each.message) for each in found)
    assert "`licm` cannot apply to this loop, since it has a `break` or a `continue`" in first
    assert "`lower-affine` works on ops of MLIR's own dialects" in second
    assert found[0].lineno == first_above.__code__.co_firstlineno + 2

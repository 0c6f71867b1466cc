"""Shuffles, reductions and scans are single typed ops until `expand-collectives` runs."""

import itertools
import operator
from dataclasses import dataclass

import numpy as np
import pytest
from support import assert_round_trips, printed_by, refused
from xdsl.dialects import arith
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

import fencepost as fp
from fencepost.dialects import (
    Builder,
    CollectiveOp,
    CollectiveReduceOp,
    CollectiveScanOp,
    parse_module,
)

X = np.arange(1, 65, dtype=np.float32)


@fp.kernel
def total(x, out):
    out[fp.thread_idx.x] = fp.block.reduce(operator.add, x[fp.thread_idx.x])


def collectives_in(stage):
    return [op for op in parse_module(stage.ir).walk() if isinstance(op, CollectiveOp)]


def test_a_reduction_is_one_op_whose_body_is_the_function():
    compiled = total.compile(X, X, target="sm_90")
    for name in ("capture", "inline"):
        (op,) = collectives_in(compiled.stage(name))
        assert (op.name, op.group) == ("kernel.collective.reduce", "block")
        assert [each.name for each in op.body.ops] == ["arith.addf", "kernel.yield"]
        assert "bitcast" not in compiled.stage(name).ir
    assert collectives_in(compiled.stage("expand-collectives")) == []


def test_a_tuple_keeps_its_types_and_the_text_parses_back():
    @fp.kernel
    def kernel(x, mask):
        def later(a, b):
            return a[0] * x[0] + b[0], b[1]

        pair = fp.warp.shuffle_up((x[1], np.complex64(x[2])), 1, mask=mask)
        x[3], _ = fp.warp.scan(later, pair, init=(0, 0), exclusive=True, mask=mask)

    stage = kernel.compile(X, 1, target="sm_90").stage("capture")
    assert_round_trips(stage.ir)
    for op in collectives_in(stage):
        assert [*map(str, op.result_types)] == ["f32", "complex<f32>"] and op.mask


@dataclass(frozen=True)
class SumsToRunningMaxima(ModulePass):
    name = "sums-to-running-maxima"

    def apply(self, ctx, module):
        for op in [op for op in module.walk() if isinstance(op, CollectiveReduceOp)]:
            body = op.body.detach_block(0)
            Rewriter.replace_op(body.first_op, arith.MaximumfOp(*body.args))
            ir = Builder.before(op)
            scan = ir.add(CollectiveScanOp(op.group, op.values, body))
            scan.set_operand("initial", [Builder.before(scan).constant(10.0, op.values[0].type)])
            Rewriter.replace_op(op, [], scan.results)


@pytest.mark.parametrize("after", ["inline", "limit-recursion"])
def test_a_pass_can_rewrite_a_reduction(after, device):
    pipeline, out = fp.Pipeline.default().insert_after(after, SumsToRunningMaxima()), fp.zeros(64)
    total.options(pipeline=pipeline)[1, 64](fp.asarray(X), out)
    assert out.numpy().tolist() == np.maximum(X, 10).tolist()


def test_the_body_is_captured_for_the_type_that_holds_its_results(device):
    @fp.kernel
    def kernel():
        count = fp.warp.reduce(operator.add, fp.warp.lane < 20)
        halves = fp.warp.reduce(lambda a, b: (a + b) / 2, 3)
        if fp.warp.lane == 0:
            print(count, halves)

    assert printed_by(kernel[1, 32]) == "20 3.0\n"
    ops = collectives_in(kernel.compile().stage("capture"))
    assert [str(op.result_types[0]) for op in ops] == ["i64", "f64"]


def test_a_function_that_has_no_one_type_for_its_values_still_works(device):
    @fp.kernel
    def kernel(x):
        latest = fp.warp.scan(lambda a, b: b, x[fp.warp.lane], init="unused")
        is_any = fp.warp.scan(lambda a, b: bool(a or b), fp.warp.lane, init=False)
        if fp.warp.lane == 5:
            print(latest, is_any)

    assert printed_by(lambda: kernel[1, 32](fp.asarray(X))) == "6.0 True\n"


def test_an_exception_in_the_function_has_the_users_frames(device):
    def add(a, b):
        assert a + b < 100
        return a + b

    @fp.kernel
    def kernel(x):
        x[0] = fp.block.reduce(add, x[fp.thread_idx.x])

    with pytest.raises(AssertionError) as error:
        kernel[1, 64](fp.asarray(X))
        fp.synchronize()
    assert [entry.name for entry in error.traceback][-2:] == ["kernel", "add"]


@pytest.mark.parametrize("collective", [fp.block.reduce, fp.block.scan], ids=["reduce", "scan"])
def test_the_other_threads_end_safely_when_the_function_raises_in_some(device, collective):
    @fp.kernel
    def kernel(x, limit):
        def add(a, b):
            assert a + b < limit
            return a + b

        x[0] = collective(add, x[fp.thread_idx.x])

    for threads, limit in itertools.product((23, 32, 55, 64), (10, 30, 45, 100, 270)):
        with pytest.raises(AssertionError):
            kernel[1, threads](fp.asarray(X), np.float32(limit))
            fp.synchronize()


def test_each_copy_of_the_body_may_make_arrays_and_leave_blocks(device):
    def gcd(a, b):
        pair = fp.local(2, np.int64)
        pair[0], pair[1] = a, b
        while True:
            if pair[1] == 0:
                return pair[0]
            pair[0], pair[1] = pair[1], pair[0] % pair[1]

    @fp.kernel
    def kernel(x):
        x[fp.thread_idx.x] = fp.block.scan(gcd, x[fp.thread_idx.x])

    numbers = np.array([2**40 * 3**9 // 2 ** (i // 2) for i in range(70)])
    kernel[1, 70](x := fp.asarray(numbers))
    assert x.numpy().tolist() == list(itertools.accumulate(numbers, np.gcd))


def test_the_function_may_hold_a_collective_of_its_own(device):
    @fp.kernel
    def kernel(x):
        lane = fp.warp.lane
        x[lane] = fp.warp.reduce(lambda a, b: fp.warp.shuffle(a, lane) + b, x[lane])

    kernel[1, 32](x := fp.asarray(X[:32].copy()))
    assert x.numpy().tolist() == [X[:32].sum()] * 32


def test_captured_ir_of_a_blocks_reduction_compiles_for_wider_warps():
    compiled = total.compile(X, X, target="sm_90")
    assert (
        "wavefront_size: 64" in fp.load_ir(compiled.stage("inline").ir).compile(target="gfx90a").asm
    )
    with pytest.raises(fp.CompileError, match="captured for warps of 32 lanes"):
        fp.load_ir(compiled.stage("expand-collectives").ir).compile(target="gfx90a")


def test_the_shared_memory_of_an_expansion_counts_towards_the_limit():
    def kernel(x):
        full = fp.shared(12 * 1024, np.float32)
        full[0] = fp.block.reduce(operator.add, x[0])

    assert "49,296 bytes" in refused(kernel, X, code="E0405").message


def test_too_many_collectives_are_refused_before_any_is_expanded():
    def kernel(x):
        for _ in fp.static_range(2000):
            x[0] = fp.block.reduce(operator.add, x[0])

    assert "expanding the collectives" in refused(kernel, X, code="E0105").message


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("reduce block(%3)", "reduce block(%3) among %0", "only a warp has a mask"),
        ("reduce block(%3)", "reduce block(%x)", "the values must be numbers"),
        ("reduce block(%3)", "scan block exclusive(%3)", "the initial values must have"),
        ("reduce block(%3)", "reduce grid(%3)", "warp"),
        ("(%earlier), (%later)", "(%earlier), ()", "one name for each result"),
        ("kernel.yield %5", "kernel.return", "must end in `kernel.yield`"),
    ],
)
def test_malformed_text_is_refused(old, new, message):
    text = total.compile(X, X, target="sm_90").stage("capture").ir
    assert old in text
    with pytest.raises(fp.CompileError, match=message):
        fp.load_ir(text.replace(old, new))

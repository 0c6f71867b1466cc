"""Builtins that users add."""

from typing import TypeVar

import numpy as np
import pytest
from support import assemble, on_device, refused, same_as_python
from xdsl.dialects import arith, math
from xdsl.dialects.builtin import IntegerType, f16, i1, i32, i64
from xdsl.irdl import irdl_op_definition, traits_def
from xdsl.traits import Pure

import fencepost as fp
from fencepost import dialects as fd

pytestmark = pytest.mark.compiles_once

T = TypeVar("T")


@irdl_op_definition
class WideMultiplyOp(fd.BuiltinOp):
    name = "sample.wide_multiply"
    traits = traits_def(Pure())

    def lower(self, ir):
        product = ir.apply(arith.MuliOp, *(ir.resize(word, i64) for word in self.arguments))
        if fd.target_of(self).assembly == "ptx":
            return ir.add(
                fd.AsmOp("mov.b64 {%0, %1}, %2;", [product], [i32, i32], pure=True)
            ).results
        high = ir.apply(arith.ShRUIOp, product, ir.constant(32))
        return ir.resize(product, i32), ir.resize(high, i32)


@fd.emits(WideMultiplyOp)
def wide_multiply(a: np.uint32, b: np.uint32 = 3) -> tuple[np.uint32, np.uint32]:
    return tuple(map(np.uint32, reversed(divmod(int(a) * int(b), 2**32))))


@irdl_op_definition
class ExtremeOp(fd.BuiltinOp):
    name = "sample.extreme"

    def lower(self, ir):
        is_float = not isinstance(self.outputs[0].type, IntegerType)
        kinds = {
            "least": (arith.MinSIOp, arith.MinimumfOp),
            "most": (arith.MaxSIOp, arith.MaximumfOp),
        }
        return ir.apply(kinds[self.attributes["which"].data][is_float], *self.arguments)


@fd.emits(ExtremeOp)
def extreme(a: T, b: T, *, which: fp.Const[str]) -> T:
    return {"least": np.minimum, "most": np.maximum}[which](a, b)


@irdl_op_definition
class BumpOp(fd.BuiltinOp):
    name = "sample.bump"

    def lower(self, ir):
        array, index = self.arguments
        one = ir.constant(1, IntegerType(fd.array_type(array).element.bits))
        ir.add(fd.AtomicRmwOp("add", array, [ir.index(array, index)], one, "seq_cst", "device"))
        ir.add(fd.BarrierOp())


@fd.emits(BumpOp)
def bump(array, index: int) -> None:
    array[index] += 1


def test_types_come_from_the_annotations(device):
    same_as_python(lambda x: wide_multiply(x, 4_000_000_000), np.uint32(0xDEADBEEF))
    same_as_python(lambda x: wide_multiply(a=x), 0xDEADBEEF)
    same_as_python(lambda x: extreme(x, 2, which="most"), np.float32(0.5))
    same_as_python(lambda x, y: extreme(x, y, which="least"), np.int8(-3), np.int32(4))
    with pytest.raises(OverflowError):
        on_device(wide_multiply, -1)


def test_a_lowering_may_use_atomics_and_barriers_in_a_helper(device):
    def count(counts):
        bump(counts, -1)

    @fp.kernel
    def kernel(counts, seen):
        count(counts)
        seen[fp.thread_idx.x] = counts[-1]

    counts, seen = fp.zeros(3, np.uint8), fp.zeros(64, np.uint8)
    kernel[1, 64](counts, seen)
    assert (counts.numpy().tolist(), set(seen.numpy().tolist())) == ([0, 0, 64], {64})


def test_saved_ir_holds_the_op(device):
    @fp.kernel
    def kernel(words):
        words[0], words[1] = wide_multiply(words[0], words[1])

    words = fp.asarray([2**31, 6], np.uint32)
    text = kernel.compile(words).stage("capture").ir
    assert "sample.wide_multiply(" in text
    fp.load_ir(text)[1, 1](words)
    assert words.numpy().tolist() == [0, 3]
    assemble(fp.load_ir(text).compile(target="sm_50").asm)


def defined(lower):
    op = irdl_op_definition(
        type("TrialOp", (fd.BuiltinOp,), {"name": "sample.trial", "lower": lower})
    )

    @fd.emits(op)
    def trial(x: np.int32) -> np.int32: ...

    return op, trial


def test_an_edit_to_the_lowering_or_the_annotations_takes_effect_at_once(device):
    op, trial = defined(lambda self, ir: ir.apply(math.CtPopOp, *self.arguments))
    assert on_device(trial, 7) == "np.int32(3)"
    op.lower = lambda self, ir: ir.apply(math.CountLeadingZerosOp, *self.arguments)
    assert on_device(trial, 7) == "np.int32(29)"
    trial.__annotations__ = {"x": np.uint16, "return": np.uint16}
    assert on_device(trial, 7) == "np.uint16(13)"


@pytest.mark.parametrize(
    ("lower", "said"),
    [
        (lambda self, ir: ir.constant(1), r"must return values of the types \(i32\), not \(i64\)"),
        (lambda self, ir: None, r"\(i32\), not \(\)"),
        (lambda self, ir: 1 / 0, "ZeroDivisionError"),
        (lambda self, ir: ir.apply(type(self), *self.arguments), "still there after 16"),
        (lambda self, ir: ir.apply(arith.AddiOp, ir.constant(1), *self.arguments), "bad IR"),
    ],
)
def test_a_faulty_lowering(lower, said, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with pytest.raises(fp.CompileError, match=f"the pass `lower-builtins` .*{said}"):
        on_device(defined(lower)[1], 1)


def test_bad_calls():
    refused(lambda a: extreme(a[0], 1, which=a[0]), np.zeros(1), code="E0205")
    refused(lambda a: wide_multiply(a, 1), np.zeros(1), code="E0303")
    refused(lambda a: wide_multiply(), np.zeros(1), code="E0302")


def test_bad_definitions():
    with pytest.raises(ValueError, match="a word of your own"):
        type("Op", (fd.BuiltinOp,), {"name": "kernel.mine"})
    with pytest.raises(TypeError, match="@irdl_op_definition"):
        fd.emits(type("Op", (fd.BuiltinOp,), {"name": "sample.undecorated"}))
    with pytest.raises(TypeError, match="annotated"):
        fd.emits(BumpOp)(lambda x: x)


def test_assembly_takes_every_kind_of_register(gpu):
    def lower(self, ir):
        code = (
            "{ .reg .pred $p; not.pred $p, %3; selp.b16 %0, 0x3C00, %2, $p; mov.u32 %1, %%tid.x; }"
        )
        given = [ir.constant(2.5, f16), ir.constant(1, i1)]
        half, thread = ir.add(fd.AsmOp(code, given, [f16, i32])).results
        return ir.apply(arith.AddiOp, ir.apply(arith.FPToSIOp, half, to=i32), thread)

    assert on_device(defined(lower)[1], 0) == "np.int32(2)"


def test_bad_assembly_is_an_error():
    trial = defined(lambda self, ir: ir.value(fd.AsmOp("nonsense %0;", [], [i32])))[1]
    kernel = fp.kernel(lambda a: a.fill(trial(1)))
    assert "nonsense" in str(refused(kernel, np.zeros(1), code="E0504"))
    assert "no inline assembly" in refused(kernel, np.zeros(1), code="E0503", target="cpu").message

"""What the patterns of `legalize-atomics` share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import i1
from xdsl.ir import Block, SSAValue
from xdsl.pattern_rewriter import RewritePattern

from ...core.targets.atomic_support import AtomicSupport
from ...core.types.value_types import ScalarType, sized
from ...dialects.attributes import array_type, ir_type, scalar_element
from ...dialects.builder import Builder
from ...dialects.ops.arrays import FieldOp, field_type
from ...dialects.ops.control import BreakOp, ContinueOp, IfOp, LoopOp, YieldOp


@dataclass
class AtomicPattern(RewritePattern):
    """A pattern that a target's table of abilities drives."""

    support: AtomicSupport


def bits_type(element: ScalarType) -> ScalarType:
    """The type that carries an element's bits unchanged. No integer is as wide as a complex."""
    return element if element.kind == "c" else sized("u", element.size)


def bits_view(ir: Builder, array: SSAValue) -> SSAValue:
    element = scalar_element(array)
    if bits_type(element) is element:
        return array
    return ir.value(FieldOp(array, 0, field_type(array_type(array), bits_type(element))))


def to_bits(ir: Builder, value: SSAValue, element: ScalarType) -> SSAValue:
    to = ir_type(bits_type(element))
    return ir.resize(value, to) if value.type == i1 else ir.bitcast(value, to)


def from_bits(ir: Builder, bits: SSAValue, element: ScalarType) -> SSAValue:
    return ir.compare("ne", bits, 0) if element.kind == "b" else ir.bitcast(bits, ir_type(element))


Attempt = Callable[[SSAValue], tuple[SSAValue, SSAValue, Sequence[SSAValue]]]
"""From a guess at the memory's bits: whether it is over, the next guess, and the results."""


def retry(ir: Builder, guess: SSAValue, attempt: Attempt) -> Sequence[SSAValue]:
    """Repeats `attempt` until it is over."""
    with ir.inside(Block(arg_types=[guess.type])) as body:
        is_over, following, results = attempt(body.args[0])
        with ir.inside(Block()) as over:
            ir.add(BreakOp(results))
        with ir.inside(Block()) as again:
            ir.add(YieldOp())
        ir.add(IfOp(is_over, over, again))
        ir.add(ContinueOp([following]))
    return ir.add(LoopOp([guess], body, [result.type for result in results], retry=True)).results

"""The base class and the helpers of the patterns of `legalize-atomics`."""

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
    """A rewrite pattern that consults the table of the target's native atomics."""

    support: AtomicSupport


def bits_type(element: ScalarType) -> ScalarType:
    """Returns the unsigned type that holds an element's bits. A complex type is kept as it is."""
    return element if element.kind == "c" else sized("u", element.size)


def bits_view(ir: Builder, array: SSAValue) -> SSAValue:
    """Returns a view of `array` whose elements have the `bits_type` of its own."""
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
"""Takes a guess at the bits in memory. Builds whether it is done, the next guess, and results."""


def retry(ir: Builder, guess: SSAValue, attempt: Attempt) -> Sequence[SSAValue]:
    """Builds a loop that repeats `attempt` until it is done, and returns the attempt's results."""
    with ir.inside(Block(arg_types=[guess.type])) as body:
        is_over, following, results = attempt(body.args[0])
        with ir.inside(Block()) as over:
            ir.add(BreakOp(results))
        with ir.inside(Block()) as again:
            ir.add(YieldOp())
        ir.add(IfOp(is_over, over, again))
        ir.add(ContinueOp([following]))
    return ir.add(LoopOp([guess], body, [result.type for result in results], retry=True)).results

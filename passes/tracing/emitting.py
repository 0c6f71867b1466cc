"""Builds the small pieces of IR with which a kernel reports to the race checker's scheduler."""

from collections.abc import Iterator, Sequence

from xdsl.dialects import arith
from xdsl.dialects import complex as complex_dialect
from xdsl.dialects.builtin import ComplexType, IntegerType, i1, i64
from xdsl.ir import Attribute, SSAValue

from ...core.abi.tracing import Kind, Traced
from ...dialects.attributes import KernelArrayType, array_type, bits_of
from ...dialects.builder import Builder
from ...dialects.ops.arrays import ExtentOp, StrideOp
from ...dialects.ops.threads import SpinOp
from ...dialects.ops.tracing import TraceOp
from ...dialects.ops.vectors import AddressOp

_MIXER = 0x2545F4914F6CDD1D
"""An odd number with well-spread bits, from Vigna's xorshift*."""


def emit_event(
    ir: Builder, kind: Kind, first: SSAValue | int = 0, second: SSAValue | int = 0
) -> TraceOp:
    """Inserts a `kernel.trace` of this kind. `Kind` documents the meaning of its two words."""
    words = [ir.constant(word) if isinstance(word, int) else word for word in (first, second)]
    return ir.add(TraceOp(Traced(kind), words))


def is_turn(ir: Builder, interval: int, *, in_wait: bool = False) -> SSAValue:
    """Builds whether to yield here: at most once in `interval` visits, or always if that is 0."""
    return emit_event(ir, Kind.TURN, int(in_wait), interval).results[0]


def take_turns(ir: Builder, interval: int, *, in_wait: bool = False) -> None:
    """Inserts a point at which the thread yields if the scheduler asks it to."""
    with ir.when(is_turn(ir, interval, in_wait=in_wait)):
        ir.add(SpinOp())


def _words(ir: Builder, values: Sequence[SSAValue]) -> Iterator[SSAValue]:
    """Yields all the bits of the values as `i64`s. An array gives its address and its layout."""
    for value in values:
        type: Attribute = value.type
        if isinstance(type, KernelArrayType):
            yield ir.value(AddressOp(value))
            for axis in range(array_type(value).ndim):
                yield from (ir.value(fact(value, axis)) for fact in (ExtentOp, StrideOp))
        elif isinstance(type, ComplexType):
            part: Attribute = type.parameters[0]
            getters = complex_dialect.ReOp, complex_dialect.ImOp
            yield from _words(ir, [ir.apply(get, value, to=part) for get in getters])
        else:
            bits = ir.bitcast(value, IntegerType(bits_of(type)))
            yield ir.resize(bits, i64)
            if bits_of(type) > 64:
                yield ir.resize(ir.apply(arith.ShRUIOp, bits, ir.constant(64, bits.type)), i64)


def low_bits(ir: Builder, value: SSAValue) -> SSAValue:
    """Builds the first 64 bits that a number has in memory, padded with zeros."""
    first, *rest = _words(ir, [value])
    if isinstance(type := value.type, ComplexType) and bits_of(type.parameters[0]) == 32:
        return ir.apply(arith.OrIOp, first, ir.apply(arith.ShLIOp, rest[0], ir.constant(32)))
    return first


def differ(ir: Builder, olds: Sequence[SSAValue], news: Sequence[SSAValue]) -> SSAValue:
    """Builds a condition that is true if any bit of `olds` differs from that of `news`."""
    result = ir.constant(0, i1)
    for old, new in zip(_words(ir, olds), _words(ir, news), strict=True):
        result = ir.apply(arith.OrIOp, result, ir.compare("ne", old, new))
    return result


def hashed(ir: Builder, values: Sequence[SSAValue]) -> SSAValue:
    """Builds a 64-bit hash of the values."""
    result = ir.constant(0)
    for word in _words(ir, values):
        result = ir.apply(arith.MuliOp, ir.apply(arith.XOrIOp, result, word), ir.constant(_MIXER))
        result = ir.apply(arith.XOrIOp, result, ir.apply(arith.ShRUIOp, result, ir.constant(32)))
    return result

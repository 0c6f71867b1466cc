"""Cuts long chains of arithmetic, in which each op uses the result of the one before.

LLVM's scalar evolution rebuilds the whole expression for each link of a chain of integer sums and
products. In a coroutine, LLVM also computes a whole chain again after each suspension. Both take
time that grows at least as the square of the chain's length, unless a value on the way is opaque.
"""

from xdsl.dialects import arith
from xdsl.dialects.builtin import IntegerType, i64
from xdsl.ir import Operation, SSAValue

from ..dialects.attributes import bits_of
from ..dialects.builder import constant_value
from .backend import Backend
from .emitter import Emitter

_LONGEST = 256
"""The length at which a chain is cut."""
_PRODUCT = 16
"""What a product of two variables adds to the length, since it doubles a polynomial's degree."""
_IN_A_COROUTINE = 8
"""What any arithmetic op adds to the length in a coroutine."""
_SUMS = (arith.AddiOp, arith.SubiOp, arith.MuliOp, arith.ShLIOp)


class Chains:
    """Tracks the length of the chain that ends in each value of one function."""

    def __init__(self, backend: Backend, e: Emitter, *, is_coroutine: bool) -> None:
        self._backend, self._e, self._is_coroutine = backend, e, is_coroutine
        self._lengths: dict[SSAValue, int] = {}

    def extend(self, op: Operation, lowered: SSAValue) -> SSAValue:
        """Returns `lowered`, the op's one result, or an opaque copy if its chain is too long."""
        if not (length := self._added_by(op)):
            return lowered
        length += max(self._lengths.get(operand, 0) for operand in op.operands)
        if length <= _LONGEST or bits_of(lowered.type) > 64:
            self._lengths[op.results[0]] = length
            return lowered
        e, bits = self._e, IntegerType(bits_of(lowered.type))
        copy = self._backend.opaque(e, e.resize(e.as_integer(lowered), i64))
        return e.bitcast(e.resize(copy, bits), lowered.type)

    def _added_by(self, op: Operation) -> int:
        if type(op) is arith.MuliOp and all(constant_value(x) is None for x in op.operands):
            return _PRODUCT
        if self._is_coroutine and op.operands and op.dialect_name() == "arith":
            return _IN_A_COROUTINE
        return int(type(op) in _SUMS)

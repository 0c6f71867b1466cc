"""Patterns for elements that are narrower than the target's atomics.

They work on the aligned 32-bit word that contains the element. They write the neighbouring elements
only with the values that those already have, so no concurrent update is lost.
"""

from xdsl.dialects import arith
from xdsl.dialects.builtin import IntegerType, i32
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, op_type_rewrite_pattern

from ...core.targets.memory_model import Ordering, Update
from ...dialects.builder import Builder
from ...dialects.ops.arrays import WordOp
from ...dialects.ops.atomics import AtomicCmpxchgOp, AtomicLoadOp, AtomicOp, AtomicRmwOp
from ..analysis.native_atomics import has_instruction
from .pattern import AtomicPattern, from_bits, retry, to_bits


class Word:
    """Builds the masks and shifts for the word that contains the element of `op`."""

    def __init__(self, ir: Builder, op: AtomicOp) -> None:
        self._ir, self._bits = ir, op.element.bits
        self.array, self._shift = ir.add(WordOp(op.array, op.indices)).results
        self.neighbours = ir.invert(self.placed(ir.constant(-1, IntegerType(self._bits))))
        """The mask of the word's bits that are outside the element."""

    def placed(self, bits: SSAValue) -> SSAValue:
        """Builds a word that has `bits` at the element's position, and zeros elsewhere."""
        return self._ir.apply(arith.ShLIOp, self._ir.resize(bits, i32), self._shift)

    def extract(self, word: SSAValue) -> SSAValue:
        shifted = self._ir.apply(arith.ShRUIOp, word, self._shift)
        return self._ir.resize(shifted, IntegerType(self._bits))

    def insert(self, word: SSAValue, bits: SSAValue) -> SSAValue:
        others = self._ir.apply(arith.AndIOp, word, self.neighbours)
        return self._ir.apply(arith.OrIOp, others, self.placed(bits))


class BitwiseOnWord(AtomicPattern):
    """Rewrites a narrow `and`, `or` or `xor` as one on the whole word, which needs no loop."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: AtomicRmwOp, rewriter: PatternRewriter) -> None:
        is_bitwise = op.kind in (Update.AND, Update.OR, Update.XOR)
        if not is_bitwise or op.element.size >= 4 or has_instruction(op, self.support):
            return
        ir = Builder.before(op, rewriter)
        word = Word(ir, op)
        operand = word.placed(op.value)
        if op.kind is Update.AND:
            operand = ir.apply(arith.OrIOp, operand, word.neighbours)
        old = ir.value(AtomicRmwOp(op.kind, word.array, (), operand, op.order, op.scope))
        rewriter.replace(op, [], [word.extract(old)])


class CompareExchangeOnWord(AtomicPattern):
    """Rewrites a narrow compare-exchange as one on the word, retried if only neighbours differ."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: AtomicCmpxchgOp, rewriter: PatternRewriter) -> None:
        if op.element.size >= 4 or has_instruction(op, self.support):
            return
        ir = Builder.before(op, rewriter)
        word = Word(ir, op)
        expected, desired = (to_bits(ir, x, op.element) for x in (op.expected, op.desired))

        def attempt(seen: SSAValue) -> tuple[SSAValue, SSAValue, list[SSAValue]]:
            values = word.insert(seen, expected), word.insert(seen, desired)
            orders = op.order, op.failure_order, op.scope
            swap = ir.add(AtomicCmpxchgOp(word.array, (), *values, *orders))
            found = word.extract(swap.old)
            is_over = ir.apply(arith.OrIOp, swap.succeeded, ir.compare("ne", found, expected))
            return is_over, swap.old, [found, swap.succeeded]

        first = ir.value(AtomicLoadOp(word.array, (), Ordering.RELAXED, op.scope))
        found, succeeded = retry(ir, first, attempt)
        rewriter.replace(op, [], [from_bits(ir, found, op.element), succeeded])

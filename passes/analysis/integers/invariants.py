"""Guesses bounds on the integers that a loop carries. `Relations` keeps the inductive ones."""

from collections.abc import Iterator
from typing import NamedTuple

from xdsl.dialects import arith
from xdsl.ir import SSAValue

from ....dialects.attributes import bits_of
from ....dialects.ops.arrays import IndexOp
from ....dialects.ops.control import ForOp, LoopOp
from .polynomials import Polynomial
from .prover import Proof
from .values import Integers, is_integer, signed_range

_MOST_INTEGERS = 8
_MOST_RELATED = 3
"""In a loop with up to this many integers, each may be bounded by the others' initial values."""


class Invariant(NamedTuple):
    """A lower bound, if `sign` is 1, or an upper bound on one of the carried values."""

    position: int
    sign: int
    bound: Polynomial
    grows: bool = False
    """Whether the bound rises with the loop's index, as that of a counter does."""

    def limit(self, progress: Polynomial) -> Polynomial:
        """Returns the bound when the index is `progress` beyond its start."""
        return self.bound + progress if self.grows else self.bound

    def goal(self, value: Polynomial, progress: Polynomial) -> Polynomial:
        """Returns a polynomial that is non-negative if `value` satisfies the invariant."""
        return (value - self.limit(progress)) * self.sign


def guess_invariants(known: Integers, loop: ForOp | LoopOp, counts: bool) -> dict[Invariant, Proof]:
    """Returns the guesses that hold on entry, with their proofs. `counts` says the index rises."""
    guesses: dict[Invariant, Proof] = {}
    for guess in dict.fromkeys(_candidates(known, loop, counts)):
        initial = known[loop.initial[guess.position]]
        if (proof := known.prover.find(guess.goal(initial, Polynomial()))) is not None:
            guesses[guess] = proof
    return guesses


def _candidates(known: Integers, loop: ForOp | LoopOp, counts: bool) -> Iterator[Invariant]:
    integers = [(at, x) for at, x in enumerate(loop.initial) if is_integer(x)][:_MOST_INTEGERS]
    for position, initial in integers:
        related = [x for _, x in integers] if len(integers) <= _MOST_RELATED else [initial]
        lower = [Polynomial(0), Polynomial(-1), *(known[x] for x in related)]
        upper = [known[x] for x in related]
        upper += [known[extent] - 1 for extent in _extents_indexed_by(loop, position)]
        if bits_of(initial.type) > 32:
            low, high = signed_range(32)
            lower, upper = [Polynomial(low), *lower], [Polynomial(high), *upper]
        if counts and isinstance(loop, ForOp):
            upper.append(known[loop.stop] - 1)
            yield Invariant(position, -1, known[initial], grows=True)
        yield from (Invariant(position, 1, bound) for bound in lower)
        yield from (Invariant(position, -1, bound) for bound in upper)


def _extents_indexed_by(loop: ForOp | LoopOp, position: int) -> list[SSAValue]:
    """Returns the extents from outside the loop that a carried value is checked against."""
    carried = loop.body.block.args[position + isinstance(loop, ForOp)]
    users = (use.operation for use in carried.uses)
    forms = [carried, *(op.result for op in users if isinstance(op, arith.ExtSIOp | arith.ExtUIOp))]
    checks = (use.operation for form in forms for use in form.uses)
    extents = (op.extent for op in checks if isinstance(op, IndexOp) and op.index in forms)
    return [x for x in dict.fromkeys(extents) if not loop.is_ancestor(x.owner)][:_MOST_RELATED]

"""Proves inequalities between polynomials, from known facts and assumptions about the launch.

A goal is a polynomial that has to be non-negative. The prover eliminates the goal's newest variable
with a fact that bounds it, as in Fourier-Motzkin elimination, and repeats. If only values of the
launch are left, then the host can test what remains of the goal, which becomes an assumption.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

from ..launch import LaunchFacts
from .polynomials import Polynomial

_STEPS = 80
"""The most eliminations for one goal, so that a function takes linear time."""
_DEPTH = 12
_FACTS = 8
"""How many of the latest facts about a variable are kept."""
_FACTS_OF_A_CASE = 12
_LONGEST_NAME = 200
_FIRST_UNIFORM = -(1 << 40)


class Interval(NamedTuple):
    """Inclusive bounds on a value, which is read as signed."""

    low: int
    high: int


class Case(NamedTuple):
    """One of the values that a variable may have, and the facts that hold if it does."""

    value: Polynomial
    facts: Sequence[Polynomial] = ()


class _Fact(NamedTuple):
    """`whole >= 0`, where `factor` is the coefficient of the newest variable in `whole`."""

    whole: Polynomial
    factor: Polynomial
    sign: int
    """That of `factor`, or 0 if it is unknown."""


Proof: TypeAlias = tuple[Polynomial, ...]
"""The polynomials that a proof needs to be non-negative. It is empty if it assumes nothing."""


def sum_of_ranges(polynomial: Polynomial, ranges: Mapping[int, Interval]) -> Interval:
    """Returns bounds on a polynomial, from the bounds of each variable by itself."""
    low = high = polynomial.constant
    for monomial, coefficient in polynomial.terms.items():
        least, most = ranges[monomial[0]]
        for variable in monomial[1:]:
            a, b = ranges[variable]
            corners = least * a, least * b, most * a, most * b
            least, most = min(corners), max(corners)
        if coefficient < 0:
            least, most = most, least
        low, high = low + coefficient * least, high + coefficient * most
    return Interval(low, high)


class Prover:
    """Holds the variables of one module, and the facts that are known at the current op.

    A *uniform* variable has a name, by which the host can evaluate it. Its number is negative, so
    that it is eliminated last.
    """

    def __init__(self, launch: LaunchFacts) -> None:
        self._launch = launch
        self._ranges: dict[int, Interval] = {}
        self._bounds: dict[Hashable, tuple[float, float]] = {}
        """Bounds on the terms of a polynomial, by the key in its `shape`."""
        self._facts: dict[int, tuple[_Fact, ...]] = {}
        self._cases: dict[int, Sequence[Case]] = {}
        self._names: dict[int, str] = {}
        self._named: dict[str, Polynomial] = {}
        self._undo: list[tuple[dict[Any, Any], Hashable, Any]] = []
        self._steps = 0
        self._can_test: Callable[[Polynomial], bool] | None = None
        self.path: list[Polynomial] = []
        """The facts that `learn` was given in the open scopes, in order."""

    # Variables

    def variable(self, low: int, high: int, cases: Sequence[Case] = ()) -> Polynomial:
        """Returns a new variable within these bounds. With `cases`, it equals one of them."""
        if low >= high:  # the bounds cross only in code that never runs
            return Polynomial(low)
        number = len(self._ranges)
        self._ranges[number] = Interval(low, high)
        if cases:
            self._cases[number] = cases
        return Polynomial.variable(number)

    def uniform(self, name: str, low: int, high: int) -> Polynomial:
        """Returns the variable with this name. Its bounds have to hold everywhere."""
        if name not in self._named:
            number = _FIRST_UNIFORM + len(self._names)
            self._ranges[number], self._names[number] = Interval(low, high), name
            self._named[name] = Polynomial.variable(number)
        return self._named[name]

    def spell(self, polynomial: Polynomial) -> str | None:
        """Returns an expression that the host can evaluate, if all the variables are uniform."""
        if polynomial.terms and polynomial.newest >= 0:
            return None
        text = polynomial.spell(self._names.__getitem__)
        return text if len(text) <= _LONGEST_NAME else None

    # Facts

    @contextmanager
    def scope(self) -> Generator[None]:
        """Discards the facts that are learned inside the `with` block when it ends."""
        mark, length = len(self._undo), len(self.path)
        yield
        del self.path[length:]
        while len(self._undo) > mark:
            table, key, before = self._undo.pop()
            if before is None:
                del table[key]
            else:
                table[key] = before

    def remember(self, table: dict[Any, Any], key: Hashable, value: Any) -> None:
        """Sets `table[key]` until the current scope ends."""
        self._undo.append((table, key, table.get(key)))
        table[key] = value

    def learn(self, fact: Polynomial) -> None:
        """Records that `fact >= 0`, until the current scope ends."""
        if not fact.terms:
            return
        whole = self._sum_of_ranges(fact)
        if whole.low >= 0:
            return
        self.path.append(fact)
        self._tighten(fact)
        for (variable, *others), coefficient in fact.terms.items():
            if not others:
                low, high = self._ranges[variable]
                # The other terms are at most what `whole` has from them.
                slack = whole.high // abs(coefficient)
                if slack < high - low and slack >= 0:
                    ends = (high - slack, high) if coefficient > 0 else (low, low + slack)
                    self.remember(self._ranges, variable, Interval(*ends))
        if len(fact.terms) > 1 or len(next(iter(fact.terms))) > 1:
            newest = fact.newest
            self.remember(self._facts, newest, self._with(newest, fact, 0))

    def define(self, variable: Polynomial, fact: Polynomial, sign: int = 0) -> None:
        """Records that `fact >= 0` for a variable that was just made.

        `sign` is that of the variable's coefficient, if the caller knows it.
        """
        if not variable.terms or not fact.terms or fact.newest != (number := variable.newest):
            self.learn(fact)
        elif number < 0:  # another path may compute the same expression, under other conditions
            self.remember(self._facts, number, self._with(number, fact, sign))
        else:
            self._facts[number] = self._with(number, fact, sign)

    def _with(self, variable: int, fact: Polynomial, sign: int) -> tuple[_Fact, ...]:
        factor = fact.split(variable)[0]
        low, high = self._sum_of_ranges(factor)
        new = _Fact(fact, factor, sign or (low > 0) - (high < 0))
        return (new, *self._facts.get(variable, ())[: _FACTS - 1])

    def _tighten(self, fact: Polynomial) -> None:
        key, sign = fact.shape
        low, high = self._bounds.get(key, (float("-inf"), float("inf")))
        ends = (max(low, -fact.constant), high) if sign > 0 else (low, min(high, fact.constant))
        self.remember(self._bounds, key, ends)

    def facts_since(self, mark: int) -> Sequence[Polynomial]:
        """Returns the first facts that were learned after `len(path)` was `mark`."""
        return self.path[mark : mark + _FACTS_OF_A_CASE]

    # Queries

    def _sum_of_ranges(self, polynomial: Polynomial) -> Interval:
        return sum_of_ranges(polynomial, self._ranges)

    def interval(self, polynomial: Polynomial) -> Interval:
        """Returns bounds that need no search, and no new assumption."""
        whole = self._sum_of_ranges(polynomial)
        if not polynomial.terms:
            return whole
        key, sign = polynomial.shape
        if (known := self._bounds.get(key)) is None:
            return whole
        low, high = known if sign > 0 else (-known[1], -known[0])
        constant = polynomial.constant
        return Interval(int(max(whole.low, low + constant)), int(min(whole.high, high + constant)))

    def proves(self, *goals: Polynomial, assuming: bool = True) -> bool:
        """Returns whether every goal is non-negative. If so, it makes the necessary assumptions."""
        proof: Proof = ()
        for goal in goals:
            if (found := self.find(goal, assuming=assuming)) is None:
                return False
            proof += found
        self.accept(proof)
        for goal in goals:
            if goal.terms and self.interval(goal).low < 0:
                self._tighten(goal)
        return True

    def find(self, goal: Polynomial, *, assuming: bool = True) -> Proof | None:
        """Searches for a proof that `goal >= 0`. It holds only once it is given to `accept`."""
        self._steps = _STEPS
        return self._search(goal, _DEPTH, assuming and self._launch.is_known)

    def find_conditions(
        self, goal: Polynomial, can_test: Callable[[Polynomial], bool]
    ) -> Proof | None:
        """Returns polynomials that `can_test` accepts, which prove `goal` if none is negative."""
        self._can_test = can_test
        proof, self._can_test = self.find(goal, assuming=False), None
        return proof and tuple(x for x in proof if self.find(x, assuming=False) is None)

    def accept(self, proof: Proof) -> None:
        """Makes the assumptions of a proof."""
        for condition in proof:
            bounds = self._as_bounds(condition)
            is_assumed = bounds and self._launch.assume_within(*bounds)
            assert is_assumed

    def _as_bounds(self, condition: Polynomial) -> tuple[str, int | None, int | None] | None:
        """Restates `condition >= 0` as a bound on an expression."""
        terms, constant = condition - condition.constant, condition.constant
        if any(coefficient > 0 for coefficient in terms.terms.values()):
            return (text, -constant, None) if (text := self.spell(terms)) else None
        return (text, None, constant) if (text := self.spell(-terms)) else None

    def _search(self, goal: Polynomial, depth: int, assuming: bool) -> Proof | None:
        low, high = self.interval(goal)
        if low >= 0:
            return ()
        self._steps -= 1
        if high < 0 or depth == 0 or self._steps < 0:
            return None
        if self._can_test and self._can_test(goal):
            return (goal,)
        newest = goal.newest
        if newest >= 0:
            return self._eliminate(goal, newest, depth - 1, assuming)
        proof = self._eliminate(goal, newest, min(depth - 1, 3) if assuming else depth - 1, False)
        if proof is not None:
            return proof
        bounds = assuming and self._as_bounds(goal)
        return (goal,) if bounds and self._launch.lies_within(*bounds) else None

    def _eliminate(self, goal: Polynomial, x: int, depth: int, assuming: bool) -> Proof | None:
        """Proves `goal` by way of a goal that has one factor of the variable `x` less."""
        factor, rest = goal.split(x)
        sign, needed = self._sign(factor, depth, assuming)
        for weaker in self._by_facts(goal, x, factor, sign):
            if (proof := self._search(weaker, depth, assuming)) is not None:
                return needed + proof
        if cases := self._cases.get(x):
            proof = ()
            for case in cases:
                with self.scope():
                    for fact in case.facts:
                        self.learn(fact)
                    part = self._search(factor * case.value + rest, depth, assuming)
                if part is None:
                    break
                proof += part
            else:
                return proof
        if sign and (rest.terms or factor.terms):
            proof = self._search(factor * self._ranges[x][sign < 0] + rest, depth, assuming)
            return None if proof is None else needed + proof
        return None

    def _sign(self, factor: Polynomial, depth: int, assuming: bool) -> tuple[int, Proof]:
        """Returns 1 if `factor >= 0`, -1 if `factor <= 0` or else 0, with the proof of that."""
        low, high = self.interval(factor)
        if low >= 0 or high <= 0:
            return (1 if low >= 0 else -1), ()
        for sign in (1, -1):
            if (proof := self._search(factor * sign, depth, assuming)) is not None:
                return sign, proof
        return 0, ()

    def _by_facts(
        self, goal: Polynomial, x: int, factor: Polynomial, sign: int
    ) -> Iterator[Polynomial]:
        """Yields goals that imply `goal`, one for each fact that bounds `x` on the right side."""
        for fact in self._facts.get(x, ()):
            if fact.factor == factor:
                yield goal - fact.whole
            elif sign and fact.sign == sign:
                if (times := factor.divided_by(fact.factor)) is not None:
                    yield goal - fact.whole * times
                else:  # since `goal` is an integer, it is enough that `scale * goal > -scale`
                    scale = fact.factor * sign
                    yield goal * scale - fact.whole * (factor * sign) + scale - 1

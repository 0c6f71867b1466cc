"""Polynomials with integer coefficients, in variables that are numbered."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import TypeAlias

Monomial: TypeAlias = tuple[int, ...]
"""The numbers of the variables in a product, in ascending order."""


class Polynomial:
    """An immutable polynomial. Its operators also take a Python int on the right."""

    __slots__ = ("_shape", "constant", "terms")

    def __init__(self, constant: int = 0, terms: dict[Monomial, int] | None = None) -> None:
        self.constant = constant
        self.terms = terms or {}
        """The coefficient of each product of variables. None of them is zero."""
        self._shape: tuple[Hashable, int] | None = None

    @classmethod
    def variable(cls, number: int) -> Polynomial:
        """Returns the polynomial that is just this variable."""
        return cls(0, {(number,): 1})

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Polynomial)
            and self.constant == other.constant
            and self.terms == other.terms
        )

    def __hash__(self) -> int:
        return hash((self.constant, self.shape))

    def __repr__(self) -> str:
        return self.spell("v{}".format)

    def __add__(self, other: Polynomial | int) -> Polynomial:
        return self._plus(other, 1)

    def __sub__(self, other: Polynomial | int) -> Polynomial:
        return self._plus(other, -1)

    def _plus(self, other: Polynomial | int, factor: int) -> Polynomial:
        if isinstance(other, int) or not other.terms:
            added = other if isinstance(other, int) else other.constant
            result = Polynomial(self.constant + factor * added, self.terms)
            result._shape = self._shape
            return result
        terms = dict(self.terms)
        for monomial, coefficient in other.terms.items():
            if total := terms.get(monomial, 0) + factor * coefficient:
                terms[monomial] = total
            else:
                del terms[monomial]
        return Polynomial(self.constant + factor * other.constant, terms)

    def __neg__(self) -> Polynomial:
        return self * -1

    def __mul__(self, other: Polynomial | int) -> Polynomial:
        if isinstance(other, int) or not other.terms:
            factor = other if isinstance(other, int) else other.constant
            if factor == 1:
                return self
            terms = {m: c * factor for m, c in self.terms.items()} if factor else None
            return Polynomial(self.constant * factor, terms)
        product = self * other.constant
        for right, factor in other.terms.items():
            own = {(): self.constant, **self.terms} if self.constant else self.terms
            product += Polynomial(0, {tuple(sorted(m + right)): c * factor for m, c in own.items()})
        return product

    @property
    def shape(self) -> tuple[Hashable, int]:
        """A key for the terms that ignores their common sign, and that sign.

        The polynomial is `sign * terms + constant`, where equal keys mean equal terms.
        """
        if self._shape is None:
            terms = self.terms
            if not terms or terms[max(terms)] > 0:
                self._shape = frozenset(terms.items()), 1
            else:
                self._shape = frozenset([(m, -c) for m, c in terms.items()]), -1
        return self._shape

    @property
    def newest(self) -> int:
        """The highest number of a variable. The polynomial must not be constant."""
        return max([monomial[-1] for monomial in self.terms])

    @property
    def variables(self) -> set[int]:
        """The numbers of the variables that occur."""
        return {variable for monomial in self.terms for variable in monomial}

    def split(self, variable: int) -> tuple[Polynomial, Polynomial]:
        """Returns `(q, r)`, where `self == q * variable + r` and `r` lacks that variable."""
        constant, factor, rest = 0, dict[Monomial, int](), dict[Monomial, int]()
        for monomial, coefficient in self.terms.items():
            if variable not in monomial:
                rest[monomial] = coefficient
            elif len(monomial) == 1:
                constant = coefficient
            else:
                at = monomial.index(variable)
                factor[monomial[:at] + monomial[at + 1 :]] = coefficient
        return Polynomial(constant, factor), Polynomial(self.constant, rest)

    def divided_by(self, divisor: Polynomial) -> Polynomial | None:
        """Returns the exact quotient, if the divisor equals `self` or is a single term of each."""
        if divisor.terms and self == divisor:
            return Polynomial(1)
        if len(divisor.terms) + bool(divisor.constant) != 1:
            return None
        monomial, factor = next(iter(divisor.terms.items()), ((), divisor.constant))
        quotient = self
        for variable in monomial:
            quotient, rest = quotient.split(variable)
            if rest.terms or rest.constant:
                return None
        if not quotient.is_multiple_of(factor):
            return None
        terms = {m: c // factor for m, c in quotient.terms.items()}
        return Polynomial(quotient.constant // factor, terms)

    def is_multiple_of(self, factor: int) -> bool:
        """Whether `factor` divides every coefficient, and the constant."""
        return not (self.constant % factor or any(c % factor for c in self.terms.values()))

    def spell(self, name_of: Callable[[int], str]) -> str:
        """Returns the polynomial as Python source, with the positive terms first."""
        terms = [(sorted(map(name_of, m)), c) for m, c in self.terms.items()]
        terms.sort(key=lambda term: (term[1] < 0, term[0]))
        text = ""
        for names, coefficient in terms + [([], self.constant)] * bool(self.constant or not terms):
            factors = names if names and abs(coefficient) == 1 else [str(abs(coefficient)), *names]
            text += f" {'-' if coefficient < 0 else '+'} {' * '.join(factors)}"
        return text[3:] if text.startswith(" +") else f"-{text[3:]}"

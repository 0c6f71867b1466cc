"""Orderings, scopes and atomic operations."""

from enum import StrEnum


class Ordering(StrEnum):
    """How an atomic access orders the accesses around it, as in C++."""

    RELAXED = "relaxed"
    ACQUIRE = "acquire"
    RELEASE = "release"
    ACQ_REL = "acq_rel"
    SEQ_CST = "seq_cst"

    @property
    def acquires(self) -> bool:
        """Whether it is at least an acquire."""
        return self in (Ordering.ACQUIRE, Ordering.ACQ_REL, Ordering.SEQ_CST)

    @property
    def releases(self) -> bool:
        """Whether it is at least a release."""
        return self in (Ordering.RELEASE, Ordering.ACQ_REL, Ordering.SEQ_CST)

    @property
    def for_load(self) -> "Ordering":
        """The part of this ordering that a read can carry."""
        if self is Ordering.SEQ_CST:
            return self
        return Ordering.ACQUIRE if self.acquires else Ordering.RELAXED

    def at_least(self, other: "Ordering") -> "Ordering":
        """Returns the weakest ordering that is as strong as both this one and `other`."""
        if Ordering.SEQ_CST in (self, other):
            return Ordering.SEQ_CST
        if self is Ordering.RELAXED or self is other:
            return other
        return self if other is Ordering.RELAXED else Ordering.ACQ_REL


LOAD_ORDERINGS = (Ordering.RELAXED, Ordering.ACQUIRE, Ordering.SEQ_CST)
STORE_ORDERINGS = (Ordering.RELAXED, Ordering.RELEASE, Ordering.SEQ_CST)


class Scope(StrEnum):
    """The threads that an atomic access is atomic and ordered for, from narrow to wide."""

    BLOCK = "block"
    CLUSTER = "cluster"
    DEVICE = "device"
    SYSTEM = "system"

    def or_wider(self) -> list["Scope"]:
        """Returns this scope and those that include it, narrowest first."""
        scopes = list(Scope)
        return scopes[scopes.index(self) :]


class Update(StrEnum):
    """The operation of a read-modify-write. The element type says whether it is signed."""

    ADD = "add"
    SUB = "sub"
    AND = "and"
    OR = "or"
    XOR = "xor"
    NAND = "nand"
    MIN = "min"
    MAX = "max"
    FMIN = "fmin"
    FMAX = "fmax"
    INC = "inc"
    DEC = "dec"
    EXCHANGE = "exchange"

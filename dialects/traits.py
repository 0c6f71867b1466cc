"""The traits with which an op declares its effects. `effects.py` has the queries.

Each trait serves two readers. xDSL's passes see it as a `MemoryEffect`, which can only read, write,
allocate or free, so a trait gives them whichever of those makes them treat the op correctly.
fencepost's passes see the trait itself, which says more.

xDSL's own traits remain valid: `Pure` for no effect, `RecursiveMemoryEffect` for an op that runs
its regions, and `MemoryReadEffect` and `MemoryWriteEffect` for effects on any memory.
"""

from __future__ import annotations

from collections.abc import Set
from dataclasses import dataclass
from typing import Any, ClassVar

from xdsl.ir import Operation, SSAValue
from xdsl.traits import (
    EffectInstance,
    MemoryAllocEffect,
    MemoryEffect,
    MemoryEffectKind,
    MemoryReadEffect,
    MemoryWriteEffect,
    OptionalSymbolOpInterface,
    OpTrait,
    Resource,
)

from ..core.targets.memory_model import Ordering


@dataclass(frozen=True)
class State(Resource):
    """Something other than an array that an op reads or changes, such as the host's output."""

    description: str

    def name(self) -> str:
        return self.description


class Effect(MemoryEffect):
    """The base of fencepost's effect traits."""

    MEANING: ClassVar[str]
    """What an op with the trait does, for the dialect reference. It can name the trait's fields."""

    @property
    def condition(self) -> str:
        """When an op has the effect, in words. It is empty if the op always has it."""
        return ""

    def applies_to(self, op: Operation) -> bool:
        """Returns whether `op` meets the trait's `condition`."""
        return True

    def describe(self) -> str:
        """Returns the effect as a phrase whose subject is the op."""
        return f"{self.MEANING.format_map(vars(self))} {self.condition}".rstrip()


# Arrays


@dataclass(frozen=True)
class ArrayEffect(Effect):
    """An effect on the op's operand or result that is called `array`."""

    KIND: ClassVar[MemoryEffectKind]

    array: str

    @classmethod
    def arrays_of(cls, op: Operation) -> list[SSAValue]:
        """Returns the arrays on which `op` declares this effect."""
        return [getattr(op, trait.array) for trait in op.get_traits_of_type(cls)]

    @classmethod
    def get_effects(cls, op: Operation) -> Set[EffectInstance]:
        return {EffectInstance(cls.KIND, array) for array in cls.arrays_of(op)}


class Reads(ArrayEffect, MemoryReadEffect):
    """The op reads elements of an array."""

    KIND = MemoryEffectKind.READ
    MEANING = "reads `{array}`"


class Writes(ArrayEffect, MemoryWriteEffect):
    """The op writes elements of an array. Other arrays may overlap that one."""

    KIND = MemoryEffectKind.WRITE
    MEANING = "writes `{array}`"


class Allocates(ArrayEffect, MemoryAllocEffect):
    """The op gives a new array each time that it runs."""

    KIND = MemoryEffectKind.ALLOC
    MEANING = "allocates `{array}`"


# Threads. To xDSL each of these effects is a write to any memory, since only a write keeps its
# passes from merging the op, from dropping it, and from merging two loads across it.


class Atomic(MemoryWriteEffect, Effect):
    """Other threads may change the element at any time, so even a load is not merged or dropped."""

    MEANING = "is atomic"


@dataclass(frozen=True)
class OrdersMemory(MemoryWriteEffect, Effect):
    """Writes may become visible to or from other threads here, so no access moves across the op."""

    MEANING = "orders memory between threads"

    unless_relaxed: bool = False
    """Whether the effect depends on the op's `order` and `failure_order`."""

    @property
    def condition(self) -> str:
        return "unless it is relaxed" if self.unless_relaxed else ""

    def applies_to(self, op: Any) -> bool:
        if not self.unless_relaxed:
            return True
        return {op.order, getattr(op, "failure_order", op.order)} != {Ordering.RELAXED}


class Synchronizes(MemoryWriteEffect, Effect):
    """Other threads can tell that this one ran the op: they wait for it, or receive its value."""

    MEANING = "synchronizes with other threads"


class Cooperates(OpTrait):
    """The op may wait for other threads, so its function is inlined into the kernel.

    This trait does not declare effects. An op that has it declares those as well.
    """


# State outside arrays


@dataclass(frozen=True)
class StateEffect(Effect):
    """An effect on the `State` that `state` describes."""

    KIND: ClassVar[MemoryEffectKind]

    state: str

    @classmethod
    def get_effects(cls, op: Operation) -> Set[EffectInstance]:
        states = (State(trait.state) for trait in op.get_traits_of_type(cls))
        return {EffectInstance(cls.KIND, resource=state) for state in states}


class ReadsState(StateEffect):
    """The op reads state that only this thread changes, so it may be merged or dropped."""

    KIND = MemoryEffectKind.READ
    MEANING = "reads {state}"


class WritesState(StateEffect, MemoryWriteEffect):
    """The op changes state that no array holds."""

    KIND = MemoryEffectKind.WRITE
    MEANING = "changes {state}"


class Prints(Effect, MemoryWriteEffect):
    """The op sends text to the host."""

    MEANING = "prints"

    @classmethod
    def get_effects(cls, op: Operation) -> Set[EffectInstance]:
        return {EffectInstance(MemoryEffectKind.WRITE, resource=State("the host's output"))}


# Control flow


@dataclass(frozen=True)
class MayRaise(Effect, OptionalSymbolOpInterface):
    """The op may raise an exception. If this is its only effect, its operands decide whether.

    A check that repeats an earlier one cannot fail, so `cse` should merge the two. That is also how
    the loads behind two bounds checks come to have the same operands. But `dce` must keep a check
    whose result is unused. xDSL has no effect that means both: it merges only ops that at most
    read, and drops any such op that is unused, unless the op can define a symbol. So this trait is
    a read, and also an optional symbol that is never given a name.
    """

    MEANING = "may raise"

    flag: str = ""
    """The flag without which the op cannot raise, if there is one."""

    @property
    def condition(self) -> str:
        return f"if it has `{self.flag}`" if self.flag else ""

    def applies_to(self, op: Operation) -> bool:
        return not self.flag or self.flag in op.properties

    @classmethod
    def get_effects(cls, op: Operation) -> Set[EffectInstance]:
        applies = any(trait.applies_to(op) for trait in op.get_traits_of_type(cls))
        return _RAISING if applies else frozenset()


_RAISING = frozenset([EffectInstance(MemoryEffectKind.READ, resource=State("the launch's status"))])


class ControlEffect(Effect):
    """An effect on which op runs next. To xDSL it is a free, although no memory is released.

    A free is the one kind of effect that keeps an op from being merged or dropped, and still lets
    `cse` merge loads across it. Every terminator has it, and so has every op around one, by way of
    `RecursiveMemoryEffect`. That matters in three ways: `dce` would drop an `if` that holds only a
    `break` or a check, it would drop an endless loop, and `cse` takes two regions for equal even if
    the types of their values differ.
    """

    @classmethod
    def get_effects(cls, op: Operation) -> Set[EffectInstance]:
        return _CONTROL


_CONTROL = frozenset([EffectInstance(MemoryEffectKind.FREE, resource=State("control flow"))])


class LeavesRegion(ControlEffect):
    """The op passes control to an op around it, or out of its function."""

    MEANING = "leaves its region"


class Loops(ControlEffect):
    """The op is a loop, so it may take any amount of time."""

    MEANING = "loops"


class NeverRuns(ControlEffect):
    """Control cannot reach the op."""

    MEANING = "never runs"


class Calls(Effect):
    """The op has the effects of the function that it calls. xDSL takes it to have any effect."""

    MEANING = "has the effects of its callee"

    @classmethod
    def get_effects(cls, op: Operation) -> None:
        return None


class MayTrap(OpTrait):
    """The op is undefined for some operands, so it cannot be speculated even if it is `Pure`."""

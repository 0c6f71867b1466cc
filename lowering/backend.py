"""The interface between lowering and the back end of each family of targets."""

from __future__ import annotations

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum, auto
from typing import Any, ClassVar, NamedTuple, Protocol

from xdsl.dialects import llvm
from xdsl.dialects.builtin import ArrayAttr, StringAttr, i8, i32, i64
from xdsl.ir import Attribute, Operation, SSAValue

from ..core.abi.layout import Layout
from ..core.abi.tiling import Tiling
from ..core.abi.tracing import Traced
from ..core.settings import Options
from ..core.targets.geometry import Axis, Coordinate
from ..core.targets.memory_model import Ordering, Scope, Update
from ..core.targets.target import Target
from ..core.types.value_types import ScalarType, Space
from .emitter import Emitter, pointer_to
from .llvm.export import TABLE_DATA

_TILE_ALIGNMENT = 1024
"""Hardware permutes the chunks of a tile by the low bits of their addresses."""


class ThreadContext(NamedTuple):
    """The hidden arguments of every lowered function.

    They are the address of the status block, the launch's token (see `core/abi/status.py`), and any
    values of the back end's own.
    """

    status: SSAValue
    token: SSAValue
    own: Sequence[SSAValue]

    @property
    def values(self) -> list[SSAValue]:
        return [self.status, self.token, *self.own]


class Access(NamedTuple):
    """A native atomic access. Its operands and results are integers of the element's width."""

    address: SSAValue
    element: ScalarType
    space: Space
    order: Ordering
    scope: Scope


class WarpOpKind(IntEnum):
    """The warp operations that every back end provides."""

    SYNC = auto()
    BALLOT = auto()
    MATCH = auto()
    SHUFFLE = auto()
    ACTIVE = auto()


@dataclass(frozen=True)
class Machine:
    """The back end's output. `binary` is None if it cannot be assembled here, for `reason`."""

    llvm_ir: str
    asm: str
    binary: bytes | None
    reason: str = ""
    log: str = ""
    """The assembler's report on registers and stack frames."""
    assembler_seconds: float = 0


class LibraryCache(Protocol):
    """A store for the bitcode of single functions that were extracted from a device library."""

    def get(self, library: Any, function: str) -> bytes | None: ...

    def put(self, library: Any, function: str, bitcode: bytes) -> None: ...


def match_by_ballots(
    e: Emitter, value: SSAValue, ballot: Callable[[SSAValue], SSAValue]
) -> SSAValue:
    """Emits `WarpOpKind.MATCH` as one ballot for each bit, for a GPU without the instruction."""
    same, members = e.stack(8, 8), ballot(e.compare("eq", value, value))
    e.store(same, members)
    with e.counting(e.constant(32, i32)) as bit:
        is_set = e.compare("ne", e.binary(llvm.AndOp, e.binary(llvm.LShrOp, value, bit), 1), 0)
        ones = ballot(is_set)
        agreeing = e.select(is_set, ones, e.binary(llvm.XOrOp, ones, -1))
        e.store(same, e.binary(llvm.AndOp, e.load(same, members.type), agreeing))
    return e.load(same, members.type)


class Backend(ABC):
    """Emits the code that differs between families of targets.

    An instance lowers one module, and collects its functions and globals in `symbols`.
    """

    ADDRESS_SPACES: ClassVar[Mapping[Space, int]] = dict.fromkeys(Space, 0)
    OWN_CONTEXT: ClassVar[Sequence[Attribute]] = ()
    """The types of the values that this back end adds to each `ThreadContext`."""
    HEAVIEST_FUNCTION: ClassVar[int] = 32_000
    """The weight above which `Outlining` splits a function. It is high because a call on a GPU
    spills the live registers."""
    FUNCTION_ATTRIBUTES: ClassVar[Sequence[str]] = ()
    """The LLVM attributes of every function."""
    REPORTING_ATTRIBUTES: ClassVar[Sequence[str]] = ("noinline", "cold")
    """The further attributes of the functions that record an exception or output."""

    def __init__(self, target: Target, options: Options) -> None:
        self.target = target
        self.options = options
        self.tiling = Tiling()
        self.shared_bytes = 0
        self.symbols: dict[str, Operation] = {}
        self.isa_version = target.isa_version
        """The lowest version of the assembly language that has every instruction emitted so far."""

    def pointer(self, space: Space) -> llvm.LLVMPointerType:
        return pointer_to(self.ADDRESS_SPACES[space])

    def context_types(self) -> list[Attribute]:
        return [self.pointer(Space.GLOBAL), i64, *self.OWN_CONTEXT]

    def context(self, e: Emitter) -> tuple[ThreadContext, Sequence[SSAValue]]:
        """Splits a function's arguments into its context and the rest."""
        size = 2 + len(self.OWN_CONTEXT)
        return ThreadContext(e.arguments[0], e.arguments[1], e.arguments[2:size]), e.arguments[
            size:
        ]

    def define(self, e: Emitter, *attributes: str, exported: bool = False) -> llvm.FuncOp:
        """Finishes the function that `e` has built, and adds it to the module."""
        function = e.finish(*self.FUNCTION_ATTRIBUTES, *attributes, exported=exported)
        self.symbols[e.name] = function
        return function

    def external(
        self,
        e: Emitter,
        name: str,
        result: Attribute | None,
        *arguments: SSAValue,
        pure: bool = False,
    ) -> SSAValue:
        """Calls a function that the module does not define."""
        if name not in self.symbols:
            attributes = ("nounwind", "willreturn", "memory(none)") if pure else ("nounwind",)
            self.symbols[name] = llvm.FuncOp(
                name,
                llvm.LLVMFunctionType([argument.type for argument in arguments], result),
                llvm.LinkageAttr("external"),
                other_props={"passthrough": ArrayAttr(map(StringAttr, attributes))},
            )
        return e.call(name, result, *arguments)

    @abstractmethod
    def begin_kernel(self, name: str, slots: Sequence[Attribute], cooperates: bool) -> Emitter:
        """Starts the function that one thread runs, which takes a context and then the slots.

        `cooperates` says whether the kernel has an op that waits for other threads.
        """

    @abstractmethod
    def end_thread(self, e: Emitter) -> None:
        """Emits a return from the function that `begin_kernel` started."""

    @abstractmethod
    def finish_kernel(self, e: Emitter, layout: Layout, slots: Sequence[Attribute]) -> str:
        """Defines that function and any code that calls it, and returns the symbol to launch."""

    @abstractmethod
    def coordinate(
        self, e: Emitter, context: ThreadContext, name: Coordinate, axis: Axis
    ) -> SSAValue:
        """Returns an axis of the thread's or block's index, or of the block's or grid's size."""

    def shared_memory(self, e: Emitter, context: ThreadContext, size: int) -> SSAValue:
        """Allocates shared memory, and returns its address, which is aligned to 16 bytes."""
        self.shared_bytes += size + -size % 16
        return self.shared_variable(e, f"fencepost.shared.{len(self.symbols)}", size)

    def shared_variable(self, e: Emitter, name: str, size: int) -> SSAValue:
        """Defines a global in shared memory, and returns its address. Size 0 means dynamic."""
        space, linkage = self.ADDRESS_SPACES[Space.SHARED], "internal" if size else "external"
        type = llvm.LLVMArrayType(size, i8)
        alignment = _TILE_ALIGNMENT if self.tiling.shared_bytes and not size else 16
        self.symbols[name] = llvm.GlobalOp(type, name, linkage, space, alignment=alignment)
        return e.add(llvm.AddressOfOp(name, self.pointer(Space.SHARED))).results[0]

    def table(self, e: Emitter, digits: str) -> SSAValue:
        """Defines a constant in global memory from hexadecimal digits, and returns its address."""
        data, space = bytes.fromhex(digits) or b"\0", self.ADDRESS_SPACES[Space.GLOBAL]
        name = f"fencepost.table.{hashlib.sha256(data).hexdigest()[:32]}"
        if name not in self.symbols:
            type = llvm.LLVMArrayType(len(data), i8)
            table = llvm.GlobalOp(type, name, "internal", space, constant=True, alignment=16)
            table.attributes[TABLE_DATA] = StringAttr(data.hex())
            self.symbols[name] = table
        return e.add(llvm.AddressOfOp(name, self.pointer(Space.GLOBAL))).results[0]

    @abstractmethod
    def barrier(self, e: Emitter) -> None: ...

    @abstractmethod
    def dynamic_shared_memory(
        self, e: Emitter, context: ThreadContext
    ) -> tuple[SSAValue, SSAValue]:
        """Returns the address, aligned to 16 bytes, and the size of the dynamic shared memory."""

    @abstractmethod
    def barrier_count(self, e: Emitter, context: ThreadContext, value: SSAValue) -> SSAValue:
        """Emits a barrier, and returns the number of threads whose `value` is true."""

    @abstractmethod
    def lane(self, e: Emitter, context: ThreadContext) -> SSAValue:
        """Returns the thread's index in its warp."""

    @abstractmethod
    def warp_operation(
        self, e: Emitter, context: ThreadContext, kind: WarpOpKind, *given: SSAValue
    ) -> SSAValue | None:
        """Emits a warp operation. `given` is its mask, value and lane, as far as it has them."""

    def multiply_tiles(
        self,
        e: Emitter,
        element: ScalarType,
        a: Sequence[SSAValue],
        b: Sequence[SSAValue],
        tile: Sequence[SSAValue],
    ) -> Sequence[SSAValue]:
        """Emits one `mma` instruction, on a target that `has_tensor_cores`."""
        raise NotImplementedError

    def copy_async(self, e: Emitter, target: SSAValue, source: SSAValue, size: int) -> None:
        """Starts a copy from global to shared memory, on a target that `has_async_copies`."""
        raise NotImplementedError

    def group_copies(self, e: Emitter, pending: int | None) -> None:
        """Waits for all but `pending` groups of copies, or commits a group if that is None."""
        raise NotImplementedError

    def trace(
        self,
        e: Emitter,
        context: ThreadContext,
        event: Traced,
        site: int,
        words: Sequence[SSAValue],
    ) -> SSAValue | None:
        """Emits a `kernel.trace` whose operands are `words`, on a target that `can_trace`."""
        raise NotImplementedError

    def is_coroutine(self, e: Emitter) -> bool:
        """Whether the function that `e` builds can be suspended."""
        return False

    def opaque(self, e: Emitter, value: SSAValue) -> SSAValue:
        """Returns a copy of an `i64`, `i32` or `i1` that LLVM's optimiser cannot see through."""
        cell = e.scratch_word
        e.store(cell, e.resize(value, i64))
        return e.resize(e.load_volatile(cell), value.type)

    def site_number(self, e: Emitter, site: int) -> SSAValue:
        """Returns `site` as the `i32` that a failing path passes to its handler."""
        return e.constant(site, i32)

    def yield_thread(self, e: Emitter, *, is_idle: bool) -> None:  # noqa: B027
        """Lets other threads run, on a target that `has_thread_scheduler`."""

    def begin_waiting(self, e: Emitter, context: ThreadContext) -> None:  # noqa: B027
        """Notes that the thread is entering a loop which only waits."""

    def is_deadlocked(self, e: Emitter, context: ThreadContext) -> SSAValue | None:
        """Returns whether a deadlock ended the last wait, or None if the target cannot tell."""
        return None

    def assembly(
        self,
        e: Emitter,
        code: str,
        arguments: Sequence[SSAValue],
        results: Sequence[Attribute],
        pure: bool,
    ) -> Sequence[SSAValue]:
        """Emits a `kernel.asm` and returns its results, on a target that has `assembly`."""
        raise NotImplementedError

    @abstractmethod
    def stack_room(self, e: Emitter, context: ThreadContext) -> SSAValue:
        """Returns whether the thread's stack has room for another call."""

    @abstractmethod
    def math_symbol(self, name: str, bits: int) -> str:
        """Returns the target's symbol for a function of C's `math.h`, on floats of `bits` bits."""

    def sine_and_cosine(self, e: Emitter, angle: SSAValue) -> Sequence[SSAValue] | None:
        """Returns both, if one call gives exactly what two would and is faster. Otherwise None."""
        return None

    def to_integer(self, e: Emitter, value: SSAValue, type: Attribute, *, signed: bool) -> SSAValue:
        """Converts a float, rounding towards zero. The result saturates, and a NaN gives 0."""
        name = "fptosi" if signed else "fptoui"
        return e.call(f"llvm.{name}.sat.{type}.{value.type}", type, value)

    def absolute_difference(self, e: Emitter, a: SSAValue, b: SSAValue) -> SSAValue | None:
        """Returns `abs(a - b)` of two `i32`s, or None to leave the choice of code to LLVM."""
        return None

    @abstractmethod
    def atomic_load(self, e: Emitter, access: Access) -> SSAValue: ...

    @abstractmethod
    def atomic_store(self, e: Emitter, access: Access, value: SSAValue) -> None: ...

    @abstractmethod
    def atomic_rmw(self, e: Emitter, access: Access, kind: Update, value: SSAValue) -> SSAValue: ...

    def atomic_reduce(self, e: Emitter, access: Access, kind: Update, value: SSAValue) -> None:
        """As `atomic_rmw`, where neither the old value nor a later fence depends on the read."""
        self.atomic_rmw(e, access, kind, value)

    def atomic_add_vector(self, e: Emitter, address: SSAValue, values: Sequence[SSAValue]) -> None:
        """Emits a `kernel.atomic.add_vector`, on a target that `has_vector_atomics`."""
        raise NotImplementedError

    @abstractmethod
    def atomic_cmpxchg(
        self, e: Emitter, access: Access, expected: SSAValue, desired: SSAValue, failure: Ordering
    ) -> tuple[SSAValue, SSAValue]:
        """Returns the old value, and whether it was replaced."""

    @abstractmethod
    def fence(self, e: Emitter, order: Ordering, scope: Scope) -> None: ...

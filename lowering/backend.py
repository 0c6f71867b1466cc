"""What lowering asks of a target's family."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum, auto
from typing import Any, ClassVar, NamedTuple, Protocol

from xdsl.dialects import llvm
from xdsl.dialects.builtin import ArrayAttr, StringAttr, i8, i32, i64
from xdsl.ir import Attribute, Operation, SSAValue

from ..core.abi.layout import Layout
from ..core.abi.tracing import Kind
from ..core.settings import Options
from ..core.targets.geometry import Axis, Coordinate
from ..core.targets.memory_model import Ordering, Scope, Update
from ..core.targets.target import Target
from ..core.types.value_types import ScalarType, Space
from .emitter import Emitter, pointer_to


class Context(NamedTuple):
    """What every function is handed: the status block, the token, and the back end's own values."""

    status: SSAValue
    token: SSAValue
    own: Sequence[SSAValue]

    @property
    def values(self) -> list[SSAValue]:
        return [self.status, self.token, *self.own]


class Access(NamedTuple):
    """An atomic access that the target does natively. Its values are integers of its width."""

    address: SSAValue
    element: ScalarType
    space: Space
    order: Ordering
    scope: Scope


class Meeting(IntEnum):
    """What the lanes of a warp meet for."""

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
    """What the assembler said of registers and stack frames."""


class LibraryCache(Protocol):
    """Where functions that were pruned out of a device library are kept."""

    def get(self, library: Any, function: str) -> bytes | None: ...

    def put(self, library: Any, function: str, bitcode: bytes) -> None: ...


def match_by_ballots(
    e: Emitter, value: SSAValue, ballot: Callable[[SSAValue], SSAValue]
) -> SSAValue:
    """`Meeting.MATCH` for a GPU that has no instruction for it."""
    same, members = e.stack(8, 8), ballot(e.compare("eq", value, value))
    e.store(same, members)
    with e.counting(e.constant(32, i32)) as bit:
        is_set = e.compare("ne", e.binary(llvm.AndOp, e.binary(llvm.LShrOp, value, bit), 1), 0)
        ones = ballot(is_set)
        agreeing = e.select(is_set, ones, e.binary(llvm.XOrOp, ones, -1))
        e.store(same, e.binary(llvm.AndOp, e.load(same, members.type), agreeing))
    return e.load(same, members.type)


class Backend(ABC):
    """The hooks of one family, and the top-level ops of the module that is being lowered."""

    ADDRESS_SPACES: ClassVar[Mapping[Space, int]] = dict.fromkeys(Space, 0)
    OWN_CONTEXT: ClassVar[Sequence[Attribute]] = ()
    HEAVIEST_FUNCTION: ClassVar[int] = 32_000
    """The weight above which a function is split. On a GPU, a call spills the live registers."""
    FUNCTION_ATTRIBUTES: ClassVar[Sequence[str]] = ()
    REPORTING_ATTRIBUTES: ClassVar[Sequence[str]] = ("noinline", "cold")
    """Of the functions that record an exception or output."""

    def __init__(self, target: Target, options: Options) -> None:
        self.target = target
        self.options = options
        self.shared_bytes = 0
        self.symbols: dict[str, Operation] = {}
        self.isa_version = target.isa_version
        """The lowest version of the assembly language that has all that was emitted."""

    def pointer(self, space: Space) -> llvm.LLVMPointerType:
        return pointer_to(self.ADDRESS_SPACES[space])

    def context_types(self) -> list[Attribute]:
        return [self.pointer(Space.GLOBAL), i64, *self.OWN_CONTEXT]

    def context(self, e: Emitter) -> tuple[Context, Sequence[SSAValue]]:
        """Splits a function's arguments into its context and the rest."""
        size = 2 + len(self.OWN_CONTEXT)
        return Context(e.arguments[0], e.arguments[1], e.arguments[2:size]), e.arguments[size:]

    def define(self, e: Emitter, *attributes: str, exported: bool = False) -> llvm.FuncOp:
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
        """Starts the function that one thread runs. It takes a context, then the slots."""

    @abstractmethod
    def end_thread(self, e: Emitter) -> None:
        """Returns from that function."""

    @abstractmethod
    def finish_kernel(self, e: Emitter, layout: Layout, slots: Sequence[Attribute]) -> str:
        """Defines that function and whatever launches it, and gives the symbol to launch."""

    @abstractmethod
    def coordinate(self, e: Emitter, context: Context, name: Coordinate, axis: Axis) -> SSAValue:
        """One of the four basic coordinates, as an `i64`."""

    def shared_memory(self, e: Emitter, context: Context, size: int) -> SSAValue:
        """The address of new shared memory, aligned to 16 bytes."""
        self.shared_bytes += size + -size % 16
        return self.shared_variable(e, f"fencepost.shared.{len(self.symbols)}", size)

    def shared_variable(self, e: Emitter, name: str, size: int) -> SSAValue:
        """With no size, it is the memory that the launch adds."""
        space, linkage = self.ADDRESS_SPACES[Space.SHARED], "internal" if size else "external"
        type = llvm.LLVMArrayType(size, i8)
        self.symbols[name] = llvm.GlobalOp(type, name, linkage, space, alignment=16)
        return e.add(llvm.AddressOfOp(name, self.pointer(Space.SHARED))).results[0]

    @abstractmethod
    def barrier(self, e: Emitter) -> None: ...

    @abstractmethod
    def dynamic_shared_memory(self, e: Emitter, context: Context) -> tuple[SSAValue, SSAValue]:
        """Its address, aligned to 16 bytes, and its size."""

    @abstractmethod
    def barrier_count(self, e: Emitter, context: Context, value: SSAValue) -> SSAValue: ...

    @abstractmethod
    def lane(self, e: Emitter, context: Context) -> SSAValue: ...

    @abstractmethod
    def meet(
        self, e: Emitter, context: Context, kind: Meeting, *given: SSAValue
    ) -> SSAValue | None:
        """A warp operation. It is given the mask, the value and the lane, as far as it has them."""

    def multiply_tiles(
        self,
        e: Emitter,
        element: ScalarType,
        a: Sequence[SSAValue],
        b: Sequence[SSAValue],
        tile: Sequence[SSAValue],
    ) -> Sequence[SSAValue]:
        """For a target that `has_tensor_cores`."""
        raise NotImplementedError

    def copy_async(self, e: Emitter, target: SSAValue, source: SSAValue, size: int) -> None:
        """For a target that `has_async_copies`."""
        raise NotImplementedError

    def group_copies(self, e: Emitter, pending: int | None) -> None:
        """Waits for all but `pending` groups of copies; with None, ends a group."""
        raise NotImplementedError

    def trace(
        self, e: Emitter, context: Context, kind: Kind, site: int, words: Sequence[SSAValue]
    ) -> SSAValue | None:
        """A `kernel.trace`, with its address and its number, for a target that `can_trace`."""
        raise NotImplementedError

    def is_coroutine(self, e: Emitter) -> bool:
        """Whether the function that `e` builds can be suspended."""
        return False

    def hidden(self, e: Emitter, value: SSAValue) -> SSAValue:
        """The same `i64` or `i1`, of which LLVM knows nothing."""
        cell = e.scratch_word
        e.store(cell, e.resize(value, i64))
        return e.resize(e.load_afresh(cell), value.type)

    def site_number(self, e: Emitter, site: int) -> SSAValue:
        """What a failing path hands to the code that records failures."""
        return e.constant(site, i32)

    def give_way(self, e: Emitter, *, is_idle: bool) -> None:  # noqa: B027
        """Lets other threads run, on a target that `has_thread_scheduler`."""

    def begin_waiting(self, e: Emitter, context: Context) -> None:  # noqa: B027
        """The thread is entering a loop that only waits."""

    def is_deadlocked(self, e: Emitter, context: Context) -> SSAValue | None:
        """After a wait: whether it was ended to report a deadlock. None if that is never known."""
        return None

    def assembly(
        self,
        e: Emitter,
        code: str,
        arguments: Sequence[SSAValue],
        results: Sequence[Attribute],
        pure: bool,
    ) -> Sequence[SSAValue]:
        """A `kernel.asm`, on a target that has `assembly`."""
        raise NotImplementedError

    @abstractmethod
    def stack_room(self, e: Emitter, context: Context) -> SSAValue: ...

    @abstractmethod
    def math_symbol(self, name: str, bits: int) -> str:
        """What this target's library calls a function of C's `math.h`, for floats this wide."""

    @abstractmethod
    def atomic_load(self, e: Emitter, access: Access) -> SSAValue: ...

    @abstractmethod
    def atomic_store(self, e: Emitter, access: Access, value: SSAValue) -> None: ...

    @abstractmethod
    def atomic_rmw(self, e: Emitter, access: Access, kind: Update, value: SSAValue) -> SSAValue: ...

    @abstractmethod
    def atomic_cmpxchg(
        self, e: Emitter, access: Access, expected: SSAValue, desired: SSAValue, failure: Ordering
    ) -> tuple[SSAValue, SSAValue]: ...

    @abstractmethod
    def fence(self, e: Emitter, order: Ordering, scope: Scope) -> None: ...

"""The state of lowering a module and one of its functions, and the table of rules for ops."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar, cast

from xdsl.dialects import builtin
from xdsl.dialects.builtin import ComplexType, IntegerType, LocationAttr, i64
from xdsl.ir import Attribute, Block, Operation, SSAValue

from ..core.errors import CompileError
from ..dialects.attributes import KernelArrayType
from ..dialects.call_graph import CallGraph
from ..dialects.ops.atomics import FenceOp
from ..dialects.ops.foreign import AsmOp, ExternCallOp
from ..dialects.ops.functions import ArgumentOp, FuncOp
from ..dialects.reporting import diagnose
from ..passes.analysis.aliasing import ArrayOrigins
from ..passes.analysis.launch import LaunchFacts
from ..passes.analysis.lifetimes import surviving_arrays
from .backend import Backend, ThreadContext
from .chains import Chains
from .emitter import Emitter, struct_of
from .facts import site_attribute
from .float8 import FLOAT8_FORMATS, held_as

_F = TypeVar("_F", bound=Callable[..., Any])

_NUMBERS = {
    *FLOAT8_FORMATS,
    builtin.f16,
    builtin.bf16,
    builtin.f32,
    builtin.f64,
    *map(IntegerType, (1, 8, 16, 32, 64, 128)),
}

RULES: dict[
    type[Operation], Callable[[FunctionLowering, Any], Sequence[SSAValue] | SSAValue | None]
] = {}


def rule(*ops: type[Operation]) -> Callable[[_F], _F]:
    """Registers `lower(function, op)`, which returns the LLVM values of all the op's results."""

    def register(lower: _F) -> _F:
        RULES.update(dict.fromkeys(ops, lower))
        return lower

    return register


_MAY_FENCE = frozenset([FenceOp, AsmOp, ExternCallOp])


class ModuleLowering:
    """The state that the lowering of all of a module's functions shares."""

    def __init__(self, graph: CallGraph, backend: Backend) -> None:
        self.graph = graph
        self.backend = backend
        self.launch = LaunchFacts(graph.module)
        self.origins = ArrayOrigins(graph.module, self.launch)
        may_fence = any(type(op) in _MAY_FENCE for op in graph.all_ops())
        self.drops_atomic_reads = self.launch.is_known and not may_fence
        """Whether an update whose result is unused need not read.

        A fence could turn that read into an acquire. General code keeps it too, since released
        programs look for the instruction in the assembly of `k.compile`.
        """
        self.sites: list[Attribute] = []
        """The table of the places that raise, print, call or trace."""
        self.survivors = {
            alloc: arrays
            for ops in graph.ops.values()
            for alloc, arrays in surviving_arrays(ops).items()
        }
        """For an allocation in a loop, the earlier arrays that it must not overwrite."""
        self.parameters: dict[FuncOp, dict[str, Attribute]] = {f: {} for f in graph.ops}
        """The kernel parameters that each function is passed, for itself or its callees."""
        for function, ops in graph.ops.items():
            for op in ops:
                if isinstance(op, ArgumentOp):
                    self._pass_down(op.parameter_name, op.result.type, function)

    def _pass_down(self, name: str, type: Attribute, function: FuncOp) -> None:
        """Notes that `function`, and so each of its callers, needs a parameter of the kernel."""
        pending = [function]
        while pending:
            if name not in (needed := self.parameters[function := pending.pop()]):
                needed[name] = type
                pending += [caller for caller, _ in self.graph.callers[function]]

    def add_site(
        self,
        function: str,
        place: LocationAttr,
        exception: str = "",
        templates: tuple[str, ...] = (),
        help: str = "",
    ) -> int:
        """Adds an entry to the table of `core.abi.status.Site`s, and returns its number."""
        self.sites.append(site_attribute(function, place, exception, templates, help))
        return len(self.sites) - 1

    def refuse(self, op: Operation, message: str, help: str) -> NoReturn:
        raise CompileError([diagnose(self.graph, op, "E0503", message, help)])

    def flat_types(self, op: Operation, types: Iterable[Attribute]) -> list[Attribute]:
        """Returns the LLVM types of the parts of these types, or refuses `op`.

        The parts of an array are its address, extents and strides. A complex number has two.
        """
        flat: list[Attribute] = []
        for type in types:
            if type is i64:  # the most common type, without the cost of the tests below
                flat.append(type)
            elif isinstance(type, KernelArrayType):
                flat += [self.backend.pointer(type.data.space), *[i64] * (2 * type.data.ndim)]
            elif isinstance(type, ComplexType):
                flat += self.flat_types(op, [cast(ComplexType, type).element_type] * 2)
            elif type in _NUMBERS:
                flat.append(held_as(type))
            else:
                self.refuse(op, f"the type `{type}` cannot be lowered", "use a NumPy number type")
        return flat

    def result_type(self, function: FuncOp) -> Attribute | None:
        """Returns the struct that holds the function's results, or None if it has none."""
        types = self.flat_types(function, function.outputs)
        return struct_of(types) if types else None

    @staticmethod
    def symbol(function: FuncOp) -> str:
        # The prefix keeps a helper called `exp` apart from the C library's.
        return f"fp.{function.sym_name.data}"


def _part_count(type: Attribute) -> int:
    if isinstance(type, KernelArrayType):
        return 1 + 2 * type.data.ndim
    return 2 if isinstance(type, ComplexType) else 1


@dataclass
class Exits:
    """The LLVM blocks that the terminators inside an op jump to."""

    after: Block
    repeat: Block | None = None
    """The target of `kernel.continue`, if the op is a loop."""
    is_idle: bool = False
    """Whether the op is a loop that only waits for other threads."""


class FunctionLowering:
    """Lowers one function, and maps each of its values to the LLVM values of its parts."""

    def __init__(
        self, unit: ModuleLowering, source: FuncOp, e: Emitter, context: ThreadContext
    ) -> None:
        self.unit = unit
        self.backend = unit.backend
        self.source = source
        self.e = e
        self.context = context
        self.parameters: dict[str, Sequence[SSAValue]] = {}
        self.extents: Sequence[SSAValue] = ()
        """The extents of the shape, in a kernel that is launched with `k.over(shape)`."""
        self.computed: Sequence[SSAValue] = ()
        """The values of the module's `kernel.computed`."""
        self.tensor_maps: Sequence[SSAValue] = ()
        """The address of each of the module's `kernel.tensor_maps`."""
        self.short_strides: dict[tuple[SSAValue, int], SSAValue] = {}
        """The strides among the arguments as `i32`s, by the unit that they count."""
        self.angles: dict[tuple[Block | None, SSAValue], Sequence[SSAValue] | None] = {}
        """The sine and the cosine of each value of which one block takes both."""
        self.raise_sites = 0
        """How many `kernel.site.raise` ops have been lowered so far."""
        self.deadlock_handler: Block | None = None
        """The block that records a deadlock and ends the thread, once a wait has needed it."""
        self.exits: dict[Operation, Exits] = {}
        self._values: dict[SSAValue, Sequence[SSAValue]] = {}
        self._chains = Chains(self.backend, e, is_coroutine=self.backend.is_coroutine(e))
        self._op: Operation = source

    def parts(self, value: SSAValue) -> Sequence[SSAValue]:
        """Returns the LLVM values that `value` was lowered to."""
        if value not in self._values:
            message = f"`{self._op.name}` uses a value where that is not defined"
            self.unit.refuse(self._op, message, "a pass must define each value before its uses")
        return self._values[value]

    def __getitem__(self, value: SSAValue) -> SSAValue:
        """Returns the LLVM value of a real number, or the address of an array."""
        return self.parts(value)[0]

    def flat(self, values: Iterable[SSAValue]) -> list[SSAValue]:
        """Returns the parts of all these values, in one list."""
        return [part for value in values for part in self.parts(value)]

    @staticmethod
    def split(types: Iterable[Attribute], flat: Sequence[SSAValue]) -> list[Sequence[SSAValue]]:
        """Divides a flat list of parts into one group for each of `types`."""
        groups: list[Sequence[SSAValue]] = []
        start = 0
        for type in types:
            groups.append(flat[start : start + _part_count(type)])
            start += len(groups[-1])
        return groups

    def bind(self, values: Sequence[SSAValue], flat: Sequence[SSAValue]) -> None:
        """Records that `values` were lowered to the parts in `flat`."""
        self._values.update(zip(values, self.split([v.type for v in values], flat), strict=True))

    def block_for(self, op: Operation, types: Iterable[Attribute]) -> Block:
        """Returns a new LLVM block whose arguments are the parts of `types`."""
        return Block(arg_types=self.unit.flat_types(op, types))

    def lower(self, block: Block, arguments: Sequence[SSAValue] = ()) -> None:
        """Lowers a region's block. Its values are then forgotten, so a use outside is caught."""
        known = len(self._values)
        self.bind(block.args, arguments)
        for op in block.ops:
            self._op, self.e.location = op, op.location
            lower = RULES.get(type(op))
            if lower is None:
                help = "a pass has to rewrite it to other ops before `lower-to-llvm`"
                self.unit.refuse(op, f"`{op.name}` cannot be lowered", help)
            results = lower(self, op)
            if results is None:
                continue
            if isinstance(results, SSAValue):
                self._values[op.results[0]] = (self._chains.extend(op, results),)
            else:
                self.bind(op.results, results)
        while len(self._values) > known:
            self._values.popitem()

    def site(
        self, op: Operation, exception: str = "", templates: tuple[str, ...] = (), help: str = ""
    ) -> int:
        """Adds `op` to the table of sites, and returns its number there."""
        return self.unit.add_site(self.source.display_name, op.location, exception, templates, help)

    def words(self, values: Iterable[SSAValue]) -> list[SSAValue]:
        """Returns the bits of each number in a 64-bit word."""
        return [self.e.resize(self.e.as_integer(part), i64) for part in self.flat(values)]

    def unlikely(self, condition: SSAValue) -> SSAValue:
        """Returns `condition`, with a hint to LLVM that it is rarely true."""
        return self.e.call(
            "llvm.expect.i1", condition.type, condition, self.e.constant(0, condition.type)
        )

"""The state of lowering a module and one of its functions, and the table of rules for ops."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, TypeVar, cast

from xdsl.dialects import builtin, llvm
from xdsl.dialects.builtin import ComplexType, IntegerType, LocationAttr, i32, i64
from xdsl.ir import Attribute, Block, Operation, SSAValue

from ..core.errors import CompileError
from ..dialects.attributes import KernelArrayType
from ..dialects.call_graph import CallGraph
from ..dialects.cleanup import is_speculable
from ..dialects.ops.arrays import IndexOp
from ..dialects.ops.control import ForOp, LoopOp
from ..dialects.ops.functions import ArgumentOp, FuncOp
from ..dialects.ops.messages import CHECKS_TO_A_BRANCH, can_raise, is_check
from ..dialects.reporting import diagnose
from ..passes.analysis.lifetimes import surviving_arrays
from . import status
from .backend import Backend, Context
from .chains import Chains
from .emitter import Emitter, struct_of
from .facts import site_attribute

if TYPE_CHECKING:
    from .grid import GridBarrier

_F = TypeVar("_F", bound=Callable[..., Any])

_NUMBERS = {
    builtin.f16,
    builtin.bf16,
    builtin.f32,
    builtin.f64,
    *map(IntegerType, (1, 8, 16, 32, 64, 128)),
}

_MOST_VISIBLE_CHECKS = 256
"""In one function. LLVM goes through all earlier tests of a value whenever it meets that value."""

RULES: dict[type[Operation], Callable[[Function, Any], Sequence[SSAValue] | SSAValue | None]] = {}


def rule(*ops: type[Operation]) -> Callable[[_F], _F]:
    """Registers `lower(function, op)`, which gives the LLVM values of all the op's results."""

    def register(lower: _F) -> _F:
        RULES.update(dict.fromkeys(ops, lower))
        return lower

    return register


class Unit:
    """What all the functions of a module share."""

    def __init__(self, graph: CallGraph, backend: Backend, pieces: Set[FuncOp]) -> None:
        self.graph = graph
        self.pieces = pieces
        """The functions that were split off long ones."""
        self.backend = backend
        self.sites: list[Attribute] = []
        self.survivors = {
            alloc: arrays
            for ops in graph.ops.values()
            for alloc, arrays in surviving_arrays(ops).items()
        }
        self.raising = graph.reaching(self._can_fail)
        self.parameters: dict[FuncOp, dict[str, Attribute]] = {f: {} for f in graph.ops}
        """The kernel parameters that each function has to be handed, for itself or its callees."""
        for function, ops in graph.ops.items():
            for op in ops:
                if isinstance(op, ArgumentOp):
                    self._hand_down(op.parameter_name, op.result.type, function)

    def _can_fail(self, op: Operation) -> bool:
        is_polled = self.backend.IS_INTERRUPTIBLE and isinstance(op, ForOp | LoopOp)
        return is_polled or can_raise(op)

    def _hand_down(self, name: str, type: Attribute, function: FuncOp) -> None:
        pending = [function]
        while pending:
            if name not in (needed := self.parameters[function := pending.pop()]):
                needed[name] = type
                pending += [caller for caller, _ in self.graph.callers[function]]

    def refuse(self, op: Operation, message: str, help: str) -> NoReturn:
        raise CompileError([diagnose(self.graph, op, "E0503", message, help)])

    def flat_types(self, op: Operation, types: Iterable[Attribute]) -> list[Attribute]:
        """An array becomes an address, extents and strides; a complex number its two parts."""
        flat: list[Attribute] = []
        for type in types:
            if isinstance(type, KernelArrayType):
                flat += [self.backend.pointer(type.data.space), *[i64] * (2 * type.data.ndim)]
            elif isinstance(type, ComplexType):
                flat += self.flat_types(op, [cast(ComplexType, type).element_type] * 2)
            elif type in _NUMBERS:
                flat.append(type)
            else:
                self.refuse(op, f"the type `{type}` cannot be lowered", "use a NumPy number type")
        return flat

    def result_type(self, function: FuncOp) -> Attribute | None:
        """A struct of the status code, if the function can raise, and of its results."""
        types = [i32] * (function in self.raising) + self.flat_types(function, function.outputs)
        return struct_of(types) if types else None

    @staticmethod
    def symbol(function: FuncOp) -> str:
        # The prefix keeps a helper called `exp` apart from the C library's.
        return f"fp.{function.sym_name.data}"


def _width(type: Attribute) -> int:
    if isinstance(type, KernelArrayType):
        return 1 + 2 * type.data.ndim
    return 2 if isinstance(type, ComplexType) else 1


@dataclass
class Exits:
    """Where the terminators inside an op go."""

    after: Block
    repeat: Block | None = None
    is_idle: bool = False


class Check(NamedTuple):
    """One that has been computed, and not yet acted on."""

    fails: SSAValue
    site: int
    words: Sequence[SSAValue]
    location: LocationAttr


class Function:
    """Lowers one function."""

    def __init__(self, unit: Unit, source: FuncOp, e: Emitter, context: Context) -> None:
        self.unit = unit
        self.backend = unit.backend
        self.source = source
        self.e = e
        self.context = context
        self.parameters: dict[str, Sequence[SSAValue]] = {}
        self.extents: Sequence[SSAValue] = ()
        """Of the shape that the kernel is launched over."""
        self.checks: list[Check] = []
        self._checked = 0
        self.exits: dict[Operation, Exits] = {}
        self.grid: GridBarrier | None = None
        self._values: dict[SSAValue, Sequence[SSAValue]] = {}
        self._chains = Chains(self.backend, e, is_coroutine=self.backend.is_coroutine(e))
        self._op: Operation = source
        self._reports: dict[tuple[Attribute, ...], Block] = {}

    def parts(self, value: SSAValue) -> Sequence[SSAValue]:
        if value not in self._values:
            message = f"`{self._op.name}` uses a value where that is not defined"
            self.unit.refuse(self._op, message, "a pass must define each value before its uses")
        return self._values[value]

    def __getitem__(self, value: SSAValue) -> SSAValue:
        """The LLVM value of a real number."""
        return self.parts(value)[0]

    def flat(self, values: Iterable[SSAValue]) -> list[SSAValue]:
        return [part for value in values for part in self.parts(value)]

    @staticmethod
    def split(types: Iterable[Attribute], flat: Sequence[SSAValue]) -> list[Sequence[SSAValue]]:
        groups: list[Sequence[SSAValue]] = []
        start = 0
        for type in types:
            groups.append(flat[start : start + _width(type)])
            start += len(groups[-1])
        return groups

    def bind(self, values: Sequence[SSAValue], flat: Sequence[SSAValue]) -> None:
        self._values.update(zip(values, self.split([v.type for v in values], flat), strict=True))

    def block_for(self, op: Operation, types: Iterable[Attribute]) -> Block:
        return Block(arg_types=self.unit.flat_types(op, types))

    def lower(self, block: Block, arguments: Sequence[SSAValue] = ()) -> None:
        """Lowers a region's block. Its values end with it, so that a use outside is caught."""
        known = len(self._values)
        self.bind(block.args, arguments)
        for op in block.ops:
            if self.checks and not self._may_put_off_checks(op):
                self._act_on_checks()
            self._op, self.e.location = op, op.location
            lower = RULES.get(type(op))
            if lower is None:
                help = "a pass has to rewrite it to other ops before `lower-to-llvm`"
                self.unit.refuse(op, f"`{op.name}` cannot be lowered", help)
            results = lower(self, op)
            if isinstance(results, SSAValue):
                self._values[op.results[0]] = (self._chains.extend(op, results),)
            elif results is not None:
                self.bind(op.results, results)
        while len(self._values) > known:
            self._values.popitem()

    def _may_put_off_checks(self, op: Operation) -> bool:
        if is_check(op):
            return len(self.checks) < CHECKS_TO_A_BRANCH
        return isinstance(op, IndexOp) or is_speculable(op)

    def _act_on_checks(self) -> None:
        """With one branch for them all, since LLVM and ptxas move no load across a branch."""
        e, checks, self.checks = self.e, self.checks, []
        e.location, fails = checks[0].location, checks[0].fails
        for check in checks[1:]:
            fails = e.binary(llvm.OrOp, fails, check.fails)
        self._checked += len(checks)
        if self._checked > _MOST_VISIBLE_CHECKS:
            fails = self.backend.hidden(e, fails)
        with e.when(self.unlikely(fails)):
            size = max(len(check.words) for check in checks)
            rows = [[*each.words, *[e.constant(0)] * (size - len(each.words))] for each in checks]
            site, words = self.backend.site_number(e, checks[-1].site), rows[-1]
            for check, row in zip(checks[-2::-1], rows[-2::-1], strict=True):
                site = e.select(check.fails, e.constant(check.site, i32), site)
                words = [e.select(check.fails, *pair) for pair in zip(row, words, strict=True)]
            self.fail(site, words)

    def site(
        self, op: Operation, exception: str = "", templates: tuple[str, ...] = (), help: str = ""
    ) -> int:
        name = self.source.display_name
        self.unit.sites.append(site_attribute(name, op.location, exception, templates, help))
        return len(self.unit.sites) - 1

    def words(self, values: Iterable[SSAValue]) -> list[SSAValue]:
        """Each number's bits, in a 64-bit word."""
        return [self.e.resize(self.e.as_integer(part), i64) for part in self.flat(values)]

    def leave(self, values: Sequence[SSAValue] = (), code: SSAValue | None = None) -> None:
        """Returns `values`, or else the code of a failure."""
        e = self.e
        if self.grid and code is None:
            self.grid.leave()
            return
        if self.source.entry:
            self.backend.end_thread(e)
            return
        if self.source in self.unit.raising:
            values = [code or e.constant(status.OK, i32), *values]
        e.ret(e.pack(values, e.result) if e.result else None)

    def _report(
        self, site: int | SSAValue, values: Sequence[SSAValue], finish: Callable[..., None]
    ) -> None:
        """Jumps to the block, shared by all sites like this one, that ends in `finish`."""
        e, types = self.e, (i32, *(value.type for value in values))
        block = self._reports.get(types)
        is_new = block is None
        block = self._reports.setdefault(types, block or Block(arg_types=types))
        number = self.backend.site_number(e, site) if isinstance(site, int) else site
        e.jump(block, number, *values)
        if is_new:
            e.start(block)
            finish(*block.args)

    def fail(self, site: int | SSAValue, words: Sequence[SSAValue]) -> None:
        """Raises the exception of `site`."""

        def finish(site: SSAValue, *words: SSAValue) -> None:
            code = status.record_exception(self.backend, self.e, self.context, site, words)
            self.leave(code=code)

        self._report(site, words, finish)

    def pass_on(self, site: int, code: SSAValue) -> None:
        """Returns the failure of the call at `site`."""

        def finish(site: SSAValue, code: SSAValue) -> None:
            status.record_call(self.backend, self.e, self.context, site, code)
            self.leave(code=code)

        self._report(site, [code], finish)

    def unlikely(self, condition: SSAValue) -> SSAValue:
        return self.e.call(
            "llvm.expect.i1", condition.type, condition, self.e.constant(0, condition.type)
        )

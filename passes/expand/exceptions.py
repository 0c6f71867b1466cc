"""`expand-exceptions`: turns exceptions into branches and status codes.

A failing thread never traps, since that would poison a GPU's context. It records the exception,
returns through its callers, and ends by returning from the kernel.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

from xdsl.context import Context
from xdsl.dialects import arith
from xdsl.dialects import complex as complex_dialect
from xdsl.dialects.builtin import (
    ComplexType,
    FunctionType,
    IntegerType,
    ModuleOp,
    UnitAttr,
    i32,
    i64,
)
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ...core.abi import status
from ...core.abi.templates import literal
from ...dialects.attributes import bits_of, text_of
from ...dialects.builder import Builder
from ...dialects.call_graph import CallGraph
from ...dialects.cleanup import remove_unused
from ...dialects.effects import effects_of, is_speculable
from ...dialects.ops.arrays import IndexOp
from ...dialects.ops.control import BlockOp, ForOp, IfOp, LoopOp, UndefinedOp, YieldOp
from ...dialects.ops.failure import (
    RETURNS_STATUS,
    AbandonOp,
    CallSiteOp,
    LaunchFailedOp,
    RaiseSiteOp,
    RecordCallOp,
    RecordExceptionOp,
    UnwindOp,
)
from ...dialects.ops.functions import CallOp, FuncOp, ReturnOp
from ...dialects.ops.messages import CHECKS_TO_A_BRANCH, CheckOp, ExceptionOp, RaiseOp
from ...dialects.traits import MayRaise
from .rewriting import unused_label, when_unlikely, wrap_body

_FAILING = frozenset([RaiseOp, CheckOp, AbandonOp])
_STRUCTURED = frozenset([IfOp, ForOp, LoopOp, BlockOp])
"""The ops that a `kernel.unwind` may jump out of. The regions of others wait for a later run."""


@dataclass(frozen=True)
class ExpandExceptions(ModulePass):
    """Replaces raises, checks and `kernel.abandon` by jumps to handlers at the function's end.

    A helper that can fail gets a status as its first result. A caller that receives a failure adds
    the call site to the traceback and returns too. Up to eight neighbouring checks share a branch,
    since neither LLVM nor the assembler moves a load across one.
    """

    name = "expand-exceptions"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        expand_exceptions(CallGraph(op))


def expand_exceptions(graph: CallGraph) -> bool:
    """Runs the pass, and returns whether it may have changed the module."""

    def starts_a_failure(op: Operation) -> bool:
        if type(op) is CallOp:
            return _ignores_status(graph, op)
        return type(op) in _FAILING or _is_checked_index(op)

    if _drop_needless_abandons(graph):
        return expand_exceptions(CallGraph(graph.module)) or True
    failing = graph.reaching(starts_a_failure)
    functions = [function for function in graph.ops if function in failing]
    for function in functions:
        if not function.entry and RETURNS_STATUS not in function.attributes:
            _add_status_result(graph, function)
    for function in functions:
        _FunctionExpansion(graph, function).run()
    return bool(functions)


def _drop_needless_abandons(graph: CallGraph) -> bool:
    """Removes the tests for a failure in another thread, if no op is left that could fail."""
    ops = graph.all_ops()
    tests = [op for op in ops if isinstance(op, IfOp) and _only_abandons(op)]
    causes = (RecordExceptionOp, LaunchFailedOp)
    if not tests or any(MayRaise in effects_of(op) or isinstance(op, causes) for op in ops):
        return False
    for op in tests:
        Rewriter.erase_op(op, safe_erase=False)
    remove_unused(graph.module.body.block)
    return True


def _only_abandons(op: IfOp) -> bool:
    then, otherwise = (region.block.first_op for region in op.regions)
    return isinstance(then, AbandonOp) and isinstance(otherwise, YieldOp) and not op.results


def _is_checked_index(op: Operation) -> bool:
    return type(op) is IndexOp and "check" in op.properties


def _ignores_status(graph: CallGraph, call: CallOp) -> bool:
    return RETURNS_STATUS in graph.callee(call).attributes and call.results[0].first_use is None


def _add_status_result(graph: CallGraph, function: FuncOp) -> None:
    """Changes the function's type, its returns and the calls of it."""
    function.attributes[RETURNS_STATUS] = UnitAttr()
    inputs = function.body.block.arg_types
    function.function_type = FunctionType.from_lists(inputs, [i32, *function.outputs])
    for op in graph.ops[function]:
        if type(op) is ReturnOp:
            op.operands = [Builder.before(op).constant(status.OK, i32), *op.operands]
    for _, call in graph.callers[function]:
        new = Builder.before(call).add(CallOp(call.callee_name, call.arguments, function.outputs))
        new.attributes.update(call.attributes)
        new.results[0].name_hint = "status"
        Rewriter.replace_op(call, [], new.results[1:])


class _PendingCheck(NamedTuple):
    """A check whose condition has been computed, but that has not been given a branch yet."""

    op: CheckOp | IndexOp
    fails: SSAValue
    values: Sequence[SSAValue]


class _Handler(NamedTuple):
    """The code at the end of a function that all of its failures of one kind jump to."""

    label: str
    types: Sequence[Attribute]
    record: Callable[[Builder, Sequence[SSAValue]], SSAValue]
    """Builds the handler's ops from the values that it receives, and returns the status."""


class _FunctionExpansion:
    """Expands the ops of one function that can fail."""

    def __init__(self, graph: CallGraph, function: FuncOp) -> None:
        self._graph, self._function = graph, function
        self._name = function.display_name
        self._labels = {op.label.data for op in graph.ops[function] if type(op) is BlockOp}
        self._handlers: dict[str, _Handler] = {}
        self._zeros: dict[Attribute, SSAValue] = {}

    def run(self) -> None:
        function = self._function
        self._expand_block(function.body.block)
        for handler in self._handlers.values():
            block = wrap_body(function, handler.label, handler.types)
            ir = Builder.after(block)
            code = handler.record(ir, block.results)
            unused = [ir.value(UndefinedOp(type)) for type in function.outputs[1:]]
            ir.add(ReturnOp([] if function.entry else [code, *unused]))

    def _expand_block(self, block: Block) -> None:
        pending: list[_PendingCheck] = []
        for op in list(block.ops):
            is_check = type(op) is CheckOp or _is_checked_index(op)
            if pending and not (len(pending) < CHECKS_TO_A_BRANCH if is_check else _may_pass(op)):
                self._branch_on(pending, Builder.before(op))
                pending = []
            if is_check:
                pending.append(self._compute_check(cast(CheckOp | IndexOp, op)))
            elif type(op) in _STRUCTURED:
                for region in op.regions:
                    self._expand_block(region.block)
            elif type(op) is RaiseOp:
                ir = Builder.before(op)
                self._raise(ir, ir.value(self._site(op)), _words(ir, op.values))
                Rewriter.erase_op(op)
            elif type(op) is AbandonOp:
                self._unwind(Builder.before(op), "abandoned", [], _record_nothing)
                Rewriter.erase_op(op)
            elif type(op) is CallOp and _ignores_status(self._graph, op):
                self._propagate(op)

    def _compute_check(self, op: CheckOp | IndexOp) -> _PendingCheck:
        """Replaces the op by the computation of whether it fails."""
        ir = Builder.before(op)
        if isinstance(op, CheckOp):
            fails = ir.compare("eq", op.condition, self._zero(op.condition.type))
            check = _PendingCheck(op, fails, tuple(op.values))
            Rewriter.erase_op(op)
            return check
        index, extent = op.operands
        position = index
        if op.wrap:
            # Read as unsigned, a negative index is above every position, and a sum cannot wrap.
            position = ir.apply(arith.MinUIOp, index, ir.apply(arith.AddiOp, index, extent))
        check = _PendingCheck(op, ir.compare("uge", position, extent), (index, extent))
        Rewriter.replace_op(op, [], [position])
        return check

    def _branch_on(self, checks: list[_PendingCheck], ir: Builder) -> None:
        """Builds one branch for all the checks, which raises for the first of them that fails."""
        ir.location, any_fails = checks[0].op.location, checks[0].fails
        for check in checks[1:]:
            # Not an `or`: after a failed check, later values may be undefined.
            any_fails = ir.select(any_fails, any_fails, check.fails)
        with when_unlikely(ir, any_fails):
            rows = [_words(ir, _reported(ir, check)) for check in checks]
            for row, check in zip(rows, checks, strict=True):
                row.insert(0, ir.value(self._site(check.op)))
            width = max(map(len, rows))
            for row in rows:
                row += [self._zero(i64) for _ in range(width - len(row))]
            chosen = rows[-1]
            for check, row in zip(checks[-2::-1], rows[-2::-1], strict=True):
                pairs = zip(row, chosen, strict=True)
                chosen = [a if a is b else ir.select(check.fails, a, b) for a, b in pairs]
            self._raise(ir, chosen[0], chosen[1:])

    def _site(self, op: ExceptionOp | IndexOp) -> RaiseSiteOp:
        if isinstance(op, ExceptionOp):
            exception, templates, help = text_of(op.exception), op.templates, text_of(op.help)
            return RaiseSiteOp(exception, templates, help, self._name, op.location)
        hole, subject = "{uint64}" if op.unsigned else "{int}", literal(text_of(op.subject))
        template = f"index {hole} is out of bounds for {subject} with size {{int}}"
        return RaiseSiteOp("IndexError", [template], "", self._name, op.location)

    def _raise(self, ir: Builder, site: SSAValue, words: Sequence[SSAValue]) -> None:
        self._unwind(ir, f"raised.{len(words)}", [site, *words], _record_exception)

    def _propagate(self, call: CallOp) -> None:
        ir, code = Builder.after(call), call.results[0]
        with when_unlikely(ir, ir.compare("ne", code, status.OK)):
            site = ir.value(CallSiteOp(self._name, call.location))
            self._unwind(ir, "call failed", [site, code], _record_call)

    def _unwind(
        self,
        ir: Builder,
        kind: str,
        values: Sequence[SSAValue],
        record: Callable[[Builder, Sequence[SSAValue]], SSAValue],
    ) -> None:
        """Jumps to the handler of this kind. On a GPU, each handler is a copy of much code."""
        if kind not in self._handlers:
            label = unused_label(kind, self._labels)
            self._handlers[kind] = _Handler(label, [value.type for value in values], record)
        ir.add(UnwindOp(self._handlers[kind].label, values))

    def _zero(self, type: Attribute) -> SSAValue:
        if type not in self._zeros:
            first = self._function.body.block.first_op
            assert first is not None
            ir = Builder.before(first)
            ir.location = self._function.location
            self._zeros[type] = ir.constant(0, type)
        return self._zeros[type]


def _reported(ir: Builder, check: _PendingCheck) -> Sequence[SSAValue]:
    """Returns the values for a check's message. That of an index takes 64-bit numbers."""
    if isinstance(check.op, IndexOp):
        return [ir.resize(value, i64, signed=True) for value in check.values]
    return check.values


def _may_pass(op: Operation) -> bool:
    """Whether `op` may run before the branch of a check that precedes it."""
    return type(op) is IndexOp or is_speculable(op)


def _words(ir: Builder, values: Sequence[SSAValue]) -> list[SSAValue]:
    """Returns the bits of each number in a 64-bit word. A complex number takes two."""
    words: list[SSAValue] = []
    for value in values:
        if (type := value.type) == i64:
            words.append(value)
        elif isinstance(type, ComplexType):
            part = cast(ComplexType, type).element_type
            halves = complex_dialect.ReOp, complex_dialect.ImOp
            words += _words(ir, [ir.apply(half, value, to=part) for half in halves])
        else:
            words.append(ir.resize(ir.bitcast(value, IntegerType(bits_of(value.type))), i64))
    return words


def _record_exception(ir: Builder, values: Sequence[SSAValue]) -> SSAValue:
    site, *words = values
    site.name_hint = "site"
    return ir.value(RecordExceptionOp(site, words))


def _record_call(ir: Builder, values: Sequence[SSAValue]) -> SSAValue:
    site, code = values
    site.name_hint, code.name_hint = "site", "status"
    ir.add(RecordCallOp(site, code))
    return code


def _record_nothing(ir: Builder, values: Sequence[SSAValue]) -> SSAValue:
    return ir.constant(status.FAILED, i32)

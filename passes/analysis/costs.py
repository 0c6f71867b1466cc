"""Finds what is still slow in optimised IR, and explains each case in a remark."""

from collections.abc import Callable

from xdsl.dialects import arith
from xdsl.dialects.builtin import ModuleOp, i64
from xdsl.ir import Operation, SSAValue

from ...core.host.libraries import Origin, origin_of_file
from ...core.messages.diagnostics import Diagnostic
from ...core.types.value_types import Space
from ...dialects import module as header
from ...dialects.attributes import array_type, text_of
from ...dialects.builder import constant_value
from ...dialects.call_graph import CallGraph
from ...dialects.ops.arrays import AccessOp, AllocOp, IndexOp, LoadOp
from ...dialects.ops.atomics import AtomicOp
from ...dialects.ops.control import FALLBACK, ForOp, LoopOp, ancestors
from ...dialects.ops.functions import CallOp, FuncOp
from ...dialects.reporting import diagnose
from ..loops.unroll import LONGEST_LOOP
from .aliasing import root_of
from .flow import sources_of

_DIVISIONS = (arith.DivSIOp, arith.DivUIOp, arith.RemSIOp, arith.RemUIOp)


Remark = tuple[str, str, str, list[str]]
"""A code, a message, a help line and the reason."""


def cost_remarks(module: ModuleOp) -> list[Diagnostic]:
    """Returns the remarks on a module whose optimising passes have run."""
    is_gpu = bool(header.target_of(module).vector_bytes)
    return remarks_by(module, lambda op: _explain(op, is_gpu))


def remarks_by(module: ModuleOp, explain: Callable[[Operation], Remark | None]) -> list[Diagnostic]:
    """Returns one remark of each kind for each line, in source order."""
    graph, found = CallGraph(module), dict[tuple[str, int, str], Diagnostic]()
    for op in graph.all_ops():
        if (remark := explain(op)) and not _is_fallback(op):
            diagnostic = diagnose(graph, op, *remark)
            if (span := diagnostic.span) and origin_of_file(span.file) is not Origin.FENCEPOST:
                found.setdefault((span.file, span.line, diagnostic.code), diagnostic)
    return [found[key] for key in sorted(found)]


def _explain(op: Operation, is_gpu: bool) -> Remark | None:
    if isinstance(op, IndexOp) and op.check and _is_in_a_loop(op):
        return _check_in_a_loop(op)
    if is_gpu and isinstance(op, _DIVISIONS) and op.result.type == i64:
        return _long_division(op.rhs)
    if is_gpu and isinstance(op, AccessOp) and array_type(op.array).space is Space.LOCAL:
        return _local_in_memory(op)
    return None


def _check_in_a_loop(op: IndexOp) -> Remark:
    message = f"a bounds check of {text_of(op.subject)} runs in each iteration of a loop"
    if origin := _origin_of(op.index):
        help = "if the data is known to be valid, launch with `checked=False`"
        return "R0107", message, help, [f"the index depends on {origin}"]
    help = "bound the index by the array's length, with `range`, `if`, `min` or `%`"
    return "R0107", message, help, ["the code around it is not known to keep the index in range"]


def _long_division(divisor: SSAValue) -> Remark | None:
    if constant_value(divisor) is not None:
        return None
    reason = f"the divisor depends on {_origin_of(divisor) or 'the thread or the iteration'}"
    help = "make both operands `np.int32`, or pass the divisor as an argument"
    return "R0108", "this division takes 64 bits, which is slow on a GPU", help, [reason]


def _local_in_memory(op: AccessOp) -> Remark | None:
    if not isinstance(array := root_of(op.array).owner, AllocOp) or _is_fixed(op):
        return None
    name = f"`{array.result.name_hint}`" if array.result.name_hint else "a local array"
    help = f"index it with constants, in loops of at most {LONGEST_LOOP} iterations"
    reason = "this index is not known at compile time, and registers cannot be indexed"
    return "R0109", f"{name} is kept in memory, and not in registers", help, [reason]


def _is_in_a_loop(op: Operation) -> bool:
    return any(isinstance(each, ForOp | LoopOp) for each in ancestors(op))


def _is_fallback(op: Operation) -> bool:
    marked = (each for each in ancestors(op) if FALLBACK in each.attributes)
    return any(each.regions[0].is_ancestor(op) for each in marked)


def _origin_of(value: SSAValue) -> str | None:
    """Names an input of `value` about which the analyses know nothing, if there is one."""
    for source in sources_of(value):
        op = source.owner
        if isinstance(op, LoadOp | AtomicOp):
            name = root_of(op.array).name_hint
            return f"data from `{name}`" if name else "data from memory"
        if isinstance(op, CallOp):
            return "the result of a function that is too long to inline"
        function = None if isinstance(op, Operation) else op.parent_op()
        if isinstance(function, FuncOp) and not function.entry:
            return "a parameter of a function that is too long to inline"
    return None


def _is_fixed(op: AccessOp) -> bool:
    """Whether the access's indices become constants when LLVM has unrolled the marked loops."""

    def is_unrolled(value: SSAValue) -> bool:
        loop = None if isinstance(value.owner, Operation) else value.owner.parent_op()
        return isinstance(loop, ForOp) and bool(loop.unrolled) and value is loop.body.block.args[0]

    return all(is_unrolled(source) for index in op.indices for source in sources_of(index))

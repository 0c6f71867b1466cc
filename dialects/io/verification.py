"""Verifies a whole module, with xDSL's own rules and with those that xDSL does not check."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from xdsl.dialects import arith
from xdsl.dialects.builtin import AnyFloat, ModuleOp
from xdsl.ir import Block, ErasedSSAValue, Operation, SSAValue
from xdsl.traits import IsolatedFromAbove, IsTerminator, NoTerminator
from xdsl.utils.hints import isa

from ...core.abi.assumptions import Symbols
from ...core.abi.cpu_launch import MOST_SHARED_BYTES
from ...core.errors import CompileError
from ...core.messages.diagnostics import suggestion
from ...core.targets.geometry import MAX_THREADS
from ...core.types.value_types import ArrayType, Space
from .. import module as header
from ..attributes import ir_type
from ..call_graph import ops_in
from ..ops.control import ExitOp, TakesYield
from ..ops.functions import ArgumentOp, CallOp, ComputedOp, FuncOp, ReturnOp
from ..ops.over import OverOp
from ..tiles.copy_engine import CopyBoxOp


class Fault(NamedTuple):
    """A verification error in an op. For a module, `attribute` names the attribute at fault."""

    op: Operation
    message: str
    attribute: str = ""


def is_kernel(module: ModuleOp) -> bool:
    """Returns whether the module is meant to hold a kernel. `fencepost opt` also takes others."""
    return header.VERSION in module.attributes or any(isinstance(o, FuncOp) for o in module.ops)


def find_fault(module: ModuleOp) -> Fault | None:
    """Returns the first verification error, if any. Each check relies on those before it."""
    for check in (_structure, _ops, *((_header, _functions) if is_kernel(module) else ())):
        if fault := next(check(module), None):
            return fault
    return None


def _structure(module: ModuleOp) -> Iterator[Fault]:
    """Checks terminators, and that each definition dominates its uses, which xDSL does not."""
    defined: dict[SSAValue, Operation] = {}

    def visit(owner: Operation, scope: Operation) -> Iterator[Fault]:
        scope = owner if owner.has_trait(IsolatedFromAbove) else scope
        for region in owner.regions:
            known = len(defined)
            for block in region.blocks if len(region.blocks) > 1 else ():
                # Dominance among blocks is LLVM's to check.
                defined.update(dict.fromkeys(_values(block), scope))
            for block in region.blocks:
                defined.update(dict.fromkeys(block.args, scope))
                last = block.last_op
                if not (owner.has_trait(NoTerminator) or (last and last.has_trait(IsTerminator))):
                    message = f"a region of `{owner.name}` does not end in a terminator"
                    yield Fault(last or owner, message)
                for op in block.ops:
                    for value in op.operands:
                        if defined.get(value) is not scope:
                            yield Fault(op, f"`{op.name}` uses a value {_why_unknown(value)}")
                    if op.regions:
                        yield from visit(op, scope)
                    defined.update(dict.fromkeys(op.results, scope))
            while len(defined) > known:
                defined.popitem()

    return visit(module, module)


def _values(block: Block) -> list[SSAValue]:
    return [*block.args, *(result for op in block.ops for result in op.results)]


def _why_unknown(value: SSAValue) -> str:
    if isinstance(value, ErasedSSAValue):
        return "whose op was erased"
    if value.owner.parent is None:
        return "whose op is not in the module: it was removed, or never inserted"
    return "that is not defined before it, in its own region or one around that"


def _ops(module: ModuleOp) -> Iterator[Fault]:
    """Runs the verifier of each op."""
    for op in [module, *(op for block in module.body.blocks for op in ops_in(block))]:
        try:
            op.verify(verify_nested_ops=False)
            if isinstance(op, arith.ExtFOp | arith.TruncFOp):
                _check_widths(op)
        except RecursionError:
            raise
        except Exception as error:  # a verifier may crash on a fault that another one reports
            yield Fault(op, f"`{op.name}` is malformed: {' '.join(str(error).split())[:400]}")


def _check_widths(op: arith.ExtFOp | arith.TruncFOp) -> None:
    """Checks that a float extension widens and a truncation narrows, as xDSL does for integers."""
    given, result, widens = op.input.type, op.result.type, isinstance(op, arith.ExtFOp)
    if isa(given, AnyFloat) and isa(result, AnyFloat):
        narrow, wide = (given, result) if widens else (result, given)
        if narrow.bitwidth >= wide.bitwidth:
            raise ValueError(f"{result} is not {'wider' if widens else 'narrower'} than {given}")


def _header(module: ModuleOp) -> Iterator[Fault]:
    """Checks the module's attributes."""
    for name in module.attributes:
        if name.startswith("kernel.") and name not in header.MEANINGS:
            hint = suggestion(name, header.MEANINGS) or "remove it"
            yield Fault(module, f"there is no attribute `{name}`: {hint}", name)
    if header.VERSION not in module.attributes:
        yield Fault(module, f"the module has no `{header.VERSION} = {header.FORMAT_VERSION}`")
    for name, read in (
        (header.TARGET, header.target_of),
        (header.OPTIONS, header.options_of),
        (header.OVER, header.rank_of),
        (header.WALK, header.walk_of),
        (header.TILES, header.tiling_of),
        (header.PARAMETERS, _check_parameters),
        (header.TILES, _check_tiling),
        (header.LAUNCH, header.launch_of),
        (header.ASSUMED, _check_assumptions),
        (header.SHAPE, _check_shape),
        (header.SIGNATURE, header.signature_of),
        (header.SOURCES, header.sources_of),
        *((name, None) for name in (header.BY_KEYWORD, header.ADDED, header.CONSTANTS)),
    ):
        try:
            read(module) if read else header.texts_of(module, name)
        except CompileError as error:
            yield Fault(
                module, f"{error.diagnostics[0].message}: {error.diagnostics[0].help}", name
            )
        except (ValueError, TypeError) as error:
            yield Fault(module, f"`{name}` is malformed: {error}", name)


def _check_parameters(module: ModuleOp) -> None:
    parameters = header.layout_of(module).parameters
    for name, count in Counter(parameter.name for parameter in parameters).items():
        if count > 1:
            raise ValueError(f"it has `{name}` twice")
    for parameter in parameters:
        type = parameter.type
        if isinstance(type, ArrayType) and type.space is not Space.GLOBAL:
            raise ValueError(f"`{type}` is not the type of an argument")


def _check_tiling(module: ModuleOp) -> None:
    layout = header.layout_of(module)
    threads, shared_bytes, maps = layout.tiling
    if not (0 <= threads <= MAX_THREADS and 0 <= shared_bytes <= MOST_SHARED_BYTES):
        raise ValueError("no block has so many threads or so much memory")
    for each in maps:
        rank = getattr(dict(layout.parameters).get(each.array), "ndim", None)
        if sorted(each.axes) != [*range(rank or 0)] or len(each.box) != rank:
            raise ValueError(f"the tensor map of `{each.array}` does not fit that parameter")


def _check_assumptions(module: ModuleOp) -> None:
    conditions, computed, _ = header.assumptions_of(module)
    _check_expressions(module, [*conditions, *computed])


def _check_shape(module: ModuleOp) -> None:
    if header.SHAPE in module.attributes:
        _check_expressions(module, shape := header.texts_of(module, header.SHAPE))
        if len(shape) != (header.rank_of(module) or 0):
            raise ValueError(f"it needs one expression for each axis of `{header.OVER}`")


def _check_expressions(module: ModuleOp, expressions: list[str]) -> None:
    if expressions:
        symbols = Symbols(header.layout_of(module))
        try:
            symbols.compile([], expressions)([0] * len(symbols.names))
        except (TypeError, AttributeError):
            raise ValueError("an expression gives a function the wrong arguments") from None


def _functions(module: ModuleOp) -> Iterator[Fault]:
    """Checks the rules that involve several ops: of the entry, parameters, calls and exits."""
    if header.is_lowered(module):
        return
    functions = {op.sym_name.data: op for op in module.ops if isinstance(op, FuncOp)}
    entries = [function for function in functions.values() if function.entry]
    if len(entries) != 1:
        message = f"a module needs one `kernel.func entry`, and this has {len(entries)}"
        yield Fault(entries[1] if entries else module, message)
    declared = {p.name: ir_type(p.type) for p in header.layout_of(module).parameters}
    computed = len(header.texts_of(module, header.COMPUTED))
    maps = len(header.texts_of(module, header.TENSOR_MAPS))
    direct = list(entries[0].body.block.arg_types)
    if direct != list(declared.values())[: len(direct)]:
        yield Fault(entries[0], f"the kernel's arguments differ from `{header.PARAMETERS}`")
    for op in ops_in(module.body.block):
        if isinstance(op, FuncOp) and op.parent_op() is not module:
            yield Fault(op, "a function cannot be inside another op")
        elif isinstance(op, ArgumentOp) and declared.get(op.parameter_name) != op.result.type:
            message = f"`{header.PARAMETERS}` has no `{op.parameter_name}` of type {op.result.type}"
            yield Fault(op, message)
        elif isinstance(op, OverOp) and not 0 <= op.axis.value.data < (header.rank_of(module) or 0):
            yield Fault(op, f"`{header.OVER}` gives the shape no such axis")
        elif isinstance(op, ComputedOp) and not 0 <= op.number.value.data < computed:
            yield Fault(op, f"`{header.COMPUTED}` has no such expression")
        elif isinstance(op, CopyBoxOp) and not 0 <= op.map.value.data < maps:
            yield Fault(op, f"`{header.TENSOR_MAPS}` has no such entry")
        elif isinstance(op, CallOp):
            yield from _call(op, functions)
        elif isinstance(op, TakesYield):
            for inner in ops_in(op.regions[0].block):
                target = inner.target() if isinstance(inner, ExitOp) else inner
                if isinstance(inner, ReturnOp) or not (target and op.is_ancestor(target)):
                    yield Fault(inner, f"`{inner.name}` cannot leave the body of `{op.name}`")


def _call(op: CallOp, functions: dict[str, FuncOp]) -> Iterator[Fault]:
    name = op.callee_name
    callee = functions.get(name)
    if callee is None:
        hint = suggestion(name, functions)
        yield Fault(op, f"there is no function `{name}`" + (f": {hint}" if hint else ""))
    elif callee.entry:
        yield Fault(op, "the kernel itself cannot be called")
    elif (tuple(op.operand_types), tuple(op.result_types)) != (
        callee.function_type.inputs.data,
        callee.outputs,
    ):
        yield Fault(op, f"this call does not fit `{name}`, whose type is {callee.function_type}")

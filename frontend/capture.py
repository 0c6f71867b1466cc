"""The front end's entry point: captures a function for example arguments as an IR module."""

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from types import FunctionType
from typing import Any, NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block

from ..core import limits
from ..core.abi.domain import Domain
from ..core.errors import CompileError, refusal
from ..core.host.annotations import signature_of
from ..core.host.libraries import is_frozen_function
from ..core.host.reads import Expectation, ReadLog, Step
from ..core.messages.diagnostics import Diagnostic, count
from ..core.settings import Options
from ..core.targets.geometry import WARP_SIZE
from ..core.types.arrays import CPU, describe_if_supported
from ..core.types.results import ResultType
from ..core.types.signatures import Known
from ..core.types.value_types import ArrayType
from ..dialects.call_graph import ops_in
from ..dialects.cleanup import remove_unused
from ..dialects.module import (
    set_options,
    set_parameters,
    set_rank,
    set_sources,
    set_version,
    set_warp_size,
)
from ..dialects.ops.functions import ArgumentOp, CallOp, FuncOp, ReturnOp
from . import arrays as numpy_arrays
from . import builtins, tiles
from .call_header import record_call_signature
from .evaluate.functions import definition_of, run_body
from .evaluate.joins import Merge
from .needs import Need, Needs
from .objects import containers
from .objects.cached_properties import verify_cached_reads
from .objects.changes import verify_changes
from .objects.host import BindingTime, Host, Tables
from .program import Program
from .random_draws import repeated_draws
from .remarks import select_remarks
from .syntax import expressions, statements
from .tracer import LimitReached, Tracer
from .values import ArrayValue, Dict, Function, Scalar, Value, with_leaves

_IMPORTED_FOR_THEIR_HANDLERS = (builtins, containers, expressions, numpy_arrays, statements, tiles)
_ENDLESS = f"the kernel's types and memory are not settled after {limits.ATTEMPTS} passes over it"


@dataclass(frozen=True)
class Captured:
    """The result of a capture.

    If there are `errors`, the module is incomplete, and is only good for finding more errors by
    validation.
    """

    module: ModuleOp
    log: ReadLog
    parameters: dict[str, int]
    """For each kernel parameter, the index of the read in `log` that gives its value."""
    exceptions: dict[str, type[BaseException]]
    errors: tuple[Diagnostic, ...]
    remarks: tuple[Diagnostic, ...]
    result: ResultType | None


def capture(
    function: FunctionType,
    arguments: Mapping[str, Any],
    options: Options,
    array_types: Mapping[str, ArrayType] = {},
    domain: Domain | None = None,
    warp_size: int = WARP_SIZE,
    *,
    takes_tables: bool = False,
    is_for_a_gradient: bool = False,
) -> Captured:
    """Captures `function`, specialised for `arguments`: one for each parameter, in order.

    An array whose path is in `array_types` gets that type in place of its own. `domain` describes
    the shape of a launch by `k.over(shape)`, and is None for a launch with a grid and a block.
    `takes_tables` takes small captured NumPy arrays by value, even if no argument is on a GPU.
    `is_for_a_gradient` adds the rules for the derivatives of the library's functions.
    """
    definitions: dict[int, Any] = {}

    def attempts(tables: Tables, needed: frozenset[str]) -> _Outcome:
        needs, left = Needs(), limits.ATTEMPTS
        if is_for_a_gradient:
            needs.ask(Need.DERIVATIVES)
            needs.advance()
        while True:
            program = Program(options, Host(needed, array_types, needs, tables), domain, warp_size)
            program.definitions, left = definitions, left - 1
            try:
                captured = _attempt(function, arguments, program)
            except LimitReached:
                if not (needs.advance() and left):
                    raise CompileError(_distinct(program.errors)) from None
            else:
                if not needs.advance():
                    return _Outcome(captured, program)
                if not left:
                    raise refusal(
                        "E0105", _ENDLESS, "split the kernel, or change fewer objects in place"
                    )

    arrays = filter(None, map(describe_if_supported, arguments.values()))
    tables = Tables.CAPTURED if takes_tables else Tables.NONE
    tables = Tables.ALL if any(array.device != CPU for array in arrays) else tables
    first = _with_fewest_constants(functools.partial(attempts, tables))
    # A table that is written has to be passed by its address. One whose values are needed at
    # compile time, or that is beside a GPU's array, has to be taken by value.
    host = first.program.host
    is_mixed = len({host.devices.get(name) for name in first.captured.parameters} - {None}) > 1
    if host.has_tables and (first.captured.errors or (is_mixed and tables is not Tables.ALL)):
        if first.captured.errors and tables is not Tables.NONE:
            other = Tables.NONE
        else:
            other = Tables.ALL if is_mixed else Tables.CAPTURED
        second = _with_fewest_constants(functools.partial(attempts, other))
        if not second.captured.errors:
            return second.captured
    return first.captured


class _Outcome(NamedTuple):
    captured: Captured
    program: Program

    @property
    def flaw(self) -> int:
        """2 for errors, 1 if types met that are better kept apart, and otherwise 0."""
        return 2 if self.captured.errors else int(self.program.has_compromised)


def _with_fewest_constants(attempts: Callable[[frozenset[str]], _Outcome]) -> _Outcome:
    """Captures with the numbers that function arguments capture left to run time where possible.

    If that has a flaw, the kernel may need some at compile time. So it tries with all of them as
    constants, and then returns each one to run time if the capture is no worse that way.
    """
    first = best = attempts(needed := frozenset[str]())
    while best.flaw and (undecided := best.program.host.undecided):
        best = attempts(needed := needed | {*undecided})
    if first.flaw == 1 and best.flaw:
        return first
    for path in [] if best.captured.errors else sorted(needed):
        if (fewer := attempts(needed - {path})).flaw <= best.flaw:
            best, needed = fewer, needed - {path}
    return best


def _attempt(function: FunctionType, arguments: Mapping[str, Any], program: Program) -> Captured:
    """Captures the kernel once."""
    host = program.host
    definition = definition_of(program, function)
    if isinstance(definition, Diagnostic):
        raise CompileError([definition])
    root = host.read(None, Step.KERNEL, None, function.__name__, function)
    host.first_read(root, function)
    code = host.read(root, Step.ATTRIBUTE, "__code__", function.__name__, function.__code__)
    host.expect(code, Expectation.IDENTITY, function.__code__)

    block = Block()
    t = Tracer(
        program,
        definition,
        Function(function, None if is_frozen_function(function) else root),
        block,
        None,
    )
    name = program.unique(definition.name)
    inputs = [_argument(t, i, *item) for i, item in enumerate(arguments.items())]
    # An argument that is a plain number or array becomes a block argument of the entry function.
    direct: list[str] = []
    for i, value in enumerate(inputs):
        if isinstance(value, Scalar | ArrayValue) and isinstance(op := value.ir.owner, ArgumentOp):
            direct.append(op.parameter_name)
            argument = block.insert_arg(value.ir.type, len(block.args))
            inputs[i], program.flows[argument] = with_leaves(value, iter([argument])), [value.ir]
    Merge({}).close(t, run_body(t, inputs).edges, ReturnOp)
    verify_changes(program)
    program.errors += filter(None, program.unbound_reads.values())
    host.finish()
    remove_unused(block)
    entry = FuncOp(name, block, entry=True, python_name=definition.name)
    entry.location = t.ir.location
    verify_cached_reads(program, entry)
    signature = signature_of(function)
    return _assemble_module(program, signature, entry, direct, t.remarks)


def _argument(t: Tracer, position: int, name: str, found: Any) -> Value:
    """Returns the value of one kernel argument, whose numbers are constants only for `fp.Const`."""
    host, function = t.program.host, t.owner.function
    is_const = isinstance(found, Known) or name in t.definition.compile_time_parameters
    binding_time = BindingTime.COMPILE_TIME if is_const else BindingTime.RUN_TIME
    found = found.value if isinstance(found, Known) else found
    read = host.read(None, Step.ARGUMENT, position, name, found)
    if signature_of(function).parameters[name].kind.name != "VAR_KEYWORD":
        return host.adopt(t.ir, found, read, binding_time, name)
    values = host.adopt_keywords(t.ir, found, read, binding_time, name)
    return t.settle(Dict(tuple(values), tuple(found)))


def _distinct(errors: list[Diagnostic]) -> tuple[Diagnostic, ...]:
    """Returns the first error for each code and source span."""
    first: dict[object, Diagnostic] = {}
    for error in errors:
        first.setdefault((error.code, error.span), error)
    return tuple(first.values())


def _add_index_note(error: Diagnostic, domain: Domain) -> Diagnostic:
    """Adds a note to an error that may come from mixing up an int index and a tuple index."""
    if domain.is_tuple and "tuple[int" in error.message:
        note = f"`fp.index()` is a tuple of {count(domain.rank, 'int')}, as the launch's shape is"
    elif not domain.is_tuple and "`int` cannot be" in error.message:
        note = "`fp.index()` is an int, as the launch's shape is"
    else:
        return error
    return replace(error, notes=(*error.notes, note))


def _assemble_module(
    program: Program,
    signature: inspect.Signature,
    entry: FuncOp,
    direct: list[str],
    remarks: list[Diagnostic],
) -> Captured:
    """Builds the module, from only the functions and parameters that the kernel reaches.

    `direct` names the parameters that are block arguments of `entry`. They come first.
    """
    unreached = {each.name: each for each in program.specialisations.values()}
    functions = [entry]
    used = dict.fromkeys(direct)
    for function in functions:
        for op in ops_in(function.body.block):
            if isinstance(op, ArgumentOp):
                used[op.parameter_name] = None
            elif isinstance(op, CallOp) and (callee := unreached.pop(op.callee_name, None)):
                assert callee.op is not None
                functions.append(callee.op)
                remarks = remarks + callee.remarks if callee.remarks else remarks
    if not program.errors:
        remarks = remarks + repeated_draws(functions, program.draws)
    supplied = [program.host.parameters[name] for name in used]
    parameters = [parameter for parameter, _ in supplied]
    module = ModuleOp(list(functions))
    module.location = entry.location
    indices = {parameter.name: read.index for parameter, read in supplied}
    set_version(module)
    set_options(module, program.options)
    if program.domain:
        set_rank(module, program.domain.rank)
    if program.warp_size:
        set_warp_size(module, program.warp_size)
    record_call_signature(module, signature, program.host, indices)
    set_parameters(module, parameters)
    set_sources(module, {name.data: path for path, name in program.sources.items()})
    errors, shown = _distinct(program.errors), select_remarks(remarks, parameters)
    if program.domain:
        errors = tuple(_add_index_note(error, program.domain) for error in errors)
    return Captured(
        module, program.host, indices, program.exceptions, errors, shown, program.result
    )

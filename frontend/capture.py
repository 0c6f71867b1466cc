"""The front end's entry point: captures a function for example arguments as an IR module."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, replace
from types import FunctionType
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block

from ..core.abi.domain import Domain
from ..core.errors import CompileError
from ..core.host.annotations import signature_of
from ..core.host.libraries import is_frozen_function
from ..core.host.reads import Expectation, ReadLog, Step
from ..core.messages.diagnostics import Diagnostic, count
from ..core.settings import Options
from ..core.targets.geometry import WARP_SIZE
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
from . import builtins
from .call_header import record_call_signature
from .evaluate.functions import definition_of, run_body
from .evaluate.joins import Merge
from .objects.host import BindingTime, Host
from .program import Program
from .random_draws import repeated_draws
from .remarks import select_remarks
from .syntax import expressions, statements
from .tracer import LimitReached, Tracer
from .values import ArrayValue, Function, Keywords, Scalar, Value, with_leaves

_IMPORTED_FOR_THEIR_HANDLERS = (builtins, expressions, statements)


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
) -> Captured:
    """Captures `function`, specialised for `arguments`: one for each parameter, in order.

    An array whose path is in `array_types` gets that type in place of its own. `domain` describes
    the shape of a launch by `k.over(shape)`, and is None for a launch with a grid and a block.
    """

    def attempt(needed: frozenset[str]) -> tuple[Captured, list[str]]:
        program = Program(options, Host(needed, array_types), domain, warp_size)
        return _attempt(function, arguments, program)

    captured, undecided = attempt(frozenset())
    if not captured.errors or not undecided:
        return captured
    # The numbers that a function argument captures are run-time values, unless the kernel needs
    # them at compile time, which may be what failed. Retry with all of them as constants, and then
    # return each one to run time if the capture still succeeds that way.
    needed = frozenset[str]()
    while captured.errors and undecided:
        needed |= set(undecided)
        captured, undecided = attempt(needed)
    for path in [] if captured.errors else sorted(needed):
        fewer, _ = attempt(needed - {path})
        if not fewer.errors:
            captured, needed = fewer, needed - {path}
    return captured


def _attempt(
    function: FunctionType, arguments: Mapping[str, Any], program: Program
) -> tuple[Captured, list[str]]:
    """Captures the kernel once.

    Also returns the paths of the numbers that were left to run time but could be made constants.
    """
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
            inputs[i] = with_leaves(value, iter([argument]))
    try:
        Merge({}).close(t, run_body(t, inputs).edges, ReturnOp)
    except LimitReached:
        raise CompileError(_distinct(program.errors)) from None
    host.finish()
    remove_unused(block)
    entry = FuncOp(name, block, entry=True, python_name=definition.name)
    entry.location = t.ir.location
    signature = signature_of(function)
    return _assemble_module(program, signature, entry, direct, t.remarks), list(host.undecided)


def _argument(t: Tracer, position: int, name: str, found: Any) -> Value:
    """Returns the value of one kernel argument, whose numbers are constants only for `fp.Const`."""
    host, function = t.program.host, t.owner.function
    is_const = isinstance(found, Known) or name in t.definition.compile_time_parameters
    binding_time = BindingTime.COMPILE_TIME if is_const else BindingTime.RUN_TIME
    found = found.value if isinstance(found, Known) else found
    read = host.read(None, Step.ARGUMENT, position, name, found)
    if signature_of(function).parameters[name].kind.name != "VAR_KEYWORD":
        return host.adopt(t.ir, found, read, binding_time, name)
    return Keywords(tuple(host.adopt_keywords(t.ir, found, read, binding_time, name)), tuple(found))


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

"""Calls a Python function: specialises it for its arguments, and emits a `kernel.call`.

A specialisation is traced once for each combination of argument types and compile-time arguments.
In recursion, a constant argument that changes from one level to the next becomes a run-time value,
so that specialisation terminates, and the result type is found as a fixed point.
"""

from __future__ import annotations

import ast
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import compress, islice, pairwise
from types import FunctionType
from typing import Any

from xdsl.ir import Block

from ...core import limits
from ...core.abi.call_signature import KNOWN_AT_COMPILE_TIME, marked_parameters
from ...core.host.libraries import Origin, is_frozen, module_of, origin_of
from ...core.host.received_sources import NO_FILE
from ...core.messages.diagnostics import Diagnostic, Span
from ...core.stack import deep_stack
from ...dialects.builder import name_value
from ...dialects.cleanup import remove_unused
from ...dialects.ops.control import UnreachableOp
from ...dialects.ops.functions import CallOp, FuncOp, ReturnOp
from ...language import random
from .. import library
from ..library.primitives import IN_BOUNDS
from ..needs import Need
from ..program import Program, Specialisation
from ..registry import WITH_RULES, builtin
from ..remarks import is_draw, note_draw
from ..source.definitions import Definition
from ..source.lookup import (
    ChangedSourceError,
    NoSourceError,
    find_definition,
    first_line,
)
from ..source.matching import without_matches
from ..source.shadowing import unshadowed
from ..source.syntax_tree import parameters_of
from ..tracer import RESULT, Abandoned, Join, PathEnded, Tracer
from ..values import (
    INVALID,
    NONE,
    UNBOUND,
    ArrayValue,
    Binding,
    Closure,
    Function,
    GeneratorCall,
    Group,
    Struct,
    Tuple,
    Unusable,
    Value,
    copied,
    leaves,
    number_type,
    with_leaves,
)
from .arguments import bind_parameters
from .cells import new_cell
from .closures import captured_variables, default_count, seal, sealed_closures
from .joins import Merge, merge_variable, report_unusable
from .unification import MismatchError, coerce, generalised, ir_types, link, renewed, unify

_LIBRARY = (library.__name__, random.__name__)
"""The modules whose functions implement builtins. Errors in them point at the user's call."""
_ONLY_ON_THE_HOST = ("enum", "random")
_NO_SOURCE_HELP = (
    "define it in a file or a notebook, or run its text with `fp.define` and not `exec`"
)
_PICKLED_HELP = (
    "a pickled function has no source: put it in a module that the workers can import, or let the "
    "task refer to any kernel of the script, which brings the script's text"
)


def definition_of(program: Program, function: FunctionType) -> Definition | Diagnostic:
    """Returns the parsed source of a function, or a diagnostic that says why it cannot compile."""
    code = function.__code__
    if known := program.definitions.get(id(code)):
        program.host.portable &= not known[1].has_moved
        return known[1]
    name = f"`{function.__name__}`"
    span = Span(code.co_filename, code.co_firstlineno, 1, 2)
    try:
        node, file = find_definition(function)
    except NoSourceError:
        return Diagnostic(
            "E0101",
            f"the source of {name} is not available",
            _PICKLED_HELP if code.co_filename == NO_FILE else _NO_SOURCE_HELP,
            notes=(f"it was compiled from {code.co_filename}",),
        )
    except ChangedSourceError:
        return Diagnostic(
            "E0102",
            f"the source of {name} has changed since it was imported",
            "reload the module with `importlib.reload`, or restart Python",
            span,
            notes=(
                "an import hook that rewrites functions has the same effect, and so has a stale "
                "`__pycache__` after an edit that kept the file's size and time",
            ),
        )
    scopes = code.co_qualname.split(".")
    classes = [a for a, b in pairwise(scopes) if "<locals>" not in (a, b)]
    definition = Definition(
        unshadowed(without_matches(node)),
        file,
        internal=module_of(function).startswith(_LIBRARY),
        owner=classes[-1] if classes else "",
    )
    if isinstance(node, ast.AsyncFunctionDef):
        message = f"{name} is an `async` function, which a kernel cannot run"
        return Diagnostic("E0103", message, "write a plain function", definition.span(node))
    definition.has_moved = first_line(node) != code.co_firstlineno
    program.host.portable &= not definition.has_moved
    definition.in_bounds = IN_BOUNDS in vars(function)
    aliased = marked_parameters(function, KNOWN_AT_COMPILE_TIME)
    definition.compile_time_parameters |= frozenset(aliased)
    program.definitions[id(code)] = code, definition
    return definition


def is_foreign(function: FunctionType) -> bool:
    """Whether a function is host code of Python, NumPy or fencepost.

    Our own device code is not foreign: it lies in `_LIBRARY`, or in a package named `kernels`,
    which is compiled as a user's code is.
    """
    module, origin = module_of(function), origin_of(function)
    if origin is Origin.FENCEPOST:
        return not (module.startswith(_LIBRARY) or ".kernels." in module)
    return origin is Origin.STANDARD or is_frozen(module)


def can_trace(function: FunctionType) -> bool:
    """Whether a call of `function` is traced. Most of the standard library is, as in `colorsys`."""
    module = module_of(function)
    is_plain = origin_of(function) is Origin.STANDARD and module not in _ONLY_ON_THE_HOST
    return not is_foreign(function) or (is_plain and not is_frozen(module))


def _recursion_key(value: Value) -> Hashable:
    """Returns a key that is equal for values which differ only in their constants and extents."""
    if isinstance(value, ArrayValue):
        return value.type.element, value.type.ndim
    if isinstance(value, Group):
        return value.tag, *map(_recursion_key, value.items)
    return number_type(value) or value.key


def call_function(
    t: Tracer,
    callee: Function | Closure,
    arguments: Sequence[Value],
    keywords: Mapping[str, Value],
) -> Value:
    """Calls a Python function, with the rule for its derivative if it has one that is needed."""
    handler = WITH_RULES.get(callee.function) if isinstance(callee, Function) else None
    is_needed = handler and (Need.DERIVATIVES,) in t.program.needs
    return (handler if handler and is_needed else call_as_written)(t, callee, arguments, keywords)


def call_as_written(
    t: Tracer,
    callee: Function | Closure,
    arguments: Sequence[Value],
    keywords: Mapping[str, Value],
) -> Value:
    """Calls the specialisation of `callee` for these arguments, tracing it first if it is new."""
    program = t.program
    if isinstance(callee, Closure):
        definition, owner = callee.definition, callee.owner
    else:
        definition, owner = definition_of(program, callee.function), callee
    if isinstance(definition, Diagnostic):
        t.fail(definition.code, definition.message, definition.help, notes=definition.notes)
    inputs = bind_parameters(t, callee, definition, arguments, keywords)
    if isinstance(callee, Closure):
        sealed = seal(t, callee)
        assert isinstance(sealed, Closure)
        # Defaults have been applied, so the body has no use for them.
        items = (*[NONE] * default_count(sealed), *sealed.items[default_count(sealed) :])
        inputs.append(replace(sealed, items=items))

    if definition.is_generator:
        return GeneratorCall(tuple(inputs), "generator", definition, owner)

    names = [parameter.arg for parameter in parameters_of(definition.node)] + [""]
    fixed = definition.compile_time_parameters
    recursion_key = (
        definition,
        owner.key,
        *(
            v.key if name in fixed else _recursion_key(v)
            for name, v in zip(names, inputs, strict=False)
        ),
    )
    templates = inputs
    if active := program.in_progress.get(recursion_key):
        # A recursive call: constants that change from one level to the next become run-time values.
        templates = [_unify_or_keep(a, b) for a, b in zip(inputs, active, strict=True)]
    key = (definition, owner.key, *(template.key for template in templates))
    target = program.specialisations.get(key)
    if target is None:
        target = program.specialisations[key] = Specialisation(program.unique(definition.name))
        program.in_progress[recursion_key] = templates
        target.parameters = [renewed(template) for template in templates]
        try:
            with deep_stack():
                _trace_specialisation(t, target, definition, owner, target.parameters)
        finally:
            program.in_progress[recursion_key] = active or []
    elif target.op is None:
        target.recursive = True
    result = _emit_call(t, target, inputs, templates)
    if is_draw(t, callee):
        note_draw(t, inputs)
    return result


def _unify_or_keep(value: Value, other: Value) -> Value:
    try:
        return unify([value, other], compromises=False)
    except MismatchError:
        return value


def _emit_call(
    t: Tracer, target: Specialisation, inputs: Sequence[Value], templates: Sequence[Value]
) -> Value:
    """Emits the `kernel.call` of a specialisation, unless its body does nothing at run time."""
    result = target.result
    if isinstance(result, Unusable):
        t.abandon()
    for value, parameter in zip(inputs, target.parameters, strict=True):
        link(value, parameter)
    body = target.op.body.block if target.op else None
    if result and body and isinstance(body.first_op, ReturnOp) and not body.first_op.operands:
        return result  # the whole call was evaluated at compile time
    operands = coerce(t, Tuple(tuple(inputs)), Tuple(tuple(templates)))
    if target.used is not None:
        operands = list(compress(operands, target.used))
    call = t.ir.add(CallOp(target.name, operands, ir_types(result or NONE)))
    if result is None:
        t.end_path(UnreachableOp())
    t.program.flows.update(zip(call.results, ([leaf.ir] for leaf in leaves(result)), strict=True))
    return with_leaves(result, iter(call.results))


def _trace_specialisation(
    caller: Tracer,
    target: Specialisation,
    definition: Definition,
    owner: Function,
    templates: Sequence[Value],
) -> None:
    """Traces the function's body, and stores its IR and its result's template in `target`.

    A recursive function is first assumed never to return, and is then traced again until its result
    type reaches a fixed point.
    """
    program = caller.program
    if caller.call_depth >= limits.CALL_DEPTH:
        caller.limit(
            f"helpers are specialised more than {limits.CALL_DEPTH} calls deep",
            "flatten the chain of calls, or keep the types and `fp.Const` arguments of a "
            "recursive function the same at each level",
        )
    while True:
        known, failures = len(program.specialisations), program.failures
        block = Block(arg_types=ir_types(Tuple(tuple(templates))))
        t = Tracer(program, definition, owner, block, caller)
        t.specialisation = target
        given = ([leaf.ir] for leaf in leaves(Tuple(tuple(templates))))
        program.flows.update(zip(block.args, given, strict=True))
        fresh = iter(block.args)
        returns = run_body(t, [with_leaves(template, fresh) for template in templates])
        assumed = target.result
        results = [edge.variables[RESULT] for edge in returns.edges]
        if assumed and results:
            results.append(Binding(assumed, results[0].node))
        result = merge_variable(t, RESULT, results) if results else None
        if result and isinstance(result.value, Unusable):
            result = _report_result(t, result.value, results)
        if not target.recursive or result is None or program.failures > failures:
            break
        if assumed and assumed.key == result.value.key:
            break
        target.result = generalised(result.value)
        # Specialisations made during this attempt may depend on the old result type.
        for key in list(islice(program.specialisations, known, None)):
            del program.specialisations[key]

    if result and assumed and assumed.key == result.value.key:
        link(result.value, assumed)  # the recursive calls have returned that template
    merge = Merge({RESULT: result})
    merge.close(t, returns.edges, ReturnOp)
    remove_unused(block)
    if not target.recursive:
        target.used = [argument.first_use is not None for argument in block.args]
        for argument in reversed(block.args):
            if argument.first_use is None:
                block.erase_arg(argument)
    failed = result is None and program.failures > failures
    target.result = INVALID if failed else result.value if result else None
    target.remarks = t.remarks
    target.op = FuncOp(target.name, block, merge.types, python_name=definition.name)
    target.op.location = t.ir.location


def _report_result(t: Tracer, fault: Unusable, results: Sequence[Binding]) -> Binding:
    """Reports that the paths of a function return values that cannot be merged."""
    with t.at(t.definition.node):
        try:
            if fault is INVALID:
                report_unusable(t, fault)
            message = fault.message.replace("the result", f"the result of `{t.definition.name}`")
            t.fail(fault.code, message, fault.help, labels=fault.labels)
        except Abandoned:
            return Binding(INVALID, results[0].node)


def bind_inputs(t: Tracer, inputs: Iterable[Value]) -> None:
    """Sets up a function's variables.

    `inputs` has a value for each parameter and then, for a nested function, its sealed closure.
    """
    values, definition = list(inputs), t.definition
    t.inherited = {c.definition for c in sealed_closures(Tuple(tuple(values)))}
    # An `__init__` hands its instance back, so no other value can miss the changes to it.
    is_making = definition.instance and isinstance(values[0], Struct) and values[0].is_unfinished
    t.held += values[bool(is_making) :]
    for name in () if definition.internal else definition.locals:
        if (Need.MAYBE_UNBOUND, name) in t.program.needs:
            t.variables[name] = Binding(UNBOUND, definition.node)
    parameters = parameters_of(definition.node)
    for parameter, value in zip(parameters, values, strict=False):
        for leaf in leaves(value):
            name_value(leaf.ir, parameter.arg)
        is_shared = parameter.arg in definition.rebound_inside
        held = new_cell(t, (definition, parameter.arg), value) if is_shared else value
        t.variables[parameter.arg] = Binding(held, parameter)
    for closure in values[len(parameters) :]:
        assert isinstance(closure, Closure)
        t.outer = captured_variables(closure)


def default_result(t: Tracer) -> Value:
    """Returns the result of a plain `return`: None, or else the instance of an `__init__`."""
    instance = t.variables.get(t.definition.instance)
    return instance.value if instance else NONE


def run_body(t: Tracer, inputs: Iterable[Value]) -> Join:
    """Traces a function's body, and returns the join of the paths that return."""
    returns = Join(t, frozenset())
    t.joins.append(returns)
    try:
        bind_inputs(t, inputs)
        t.run(t.definition.body)
        returns.add(t, default_result(t), t.definition.body[-1])
    except Abandoned:
        returns.add(t, INVALID if t.caller else NONE)
    except PathEnded:
        pass
    return returns


def call_library(t: Tracer, function: Any, *arguments: Value) -> Value:
    """Calls one of the functions in `frontend/library/`, and returns its result."""
    return call_function(t, Function(function, None), arguments, {})


def in_library(target: Any, function: Any, **flags: bool) -> None:
    """Registers a function of `frontend/library/` as the builtin for a function of Python or NumPy.

    Unless it is a generator, it has to return new objects.
    """

    def handler(t: Tracer, /, *arguments: Value, **keywords: Value) -> Value:
        result = call_function(t, Function(function, None), arguments, keywords)
        return result if isinstance(result, GeneratorCall) else copied(result)

    builtin(target, **flags)(handler)

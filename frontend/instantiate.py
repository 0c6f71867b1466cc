"""Captures a function of `frontend/library/` for given types, so that a pass can use its IR.

This is how a pass expands an op into code that is written in the kernel language.
"""

from collections.abc import Callable, Sequence
from types import FunctionType

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue

from ..core.errors import CompileError
from ..core.messages.diagnostics import Diagnostic
from ..core.settings import Options
from ..core.types.value_types import ScalarType
from ..dialects.ops.functions import FuncOp, ReturnOp
from . import capture
from .evaluate.functions import call_library, definition_of
from .evaluate.unification import coerce, generalised, ir_types, placeholder
from .objects.host import Host
from .program import Program
from .tracer import Abandoned, LimitReached, Tracer
from .values import Constant, Function, Intrinsic, Tuple, Value, leaves, with_leaves

_REGISTERS_THE_HANDLERS = capture

Callback = Callable[[Sequence[SSAValue]], Operation]
"""Makes the op that stands for one call, from the numbers in the call's arguments."""

LibraryArgument = ScalarType | tuple[ScalarType, ...] | Callback | bool | None
"""The type of a run-time number or tuple, a function to call, or a compile-time value."""


def instantiate(
    function: FunctionType, arguments: Sequence[LibraryArgument], options: Options, warp_size: int
) -> ModuleOp:
    """A module whose entry calls `function`, and returns the numbers of its result.

    The entry takes the run-time numbers among `arguments`, in order. A callback has to return a
    value of the type of its first argument.
    """
    program = Program(options, Host(frozenset(), {}), None, warp_size)
    definition = definition_of(program, function)
    if isinstance(definition, Diagnostic):
        raise CompileError([definition])
    templates = Tuple(tuple(map(_template, arguments)))
    body = Block(arg_types=ir_types(templates))
    t = Tracer(program, definition, Function(function, None), body, None)
    fresh = iter(body.args)
    try:
        result = call_library(t, function, *(with_leaves(each, fresh) for each in templates.items))
    except (Abandoned, LimitReached):
        raise CompileError(program.errors) from None
    results = t.ir.add(ReturnOp(coerce(t, result, generalised(result)))).operand_types
    helpers = [each.op for each in program.specialisations.values() if each.op]
    return ModuleOp([FuncOp(program.unique("entry"), body, results, entry=True), *helpers])


def _template(argument: LibraryArgument) -> Value:
    if isinstance(argument, ScalarType):
        return placeholder(argument)
    if argument is None or isinstance(argument, bool):
        return Constant(argument)
    if not callable(argument):
        return Tuple(tuple(map(placeholder, argument)))

    def call(t: Tracer, *given: Value) -> Value:
        op = t.ir.add(argument([leaf.ir for leaf in leaves(Tuple(given))]))
        return with_leaves(given[0], iter(op.results))

    return Intrinsic("callback", call)

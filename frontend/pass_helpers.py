"""Implements `Builder.call`, which captures a Python function for a pass."""

from collections.abc import Hashable, Sequence
from types import FunctionType
from typing import Any, cast
from weakref import WeakKeyDictionary

from xdsl.dialects.builtin import ModuleOp, StringAttr, i64
from xdsl.ir import Block, SSAValue

from ..core.errors import CompileError
from ..core.messages.diagnostics import Diagnostic
from ..core.types.value_types import INT, ArrayType, ParameterType, sized
from ..dialects import module as header
from ..dialects.attributes import KernelArrayType, number_type_for
from ..dialects.builder import Builder, set_caller
from ..dialects.ops.functions import CallOp, FuncOp, ReturnOp
from .evaluate.functions import call_library, definition_of
from .evaluate.unification import coerce, generalised
from .objects.host import Host
from .program import Program
from .tracer import Abandoned, LimitReached, Tracer
from .values import ArrayValue, Function, Scalar, Value, from_python, number_type

_captured = WeakKeyDictionary[ModuleOp, dict[Hashable, tuple[FuncOp, bool]]]()
"""For each module, the function for each kind of call, and whether it gives a single value."""


def _type_of(value: SSAValue) -> ParameterType:
    """An integer in the IR has no sign. It counts as signed, and an `i64` as a Python int."""
    if isinstance(value.type, KernelArrayType):
        return value.type.data
    if (type := number_type_for(value.type)) is None:
        raise TypeError(f"a Python function cannot take a value of the type `{value.type}`")
    return INT if value.type == i64 else sized("i", type.size) if type.is_integer else type


def call_helper(ir: Builder, module: ModuleOp, function: Any, given: Sequence[Any]) -> Any:
    if not isinstance(function, FunctionType):
        raise TypeError(f"`Builder.call` needs a `def` or a `lambda`, not {function!r}")
    operands, kinds = list[SSAValue](), list[Any]()
    for each in given:
        if hasattr(each, "read") and hasattr(each, "type"):  # an `Argument`, which knows its fields
            operands.append(each.read(ir))
            kinds.append((each.type, each.name))
        elif isinstance(each, SSAValue):
            operands.append(value := cast(SSAValue, each))
            kinds.append((_type_of(value), value.name_hint or ""))
        else:
            kinds.append(from_python(each))
    known = _captured.setdefault(module, {})
    key = function, *(x.key if isinstance(x, Value) else x for x in kinds)
    if key not in known or known[key][0].parent is None:
        known[key] = _capture(module, function, kinds, [value.type for value in operands])
    callee, is_single = known[key]
    results = ir.add(CallOp(callee.sym_name.data, operands, callee.outputs)).results
    return results[0] if is_single else tuple(results) or None


def _capture(
    module: ModuleOp, function: FunctionType, kinds: Sequence[Any], types: Sequence[Any]
) -> tuple[FuncOp, bool]:
    """Adds a function to the module that takes the run-time values and calls `function`."""
    lanes, functions = (
        header.target_of(module).warp_size,
        [x for x in module.ops if isinstance(x, FuncOp)],
    )
    program = Program(header.options_of(module), Host(frozenset(), {}), None, lanes)
    program.sources |= {path: StringAttr(name) for name, path in header.sources_of(module).items()}
    program.reserve(each.sym_name.data for each in functions)
    definition = definition_of(program, function)
    if isinstance(definition, Diagnostic):
        raise CompileError([definition])
    body = Block(arg_types=types)
    t, fresh = Tracer(program, definition, Function(function, None), body, None), iter(body.args)

    def value_for(type: ParameterType, name: str) -> Value:
        value = next(fresh)
        return (
            ArrayValue(type, value, name or "the array")
            if isinstance(type, ArrayType)
            else Scalar(type, value)
        )

    result = None
    try:
        result = call_library(
            t, function, *(x if isinstance(x, Value) else value_for(*x) for x in kinds)
        )
        t.ir.add(ReturnOp(coerce(t, result, generalised(result))))
    except (Abandoned, LimitReached):
        program.errors = program.errors or [
            t.diagnostic(
                "E0508", f"`{function.__name__}` never returns", "put the `raise` under a condition"
            )
        ]
    if program.errors or not result or not body.last_op:
        raise CompileError(program.errors)
    name = program.unique(f"call_{definition.name}")
    entry = FuncOp(name, body, body.last_op.operand_types, python_name=function.__name__)
    entry.location = t.ir.location
    module.body.block.add_ops([entry, *(x.op for x in program.specialisations.values() if x.op)])
    header.set_sources(module, {name.data: path for path, name in program.sources.items()})
    if program.warp_size:
        header.set_warp_size(module, program.warp_size)
    return entry, isinstance(result, ArrayValue) or bool(number_type(result))


set_caller(call_helper)

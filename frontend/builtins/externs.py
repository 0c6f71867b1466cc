"""Calls of external functions that `fp.extern` has declared."""

from dataclasses import replace

from xdsl.ir import SSAValue

from ...core.messages.diagnostics import count
from ...core.types.externs import digest_of, parse_declaration
from ...core.types.value_types import ArrayType, ParameterType
from ...dialects.attributes import ir_type
from ...dialects.ops.foreign import ExternCallOp
from ...language.externs import Extern
from ..evaluate.folding import known
from ..numeric.conversions import materialise, type_of_number
from ..registry import builtin
from ..tracer import Tracer
from ..values import NONE, ArrayValue, Scalar, Struct, Value


@builtin(Extern.__call__)
def _call(t: Tracer, function: Struct, /, *arguments: Value) -> Value:
    text, files, digest = (known(t, item, "a declaration") for item in function.items)
    result, symbol, parameters = parse_declaration(text)
    try:
        if digest_of(files) != digest:
            message = f"the bitcode of `{symbol}` has changed since it was declared"
            t.fail("E0509", message, "call `fp.extern` again")
    except OSError as error:
        message = f"cannot read {error.filename}: {error.strerror}"
        t.fail("E0509", message, "every process that compiles the kernel needs the file")
    if len(arguments) != len(parameters):
        message = f"`{symbol}` takes {count(len(parameters), 'argument')}, not {len(arguments)}"
        t.fail("E0302", message, f"it is declared as `{text}`")
    pairs = enumerate(zip(arguments, parameters, strict=True), 1)
    operands = [_operand(t, f"argument {n} of `{symbol}`", *pair) for n, pair in pairs]
    op = t.ir.add(ExternCallOp(symbol, files, operands, [ir_type(result)] if result else []))
    return Scalar(result, op.results[0]) if result else NONE


def _operand(t: Tracer, what: str, value: Value, wanted: ParameterType) -> SSAValue:
    """Converts an argument to its declared type. A float is never truncated to an integer."""
    if not isinstance(wanted, ArrayType):
        if type_of_number(t, value, what).kind == "f" and wanted.kind != "f":
            t.fail(
                "E0303", f"{what} is a `{wanted}`, not a `{value}`", "convert it with `int(...)`"
            )
        return materialise(t, value, wanted)
    if isinstance(value, ArrayValue):
        given = replace(value.type, shape=(None,) * value.type.ndim, space=wanted.space)
        is_alike = (given.element, given.ndim) == (wanted.element, wanted.ndim)
        if is_alike and wanted.widened_to_hold(given) == wanted:
            return value.ir
    help = "`::1` is unit stride, and only `const` takes an array that is read-only"
    t.fail("E0303", f"{what} is a `{wanted}`, not a `{value}`", help, about=[value])

"""Lets a pass give the kernel a new parameter, or change the type of one."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.rewriter import Rewriter

from ..core.abi.layout import Parameter
from ..core.types.arrays import describe_if_supported
from ..core.types.signatures import Known, parse_signature
from ..core.types.value_types import (
    PYTHON_TYPES,
    ArrayType,
    ParameterType,
    ScalarType,
    scalar_of_dtype,
)
from ..dialects import module as header
from ..dialects.attributes import erased, ir_type
from ..dialects.builder import Builder, name_value
from ..dialects.call_graph import CallGraph
from ..dialects.ops.arrays import ExtentOp, FieldOp, LoadOp, StoreOp
from ..dialects.ops.functions import ArgumentOp
from ..frontend.numeric.conversions import cast


@dataclass(frozen=True)
class Argument:
    """A parameter that `add_argument` gave the kernel."""

    name: str
    type: ParameterType

    def read(self, ir: Builder) -> SSAValue:
        """Inserts an op that reads the parameter, in any function, and returns its value."""
        value = ir.value(ArgumentOp(self.name, ir_type(self.type)))
        name_value(value, self.name)
        return value


def add_argument(module: ModuleOp, name: str, type: Any) -> Argument:
    """Gives the kernel a keyword-only parameter, which each launch then has to pass.

    `type` is an entry of a signature, such as `"int64[::1]"`, or a number type such as
    `np.float32`. For records it is an example of the array, and `Builder.call` then sees their
    fields. Adding the same parameter again changes nothing.
    """
    if header.is_lowered(module):
        raise ValueError("`add_argument` comes too late after `lower-to-llvm`")
    if not str(name).isidentifier():
        raise ValueError(f"{name!r} cannot name a parameter")
    whole = _parameter_type(type)
    parameter = Parameter(name, erased(whole))
    parameters, added = header.layout_of(module).parameters, header.texts_of(module, header.ADDED)
    if name not in added or parameter not in parameters:
        if name in header.signature_of(module).parameters or name in (p.name for p in parameters):
            raise ValueError(f"the kernel already has a parameter or a global array `{name}`")
        header.set_parameters(module, [*parameters, parameter])
        header.set_texts(module, header.ADDED, [*added, name])
    return Argument(name, whole)


def set_parameter_type(module: ModuleOp, name: str, type: Any) -> None:
    """Makes a launch pass another type for a parameter. `type` is as for `add_argument`.

    A number is converted to its old type as the kernel starts, and an array's element at each load
    and store. The kernel may do nothing else with an array whose elements change. Run the pass
    after `inline`, and before `specialise`.
    """
    parameters, new = dict(header.layout_of(module).parameters), erased(_parameter_type(type))
    if (old := parameters.get(name)) is None or header.is_lowered(module):
        raise ValueError(f"the kernel has no parameter `{name}`, or is already lowered")
    if getattr(old, "ndim", None) != getattr(new, "ndim", None):
        raise ValueError(f"`{old}` cannot become `{new}`, which has another number of axes")
    graph = CallGraph(module)
    reads = (
        op for op in graph.all_ops() if isinstance(op, ArgumentOp) and op.parameter_name == name
    )
    own = graph.entry.body.block.args[[*parameters].index(name) :][:1]
    for value in (*own, *(op.result for op in reads)):
        _retype(value, old, new)
    graph.entry.update_type()
    header.set_parameters(module, [*map(Parameter._make, (parameters | {name: new}).items())])


def _retype(value: SSAValue, old: ParameterType, new: ParameterType) -> None:
    uses = [*value.uses]
    value = Rewriter.replace_value_with_new_type(value, ir_type(new))
    for use in uses:
        op, ir = use.operation, Builder.before(use.operation)
        if isinstance(old, ScalarType) and isinstance(new, ScalarType):
            op.operands[use.index] = cast(ir, value, new, old)
            continue
        assert isinstance(old, ArrayType) and isinstance(new, ArrayType)
        was, now = old.element, new.element
        if old.widened_to_hold(new) == old:
            op.operands[use.index] = ir.value(FieldOp(value, 0, old))
        elif isinstance(op, LoadOp) and isinstance(was, ScalarType) and isinstance(now, ScalarType):
            Rewriter.replace_op(op, [], [cast(ir, ir.value(LoadOp(value, op.indices)), now, was)])
        elif (
            isinstance(op, StoreOp) and isinstance(was, ScalarType) and isinstance(now, ScalarType)
        ):
            op.set_operand("value", cast(ir, op.value, was, now))
        elif not isinstance(op, ExtentOp):
            raise ValueError(f"`{old}` cannot become `{new}`, since `{op.name}` uses the array")


def _parameter_type(given: Any) -> ParameterType:
    if isinstance(given, ArrayType | ScalarType):
        given = str(given)
    if isinstance(given, str):
        entries = parse_signature(given)
        found = entries[0] if len(entries) == 1 and not isinstance(entries[0], Known) else None
    elif isinstance(given, type | np.dtype):
        found = PYTHON_TYPES.get(given) or scalar_of_dtype(np.dtype(given))  # pyright: ignore
    else:
        found = (array := describe_if_supported(given)) and array.type
    if found is None:
        raise ValueError(f'{given!r} is not the type of a parameter, as "int64[::1]" or "float" is')
    return found

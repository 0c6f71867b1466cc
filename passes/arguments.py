"""`add_argument`, with which a pass gives the kernel a new parameter."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from ..core.abi.layout import Parameter
from ..core.types.signatures import Known, parse_signature
from ..core.types.value_types import (
    PYTHON_TYPES,
    ArrayType,
    ParameterType,
    ScalarType,
    scalar_of_dtype,
)
from ..dialects import module as header
from ..dialects.attributes import ir_type
from ..dialects.builder import Builder, name_value
from ..dialects.ops.functions import ArgumentOp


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
    `np.float32`. Adding the same parameter again changes nothing.
    """
    if header.is_lowered(module):
        raise ValueError("`add_argument` comes too late after `lower-to-llvm`")
    if not str(name).isidentifier():
        raise ValueError(f"{name!r} cannot name a parameter")
    parameter = Parameter(name, _parameter_type(type))
    parameters, added = header.layout_of(module).parameters, header.texts_of(module, header.ADDED)
    if name not in added or parameter not in parameters:
        if name in header.signature_of(module).parameters or name in (p.name for p in parameters):
            raise ValueError(f"the kernel already has a parameter or a global array `{name}`")
        header.set_parameters(module, [*parameters, parameter])
        header.set_texts(module, header.ADDED, [*added, name])
    return Argument(name, parameter.type)


def _parameter_type(given: Any) -> ParameterType:
    if isinstance(given, ArrayType | ScalarType):
        given = str(given)
    if isinstance(given, str):
        entries = parse_signature(given)
        found = entries[0] if len(entries) == 1 and not isinstance(entries[0], Known) else None
    elif isinstance(given, type | np.dtype):
        found = PYTHON_TYPES.get(given) or scalar_of_dtype(np.dtype(given))  # pyright: ignore
    else:
        found = None
    if found is None:
        raise ValueError(f'{given!r} is not the type of a parameter, as "int64[::1]" or "float" is')
    return found

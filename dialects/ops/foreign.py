"""Code that the compiler cannot see into: inline assembly, and functions in users' bitcode."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import ClassVar

from xdsl.dialects.builtin import (
    ArrayAttr,
    StringAttr,
    UnitAttr,
    bf16,
    f16,
    f32,
    f64,
    i1,
    i16,
    i32,
    i64,
)
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    opt_prop_def,
    prop_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.traits import MemoryReadEffect, MemoryWriteEffect

from ...core.types.externs import SYMBOL
from ..attributes import KernelArrayType, text_attribute
from ..io.syntax import KernelOp, require

PLACEHOLDER = re.compile(r"%(%|[0-9]+)")
REGISTER_TYPES = (i1, i16, i32, i64, f16, bf16, f32, f64)


@irdl_op_definition
class AsmOp(KernelOp):
    """Runs instructions in the target's assembly language.

    As in CUDA C++, `%0`, `%1` and so on are the results and then the arguments, and `%%` is `%`. An
    array is passed as its address. `pure` promises that the code touches no memory, so LLVM may
    merge or drop it. Passes before LLVM do not rely on that promise.
    """

    name = "kernel.asm"
    SYNTAX: ClassVar[str] = "?pure $code(%arguments)"

    code = prop_def(StringAttr)
    pure = opt_prop_def(UnitAttr)
    arguments = var_operand_def()
    outputs = var_result_def()

    traits = traits_def(MemoryReadEffect(), MemoryWriteEffect())

    def __init__(
        self,
        code: str,
        arguments: Sequence[SSAValue] = (),
        results: Sequence[Attribute] = (),
        *,
        pure: bool = False,
    ) -> None:
        self._fill(arguments, results, code=StringAttr(code), pure=pure)

    @property
    def text(self) -> str:
        """The assembly code."""
        return self.code.data

    def verify_(self) -> None:
        numbers = [t for t in self.operand_types if not isinstance(t, KernelArrayType)]
        for type in (*numbers, *self.result_types):
            require(type in REGISTER_TYPES, f"no register holds a value of type {type}")
        require(self.text.isascii() and "\0" not in self.text, "the code must be ASCII text")
        count = len(self.operands) + len(self.results)
        for number in PLACEHOLDER.findall(self.text):
            known = number == "%" or (len(number) < 5 and int(number) < count)
            require(known, f"there is no %{number}: the results and arguments number {count}")


@irdl_op_definition
class ExternCallOp(KernelOp):
    """Calls an external function, which is defined in the bitcode file that suits the target.

    An array is passed as its address.
    """

    name = "kernel.extern_call"
    SYNTAX: ClassVar[str] = "$symbol(%arguments) in $files"

    symbol = prop_def(StringAttr)
    files = prop_def(ArrayAttr[StringAttr])
    arguments = var_operand_def()
    outputs = var_result_def()

    traits = traits_def(MemoryReadEffect(), MemoryWriteEffect())

    def __init__(
        self,
        symbol: str,
        files: Sequence[str],
        arguments: Sequence[SSAValue] = (),
        results: Sequence[Attribute] = (),
    ) -> None:
        self._fill(arguments, results, symbol=symbol, files=ArrayAttr(map(text_attribute, files)))

    def verify_(self) -> None:
        require(SYMBOL.fullmatch(self.symbol.data), "the symbol must be a name in C")
        require(self.files.data, "it needs at least one file")
        require(len(self.results) < 2, "a function of C has at most one result")

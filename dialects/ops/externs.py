"""Calls to functions in users' bitcode."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from xdsl.dialects.builtin import ArrayAttr, StringAttr
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import irdl_op_definition, prop_def, traits_def, var_operand_def, var_result_def
from xdsl.traits import MemoryReadEffect, MemoryWriteEffect

from ...core.types.externs import SYMBOL
from ..attributes import text_attribute
from ..io.syntax import KernelOp, require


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

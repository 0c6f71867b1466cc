"""The LLVM instructions that xDSL's `llvm` dialect lacks."""

from __future__ import annotations

from xdsl.dialects.builtin import StringAttr, i1
from xdsl.dialects.llvm import LLVMPointerType
from xdsl.ir import Dialect, ParametrizedAttribute, TypeAttribute
from xdsl.irdl import (
    IRDLOperation,
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
    traits_def,
)
from xdsl.traits import MemoryWriteEffect, Pure

STORE_ORDERING = "llvm_ext.ordering"
"""An attribute of `llvm.store` that repeats its `ordering`, which xDSL does not print."""


@irdl_attr_definition
class TokenType(ParametrizedAttribute, TypeAttribute):
    """LLVM's `token`, which ties a coroutine's intrinsics together."""

    name = "llvm_ext.token"


@irdl_op_definition
class NoneTokenOp(IRDLOperation):
    """`token none`."""

    name = "llvm_ext.none"
    result = result_def(TokenType)
    traits = traits_def(Pure())
    assembly_format = "attr-dict"


class _CastOp(IRDLOperation):
    value = operand_def()
    result = result_def()
    traits = traits_def(Pure())
    assembly_format = "$value attr-dict `:` type($value) `to` type($result)"


@irdl_op_definition
class AddrSpaceCastOp(_CastOp):
    """`addrspacecast`."""

    name = "llvm_ext.addrspacecast"


@irdl_op_definition
class UIToFPOp(_CastOp):
    """`uitofp`."""

    name = "llvm_ext.uitofp"


@irdl_op_definition
class AtomicRMWOp(IRDLOperation):
    """`atomicrmw`."""

    name = "llvm_ext.atomicrmw"
    operation = prop_def(StringAttr)
    ordering = prop_def(StringAttr)
    address = operand_def(LLVMPointerType)
    value = operand_def()
    result = result_def()
    traits = traits_def(MemoryWriteEffect())
    assembly_format = (
        "$operation $address `,` $value $ordering attr-dict `:` functional-type(operands, results)"
    )


@irdl_op_definition
class CmpXchgOp(IRDLOperation):
    """A strong `cmpxchg`."""

    name = "llvm_ext.cmpxchg"
    ordering = prop_def(StringAttr)
    failure_ordering = prop_def(StringAttr)
    address = operand_def(LLVMPointerType)
    expected = operand_def()
    desired = operand_def()
    old = result_def()
    succeeded = result_def(i1)
    traits = traits_def(MemoryWriteEffect())
    assembly_format = (
        "$ordering $address `,` $expected `,` $desired $failure_ordering attr-dict "
        "`:` functional-type(operands, results)"
    )


@irdl_op_definition
class LLVMFenceOp(IRDLOperation):
    """`fence`."""

    name = "llvm_ext.fence"
    ordering = prop_def(StringAttr)
    traits = traits_def(MemoryWriteEffect())
    assembly_format = "$ordering attr-dict"


LLVMExt = Dialect(
    "llvm_ext",
    [NoneTokenOp, AddrSpaceCastOp, UIToFPOp, AtomicRMWOp, CmpXchgOp, LLVMFenceOp],
    [TokenType],
)

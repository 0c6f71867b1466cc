"""Maps the types of xDSL's LLVM dialect to llvmlite's."""

from typing import Any

from xdsl.dialects import builtin, llvm
from xdsl.dialects.builtin import IntAttr, IntegerType
from xdsl.ir import Attribute
from xdsl.utils.hints import isa

from ...dialects import llvm_ext
from .api import ir
from .extensions import BFLOAT, TOKEN
from .refusals import refuse

VOID = ir.VoidType()
_SIMPLE_TYPES: dict[Attribute, Any] = {
    builtin.f16: ir.HalfType(),
    builtin.bf16: BFLOAT,
    builtin.f32: ir.FloatType(),
    builtin.f64: ir.DoubleType(),
    llvm.LLVMVoidType(): VOID,
    llvm_ext.TokenType(): TOKEN,
}


def export_type(type: Attribute) -> Any:
    if isinstance(type, IntegerType):
        return ir.IntType(type.bitwidth)
    if isinstance(type, llvm.LLVMPointerType):
        space = type.addr_space
        return ir.PointerType(addrspace=space.data if isinstance(space, IntAttr) else 0)
    if isinstance(type, llvm.LLVMStructType):
        return ir.LiteralStructType([export_type(field) for field in type.types])
    if isinstance(type, llvm.LLVMArrayType):
        return ir.ArrayType(export_type(type.type), type.size.data)
    if isa(type, builtin.VectorType) and len(type.get_shape()) == 1:
        return ir.VectorType(export_type(type.element_type), type.get_shape()[0])
    return _SIMPLE_TYPES.get(type) or refuse(f"the type `{type}`")

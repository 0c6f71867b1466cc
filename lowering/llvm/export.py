"""Exports a module in xDSL's LLVM dialect to llvmlite.

xDSL's own exporter silently drops orderings, linkage and attributes. This one refuses any op or
property that it does not translate. It is the same for every family of targets: what only one of
them accepts comes in as an `ExportPolicy`. Function bodies are exported by `instructions.py`.
"""

import re
from typing import Any, cast

from xdsl.dialects import llvm
from xdsl.dialects.builtin import ArrayAttr, ModuleOp, StringAttr, i8

from ..emitter import ARGUMENT_FACTS, TENSOR_MAP
from .api import ir
from .extensions import FunctionAttributes, RawAttributes
from .function_exporter import FunctionExporter
from .instructions import export_body
from .line_info import LineInfo
from .policy import ExportPolicy
from .refusals import check_properties, refuse
from .type_mapping import export_type

CALLING_CONVENTION = "llvm_ext.calling_convention"
"""An attribute of `llvm.func` that names a calling convention that xDSL does not know."""
TABLE_DATA = "llvm_ext.data"
"""An attribute of a constant `llvm.mlir.global` that gives its bytes in hexadecimal."""
_FACTS = re.compile(r"(noalias)? ?(?:align (4|8|16))?")


def export(
    module: ModuleOp, triple: str, data_layout: str, policy: ExportPolicy, *, lines: bool
) -> Any:
    """Returns the `llvmlite.ir.Module` for a lowered module, with source locations if `lines`."""
    exported = ir.Module(name="fencepost", context=ir.Context())
    exported.triple, exported.data_layout = triple, data_layout
    for op in module.ops:
        if isinstance(op, llvm.FuncOp):
            _declare_function(exported, op, policy)
        elif isinstance(op, llvm.GlobalOp):
            _define_global(exported, op)
        else:
            refuse(f"`{op.name}`")
    info = LineInfo(exported, module) if lines else None
    for op in module.ops:
        if isinstance(op, llvm.FuncOp) and op.body.blocks:
            exporter = FunctionExporter(exported, op, policy)
            export_body(exporter, info.add_function(op, exporter.function) if info else None)
    return exported


def _declare_function(exported: Any, op: llvm.FuncOp, policy: ExportPolicy) -> None:
    check_properties(op, {"sym_name", "function_type", "linkage", "passthrough", "CConv"})
    signature = op.function_type
    if op.CConv.cconv_name != "ccc" or signature.is_variadic:
        refuse(f"the calling convention of `{op.sym_name.data}`")
    type = ir.FunctionType(
        export_type(signature.output), [export_type(each) for each in signature.inputs]
    )
    function = ir.Function(exported, type, op.sym_name.data)
    linkage = op.linkage.linkage.data
    function.linkage = "" if linkage == "external" else linkage
    attributes = (cast(StringAttr, each).data for each in op.passthrough or ())
    function.attributes = FunctionAttributes(attributes, policy.function_attributes)
    facts = cast(ArrayAttr[StringAttr], op.attributes.get(ARGUMENT_FACTS, ()))
    for argument, text in zip(function.args, facts, strict=False):
        if text.data == TENSOR_MAP and policy.tensor_map_attributes:
            argument.attributes = RawAttributes(policy.tensor_map_attributes)
            continue
        if not (match := _FACTS.fullmatch(text.data)):
            refuse(f"the argument attributes {text}")
        if match[1]:
            argument.add_attribute("noalias")
        argument.attributes.align = int(match[2] or 0)
    if convention := op.attributes.get(CALLING_CONVENTION):
        function.calling_convention = cast(StringAttr, convention).data


def _define_global(exported: Any, op: llvm.GlobalOp) -> None:
    known = {"sym_name", "global_type", "linkage", "addr_space", "alignment", "visibility_"}
    table = op.attributes.get(TABLE_DATA)
    check_properties(op, known | {"constant"} if table else known)
    space = op.addr_space.value.data
    variable = ir.GlobalVariable(exported, export_type(op.global_type), op.sym_name.data, space)
    variable.type = ir.PointerType(addrspace=space)
    variable.linkage = op.linkage.linkage.data  # an `external` variable gets no initialiser
    if table:
        digits = table.data if isinstance(table, StringAttr) else "?"
        is_hexadecimal = re.fullmatch(r"[0-9a-f]*", digits) and len(digits) % 2 == 0
        if not is_hexadecimal or op.global_type != llvm.LLVMArrayType(len(digits) // 2, i8):
            refuse(f"the data of `{op.sym_name.data}`")
        variable.initializer = ir.Constant(variable.value_type, bytearray.fromhex(digits))
        variable.global_constant = True
    variable.align = op.alignment.value.data if op.alignment else None

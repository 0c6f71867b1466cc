"""Rules for code that users supply: calls into their bitcode, and inline assembly."""

from collections.abc import Sequence

from xdsl.dialects import llvm
from xdsl.dialects.builtin import ComplexType
from xdsl.ir import SSAValue

from ...dialects.ops.foreign import AsmOp, ExternCallOp
from ..emitter import BITCODE, POINTER
from ..function import FunctionLowering, rule


@rule(ExternCallOp)
def _call(f: FunctionLowering, op: ExternCallOp) -> Sequence[SSAValue]:
    e, symbols, name = f.e, f.backend.symbols, op.symbol.data
    results = f.unit.flat_types(op, op.result_types)
    if len(results) > 1 or any(isinstance(type, ComplexType) for type in op.operand_types):
        f.unit.refuse(op, "a function in bitcode takes and gives only real numbers", "use an array")
    if name == f.unit.graph.entry.sym_name.data:
        f.unit.refuse(op, f"`{name}` is also the kernel's own name", "rename the kernel")
    given = [f[argument] for argument in op.arguments]
    given = [
        e.cast_pointer(x, POINTER) if isinstance(x.type, llvm.LLVMPointerType) else x for x in given
    ]
    result = next(iter(results), None)
    type = llvm.LLVMFunctionType([value.type for value in given], result)
    if (earlier := symbols.get(name)) and not (
        isinstance(earlier, llvm.FuncOp)
        and (earlier.function_type, earlier.attributes.get(BITCODE)) == (type, op.files)
    ):
        message = f"the kernel calls two different functions that are named `{name}`"
        f.unit.refuse(op, message, "give each its own name in C")
    value = f.backend.external(e, name, result, *given)
    symbols[name].attributes[BITCODE] = op.files
    return [value] if result else []


@rule(AsmOp)
def _assembly(f: FunctionLowering, op: AsmOp) -> Sequence[SSAValue]:
    if not f.backend.target.assembly:
        message = f"{f.backend.target.name} takes no inline assembly"
        f.unit.refuse(op, message, "ask `target_of(op).assembly`, and give this target plain ops")
    arguments = [f[argument] for argument in op.arguments]
    return f.backend.assembly(f.e, op.text, arguments, op.result_types, bool(op.pure))

"""Exports the ops in a function's body. Each op has a handler that emits its LLVM instruction."""

import re
from collections.abc import Callable
from typing import Any, cast

from xdsl.dialects import llvm
from xdsl.dialects.builtin import IntegerAttr, StringAttr
from xdsl.ir import Operation

from ...dialects import llvm_ext
from ..emitter import CONVERGENT, ORDERING_NUMBERS, ROLLED, SCOPE, UNROLLED
from .api import ir
from .extensions import RawInstruction, float_constant, loop_hint, quoted
from .function_exporter import FunctionExporter
from .line_info import FunctionLines
from .refusals import check_properties, refuse
from .type_mapping import VOID, export_type

_PORTABLE_INTRINSICS = (
    r"([su](min|max)|abs|ctpop|ctlz|cttz|expect)\.i\d+|fpto[su]i\.sat\.i\d+\.b?f\d+"
    r"|((min|max)(imum|num)|sqrt|fabs|floor|ceil|trunc|rint|copysign|fma|fmuladd)\.b?f\d+"
)
"""The intrinsics that every family accepts, after `llvm.`."""
ORDERINGS = {number: name for name, number in ORDERING_NUMBERS.items()}
BINARY = (
    *(llvm.AddOp, llvm.SubOp, llvm.MulOp, llvm.SDivOp, llvm.UDivOp, llvm.SRemOp, llvm.URemOp),
    *(llvm.AndOp, llvm.OrOp, llvm.XOrOp, llvm.ShlOp, llvm.AShrOp, llvm.LShrOp),
    *(llvm.FAddOp, llvm.FSubOp, llvm.FMulOp, llvm.FDivOp, llvm.FNegOp),
)
CASTS = (
    *(llvm.SExtOp, llvm.ZExtOp, llvm.TruncOp, llvm.FPExtOp, llvm.FPTruncOp, llvm.SIToFPOp),
    *(llvm.BitcastOp, llvm.PtrToIntOp, llvm.IntToPtrOp),
    *(llvm_ext.UIToFPOp, llvm_ext.AddrSpaceCastOp),
)

_Handler = Callable[[FunctionExporter, Any], Any]
_HANDLERS: dict[type[Operation], tuple[_Handler, frozenset[str]]] = {}


def _handles(*ops: type[Operation], properties: str = "") -> Callable[[_Handler], _Handler]:
    """Registers the handler for `ops`, with the space-separated `properties` that it translates."""

    def register(handler: _Handler) -> _Handler:
        _HANDLERS.update(dict.fromkeys(ops, (handler, frozenset(properties.split()))))
        return handler

    return register


def export_body(x: FunctionExporter, lines: FunctionLines | None) -> None:
    """Emits the instructions of every reachable block, with source locations if given `lines`."""
    for block, exported in x.blocks.items():
        x.builder.position_at_end(exported)
        for op in block.ops:
            handler, known = _HANDLERS.get(type(op)) or refuse(f"`{op.name}`")
            check_properties(op, known)
            if lines is not None:
                x.builder.debug_metadata = lines.at(op.location)
            result = handler(x, op)
            if op.results and result is not None:
                x.values[op.results[0]] = result


def _opcode(op: Operation) -> str:
    return op.name.partition(".")[2]


def flags_of(op: Operation) -> list[str]:
    """Returns the op's fast-math flags or its overflow flags, as LLVM's keywords."""
    fast, overflow = op.properties.get("fastmathFlags"), op.properties.get("overflowFlags")
    if isinstance(fast, llvm.FastMathAttr):
        return sorted(flag.value for flag in fast.data)
    bits = cast(IntegerAttr, overflow).value.data if overflow else 0
    return ["nsw"] * (bits & 1) + ["nuw"] * (bits >> 1 & 1)


@_handles(*BINARY, properties="overflowFlags fastmathFlags")
def _binary(x: FunctionExporter, op: Operation) -> Any:
    operands = [x[operand] for operand in op.operands]
    block, type = x.builder.block, operands[0].type
    return x.insert(ir.Instruction(block, type, _opcode(op), operands, flags=flags_of(op)))


@_handles(*CASTS, properties="overflowFlags")  # they are dropped, which is safe
def _cast(x: FunctionExporter, op: Operation) -> Any:
    return x.raw(op, _opcode(op), x[op.operands[0]], f"to {export_type(op.results[0].type)}")


@_handles(llvm.ConstantOp, properties="value")
def _constant(x: FunctionExporter, op: Any) -> Any:
    type, number = export_type(op.result.type), op.value.value.data
    return ir.Constant(type, number) if isinstance(number, int) else float_constant(type, number)


@_handles(llvm.UndefOp, llvm.ZeroOp, llvm_ext.NoneTokenOp)
def _special_value(x: FunctionExporter, op: Operation) -> Any:
    spelling = {llvm.UndefOp: "undef", llvm.ZeroOp: "zeroinitializer"}.get(type(op), "none")  # pyright: ignore
    return ir.FormattedConstant(export_type(op.results[0].type), spelling)


@_handles(llvm.AddressOfOp, properties="global_name")
def _address_of(x: FunctionExporter, op: llvm.AddressOfOp) -> Any:
    return x.module.get_global(op.global_name.root_reference.data)


@_handles(llvm.ICmpOp, llvm.FCmpOp, properties="predicate fastmathFlags")
def _compare(x: FunctionExporter, op: llvm.ICmpOp | llvm.FCmpOp) -> Any:
    flags = llvm.ICmpPredicateFlag if isinstance(op, llvm.ICmpOp) else llvm.FCmpPredicateFlag
    predicate = flags.from_int(op.predicate.value.data).value.lstrip("_")
    return x.raw(
        op, _opcode(op), *flags_of(op), predicate, x[op.lhs], f", {x[op.rhs].get_reference()}"
    )


@_handles(llvm.SelectOp)
def _select(x: FunctionExporter, op: llvm.SelectOp) -> Any:
    return x.builder.select(x[op.cond], x[op.lhs], x[op.rhs])


@_handles(llvm.ExtractValueOp, properties="position")
def _extract(x: FunctionExporter, op: llvm.ExtractValueOp) -> Any:
    return x.builder.extract_value(x[op.container], list(op.position.get_values()))


@_handles(llvm.InsertValueOp, properties="position")
def _insert(x: FunctionExporter, op: llvm.InsertValueOp) -> Any:
    return x.builder.insert_value(x[op.container], x[op.value], list(op.position.get_values()))


@_handles(llvm.InsertElementOp)
def _insert_element(x: FunctionExporter, op: Operation) -> Any:
    return x.builder.insert_element(*(x[operand] for operand in op.operands))


@_handles(llvm.GEPOp, properties="elem_type rawConstantIndices noWrapFlags inbounds")
def _element_pointer(x: FunctionExporter, op: llvm.GEPOp) -> Any:
    given = iter(op.ssa_indices)
    words: list[Any] = ["inbounds"] * bool(op.inbounds) + [
        f"{export_type(op.elem_type)},",
        x[op.ptr],
    ]
    for index in op.rawConstantIndices.get_values():
        words += [",", x[next(given)] if index == llvm.GEP_USE_SSA_VAL else f"i32 {index}"]
    return x.raw(op, "getelementptr", *words)


def _alignment(op: llvm.AllocaOp | llvm.LoadOp | llvm.StoreOp) -> str:
    return f", align {op.alignment.value.data}" if op.alignment else ""


@_handles(llvm.AllocaOp, properties="elem_type alignment")
def _alloca(x: FunctionExporter, op: llvm.AllocaOp) -> Any:
    words = "alloca", f"{export_type(op.elem_type)},", x[op.size], _alignment(op)
    if not (stack := re.search(r"-A(\d+)", x.module.data_layout)):
        return x.raw(op, *words)
    # The data layout gives the stack its own address space, but the IR expects a generic pointer.
    type = ir.PointerType(addrspace=int(stack[1]))
    private = x.insert(RawInstruction(x.builder.block, type, *words, f", addrspace({stack[1]})"))
    return x.raw(op, "addrspacecast", private, "to ptr")


def _sync_scope(x: FunctionExporter, op: Operation) -> str:
    """Checks an atomic op against the policy, and returns its `syncscope(...)` or else ""."""
    if x.policy.atomics_hazard:
        refuse(f"an LLVM atomic instruction, {x.policy.atomics_hazard},")
    if (scope := op.attributes.get(SCOPE)) is None:
        return ""
    if not (isinstance(scope, StringAttr) and scope.data in x.policy.sync_scopes):
        refuse(f"the scope {scope}")
    return f"syncscope({scope})"


@_handles(llvm.LoadOp, llvm.StoreOp, properties="alignment ordering volatile_")
def _load_or_store(x: FunctionExporter, op: llvm.LoadOp | llvm.StoreOp) -> Any:
    number = op.ordering.value.data if op.ordering else 0
    ordering = number and (ORDERINGS.get(number) or refuse(f"the ordering {number}"))
    what = x[op.value] if isinstance(op, llvm.StoreOp) else str(export_type(op.results[0].type))
    is_volatile = "volatile_" in op.properties or "volatile_" in op.attributes
    opcode = _opcode(op) + " atomic" * bool(ordering) + " volatile" * is_volatile
    return x.raw(
        op,
        opcode,
        what,
        ",",
        x[op.ptr],
        f"{_sync_scope(x, op)} {ordering}" if ordering else "",
        _alignment(op),
    )


@_handles(llvm_ext.AtomicRMWOp, properties="operation ordering")
def _atomic_rmw(x: FunctionExporter, op: llvm_ext.AtomicRMWOp) -> Any:
    scope, operands = _sync_scope(x, op), (x[op.address], ",", x[op.value])
    update = x.raw(op, "atomicrmw", op.operation.data, *operands, scope, op.ordering.data)
    for kind in x.policy.scoped_rmw_metadata if scope else ():
        update.set_metadata(kind, x.module.add_metadata([]))
    return update


@_handles(llvm_ext.CmpXchgOp, properties="ordering failure_ordering")
def _cmpxchg(x: FunctionExporter, op: llvm_ext.CmpXchgOp) -> None:
    operands = x[op.address], ",", x[op.expected], ",", x[op.desired]
    orderings = _sync_scope(x, op), op.ordering.data, op.failure_ordering.data
    type = ir.LiteralStructType([export_type(result) for result in op.result_types])
    pair = x.insert(RawInstruction(x.builder.block, type, "cmpxchg", *operands, *orderings))
    x.values.update(
        {result: x.builder.extract_value(pair, i) for i, result in enumerate(op.results)}
    )


@_handles(llvm_ext.LLVMFenceOp, properties="ordering")
def _fence(x: FunctionExporter, op: llvm_ext.LLVMFenceOp) -> Any:
    return x.raw(op, "fence", _sync_scope(x, op), op.ordering.data)


@_handles(llvm.CallOp, properties="callee operandSegmentSizes")
def _call(x: FunctionExporter, op: llvm.CallOp) -> Any:
    callee = x.module.globals.get(op.callee.root_reference.data) if op.callee else None
    if callee is None:
        refuse("a call to a function that is not declared")
    return x.builder.call(callee, [x[argument] for argument in op.args])


@_handles(llvm.CallIntrinsicOp, properties="intrin operandSegmentSizes fastmathFlags")
def _intrinsic(x: FunctionExporter, op: llvm.CallIntrinsicOp) -> Any:
    name, arguments = op.intrin.data, [x[argument] for argument in op.args]
    if name not in x.module.globals:
        known = "|".join((_PORTABLE_INTRINSICS, *x.policy.intrinsics))
        if not re.fullmatch(rf"llvm\.({known})", name):
            refuse(f"the intrinsic `{name}`, on which LLVM might abort,")
        result = export_type(op.ress.type) if op.ress else VOID
        ir.Function(x.module, ir.FunctionType(result, [a.type for a in arguments]), name)
    return x.builder.call(x.module.get_global(name), arguments, fastmath=flags_of(op))


def _is_valid_assembly(x: FunctionExporter, op: llvm.InlineAsmOp) -> bool:
    """Whether each constraint suits its operand's type, and each placeholder has an operand.

    LLVM exits the process if either does not hold.
    """
    if (constraint_for := x.policy.register_constraint) is None:
        return False
    results = list(op.result_types)
    if op.res and isinstance(op.res.type, llvm.LLVMStructType):
        results = list(op.res.type.types)
    expected = [f"={constraint_for(t)}" for t in results] + [*map(constraint_for, op.operand_types)]
    constraints = [c for c in op.constraints.data.split(",") if c not in ("", "~{memory}")]
    # A number ties an operand to the register of that result.
    tied = {str(at): constraint_for(type) for at, type in enumerate(results)}
    constraints = [tied.pop(c, c) for c in constraints]
    placeholders = re.findall(r"\$(\$|[0-9]{1,4}|\{[0-9]{1,4}\}|)", op.asm_string.data)
    return constraints == expected and all(
        p == "$" or (p and int(p.strip("{}")) < len(expected)) for p in placeholders
    )


@_handles(llvm.InlineAsmOp, properties="asm_string constraints has_side_effects")
def _assembly(x: FunctionExporter, op: llvm.InlineAsmOp) -> Any:
    result = export_type(op.res.type) if op.res else VOID
    if not _is_valid_assembly(x, op):
        refuse("inline assembly with these constraints and placeholders")
    effects = "sideeffect" if op.has_side_effects else ""
    texts = f"{quoted(op.asm_string.data)}, {quoted(op.constraints.data)}("
    arguments = [word for operand in op.operands for word in (",", x[operand])][1:]
    return x.raw(
        op,
        "call",
        f"{result} asm {effects} {texts}",
        *arguments,
        ") nounwind" + " convergent" * (CONVERGENT in op.attributes),
    )


@_handles(llvm.BrOp)
def _jump(x: FunctionExporter, op: llvm.BrOp) -> None:
    x.builder.branch(x.edge(op.successor, op.arguments))


@_handles(llvm.CondBrOp, properties="operandSegmentSizes")
def _branch(x: FunctionExporter, op: llvm.CondBrOp) -> None:
    then = x.edge(op.then_block, op.then_arguments)
    branch = x.builder.cbranch(x[op.cond], then, x.edge(op.else_block, op.else_arguments))
    if ROLLED in op.attributes:
        branch.set_metadata("llvm.loop", loop_hint(x.module, "llvm.loop.unroll.disable"))
    elif UNROLLED in op.attributes:
        # The unroller looks only at the hint's name. The pass that prints a warning about a loop
        # which was not unrolled looks at its value too, and so stays silent.
        hint = loop_hint(x.module, "llvm.loop.unroll.full", ir.IntType(1)(0))
        branch.set_metadata("llvm.loop", hint)


@_handles(llvm.ReturnOp)
def _return(x: FunctionExporter, op: llvm.ReturnOp) -> None:
    if op.arg:
        x.builder.ret(x[op.arg])
    else:
        x.builder.ret_void()


@_handles(llvm.UnreachableOp)
def _unreachable(x: FunctionExporter, op: Operation) -> None:
    x.builder.unreachable()

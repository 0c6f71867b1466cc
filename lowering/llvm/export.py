"""xDSL's LLVM dialect to llvmlite.

xDSL's own exporter drops orderings, linkage and attributes without a word. This one refuses any op
or property that it does not translate.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, cast

from xdsl.dialects import builtin, llvm
from xdsl.dialects.builtin import IntAttr, IntegerAttr, IntegerType, ModuleOp, StringAttr
from xdsl.ir import Attribute, Block, Operation, SSAValue

from ...core.errors import refusal
from ...dialects import llvm_ext
from ..emitter import CONVERGENT, ORDERING_NUMBERS, ROLLED, SCOPE
from .api import ir
from .extensions import (
    BFLOAT,
    TOKEN,
    FunctionAttributes,
    Spelled,
    float_constant,
    loop_hint,
    quoted,
)
from .line_info import LineInfo, Lines

CALLING_CONVENTION = "llvm_ext.calling_convention"
"""An attribute of `llvm.func`, for the conventions that xDSL does not know."""


REGISTER_CLASSES: dict[Attribute, str] = {
    builtin.i1: "b",
    builtin.i16: "h",
    builtin.i32: "r",
    builtin.i64: "l",
    builtin.f32: "f",
    builtin.f64: "d",
}
"""The constraint for each type in PTX."""

_PORTABLE_INTRINSICS = (
    r"([su](min|max)|abs|ctpop|ctlz|cttz|expect)\.i\d+|fpto[su]i\.sat\.i\d+\.b?f\d+"
    r"|((min|max)(imum|num)|sqrt|fabs|floor|ceil|trunc|rint|copysign|fma)\.b?f\d+"
)
_NVPTX_INTRINSICS = (
    r"nvvm\.(read\.ptx\.sreg\.(n?(tid|ctaid)\.[xyz]|laneid)|barrier\.cta\.sync\.all|activemask"
    r"|bar\.warp\.sync|vote\.ballot\.sync|shfl\.sync\.idx\.i32|match\.any\.sync\.i32)"
)
_AMDGCN_INTRINSICS = (
    r"amdgcn\.(work(item|group)\.id\.[xyz]|(implicitarg|dispatch)\.ptr|(s|wave)\.barrier"
    r"|mbcnt\.(lo|hi)|ballot\.i(32|64)|ds\.bpermute)"
)
_AMDGCN_SCOPES = [StringAttr(name) for name in ("wavefront", "workgroup", "agent")]
_HOST_INTRINSICS = r"coro\.(begin|end|id|resume|size\.i64|suspend)|frameaddress\.p0"

_VOID = ir.VoidType()
_SIMPLE_TYPES: dict[Attribute, Any] = {
    builtin.f16: ir.HalfType(),
    builtin.bf16: BFLOAT,
    builtin.f32: ir.FloatType(),
    builtin.f64: ir.DoubleType(),
    llvm.LLVMVoidType(): _VOID,
    llvm_ext.TokenType(): TOKEN,
}
_PARSED_DEFAULTS = dict.fromkeys(("unnamed_addr", "visibility_"), IntegerAttr(0, builtin.i64))
"""What xDSL's parser gives an op whose text says nothing of these."""
_ORDERINGS = {number: name for name, number in ORDERING_NUMBERS.items()}
_BINARY = (
    *(llvm.AddOp, llvm.SubOp, llvm.MulOp, llvm.SDivOp, llvm.UDivOp, llvm.SRemOp, llvm.URemOp),
    *(llvm.AndOp, llvm.OrOp, llvm.XOrOp, llvm.ShlOp, llvm.AShrOp, llvm.LShrOp),
    *(llvm.FAddOp, llvm.FSubOp, llvm.FMulOp, llvm.FDivOp, llvm.FNegOp),
)
_CASTS = (
    *(llvm.SExtOp, llvm.ZExtOp, llvm.TruncOp, llvm.FPExtOp, llvm.FPTruncOp, llvm.SIToFPOp),
    *(llvm.BitcastOp, llvm.PtrToIntOp, llvm.IntToPtrOp),
    *(llvm_ext.UIToFPOp, llvm_ext.AddrSpaceCastOp),
)

_Handler = Callable[["_FunctionExport", Any], Any]
_HANDLERS: dict[type[Operation], tuple[_Handler, frozenset[str]]] = {}


def _exports(*ops: type[Operation], knows: str = "") -> Callable[[_Handler], _Handler]:
    """Registers a handler, and the properties that it translates."""

    def register(handler: _Handler) -> _Handler:
        _HANDLERS.update(dict.fromkeys(ops, (handler, frozenset(knows.split()))))
        return handler

    return register


def _known_intrinsics(triple: str) -> re.Pattern[str]:
    of_gpus = {"nvptx64": _NVPTX_INTRINSICS, "amdgcn": _AMDGCN_INTRINSICS}
    own = of_gpus.get(triple.partition("-")[0], _HOST_INTRINSICS)
    return re.compile(rf"llvm\.({_PORTABLE_INTRINSICS}|{own})")


def _refuse(what: str) -> NoReturn:
    help = "a pass after `lower-to-llvm` may use only the ops and properties that lowering does"
    raise refusal("E0503", f"{what} cannot be exported to LLVM", help)


def _check_properties(op: Any, known: frozenset[str]) -> None:
    for name in op.properties.keys() - known:
        defined = op.get_irdl_definition().properties[name].default_value
        if op.properties[name] not in (defined, _PARSED_DEFAULTS.get(name)):
            _refuse(f"the property `{name}` of `{op.name}`")


def _type(type: Attribute) -> Any:
    if isinstance(type, IntegerType):
        return ir.IntType(type.bitwidth)
    if isinstance(type, llvm.LLVMPointerType):
        space = type.addr_space
        return ir.PointerType(addrspace=space.data if isinstance(space, IntAttr) else 0)
    if isinstance(type, llvm.LLVMStructType):
        return ir.LiteralStructType([_type(field) for field in type.types])
    if isinstance(type, llvm.LLVMArrayType):
        return ir.ArrayType(_type(type.type), type.size.data)
    return _SIMPLE_TYPES.get(type) or _refuse(f"the type `{type}`")


def export(module: ModuleOp, triple: str, data_layout: str, *, lines: bool) -> Any:
    """The `llvmlite.ir.Module` for a lowered module, with its source lines if `lines`."""
    out = ir.Module(name="fencepost", context=ir.Context())
    out.triple, out.data_layout = triple, data_layout
    for op in module.ops:
        if isinstance(op, llvm.FuncOp):
            _declare(out, op)
        elif isinstance(op, llvm.GlobalOp):
            _define_global(out, op)
        else:
            _refuse(f"`{op.name}`")
    info = LineInfo(out, module) if lines else None
    for op in module.ops:
        if isinstance(op, llvm.FuncOp) and op.body.blocks:
            function = _FunctionExport(out, op)
            function.run(info.of_function(op, function.function) if info else None)
    return out


def _declare(out: Any, op: llvm.FuncOp) -> None:
    _check_properties(
        op, frozenset({"sym_name", "function_type", "linkage", "passthrough", "CConv"})
    )
    signature = op.function_type
    if op.CConv.cconv_name != "ccc" or signature.is_variadic:
        _refuse(f"the calling convention of `{op.sym_name.data}`")
    type = ir.FunctionType(_type(signature.output), [_type(each) for each in signature.inputs])
    function = ir.Function(out, type, op.sym_name.data)
    linkage = op.linkage.linkage.data
    function.linkage = "" if linkage == "external" else linkage
    function.attributes = FunctionAttributes(cast(StringAttr, a).data for a in op.passthrough or ())
    if convention := op.attributes.get(CALLING_CONVENTION):
        function.calling_convention = cast(StringAttr, convention).data


def _define_global(out: Any, op: llvm.GlobalOp) -> None:
    known = {"sym_name", "global_type", "linkage", "addr_space", "alignment", "visibility_"}
    _check_properties(op, frozenset(known))
    space = op.addr_space.value.data
    variable = ir.GlobalVariable(out, _type(op.global_type), op.sym_name.data, space)
    variable.type = ir.PointerType(addrspace=space)
    variable.linkage = op.linkage.linkage.data  # one that is `external` has no initialiser
    variable.align = op.alignment.value.data if op.alignment else None


def _reverse_post_order(entry: Block) -> list[Block]:
    def successors(block: Block) -> Iterator[Block]:
        return reversed(list(block.last_op.successors if block.last_op else ()))

    order: list[Block] = []
    seen, stack = {entry}, [(entry, successors(entry))]
    while stack:
        following = next((block for block in stack[-1][1] if block not in seen), None)
        if following is None:
            order.append(stack.pop()[0])
        else:
            seen.add(following)
            stack.append((following, successors(following)))
    return order[::-1]


class _FunctionExport:
    def __init__(self, out: Any, op: llvm.FuncOp) -> None:
        self.out = out
        self.function = out.get_global(op.sym_name.data)
        self.order = _reverse_post_order(op.body.blocks[0])
        self.blocks = {
            b: self.function.append_basic_block(f"b{i}") for i, b in enumerate(self.order)
        }
        self.builder = ir.IRBuilder()
        self.values: dict[SSAValue, Any] = dict(
            zip(self.order[0].args, self.function.args, strict=True)
        )

    def __getitem__(self, value: SSAValue) -> Any:
        return self.values.get(value) or _refuse("a value that is used before it is defined")

    def run(self, lines: Lines | None) -> None:
        for block in self.order[1:]:
            self.builder.position_at_end(self.blocks[block])
            self.values.update({arg: self.builder.phi(_type(arg.type)) for arg in block.args})
        for block in self.order:
            self.builder.position_at_end(self.blocks[block])
            for op in block.ops:
                handler, known = _HANDLERS.get(type(op)) or _refuse(f"`{op.name}`")
                _check_properties(op, known)
                if lines is not None:
                    self.builder.debug_metadata = lines.at(op.location)
                result = handler(self, op)
                if op.results and result is not None:
                    self.values[op.results[0]] = result

    def insert(self, instruction: Any) -> Any:
        self.builder._insert(instruction)
        return instruction

    def spell(self, op: Operation, *words: Any) -> Any:
        type = _type(op.results[0].type) if op.results else _VOID
        return self.insert(Spelled(self.builder.block, type, *words))

    def edge(self, block: Block, values: Any) -> Any:
        for argument, value in zip(block.args, values, strict=True):
            self[argument].add_incoming(self[value], self.builder.block)
        return self.blocks[block]


def _opcode(op: Operation) -> str:
    return op.name.partition(".")[2]


def _flags(op: Operation) -> list[str]:
    fast, overflow = op.properties.get("fastmathFlags"), op.properties.get("overflowFlags")
    if isinstance(fast, llvm.FastMathAttr):
        return sorted(flag.value for flag in fast.data)
    bits = cast(IntegerAttr, overflow).value.data if overflow else 0
    return ["nsw"] * (bits & 1) + ["nuw"] * (bits >> 1 & 1)


@_exports(*_BINARY, knows="overflowFlags fastmathFlags")
def _binary(x: _FunctionExport, op: Operation) -> Any:
    operands = [x[operand] for operand in op.operands]
    block, type = x.builder.block, operands[0].type
    return x.insert(ir.Instruction(block, type, _opcode(op), operands, flags=_flags(op)))


@_exports(*_CASTS, knows="overflowFlags")  # dropping that promise is safe
def _cast(x: _FunctionExport, op: Operation) -> Any:
    return x.spell(op, _opcode(op), x[op.operands[0]], f"to {_type(op.results[0].type)}")


@_exports(llvm.ConstantOp, knows="value")
def _constant(x: _FunctionExport, op: Any) -> Any:
    type, number = _type(op.result.type), op.value.value.data
    return ir.Constant(type, number) if isinstance(number, int) else float_constant(type, number)


@_exports(llvm.UndefOp, llvm.ZeroOp, llvm_ext.NoneTokenOp)
def _special_value(x: _FunctionExport, op: Operation) -> Any:
    spelling = {llvm.UndefOp: "undef", llvm.ZeroOp: "zeroinitializer"}.get(type(op), "none")  # pyright: ignore
    return ir.FormattedConstant(_type(op.results[0].type), spelling)


@_exports(llvm.AddressOfOp, knows="global_name")
def _address_of(x: _FunctionExport, op: llvm.AddressOfOp) -> Any:
    return x.out.get_global(op.global_name.root_reference.data)


@_exports(llvm.ICmpOp, llvm.FCmpOp, knows="predicate fastmathFlags")
def _compare(x: _FunctionExport, op: llvm.ICmpOp | llvm.FCmpOp) -> Any:
    flags = llvm.ICmpPredicateFlag if isinstance(op, llvm.ICmpOp) else llvm.FCmpPredicateFlag
    predicate = flags.from_int(op.predicate.value.data).value.lstrip("_")
    return x.spell(
        op, _opcode(op), *_flags(op), predicate, x[op.lhs], f", {x[op.rhs].get_reference()}"
    )


@_exports(llvm.SelectOp)
def _select(x: _FunctionExport, op: llvm.SelectOp) -> Any:
    return x.builder.select(x[op.cond], x[op.lhs], x[op.rhs])


@_exports(llvm.ExtractValueOp, knows="position")
def _extract(x: _FunctionExport, op: llvm.ExtractValueOp) -> Any:
    return x.builder.extract_value(x[op.container], list(op.position.get_values()))


@_exports(llvm.InsertValueOp, knows="position")
def _insert(x: _FunctionExport, op: llvm.InsertValueOp) -> Any:
    return x.builder.insert_value(x[op.container], x[op.value], list(op.position.get_values()))


@_exports(llvm.GEPOp, knows="elem_type rawConstantIndices noWrapFlags inbounds")
def _element_pointer(x: _FunctionExport, op: llvm.GEPOp) -> Any:
    given = iter(op.ssa_indices)
    words: list[Any] = ["inbounds"] * bool(op.inbounds) + [f"{_type(op.elem_type)},", x[op.ptr]]
    for index in op.rawConstantIndices.get_values():
        words += [",", x[next(given)] if index == llvm.GEP_USE_SSA_VAL else f"i32 {index}"]
    return x.spell(op, "getelementptr", *words)


def _alignment(op: llvm.AllocaOp | llvm.LoadOp | llvm.StoreOp) -> str:
    return f", align {op.alignment.value.data}" if op.alignment else ""


@_exports(llvm.AllocaOp, knows="elem_type alignment")
def _alloca(x: _FunctionExport, op: llvm.AllocaOp) -> Any:
    words = "alloca", f"{_type(op.elem_type)},", x[op.size], _alignment(op)
    if not (stack := re.search(r"-A(\d+)", x.out.data_layout)):
        return x.spell(op, *words)
    type = ir.PointerType(addrspace=int(stack[1]))  # the stack has an address space of its own
    private = x.insert(Spelled(x.builder.block, type, *words, f", addrspace({stack[1]})"))
    return x.spell(op, "addrspacecast", private, "to ptr")


def _scope(x: _FunctionExport, op: Operation) -> str:
    if x.out.triple.startswith("nvptx"):
        _refuse("an LLVM atomic instruction, whose ordering the NVPTX back end may drop,")
    if (scope := op.attributes.get(SCOPE)) is None:
        return ""
    if not (x.out.triple.startswith("amdgcn") and scope in _AMDGCN_SCOPES):
        _refuse(f"the scope {scope}")
    return f"syncscope({scope})"


@_exports(llvm.LoadOp, llvm.StoreOp, knows="alignment ordering volatile_")
def _access(x: _FunctionExport, op: llvm.LoadOp | llvm.StoreOp) -> Any:
    number = op.ordering.value.data if op.ordering else 0
    ordering = number and (_ORDERINGS.get(number) or _refuse(f"the ordering {number}"))
    what = x[op.value] if isinstance(op, llvm.StoreOp) else str(_type(op.results[0].type))
    is_volatile = "volatile_" in op.properties or "volatile_" in op.attributes
    opcode = _opcode(op) + " atomic" * bool(ordering) + " volatile" * is_volatile
    return x.spell(
        op,
        opcode,
        what,
        ",",
        x[op.ptr],
        f"{_scope(x, op)} {ordering}" if ordering else "",
        _alignment(op),
    )


@_exports(llvm_ext.AtomicRMWOp, knows="operation ordering")
def _atomic_rmw(x: _FunctionExport, op: llvm_ext.AtomicRMWOp) -> Any:
    scope, operands = _scope(x, op), (x[op.address], ",", x[op.value])
    update = x.spell(op, "atomicrmw", op.operation.data, *operands, scope, op.ordering.data)
    # Below the system's scope, as HIP does, take the memory for the GPU's own. Else most are loops.
    for promise in ("amdgpu.no.fine.grained.memory", "amdgpu.no.remote.memory") if scope else ():
        update.set_metadata(promise, x.out.add_metadata([]))
    return update


@_exports(llvm_ext.CmpXchgOp, knows="ordering failure_ordering")
def _cmpxchg(x: _FunctionExport, op: llvm_ext.CmpXchgOp) -> None:
    operands = x[op.address], ",", x[op.expected], ",", x[op.desired]
    orderings = _scope(x, op), op.ordering.data, op.failure_ordering.data
    type = ir.LiteralStructType([_type(result) for result in op.result_types])
    pair = x.insert(Spelled(x.builder.block, type, "cmpxchg", *operands, *orderings))
    x.values.update(
        {result: x.builder.extract_value(pair, i) for i, result in enumerate(op.results)}
    )


@_exports(llvm_ext.LLVMFenceOp, knows="ordering")
def _fence(x: _FunctionExport, op: llvm_ext.LLVMFenceOp) -> Any:
    return x.spell(op, "fence", _scope(x, op), op.ordering.data)


@_exports(llvm.CallOp, knows="callee operandSegmentSizes")
def _call(x: _FunctionExport, op: llvm.CallOp) -> Any:
    callee = x.out.globals.get(op.callee.root_reference.data) if op.callee else None
    if callee is None:
        _refuse("a call to a function that is not declared")
    return x.builder.call(callee, [x[argument] for argument in op.args])


@_exports(llvm.CallIntrinsicOp, knows="intrin operandSegmentSizes fastmathFlags")
def _intrinsic(x: _FunctionExport, op: llvm.CallIntrinsicOp) -> Any:
    name, arguments = op.intrin.data, [x[argument] for argument in op.args]
    if name not in x.out.globals:
        if not _known_intrinsics(x.out.triple).fullmatch(name):
            _refuse(f"the intrinsic `{name}`, on which LLVM might abort,")
        result = _type(op.ress.type) if op.ress else _VOID
        ir.Function(x.out, ir.FunctionType(result, [a.type for a in arguments]), name)
    return x.builder.call(x.out.get_global(name), arguments, fastmath=_flags(op))


def _check_assembly(x: _FunctionExport, op: llvm.InlineAsmOp) -> None:
    """LLVM exits on a constraint or a placeholder that it cannot meet."""
    constraints = [c for c in op.constraints.data.split(",") if c not in ("", "~{memory}")]
    result = op.res.type if op.res else None
    results = (
        list(result.types)
        if isinstance(result, llvm.LLVMStructType)
        else [result]
        if result
        else []
    )
    wanted = [f"={_register_class(t)}" for t in results] + [*map(_register_class, op.operand_types)]
    placeholders = re.findall(r"\$(\$|[0-9]{1,4}|\{[0-9]{1,4}\}|)", op.asm_string.data)
    known = all(p == "$" or (p and int(p.strip("{}")) < len(wanted)) for p in placeholders)
    if not (x.out.triple.startswith("nvptx") and constraints == wanted and known):
        _refuse("inline assembly with these constraints and placeholders")


def _register_class(type: Attribute) -> str:
    return "l" if isinstance(type, llvm.LLVMPointerType) else REGISTER_CLASSES.get(type, "?")


@_exports(llvm.InlineAsmOp, knows="asm_string constraints has_side_effects")
def _assembly(x: _FunctionExport, op: llvm.InlineAsmOp) -> Any:
    result = _type(op.res.type) if op.res else _VOID
    _check_assembly(x, op)
    effects = "sideeffect" if op.has_side_effects else ""
    texts = f"{quoted(op.asm_string.data)}, {quoted(op.constraints.data)}("
    arguments = [word for operand in op.operands for word in (",", x[operand])][1:]
    return x.spell(
        op,
        "call",
        f"{result} asm {effects} {texts}",
        *arguments,
        ") nounwind" + " convergent" * (CONVERGENT in op.attributes),
    )


@_exports(llvm.BrOp)
def _jump(x: _FunctionExport, op: llvm.BrOp) -> None:
    x.builder.branch(x.edge(op.successor, op.arguments))


@_exports(llvm.CondBrOp, knows="operandSegmentSizes")
def _branch(x: _FunctionExport, op: llvm.CondBrOp) -> None:
    then = x.edge(op.then_block, op.then_arguments)
    branch = x.builder.cbranch(x[op.cond], then, x.edge(op.else_block, op.else_arguments))
    if ROLLED in op.attributes:
        branch.set_metadata("llvm.loop", loop_hint(x.out, "llvm.loop.unroll.disable"))


@_exports(llvm.ReturnOp)
def _return(x: _FunctionExport, op: llvm.ReturnOp) -> None:
    if op.arg:
        x.builder.ret(x[op.arg])
    else:
        x.builder.ret_void()


@_exports(llvm.UnreachableOp)
def _unreachable(x: _FunctionExport, op: Operation) -> None:
    x.builder.unreachable()

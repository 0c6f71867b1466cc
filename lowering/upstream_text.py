"""Prints a lowered module in MLIR's own `llvm` dialect, for `mlir-opt` and `mlir-translate`.

It is the counterpart of `llvm/export.py`, and keeps all that the export keeps.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Any, cast

from xdsl.dialects import llvm
from xdsl.dialects.builtin import FloatAttr, ModuleOp
from xdsl.ir import Attribute, Block, Operation, SSAValue

from ..dialects import llvm_ext
from ..dialects import module as header
from ..dialects.locations import frames_of
from .emitter import ARGUMENT_FACTS, CONVERGENT, ROLLED, SCOPE, TENSOR_MAP, UNROLLED
from .facts import facts_of
from .families import FAMILIES
from .llvm.export import CALLING_CONVENTION, TABLE_DATA
from .llvm.function_exporter import reverse_post_order
from .llvm.instructions import BINARY, CASTS, ORDERINGS, flags_of

_KERNEL_MARKS = {
    "ptx_kernel": ("ptx_kernelcc", "nvvm.kernel"),
    "amdgpu_kernel": ("amdgpu_kernelcc", "rocdl.kernel"),
}
_UNITS = {
    "nounwind": "no_unwind",
    "noinline": "no_inline",
    "alwaysinline": "always_inline",
    "convergent": "convergent",
    "willreturn": "will_return",
}
_NO_MEMORY = ", ".join(
    f"{kind} = none"
    for kind in ("other", "argMem", "inaccessibleMem", "errnoMem", "targetMem0", "targetMem1")
)
_ABOUT_AMD_MEMORY = "rocdl.no_fine_grained_memory", "rocdl.no_remote_memory"
_LOOP_HINTS = {ROLLED: "disable", UNROLLED: "full"}


def _string(text: str | bytes) -> str:
    data = text.encode(errors="surrogatepass") if isinstance(text, str) else text
    return '"' + re.sub(rb'[^ -~]|["\\]', lambda m: b"\\%02X" % m[0][0], data).decode() + '"'


def _type(type: Attribute) -> str:
    return str(type).replace("llvm_ext.token", "llvm.token")


def _types(values: Iterable[SSAValue]) -> str:
    return ", ".join(_type(value.type) for value in values)


def _dictionary(entries: Iterable[str]) -> str:
    return f" {{{text}}}" if (text := ", ".join(filter(None, entries))) else ""


def _number(value: Any) -> str:
    """A float is given by its bits, which covers infinities and NaNs."""
    if not isinstance(value, FloatAttr):
        return str(value)
    typed = cast(Any, value)
    return f"0x{typed.type.pack([typed.value.data])[::-1].hex().upper()} : {typed.type}"


def _scope(op: Operation) -> str:
    return f" syncscope({op.attributes[SCOPE]})" if SCOPE in op.attributes else ""


def _function_attributes(op: llvm.FuncOp) -> Iterator[str]:
    passed = list[str]()
    for text in (str(each.data) for each in op.passthrough or ()):  # pyright: ignore
        if text == "memory(none)":
            yield f"memory_effects = #llvm.memory_effects<{_NO_MEMORY}>"
        elif text in _UNITS:
            yield _UNITS[text]
        else:
            passed.append(f"[{text.replace('=', ', ', 1)}]" if '"' in text else _string(text))
    yield f"passthrough = [{', '.join(passed)}]" * bool(passed)


def _argument_attributes(facts: str) -> list[str]:
    if facts == TENSOR_MAP:
        return ["llvm.byval = !llvm.array<128 x i8>", "llvm.align = 64", "nvvm.grid_constant"]
    return [
        "llvm.noalias" * ("noalias" in facts),
        *(f"llvm.align = {x}" for x in re.findall(r"\d+", facts)),
    ]


def _global(op: llvm.GlobalOp) -> str:
    table: Any = op.attributes.get(TABLE_DATA)
    words = f"{op.linkage.linkage.data}{' constant' * bool(table)} @{_string(op.sym_name.data)}"
    facts = [f"addr_space = {op.addr_space}", f"alignment = {op.alignment}" * bool(op.alignment)]
    data, type = _string(bytes.fromhex(table.data)) if table else "", _type(op.global_type)
    text = f"  llvm.mlir.global {words}({data}){_dictionary(facts)} : {type}"
    if table or op.linkage.linkage.data == "external":
        return text
    return f"{text} {{\n    %0 = llvm.mlir.undef : {type}\n    llvm.return %0 : {type}\n  }}"


class _Function:
    """Prints one function. `stack` is the address space of its local variables."""

    def __init__(self, op: llvm.FuncOp, stack: int, *, is_for_amd: bool) -> None:
        self._op, self._stack, self._count = op, stack, 0
        self._promises = _ABOUT_AMD_MEMORY if is_for_amd else ()
        self._names: dict[SSAValue, str] = {}
        order = reverse_post_order(op.body.blocks[0]) if op.body.blocks else []
        self._labels = {block: f"^b{at}" for at, block in enumerate(order)}

    def _fresh(self) -> str:
        self._count += 1
        return f"%{self._count}"

    def __getitem__(self, value: SSAValue) -> str:
        return self._names.get(value) or self._names.setdefault(value, self._fresh())

    def _list(self, values: Iterable[SSAValue]) -> str:
        return ", ".join(self[value] for value in values)

    def _edge(self, block: Block, values: Any) -> str:
        return self._labels[block] + f"({self._list(values)} : {_types(values)})" * bool(values)

    def lines(self) -> Iterator[str]:
        op, type = self._op, self._op.function_type
        convention: Any = op.attributes.get(CALLING_CONVENTION)
        keyword, mark = _KERNEL_MARKS[convention.data] if convention else ("", "")
        facts: Any = op.attributes.get(ARGUMENT_FACTS)
        arguments = [*map(_type, type.inputs)]
        for at, value in enumerate(op.body.blocks[0].args if self._labels else ()):
            own = _argument_attributes(facts.data[at].data if facts and at < len(facts) else "")
            arguments[at] = f"{self[value]}: {arguments[at]}{_dictionary(own)}"
        words = ["llvm.func", op.linkage.linkage.data, keyword, f"@{_string(op.sym_name.data)}"]
        result = "" if isinstance(type.output, llvm.LLVMVoidType) else f" -> {_type(type.output)}"
        attributes = _dictionary([mark, *_function_attributes(op)])
        head = f"  {' '.join(filter(None, words))}({', '.join(arguments)}){result}"
        yield head + f" attributes{attributes}" * bool(attributes) + " {" * bool(self._labels)
        for at, (block, label) in enumerate(self._labels.items()):
            names = ", ".join(f"{self[value]}: {_type(value.type)}" for value in block.args)
            yield from [f"  {label}{f'({names})' * bool(names)}:"] * bool(at)
            for each in block.ops:
                *before, last = self._texts(each)
                result = f"{self[each.results[-1]]} = " if each.results else ""
                places = [x.span for x in frames_of(each.location, "", {})[:1]]
                place = "".join(f" loc({_string(x.file)}:{x.line}:{x.column})" for x in places)
                yield from (f"    {text}{place}" for text in (*before, result + last))
        yield from ["  }"] * bool(self._labels)

    def _texts(self, op: Any) -> list[str]:
        """Returns the ops that stand for one. The last lacks the name of its result."""
        if isinstance(op, llvm_ext.CmpXchgOp):
            pair, type = self._fresh(), f"!llvm.struct<({_types(op.results)})>"
            orderings = f"{_scope(op)} {op.ordering.data} {op.failure_ordering.data}"
            given = f"{self._list(op.operands)}{orderings} : {_types(op.operands[:2])}"
            return [
                f"{pair} = llvm.cmpxchg {given}",
                f"{self[op.old]} = llvm.extractvalue {pair}[0] : {type}",
                f"llvm.extractvalue {pair}[1] : {type}",
            ]
        if isinstance(op, llvm.AllocaOp):
            own, type = self._fresh(), f"!llvm.ptr<{self._stack}>" if self._stack else "!llvm.ptr"
            alignment = _dictionary([f"alignment = {op.alignment}" * bool(op.alignment)])
            size = f"{self[op.size]} x {_type(op.elem_type)}{alignment}"
            text = f"llvm.alloca {size} : ({op.size.type}) -> {type}"
            generic = f"llvm.addrspacecast {own} : {type} to !llvm.ptr"
            return [f"{own} = {text}", generic] if self._stack else [text]
        name = {"llvm_ext.none": "llvm.mlir.none"}.get(op.name, op.name.replace("llvm_ext", "llvm"))
        return [f"{name} {self._rest(op)}".replace("constant (", "constant(", 1).rstrip()]

    def _rest(self, op: Any) -> str:
        """Returns what follows an op's name."""
        values, given, result = self._list(op.operands), _types(op.operands), _types(op.results)
        if type(op) in CASTS:
            return f"{values} : {given} to {result}"
        flags, signature = ", ".join(flags_of(op)), f"({given}) -> {result or '()'}"
        is_fast = flags and "fastmathFlags" in op.properties
        options = f" {{fastmathFlags = #llvm.fastmath<{flags}>}}" if is_fast else ""
        if type(op) in BINARY:
            return f"{values}{options or f' overflow<{flags}>' * bool(flags)} : {result}"
        match op:
            case llvm.ConstantOp():
                return f"({_number(op.value)}) : {result}"
            case llvm.AddressOfOp():
                return f"@{_string(op.global_name.root_reference.data)} : {result}"
            case llvm.ICmpOp() | llvm.FCmpOp():
                cls = llvm.ICmpPredicateFlag if type(op) is llvm.ICmpOp else llvm.FCmpPredicateFlag
                predicate = cls.from_int(op.predicate.value.data).value
                return f'"{predicate}" {values}{options} : {_type(op.lhs.type)}'
            case llvm.SelectOp():
                return f"{values} : i1, {result}"
            case llvm.ExtractValueOp() | llvm.InsertValueOp():
                inner = f"{self._list(op.operands[::-1])}{[*op.position.get_values()]}"
                return f"{inner} : {_type(op.container.type)}"
            case llvm.InsertElementOp():
                vector, value, index = op.operands
                return f"{self[value]}, {self[vector]}[{self[index]} : {index.type}] : {result}"
            case llvm.GEPOp():
                rest, numbers = iter(op.ssa_indices), op.rawConstantIndices.get_values()
                indices = (
                    self[next(rest)] if x == llvm.GEP_USE_SSA_VAL else str(x) for x in numbers
                )
                place = f"{'inbounds ' * bool(op.inbounds)}{self[op.ptr]}[{', '.join(indices)}]"
                return f"{place} : {signature}, {_type(op.elem_type)}"
            case llvm.LoadOp() | llvm.StoreOp():
                ordering = ORDERINGS.get(op.ordering.value.data if op.ordering else 0)
                is_volatile = "volatile_" in op.properties or "volatile_" in op.attributes
                atomic = f" atomic{_scope(op)} {ordering}" * bool(ordering)
                alignment = _dictionary([f"alignment = {op.alignment}" * bool(op.alignment)])
                types = f"{given} -> {result}" if result else given
                return f"{'volatile ' * is_volatile}{values}{atomic}{alignment} : {types}"
            case llvm_ext.AtomicRMWOp():
                operation = re.sub("^(and|or|xor)$", r"_\1", op.operation.data)
                promises = _dictionary(self._promises if SCOPE in op.attributes else ())
                return f"{operation} {values}{_scope(op)} {op.ordering.data}{promises} : {given}"
            case llvm_ext.LLVMFenceOp():
                return f"{_scope(op)} {op.ordering.data}".strip()
            case llvm.CallOp() if op.callee:
                return f"@{_string(op.callee.root_reference.data)}({values}) : {signature}"
            case llvm.CallIntrinsicOp():
                return f"{_string(op.intrin.data)}({values}) : {signature}{options}"
            case llvm.InlineAsmOp():
                # MLIR cannot say that assembly is convergent. Side effects keep it in place too.
                effects = "has_side_effects " * bool(
                    op.has_side_effects or CONVERGENT in op.attributes
                )
                texts = f"{_string(op.asm_string.data)}, {_string(op.constraints.data)}"
                return f"{effects}{texts} {values} : {signature}"
            case llvm.BrOp():
                return self._edge(op.successor, op.arguments)
            case llvm.CondBrOp():
                edges = (op.then_block, op.then_arguments), (op.else_block, op.else_arguments)
                hints = (
                    f"unroll = <{x} = true>"
                    for key, x in _LOOP_HINTS.items()
                    if key in op.attributes
                )
                hint = _dictionary(f"loop_annotation = #llvm.loop_annotation<{x}>" for x in hints)
                return ", ".join([self[op.cond], *(self._edge(*edge) for edge in edges)]) + hint
            case _:  # a return, or an op with no operands
                return f"{values} : {given or result}" * bool(given or result)


def upstream_text(module: ModuleOp) -> str:
    """Returns the text. Its first line is the command that compiles it to assembly."""
    target, facts = header.target_of(module), facts_of(module)
    family = FAMILIES[target.family]
    machine, (name, features) = family.machine(target, facts.isa_version)
    layout = str(machine.target_data)
    stack = int(match[1]) if (match := re.search(r"-A(\d+)", layout)) else 0
    name = target.name if target.name in (f"{name}a", f"{name}f") else name
    options = f"-mcpu={name}" + f" -mattr={features}" * bool(features)
    attributes = (
        f"llvm.target_triple = {_string(machine.triple)}",
        f"llvm.data_layout = {_string(layout)}",
    )
    lines = [f"// mlir-translate --mlir-to-llvmir | opt -O3 | llc {options}"]
    lines.append(f"module attributes{_dictionary(attributes)} {{")
    for op in module.ops:
        if isinstance(op, llvm.FuncOp):
            lines += _Function(op, stack, is_for_amd=target.family == "amdgcn").lines()
        elif isinstance(op, llvm.GlobalOp):
            lines.append(_global(op))
    return "\n".join([*lines, "}\n"])

"""Builds one function in xDSL's LLVM dialect."""

from __future__ import annotations

import functools
from collections.abc import Generator, Sequence
from contextlib import contextmanager
from typing import Any

from xdsl.dialects import llvm
from xdsl.dialects.builtin import (
    UNKNOWN_LOC,
    ArrayAttr,
    DenseArrayBase,
    IntAttr,
    IntegerAttr,
    IntegerType,
    LocationAttr,
    StringAttr,
    UnitAttr,
    i1,
    i8,
    i32,
    i64,
)
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from ..dialects import llvm_ext
from ..dialects.attributes import bits_of
from ..dialects.builder import integer_attribute, number_attribute

POINTER = llvm.LLVMPointerType()

_ONE_INDEX = DenseArrayBase.from_list(i32, [llvm.GEP_USE_SSA_VAL])
_UNIT = UnitAttr()
_NO_FLAGS = integer_attribute(0, 32)
_NO_SIGNED_WRAP = integer_attribute(1, 32)
_PREDICATES = {flag.value: integer_attribute(flag.to_int(), 64) for flag in llvm.ICmpPredicateFlag}
_FLOAT_PREDICATES = {f.value: integer_attribute(f.to_int(), 64) for f in llvm.FCmpPredicateFlag}

CONVERGENT = "llvm_ext.convergent"
"""An attribute of an `llvm.inline_asm` that LLVM must not make depend on a further condition."""
ROLLED = "llvm_ext.rolled"
"""An attribute of the `llvm.cond_br` at the end of a loop that LLVM must not unroll."""
UNROLLED = "llvm_ext.unrolled"
"""The same for a loop that LLVM must unroll completely."""
ARGUMENT_FACTS = "llvm_ext.argument_facts"
"""An attribute of an `llvm.func`, which has LLVM's attributes for each argument as a string."""
TENSOR_MAP = "tensor_map"
"""One of those strings, for the address of a tensor map that the launch passes by value."""
SCOPE = "llvm_ext.syncscope"
"""An attribute of an atomic instruction or a fence. Without it, the scope is the system."""
BITCODE = "llvm_ext.bitcode"
"""An attribute of an `llvm.func` without a body, which lists the user's files that define it."""

ORDERING_NUMBERS = {"monotonic": 2, "acquire": 4, "release": 5, "acq_rel": 6, "seq_cst": 7}
"""The number by which `llvm.load` and `llvm.store` encode each ordering."""


@functools.cache
def pointer_to(space: int) -> llvm.LLVMPointerType:
    return llvm.LLVMPointerType(IntAttr(space)) if space else POINTER


def struct_of(types: Sequence[Attribute]) -> llvm.LLVMStructType:
    return llvm.LLVMStructType.from_type_list(types)


@functools.cache
def _position(index: int) -> DenseArrayBase[Any]:
    return DenseArrayBase.from_list(i64, [index])


@functools.lru_cache(maxsize=256)
def _segments(*sizes: int) -> DenseArrayBase[Any]:
    """Returns the sizes of an op's groups of operands, ten times as fast as xDSL's constructors."""
    return DenseArrayBase.from_list(i32, sizes)


@functools.lru_cache(maxsize=1024)
def _call_properties(name: str, arguments: int) -> dict[str, Attribute]:
    """Returns the properties of an `llvm.call`, which xDSL's constructor is slow to work out."""
    return llvm.CallOp(name).properties | {"operandSegmentSizes": _segments(arguments, 0)}


@functools.lru_cache(maxsize=256)
def _function_properties(attributes: tuple[str, ...], linkage: str) -> dict[str, Attribute]:
    """Likewise for an `llvm.func`. The caller has to replace the name and the type."""
    passthrough = ArrayAttr(map(StringAttr, ("nounwind", *attributes)))
    type = llvm.LLVMFunctionType([])
    return llvm.FuncOp(
        "", type, llvm.LinkageAttr(linkage), other_props={"passthrough": passthrough}
    ).properties


class Emitter:
    """Adds instructions at the end of `block`. Many methods take a Python number for an operand."""

    def __init__(self, name: str, arguments: Sequence[Attribute], result: Attribute | None) -> None:
        self.name = name
        self.result = result
        self.location: LocationAttr = UNKNOWN_LOC
        self.argument_facts: dict[SSAValue, str] = {}
        """LLVM's attributes for some of the arguments, such as `noalias`."""
        self._prologue = Block(arg_types=arguments)
        self._constants: dict[Attribute, SSAValue] = {}
        self._words: dict[float, SSAValue] = {}
        self._region = Region(self._prologue)
        self.block = self._prologue
        self.start(Block())

    @property
    def arguments(self) -> Sequence[SSAValue]:
        return self._prologue.args

    def finish(self, *attributes: str, exported: bool = False) -> llvm.FuncOp:
        """Returns the finished function, which has these LLVM attributes."""
        self.block = self._prologue
        self.jump(self._region.blocks[1])
        properties = _function_properties(attributes, "external" if exported else "internal") | {
            "sym_name": StringAttr(self.name),
            "function_type": llvm.LLVMFunctionType(self._prologue.arg_types, self.result),
        }
        function = llvm.FuncOp.create(properties=properties, regions=[self._region])
        if self.argument_facts:
            facts = (self.argument_facts.get(argument, "") for argument in self.arguments)
            function.attributes[ARGUMENT_FACTS] = ArrayAttr(map(StringAttr, facts))
        return function

    def add(self, op: Operation) -> Operation:
        op.location = self.location
        self.block.add_op(op)
        return op

    def make(
        self, cls: type[Operation], type: Attribute, *operands: SSAValue, **properties: Attribute
    ) -> SSAValue:
        """Adds an op of class `cls` that has one result, of `type`, and returns that result."""
        op = cls.create(operands=operands, result_types=[type], properties=properties)
        return self.add(op).results[0]

    @contextmanager
    def in_prologue(self) -> Generator[None]:
        """Emits at the top of the function, which dominates all of it."""
        block, self.block = self.block, self._prologue
        yield
        self.block = block

    # Values

    def attribute(self, value: Attribute, type: Attribute) -> SSAValue:
        """Returns the constant that has this value. Each is emitted once, in the prologue."""
        if (constant := self._constants.get(value)) is None:
            with self.in_prologue():
                constant = self._constants[value] = self.make(llvm.ConstantOp, type, value=value)
        return constant

    def constant(self, value: float, type: Attribute = i64) -> SSAValue:
        if type is not i64:
            return self.attribute(number_attribute(value, type), type)
        if value not in self._words:  # the most common type, without the cost of hashing attributes
            self._words[value] = self.attribute(number_attribute(value, type), type)
        return self._words[value]

    def _like(self, value: SSAValue | float, type: Attribute) -> SSAValue:
        return self.constant(value, type) if isinstance(value, int | float) else value

    def undefined(self, type: Attribute) -> SSAValue:
        return self.make(llvm.UndefOp, type)

    def null(self) -> SSAValue:
        return self.make(llvm.ZeroOp, POINTER)

    def binary(
        self, cls: type[Operation], a: SSAValue, b: SSAValue | float, *, nsw: bool = False
    ) -> SSAValue:
        """Emits a binary instruction. `nsw` promises that the signed result does not wrap."""
        flags = {"overflowFlags": _NO_SIGNED_WRAP} if nsw else {}
        return self.make(cls, a.type, a, self._like(b, a.type), **flags)

    def plus(self, a: SSAValue, b: SSAValue | int, *, nsw: bool = False) -> SSAValue:
        return self.binary(llvm.AddOp, a, b, nsw=nsw)

    def times(self, a: SSAValue, b: SSAValue | int, *, nsw: bool = False) -> SSAValue:
        return self.binary(llvm.MulOp, a, b, nsw=nsw)

    def compare(self, predicate: str, a: SSAValue, b: SSAValue | float) -> SSAValue:
        b = self._like(b, a.type)
        if isinstance(a.type, IntegerType):
            return self.make(llvm.ICmpOp, i1, a, b, predicate=_PREDICATES[predicate])
        return self.make(llvm.FCmpOp, i1, a, b, predicate=_FLOAT_PREDICATES[predicate])

    def select(self, condition: SSAValue, a: SSAValue, b: SSAValue | float) -> SSAValue:
        return self.make(llvm.SelectOp, a.type, condition, a, self._like(b, a.type))

    def resize(self, value: SSAValue, to: Attribute) -> SSAValue:
        """Truncates, or extends with zeros."""
        if value.type == to:
            return value
        return self.make(
            llvm.TruncOp if bits_of(to) < bits_of(value.type) else llvm.ZExtOp, to, value
        )

    def sign_extend(self, value: SSAValue) -> SSAValue:
        """Returns a signed integer as an `i64`."""
        return value if value.type == i64 else self.make(llvm.SExtOp, i64, value)

    def bitcast(self, value: SSAValue, to: Attribute) -> SSAValue:
        return value if value.type == to else self.make(llvm.BitcastOp, to, value)

    def as_integer(self, value: SSAValue) -> SSAValue:
        """Returns the bits of a number, or the address in a pointer, as an integer."""
        if isinstance(value.type, llvm.LLVMPointerType):
            return self.make(llvm.PtrToIntOp, i64, value)
        return self.bitcast(value, IntegerType(bits_of(value.type)))

    def cast_pointer(self, pointer: SSAValue, to: Attribute) -> SSAValue:
        return pointer if pointer.type == to else self.make(llvm_ext.AddrSpaceCastOp, to, pointer)

    def pack(self, values: Sequence[SSAValue], type: Attribute | None = None) -> SSAValue:
        """Returns a struct whose first fields are `values`."""
        packed = self.undefined(type or struct_of([value.type for value in values]))
        for i, value in enumerate(values):
            packed = self.make(
                llvm.InsertValueOp, packed.type, packed, value, position=_position(i)
            )
        return packed

    def unpack(self, packed: SSAValue) -> list[SSAValue]:
        """Returns the fields of a struct, or the elements of an array."""
        whole = packed.type
        assert isinstance(whole, llvm.LLVMStructType | llvm.LLVMArrayType)
        is_struct = isinstance(whole, llvm.LLVMStructType)
        return [
            self.make(llvm.ExtractValueOp, type, packed, position=_position(i))
            for i, type in enumerate(whole.types if is_struct else [whole.type] * whole.size.data)
        ]

    # Memory

    def offset(
        self, base: SSAValue, count: SSAValue | int, unit: Attribute = i8, *, inbounds: bool = False
    ) -> SSAValue:
        """Returns the address that lies `count` values of type `unit` after `base`."""
        return self.make(
            llvm.GEPOp,
            base.type,
            base,
            self._like(count, i64),
            elem_type=unit,
            rawConstantIndices=_ONE_INDEX,
            noWrapFlags=_NO_FLAGS,
            **({"inbounds": _UNIT} if inbounds else {}),
        )

    def word(self, base: SSAValue, index: SSAValue | int) -> SSAValue:
        """Returns the address of the 64-bit word at `index` in the array at `base`."""
        return self.offset(base, index, i64)

    def stack(self, size: int, alignment: int = 16) -> SSAValue:
        """Allocates `size` bytes in the function's frame, and returns their address."""
        count = self.constant(size)
        with self.in_prologue():
            aligned = IntegerAttr(alignment, i64)
            return self.make(llvm.AllocaOp, POINTER, count, elem_type=i8, alignment=aligned)

    @functools.cached_property
    def scratch_word(self) -> SSAValue:
        """Eight bytes of the frame, for a value that is stored and at once loaded again."""
        return self.stack(8, 8)

    @staticmethod
    def _access(
        type: Attribute, alignment: int | None, ordering: str | None
    ) -> dict[str, Attribute]:
        natural = 8 if isinstance(type, llvm.LLVMPointerType) else None
        properties: dict[str, Attribute] = {
            "alignment": integer_attribute(alignment or natural or bits_of(type) // 8, 64)
        }
        if ordering:
            properties["ordering"] = integer_attribute(ORDERING_NUMBERS[ordering], 64)
        return properties

    def load(
        self,
        address: SSAValue,
        type: Attribute = i64,
        alignment: int | None = None,
        ordering: str | None = None,
    ) -> SSAValue:
        return self.make(llvm.LoadOp, type, address, **self._access(type, alignment, ordering))

    def load_volatile(self, address: SSAValue) -> SSAValue:
        """Loads an `i64`. Unlike an atomic load, a volatile one holds back no other access."""
        value = self.make(llvm.LoadOp, i64, address, **self._access(i64, 8, None))
        assert isinstance(value.owner, llvm.LoadOp)
        value.owner.attributes["volatile_"] = _UNIT  # xDSL's load has no such property
        return value

    def store(
        self,
        address: SSAValue,
        value: SSAValue,
        alignment: int | None = None,
        ordering: str | None = None,
    ) -> None:
        properties = self._access(value.type, alignment, ordering)
        if ordering:
            # Otherwise LLVM splits even an atomic store in two, if it merges a float and an int.
            properties["volatile_"] = _UNIT
        store = llvm.StoreOp.create(operands=[value, address], properties=properties)
        if ordering:
            store.attributes[llvm_ext.STORE_ORDERING] = properties["ordering"]
        self.add(store)

    def fence(self, ordering: str, scope: str | None) -> None:
        properties = {"ordering": StringAttr(ordering)}
        attributes = {SCOPE: StringAttr(scope)} if scope else {}
        self.add(llvm_ext.LLVMFenceOp.create(properties=properties, attributes=attributes))

    # Calls

    def call(self, name: str, result: Attribute | None, *arguments: SSAValue) -> Any:
        """Calls a function, or an intrinsic by its full name. Returns the result, or None."""
        if name.startswith("llvm."):
            cls = llvm.CallIntrinsicOp
            properties = {
                "intrin": StringAttr(name),
                "op_bundle_sizes": _segments(),
                "operandSegmentSizes": _segments(len(arguments), 0),
            }
        else:
            cls, properties = llvm.CallOp, _call_properties(name, len(arguments))
        results = [result] if result else []
        op = cls.create(operands=arguments, result_types=results, properties=properties)
        return next(iter(self.add(op).results), None)

    def assembly(
        self,
        text: str,
        constraints: str,
        result: Attribute | None,
        *arguments: SSAValue,
        pure: bool = False,
        convergent: bool = False,
    ) -> Any:
        """Emits inline assembly. Unless it is `pure`, LLVM keeps it and moves no access past it."""
        constraints = ",".join(filter(None, (constraints, "" if pure else "~{memory}")))
        results = [result] if result else []
        op = llvm.InlineAsmOp(text, constraints, arguments, results, has_side_effects=not pure)
        if convergent:
            op.attributes[CONVERGENT] = _UNIT
        return next(iter(self.add(op).results), None)

    # Control flow

    def start(self, block: Block) -> None:
        """Appends `block` to the function, and continues there."""
        self._region.add_block(block)
        self.block = block

    def jump(self, block: Block, *values: SSAValue) -> None:
        self.add(llvm.BrOp.create(operands=values, successors=[block]))

    def branch(
        self,
        condition: SSAValue,
        then: Block,
        otherwise: Block,
        then_values: Sequence[SSAValue] = (),
        other_values: Sequence[SSAValue] = (),
    ) -> Operation:
        op = llvm.CondBrOp.create(
            operands=[condition, *then_values, *other_values],
            successors=[then, otherwise],
            properties={"operandSegmentSizes": _segments(1, len(then_values), len(other_values))},
        )
        return self.add(op)

    def ret(self, value: SSAValue | None = None) -> None:
        self.add(llvm.ReturnOp.create(operands=[value] if value else []))

    @contextmanager
    def when(self, condition: SSAValue) -> Generator[None]:
        """Emits `if condition:`. The body may end in a terminator of its own."""
        then, after = Block(), Block()
        self.branch(condition, then, after)
        self.start(then)
        yield
        if not isinstance(self.block.last_op, llvm.BrOp | llvm.ReturnOp):
            self.jump(after)
        self.start(after)

    @contextmanager
    def counting(self, count: SSAValue) -> Generator[SSAValue]:
        """Emits `for i in range(count):`, where `count` is at least 1."""
        body, after = Block(arg_types=[count.type]), Block()
        self.jump(body, self.constant(0, count.type))
        self.start(body)
        yield body.args[0]
        following = self.plus(body.args[0], 1, nsw=True)
        self.branch(self.compare("slt", following, count), body, after, [following])
        self.start(after)

    @contextmanager
    def forever(self) -> Generator[Block]:
        """Emits `while True:`. A jump to the block that it yields ends the loop."""
        body, after = Block(), Block()
        self.jump(body)
        self.start(body)
        yield after
        self.jump(body)
        self.start(after)

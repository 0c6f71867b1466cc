"""The state of a conversion, and the table of its rules."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn, TypeVar, cast

from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    FileLineColLoc,
    IndexType,
    IntegerType,
    MemRefType,
    i64,
)
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from ...core import limits
from ...core.errors import CompileError, Error
from ...core.messages.diagnostics import Diagnostic
from ...core.types import value_types as t
from ...dialects.attributes import ir_type, number_type_for
from ...dialects.builder import Builder, name_value
from ...dialects.locations import frames_of, inlined_location
from ...dialects.ops.messages import CheckOp
from ...dialects.upstream.parser import help_for, name_of

_F = TypeVar("_F", bound=Callable[..., Any])
_T = TypeVar("_T")

RULES: dict[str, Callable[[Converter, Any], Sequence[SSAValue] | SSAValue | None]] = {}
_TERMINATORS = {
    *("func.return", "gpu.return", "gpu.yield", "scf.yield", "scf.condition", "scf.reduce"),
    *("scf.reduce.return", "scf.forall.in_parallel", "affine.yield", "memref.atomic_yield"),
    "memref.alloca_scope.return",
}
MALFORMED_HELP = "`mlir-opt` verifies IR, and says more about what is wrong"


def rule(dialect: str, names: str) -> Callable[[_F], _F]:
    """Registers `convert(converter, op)`, which returns what stands for the op's results."""
    return lambda convert: (
        RULES.update({f"{dialect}.{x}": convert for x in names.split()}) or convert
    )


def part(op: Operation, name: str) -> Any:
    """Returns a property or an attribute, since MLIR and xDSL differ on which is which."""
    return op.properties.get(name, op.attributes.get(name))


def word(attribute: Attribute) -> str:
    """Returns the keyword in an attribute such as `#gpu<dim x>`, or in a string."""
    return re.findall(r"\w+", str(attribute))[-1]


class Converter:
    """Builds the kernel's body, and maps each of the old module's values to a new one."""

    def __init__(self, ir: Builder, symbols: dict[str, Operation], sources: dict[str, str]) -> None:
        self.ir, self.symbols, self.sources = ir, symbols, sources
        self.body = ir.block
        self.values: dict[SSAValue, SSAValue] = {}
        self.globals: dict[str, SSAValue] = {}
        self.declared: dict[SSAValue, Any] = {}
        """The memref type of each array that is no view of another."""
        self.calls: list[tuple[Operation, Any]] = []
        """The functions whose calls are being inlined, each with the location of its call."""
        self.uses_threads = self.uses_warps = False
        self._count = self._depth = 0

    def __getitem__(self, value: SSAValue) -> SSAValue:
        if value not in self.values:
            raise ValueError("it uses a value that is not defined before it")
        return self.values[value]

    def all(self, values: Iterable[SSAValue]) -> list[SSAValue]:
        return [self[value] for value in values]

    def segments(self, op: Operation) -> list[list[SSAValue]]:
        """Returns the op's converted operands, in its groups."""
        rest = iter(self.all(op.operands))
        sizes = part(op, "operandSegmentSizes").get_values()
        if sum(sizes) != len(op.operands) or min(sizes) < 0:
            raise ValueError("its `operandSegmentSizes` do not fit its operands")
        return [[next(rest) for _ in range(size)] for size in sizes]

    def mixed(self, op: Operation, name: str, values: Iterable[SSAValue]) -> list[SSAValue]:
        """Returns a list of numbers, some of which are given as `values`."""
        rest, numbers = iter(values), part(op, name).get_values()
        return [next(rest) if x == DYNAMIC_INDEX else self.ir.constant(x) for x in numbers]

    def refuse(self, message: str, help: str) -> NoReturn:
        first, *calls = frames_of(self.ir.location, "", self.sources) or [None]
        error = Diagnostic(
            "E0507", message, help, first and first.span, calls=tuple(filter(None, calls))
        )
        raise CompileError([error]) from None

    def check(self, condition: SSAValue, exception: type[Exception], message: str) -> None:
        self.ir.add(CheckOp(condition, exception, message))

    def scalar_type(self, type: Attribute) -> t.ScalarType:
        """Integers count as signed, and an `index` has 64 bits."""
        found = number_type_for(i64 if isinstance(type, IndexType) else type)
        if found is None or found.kind == "c":
            help = "use memrefs of `index`, of integers of 1, 8, 16, 32 or 64 bits, or of floats"
            self.refuse(f"a kernel has no type like `{str(type)[:80]}`", help)
        return (
            t.sized("i", found.size)
            if isinstance(type, IntegerType | IndexType) and found.kind != "b"
            else found
        )

    def type(self, type: Attribute) -> Attribute:
        return ir_type(self.scalar_type(type))

    def locate(self, op: Operation) -> None:
        """An op that a stock lowering made has no location, and gets that of the op before it."""
        if isinstance(location := op.location, FileLineColLoc):
            for function, call in self.calls[-1:]:
                location = inlined_location(location, part(function, "sym_name").data, call)
            self.ir.location = location

    def inline(self, region: Region, arguments: Sequence[SSAValue] = ()) -> list[SSAValue]:
        """Converts a region's ops in place, and returns the operands of its terminator."""
        if len(region.blocks) > 1:
            self.refuse("a region of several blocks cannot be converted", help_for("cf.br"))
        block, saved = next(iter(region.blocks), Block()), self.ir.location
        self._bind(block.args, arguments)
        self._depth += 1
        if self._depth > limits.NESTING:
            self.refuse(f"regions and calls nest more than {limits.NESTING} deep", "flatten them")
        last = block.last_op if block.last_op and name_of(block.last_op) in _TERMINATORS else None
        for op in block.ops:
            if op is not last:
                self._convert(op)
        self._depth, self.ir.location = self._depth - 1, saved
        return self.all(last.operands if last else ())

    def _convert(self, op: Operation) -> None:
        name, self._count = name_of(op), self._count + 1
        self.locate(op)
        if self.calls and self._count > limits.INLINED_OPS:
            message = f"inlining would copy more than {limits.INLINED_OPS:,} ops"
            self.refuse(message, "call this function from fewer places")
        if name not in RULES:
            self.refuse(f"`{name}` cannot be converted to a kernel", help_for(name))

        def convert() -> None:
            made = RULES[name](self, op)
            self._bind(op.results, [made] if isinstance(made, SSAValue) else made or ())

        self.guarded(op, convert)

    def guarded(self, op: Operation, convert: Callable[[], _T]) -> _T:
        """No verifier has seen the op, so a rule may fail in any way on one that is malformed."""
        location = self.ir.location
        try:
            return convert()
        except (Error, RecursionError):
            raise
        except Exception as error:
            self.ir.location = location
            reason = f": {error}"[:200] if type(error) is ValueError else ""
            self.refuse(f"`{name_of(op)}` is malformed{reason}", MALFORMED_HELP)

    def _bind(self, old: Sequence[SSAValue], new: Sequence[SSAValue]) -> None:
        if len(old) != len(new):
            raise ValueError(f"it has {len(old)} results or arguments, where {len(new)} belong")
        for before, after in zip(old, new, strict=True):
            type = cast(Any, before.type)
            if isinstance(before.type, MemRefType):
                own: Any = getattr(after.type, "data", None)
                wanted = self.scalar_type(type.element_type), len(type.shape)
                is_alike = own and (own.element, own.ndim) == wanted
            else:
                is_alike = self.type(type) == after.type
            if not is_alike:
                raise ValueError(f"a value cannot have the type `{type}` here")
            self.values[before] = after
            name_value(after, before.name_hint or "")

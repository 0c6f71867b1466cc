"""Makes the mutants of a program that synchronises by atomics.

They are listed from the syntax tree, so that no call is forgotten, and made by a pass.
"""

import ast
import dataclasses
import re
from pathlib import Path
from typing import NamedTuple

from xdsl.dialects import arith
from xdsl.dialects.builtin import IntegerType
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from fencepost import dialects as fd

WEAKER = {
    "relaxed": (),
    "acquire": ("relaxed",),
    "release": ("relaxed",),
    "acq_rel": ("acquire", "release", "relaxed"),
    "seq_cst": ("acq_rel", "acquire", "release", "relaxed"),
}
INVALID = {"load": ("release", "acq_rel"), "store": ("acquire", "acq_rel")}


class Mutant(NamedTuple):
    call: str
    """The operation and its first two arguments, as in `add(counts, i)`. A repeat gets a `'`."""
    change: str
    """A weaker ordering; `block` for that scope; or `split`, into a load and a store."""
    line: int
    column: int


def atomic_calls(source):
    calls = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call))
    found = [call for call in calls if ast.unparse(call.func).startswith(("fp.atomic.", "atomic."))]
    return sorted(found, key=lambda call: (call.lineno, call.col_offset))


def mutants_of(source):
    names = []
    for call in atomic_calls(source):
        operation = call.func.attr
        name = f"{operation}({', '.join(map(ast.unparse, call.args[:2]))})"
        while name in names:
            name += "'"
        names.append(name)
        given = {each.arg: ast.literal_eval(each.value) for each in call.keywords}
        weaker = WEAKER[given.get("order", "seq_cst")]
        changes = [order for order in weaker if order not in INVALID.get(operation, ())]
        changes += ["split"] if operation not in ("load", "store", "fence") else []
        changes += ["block"] if given.get("scope") != "block" else []
        yield from (Mutant(name, change, call.lineno, call.col_offset + 1) for change in changes)


@dataclasses.dataclass(frozen=True)
class Mutate(ModulePass):
    name = "mutate"
    place: str
    change: str

    @classmethod
    def of(cls, path, mutant):
        return cls(f'"{Path(path).name}":{mutant.line}:{mutant.column}', mutant.change)

    def apply(self, ctx, op):
        for each in list(op.walk()):
            if not (
                isinstance(each, fd.OrderedOp)
                and re.search(rf"{re.escape(self.place)}\b", str(each.location))
            ):
                continue
            if self.change == "split":
                split(each)
            elif self.change == "block":
                each.scope = "block"
            else:
                each.order = self.change
                if isinstance(each, fd.AtomicCmpxchgOp):
                    each.failure_order = each.order.for_load


def split(op):
    """The load and the store keep their halves of the ordering, so only atomicity is lost."""
    ir, place = fd.Builder.before(op), (op.array, op.indices)
    old = ir.value(fd.AtomicLoadOp(*place, op.order.for_load, op.scope))
    order = op.order if op.order == "seq_cst" else "release" if op.order.releases else "relaxed"
    if isinstance(op, fd.AtomicCmpxchgOp):
        succeeded = ir.compare("eq", old, op.expected)
        with ir.when(succeeded):
            ir.add(fd.AtomicStoreOp(*place, op.desired, order, op.scope))
        Rewriter.replace_op(op, [], [old, succeeded])
        return
    new = op.value
    if op.kind != "exchange":
        integral = {"add": arith.AddiOp, "sub": arith.SubiOp}
        real = {"add": arith.AddfOp, "sub": arith.SubfOp}
        new = ir.apply((integral if isinstance(old.type, IntegerType) else real)[op.kind], old, new)
    ir.add(fd.AtomicStoreOp(*place, new, order, op.scope))
    Rewriter.replace_op(op, [], [old])

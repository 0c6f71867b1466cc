"""Cells: the fields, items and variables that are kept in local memory, so that aliases share them.

A cell has one type, which holds every value that the kernel stores in it. LLVM moves nearly all
cells back into registers.
"""

from collections.abc import Hashable

from ...core.types.value_types import ArrayType, Space
from ...dialects.ops.arrays import AllocOp, LoadOp, StoreOp
from ..needs import Need
from ..origins import Keeper, Origin
from ..registry import special
from ..tracer import Tracer
from ..values import (
    ArrayValue,
    Cell,
    Closure,
    Constant,
    Group,
    Scalar,
    Struct,
    TileValue,
    Value,
    copied,
    leaves,
    mutables,
    with_leaves,
    with_origins,
)
from .unification import MismatchError, coerce, generalised, unify


def _fits_in_memory(value: Value) -> bool:
    if isinstance(value, Cell | Closure) or (isinstance(value, Struct) and value.host):
        return False
    if isinstance(value, Group):
        return all(map(_fits_in_memory, value.items))
    return isinstance(value, Scalar | Constant)


def _require_storable(t: Tracer, value: Value) -> None:
    if not _fits_in_memory(value):
        t.fail(
            "E0207",
            f"a field or a variable that a helper or an alias assigns cannot hold a `{value}`",
            "return the new tile, or a new instance that holds it"
            if isinstance(value, TileValue)
            else "if it holds a small array that is also changed in place, use one way throughout: "
            "`p.x = p.x + v` in place of `p.x += v`, or `p.x[:] = v` in place of `p.x = v`",
            about=[value],
        )


def new_cell(t: Tracer, place: Hashable, value: Value) -> Cell:
    """Allocates a cell that holds `value`. `place` names it in every attempt at the capture."""
    _require_storable(t, value)
    needs, first = t.program.needs, copied(generalised(value))
    key = Need.CELL_TYPE, place, first.key

    def widen(other: Value) -> None:
        so_far = needs.latest(*key) or first
        try:
            wider = copied(generalised(unify([so_far, other])))
        except MismatchError:
            return
        if wider.key != so_far.key:
            needs.revise(key, wider)

    template: Value = needs.get(*key) or first
    numbers = [leaf.type.strong for leaf in leaves(template) if isinstance(leaf, Scalar)]
    types = [ArrayType.dense(number, (), Space.LOCAL) for number in numbers]
    arrays = [ArrayValue(type, t.ir.value(AllocOp(type))) for type in types]
    write_cell(t, cell := Cell(tuple(arrays), template, widen=widen), value)
    return cell


def write_cell(t: Tracer, cell: Cell, value: Value) -> None:
    _require_storable(t, value)
    message = f"this holds a `{cell}` elsewhere, and a `{value}` here"
    try:
        wider = unify([cell.template, value])
    except MismatchError as error:
        t.fail("E0204", message, error.help)
    if wider.key != cell.template.key:
        cell.widen(value)  # the next attempt does without the error
        t.program.errors.append(t.diagnostic("E0204", message, "give it one type"))
        return
    t.program.kept += [each.origin for each in mutables(value) if each.origin]
    for array, part in zip(leaves(cell), coerce(t, value, wider), strict=True):
        t.ir.add(StoreOp(array.ir, (), part))


@special("settle", Cell)
def _read_cell(t: Tracer, cell: Cell) -> Value:
    parts = iter([t.ir.value(LoadOp(array.ir, ())) for array in leaves(cell)])
    return with_origins(with_leaves(cell.template, parts), lambda _: Origin(keeper=Keeper.CELL))

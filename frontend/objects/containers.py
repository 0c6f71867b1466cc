"""The operators and methods of tuples, lists, dicts and sets."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ...core import limits
from ...core.abi.templates import hole, literal
from ...core.types.value_types import BOOL
from ...dialects.ops.messages import RaiseOp
from ..evaluate.cells import write_cell
from ..evaluate.comparisons import compare
from ..evaluate.dependence import ask_to_unroll
from ..evaluate.folding import at_compile_time, known
from ..evaluate.joins import branch
from ..evaluate.operators import ADD, EQ, MUL, Operator, truth
from ..evaluate.selection import select, select_by_position
from ..evaluate.unification import MismatchError, unify
from ..registry import method_of, special
from ..tracer import Tracer
from ..values import (
    NONE,
    Cell,
    Constant,
    Dict,
    Group,
    List,
    NotKnownError,
    Scalar,
    Set,
    Slice,
    Struct,
    Tuple,
    Value,
    from_python,
    known_int,
    to_python,
    tuple_items,
)
from .changes import Accessor, Replacement
from .indexing import position, python_int, refuse_store
from .tables import LONGEST_SELECTION, item_of_table

# Tuples and lists


@special("truth", Tuple, Dict, Set)
def _has_items(t: Tracer, container: Group) -> Value:
    return Constant(bool(container.items))


@special("binary", Tuple, Struct)
def _join_or_repeat(t: Tracer, op: Operator, left: Value, right: Value) -> Value | None:
    a, b = tuple_items(left), tuple_items(right)
    if op is ADD and a is not None and b is not None:
        if isinstance(left, List) == isinstance(right, List):
            return (List if isinstance(left, List) else Tuple)(a + b)
    elif op is MUL:
        for sequence, items, other in ((left, a, right), (right, b, left)):
            if items is not None and (isinstance(other, Scalar) or known_int(other) is not None):
                count = known(t, python_int(t, other, "a count"), "the number of repeats")
                repeated = items * min(max(count, 0), limits.VALUE_SIZE + 1)
                return (List if isinstance(sequence, List) else Tuple)(repeated)
    return None


@special("getitem", Tuple)
def tuple_item(t: Tracer, base: Group, index: Value, name: str) -> Value:
    """Indexes a tuple or a list. For a run-time index, its items must unify."""
    items, subject = base.items, f"`{name}`" if name else "a tuple"
    if isinstance(index, Slice):
        chosen = tuple(items[i] for i in _kept_by(t, index, len(items)))
        return List(chosen) if isinstance(base, List) else Tuple(chosen)
    index = python_int(t, index, "a tuple's index")
    if (at := known_int(index)) is not None and -len(items) <= at < len(items):
        return t.settle(items[at])
    if not items:
        t.throw(IndexError, "tuple index out of range")
    where = position(t, index, Constant(len(items)), subject)
    options = [t.settle(item) for item in items]
    is_long = isinstance(base, List) and len(items) > LONGEST_SELECTION
    if is_long and (found := item_of_table(t, options, where)):
        return found
    try:
        unify(options, compromises=False)
    except MismatchError:
        t.program.has_compromised = True
        if isinstance(index, Scalar) and ask_to_unroll(t, index, must=True):
            return options[0]
    return select_by_position(t, where, options, f"with a run-time index, an item of {subject}")


def _kept_by(t: Tracer, part: Slice, length: int) -> range:
    known(t, part, "a tuple's slice")
    return to_python(at_compile_time(t, range(length).__getitem__, [part]))


def with_item(t: Tracer, owner: Group, at: int, value: Value) -> Replacement | None:
    """Assigns the item of a mutable object at a known position."""
    if isinstance(cell := owner.items[at], Cell):
        return write_cell(t, cell, value)
    items = (*owner.items[:at], value, *owner.items[at + 1 :])
    return Replacement(replace(owner, items=items), [owner.part_at(at)])


@special("store", List)
def _store_in_list(t: Tracer, owner: List, accessor: Accessor, value: Value) -> Replacement | None:
    if accessor.name or isinstance(accessor.index, Slice):
        refuse_store(t, owner, "assign its items one by one")
    index, count = python_int(t, accessor.index, "a list's index"), len(owner.items)
    value = t.settle(value)
    if (at := known_int(index)) is not None and -count <= at < count:
        return with_item(t, owner, at % count, value)
    where = position(t, index, Constant(count), f"`{accessor.text}`")
    if isinstance(index, Scalar) and ask_to_unroll(t, index) and count:
        return with_item(t, owner, 0, value)
    cells = [item for item in owner.items if isinstance(item, Cell)]
    if 0 < len(cells) < count:
        return Replacement(None, range(count))
    chosen = [Scalar(BOOL, t.ir.compare("eq", where, i)) for i in range(count)]
    items = [select(t, c, value, t.settle(old)) for c, old in zip(chosen, owner.items, strict=True)]
    for cell, item in zip(cells, items, strict=False):
        write_cell(t, cell, item)
    return None if cells else Replacement(replace(owner, items=tuple(items)), range(count))


@method_of("list", "copy")
@method_of("dict", "copy")
def shallow_copy(t: Tracer, container: Group) -> Value:
    return replace(container, origin=None)


# Dicts and sets


def key_of(t: Tracer, value: Value, what: str) -> Any:
    """Returns the Python object for a dict's key, which must be known at compile time."""
    key = known(t, value, what)
    at_compile_time(t, hash, [value])
    return key


def make_set(items: Sequence[Value], cls: type = set) -> Set:
    """Returns a set. If all items are constants, they are distinct and in Python's order."""
    try:
        return Set(tuple(map(from_python, set(map(to_python, items)))), cls)
    except (NotKnownError, TypeError):
        return Set(tuple(items), cls)


def _look_up(t: Tracer, table: Dict, key: Value, default: Value | None) -> Value:
    """Returns `table.get(key, default)`, or `table[key]` if there is no default."""
    try:
        name = to_python(key)
    except NotKnownError:
        pass
    else:
        if name in table.names:
            return t.settle(table.items[table.names.index(name)])
        return default or t.throw(KeyError, literal(str(name)))
    where: Value = Constant(len(table.names))
    for i, name in enumerate(table.names):
        where = select(t, truth(t, compare(t, EQ, key, from_python(name))), Constant(i), where)

    def missing() -> None:
        if isinstance(key, Scalar):
            t.end_path(RaiseOp("KeyError", [hole(key.type, "n")], [key.ir]))
        t.throw(KeyError, "the dict has no such key")

    if default is None:
        branch(
            t, truth(t, compare(t, EQ, where, Constant(len(table.names)))), missing, lambda: None
        )
    options = [*map(t.settle, table.items), *[default] * bool(default)]
    if isinstance(where, Scalar):
        return select_by_position(t, where.ir, options, "with a run-time key, a value of the dict")  # pyright: ignore[reportArgumentType]
    return options[known_int(where) or 0] or NONE


@special("getitem", Dict)
def _value_for(t: Tracer, table: Dict, key: Value, name: str) -> Value:
    return _look_up(t, table, key, None)


@method_of("dict", "get")
def _get(t: Tracer, table: Dict, key: Value, default: Value = NONE, /) -> Value:
    return _look_up(t, table, key, default)


@special("store", Dict)
def _store_in_dict(t: Tracer, table: Dict, accessor: Accessor, value: Value) -> Replacement | None:
    if accessor.name:
        refuse_store(t, table, "assign an item, as in `d[key] = value`")
    key, value = key_of(t, accessor.index, "the key that is assigned"), t.settle(value)
    if key in table.names:
        return with_item(t, table, table.names.index(key), value)
    return Replacement(replace(table, items=(*table.items, value), names=(*table.names, key)), ())


def _require_immediate_use(t: Tracer, table: Dict) -> None:
    """A view of a dict is a snapshot here, so the dict must not be changed afterwards."""
    t.program.kept += [table.origin] if table.origin else []
    if any(isinstance(item, Cell) for item in table.items):
        t.fail("E0207", "a dict that is changed has no views in a kernel", "iterate over the dict")


@method_of("dict", "keys")
def _keys(t: Tracer, table: Dict) -> Value:
    _require_immediate_use(t, table)
    return from_python(table.names)


@method_of("dict", "values")
def _values(t: Tracer, table: Dict) -> Value:
    _require_immediate_use(t, table)
    return Tuple(table.items)


@method_of("dict", "items")
def _items(t: Tracer, table: Dict) -> Value:
    _require_immediate_use(t, table)
    pairs = zip(table.names, table.items, strict=True)
    return Tuple(tuple(Tuple((from_python(name), item)) for name, item in pairs))

"""Assigns a value to a target: a name, a tuple of targets, a subscript or an attribute."""

import ast

from ..evaluate.cells import new_cell, write_cell
from ..objects.attributes import get_attribute
from ..objects.changes import Accessor, Path, store_at
from ..objects.elements import field_names, record_array, record_at, struct_of
from ..objects.indexing import element_positions, get_item, is_basic_index
from ..objects.iteration import fixed_items, unpack
from ..origins import Keeper
from ..tracer import Tracer
from ..values import NONE, ArrayValue, Cell, LazyIterator, List, Record, Struct, Value, copied


def assign(t: Tracer, target: ast.expr, value: Value) -> None:
    if isinstance(target, ast.Name):
        _assign_name(t, target.id, value)
    elif isinstance(target, ast.Tuple | ast.List):
        _assign_each(t, target.elts, value)
    else:
        assert isinstance(target, ast.Subscript | ast.Attribute)
        path, accessor = split_target(t, target)
        with t.at(target):
            store_at(t, path, accessor, value)


def _assign_name(t: Tracer, name: str, value: Value) -> None:
    definition = t.definition
    if isinstance(value, LazyIterator):
        t.fail(
            "E0306",
            "an iterator can be used only once, so a kernel cannot keep it in a variable",
            "iterate over it where it is made, or keep `tuple(...)` of it",
        )
    value = t.settle(value)
    if name in definition.shared_names:
        if not isinstance(cell := t.outer.get(name), Cell):
            help = "return the new value, or keep it in an array"
            if name in t.outer:
                help = "give it a value before the function that assigns it is called"
            t.fail(
                "E0207", f"`{name}` belongs to another scope, so a kernel cannot assign it", help
            )
        write_cell(t, cell, value)
    elif name not in definition.rebound_inside:
        t.assign(name, value)
    elif (binding := t.variables.get(name)) and isinstance(binding.value, Cell):
        write_cell(t, binding.value, value)
    else:
        t.assign(name, new_cell(t, (definition, name), value))


def _assign_each(t: Tracer, targets: list[ast.expr], value: Value) -> None:
    """Unpacks `value` into `targets`, one of which may be starred."""
    star = next((i for i, each in enumerate(targets) if isinstance(each, ast.Starred)), None)
    if star is None:
        values = unpack(t, value, len(targets))
    else:
        values = fixed_items(t, value)
        end = len(values) - (len(targets) - star - 1)
        if end < star:
            unpack(t, value, len(targets) - 1)
        values[star:end] = [List(tuple(values[star:end]))]
    for at, (target, item) in enumerate(zip(targets, values, strict=True)):
        with t.holding(*values[at + 1 :]):
            assign(t, target.value if isinstance(target, ast.Starred) else target, item)


def split_target(t: Tracer, target: ast.Subscript | ast.Attribute) -> tuple[Path, Accessor]:
    """Evaluates a target up to its last step. Returns the path so far, and that step."""
    path = path_to(t, target.value, is_field_next=isinstance(target, ast.Attribute))
    if isinstance(target, ast.Attribute):
        accessor = Accessor(t.definition.mangled(target.attr), NONE)
        owner = path.values[-1]
        if isinstance(owner, Record) and accessor.name not in field_names(owner):
            path.values[-1] = struct_of(t, record_array(owner))
        return path, accessor
    return path, Accessor(None, t.evaluate(target.slice), t.text(target.value))


def path_to(t: Tracer, node: ast.expr, *, is_field_next: bool = False) -> Path:
    """Evaluates an expression whose value may be changed, and keeps each value along the way.

    An array's element whose field comes next is a reference, so that `cells[i].age += 1` writes
    that field alone.
    """
    if not isinstance(node, ast.Subscript | ast.Attribute):
        return Path(node.id if isinstance(node, ast.Name) else None, [t.evaluate(node)], [])
    path, accessor = split_target(t, node)
    with t.at(node):
        t.step()
        value = (is_field_next and _reference(t, path.values[-1], accessor)) or follow(
            t, path, accessor
        )
    return Path(path.variable, [*path.values, value], [*path.accessors, accessor])


def follow(t: Tracer, path: Path, accessor: Accessor) -> Value:
    """Returns what one more step from the end of `path` gives."""
    owner = path.values[-1]
    if accessor.name:
        return t.settle(get_attribute(t, owner, accessor.name))
    return t.settle(get_item(t, owner, accessor.index, accessor.text))


def _reference(t: Tracer, owner: Value, accessor: Accessor) -> Record | None:
    """Returns a reference to the element or the field that a step gives, if that is a record."""
    if isinstance(owner, Record) and accessor.name:
        return record_at(t, record_array(owner), accessor.name)
    is_element = not accessor.name and is_basic_index(accessor.index)
    if isinstance(owner, ArrayValue) and is_element and getattr(owner.type.element, "cls", None):
        positions = element_positions(t, owner, accessor.index, accessor.text)
        return None if positions is None else record_at(t, owner, positions)
    return None


def as_own_copy(t: Tracer, node: ast.Assign, value: Value) -> Value:
    """For `c = cells[i]` in a function that also has `cells[i] = c`, returns a mutable copy.

    Without the second statement, it is unclear whether a change to `c` is meant for the array.
    """
    if isinstance(value, Struct) and value.origin and value.origin.keeper is Keeper.ARRAY:
        target = node.targets[0]
        if (
            isinstance(target, ast.Name)
            and (ast.dump(node.value), target.id) in t.definition.stores
        ):
            return t.settle(copied(value))
    return value

"""Assigns a value to a target: a name, a tuple of targets, a subscript or an attribute."""

import ast

from ..objects.elements import record_array
from ..objects.indexing import set_item
from ..objects.iteration import fixed_items, unpack
from ..tracer import Tracer
from ..values import Constant, LazyIterator, List, Record, Struct, Value


def assign(t: Tracer, target: ast.expr, value: Value) -> None:
    if isinstance(target, ast.Name):
        _assign_name(t, target.id, value)
    elif isinstance(target, ast.Tuple | ast.List):
        _assign_each(t, target.elts, value)
    elif isinstance(target, ast.Subscript):
        base, index = t.evaluate_all([target.value, target.slice])
        with t.at(target):
            set_item(t, base, index, value, t.text(target.value))
    else:
        assert isinstance(target, ast.Attribute)
        base = t.evaluate(target.value)
        with t.at(target):
            set_attribute(t, base, target.attr, value)


def _assign_name(t: Tracer, name: str, value: Value) -> None:
    if name in t.definition.shared_names:
        t.fail(
            "E0207",
            f"`{name}` belongs to another scope, so a kernel cannot assign it",
            "return the new value, or keep it in an array",
        )
    if isinstance(value, LazyIterator):
        t.fail(
            "E0306",
            f"a `{value}` can be used only once, so a kernel cannot keep it in a variable",
            "iterate over it where it is made, or keep `tuple(...)` of it",
        )
    t.assign(name, value)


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
    for target, item in zip(targets, values, strict=True):
        assign(t, target.value if isinstance(target, ast.Starred) else target, item)


def set_attribute(t: Tracer, base: Value, name: str, value: Value) -> None:
    """Evaluates `base.name = value`, which only a record of a structured array allows."""
    if isinstance(base, Record):
        set_item(t, record_array(base), Constant(name), value)
        return
    help = "keep what changes in a variable or an array"
    if isinstance(base, Struct):
        copy = "old._replace(" if issubclass(base.cls, tuple) else "dataclasses.replace(old, "
        help = f"make a changed copy with `{copy}{name}=...)`"
    t.fail("E0207", f"a `{base}` cannot be changed in a kernel", help, about=[base])

"""Unification: finds one type for the values from several paths, and converts each to it.

The type is given as a template, a value whose SSA values are ignored (see `values/`).
"""

import enum
import math
import operator
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from xdsl.ir import Attribute, Block, SSAValue

from ...core.types.value_types import INT, INT64, UINT64, ScalarType, Space
from ...dialects.attributes import ir_type
from ...dialects.ops.arrays import FieldOp
from ...dialects.ops.control import UndefinedOp
from ...dialects.tiles.types import TileType, TileValueType
from ..numeric.conversions import fits, materialise
from ..numeric.promotion import common_type, wider_type
from ..origins import Origin
from ..remarks import note_merge, note_widening
from ..tracer import Tracer
from ..values import (
    UNBOUND,
    ArrayValue,
    Cell,
    Closure,
    Constant,
    EnumMember,
    Function,
    Group,
    List,
    Partial,
    Range,
    Scalar,
    SmallArray,
    TileValue,
    Union,
    Value,
    is_array,
    is_none,
    leaves,
    members_of,
    number_type,
    with_origins,
)

_ALWAYS_APART = ("none", "unbound", "infinity")
"""The kinds of value that can form a union with any other."""
_MOST_OPTIONS = 64
_ARRAYS_HELP = "arrays that meet need one shape, and one dtype unless the kernel has computed them"
_UNUSED: SSAValue = Block(arg_types=[ir_type(INT)]).args[0]
"""The dummy SSA value of a `placeholder`. It never appears in the IR."""


class MismatchError(Exception):
    """The values at the positions `first` and `second` have no type in common."""

    def __init__(self, first: int, second: int, help: str) -> None:
        self.first = first
        self.second = second
        self.help = help


def placeholder(type: ScalarType) -> Scalar:
    """Returns the template of a run-time number."""
    return Scalar(type, _UNUSED)


@dataclass(frozen=True, eq=False)
class _Widened(Scalar):
    """The template of a number whose type is wider than that on any of its paths."""


def generalised(value: Value, *, keeps_infinity: bool = False) -> Value:
    """Returns the template of `value` in which each constant number is a run-time number.

    The bounds of a `static_range` stay constants, and so does an infinity that is an option.
    """
    if isinstance(value, Constant) and (type := number_type(value)):
        return value if keeps_infinity and _is_infinity(value) else placeholder(type)
    if isinstance(value, Group) and not (isinstance(value, Range) and value.static):
        keeps = keeps_infinity or isinstance(value, Union)
        items = tuple([generalised(item, keeps_infinity=keeps) for item in value.items])
        return replace(value, items=items, origin=value.origin and Origin())
    return value


def renewed(value: Value) -> Value:
    """Returns a template of `value` with origins of its own."""
    return with_origins(value, lambda old: old.origin and Origin())


def ir_types(template: Value) -> list[Attribute]:
    """Returns the IR type of each run-time part of `template`."""
    types = (leaf.type for leaf in leaves(template))
    return [TileValueType(x) if isinstance(x, TileType) else ir_type(x) for x in types]


def unify(values: Sequence[Value], *, compromises: bool = True) -> Value:
    """Returns a template that can hold each of `values`, or raises `MismatchError`.

    A constant that is the same in all of them stays a constant. If it `compromises`, the template
    may have a `Union`, or a number type that is wider than all of theirs.
    """
    first = values[0]
    is_same = all(value.key == first.key for value in values)
    if is_same and not (isinstance(first, Group) and first.holds_mutables):
        return first
    if compromises and not is_same and any(isinstance(value, Union) for value in values):
        return _unify_options(values)
    try:
        return _unify_alike(values, compromises)
    except MismatchError:
        if (
            not compromises
            or len({_kind(value, False) for value in values}) + any(map(_is_infinity, values)) < 2
        ):
            raise
        try:
            return _unify_options(values)
        except MismatchError:
            pass
        raise


def _unify_alike(values: Sequence[Value], compromises: bool) -> Value:
    """Unifies values of one kind."""
    first = values[0]
    if number_type(first):
        return _unify_numbers(values, compromises)
    if issubclass(cls := first.python_type, enum.Enum):
        _require_alike(values, [value.python_type is cls and _is_named(value) for value in values])
        return EnumMember((placeholder(INT),), cls)
    if isinstance(first, ArrayValue):
        type = first.type
        for i, value in enumerate(values):
            type = type.widened_to_hold(value.type) if isinstance(value, ArrayValue) else None
            if type is None:
                raise MismatchError(0, i, _ARRAYS_HELP)
        return replace(first, type=type)
    if not isinstance(first, Group):
        other = next(i for i, value in enumerate(values) if value.key != first.key)
        raise MismatchError(0, other, _mismatch_help(first, values[other]))
    groups = [value for value in values if isinstance(value, Group)]
    origin = Origin() if any(group.origin for group in groups) else None
    if isinstance(first, SmallArray):
        return replace(_unify_small_arrays(values, compromises), origin=origin)
    _require_alike(values, [isinstance(x, Group) and x.tag == first.tag for x in values])
    columns = list(zip(*(group.items for group in groups), strict=True))
    if first.is_mutable:
        _match_cells(groups, columns)
    items = tuple([unify(column, compromises=compromises) for column in columns])
    return replace(first, items=items, origin=origin)


def _unify_small_arrays(values: Sequence[Value], compromises: bool) -> SmallArray:
    arrays = [value for value in values if isinstance(value, SmallArray)]
    first = arrays[0]
    if not all(alike := [isinstance(x, SmallArray) and x.shape == first.shape for x in values]):
        raise MismatchError(0, alike.index(False), _ARRAYS_HELP)
    try:
        number = _unify_numbers([placeholder(array.element) for array in arrays], compromises)
    except MismatchError as error:
        error.help = "give the arrays one dtype; `np.array([0, 0])` holds integers, and not floats"
        raise
    columns = zip(*(array.items for array in arrays), strict=True)
    items = [x if all(y.key == x.key for y in others) else number for x, *others in columns]
    return SmallArray(tuple(items), first.shape, number.type)


def _match_cells(groups: Sequence[Group], columns: Sequence[Sequence[Value]]) -> None:
    """Asks for objects that meet to keep the same parts in memory, in cells of the same types."""
    for position, column in enumerate(columns):
        if cells := [item for item in column if isinstance(item, Cell)]:
            for group, item in zip(groups, column, strict=True):
                if isinstance(item, Cell):
                    for other in cells:
                        item.widen(other.template)
                elif group.origin:
                    group.origin.want_in_memory(group.part_at(position))


def _is_infinity(value: Value) -> bool:
    return isinstance(value, Constant) and type(value.value) is float and math.isinf(value.value)


def _kind(value: Value, splits_infinity: bool) -> tuple[str, Hashable]:
    """Returns a key that is equal for the values which share one option of a union."""
    if value is UNBOUND or is_none(value):
        return "unbound" if value is UNBOUND else "none", None
    if splits_infinity and _is_infinity(value):
        return "infinity", value.key
    if isinstance(value, SmallArray):
        return "array", "small"
    if isinstance(value, ArrayValue):
        return "array", "local" if value.type.space is Space.LOCAL else "other"
    if value.python_type is str:
        return "text", value.tag if isinstance(value, Group) else value.key
    if isinstance(value, Closure | Partial):
        return "function", (value.tag, value.items[0].key if isinstance(value, Partial) else None)
    is_callable = isinstance(value, Constant) and callable(value.value)
    return ("function", value.key) if is_callable or isinstance(value, Function) else ("other", 0)


def _options(value: Value) -> Sequence[Value]:
    return value.options if isinstance(value, Union) else [value]


def _unify_options(values: Sequence[Value]) -> Value:
    """Unifies values of several kinds, which gives a `Union` if a kernel can tell them apart."""
    numbered = [(i, option) for i, value in enumerate(values) for option in _options(value)]
    finite = [type for _, x in numbered if not _is_infinity(x) and (type := number_type(x))]
    # No float holds every 64-bit integer, so an infinity that meets one stays apart.
    splits = {INT64, UINT64} & {*finite} and all(type.kind in "biu" for type in finite)
    kinds: dict[tuple[str, Hashable], list[tuple[int, Value]]] = {}
    for i, option in numbered:
        kinds.setdefault(_kind(option, bool(splits)), []).append((i, option))
    rivals = [(kind, *kinds[kind, key][0]) for kind, key in kinds if kind not in _ALWAYS_APART]
    for kind, i, option in rivals[1:]:
        if kind != rivals[0][0] or len(rivals) > _MOST_OPTIONS:
            raise MismatchError(rivals[0][1], i, _mismatch_help(rivals[0][2], option))
    options: list[tuple[Any, Value]] = []
    for (kind, key), members in kinds.items():
        try:
            option = unify([option for _, option in members])
        except MismatchError as error:
            first, second = (members[at][0] for at in (error.first, error.second))
            raise MismatchError(first, second, error.help) from None
        # The order is fixed, so that a loop's types reach a fixed point. "unbound" comes last.
        options.append(((kind, _line_of(option) if kind == "function" else str(key)), option))
    ordered = [option for _, option in sorted(options, key=operator.itemgetter(0))]
    return ordered[0] if len(ordered) == 1 else Union((placeholder(INT), *ordered))


def _line_of(function: Value) -> str:
    if isinstance(function, Function):
        return f"{function} {function.function.__code__.co_firstlineno}"
    return str(
        getattr(function.value, "__name__", "") if isinstance(function, Constant) else function
    )


def _is_named(member: Value) -> bool:
    """Whether an enum member has a name of its own, unlike an arbitrary combination of flags."""
    if isinstance(member, Constant):
        return any(member.value is named for named in members_of(type(member.value)))  # pyright: ignore[reportUnknownArgumentType]
    return True


def _require_alike(values: Sequence[Value], alike: Sequence[bool]) -> None:
    if not all(alike):
        other = alike.index(False) or 1
        raise MismatchError(0, other, _mismatch_help(values[0], values[other]))


def _mismatch_help(first: Value, second: Value) -> str:
    if isinstance(first, TileValue) or isinstance(second, TileValue):
        return (
            "tiles that meet need one shape and one dtype, as from `fp.tile.full(shape, x, dtype)`"
        )
    if is_array(first) != is_array(second) and (number_type(first) or number_type(second)):
        return "start from an array and not from a number, as in `sum(items, np.zeros(3))`"
    if isinstance(first, List) and isinstance(second, List):
        return "a list's length has to be known at compile time; use an array and a count"
    if first.python_type is second.python_type and not isinstance(first, Group):
        return "this is a compile-time value, so use it inside each branch instead"
    return "give it the same type on every path, or use two variables"


def _unify_numbers(values: Sequence[Value], compromises: bool) -> Scalar:
    _require_alike(values, [number_type(value) is not None for value in values])
    types = [type for value in values if (type := number_type(value))]
    distinct = list(dict.fromkeys(types))
    common = common_type(distinct)
    constants = [(i, x.value) for i, x in enumerate(values) if isinstance(x, Constant)]
    if common and all(fits(constant, common) for _, constant in constants):
        return placeholder(common)
    if compromises and (wide := wider_type(distinct, [constant for _, constant in constants])):
        return _Widened(wide, _UNUSED)
    if common is None:
        pairs = ((a, b) for a in distinct for b in distinct if not common_type((a, b)))
        a, b = next(pairs, distinct[:2])
        example = f"np.{max(a, b, key=lambda type: (type.kind in 'fc', not type.python)).strong}"
        help = f"no type holds all values of both: convert one, as in `{example}(...)`"
        raise MismatchError(types.index(a), types.index(b), help)
    i = next(i for i, constant in constants if not fits(constant, common))
    other = next((j for j, x in enumerate(types) if x is common and j != i), i - 1)
    help = f"no type holds both the constant and every `{common.strong}`: convert one of them"
    raise MismatchError(i, other % len(values), help)


def link(value: Value, template: Value) -> None:
    """Notes that the mutable objects of `value` are passed on as those of `template`."""
    if isinstance(template, Union) or isinstance(value, Union):
        for option in _options(value):
            link(option, _options(template)[_option_for(option, template)])
    elif isinstance(template, Group) and isinstance(value, Group) and template.holds_mutables:
        if template.origin and value.origin:
            template.origin.add_parent(value.origin)
        for item, like in zip(value.items, template.items, strict=True):
            link(item, like)


def coerce(t: Tracer, value: Value, template: Value) -> list[SSAValue]:
    """Converts `value` to the type of `template`, and returns the SSA values of its leaves."""
    link(value, template)
    return _converted(t, value, template)


def _converted(t: Tracer, value: Value, template: Value) -> list[SSAValue]:
    if isinstance(template, Union) or isinstance(value, Union):
        return _converted_options(t, value, template)
    if isinstance(template, Scalar):
        if isinstance(template, _Widened):
            t.program.has_compromised = True
            note_widening(t, template.type)
        note_merge(t, value, template.type)
        return [materialise(t, value, template.type)]
    if isinstance(template, ArrayValue):
        assert isinstance(value, ArrayValue)
        if value.type == template.type:
            return [value.ir]
        return [t.ir.value(FieldOp(value.ir, 0, template.type))]
    if isinstance(template, TileValue):
        assert isinstance(value, TileValue)
        return [value.ir]
    if isinstance(template, EnumMember) and isinstance(value, Constant):
        return [t.ir.constant(members_of(template.cls).index(value.value))]
    if isinstance(template, Group):
        assert isinstance(value, Group)
        pairs = zip(value.items, template.items, strict=True)
        return [part for item, like in pairs for part in _converted(t, item, like)]
    return []


def _option_for(value: Value, template: Value) -> int:
    """Returns the position of the option of `template` that holds `value`."""
    if not isinstance(template, Union):
        return 0
    splits = any(map(_is_infinity, template.options))
    return [_kind(option, splits) for option in template.options].index(_kind(value, splits))


def _converted_options(t: Tracer, value: Value, template: Value) -> list[SSAValue]:
    """Converts each option of `value` to the matching one of `template`. The rest are undefined."""
    t.program.has_compromised = True
    ir, wanted = t.ir, _options(template)
    given = materialise(t, value.items[0]) if isinstance(value, Union) else None
    found: dict[int, list[SSAValue]] = {}
    position = None
    for i, option in enumerate(_options(value)):
        at = _option_for(option, template)
        parts, own = _converted(t, option, wanted[at]), ir.constant(at)
        if given is not None and position is not None:
            is_it = ir.compare("eq", given, i)
            own = ir.select(is_it, own, position)
            if at in found:
                parts = [ir.select(is_it, *pair) for pair in zip(parts, found[at], strict=True)]
        found[at], position = parts, own
    assert position is not None
    result = [position] if isinstance(template, Union) else []
    for at, option in enumerate(wanted):
        result += found.get(at) or [ir.value(UndefinedOp(type)) for type in ir_types(option)]
    return result

"""Creates and changes mutable objects: small arrays, lists, dicts and instances.

Such an object is a group of SSA values, so a change makes a new group. That is Python's behaviour
if only one variable can reach the object, and the variable is rebound. Otherwise the changed part
has to be in memory, which the next attempt at the capture arranges where the object is made.
Whether other values may be the same object is known only at the end, when `verify_changes` runs.
"""

import functools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ..evaluate.cells import new_cell
from ..needs import Need
from ..origins import Keeper, Origin
from ..program import Change, Program, Specialisation
from ..registry import special, special_for
from ..tracer import Tracer
from ..values import Deferred, Group, SmallArray, Value, mutables


@dataclass(frozen=True)
class Accessor:
    """One step of a target: `.name`, or else `[index]`. `text` is the source before the step."""

    name: str | None
    index: Value
    text: str = ""


class Replacement(NamedTuple):
    """What a store gives for an object that is not in memory."""

    changed: Group | None
    """A copy of the object with the change, or None if the change needs memory."""
    parts: Sequence[Hashable]


class Path(NamedTuple):
    """The values that a target such as `p.v[0]` passes through, starting from its variable's."""

    variable: str | None
    values: list[Value]
    accessors: list[Accessor]
    """The step from each value to the next."""


@special("settle", Group)
def _settle(t: Tracer, group: Group, where: tuple[int, ...] = ()) -> Value:
    """Gives each new object in `group` its origin, and the parts in memory that it needs."""
    items: list[Value] = []
    for position, item in enumerate(group.items):
        is_kept = item.is_settled or isinstance(item, Deferred)
        if not is_kept and special_for("settle", item) is _settle:
            items.append(_settle(t, item, (*where, position)))  # pyright: ignore[reportArgumentType]
        else:  # a cell belongs to the object that has it, and a copy gets its value
            items.append(item if is_kept or group.keeps_cells else t.settle(item))
    group = replace(group, items=tuple(items))
    return (
        placed(t, group, (t.node, where, group.tag))
        if group.is_mutable and not group.origin
        else group
    )


@special("settle", Deferred)
def _converted(t: Tracer, value: Deferred) -> Value:
    return value.convert(t.ir)


def placed(t: Tracer, group: Group, place: Hashable) -> Value:
    """Returns a new object with its origin. `place` names it in every attempt at the capture."""
    origin = Origin(functools.partial(t.program.needs.ask, Need.IN_MEMORY, place))
    handler = special_for("moved", group)
    assert handler
    return handler(t, replace(group, origin=origin), place)


@special("moved", Group)
def _with_cells(t: Tracer, group: Group, place: Hashable) -> Value:
    parts = map(group.part_at, range(len(group.items)))
    items = [in_place(t, place, *pair) for pair in zip(parts, group.items, strict=True)]
    return replace(group, items=tuple(items))


def in_place(t: Tracer, place: Hashable, part: Hashable, value: Value) -> Value:
    """Returns what an object holds for one of its parts: a cell if it needs one, or the value."""
    if (Need.IN_MEMORY, place, part) in t.program.needs:
        return new_cell(t, (place, part), t.settle(value))
    return value


def store_at(t: Tracer, path: Path, accessor: Accessor, value: Value) -> None:
    """Evaluates `owner.name = value` or `owner[index] = value`, for the last value of `path`."""
    owner = path.values[-1]
    handler = special_for("store", owner)
    assert handler
    if replacement := handler(t, owner, accessor, value):
        replace_last(t, path, replacement)


def replace_last(t: Tracer, path: Path, replacement: Replacement) -> None:
    """Puts a changed copy in the place of the last value of `path`, or asks for memory."""
    old, name = path.values[-1], path.variable or ""
    assert isinstance(old, Group)
    origin, others = old.origin or Origin(), None
    binding = t.variables.get(name)
    whole = replacement.changed if binding and binding.value is path.values[0] else None
    if whole := whole and _rebuilt(t, path, whole):
        for loop in t.emitted_loops:
            if name not in loop.assigned:
                t.program.needs.ask(Need.CARRIED, loop.node, name)
        t.assign(name, whole := t.settle(whole))
        values = [*(each.value for each in t.variables.values()), *t.held]
        others = [x.origin for value in values for x in mutables(value) if x.origin]
        if origin in others:
            others.remove(origin)
    help = "change it through the only variable that holds it, in the function that makes it"
    error = t.diagnostic("E0207", f"this `{old}` cannot be changed like this in a kernel", help)
    t.program.changes.append(Change(origin, replacement.parts, others, error, t.specialisation))


def _rebuilt(t: Tracer, path: Path, changed: Group) -> Value | None:
    """Returns the variable's value with `changed` in it, or None if the path cannot be retraced."""
    for at in reversed(range(len(path.accessors))):
        parent, child, accessor = path.values[at], path.values[at + 1], path.accessors[at]
        if isinstance(parent, SmallArray):
            if accessor.name or changed.origin is not parent.origin:
                return None
            handler = special_for("store", parent)
            assert handler
            if (found := handler(t, parent, accessor, changed).changed) is None:
                return None
            changed = found
        elif isinstance(parent, Group) and sum(item is child for item in parent.items) == 1:
            changed = parent.map(lambda x, old=child, new=changed: new if x is old else x)
        else:
            return None
    return changed


CACHED_HELP = "use a plain `property`, or set a field in `__init__`"
_ADVICE = {
    Keeper.DIAGONAL: ("NumPy's diagonal is read-only", "change a `.copy()`, or `a[i, i]`"),
    Keeper.BROADCAST: ("the result of `np.broadcast_to` is read-only", "change a `.copy()`"),
    Keeper.IMAGINARY: ("the imaginary part of a real array is read-only", "change a `.copy()`"),
    Keeper.HOST: (
        "it belongs to the host",
        "change a copy, from `copy.copy(...)` or `.copy()`; to share a result, write to an array "
        "on the device",
    ),
    Keeper.ARRAY: (
        "it is a copy of an array's element",
        "assign the field in the array, as in `cells[i].age += 1`, or store the copy back, as in "
        "`c = cells[i]; c.age += 1; cells[i] = c`",
    ),
    Keeper.CELL: (
        "it is held by a field or a variable that is also assigned as a whole",
        "either always assign a new value, or always change the one value, as in `p.x[:] = ...`",
    ),
}


def _inputs_of(function: Specialisation | None) -> frozenset[Origin]:
    """Returns the origins of a function's parameters, unless a recursive call may return those.

    An object that the function has made is none of its inputs, even if an earlier call made them.
    """
    parameters = () if function is None or function.recursive else function.parameters
    return frozenset(x.origin for each in parameters for x in mutables(each) if x.origin)


def verify_changes(program: Program) -> None:
    """Asks for memory, and records an error, for each change that an alias would have missed."""

    @functools.cache
    def ancestors(origin: Origin, up_to: frozenset[Origin] = frozenset()) -> frozenset[Origin]:
        return frozenset(origin.ancestors(up_to))

    kept = {ancestor for origin in program.kept for ancestor in ancestors(origin)}
    viewed = {ancestor for origin in program.viewed for ancestor in ancestors(origin)}
    cached = {ancestor for origin in program.cached for ancestor in ancestors(origin)}
    for origin, parts, others, error, function in program.changes:
        own, inputs = ancestors(origin), _inputs_of(function)
        if own & cached:
            note = "a `cached_property` reads it or gives it, and a kernel keeps no such cache"
            program.errors.append(replace(error, help=CACHED_HELP, notes=(note,)))
            continue
        keepers = {each.keeper for each in own} | {Keeper.CELL if own & kept else None}
        advice = next((_ADVICE[keeper] for keeper in Keeper if keeper in keepers), None)
        is_shared = others is None or any(
            ancestors(origin, inputs) & ancestors(x, inputs) for x in others
        )
        if advice or is_shared or own & viewed:
            for part in parts:
                origin.want_in_memory(part)
            reason, help = advice or ("", error.help)
            program.errors.append(replace(error, help=help, notes=(reason,) if reason else ()))

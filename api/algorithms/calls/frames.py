"""A replay's *frame*: one list that holds every argument of its launches, and their parts."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from fencepost.algorithms.calls.work import (
    Given,
    Operand,
    Size,
    Work,
    as_array,
    leaves_of,
    new_size,
)
from fencepost.core.types.arrays import ArrayInfo
from fencepost.runtime.arrays.array import allocate_like
from fencepost.runtime.arrays.base import place_of
from fencepost.runtime.arrays.creation import zeroed
from fencepost.runtime.arrays.layouts import ArrayLayout, View, layout_of_info
from fencepost.runtime.current_stream import entered
from fencepost.runtime.device import Device

Getter: TypeAlias = Callable[[list[Any]], Any]
"""Computes something from a frame."""

_MOST_KEPT_BYTES = 16 << 10


class NotRepeatableError(Exception):
    """A call did something that its record does not show, such as copying an operand."""


class Frames:
    """Makes the frames of one replay.

    A frame has the user's values, then the arrays that the call allocates, and then constants,
    views and tuples. Its *lasting* part has the constants, the small scratch arrays, and what is
    made of those alone. A later call on the default stream reuses that, since it runs after this
    one.
    """

    def __init__(self, work: Work, count: int, wholes: Any) -> None:
        """`count` is the number of values that the user gave, and `wholes` is the result."""
        self._count, self._varying = count, set(range(count))
        self._template: list[Any] = [None] * len(work.values)
        self._once: list[tuple[int, Getter]] = []
        self._each_time: list[tuple[int, Getter]] = []
        self._known: dict[Any, int] = {}
        self.spare: list[list[Any]] = []
        """The lasting parts that no call is using."""
        self.result = self._result_getter(wholes)
        for at, array in enumerate(work.values[count:], count):
            layout = place_of(array)[1]
            varies = at in self._varying or layout.end > _MOST_KEPT_BYTES
            self._fill(at, _allocator(work, at, layout), varies=varies)

    def start(self, values: list[Any]) -> tuple[list[Any], list[Any] | None]:
        """Returns the frame for a call, and its lasting part if that may join `spare` later."""
        is_plain = not entered
        try:
            lasting = self.spare.pop() if is_plain else self._new_lasting_part()
        except IndexError:
            lasting = self._new_lasting_part()
        frame = values + lasting
        for at, make in self._each_time:
            frame[at] = make(frame)
        return frame, lasting if is_plain else None

    def _new_lasting_part(self) -> list[Any]:
        frame = self._template.copy()
        for at, make in self._once:
            frame[at] = make(frame)
        return frame[self._count :]

    def test_of_no_exception(self, device: Device) -> Callable[[list[Any]], bool]:
        """Returns a test that no kernel has raised since a frame's lasting part was made.

        A launch that raises may not restore its zeros, and another thread may get its exception.
        """
        at = self._add("exceptions", lambda _: device.exception_count(), [])
        return lambda frame: frame[at] == device.exception_count()

    def getter(self, parts: Sequence[Any]) -> Getter:
        """Returns the function that takes a tuple of these arguments of a step from a frame."""
        return _picker([*map(self._position_of, parts)])

    def _position_of(self, part: Any) -> int:
        """Returns where a frame has an argument, and makes room for it if none does yet."""
        if type(part) is Given:
            return part.position
        if type(part) is ArrayInfo:
            return self._position_of_view(part)
        if not (isinstance(part, tuple) and _has_operands(part)):
            self._template.append(part)
            return len(self._template) - 1
        positions, cls = [*map(self._position_of, part)], part.__class__  # pyright: ignore
        pick = _picker(positions)
        return self._add((cls, id(part)), lambda x: tuple.__new__(cls, pick(x)), positions)  # pyright: ignore

    def _position_of_view(self, view: ArrayInfo) -> int:
        if type(view.owner) is not Operand:
            raise NotRepeatableError
        position, whole = view.owner
        if view[:3] == whole[:3]:
            return position
        offset, layout = view.address - whole.address, layout_of_info(view)
        key = position, offset, layout
        return self._add(key, lambda x: View((x[position], offset, layout)), [position])

    def _add(self, key: Any, make: Getter, parts: list[int]) -> int:
        if key not in self._known:
            self._known[key] = len(self._template)
            self._template.append(None)
            self._fill(self._known[key], make, varies=not self._varying.isdisjoint(parts))
        return self._known[key]

    def _fill(self, at: int, make: Getter, *, varies: bool) -> None:
        (self._each_time if varies else self._once).append((at, make))
        if varies:
            self._varying.add(at)

    def _result_getter(self, wholes: Any) -> Getter:
        if type(wholes) is tuple:
            getters = [self._result_getter(each) for each in wholes]  # pyright: ignore
            return lambda frame: tuple([get(frame) for get in getters])
        if type(wholes) is Size:
            at = wholes.array.owner.position
            return lambda frame: frame[at].item()
        self._varying.add(position := wholes.owner.position)
        if position >= self._count:
            return operator.itemgetter(position)
        return lambda frame: as_array(frame[position])


def _allocator(work: Work, position: int, layout: ArrayLayout) -> Getter:
    device = work.device
    if position in work.sizes:
        return lambda _: new_size(device)
    if position in work.restored:
        return lambda _: zeroed(allocate_like(device, layout))
    return lambda _: allocate_like(device, layout)


def _picker(positions: list[int]) -> Getter:
    if len(positions) > 1:
        return operator.itemgetter(*positions)
    return lambda frame: (frame[positions[0]],)


def _has_operands(part: Any) -> bool:
    return any(type(leaf) in (Given, ArrayInfo) for leaf in leaves_of(part))

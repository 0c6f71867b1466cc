"""Repeats the steps of an earlier call of an algorithm, for operands with the same layouts.

Those steps depend only on the layouts, the options and the types of the other values. The native
launcher checks the rest, such as the globals that the user's function reads.
"""

import functools
import operator
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

from fencepost.algorithms.calling import identity_of, raise_as_seen_from_the_caller
from fencepost.algorithms.work import (
    Given,
    Grid,
    Operand,
    Step,
    Work,
    as_array,
    configured,
    rebuilt,
)
from fencepost.compiler.pipeline import Pipeline
from fencepost.core.abi.domain import Domain
from fencepost.core.errors import CompileError
from fencepost.core.forking import lazy_import
from fencepost.core.types.arrays import CPU, ArrayInfo
from fencepost.runtime.arrays.array import Array, allocate_like
from fencepost.runtime.arrays.base import place_of
from fencepost.runtime.arrays.creation import zeroed
from fencepost.runtime.arrays.layouts import ArrayLayout, View, layout_of_info
from fencepost.runtime.instruments import attached
from fencepost.runtime.launch.kernel import dispatcher_of
from fencepost.runtime.native.loading import native
from fencepost.runtime.native.sites import grid_site, shape_site

_Getter: TypeAlias = Callable[[list[Any]], Any]
"""Gives one argument of a kernel, from the values of a call."""

Call: TypeAlias = tuple[Callable[..., Any], tuple[Any, ...], list[Any]]
"""An algorithm, its options and its values, of which the first is the user's function.

The algorithm takes a `Work` and the options, which have to be hashable, and returns its outputs.
"""

CALLS_BEFORE_REPLAY = 2
_RETRY_INTERVAL = 32
"""If calls keep going the slow way, their replay is made again this often."""
_MAX_RECORDS = 512


class _Record:
    """What is known of the calls that have one key."""

    def __init__(self) -> None:
        self.slow_calls = 0
        self.replay: _Replay | None = None


_records: dict[Hashable, _Record] = {}


class _NotRepeatableError(Exception):
    """A call did something that its record does not show, such as copying an operand."""


def using(pipeline: Pipeline | None, call: Call) -> Call:
    """Returns a call whose kernels go through the user's pipeline, if there is one."""
    if pipeline is None:
        return call
    if not isinstance(pipeline, Pipeline):  # pyright: ignore[reportUnnecessaryIsInstance]
        raise TypeError(f"`pipeline` must be an `fp.Pipeline`, not {pipeline!r}")
    return _through, (pipeline, call[0], *call[1]), call[2]


def _through(work: Work, pipeline: Pipeline, algorithm: Callable[..., Any], *options: Any) -> Any:
    work.pipeline = pipeline
    return algorithm(work, *options)


def run(algorithm: Callable[..., Any], options: tuple[Any, ...], values: list[Any]) -> Any:
    """Carries out a `Call`, by a replay if there is one, and returns its result."""
    key = None
    if (find_place := native.place_of) and not attached:
        marks: list[Any] = [algorithm, options, id(identity_of(values[0]))]
        for value in values[1:]:
            if type(value) is Array:
                marks.append(value._place[1])  # pyright: ignore[reportPrivateUsage]
            else:
                place = None if value is None else find_place(value)
                marks += value.__class__, place and place[1]
        record = _records.get(key := tuple(marks))
        if record and record.replay and (result := record.replay.run(values)) is not None:
            return result
    work = Work(values)
    try:
        wholes = algorithm(work, *options)
    except CompileError as error:
        raise_as_seen_from_the_caller(error)
    if key is not None:
        _remember(key, work, values, wholes)
    return work.result(wholes)


def _remember(key: tuple[Any, ...], work: Work, values: list[Any], wholes: Any) -> None:
    """Counts a slow call, and makes a replay of it if that is due."""
    arrays = [values[at] for at in work.operands if at < len(values)]
    # The key has to have each array's layout, which it lacks if the launcher could not read one.
    if sum(type(mark) is ArrayLayout for mark in key) != len(arrays):
        _prepare_to_read(arrays)
        return
    if len(_records) >= _MAX_RECORDS:
        _records.clear()
    record = _records.setdefault(key, _Record())
    record.slow_calls += 1
    if record.slow_calls % _RETRY_INTERVAL == CALLS_BEFORE_REPLAY:
        _prepare_to_read([work.values[at] for at in work.operands])
        with suppress(_NotRepeatableError):
            record.replay = _Replay(work, len(values), wholes)


def _prepare_to_read(arrays: list[Any]) -> None:
    for array in arrays:
        lazy_import("fencepost.runtime.native.readers").can_read(array)


class _Replay:
    """The allocations and launches of one recorded call, ready to repeat on other values."""

    def __init__(self, work: Work, count: int, wholes: Any) -> None:
        """`count` is the number of values that the user gave, and `wholes` is the result."""
        if not (work.is_repeatable and work.steps and work.operands.keys() & range(count)):
            raise _NotRepeatableError  # with no array, the default device would have to be checked
        self._identity = identity_of(work.values[0])  # its `id` is in the key
        self._device = work.device
        self._allocations = [
            (place_of(array)[1], at in work.zeroed)
            for at, array in enumerate(work.values[count:], count)
        ]
        given = [at for at in work.operands if at < count]
        self._pairs = [
            (out, other, work.is_in_place and other not in work.written)
            for out in work.written
            for other in given
            if other != out
        ]
        """Each output with each other array, and whether the two may be the same elements."""
        self._probes = [_probe_test(work, step) for step in work.probes]
        bind: Any = native.bind
        self._launches = [
            (bind(_site(work, step, is_first=step is work.steps[0])), _getter(step.arguments))
            for step in work.steps
        ]
        self._result = _result_getter(wholes, count)

    def run(self, values: list[Any]) -> Any:
        """Returns the call's result, or None if it has to go the slow way and nothing has run."""
        if self._pairs and _may_overlap(self._pairs, values):
            return None
        for is_unchanged in self._probes:
            if not is_unchanged(values):
                return None
        values = values.copy()
        for layout, is_zeroed in self._allocations:
            values.append(array := allocate_like(self._device, layout))
            if is_zeroed:
                zeroed(array)
        for launch, arguments in self._launches:
            if launch(*arguments(values)) is not None:
                return None
        return self._result(values)


def _may_overlap(pairs: Sequence[tuple[int, int, bool]], values: list[Any]) -> bool:
    find_place: Any = native.place_of
    for out, other, may_be_same in pairs:
        if not ((one := find_place(values[out])) and (two := find_place(values[other]))):
            return True
        distance, a, b = two[0] - one[0], one[1], two[1]
        is_same = may_be_same and not distance and a == b
        if not (is_same or a.end <= distance + b.start or distance + b.end <= a.start):
            return True
    return False


def _probe_test(work: Work, step: Step) -> Callable[[list[Any]], bool]:
    """Returns a function that says whether a probe would still give the same type."""
    dispatcher = dispatcher_of(step.kernel)
    loaded, _ = dispatcher.bind(work.resolve(step.arguments), {})
    guard = next((each.guard for each in dispatcher.specialisations if each.loaded is loaded), None)
    if guard is None:
        raise _NotRepeatableError
    arguments = _getter(step.arguments)
    return lambda values: type(guard(dispatcher.function, arguments(values), {})) is tuple


def _site(work: Work, step: Step, *, is_first: bool) -> tuple[Any, ...]:
    """Returns the site that repeats a launch.

    If the first launch is declined, or has to wait for another stream, the whole call goes the slow
    way. A later one must take place, since an output may have been written.
    """
    kernel, sizes, arguments = step.kernel, step.sizes, work.resolve(step.arguments)
    dispatcher = dispatcher_of(kernel)
    if type(sizes) is not Grid:
        dispatcher = dispatcher.for_domain(Domain(len(sizes), True))
    loaded, bound = dispatcher.bind(arguments, {})
    plan = dispatcher.plan_for(loaded, arguments, bound[0], takes_views=True)
    is_cpu = work.device.name == CPU
    if not (plan and (is_cpu or loaded.direct_launch())):
        raise _NotRepeatableError
    slow_path = _decline if is_first else functools.partial(_launch_slowly, kernel, sizes)
    if type(sizes) is Grid:
        config = (sizes.blocks, 1, 1, sizes.threads, 1, 1), None, 0
        return grid_site([plan], config, slow_path, may_wait=is_cpu or not is_first)
    return shape_site([plan], sizes, None, slow_path, may_wait=is_cpu or not is_first)


def _decline(*_: Any) -> bool:
    return False


def _launch_slowly(kernel: Any, sizes: Any, *arguments: Any) -> None:
    def described(part: Any) -> Any:
        if type(part) is View:
            return part.described()
        is_ours = isinstance(part, tuple) and any(type(x) is View for x in part)  # pyright: ignore
        return rebuilt(part)([*map(described, part)]) if is_ours else part  # pyright: ignore

    configured(kernel, sizes)(*map(described, arguments))


def _getter(part: Any) -> _Getter:
    if (position := _position_of(part)) is not None:
        return operator.itemgetter(position)
    if type(part) is ArrayInfo:
        return _view_getter(part)
    if not (isinstance(part, tuple) and _varies(part)):
        return lambda _: part  # pyright: ignore
    positions = [*map(_position_of, part)]  # pyright: ignore
    if type(part) is tuple and len(positions) > 1 and None not in positions:  # pyright: ignore
        return operator.itemgetter(*positions)
    getters, make = [*map(_getter, part)], rebuilt(part)  # pyright: ignore
    return lambda values: make([get(values) for get in getters])


def _position_of(part: Any) -> int | None:
    """Returns the position of the value that a kernel can be given as it is, if `part` is one."""
    if type(part) is ArrayInfo and type(part.owner) is Operand:
        return part.owner.position if part[:3] == part.owner.whole[:3] else None
    return part.position if type(part) is Given else None


def _varies(part: Any) -> bool:
    return type(part) in (Given, ArrayInfo) or (isinstance(part, tuple) and any(map(_varies, part)))  # pyright: ignore


def _view_getter(view: ArrayInfo) -> _Getter:
    if type(view.owner) is not Operand:
        raise _NotRepeatableError
    position, whole = view.owner
    offset, layout = view.address - whole.address, layout_of_info(view)
    return lambda values: View((values[position], offset, layout))


def _result_getter(wholes: Any, count: int) -> _Getter:
    if type(wholes) is tuple:
        getters = [_result_getter(each, count) for each in wholes]  # pyright: ignore
        return lambda values: tuple([get(values) for get in getters])
    position = wholes.owner.position
    if position >= count:
        return operator.itemgetter(position)
    return lambda values: as_array(values[position])

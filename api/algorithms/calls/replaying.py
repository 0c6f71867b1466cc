"""Repeats the steps of an earlier call of an algorithm, for operands with the same layouts.

Those steps depend only on the layouts, the options and the types of the other values. The native
launcher checks the rest, such as the globals that the user's function reads.
"""

import functools
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

from fencepost.algorithms.calls.calling import identity_of, raise_as_seen_from_the_caller
from fencepost.algorithms.calls.frames import Frames, NotRepeatableError
from fencepost.algorithms.calls.work import (
    Given,
    Grid,
    Step,
    Work,
    configured,
    leaves_of,
    rebuilt,
)
from fencepost.compiler.pipeline import Pipeline
from fencepost.core.abi.domain import Domain
from fencepost.core.errors import CompileError
from fencepost.core.forking import lazy_import
from fencepost.core.types.arrays import CPU, ArrayInfo
from fencepost.runtime.arrays.array import Array
from fencepost.runtime.arrays.layouts import ArrayLayout, View
from fencepost.runtime.instruments import attached
from fencepost.runtime.launch.kernel import dispatcher_of
from fencepost.runtime.native.loading import native
from fencepost.runtime.native.sites import grid_site, shape_site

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
            if value is None:
                marks.append(None)
            elif type(value) is Array:
                marks.append(value._place[1])  # pyright: ignore[reportPrivateUsage]
            else:
                place = find_place(value)
                marks += value.__class__, place[1] if place else _function_mark(value)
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


def _function_mark(value: Any) -> int | None:
    return id(identity_of(value)) if callable(value) else None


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
        with suppress(NotRepeatableError):
            record.replay = _Replay(work, len(values), wholes)


def _prepare_to_read(arrays: list[Any]) -> None:
    for array in arrays:
        lazy_import("fencepost.runtime.native.readers").can_read(array)


class _Replay:
    """The allocations and launches of one recorded call, ready to repeat on other values."""

    def __init__(self, work: Work, count: int, wholes: Any) -> None:
        """`count` is the number of values that the user gave, and `wholes` is the result."""
        if not (work.is_repeatable and work.steps and work.operands.keys() & range(count)):
            raise NotRepeatableError  # with no array, the default device would have to be checked
        self._identities = [*map(identity_of, filter(callable, work.values))]
        """They are kept alive, since the key has the `id` of each."""
        self._frames = frames = Frames(work, count, wholes)
        given = [at for at in work.operands if at < count]
        self._pairs = [
            (out, other, work.is_in_place and other not in work.written)
            for out in work.written
            for other in given
            if other != out
        ]
        """Each output with each other array, and whether the two may be the same elements."""
        self._probes = [_probe_test(work, step, frames) for step in work.probes]
        if work.restored:
            self._probes.append(frames.test_of_no_exception(work.device))
        bind: Any = native.bind
        with_effects = (at for at, x in enumerate(work.steps) if _has_visible_effects(work, x))
        last = next(with_effects, len(work.steps))
        self._launches = [
            (bind(_site(work, step, may_decline=at <= last)), frames.getter(step.arguments))
            for at, step in enumerate(work.steps)
        ]

    def run(self, values: list[Any]) -> Any:
        """Returns the call's result, or None if it has to go the slow way and nothing has run."""
        if self._pairs and _may_overlap(self._pairs, values):
            return None
        frame, lasting = self._frames.start(values)
        for is_unchanged in self._probes:
            if not is_unchanged(frame):
                return None
        for launch, arguments in self._launches:
            if launch(*arguments(frame)) is not None:
                return None
        result = self._frames.result(frame)
        if lasting is not None:
            self._frames.spare.append(lasting)
        return result


def _has_visible_effects(work: Work, step: Step) -> bool:
    """Whether a launch may run a function of the user's, or write an output."""
    return any(
        type(x) is Given
        or (type(x) is ArrayInfo and getattr(x.owner, "position", None) in work.written)
        for x in leaves_of(step.arguments)
    )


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


def _probe_test(work: Work, step: Step, frames: Frames) -> Callable[[list[Any]], bool]:
    """Returns a function that says whether a probe would still give the same type."""
    dispatcher = dispatcher_of(step.kernel)
    loaded, _ = dispatcher.bind(work.resolve(step.arguments), {})
    guard = next((each.guard for each in dispatcher.specialisations if each.loaded is loaded), None)
    if guard is None:
        raise NotRepeatableError
    arguments = frames.getter(step.arguments)
    return lambda frame: type(guard(dispatcher.function, arguments(frame), {})) is tuple


def _site(work: Work, step: Step, *, may_decline: bool) -> tuple[Any, ...]:
    """Returns the site that repeats a launch.

    Up to the first launch that the user could notice, the whole call goes the slow way if one is
    declined or has to wait for another stream. A later one must take place.
    """
    kernel, sizes, arguments = step.kernel, step.sizes, work.resolve(step.arguments)
    dispatcher = dispatcher_of(kernel)
    if type(sizes) is not Grid:
        dispatcher = dispatcher.for_domain(Domain(len(sizes), True))
    loaded, bound = dispatcher.bind(arguments, {})
    plan = dispatcher.plan_for(loaded, arguments, bound[0], takes_views=True)
    is_cpu = work.device.name == CPU
    if not (plan and (is_cpu or loaded.direct_launch())):
        raise NotRepeatableError
    slow_path = _decline if may_decline else functools.partial(_launch_slowly, kernel, sizes)
    if type(sizes) is Grid:
        config = (sizes.blocks, 1, 1, sizes.threads, 1, 1), None, 0
        return grid_site([plan], config, slow_path, may_wait=is_cpu or not may_decline)
    return shape_site([plan], sizes, None, slow_path, may_wait=is_cpu or not may_decline)


def _decline(*_: Any) -> bool:
    return False


def _launch_slowly(kernel: Any, sizes: Any, *arguments: Any) -> None:
    def described(part: Any) -> Any:
        if type(part) is View:
            return part.described()
        has_a_view = any(type(leaf) is View for leaf in leaves_of(part))
        return rebuilt(part)([*map(described, part)]) if has_a_view else part

    configured(kernel, sizes)(*map(described, arguments))

"""Runs a Python function of arrays, or its gradient, on memory that another library manages."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from fencepost.core.host.annotations import annotations_of
from fencepost.core.types.arrays import info_of
from fencepost.core.types.value_types import holds_floats
from fencepost.gradients.frameworks.digests import Digester, require_same_run
from fencepost.gradients.log import Log
from fencepost.gradients.tape import gradients, require_no_tape
from fencepost.runtime.arrays.array import Array, allocate, borrow, duplicate
from fencepost.runtime.arrays.base import memory_of
from fencepost.runtime.arrays.strides import may_overlap, overlaps_itself
from fencepost.runtime.devices import get_device
from fencepost.runtime.recorders import recording_with

_NUMBERS = {kind: kind.__name__ for kind in (int, float, bool)}

Result = Callable[..., tuple[Sequence[int], Any]]
"""Gives the shape and the dtype of one result, from the op's arguments."""


class ArrayFunction:
    """A function that takes arrays and numbers, launches kernels, and returns arrays."""

    def __init__(self, f: Callable[..., Any], result: Result | Sequence[Result] | None) -> None:
        if not callable(f) or hasattr(f, "__fencepost_dispatcher__"):
            raise TypeError(f"an op is made of a Python function that launches kernels, not {f!r}")
        self._f, self.name = f, getattr(f, "__name__", type(f).__name__)
        hints = annotations_of(f) if inspect.isfunction(f) else {}
        self.kinds: dict[str, str | None] = {}
        """For each parameter, the name of its type of number, or None for an array."""
        for name, parameter in inspect.signature(f).parameters.items():
            if (
                parameter.kind > parameter.POSITIONAL_OR_KEYWORD
                or parameter.default is not parameter.empty
            ):
                raise TypeError(
                    f"`{name}` of `{self.name}` must be a plain parameter, with no default"
                )
            hint = hints.get(name)
            self.kinds[name] = next((x for kind, x in _NUMBERS.items() if hint in (kind, x)), None)
        if "self" in self.kinds:
            raise TypeError(
                f"`{self.name}` is a method, and an op takes only arrays and numbers\n"
                "help: make the op of a function, and call that from the method"
            )
        self.arrays = [at for at, kind in enumerate(self.kinds.values()) if kind is None]
        """The positions of the parameters that take arrays."""
        if not self.arrays:
            raise TypeError(f"`{self.name}` has to take an array")
        self.gives_tuple = isinstance(result, Sequence)
        given: Any = result or self._like_first
        self.results: list[Result] = list(given) if self.gives_tuple else [given]

    def in_order(self, arguments: tuple[Any, ...], keywords: Mapping[str, Any]) -> tuple[Any, ...]:
        """Returns one value for each parameter. `torch.compile` has to be able to trace this."""
        rest = list(self.kinds)[len(arguments) :]
        if len(arguments) > len(self.kinds) or sorted(rest) != sorted(keywords):
            names = ", ".join(self.kinds)
            raise TypeError(f"`{self.name}` takes {len(self.kinds)} arguments, once each: {names}")
        return (*arguments, *[keywords[name] for name in rest])

    def described(self, arguments: Sequence[Any]) -> list[tuple[tuple[int, ...], Any]]:
        """Returns the shape and the dtype of each result."""
        found: list[Any] = [each(*arguments) for each in self.results]
        pairs = [(x.shape, x.dtype) if hasattr(x, "dtype") else x for x in found]
        if not all(isinstance(x, tuple | list) and len(x) == 2 for x in pairs):  # pyright: ignore
            raise TypeError(f"`result=` of `{self.name}` has to return a shape and a dtype")
        return [(tuple(shape), dtype) for shape, dtype in pairs]

    def _like_first(self, *arguments: Any) -> tuple[Sequence[int], Any]:
        return arguments[self.arrays[0]].shape, arguments[self.arrays[0]].dtype

    def _call(self, arguments: Sequence[Any], like: Sequence[Array]) -> list[Array]:
        """Calls the function, and checks that its results have the shapes and dtypes of `like`."""
        found = self._f(*arguments)
        is_tuple = isinstance(found, tuple | list)
        results = [borrow(each) for each in (found if is_tuple else [found])]  # pyright: ignore
        if (
            is_tuple != self.gives_tuple
            or len(results) != len(like)
            or any(x is None for x in results)
        ):
            wanted = f"a tuple of {len(like)} arrays" if self.gives_tuple else "one array"
            raise TypeError(f"`{self.name}` has to return {wanted}, as `result=` says")
        arrays = [each for each in results if each is not None]
        for array, model in zip(arrays, like, strict=True):
            if (array.shape, array.dtype, array.device) != (model.shape, model.dtype, model.device):
                own, wanted = (
                    f"{x.dtype} of shape {x.shape} on {x.device}" for x in (array, model)
                )
                raise ValueError(
                    f"`{self.name}` returned {own}, and not {wanted}\nhelp: `result=` gives a "
                    "result's shape and dtype, and its device is that of the arguments"
                )
        return arrays

    def forward(
        self, arguments: Sequence[Any], results: Sequence[Array], digest: Array | None
    ) -> None:
        """Writes the function's results to `results`. A later `backward` needs the `digest`."""
        require_no_tape("an op of another library")
        if digest is None:
            found = self._call(
                [_read_only(x) if isinstance(x, Array) else x for x in arguments], results
            )
        else:
            found = self._signed_call(self._apart(arguments, self.arrays), results, digest, None)
        for target, array in zip(results, found, strict=True):
            target[...] = array

    def backward(
        self,
        arguments: Sequence[Any],
        digest: Array,
        seeds: Sequence[Array],
        adjoints: Mapping[int, Array],
    ) -> None:
        """Runs the function again, and fills the adjoints of the arguments at these positions."""
        require_no_tape("an op of another library")
        log = self._new_log(given := self._apart(arguments, self.arrays))
        again = allocate(get_device(digest.device), digest.shape, digest.dtype)
        results = self._signed_call(given, seeds, again, log)
        Recording(log, [given[at] for at in adjoints], results).backward(
            seeds, [*adjoints.values()]
        )
        require_same_run(digest, again, [*adjoints.values()])

    def record(
        self, arguments: Sequence[Any], like: Sequence[Array], wanted: Sequence[int]
    ) -> Recording:
        """Runs the function under a tape, for the adjoints of the arguments at these positions."""
        require_no_tape("an op of another library")
        given = self._apart(arguments, wanted)
        with recording_with(log := self._new_log(given)):
            results = self._call(given, like)
        log.finish()
        return Recording(log, [given[at] for at in wanted], results)

    def _new_log(self, given: Sequence[Any]) -> Log:
        return Log(checkpoints=False, arguments=[info_of(given[at]) for at in self.arrays])

    def _signed_call(
        self, given: Sequence[Any], like: Sequence[Array], digest: Array, log: Log | None
    ) -> list[Array]:
        with recording_with(digester := Digester([given[at] for at in self.arrays], digest, log)):
            results = self._call(given, like)
        digester.finish(results)
        return results

    def _apart(self, arguments: Sequence[Any], wanted: Sequence[int]) -> list[Any]:
        """Returns the arguments as read-only arrays, with no shared floats in those `wanted`.

        A tape counts by memory, but the libraries count each element of each argument apart.
        """
        given = list(arguments)
        for at in self.arrays:
            own, others = info_of(given[at]), [info_of(given[x]) for x in self.arrays if x != at]
            is_shared = (
                at in wanted
                and holds_floats(own.type)
                and own.size
                and (overlaps_itself(own) or any(x.size and may_overlap(own, x) for x in others))
            )
            given[at] = _read_only(duplicate(given[at]) if is_shared else given[at])
        return given


class Recording(NamedTuple):
    """One run of a function under a tape."""

    log: Log
    inputs: list[Array]
    results: list[Array]

    def backward(self, seeds: Sequence[Array], adjoints: Sequence[Array]) -> None:
        """Fills the adjoint of each input, given that of each result."""
        kept = [at for at, x in enumerate(self.results) if holds_floats(info_of(x).type)]
        outputs, weights = [self.results[at] for at in kept], [seeds[at] for at in kept]
        found = gradients(self.log, outputs, self.inputs, weights)
        for target, array in zip(adjoints, found, strict=True):
            target[...] = array


def _read_only(a: Array) -> Array:
    """Returns a view that no kernel can write, since the libraries take an op to be pure."""
    return Array(get_device(a.device), memory_of(a), a.shape, a.strides, a.dtype, readonly=True)

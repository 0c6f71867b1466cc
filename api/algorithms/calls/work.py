"""One call of an algorithm: the arrays that it allocates and the kernels that it launches.

An algorithm does both through a `Work`, which records them. `replaying.py` repeats that record for
later calls, and `precompiling.py` runs an algorithm with a `Work` that only compiles.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, cast

import numpy as np

from fencepost.algorithms.calls.calling import kernel_for, with_pipeline
from fencepost.algorithms.kernels.mapping import clear
from fencepost.checker.active import current_check
from fencepost.compiler.pipeline import Pipeline
from fencepost.core.host.guards import refuse_mixed_devices
from fencepost.core.types.arrays import CPU, ArrayInfo, Described, info_of
from fencepost.core.types.dtypes import dtype_of
from fencepost.core.types.results import ResultType
from fencepost.runtime.arrays.array import Array, allocate, as_numpy, borrow, duplicate
from fencepost.runtime.arrays.layouts import View
from fencepost.runtime.device import Device, Memory
from fencepost.runtime.devices import get_device, warn_if_gpu_is_unused
from fencepost.runtime.instruments import attached
from fencepost.runtime.launch.kernel import Kernel, dispatcher_of
from fencepost.runtime.recorders import current_recorder, recording_with


class Given(NamedTuple):
    """Stands for one of the call's values, which a kernel gets whole."""

    position: int


class Operand(NamedTuple):
    """The `owner` of every view of the array that is one of the call's values."""

    position: int
    whole: ArrayInfo


class Size(NamedTuple):
    """A result that is read from a 0-d array as an int. So the call waits, and raises any error."""

    array: ArrayInfo


class Grid(NamedTuple):
    blocks: int
    threads: int


class Step(NamedTuple):
    """One launch. Its arguments may hold a `Given` or an `ArrayInfo`, also inside tuples."""

    kernel: Kernel[...]
    sizes: Grid | tuple[int, ...]
    """A grid, or the shape to launch over."""
    arguments: tuple[Any, ...]


def configured(kernel: Kernel[...], sizes: Grid | tuple[int, ...]) -> Callable[..., None]:
    """Returns `kernel[blocks, threads]` for a grid, or `kernel.over(shape)` for a shape."""
    return kernel[tuple(sizes)] if type(sizes) is Grid else kernel.over(sizes)


def leaves_of(part: Any) -> Iterator[Any]:
    """Yields what an argument of a step is made of: arrays, `Given`s and other values."""
    if isinstance(part, tuple) and part.__class__ not in (Given, ArrayInfo, View):  # pyright: ignore[reportUnknownMemberType]
        for each in cast(tuple[Any, ...], part):
            yield from leaves_of(each)
    else:
        yield part


def rebuilt(like: tuple[Any, ...]) -> Callable[[Any], Any]:
    """Returns the function that makes a tuple of this one's class from a list."""
    return getattr(like, "_make", tuple)


class Work:
    """Carries out the steps of an algorithm at once, and records them."""

    device: Device
    pipeline: Pipeline | None = None
    """The user's own passes for the kernels."""

    def __init__(self, values: Sequence[Any]) -> None:
        self.values = list(values)
        """The user's function and operands, and then each array that has been allocated."""
        self.operands: dict[int, ArrayInfo] = {}
        self.written: list[int] = []
        """The positions of the user's arrays that are written."""
        self.is_in_place = False
        """Whether an output may be the very same elements as an input."""
        self.is_repeatable = True
        self.restored: set[int] = set()
        """The positions of the arrays that hold zeros before and after the steps."""
        self.sizes: set[int] = set()
        """The positions of the arrays from `allocate_size`."""
        self.steps: list[Step] = []
        self.probes: list[Step] = []
        """The probes whose result may depend on something that no step reads."""

    @property
    def has_vectors(self) -> bool:
        """Whether the kernels are for a GPU."""
        return bool(self.device.target.vector_bytes)

    @property
    def is_taped(self) -> bool:
        """Whether a tape is recording, and so needs kernels that have a plain derivative."""
        return current_recorder() is not None

    @property
    def has_warps(self) -> bool:
        """Whether to use the kernels for a GPU. The race checker gets those on any device."""
        return bool(self.has_vectors or current_check()) and not self.is_taped

    def operand(self, position: int, info: ArrayInfo, *, is_written: bool = False) -> ArrayInfo:
        """Notes that a value is an array, and returns the description to make its views from."""
        self.operands[position] = info
        self.written += [position] * is_written
        return info._replace(owner=Operand(position, info))

    def use_device_of(self, given: Mapping[str, ArrayInfo | None]) -> None:
        """Chooses the device that holds the arrays, or the default one if there are none."""
        arrays = {name: array for name, array in given.items() if array}
        places = {array.device for array in arrays.values()}
        if len(places) > 1:
            refuse_mixed_devices(list(arrays), list(arrays.values()))
        if CPU in places:
            warn_if_gpu_is_unused(self.values)
        self.device = get_device(places.pop() if places else None)

    def copy_of(self, operand: ArrayInfo) -> ArrayInfo:
        """Returns a copy of a whole operand. It is not recorded, so the call cannot be replayed."""
        return info_of(duplicate(as_array(self.values[operand.owner.position])))

    def joining_capture(self) -> AbstractContextManager[None]:
        return self.device.joining_capture([each.owner for each in self.operands.values()])

    def unrecorded(self) -> AbstractContextManager[None]:
        """Hides from a tape the steps that only find indices, which have no derivative."""
        return recording_with(None)

    def allocate(self, shape: tuple[int, ...], dtype: Any) -> ArrayInfo:
        self.values.append(array := allocate(self.device, shape, np.dtype(dtype)))
        return self.operand(len(self.values) - 1, info_of(array))

    def allocate_size(self) -> ArrayInfo:
        """Allocates the array of a `Size` that no kernel reads."""
        if attached:  # a tape and the race checker expect the device's own memory
            return self.allocate((), np.uint64)
        self.sizes.add(len(self.values))
        self.values.append(array := new_size(self.device))
        return self.operand(len(self.values) - 1, info_of(array))

    def zeros(self, shape: tuple[int, ...], dtype: Any, *, is_restored: bool = False) -> ArrayInfo:
        """Allocates and clears an array. A replay repeats a launch faster than a driver's fill.

        `is_restored` says that the call returns a `Size`, and leaves zeros here unless it raises. A
        replay then clears the array only when it is new.
        """
        array = self.allocate(shape, dtype)
        flat = array.restrided((array.size,), (array.type.element.size,))
        self.launch(kernel_for(clear, None), flat.shape, flat)
        if is_restored:
            self.restored.add(len(self.values) - 1)
            del self.steps[-1:]
        return array

    def call_numpy(self, function: Callable[..., None], *arrays: ArrayInfo) -> None:
        """Calls a function on arrays of the CPU, as NumPy's, at its place among the launches."""
        self.is_repeatable = False
        views = [
            Array(
                self.device,
                Memory(x.address, x.owner),
                x.shape,
                x.strides,
                dtype_of(x.type.element),
            )
            for x in map(info_of, self.resolve(arrays))
        ]
        self.device.run_on_host(lambda: function(*map(as_numpy, views)))

    def resolve(self, part: Any) -> Any:
        """Returns what a kernel gets for one argument of a step."""
        if type(part) is Given:
            return self.values[part.position]
        if type(part) is ArrayInfo:
            is_tagged = type(part.owner) is Operand
            return Described(part._replace(owner=part.owner.whole.owner) if is_tagged else part)
        return rebuilt(part)([*map(self.resolve, part)]) if isinstance(part, tuple) else part  # pyright: ignore

    def with_pipeline(self, kernel: Kernel[...]) -> Kernel[...]:
        return with_pipeline(kernel, self.pipeline) if self.pipeline else kernel

    def launch(self, kernel: Kernel[...], sizes: Grid | tuple[int, ...], *arguments: Any) -> None:
        kernel = self.with_pipeline(kernel)
        self.steps.append(Step(kernel, sizes, arguments))
        configured(kernel, sizes)(*self.resolve(arguments))

    def result_type(self, probe: Kernel[...], *arguments: Any) -> ResultType:
        """Compiles a probe kernel, and returns the type that it gives `note_result`."""
        loaded, _ = dispatcher_of(probe).bind(self.resolve(arguments), {})
        assert loaded.artifact.interface.result is not None
        return loaded.artifact.interface.result

    def result(self, whole: Any) -> Any:
        """Returns the `fp.Array` for an operand, or a nest of tuples with those of several."""
        if type(whole) is tuple:
            return tuple(map(self.result, whole))  # pyright: ignore
        if type(whole) is Size:
            return self.result(whole.array).item()
        return as_array(self.values[whole.owner.position])


def as_array(value: Any) -> Array:
    array = borrow(value)
    assert array is not None
    return array


def new_size(device: Device) -> Array:
    return Array(device, device.allocate_word_to_read(), (), (), np.dtype(np.uint64))

"""`fp.Array`: strided memory on one device."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from functools import partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from ...core.errors import Error
from ...core.messages import equivalents
from ...core.types import dtypes
from ...core.types.arrays import CPU, describe, describe_if_supported, info_of
from ...core.types.value_types import dense_strides, holds_floats
from ..current_stream import entered, is_recording, refuse_to_wait_in_a_graph
from ..device import Device, Memory
from ..devices import get_device
from ..instruments import attached
from ..interop import dlpack
from ..interop.borrowed import require_unmoved
from ..interop.foreign_streams import is_instance_of
from ..recorders import Transfer, current_recorder, tell_other_threads
from .base import DeviceArray, memory_of
from .kernels import copy_elements
from .layouts import ArrayLayout, index_quickly, layout_of
from .strides import byte_range, is_in_c_order, may_overlap

_MIN_BYTES_FOR_A_KERNEL = 8 << 20
"""Smaller fills and CPU copies avoid a kernel, so that a precompiled program compiles nothing."""
_DUMMY_ADDRESS = 256
"""Stands in for the null address of an empty array, in place of which NumPy would allocate."""
_new = object.__new__


class Array(DeviceArray):
    """An array on the CPU or on a GPU. Make one with `fp.asarray`, `fp.zeros` or the like.

    It holds data for kernels and does no arithmetic. Slices are views.
    """

    __slots__ = ("__weakref__",)
    __module__ = "fencepost"

    def __init__(
        self,
        device: Device,
        memory: Memory,
        shape: tuple[int, ...],
        strides: tuple[int, ...],
        dtype: np.dtype[Any],
        readonly: bool = False,
    ) -> None:
        address, owner = memory
        layout = layout_of(address, tuple(shape), tuple(strides), dtype, readonly, device.name)
        self._place = address, layout, getattr(owner, "usage", None), owner

    @property
    def _device(self) -> Device:
        return get_device(self._place[1].device)

    @property
    def shape(self) -> tuple[int, ...]:
        """The extent of each axis."""
        return self._place[1].shape

    @property
    def strides(self) -> tuple[int, ...]:
        """The distance in bytes between neighbouring elements along each axis."""
        return self._place[1].strides

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._place[1].shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return self._place[1].size

    @property
    def nbytes(self) -> int:
        """The total size of the elements, in bytes."""
        return self.size * self.dtype.itemsize

    @property
    def T(self) -> Array:
        """A view with the axes in reverse."""
        return self._derive(np.transpose)

    @property
    def mT(self) -> Array:
        """A view with the last two axes exchanged."""
        return self._derive(np.matrix_transpose)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the elements."""
        return self._place[1].dtype

    @property
    def device(self) -> str:
        """`"cpu"` or `"cuda:N"`."""
        return self._place[1].device

    def __len__(self) -> int:
        if not (shape := self._place[1].shape):
            raise TypeError("len() of a 0-d array")
        return shape[0]

    def __iter__(self) -> Iterator[Array]:
        if not self.ndim:
            raise TypeError("iteration over a 0-d array")
        return map(self.__getitem__, range(len(self)))

    def _derive(self, change: Callable[[Any], Any]) -> Array:
        """Returns the view that `change` makes of a NumPy array with this one's layout."""

        def layout(array: Any) -> tuple[Any, ...]:
            view = change(array)
            return view.ctypes.data, view.shape, view.strides, view.dtype

        address, shape, strides, dtype = _with_numpy_layout(self, layout)
        memory = Memory(address, self._memory.owner)
        return Array(self._device, memory, shape, strides, dtype, self._info.type.readonly)

    def __getitem__(self, index: Any) -> Array:
        """Returns a view. Integers, slices, `None`, `...` and field names apply as in NumPy."""
        if (place := index_quickly(self._place, index)) is not None:
            view = _new(Array)
            view._place = place
            return view
        if isinstance(index, str):
            return self._derive(lambda array: array[index])
        parts: list[Any] = list(index) if isinstance(index, tuple) else [index]  # pyright: ignore[reportUnknownArgumentType]
        for i, part in enumerate(parts):
            if isinstance(part, int | np.integer) and not isinstance(part, bool):
                parts[i] = operator.index(part)  # pyright: ignore[reportUnknownArgumentType]
            elif not (part is None or part is ... or isinstance(part, slice)):
                raise TypeError(
                    f"an fp.Array cannot be indexed by `{type(part).__name__}`; "
                    "for fancy indexing, write `fp.map(lambda i: a[i], indices)` or `fp.filter`"
                )
        # With an ellipsis NumPy gives a 0-d view, where it would otherwise read the element.
        parts += [...] * (... not in parts)
        return self._derive(lambda array: array[tuple(parts)])

    def __setitem__(self, index: Any, value: Any) -> None:
        """Assigns a number or an array, which is broadcast as in NumPy."""
        if self._info.type.readonly:
            raise ValueError("the array is read-only")
        target, value = self[index], borrow_unless_numpy(value)
        if not (isinstance(value, Array) and value.device == self.device):
            announce_copy(target, value)
            copy = recorded_copy(value, self._device, target.dtype)
            value = host_array(value, target.dtype) if copy is None else copy
        owners = [each._memory.owner for each in (target, value) if isinstance(each, Array)]
        with self._device.joining_capture(owners):
            target._assign(value)

    def _assign(self, value: Array | np.ndarray[Any, Any]) -> None:
        """Broadcasts `value`, which is on this device or on the host, into the whole array."""
        if isinstance(value, Array):
            overlaps = self.size and value.size and may_overlap(self._info, value._info)
            source = duplicate(value) if overlaps else value
        elif not value.ndim and self._fill(value.tobytes()):
            return
        else:
            source = upload(self._device, value)
        while source.ndim > self.ndim and source.shape[0] == 1:
            source = source[0]
        shape = self.shape
        try:
            source = source._derive(lambda array: np.broadcast_to(array, shape))
        except ValueError:
            raise ValueError(f"the shape {source.shape} cannot be broadcast to {shape}") from None
        _copy_into(self, source)

    def _fill(self, element: bytes) -> bool:
        """Sets every element to these bytes, or returns False if that needs a kernel."""
        size = self.size * len(element)
        if attached:
            tell_other_threads(Transfer([info_of(self)], []))
        is_bytewise = is_dense(self) and not current_recorder()
        return not size or (is_bytewise and self._device.fill(self._memory, size, element))

    def reshape(self, *shape: Any) -> Array:
        """Returns a view with another shape. Raises `ValueError` if that would need a copy."""
        return self._derive(lambda array: array.reshape(*shape, copy=False))

    def view(self, dtype: Any) -> Array:
        """Returns a view of the same bytes as elements of another type."""
        wanted = dtypes.dtype(dtype)
        return self._derive(lambda array: array.view(wanted))

    def numpy(self) -> np.ndarray[Any, Any]:
        """Returns a copy on the host. It waits for the device, and raises a kernel's exception."""
        refuse_to_wait_in_a_graph()
        require_unmoved([self._memory.owner])
        start, end = byte_range(self._info) if self.size else (0, 0)
        if self.device != CPU and end - start > 2 * self.size * self.dtype.itemsize + 4096:
            return duplicate(self).numpy()  # compacts a sparse view before the transfer
        data = np.empty(end - start, np.uint8)
        self._device.read(start, data)
        if not self.size:
            return np.empty(self.shape, self.dtype)
        offset = self._memory.address - start
        copy = np.ndarray[Any, Any](self.shape, self.dtype, data, offset, self.strides)
        return copy if copy.flags.c_contiguous else copy.copy()

    def item(self) -> Any:
        """Returns the array's only element as a Python number."""
        address, layout, tracker, owner = self._place
        if layout.size != 1:
            raise ValueError(f"an array of {self.size} elements is not one number")
        if entered:
            refuse_to_wait_in_a_graph()
        if tracker is None:  # the memory may be another library's
            require_unmoved((owner,))
        data = get_device(layout.device).read_element(address, owner, layout.end)
        return np.frombuffer(data, layout.dtype).item()

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)

    def __bool__(self) -> bool:
        return bool(self.item())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        if copy is False:
            raise ValueError("NumPy gets a copy of an fp.Array, so `copy=False` cannot be met")
        _refuse_under_a_recorder(self)
        return np.asarray(self.numpy(), dtype)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self.device == CPU:
            raise AttributeError("the array is on the CPU")
        _refuse_under_a_recorder(self)
        require_unmoved([self._memory.owner])
        self._device.share(self._memory, 1)
        return {
            "version": 3,
            "data": (self._memory.address if self.size else 0, self._info.type.readonly),
            "shape": self.shape,
            "strides": self.strides,
            "typestr": self.dtype.str,
            "descr": self.dtype.descr,
            "stream": 1,  # the legacy default stream
        }

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.device_of(self.device)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        _refuse_under_a_recorder(self)
        if dl_device is not None and tuple(dl_device) != self.__dlpack_device__():
            if copy is False or dl_device[0] != dlpack.HOST:
                raise BufferError(f"the array is on {self.device}: move it with `fp.asarray`")
            return dlpack.export_array(self.numpy(), CPU, max_version, is_copy=True)
        given = duplicate(self) if copy else self

        def export(layout: Any) -> object:
            layout.flags.writeable = not given._info.type.readonly
            return dlpack.export_array(layout, self.device, max_version, is_copy=bool(copy))

        capsule = _with_numpy_layout(given, export)
        self._device.share(given._memory, None if stream == -1 else stream or 1)
        return capsule

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles the values. An array from a GPU arrives on the receiver's default device."""
        _refuse_under_a_recorder(self)
        return _unpickle, (self.numpy(), CPU if self.device == CPU else None)

    def __deepcopy__(self, memo: Any = None) -> Array:
        return duplicate(self)

    __copy__ = __deepcopy__

    def __repr__(self) -> str:
        values = np.array2string(self.numpy(), separator=", ", prefix="fp.Array(")
        return f"fp.Array({values}, dtype={self.dtype}, device={self.device!r})"

    if not TYPE_CHECKING:  # so that a type checker still reports a misspelt name

        def __getattr__(self, name: str) -> NoReturn:
            raise equivalents.missing("an fp.Array", "fp.Array", name)

    def _no_arithmetic(self, *_: Any) -> NoReturn:
        raise TypeError(
            "an fp.Array does no arithmetic: write it as in `fp.map(lambda x, y: x + y, a, b)`, "
            "or compute on `a.numpy()` or `a.item()`, which a gradient takes for constants"
        )

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __neg__ = _no_arithmetic
    __truediv__ = __rtruediv__ = __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = _no_arithmetic
    __pow__ = __rpow__ = __matmul__ = __rmatmul__ = __abs__ = _no_arithmetic
    __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = _no_arithmetic  # pyright: ignore[reportAssignmentType]
    __hash__ = object.__hash__
    __array_priority__ = 1000  # so that `ndarray + a` raises too, and makes no hidden copy


def _refuse_under_a_recorder(array: Array) -> None:
    """Keeps floats from passing to another library unnoticed, where a gradient would lose them."""
    if current_recorder() and holds_floats(info_of(array).type):
        raise Error(
            "a tape cannot follow an array into another library, or into a list\n"
            "help: compute with kernels and `fp.map`, and join arrays by `whole[i] = part`; "
            "`.numpy()` gives the values as constants"
        )


def _with_numpy_layout(array: Array, work: Callable[[Any], Any]) -> Any:
    """Calls `work` with a NumPy array that has the same address, shape, strides and dtype.

    NumPy can then compute views for any device. `work` may touch the elements only on the CPU.
    """
    address, owner = memory_of(array)
    require_unmoved([owner])
    interface = {
        "version": 3,
        "data": (address or _DUMMY_ADDRESS, False),
        "shape": array.shape,
        "strides": array.strides,
        "typestr": f"|V{array.dtype.itemsize}",
    }
    try:
        holder = SimpleNamespace(__array_interface__=interface, owner=owner)
        return work(np.asarray(holder).view(array.dtype))
    except (ValueError, TypeError, LookupError, BufferError) as error:
        # A debugger that showed the frames of `work` would read device memory from the host.
        raise error.with_traceback(None) from None


def as_numpy(array: Array) -> np.ndarray[Any, Any]:
    """Returns a writable NumPy array on the memory of an array that is on the CPU."""
    assert array.device == CPU
    return _with_numpy_layout(array, np.asarray)


def _copy_into(target: Array, source: Array) -> None:
    """Copies between arrays that have one shape and one device, and do not overlap."""
    if source.dtype.kind == "c" and target.dtype.kind in "iuf":
        raise TypeError(
            f"{source.dtype} cannot become {target.dtype}: take `fp.map(np.real, a)` or "
            "`fp.map(abs, a)` first"
        )
    if not target.size:
        return
    device, memory, size = get_device(target.device), memory_of(target), target.dtype.itemsize
    total, same_dtype = target.size * size, source.dtype == target.dtype
    is_bytewise, is_small = same_dtype and is_dense(target), total < _MIN_BYTES_FOR_A_KERNEL
    announce_copy(target, source)
    if current_recorder():
        copy_elements(info_of(target), info_of(source))
    elif is_bytewise and is_dense(source):
        device.copy(memory, memory_of(source), total)
    elif is_bytewise and is_small and not any(source.strides):
        # Broadcasts one element by doubling the part that is filled.
        device.copy(memory, memory_of(source), size)
        while size < total:
            rest = Memory(memory.address + size, memory.owner)
            device.copy(rest, memory, min(size, total - size))
            size *= 2
    elif same_dtype and is_small and target.device == CPU and not is_recording():
        _with_numpy_layout(target, lambda a: _with_numpy_layout(source, partial(np.copyto, a)))
    else:
        copy_elements(info_of(target), info_of(source))


def is_dense(array: Array) -> bool:
    """Whether an array is in C order, with no foreign bytes between or inside its elements."""
    in_order = is_in_c_order(array.shape, array.strides, array.dtype.itemsize)
    return in_order and not _has_gaps(array.dtype)


def _has_gaps(dtype: Any) -> bool:
    """Whether a record has bytes outside its fields, as a view of just some fields does.

    Those bytes may be other fields, which a copy must leave alone.
    """
    fields = [dtype[name] for name in dtype.names or ()]
    own = sum(field.itemsize for field in fields)
    return bool(fields) and (own != dtype.itemsize or any(_has_gaps(f.base) for f in fields))


def _unpickle(host: Any, device: str | None) -> Array:
    return upload(get_device(device), host)


def borrow(value: Any) -> Array | None:
    """Wraps any library's array as an `fp.Array`, with no copy. Returns None for a non-array."""
    if isinstance(value, Array):
        return value
    if (info := describe(value)) is None:
        return None
    memory, device = Memory(info.address, info.owner), get_device(info.device)
    return Array(device, memory, info.shape, info.strides, info.owner.dtype, info.type.readonly)


def borrow_unless_numpy(value: Any) -> Any:
    """Wraps an array of any library but NumPy as an `fp.Array`. Returns anything else as it is."""
    array = None if issubclass(value.__class__, np.ndarray) else borrow(value)
    return value if array is None else array


def allocate(
    device: Device,
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    strides: tuple[int, ...] | None = None,
    *,
    ipc: bool = False,
) -> Array:
    """Returns an uninitialised array. `strides` must be dense, and default to C order."""
    dtypes.element_type(dtype)  # refuses an unsupported dtype before allocating
    size = math.prod(shape) * dtype.itemsize
    if size >= 2**63:
        raise MemoryError(f"an array of shape {shape} and dtype {dtype} is too large")
    memory = device.allocate_for_ipc(size) if ipc else device.allocate(size)
    array = Array(device, memory, shape, strides or dense_strides(shape, dtype.itemsize), dtype)
    if attached and (recorder := current_recorder()):
        recorder.allocated(info_of(array))
    return array


def allocate_like(device: Device, layout: ArrayLayout) -> Array:
    """Returns an uninitialised array with the layout of an earlier result of `allocate`."""
    array = _new(Array)
    array._place = device.new_place(layout)  # pyright: ignore[reportPrivateUsage]
    if attached and (recorder := current_recorder()):
        recorder.allocated(info_of(array))
    return array


def duplicate(array: Array, dtype: np.dtype[Any] | None = None) -> Array:
    """Returns a copy in C order on the same device, converted to `dtype` if that is given."""
    device, owner = get_device(array.device), info_of(array).owner
    with device.joining_capture([owner]):
        copy = allocate(device, array.shape, array.dtype if dtype is None else dtype)
        _copy_into(copy, array)
    return copy


def upload(device: Device, host: np.ndarray[Any, Any], source: Array | None = None) -> Array:
    """Returns a copy of a NumPy array on `device`, in C order. It may have come from `source`."""
    array = allocate(device, host.shape, host.dtype)
    device.write(memory_of(array), data := np.ascontiguousarray(host).reshape(-1).view(np.uint8))
    if recorder := current_recorder():
        recorder.filled(info_of(array), data, None if source is None else info_of(source))
    return array


def announce_copy(target: Array, value: Any) -> None:
    """Tells the recorders of other threads that `target` gets its values from `value`."""
    if attached and (source := describe_if_supported(value)):
        tell_other_threads(Transfer([info_of(target)], [source]))


def recorded_copy(value: Any, device: Device, dtype: np.dtype[Any] | None) -> Array | None:
    """Copies an array to `device` in steps that this thread's recorder can follow.

    Returns None if there is no recorder, or if `value` is not an array that holds floats.
    """
    info = describe_if_supported(value) if current_recorder() else None
    source = borrow(value) if info and holds_floats(info.type) else None
    if source is None:
        return None
    copy = duplicate(source, dtype)
    return copy if copy.device == device.name else upload(device, copy.numpy(), copy)


def host_array(value: Any, dtype: np.dtype[Any] | None) -> np.ndarray[Any, Any]:
    """As `np.asarray`, but also converts instances of a dataclass or a named tuple to records."""
    if is_instance_of(value, "numpy.ma", "MaskedArray"):  # importing that would take 8 ms
        raise TypeError("a device has no masked arrays: pass `a.filled(...)`")
    first: Any = value
    while isinstance(first, list) and first:
        first = first[0]  # pyright: ignore[reportUnknownVariableType]
    cls: type = type(first)  # pyright: ignore
    if dtypes.struct_fields(cls) is None:
        return np.asarray(value, dtype)
    dtype = dtypes.dtype(cls) if dtype is None else dtype
    return np.asarray(_as_tuples(value, dtype), dtype)


def _as_tuples(value: Any, dtype: Any) -> Any:
    """Turns struct instances, in any nest of lists, into tuples, which NumPy takes for records."""
    if isinstance(value, list):
        return [_as_tuples(item, dtype) for item in value]  # pyright: ignore[reportUnknownVariableType]
    names = dtypes.struct_fields(value.__class__)
    if names is None:
        is_nest = isinstance(value, tuple) and dtype.shape and dtype.base.names
        return [_as_tuples(item, dtype.base) for item in value] if is_nest else value  # pyright: ignore
    if sorted(names) != sorted(dtype.names or ()):
        raise TypeError(f"the fields of `{value.__class__.__name__}` are not those of {dtype}")
    return tuple(_as_tuples(getattr(value, name), dtype[name]) for name in dtype.names)

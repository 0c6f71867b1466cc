"""Makes the views of arrays that our kernels take. A *source* is an array or a `Transformed`."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

from fencepost.algorithms.kernels.sources import Reading, Transformed
from fencepost.core.types.arrays import ArrayInfo, describe_memory
from fencepost.core.types.dtypes import dtype_of
from fencepost.core.types.value_types import ElementType, Field, RecordType, ScalarType
from fencepost.runtime.arrays.strides import merged_axes

Source: TypeAlias = ArrayInfo | Transformed
_MOST_COLUMNS = 64
_VECTOR_BYTES = 16


def _parts_of(source: Source) -> tuple[Any, ...]:
    return source.args if isinstance(source, Transformed) else (source,)


def arrays_in(source: Source) -> list[ArrayInfo]:
    return [each for each in _parts_of(source) if type(each) is ArrayInfo]


def with_arrays(source: Source, arrays: Iterable[ArrayInfo]) -> Source:
    """Returns a source that has other arrays in place of its own."""
    rest = iter(arrays)
    parts = tuple(next(rest) if type(each) is ArrayInfo else each for each in _parts_of(source))
    return source._replace(args=parts) if isinstance(source, Transformed) else parts[0]


def changed(source: Source, change: Callable[[ArrayInfo], ArrayInfo]) -> Source:
    return with_arrays(source, map(change, arrays_in(source)))


def merged_together(arrays: Sequence[ArrayInfo]) -> list[ArrayInfo]:
    """Merges the axes that are contiguous in all arrays. The elements keep their C order."""
    shape, strides = merged_axes(arrays[0].shape, *(each.strides for each in arrays))
    return [x.restrided(shape, s) for x, s in zip(arrays, strides, strict=True)]


def merged(source: Source) -> Source:
    return with_arrays(source, merged_together(arrays_in(source)))


def moved_last(array: ArrayInfo, axis: int) -> ArrayInfo:
    shape, strides = ((*x[:axis], *x[axis + 1 :], x[axis]) for x in (array.shape, array.strides))
    return array.restrided(shape, strides)


def along(
    axis: int, arrays: Sequence[ArrayInfo], results: Sequence[ArrayInfo] = ()
) -> tuple[list[ArrayInfo], list[ArrayInfo]]:
    """Views arrays of one shape with an axis last, and the other axes merged into one or more.

    `results` have the other axes only, and are viewed to match.
    """
    moved = [moved_last(each, axis) for each in arrays]
    *others, length = moved[0].shape
    given = [each.strides for each in results] + [each.strides[:-1] for each in moved]
    rest, strides = merged_axes(tuple(others), *given, any_order=True)
    pairs = zip(moved, strides[len(results) :], strict=True)
    lines = [x.restrided((*rest, length), (*steps, x.strides[-1])) for x, steps in pairs]
    return lines, [x.restrided(rest, steps) for x, steps in zip(results, strides, strict=False)]


def tail(line: ArrayInfo, start: int) -> ArrayInfo:
    """Returns the part of a 1-d array from index `start` on."""
    address, size, stride = line.words
    return line._replace(words=(address + start * stride, size - start, stride))


def part_of_each(array: ArrayInfo, element: ElementType, offset: int = 0) -> ArrayInfo:
    """Views the bytes at `offset` in each element as one of another type."""
    layout = array.address + offset, array.shape, array.strides, dtype_of(element)
    return describe_memory(*layout, array.type.readonly, array.device, array.owner)


def _compared_fields(record: RecordType) -> list[Field]:
    """Returns the fields that Python would compare. Raises `TypeError` if a method decides that."""
    cls: Any = record.cls or object
    owner: type = next(base for base in cls.__mro__ if "__lt__" in vars(base))
    options: Any = dict[str, Any](vars(owner)).get("__dataclass_params__")
    is_generated = options is not None and options.order
    if owner not in (object, tuple) and not is_generated:
        raise TypeError(
            f"`{cls.__name__}` has its own `__lt__`, which a radix sort cannot follow\n"
            "help: give `key=`, or compare an array of keys from `fp.map`"
        )
    declared = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    ignored = {each.name for each in declared if not each.compare}
    return [each for each in record.fields if each.name not in ignored]


def columns_of(name: str, array: ArrayInfo, *, to_compare: bool = True) -> list[ArrayInfo]:
    """Returns a view of each number in the elements, in the order in which those compare."""

    def split(array: ArrayInfo) -> Iterator[ArrayInfo]:
        if isinstance(element := array.type.element, ScalarType):
            yield array
            return
        for field in _compared_fields(element) if to_compare else element.fields:
            if (foreign := getattr(field.type, "foreign", None)) is not None:
                raise TypeError(
                    f"`{name}` has a field of `{foreign}`, which a device cannot compare"
                )
            for k in range(math.prod(field.shape)):
                yield from split(
                    part_of_each(array, field.type, field.offset + k * field.type.size)
                )

    columns = [*itertools.islice(split(array), _MOST_COLUMNS + 1)]
    if not 0 < len(columns) <= _MOST_COLUMNS:
        raise ValueError(
            f"to be compared, an element of `{name}` needs 1 to {_MOST_COLUMNS} numbers"
        )
    return columns


def width_for(itemsize: int) -> int:
    """Returns how many elements fill one vector access. It is a power of two."""
    return max(1, _VECTOR_BYTES >> (itemsize - 1).bit_length())


def reading_for(source: Source, rows: int = 4) -> Reading:
    """Returns how a warp should read a source, in up to `rows` loads for each lane and array."""
    sizes = [each.type.element.size for each in arrays_in(source)]
    width = width_for(max(sizes))
    depth = max(1, min(rows, 8 * rows // width, _VECTOR_BYTES * rows // sum(sizes)))
    return Reading(width, depth, vectors_in(source, width))


def _has_vectors(array: ArrayInfo, width: int) -> bool:
    element, size = array.type.element, width * array.type.element.size
    if not (isinstance(element, ScalarType) and element.kind in "iuf" and width > 1 and size >= 4):
        return False
    *outer, inner = array.strides
    return inner == element.size and not any(at % size for at in (array.address, *outer))


def vectors_in(source: Source, width: int) -> tuple[bool, ...]:
    """Says of each part of a source whether each aligned run of `width` elements is one access."""
    return tuple(
        type(each) is ArrayInfo and _has_vectors(each, width) for each in _parts_of(source)
    )

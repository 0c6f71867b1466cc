"""Makes a *plan*: the table by which the native launcher checks and packs a kernel's arguments."""

import functools
import struct
from array import array
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, NamedTuple

from ...core.abi.assumptions import GEOMETRY
from ...core.abi.layout import STATUS_SLOTS, slot_codes
from ...core.host import steps
from ...core.host.guards import as_declared_number, is_unsupported, number_slots
from ...core.host.reads import MISSING, Expectation, PythonFunction, Read, Step, value_key
from ...core.types.arrays import ArrayInfo, Described, describe
from ...core.types.value_types import ArrayType, ScalarType
from ..current_stream import DeviceStream
from ..device import LoadedKernel
from ..launch.shapes import geometry_for
from .expressions import UnsupportedError, program_for
from .formats import MOST_READS, PARAMETER_WORDS, Fetch, Pack, Table, Test
from .readers import can_read, owner_of
from .sites import GRID_SIZES

_PACKING = {"b": Pack.BOOL, "i": Pack.SIGNED, "u": Pack.UNSIGNED, "f": Pack.FLOAT}
_FETCHING = {Step.ITSELF: Fetch.ITSELF, Step.ITEM: Fetch.ITEM, Step.ATTRIBUTE: Fetch.ATTRIBUTE}


class Plan(NamedTuple):
    """Its first items are those of `formats.Plan`."""

    table: bytearray
    finish: Callable[..., None]
    geometry: Callable[[bytes], bytes]
    objects: list[Any]
    """The objects whose addresses the table holds."""

    key: Hashable
    """Equal for two plans for the same code and the same types of arrays."""

    @property
    def is_valid(self) -> bool:
        return bool(self.table[8 * Table.IS_VALID])

    def retire(self) -> None:
        """Makes the plan decline every launch from now on."""
        self.table[8 * Table.IS_VALID] = 0


def plan_for(
    loaded: LoadedKernel,
    function: PythonFunction,
    arity: int,
    found: Mapping[int, Any],
    known: Iterable[Plan],
    takes_views: bool,
) -> Plan | None:
    """Does the work of `Launcher.plan_for`. `found` has the array that each read has found."""
    if not all(can_read(x) or (takes_views and type(x) is Described) for x in found.values()):
        return None
    arrays = {index: info for index, each in found.items() if (info := describe(each))}
    key = id(loaded), *(id(each.type) for each in arrays.values())
    if same := next((plan for plan in known if plan.key == key and plan.is_valid), None):
        return same
    try:
        return _Builder(loaded, function, arrays).build(arity, key)
    except UnsupportedError:
        return None


class _Builder:
    def __init__(
        self, loaded: LoadedKernel, function: PythonFunction, arrays: Mapping[int, ArrayInfo]
    ) -> None:
        self._loaded, self._function, self._arrays = loaded, function, arrays
        self._words = [0] * len(Table)
        self._objects: list[Any] = []
        self._positions: dict[int, int] = {}
        """Where the value of each read is. A read that a launch skips has no place."""
        self._rows = 0

    def _address(self, value: object) -> int:
        self._objects.append(value)
        return id(value)

    def _append(self, words: list[int]) -> int:
        """Adds words to the table, and returns their offset."""
        self._words += words
        return 8 * (len(self._words) - len(words))

    def build(self, arity: int, key: Hashable) -> Plan:
        loaded, layout = self._loaded, self._loaded.artifact.layout
        reads = [x for x in loaded.artifact.interface.reads if x.step is not Step.ORIGINAL]
        rows = [row for read in reads for row in self._read(read)]
        parameters = self._parameters()
        has_lengths = any(
            r.check is Expectation.DECLARED
            and any(n is not None for n in getattr(r.expected, "shape", ()))
            for r in reads
        )
        if has_lengths or not self._arrays or max(len(rows), len(parameters)) > MOST_READS:
            raise UnsupportedError
        sizes = len(layout.computed) + (layout.rank or 0)
        head: dict[int, int] = {
            Table.ARITY: arity,
            Table.RANK: -1 if layout.rank is None else layout.rank,
            Table.READS: self._append([word for row in rows for word in row]),
            Table.READ_COUNT: len(rows),
            Table.PARAMETERS: self._append([word for row in parameters for word in row]),
            Table.PARAMETER_COUNT: len(parameters),
            Table.OWN_BYTES: layout.size - 8 * sizes,
            Table.SLOT_BYTES: (whole := layout.map_offsets.stop),
            Table.MOST_THREADS: loaded.max_threads,
            Table.TILE_BYTES: layout.tiling.shared_bytes,
        }
        if layout.tiling.tensor_maps:
            offsets = [*layout.offsets, *layout.map_offsets]
            head[Table.ENCODE] = self._address(_encoder(loaded))
            head[Table.OFFSETS] = self._append([len(offsets), *offsets])
        if direct := loaded.direct_launch():
            head |= zip(range(Table.LAUNCH, Table.DEVICE), direct[:6], strict=True)
            objects = map(self._address, direct[6:])
            head |= zip(range(Table.DEVICE, len(Table)), objects, strict=True)
        # A gate may outdate the table at any time from here on, and then clears its first word.
        table = bytearray(array("q", [1]))
        outdate, threads = (
            functools.partial(table.__setitem__, Table.IS_VALID, 0),
            layout.tiling.threads,
        )
        conditions = [loaded.gate.condition(outdate)] if loaded.gate else []
        conditions += [f"{' * '.join(GEOMETRY[3:])} == {threads}"] if threads else []
        if conditions:
            condition = " and ".join(f"({each})" for each in conditions)
            head[Table.CONDITION] = self._append(program_for(layout, condition, layout.computed))
            head[Table.ADMITTED] = self._append([0] * (whole // 8 + 8 + (layout.rank or 0)))
        for at, word in head.items():
            self._words[at] = word
        table += array("q", self._words[1:])
        return Plan(table, _finishing(loaded), _geometries(loaded), self._objects, key)

    def _read(self, read: Read) -> list[list[int]]:
        """Returns the rows for one read. Its value is that of the last."""
        parent = self._positions.get(read.parent, 0) if read.parent is not None else 0
        how, key = self._fetch(read)
        rows = [[how, parent, key, *self._test(read)]]
        self._positions[read.index] = position = self._rows
        if read.check is Expectation.DECLARED and isinstance(read.expected, ScalarType):
            convert = functools.partial(_declared, read.expected)
            self._positions[read.index] += 1
            rows.append([Fetch.CALL, position, self._address(convert), Test.NOTHING, 0])
        self._rows += len(rows)
        return rows

    def _fetch(self, read: Read) -> tuple[int, int]:
        step, key, reads = read.step, read.key, self._loaded.artifact.interface.reads
        if step is Step.KEYWORD:
            raise UnsupportedError
        if step in (Step.ARGUMENT, Step.CELL):
            return Fetch.ARGUMENT if step is Step.ARGUMENT else Fetch.CELL, key
        if step is Step.EXTENT:
            return Fetch.EXTENT, key
        if step in (Step.KERNEL, Step.OBJECT):
            return Fetch.CONSTANT, self._address(key if step is Step.OBJECT else self._function)
        if step is Step.ATTRIBUTE and reads[read.parent or 0].step is Step.KERNEL:
            if key == "__code__":
                return Fetch.CODE, 0
            if key == "__globals__":
                return Fetch.CONSTANT, self._address(self._function.__globals__)
        # Native code declines if a step finds nothing, so Python looks for what should be absent.
        if step in _FETCHING and read.expected is not MISSING:
            return _FETCHING[step], self._address(key)
        if step is Step.LENGTH and reads[read.parent or 0].expected is tuple:
            return Fetch.CALL, self._address(len)
        general: Any = steps.function_for(step)
        call = functools.partial(general, self._function, (), {}, key=key)
        if step is Step.ENTRY:
            return Fetch.ENTRY, self._address((key, MISSING, call))
        return Fetch.CALL, self._address(call)

    def _test(self, read: Read) -> tuple[int, int]:
        expected = read.expected
        match read.check:
            case Expectation.IDENTITY:
                return Test.IDENTITY, self._address(expected)
            case Expectation.TYPE:
                return Test.TYPE, self._address(expected)
            case Expectation.ALIAS:
                return Test.ALIAS, self._positions[expected]
            case Expectation.VALUE:
                test = functools.partial(_has_value, expected)
                return Test.VALUE, self._address((expected, test))
            case Expectation.UNSUPPORTED_ARRAY:
                return Test.VALUE, self._address((object(), is_unsupported))
            case Expectation.REPR:
                return Test.VALUE, self._address((..., lambda value: repr(value) == expected))  # pyright: ignore
            case Expectation.NOTHING | Expectation.ARRAY | Expectation.DECLARED:
                return Test.NOTHING, 0  # an array is checked as it is packed

    def _parameters(self) -> list[list[int]]:
        artifact, slot = self._loaded.artifact, len(STATUS_SLOTS)
        layout, rows = artifact.layout, list[list[int]]()
        for name, type in layout.parameters:
            index, codes = artifact.interface.parameters[name], slot_codes(type)
            where = [self._positions[index], layout.offsets[slot], struct.calcsize(codes)]
            if isinstance(type, ArrayType):
                rows.append([Pack.ARRAY, *where, self._expected(index)])
            elif type.kind == "c" or type.is_narrow_float:
                rows.append([Pack.CALL, *where, self._address(_packer(type))])
            else:
                rows.append([_PACKING[type.kind], *where, 0])
            slot += len(codes)
        # The slots of an array that is only checked go to the scratch space.
        size, passed = layout.map_offsets.stop, artifact.interface.parameters
        scratch = size + -size % 8
        unpassed = self._arrays.keys() - {passed[each.name] for each in layout.parameters}
        rows += [[Pack.ARRAY, self._positions[n], scratch, 8, self._expected(n)] for n in unpassed]
        if scratch >= 8 * PARAMETER_WORDS:
            raise UnsupportedError
        return rows

    def _expected(self, index: int) -> int:
        found = self._arrays[index]
        return self._append([self._address(found.type), self._address(found.device)])


def _has_value(expected: Any, value: Any) -> bool:
    return value_key(value) == value_key(expected)


def _declared(type: ScalarType, value: Any) -> Any:
    if (number := as_declared_number(value, type)) is MISSING:
        raise TypeError
    return number


@functools.cache
def _packer(type: ScalarType) -> Callable[[Any], bytes]:
    pack = struct.Struct(slot_codes(type)).pack
    return eval(f"lambda v0: pack({number_slots(0, type)})", {"pack": pack})


def _encoder(loaded: LoadedKernel) -> Callable[[bytes], bytes]:
    unpack = struct.Struct(loaded.artifact.layout.codes).unpack_from
    return lambda slots: loaded.encode_tensor_maps(unpack(slots)[len(STATUS_SLOTS) :])


def _finishing(loaded: LoadedKernel) -> Callable[..., None]:
    layout = loaded.artifact.layout
    unpack, first = struct.Struct(layout.codes).unpack_from, len(STATUS_SLOTS)

    def finish(stream: DeviceStream | None, sizes: bytes, slots: bytes, *arrays: Any) -> None:
        _, a, b, c, x, y, z, shared_bytes = GRID_SIZES.unpack(sizes)
        if layout.rank is None and (shared_bytes or x * y * z > loaded.max_plain_threads):
            loaded.check((a, b, c, x, y, z), shared_bytes)
        config = (a, b, c, x, y, z), stream, shared_bytes
        loaded.launch(config, unpack(slots)[first:], [*map(owner_of, arrays)])

    return finish


def _geometries(loaded: LoadedKernel) -> Callable[[bytes], bytes]:
    @functools.lru_cache(maxsize=64)
    def geometry(sizes: bytes) -> bytes:
        return GRID_SIZES.pack(-1, *geometry_for(loaded, tuple(array("q", sizes))[1:]), 0)

    return geometry

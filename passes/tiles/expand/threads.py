"""Builds a thread's loops over its elements, and the arithmetic on the bits of their indices."""

import functools
from collections import defaultdict
from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from xdsl.dialects import arith
from xdsl.dialects.builtin import UnitAttr, i32, i64
from xdsl.ir import Block, Operation, SSAValue

from ....core.targets.geometry import Coordinate
from ....core.targets.target import Target
from ....core.types.value_types import ArrayType, ScalarType, Space
from ....dialects.attributes import array_type
from ....dialects.builder import Builder
from ....dialects.ops.arrays import AllocOp, LoadOp, StoreOp, ViewOp
from ....dialects.ops.control import SHORT, ContinueOp, ForOp
from ....dialects.tiles.layouts import Bit, InRegisters, Shape, bits_along, padded
from ....dialects.tiles.ops import MapOp
from ....dialects.tiles.types import tile_type
from ...gradients.exchanges import flat_position
from ...shuffles import shuffled
from ..products import FRAGMENT, LANES

Images = Mapping[Bit, int]
"""A linear map: the number for each bit of an index. A bit that it lacks counts as zero."""

_MOST_UNROLLED = 256
"""A thread has no more registers than this."""


def thread_number(ir: Builder) -> SSAValue:
    return ir.resize(flat_position(ir, Coordinate.THREAD_IDX, Coordinate.BLOCK_DIM)[0], i32)


def may_overwrite(user: Operation, tile: SSAValue) -> bool:
    """Returns whether a tile has registers of its own, which nothing needs after this one use."""
    block = owner if isinstance(owner := tile.owner, Block) else owner.parent
    return isinstance(owner, Block | MapOp) and tile.has_one_use() and user.parent is block


def has_async_readers(target: Target) -> bool:
    """Returns whether the target's tensor cores read shared memory by themselves."""
    return any(each.warps > 1 for each in target.matrix_instructions)


@contextmanager
def counting(ir: Builder, count: SSAValue, *, unrolled: bool = False) -> Generator[SSAValue]:
    """`with counting(ir, n) as i:` inserts a short loop over `range(n)`."""
    with ir.inside(Block(arg_types=[count.type])) as body:
        yield body.args[0]
        ir.add(ContinueOp())
    loop = ir.add(ForOp(ir.constant(0, count.type), count, ir.constant(1, count.type), [], body))
    loop.ascending = loop.no_overflow = loop.attributes[SHORT] = UnitAttr()
    loop.unrolled = UnitAttr() if unrolled else None


def view_at(ir: Builder, array: SSAValue, offset: SSAValue, element: ScalarType) -> SSAValue:
    """Inserts a 0-d view of an aligned number that lies `offset` bytes into an array."""
    whole = array_type(array)
    alignment = whole.alignment if element is whole.element else element.alignment
    type = ArrayType(element, (), None, alignment, whole.readonly, whole.space)
    return ir.value(ViewOp(array, offset, [], type))


def positions_of(bits: Iterable[Bit]) -> dict[Bit, int]:
    """Returns the map from an index to its position, if these bits are the lowest and the only."""
    return {bit: 1 << at for at, bit in enumerate(bits)}


def steps_along(shape: Shape, axis: int) -> dict[Bit, int]:
    return {bit: bit.step for bit in bits_along(shape, axis)}


class Index(NamedTuple):
    """A part of an element's index: a run-time `i32` whose bits stand for `bits`."""

    value: SSAValue
    bits: Sequence[Bit | None]

    def image(self, ir: Builder, images: Images) -> SSAValue:
        """Inserts code for the exclusive or of the images of those bits that are set."""
        masks = defaultdict[int, int](int)
        for at, bit in enumerate(self.bits):
            image = images.get(bit, 0) if bit else 0
            for to in (to for to in range(image.bit_length()) if image >> to & 1):
                masks[to - at] |= 1 << at
        terms: list[SSAValue] = []
        for shift, mask in masks.items():
            term = ir.apply(arith.AndIOp, self.value, ir.constant(mask, i32))
            cls = arith.ShLIOp if shift > 0 else arith.ShRUIOp
            terms.append(ir.apply(cls, term, ir.constant(abs(shift), i32)) if shift else term)
        return _exclusive_or(ir, terms)


def _exclusive_or(ir: Builder, terms: Sequence[SSAValue]) -> SSAValue:
    combine = functools.partial(ir.apply, arith.XOrIOp)
    return functools.reduce(combine, terms) if terms else ir.constant(0, i32)


def image_of(ir: Builder, parts: Iterable[Index], images: Images, constant: int = 0) -> SSAValue:
    """Inserts code for the image of an index that has several parts, and perhaps a constant one."""
    terms = [part.image(ir, images) for part in parts if any(images.get(x) for x in part.bits if x)]
    return _exclusive_or(ir, terms + [ir.constant(constant, i32) for _ in range(bool(constant))])


def offset_of(
    ir: Builder, own: Sequence[Index], unrolled: Sequence[Index], images: Images
) -> SSAValue:
    """As `image_of`, for an `i64` offset in bytes.

    What the `unrolled` parts contribute is added wherever no bit of the `own` parts can interfere,
    so that it can become the constant of an instruction.
    """
    taken = functools.reduce(int.__or__, (images.get(x, 0) for i in own for x in i.bits if x), 0)
    low = image_of(ir, [*own, *unrolled], {bit: image & taken for bit, image in images.items()})
    high = image_of(ir, unrolled, {bit: image & ~taken for bit, image in images.items()})
    return ir.apply(arith.AddiOp, ir.resize(low, i64), ir.resize(high, i64))


def all_images(bits: Sequence[Bit], images: Images) -> list[int]:
    """Returns the image of each combination of some bits, in order."""
    found = [0]
    for bit in bits:
        found += [image ^ images.get(bit, 0) for image in found]
    return found


class Registers(NamedTuple):
    """A thread's elements of a tile: a local array, whose index has these bits of the tile's."""

    array: SSAValue
    bits: tuple[Bit, ...]
    has_words: bool = False
    """Whether narrow elements were put as whole words, which are cheapest to read as words."""

    def places(self, ir: Builder, parts: Iterable[Index], vector: Sequence[Bit]) -> list[SSAValue]:
        positions = positions_of(self.bits)
        first, *others = all_images(vector, positions)
        start = image_of(ir, parts, positions, first)
        return [start, *(ir.apply(arith.XOrIOp, start, ir.constant(x, i32)) for x in others)]

    def get(
        self, ir: Builder, parts: Iterable[Index], vector: Sequence[Bit] = ()
    ) -> list[SSAValue]:
        """Inserts loads of the elements at an index, for each combination of the `vector` bits."""
        return [ir.value(LoadOp(self.array, [at])) for at in self.places(ir, parts, vector)]

    def put(
        self,
        ir: Builder,
        parts: Iterable[Index],
        values: Sequence[SSAValue],
        vector: Sequence[Bit] = (),
    ) -> None:
        for at, value in zip(self.places(ir, parts, vector), values, strict=True):
            ir.add(StoreOp(self.array, [at], value))


class ThreadCode:
    """The state of one kernel's expansion. `ir` inserts in front of the current op."""

    def __init__(self, top: Builder, target: Target, threads: int) -> None:
        self.ir, self._top, self.target, self.threads = top, top, target, threads
        self.number = thread_number(top)
        self.local_bytes = 0

    @functools.cached_property
    def first_in_warp(self) -> SSAValue:
        """The number of a full warp's first thread. A shuffle proves that the lanes agree."""
        everyone = self._top.constant(2**self.target.warp_size - 1)
        return shuffled(self._top, everyone, self.number, self._top.constant(0))

    def thread(self, layout: InRegisters) -> Index:
        return Index(self.number, layout.threads)

    def new_registers(self, element: ScalarType, bits: Iterable[Bit]) -> Registers:
        bits = tuple(bits)
        type = ArrayType.dense(element, (1 << len(bits),), Space.LOCAL)
        self._top.location, self.local_bytes = self.ir.location, self.local_bytes + type.nbytes
        return Registers(self._top.value(AllocOp(type)), bits)

    def registers_for(self, tile: SSAValue) -> Registers:
        """A tile in the layout of the tensor cores gets their order of the registers too."""
        type = tile_type(tile)
        assert isinstance(type.layout, InRegisters)
        own = type.layout.registers(type.shape)
        first = FRAGMENT if type.layout.threads[: len(LANES)] == LANES else ()
        return self.new_registers(
            type.element, dict.fromkeys([*(x for x in first if x in own), *own])
        )

    @contextmanager
    def each(self, bits: Iterable[Bit], *, without: Iterable[Bit] = ()) -> Generator[Index]:
        """`with code.each(bits) as index:` inserts a loop over all combinations of some bits."""
        skipped, ir = set(without), self.ir
        if not (kept := [bit for bit in bits if bit not in skipped]):
            yield Index(ir.constant(0, i32), ())
            return
        count = 1 << len(kept)
        unrolled = bool(self.target.vector_bytes) and count <= _MOST_UNROLLED
        with counting(ir, ir.constant(count, i32), unrolled=unrolled) as number:
            yield Index(number, kept)

    def copy(self, source: Registers, target: Registers) -> Registers:
        with self.each(target.bits) as index:
            target.put(self.ir, [index], source.get(self.ir, [index]))
        return target

    @contextmanager
    def when(self, *conditions: SSAValue | None) -> Generator[None]:
        """As `Builder.when`, for all of the conditions that are not None."""
        if condition := self.all_of(conditions):
            with self.ir.when(condition):
                yield
        else:
            yield

    def all_of(self, conditions: Iterable[SSAValue | None]) -> SSAValue | None:
        given = [*filter(None, conditions)]
        return (
            functools.reduce(functools.partial(self.ir.apply, arith.AndIOp), given)
            if given
            else None
        )

    def is_owner(self, layout: InRegisters) -> SSAValue | None:
        """Inserts the test that no earlier thread has the same elements, unless none can."""
        used = sum(1 << at for at, bit in enumerate(layout.threads) if bit)
        if used == self.threads - 1 and self.threads == padded(self.threads):
            return None
        spare = self.ir.apply(arith.AndIOp, self.number, self.ir.constant(~used, i32))
        return self.ir.compare("eq", spare, 0)

    def is_real(
        self, shape: Shape, parts: Sequence[Index], axes: Iterable[int] | None = None
    ) -> SSAValue | None:
        """Inserts the test that an index is not in a tile's padding, unless it has none."""
        ir, ragged = self.ir, (x for x in axes or range(len(shape)) if shape[x] != padded(shape[x]))
        positions = (
            (image_of(ir, parts, steps_along(shape, axis)), shape[axis]) for axis in ragged
        )
        return self.all_of(ir.compare("ult", *pair) for pair in positions)

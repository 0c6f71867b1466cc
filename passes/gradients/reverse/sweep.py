"""Emits the reverse sweep of code in normal form.

On entering a block it *replays* it: it copies each op that gives the same result when it runs
again, and asks `saving` for the results of the others. It then visits the ops from last to first.
"""

from collections import ChainMap, defaultdict
from collections.abc import Collection, Iterable, MutableMapping, Sequence
from typing import Any, TypeAlias

from xdsl.dialects import arith
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import Rewriter

from ....dialects.attributes import is_inexact
from ....dialects.builder import Builder, constant_value, name_value
from ....dialects.call_graph import ops_in
from ....dialects.effects import effects_of
from ....dialects.module import target_of
from ....dialects.ops.arrays import AccessOp, StoreOp
from ....dialects.ops.collectives import CombiningOp
from ....dialects.ops.control import (
    ContinueOp,
    ExitOp,
    ForOp,
    IfOp,
    UndefinedOp,
    YieldOp,
)
from ....dialects.ops.derivatives import CustomVjpOp
from ....dialects.ops.foreign import AsmOp
from ....dialects.ops.messages import CheckOp
from ....dialects.ops.threads import BarrierOp, GridBarrierOp
from ....dialects.ops.warps import WarpSyncOp
from ....dialects.tiles.ops import MapOp, TileAccessOp, TileOp
from ....dialects.traits import Cooperates, OrdersMemory
from ...analysis.flow import carried_values
from ..convergence import is_for_a_block
from ..exchanges import inline_copy
from ..flows import Activity
from ..liveness import Liveness
from ..memory import Memory, Root, read_arrays, written_arrays
from ..variables import (
    Loop,
    add_result,
    ends_of,
    exit_test,
    ops_of,
    terminator,
    trips,
    with_ancestors,
    zero_of,
)
from .checkpoints import Checkpoints, state_from_the_start
from .numbers import added, added_over, adjoint_type, are_zero, converted, operand_adjoints, zero_if
from .reloading import Reload
from .saving import Saved
from .shadows import Shadows, ValueOf
from .tiles import reverse_access, reverse_map, tile_adjoints
from .undoing import Undoing

Values: TypeAlias = MutableMapping[SSAValue, SSAValue]
"""Maps values of the forward sweep to their copies. One that it lacks can be used as it is."""
Adjoints: TypeAlias = dict[SSAValue, SSAValue]
"""The adjoints that have been gathered so far. One that it lacks is zero."""


def _depends_on_other_threads(op: Operation) -> bool:
    """Returns whether `op` cooperates with other threads. An op on tiles only divides its work."""
    return op.has_trait(Cooperates) and not isinstance(op, TileOp)


def synchronizes(op: Operation) -> bool:
    """Returns whether threads wait for each other at `op`, and then see each other's writes."""
    return _depends_on_other_threads(op) and OrdersMemory in effects_of(op)


class ReverseSweep:
    """`changing` holds the regions of memory that a load cannot simply read again."""

    def __init__(
        self,
        ir: Builder,
        activity: Activity,
        shadows: Shadows,
        saved: Saved,
        changing: set[Root],
        undoing: Undoing,
        reloads: Sequence[Reload] = (),
    ) -> None:
        self._ir, self._activity, self._shadows, self._saved = ir, activity, shadows, saved
        memory, self._old_values = activity.memory, undoing.old_values
        changing = changing - {each.tile for each in reloads}
        self._reloads = defaultdict[Operation, list[Reload]](list)
        for each in reloads:
            self._reloads[each.fill].append(each)
        self._tile_readers = with_ancestors(
            op for each in reloads for op in memory.readers.get(each.tile, ())
        )
        unrepeatable = [
            *map(_maker, undoing.old_values.values()),
            *(
                op
                for op in memory.ops
                if op not in undoing.quiet_loops and _is_fleeting(op, memory, changing)
            ),
        ]
        quiet = set(undoing.quiet_loops.values())
        self._unrepeatable = with_ancestors([*unrepeatable, *quiet])
        """The ops that give other results when their block is replayed."""
        self._sequential = with_ancestors(
            [*unrepeatable, *filter(None, (x.parent_op() for x in quiet))]
        )
        """The loops whose bodies cannot run again, even at the place where they are reversed."""
        self._ordered = with_ancestors(
            op
            for op in memory.ops
            if synchronizes(op) or activity.writes(op) or op in self._old_values
        )
        self._relevant = self._ordered | with_ancestors(filter(activity.gives, memory.ops))
        self._counts = {
            op: _count_iterations(op)
            for op in memory.ops
            if op in self._relevant and isinstance(op, Loop) and exit_test(op)
        }

    def run(
        self, ops: Sequence[Operation], adjoints: Adjoints, tiles: Values | None = None
    ) -> None:
        """Reverses the outermost ops, whose own results are still there to be used.

        `tiles` has the array to fill again in place of each tile of the `reloads`.
        """
        location = self._ir.location
        self._reverse(ops, tiles or {}, adjoints)
        self._ir.location = location

    def _replay(self, block: Block, values: Values) -> None:
        ir, mapper, is_filling = self._ir, values, False
        for op in ops_of(block):
            ir.location = op.location
            # Barriers part the stores to tiles from all reads, both earlier and later.
            if op in (self._tile_readers if is_filling else self._reloads):
                ir.add(BarrierOp())
                is_filling = not is_filling
            if op in self._reloads:
                self._reload(op, values)
            if op in self._unrepeatable:
                values.update((x, self._saved.ask_for(ir, x)) for x in op.results)
            elif op.results and not written_arrays(op):
                copy = ir.add(op.clone(mapper))  # pyright: ignore[reportArgumentType]
                _remove_effects(copy)
        if is_filling:
            ir.add(BarrierOp())

    def _reload(self, fill: Operation, values: Values) -> None:
        """Inserts a copy of `fill` whose only effects are its stores to tiles."""
        stores = {op for each in self._reloads[fill] for op in each.stores}
        mapper: Any = ChainMap({}, values)
        copy = self._ir.add(fill.clone(mapper))
        pairs = zip(fill.walk(), copy.walk(), strict=True)
        _remove_effects(copy, with_ancestors(new for old, new in pairs if old in stores))

    def _give(self, adjoints: Adjoints, value: SSAValue, share: SSAValue) -> None:
        if value in self._activity:
            earlier = adjoints.get(value)
            adjoints[value] = added(self._ir, earlier, share) if earlier else share
            if value.name_hint:
                name_value(adjoints[value], f"d_{value.name_hint}")

    def _take(self, adjoints: Adjoints, value: SSAValue) -> SSAValue:
        return adjoints.pop(value, None) or zero_of(self._ir, adjoint_type(value.type))

    def _reverse(self, ops: Sequence[Operation], values: Values, adjoints: Adjoints) -> None:
        ir = self._ir

        def value_of(value: SSAValue) -> SSAValue:
            return values.get(value, value)

        for op in reversed([op for op in ops if op in self._relevant]):
            if not (op in self._ordered or any(x in adjoints for x in op.results)):
                continue
            ir.location, shares = op.location, list[tuple[SSAValue, SSAValue]]()
            if isinstance(op, IfOp):
                shares += self._if(op, values, adjoints)
            elif isinstance(op, Loop):
                shares += self._loop(op, values, adjoints)
            elif isinstance(op, CustomVjpOp):
                seeds = [self._take(adjoints, x) for x in op.results]
                is_unused = are_zero(ir, seeds)
                seeds = [converted(ir, *pair) for pair in zip(seeds, op.result_types, strict=True)]
                # A second derivative has to see the results, since `computed` counts as constant.
                results = dict(zip(op.computed, map(value_of, op.results), strict=True))
                outer: Any = ChainMap({}, results, values)
                found = inline_copy(ir, op.body.block, seeds, outer)
                wide = (
                    zero_if(ir, is_unused, converted(ir, x, adjoint_type(x.type))) for x in found
                )
                shares += zip(op.inputs, wide, strict=True)
            elif isinstance(op, TileOp):
                shares += self._tile_op(op, values, value_of, adjoints)
            elif synchronizes(op):
                shares += self._synchronize(op, value_of, adjoints)
            elif isinstance(op, AccessOp) and written_arrays(op):
                value = op.operands[-1]
                if old := self._old_values.get(op):
                    ir.add(StoreOp(value_of(op.array), [*map(value_of, op.indices)], value_of(old)))
                if is_inexact(value.type) and (share := self._shadows.reverse_write(op, value_of)):
                    shares.append((value, share))
            elif isinstance(op, AccessOp):
                self._shadows.reverse_load(op, adjoints.pop(op.results[0]), value_of)
            else:
                seed, is_active = adjoints.pop(op.results[0]), self._activity.__contains__
                shares += operand_adjoints(ir, op, seed, value_of, is_active)
            for value, share in shares:
                self._give(adjoints, value, share)

    def _tile_op(
        self, op: TileOp, values: Values, value_of: ValueOf, adjoints: Adjoints
    ) -> Iterable[tuple[SSAValue, SSAValue]]:
        ir, seed = self._ir, adjoints.pop(op.results[0]) if op.results else None

        def reverse_body(body: Block, elements: Sequence[SSAValue], seed: SSAValue) -> Adjoints:
            inner: Values = ChainMap(dict(zip(body.args, elements, strict=True)), values)
            return self._block(body, inner, [(0, seed)])

        if isinstance(op, TileAccessOp):
            return reverse_access(ir, op, seed, self._shadows, value_of)
        assert seed is not None
        if isinstance(op, MapOp):
            return reverse_map(ir, op, seed, value_of, reverse_body)
        return tile_adjoints(ir, op, seed, value_of, self._activity.__contains__)

    def _synchronize(
        self, op: Operation, value_of: ValueOf, adjoints: Adjoints
    ) -> list[tuple[SSAValue, SSAValue]]:
        """Reverses a barrier or a collective. Of those, only a sum can still be active."""
        ir, mask = self._ir, getattr(op, "mask", None)
        if not (isinstance(op, CombiningOp) and self._activity.gives(op)):
            if isinstance(op, GridBarrierOp) or is_for_a_block(op):
                ir.add(GridBarrierOp() if isinstance(op, GridBarrierOp) else BarrierOp())
            else:
                ir.add(WarpSyncOp(value_of(mask) if mask else _every_lane(ir, op)))
            return []
        active = [x.index for x in op.results if x in self._activity]
        seeds = [self._take(adjoints, op.results[at]) for at in active]
        totals = added_over(ir, op.group, seeds, mask and value_of(mask))
        return [(op.values[at], total) for at, total in zip(active, totals, strict=True)]

    def _block(
        self, block: Block, values: Values, seeds: Iterable[tuple[int, SSAValue]]
    ) -> Adjoints:
        """Reverses a block, given adjoints for what it passes on. Returns those of outer values."""
        location, adjoints = self._ir.location, Adjoints()
        self._replay(block, values)
        for at, seed in seeds:
            self._give(adjoints, terminator(block).operands[at], seed)
        self._reverse(ops_of(block), values, adjoints)
        self._ir.location = location
        return {value: x for value, x in adjoints.items() if _home(value) is not block}

    def _if(self, op: IfOp, values: Values, adjoints: Adjoints) -> list[tuple[SSAValue, SSAValue]]:
        ir, blocks, sides = self._ir, (Block(), Block()), list[Adjoints]()
        seeds = [(x.index, adjoints.pop(x)) for x in op.results if x in adjoints]
        for region, block in zip(op.regions, blocks, strict=True):
            with ir.inside(block):
                sides.append(self._block(region.block, ChainMap({}, values), seeds))
        # An adjoint that both sides pass on stays one value, which can show that a loop only sums.
        passed = {value: x for value, x in sides[0].items() if sides[1].get(value) is x}
        outer = [value for value in sides[0] | sides[1] if value not in passed]
        for side, block in zip(sides, blocks, strict=True):
            with ir.inside(block):
                ir.add(YieldOp([self._take(side, value) for value in outer]))
        types = [adjoint_type(value.type) for value in outer]
        made = ir.add(IfOp(values.get(op.condition, op.condition), *blocks, types))
        return [*zip(outer, made.results, strict=True), *passed.items()]

    def _loop(
        self, op: Loop, values: Values, adjoints: Adjoints
    ) -> list[tuple[SSAValue, SSAValue]]:
        ir, carried = self._ir, carried_values(op)
        bounds = [values.get(x, x) for x in op.operands[: 3 * isinstance(op, ForOp)]]
        slots = [
            at
            for at, x in enumerate(carried)
            if x in self._activity or op.results[at] in self._activity
        ]
        initial = [self._take(adjoints, op.results[at]) for at in slots]
        body = Block(arg_types=[ir.constant(0).type, *(x.type for x in initial)])
        inner: Values = ChainMap({}, values)
        is_repeatable = op not in self._sequential
        with ir.inside(body):
            # The index and the state are filled in once it is known what the body needs.
            for x in op.body.block.args:
                is_saved = not is_repeatable and x in carried
                inner[x] = self._saved.ask_for(ir, x) if is_saved else ir.value(UndefinedOp(x.type))
            outer = self._block(op.body.block, inner, zip(slots, body.args[1:], strict=True))
            following = [self._take(outer, carried[at]) for at in slots]
            is_kept = [a is b for a, b in zip(following, body.args[1:], strict=True)]
            for share in outer.values():
                total = body.insert_arg(share.type, len(body.args))
                following.append(added(ir, total, share))
            ir.add(ContinueOp(following))
        initial += [self._take({}, value) for value in outer]
        self._saved.reversed_bodies[op] = body
        needed = _needed_state(op, body, inner) if is_repeatable else []
        if is_repeatable and all(is_kept) and op not in self._ordered:
            bounds = self._count_up(op, bounds, body, values, inner)
            _carry_along(op, body, inner, needed)
            initial += [values.get(op.initial[at], op.initial[at]) for at in needed]
        else:
            bounds = self._count_down(op, bounds, body, values, inner, needed)
        made = ir.add(ForOp(bounds[0], bounds[1], bounds[2], initial, body))
        shares = [initial[at] if kept else made.results[at] for at, kept in enumerate(is_kept)]
        shares += made.results[len(slots) :]
        return list(zip([*(op.initial[at] for at in slots), *outer], shares, strict=False))

    def _count_up(
        self, op: Loop, bounds: list[SSAValue], body: Block, values: Values, inner: Values
    ) -> list[SSAValue]:
        """Makes `body` visit the iterations of `op` in their own order, and returns its bounds.

        That serves a loop which only sums, since then every iteration has the same adjoints.
        """
        index, counted = body.args[0], self._counts.get(op)
        if bounds:
            placeholder = _maker(inner[op.body.block.args[0]])
            index = _index_of(Builder.before(placeholder), bounds, index) if counted else index
            Rewriter.replace_op(placeholder, [], [index])
            inner[op.body.block.args[0]] = index
        if counted:
            return [self._ir.constant(0), values.get(counted, counted), self._ir.constant(1)]
        return bounds

    def _count_down(
        self,
        op: Loop,
        bounds: list[SSAValue],
        body: Block,
        values: Values,
        inner: Values,
        needed: list[int],
    ) -> list[SSAValue]:
        """Makes `body` visit the iterations of `op` from last to first, and returns its bounds."""
        ir, carried, last = self._ir, carried_values(op), self._ir.constant(-1)
        counted = self._counts.get(op)
        count = values.get(counted, counted) if counted else trips(ir, *bounds)
        start = Builder.before(_maker(inner[op.body.block.args[0]]))
        start.location = op.location

        def step(number: SSAValue, state: list[SSAValue]) -> list[SSAValue]:
            copies: Values = ChainMap(
                {x: start.value(UndefinedOp(x.type)) for x in carried}, values
            )
            copies.update(zip((carried[at] for at in needed), state, strict=True))
            copies.update(
                {op.body.block.args[0]: _index_of(start, bounds, number)} if bounds else {}
            )
            self._ir = start
            self._replay(op.body.block, copies)
            self._ir, start.location = ir, op.location
            following = terminator(op.body.block).operands
            return [copies.get(following[at], following[at]) for at in needed]

        known: Values = (
            {op.body.block.args[0]: _index_of(start, bounds, body.args[0])} if bounds else {}
        )
        if needed:
            first = [values.get(op.initial[at], op.initial[at]) for at in needed]
            if any(isinstance(x, TileOp) for x in ops_in(op.body.block)):
                state = state_from_the_start(start, first, body.args[0], step)
            else:
                state = Checkpoints(ir, first, count).state_before(start, body.args[0], step)
            known.update(zip((carried[at] for at in needed), state, strict=True))
        for original, value in known.items():
            Rewriter.replace_op(_maker(inner[original]), [], [value])
        return [ir.apply(arith.AddiOp, count, last), last, last]


def _index_of(ir: Builder, bounds: Sequence[SSAValue], number: SSAValue) -> SSAValue:
    """Inserts code for the index that a range has in the iteration of this number."""
    if constant_value(bounds[2]) != 1:
        number = ir.apply(arith.MuliOp, number, bounds[2])
    return ir.apply(arith.AddiOp, bounds[0], number)


def _carry_along(loop: Loop, body: Block, inner: Values, needed: Sequence[int]) -> None:
    """Makes a reversed `body` that runs forward also carry the `needed` values of `loop`."""
    carried, passed, end = (
        carried_values(loop),
        terminator(loop.body.block).operands,
        terminator(body),
    )
    end.operands = [*end.operands, *(inner.get(passed[at], passed[at]) for at in needed)]
    for at in needed:
        state = body.insert_arg(carried[at].type, len(body.args))
        Rewriter.replace_op(_maker(inner[carried[at]]), [], [state])


def _is_fleeting(op: Operation, memory: Memory, changing: set[Root]) -> bool:
    """Returns whether `op` itself may give other results if it runs again later."""
    if _depends_on_other_threads(op) or (isinstance(op, AsmOp) and not op.pure):
        return True
    is_used = any(result.first_use for result in op.results)
    return is_used and not changing.isdisjoint(memory.regions(read_arrays(op)))


def _maker(value: SSAValue) -> Operation:
    assert isinstance(value.owner, Operation)
    return value.owner


def _home(value: SSAValue) -> Block | None:
    """Returns the block that holds the op which gives `value`, or None for an argument."""
    return value.owner.parent if isinstance(value.owner, Operation) else None


def _every_lane(ir: Builder, op: Operation) -> SSAValue:
    return ir.constant(2 ** target_of(op).warp_size - 1)


def _count_iterations(loop: Loop) -> SSAValue:
    """Makes a loop count the iterations that it starts, and returns that result."""
    test = exit_test(loop)
    assert test is not None
    zero, ir = Builder.before(loop).constant(0), Builder.before(test)
    loop.operands = [*loop.operands, zero]
    count = loop.body.block.insert_arg(zero.type, len(loop.body.block.args))
    return add_result(loop, [ir.apply(arith.AddiOp, count, ir.constant(1))] * len(ends_of(loop)))


def _remove_effects(op: Operation, kept: Collection[Operation] = ()) -> None:
    """Removes the writes, checks and output from a replayed branch or loop, except those `kept`."""
    for region in op.regions if isinstance(op, IfOp | Loop) else ():
        for inner in ops_of(region.block):
            is_effect = written_arrays(inner) or not (inner.results or isinstance(inner, ExitOp))
            if is_effect and inner not in kept:
                Rewriter.erase_op(inner)
            else:
                _remove_effects(inner, kept)


def _needed_state(loop: Loop, reversed_body: Block, copies: Values) -> list[int]:
    """Returns the carried values that the reversed body uses, and those that they come from."""
    ops, carried = ops_in(reversed_body), carried_values(loop)
    used = Liveness(ops)
    effects = (op for op in ops if written_arrays(op) or isinstance(op, CheckOp))
    used.add([*terminator(reversed_body).operands, *effects])
    sources = Liveness(ops_in(loop.body.block))
    needed = [at for at, value in enumerate(carried) if copies[value] in used]
    done = 0
    while done < len(needed):
        sources.add(terminator(loop.body.block).operands[at] for at in needed[done:])
        done, known = len(needed), set(needed)
        needed += [at for at, value in enumerate(carried) if value in sources and at not in known]
    return sorted(needed)

"""Finds the values that threads agree on, and the ops that they reach together."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import TypeAlias

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.traits import IsTerminator

from ...core.targets.geometry import Coordinate
from ...core.types.value_types import Space
from ...dialects import module as header
from ...dialects.attributes import array_type
from ...dialects.call_graph import CallGraph
from ...dialects.effects import is_pure
from ...dialects.ops.arrays import (
    AllocOp,
    AxisOp,
    DynamicSharedOp,
    IndexOp,
    LoadOp,
    StrideOp,
    ViewOp,
)
from ...dialects.ops.collectives import CollectiveReduceOp, ThreadGroup
from ...dialects.ops.control import BlockOp, ContinueOp, ExitOp, ForOp, IfOp, LoopOp, YieldOp
from ...dialects.ops.failure import UnwindOp
from ...dialects.ops.functions import CallOp, FuncOp, ReturnOp
from ...dialects.ops.over import OverIndexOp
from ...dialects.ops.threads import CoordinateOp, CountOp
from ...dialects.ops.vectors import LoadVectorOp
from ...dialects.ops.warps import LaneOp
from ...dialects.tiles.ops import TileOp


class Uniformity(IntEnum):
    """The widest group of threads that is known to agree. A greater member is a wider group."""

    THREAD = 0
    """Any two threads may differ."""
    BLOCK = 1
    """The threads of one block agree."""
    LAUNCH = 2
    """All threads of the launch agree."""


class UniformityAnalysis:
    """The uniformity of each value of a module, and of the control flow that leads to each op.

    It is conservative. Whatever is loaded from memory may differ between threads, and so may the
    results of ops that it does not know. A helper's values and ops get the narrowest answer of all
    its calls, but the results of each call depend only on that call's arguments.

    With `is_race_free`, the threads of a block that load from one place get the same value.

    **It ignores threads that fail.** A thread that raises an exception leaves the launch without
    making any op divergent, since nearly every kernel has a bounds check. Code that relies on
    `is_convergent` still has to be safe when such a thread is missing.

    It describes the module as it was when the analysis was made, and raises `KeyError` for an op
    or a value that has been added since. It takes linear time, except that an early exit costs one
    step for each region that it leaves.
    """

    def __init__(self, graph: ModuleOp | CallGraph, *, is_race_free: bool = False) -> None:
        graph = CallGraph(graph) if isinstance(graph, ModuleOp) else graph
        dependences = _Dependences(graph, is_race_free=is_race_free)
        self._reach, self._levels = dependences.reach, dependences.solve()

    def of(self, value: SSAValue) -> Uniformity:
        """Returns the group in which all threads that compute `value` get the same one.

        In a loop, that compares threads in the same iteration; in a helper, in the same call.
        """
        return self._levels[value]

    def of_control(self, op: Operation) -> Uniformity:
        """Returns the group of which either every thread runs `op`, or none does.

        That holds for each iteration of the loops around `op`, and for each call of its function.
        """
        return self._levels[self._reach[op]]

    def is_convergent(self, op: Operation) -> bool:
        """Returns whether every thread of a block runs `op` whenever one of them does.

        So no branch, loop exit or earlier `return` on the way to it can divide a block.
        """
        return self.of_control(op) >= Uniformity.BLOCK


class _Decision:
    """Stands for the conditions that decide whether a thread gets from one point to another."""


_Node: TypeAlias = SSAValue | _Decision | Uniformity
_Target: TypeAlias = tuple[Operation, bool]
"""The op that an exit goes to, and whether the exit starts that loop's next iteration."""
_Exits: TypeAlias = dict[_Target, _Node]
"""For each target of the exits from some code, what decides whether a thread in it goes there."""

_KNOWN_DIALECTS = frozenset({"kernel", "arith", "math", "complex"})
"""A pure op of another dialect might read the thread's position without saying so."""
_COORDINATES = {
    Coordinate.THREAD_IDX: Uniformity.THREAD,
    Coordinate.GLOBAL_IDX: Uniformity.THREAD,
    Coordinate.BLOCK_IDX: Uniformity.BLOCK,
    Coordinate.BLOCK_DIM: Uniformity.LAUNCH,
    Coordinate.GRID_DIM: Uniformity.LAUNCH,
    Coordinate.GLOBAL_DIM: Uniformity.LAUNCH,
}


def _sources(op: Operation) -> Sequence[_Node]:
    """Returns what the results of `op` depend on, unless it is control flow or a call."""
    match op:
        case CoordinateOp():
            return [_COORDINATES[op.coordinate]]
        case LaneOp() | OverIndexOp():
            return [Uniformity.THREAD]
        case CountOp() | DynamicSharedOp() | CollectiveReduceOp(group=ThreadGroup.BLOCK):
            return [Uniformity.BLOCK]
        case TileOp():
            return [Uniformity.BLOCK]
        case AllocOp() if array_type(op.result).space is Space.SHARED:
            return [Uniformity.BLOCK]
        case AxisOp() if isinstance(view := op.array.owner, ViewOp):  # each thread's row, say
            first = len(view.layout) // 2 if isinstance(op, StrideOp) else 0
            return [view.layout[first + op.axis.value.data]]
        case _:
            is_known = op.dialect_name() in _KNOWN_DIALECTS and is_pure(type(op))
            return op.operands if is_known or isinstance(op, IndexOp) else [Uniformity.THREAD]


def _is_a_common_read(op: Operation) -> bool:
    """Returns whether `op` is a plain load of memory that all threads of a block can reach."""
    is_load = isinstance(op, LoadOp | LoadVectorOp)
    return is_load and array_type(op.operands[0]).space is not Space.LOCAL


class _Dependences:
    """A graph in which a node is only as uniform as each of the nodes that it depends on."""

    def __init__(self, graph: CallGraph, *, is_race_free: bool) -> None:
        self._is_race_free = is_race_free
        self.reach: dict[Operation, _Node] = {}
        """What decides whether a thread of the launch runs each op."""
        self._graph = graph
        self._nodes: set[_Node] = set(Uniformity)
        self._users = defaultdict[_Node, list[_Node]](list)
        self._arrivals = defaultdict[_Target, list[Operation]](list)
        self._entered = {function: _Decision() for function in graph.ops}
        self._returned = {f: [_Decision() for _ in f.outputs] for f in graph.ops}
        for function in graph.ops:
            self._function(function)
        if header.rank_of(graph.module) is not None and not header.walk_of(graph.module):
            self._depend([self._entered[graph.entry]], [Uniformity.THREAD])  # some have no index

    def solve(self) -> dict[_Node, Uniformity]:
        """Returns the uniformity of every node.

        Results first flow from each helper to its calls, as if all its arguments were uniform.
        Arguments then flow into helpers but not back out, so that one call cannot affect another.
        """
        levels = dict.fromkeys(self._nodes, Uniformity.LAUNCH) | {x: x for x in Uniformity}
        calls = [(call, f) for f, callers in self._graph.callers.items() for _, call in callers]
        for call, callee in calls:
            self._pass_on(self._returned[callee], call.results)
        self._propagate(levels)
        for results in self._returned.values():
            for result in results:
                self._users.pop(result, None)
        for call, callee in calls:
            self._pass_on(call.arguments, callee.body.block.args)
            self._depend([self._entered[callee]], [self.reach[call]])
        self._propagate(levels)
        return levels

    def _propagate(self, levels: dict[_Node, Uniformity]) -> None:
        for level in (Uniformity.THREAD, Uniformity.BLOCK):
            pending = [node for node, found in levels.items() if found is level]
            while pending:
                for user in self._users.get(pending.pop(), ()):
                    if levels[user] > level:
                        levels[user] = level
                        pending.append(user)

    def _depend(self, users: Sequence[_Node], sources: Sequence[_Node]) -> None:
        self._nodes.update(users)
        if len(users) > 1 and len(sources) > 1:
            sources = [self._all_of(sources)]
        for source in sources:
            self._users[source] += users

    def _all_of(self, sources: Sequence[_Node]) -> _Node:
        self._depend([node := _Decision()], sources)
        return node

    def _pass_on(self, values: Iterable[_Node], receivers: Iterable[_Node]) -> None:
        for value, receiver in zip(values, receivers, strict=True):
            self._depend([receiver], [value])

    def _receive(self, receivers: Sequence[_Node], target: _Target, choice: _Node | None) -> None:
        """Makes `receivers` depend on the values of the exits to `target`, and on `choice`."""
        self._depend(receivers, [] if choice is None else [choice])
        for op in self._arrivals[target]:
            self._pass_on(op.operands, receivers)

    def _function(self, function: FuncOp) -> None:
        entered, end = self._entered[function], (function, False)
        self._depend([entered, *function.body.block.args], [])
        exits = self._block(function.body.block, function, entered)
        self._receive(self._returned[function], end, exits.get(end))

    def _block(self, block: Block, function: FuncOp, reach: _Node) -> _Exits:
        """Adds the ops of `block`, and returns its exits other than `kernel.yield`."""
        exits = defaultdict[_Target, list[_Node]](list)
        stays: _Node = Uniformity.LAUNCH  # decides whether a thread has left the block by now
        for op in block.ops:
            self.reach[op] = reach
            if op.regions:
                inner = self._regions(op, function, reach)
                for target, decision in inner.items():
                    exits[target] += stays, decision
                if inner:
                    stays = self._all_of([stays, *inner.values()])
                    reach = self._all_of([reach, stays])
                if any(isinstance(each, UnwindOp) for each in self._arrivals[op, False]):
                    stays = reach = Uniformity.THREAD  # a handler, which only failing threads run
            elif op.next_op is None and op.has_trait(IsTerminator):
                receiver = op.target() if isinstance(op, ExitOp) else None
                if receiver := function if isinstance(op, ReturnOp) else receiver:
                    target = receiver, isinstance(op, ContinueOp)
                    self._arrivals[target].append(op)
                    if not isinstance(op, YieldOp | UnwindOp):
                        exits[target].append(stays)
            else:
                is_read = self._is_race_free and _is_a_common_read(op)
                sources = op.operands if isinstance(op, CallOp) or is_read else _sources(op)
                self._depend(op.results, [*sources, Uniformity.BLOCK] if is_read else sources)
        return {target: self._all_of(decisions) for target, decisions in exits.items()}

    def _regions(self, op: Operation, function: FuncOp, reach: _Node) -> _Exits:
        """Adds an op that has regions, and returns the exits that go beyond it."""
        end = op, False
        if isinstance(op, ForOp | LoopOp):
            return self._loop(op, function, reach)
        if isinstance(op, BlockOp):
            exits = self._block(op.body.block, function, reach)
            is_handler = any(isinstance(each, UnwindOp) for each in self._arrivals[end])
            choice = exits.pop(end, None)
            self._receive(op.results, end, Uniformity.THREAD if is_handler else choice)
            return exits
        condition = op.condition if isinstance(op, IfOp) else Uniformity.THREAD
        inside, found = self._all_of([reach, condition]), defaultdict[_Target, list[_Node]](list)
        for block in (block for region in op.regions for block in region.blocks):
            self._depend(block.args, [Uniformity.THREAD])
            for target, decision in self._block(block, function, inside).items():
                found[target].append(decision)
        if isinstance(op, IfOp):
            self._receive(op.results, end, condition if len(self._arrivals[end]) > 1 else None)
        else:
            self._depend(op.results, _sources(op))
        return {target: self._all_of([condition, *each]) for target, each in found.items()}

    def _loop(self, loop: ForOp | LoopOp, function: FuncOp, reach: _Node) -> _Exits:
        end, again = (loop, False), (loop, True)
        arguments = loop.body.block.args
        carried = arguments[len(arguments) - len(loop.initial) :]
        # `repeats` decides how many iterations a thread starts.
        repeats = self._all_of(loop.operands[:3] if isinstance(loop, ForOp) else [])
        exits = self._block(loop.body.block, function, self._all_of([reach, repeats]))
        # Threads that take different `continue`s start the next iteration together.
        choice = exits.pop(again, None)
        self._receive(carried, again, choice if len(self._arrivals[again]) > 1 else None)
        self._pass_on(loop.initial, carried)
        self._depend([repeats], list(exits.values()))
        self._receive(loop.results, end, repeats)
        if isinstance(loop, ForOp):
            self._depend(arguments[:1], [loop.start, loop.step])
            self._pass_on(carried, loop.results)
        return {target: repeats for target in exits if target != end}

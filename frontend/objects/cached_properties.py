"""`functools.cached_property`, which a kernel computes again at each read.

That gives Python's answer only if nothing that the property reads or gives ever changes, so a
kernel that could tell the difference is refused.
"""

from collections.abc import Hashable, Iterable

from xdsl.ir import Operation, SSAValue

from ...core.types.value_types import Space
from ...dialects.attributes import KernelArrayType, array_type
from ...dialects.call_graph import ops_in
from ...dialects.ops.arrays import AllocOp
from ...dialects.ops.functions import ArgumentOp, CallOp, FuncOp
from ...dialects.traits import ArrayEffect, Reads, Writes
from ..program import Program
from ..tracer import Tracer
from ..values import ArrayValue, Cell, Value, leaves, mutables
from .changes import CACHED_HELP


def note_cached_read(t: Tracer, instance: Value, result: Value, call: Operation | None) -> None:
    """Records that `call` computed `result`, the value of a cached property of `instance`."""
    objects = [*mutables(instance), *mutables(result)]
    is_local = (x.type.space is Space.LOCAL for x in leaves(result) if isinstance(x, ArrayValue))
    if any(is_local) or any(isinstance(x, Cell) for each in objects for x in each.items):
        t.fail("E0207", "a kernel cannot keep the value of this `cached_property`", CACHED_HELP)
    t.program.cached += [each.origin for each in objects if each.origin]
    if isinstance(call, CallOp):
        message = "this `cached_property` reads an array that the kernel also writes"
        t.program.cached_calls[call] = t.diagnostic("E0207", message, CACHED_HELP)


def verify_cached_reads(program: Program, entry: FuncOp) -> None:
    """Records an error for each cached property that reads an array which the kernel writes."""
    if not program.cached_calls:
        return
    functions = {each.name: each.op for each in program.specialisations.values() if each.op}

    def accessed(effect: type[ArrayEffect], ops: list[Operation]) -> set[Hashable]:
        """Returns the arguments and shared arrays that `ops` or their callees access."""
        unvisited = dict(functions)
        for op in ops:
            if isinstance(op, CallOp) and (callee := unvisited.pop(op.callee_name, None)):
                ops += ops_in(callee.body.block)
        return _sources(program, (array for op in ops for array in effect.arrays_of(op)))

    written = accessed(Writes, ops_in(entry.body.block))
    calls = program.cached_calls.items()
    program.errors += [error for call, error in calls if accessed(Reads, [call]) & written]


def _sources(program: Program, arrays: Iterable[SSAValue]) -> set[Hashable]:
    """Returns the names of the arguments, and the shared arrays, that `arrays` may be views of."""
    pending, found = list(dict.fromkeys(arrays)), set[Hashable]()
    seen = set(pending)
    for array in pending:
        op = array.owner
        if isinstance(op, ArgumentOp):
            found.add(op.parameter_name)
        elif isinstance(op, AllocOp) and array_type(array).space is Space.SHARED:
            found.add(op)
        for other in program.flows.get(array, op.operands if isinstance(op, Operation) else ()):
            if isinstance(other.type, KernelArrayType) and other not in seen:
                seen.add(other)
                pending.append(other)
    return found

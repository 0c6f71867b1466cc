"""The device's side of `core.abi.status`: it reads the failure flag, and fills the host's buffers.

The code that records an exception, a call site or some output is a small function, which is defined
once in each module that calls it.
"""

from collections.abc import Callable, Sequence

from xdsl.dialects import llvm
from xdsl.dialects.builtin import i32, i64
from xdsl.ir import Attribute, SSAValue

from ..core.abi import status
from ..core.abi.status import FAILED, FAILED_FIRST
from ..core.targets.geometry import Axis, Coordinate
from ..core.targets.memory_model import Ordering, Scope, Update
from ..core.types.value_types import UINT64, Space
from .backend import Access, Backend, ThreadContext
from .emitter import Emitter

_Body = Callable[[Backend, Emitter, ThreadContext, Sequence[SSAValue]], None]


def _relaxed(address: SSAValue) -> Access:
    return Access(address, UINT64, Space.GLOBAL, Ordering.RELAXED, Scope.DEVICE)


def _flag(e: Emitter, context: ThreadContext) -> Access:
    """Returns the failure flag: the word that holds the launch's token once it has failed."""
    slot = e.binary(llvm.URemOp, context.token, status.FLAG_COUNT)
    return _relaxed(e.word(context.status, e.plus(slot, status.FLAGS)))


def launch_failed(backend: Backend, e: Emitter, context: ThreadContext) -> SSAValue:
    """Returns whether the launch has failed, by a relaxed atomic load."""
    return e.compare("eq", backend.atomic_load(e, _flag(e, context)), context.token)


def launch_failed_volatile(e: Emitter, context: ThreadContext) -> SSAValue:
    """Like `launch_failed`, but LLVM may still move other accesses across the read."""
    return e.compare("eq", e.load_volatile(_flag(e, context).address), context.token)


def _call(
    backend: Backend,
    e: Emitter,
    context: ThreadContext,
    body: _Body,
    result: Attribute | None,
    *arguments: SSAValue,
) -> SSAValue:
    """Calls the function that `body` builds, and defines it first if this is the first call."""
    name = f"fencepost.{body.__name__.strip('_')}.{len(arguments)}"
    if name not in backend.symbols:
        types = [*backend.context_types(), *(argument.type for argument in arguments)]
        inner = Emitter(name, types, result)
        body(backend, inner, *backend.context(inner))
        backend.define(inner, *backend.REPORTING_ATTRIBUTES)
    return e.call(name, result, *context.values, *arguments)


def _pointer_at(backend: Backend, e: Emitter, context: ThreadContext, index: int) -> SSAValue:
    return e.load(e.word(context.status, index), backend.pointer(Space.GLOBAL))


def _raise(
    backend: Backend, e: Emitter, context: ThreadContext, arguments: Sequence[SSAValue]
) -> None:
    """Sets the failure flag, fills the record unless it is claimed, and returns a status."""
    site, *values = arguments
    # Reading first keeps a million failing threads from queueing to write one word.
    with e.when(launch_failed(backend, e, context)):
        e.ret(e.constant(FAILED, i32))
    backend.atomic_store(e, _flag(e, context), context.token)
    claim = _relaxed(e.word(context.status, status.CLAIM))
    with e.when(e.compare("ne", backend.atomic_rmw(e, claim, Update.EXCHANGE, context.token), 0)):
        e.ret(e.constant(FAILED, i32))
    record = _pointer_at(backend, e, context, status.RECORD_ADDRESS)
    fields = {status.RECORD_SITE: e.resize(site, i64), status.RECORD_TOKEN: context.token}
    places = (
        (Coordinate.THREAD_IDX, status.RECORD_THREAD),
        (Coordinate.BLOCK_IDX, status.RECORD_BLOCK),
    )
    for name, start in places:
        fields |= {start + a.position: backend.coordinate(e, context, name, a) for a in Axis}
    fields |= dict(enumerate(values, status.RECORD_VALUES))
    for index, value in fields.items():
        e.store(e.word(record, index), value)
    e.ret(e.constant(FAILED_FIRST, i32))


def _unwind(
    backend: Backend, e: Emitter, context: ThreadContext, arguments: Sequence[SSAValue]
) -> None:
    """Adds a call site to the record, if this thread owns it."""
    code, site = arguments
    with e.when(e.compare("eq", code, FAILED_FIRST)):
        record = _pointer_at(backend, e, context, status.RECORD_ADDRESS)
        counter = e.word(record, status.RECORD_CALL_COUNT)
        count, half = e.load(counter), status.CALLS_KEPT // 2
        ring = e.plus(e.binary(llvm.URemOp, count, half), half)
        slot = e.select(e.compare("ult", count, half), count, ring)
        e.store(e.word(record, e.plus(slot, status.RECORD_CALLS)), e.resize(site, i64))
        e.store(counter, e.plus(count, 1))
    e.ret()


def _print(
    backend: Backend, e: Emitter, context: ThreadContext, arguments: Sequence[SSAValue]
) -> None:
    """Appends an entry to the output buffer, if it fits."""
    words = [context.token, e.resize(arguments[0], i64), *arguments[1:]]
    cursor = _relaxed(e.word(context.status, status.OUTPUT_CURSOR))
    start = backend.atomic_rmw(e, cursor, Update.ADD, e.constant(len(words)))
    with e.when(e.compare("ule", start, status.OUTPUT_WORDS - len(words))):
        entry = e.word(_pointer_at(backend, e, context, status.OUTPUT_ADDRESS), start)
        for index, word in enumerate(words):
            e.store(e.word(entry, index), word)
    e.ret()


def record_exception(
    backend: Backend, e: Emitter, context: ThreadContext, site: SSAValue, words: Sequence[SSAValue]
) -> SSAValue:
    """Emits `kernel.record.exception`, and returns the status."""
    return _call(backend, e, context, _raise, i32, site, *words)


def record_call(
    backend: Backend, e: Emitter, context: ThreadContext, site: SSAValue, code: SSAValue
) -> None:
    """Emits `kernel.record.call`."""
    _call(backend, e, context, _unwind, None, code, site)


def record_output(
    backend: Backend, e: Emitter, context: ThreadContext, site: int, words: Sequence[SSAValue]
) -> None:
    """Emits `kernel.print`."""
    _call(backend, e, context, _print, None, e.constant(site, i32), *words)

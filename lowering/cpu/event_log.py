"""Emits a traced thread's events and requests, as `core.abi.tracing` describes them."""

from collections.abc import Sequence

from xdsl.dialects import llvm
from xdsl.dialects.builtin import i64
from xdsl.ir import SSAValue

from ...core.abi import cpu_launch, tracing
from ...core.abi.tracing import Traced
from ..backend import Backend
from ..emitter import POINTER, Emitter


def report(
    backend: Backend,
    e: Emitter,
    event: Traced,
    log: SSAValue,
    who: SSAValue,
    words: Sequence[SSAValue],
) -> None:
    """Logs an event, or makes a request. Each sort has one function, to keep the kernel short."""
    if event.kind in tracing.REQUESTS:
        name, body = f"fencepost.request.{event.size}", _request
    elif event.kind in tracing.ATOMICS:
        name, body = f"fencepost.log_atomic.{event.size}", _log_atomic
    else:
        name, body = "fencepost.log", _log
    if name not in backend.symbols:
        function = Emitter(name, [POINTER, *[i64] * tracing.EVENT_WORDS], None)
        body(backend, function, function.arguments[1:], event.size)
        function.ret()
        backend.define(function, "noinline")
    e.call(name, None, log, who, *words)


def _word(e: Emitter, index: SSAValue | int) -> SSAValue:
    """Returns the address of a word of the log, which is the function's first argument."""
    return e.word(e.arguments[0], index)


def _copy(backend: Backend, e: Emitter, target: SSAValue, source: SSAValue, size: int) -> None:
    backend.external(e, "memcpy", POINTER, target, source, e.constant(size))


def _log(backend: Backend, e: Emitter, words: Sequence[SSAValue], _size: int) -> None:
    """Appends an event, and flushes a full log."""
    count = e.load(_word(e, tracing.LOGGED))
    event = _word(e, e.plus(e.times(count, tracing.EVENT_WORDS), tracing.EVENTS))
    for at, word in enumerate(words):
        e.store(e.word(event, at), word)
    e.store(_word(e, tracing.LOGGED), e.plus(count, 1))
    with e.when(e.compare("eq", count, tracing.LOG_EVENTS - 1)):
        backend.external(e, tracing.FLUSH, None, e.arguments[0])


def _request(backend: Backend, e: Emitter, words: Sequence[SSAValue], size: int) -> None:
    """Asks which write the next access comes after, and puts that write's value in memory."""
    memory, zero = e.make(llvm.IntToPtrOp, POINTER, words[1]), e.constant(0)
    for at, word in enumerate([e.constant(1), *words], tracing.IS_ASKING):
        e.store(_word(e, at), word)
    for at in (tracing.NEWEST, tracing.NEWEST + 1):
        e.store(_word(e, at), zero)
    _copy(backend, e, _word(e, tracing.NEWEST), memory, size)
    parameters, launch = (
        e.load(_word(e, at), POINTER)
        for at in (tracing.ANALYSIS_PARAMETERS, tracing.ANALYSIS_LAUNCH)
    )
    e.store(e.word(launch, cpu_launch.NEXT_BLOCK), zero)
    backend.external(e, tracing.ANALYSE, None, parameters, launch, e.null())
    with e.when(e.compare("ne", e.load(_word(e, tracing.IS_ASKING)), 0)):
        backend.external(e, tracing.FLUSH, None, e.arguments[0])  # the analysis needs the host
    with e.when(e.compare("ne", e.load(_word(e, tracing.DEPTH)), 0)):
        _copy(backend, e, memory, _word(e, tracing.CHOSEN), size)


def _log_atomic(backend: Backend, e: Emitter, words: Sequence[SSAValue], size: int) -> None:
    """Gives memory its newest value back, if the request replaced that, and logs the access."""
    who, address, offset = words
    memory, depth = e.make(llvm.IntToPtrOp, POINTER, address), e.load(_word(e, tracing.DEPTH))
    with e.when(e.compare("ne", depth, 0)):
        for at in (tracing.DEPTH, tracing.WRITTEN, tracing.WRITTEN + 1):
            e.store(_word(e, at), e.constant(0))
        _copy(backend, e, _word(e, tracing.WRITTEN), memory, size)
        _copy(backend, e, memory, _word(e, tracing.NEWEST), size)
    _log(backend, e, [who, address, e.plus(offset, e.binary(llvm.ShlOp, depth, 32))], size)

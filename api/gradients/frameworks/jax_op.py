"""`fp.jax_op`, which makes custom calls of XLA from a function and its gradient."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fencepost.core.forking import lazy_import
from fencepost.core.types.arrays import CPU
from fencepost.core.types.value_types import dense_strides
from fencepost.gradients.frameworks import xla
from fencepost.gradients.frameworks.digests import DIGEST_SHAPE
from fencepost.gradients.frameworks.functions import ArrayFunction, Result
from fencepost.runtime.arrays.array import Array
from fencepost.runtime.current_stream import using_stream
from fencepost.runtime.device import Memory
from fencepost.runtime.devices import get_device
from fencepost.runtime.interop.borrowed import BorrowedMemory
from fencepost.runtime.interop.foreign_streams import transient_stream

_TARGET = "fencepost"

_Layout = tuple[tuple[int, ...], np.dtype[Any]]


def jax_op(
    f: Callable[..., Any] | None = None, result: Result | Sequence[Result] | None = None
) -> Callable[..., Any]:
    """Makes a function for `jax.jit` and `jax.grad` of a function that launches kernels.

    `f` and `result` are as for `fp.torch_op`. A number is static, so it must not be traced.
    """
    if f is None:
        return functools.partial(jax_op, result=result)
    jax, function = _jax(), ArrayFunction(f, result)
    static = tuple(at for at in range(len(function.kinds)) if at not in function.arrays)

    @functools.cache
    def number_of(numbers: tuple[Any, ...], layouts: tuple[_Layout, ...], wanted: Any) -> int:
        def work(arrays: list[Array]) -> None:
            given, rest = iter(arrays), iter(numbers)
            arguments = [next(rest)[1] if kind else next(given) for kind in function.kinds.values()]
            if wanted is None:
                results = [next(given) for _ in function.results]
                return function.forward(arguments, results, next(given, None))
            digest, seeds = next(given), [next(given) for _ in function.results]
            return function.backward(
                arguments, digest, seeds, dict(zip(wanted, given, strict=True))
            )

        xla.calls.append(call := functools.partial(_run, work, layouts))
        return xla.calls.index(call)

    def custom_call(
        arguments: Sequence[Any], more: Sequence[Any], made: Sequence[Any], wanted: Any
    ) -> Any:
        operands = [*(arguments[at] for at in function.arrays), *more]
        layouts = tuple((tuple(x.shape), np.dtype(x.dtype)) for x in (*operands, *made))
        numbers = tuple((repr(arguments[at]), arguments[at]) for at in static)
        call = jax.ffi.ffi_call(_TARGET, made, vmap_method="sequential")
        return call(*operands, call=np.int64(number_of(numbers, layouts, wanted)))

    def described(arguments: Sequence[Any]) -> list[Any]:
        return [jax.ShapeDtypeStruct(*each) for each in function.described(arguments)]

    def packed(results: Sequence[Any]) -> Any:
        return tuple(results) if function.gives_tuple else results[0]

    def compute(*arguments: Any) -> Any:
        return packed(custom_call(arguments, [], described(arguments), None))

    def remember(*given: Any) -> tuple[Any, Any]:
        arguments = [x if at in static else x.value for at, x in enumerate(given)]
        # The keys of a dict are not traced, so they can say which adjoints are wanted.
        wanted = {at: None for at in function.arrays if given[at].perturbed}
        made = [*described(arguments), jax.ShapeDtypeStruct(DIGEST_SHAPE, np.int32)]
        *results, digest = custom_call(arguments, [], made, None)
        return packed(results), ([arguments[at] for at in function.arrays], wanted, digest)

    def differentiate(*given: Any) -> tuple[Any, ...]:
        *numbers, (arrays, wanted, digest), cotangents = given
        pairs = *zip(static, numbers, strict=True), *zip(function.arrays, arrays, strict=True)
        arguments = [value for _, value in sorted(pairs, key=lambda pair: pair[0])]
        results = zip(
            cotangents if function.gives_tuple else [cotangents], described(arguments), strict=True
        )
        # JAX's cotangent of a complex number is the conjugate of our adjoint.
        seeds = [
            jax.numpy.zeros(like.shape, like.dtype)
            if isinstance(x, jax.custom_derivatives.SymbolicZero) or x.dtype != like.dtype
            else x.conj()
            for x, like in results
        ]
        made = [jax.ShapeDtypeStruct(arguments[at].shape, arguments[at].dtype) for at in wanted]
        adjoints = custom_call(arguments, [digest, *seeds], made, tuple(wanted))
        found = dict(zip(wanted, adjoints, strict=True))
        return tuple(found[at].conj() if at in found else None for at in function.arrays)

    op = jax.custom_vjp(compute, nondiff_argnums=static)
    op.defvjp(remember, differentiate, symbolic_zeros=True)

    @functools.wraps(f)
    def call(*given: Any, **keywords: Any) -> Any:
        arguments = function.in_order(given, keywords)
        if any(isinstance(arguments[at], jax.Array) for at in static):
            raise TypeError(
                f"a number of `{function.name}` is static: pass one that is traced as an array"
            )
        return op(*(x if at in static else jax.numpy.asarray(x) for at, x in enumerate(arguments)))

    return call


@functools.cache
def _jax() -> Any:
    """Imports JAX, and registers the handlers."""
    jax = lazy_import("jax")
    for platform, handler in xla.HANDLERS.items():
        jax.ffi.register_ffi_target(_TARGET, jax.ffi.pycapsule(handler), platform=platform)
    return jax


def _run(
    work: Callable[[list[Array]], None],
    layouts: Sequence[_Layout],
    addresses: Sequence[int],
    ordinal: int | None,
    handle: int | None,
) -> None:
    """Calls `work` with XLA's buffers, which are dense and in C order, on XLA's stream."""
    device = get_device(CPU if ordinal is None else f"cuda:{ordinal}")
    stream = None if handle is None else transient_stream(None, lambda: handle)
    find_stream = stream and (lambda: stream)
    arrays = [
        Array(
            device,
            Memory(address, BorrowedMemory(None, dtype, find_stream)),
            shape,
            dense_strides(shape, dtype.itemsize),
            dtype,
        )
        for address, (shape, dtype) in zip(addresses, layouts, strict=True)
    ]
    with using_stream(stream):
        work(arrays)
    if stream is None:
        device.synchronize()  # raises a kernel's exception

"""`fp.torch_op`, which registers two custom operators with PyTorch: a function and its gradient."""

import functools
import itertools
import re
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, cast

import numpy as np

from fencepost.core.forking import lazy_import
from fencepost.gradients.frameworks.digests import DIGEST_SHAPE
from fencepost.gradients.frameworks.functions import ArrayFunction, Recording, Result
from fencepost.runtime.arrays.array import Array, borrow
from fencepost.runtime.current_stream import using_stream
from fencepost.runtime.interop.borrowed import BorrowedMemory, is_exact_tensor
from fencepost.runtime.interop.foreign_streams import torch_stream_getters

_numbers = itertools.count()
_SCHEMA_TYPES = {None: "Tensor", "int": "SymInt", "float": "float", "bool": "bool"}


def torch_op(
    f: Callable[..., Any] | None = None, result: Result | Sequence[Result] | None = None
) -> Any:
    """Makes a differentiable PyTorch operator of a function that launches kernels.

    `f` gets its tensors as read-only `fp.Array`s, and returns new arrays. A parameter annotated
    `int`, `float` or `bool` takes a number. `result(*args)` gives the result's shape and dtype, by
    default those of the first tensor. A tuple of such functions stands for a tuple of results.
    With no `f`, it returns a decorator.
    """
    if f is None:
        return functools.partial(torch_op, result=result)
    torch, function = lazy_import("torch"), ArrayFunction(f, result)
    name = f"fencepost::op{next(_numbers)}_{re.sub(r'[^A-Za-z0-9_]', '', function.name)}"
    types = [_SCHEMA_TYPES[kind] for kind in function.kinds.values()]
    parameters = ", ".join(f"{type} a{at}" for at, type in enumerate(types))

    def new_results(*arguments: Any) -> tuple[Any, ...]:
        first = arguments[function.arrays[0]]
        return tuple(
            first.new_empty(shape, dtype=_torch_dtype(torch, dtype))
            for shape, dtype in function.described(arguments)
        )

    def new_outputs(*given: Any) -> tuple[Any, ...]:
        """The operator takes `makes_digest` last, and gives a digest after the results."""
        digest = given[function.arrays[0]].new_zeros(DIGEST_SHAPE, dtype=torch.int32)
        return *new_results(*given[: len(types)]), digest

    def new_adjoints(digest: Any, seeds: list[Any], wanted: list[int], *arguments: Any) -> Any:
        return [arguments[at].new_empty(arguments[at].shape) for at in wanted]

    def forward(*given: Any) -> Any:
        if torch.autograd.forward_ad._current_level >= 0:  # PyTorch would give tangents of zero
            raise NotImplementedError(f"the op `{function.name}` has no forward-mode derivative")
        arguments, makes_digest = given[: len(types)], all(given[len(types) :])
        outputs = new_outputs(*arguments)
        with _on_stream_of(outputs[0]):
            *results, digest = _arrays(outputs)
            function.forward(_arrays(arguments), results, digest if makes_digest else None)
        return outputs

    def backward(digest: Any, seeds: list[Any], wanted: list[int], *arguments: Any) -> list[Any]:
        adjoints = new_adjoints(digest, seeds, wanted, *arguments)
        with _on_stream_of(digest):
            targets = dict(zip(wanted, _arrays(adjoints), strict=True))
            function.backward(_arrays(arguments), _arrays([digest])[0], _arrays(seeds), targets)
        return adjoints

    define, returned = torch.library.custom_op, "Tensor, " * len(function.results)
    schema = f"({parameters}, bool makes_digest=True) -> ({returned}Tensor)"
    op = define(name, forward, mutates_args=(), schema=schema)
    schema = f"(Tensor digest, Tensor[] seeds, int[] wanted, {parameters}) -> Tensor[]"
    vjp = define(f"{name}_vjp", backward, mutates_args=(), schema=schema)
    op.register_fake(new_outputs)
    vjp.register_fake(new_adjoints)

    def remember(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        ctx.save_for_backward(output[-1], *(inputs[at] for at in function.arrays))
        ctx.numbers = [None if at in function.arrays else inputs[at] for at in range(len(types))]

    def differentiate(ctx: Any, *seeds: Any) -> tuple[Any, ...]:
        digest, *tensors = ctx.saved_tensors
        saved = dict(zip(function.arrays, tensors, strict=True))
        arguments = [saved.get(at, x) for at, x in enumerate(ctx.numbers)]
        wanted = [at for at in function.arrays if ctx.needs_input_grad[at]]
        found = dict(zip(wanted, vjp(digest, list(seeds[:-1]), wanted, *arguments), strict=True))
        return tuple(found.get(at) for at in range(len(ctx.needs_input_grad)))

    op.register_autograd(differentiate, setup_context=remember)
    eager, registered = _eager_function(torch, function, new_results), type(op).__call__

    def call(self: Any, *given: Any, **keywords: Any) -> Any:
        arguments = function.in_order(given, keywords)
        makes_digest = torch.is_grad_enabled() and any(
            [getattr(arguments[at], "requires_grad", False) for at in function.arrays]  # noqa: C419
        )
        if is_eager := not torch.compiler.is_compiling():
            _check_kinds(torch, function, arguments)
            # The tensors that a compiler traces have no memory.
            is_eager = all(is_exact_tensor(arguments[at]) for at in function.arrays)
        if is_eager and makes_digest:
            results = eager.apply(*arguments)
        else:
            results = registered(self, *arguments, makes_digest)[:-1]
        return tuple(results) if function.gives_tuple else results[0]

    def reduce(self: Any) -> Any:
        """Pickles the op by its name if it was a decorator, which hides the function's."""
        is_named = getattr(sys.modules.get(f.__module__), function.name, None) is self
        return function.name if is_named else (torch_op, (f, result))

    methods = {"__call__": call, "__reduce__": reduce, "__deepcopy__": _itself}
    op.__class__ = type("TorchOp", (op.__class__,), {"__module__": f.__module__, **methods})
    return op


def _itself(op: Any, memo: object) -> Any:
    return op


def _torch_dtype(torch: Any, dtype: Any) -> Any:
    return dtype if isinstance(dtype, torch.dtype) else getattr(torch, np.dtype(dtype).name)


def _check_kinds(torch: Any, function: ArrayFunction, given: Sequence[Any]) -> None:
    for (name, kind), value in zip(function.kinds.items(), given, strict=True):
        if kind and torch.is_tensor(value):
            raise TypeError(f"`{name}` of `{function.name}` is annotated `{kind}`, and is a tensor")
        if not (kind or torch.is_tensor(value)):
            raise TypeError(
                f"`{name}` of `{function.name}` takes a tensor, not a `{type(value).__name__}`\n"
                "help: for a number, annotate the parameter with `int`, `float` or `bool`"
            )


def _eager_function(torch: Any, function: ArrayFunction, new_results: Callable[..., Any]) -> Any:
    """Returns the `autograd.Function` that keeps its tape, which a registered operator cannot."""

    def forward(ctx: Any, *arguments: Any) -> Any:
        results = new_results(*arguments)
        ctx.wanted = [at for at in function.arrays if ctx.needs_input_grad[at]]
        ctx.save_for_backward(*(arguments[at] for at in function.arrays))
        with _on_stream_of(results[0]):
            recording = function.record(_arrays(arguments), targets := _arrays(results), ctx.wanted)
            for target, array in zip(targets, recording.results, strict=True):
                target[...] = array
        if _captures_a_variable(recording):
            raise TypeError(f"`{function.name}` uses a tensor that needs a gradient: pass it in")
        ctx.recording = recording
        return results

    def adjoints_for(ctx: Any, seeds: Sequence[Any], tensors: Sequence[Any]) -> tuple[Any, ...]:
        saved = dict(zip(function.arrays, tensors, strict=True))
        adjoints = [saved[at].new_empty(saved[at].shape) for at in ctx.wanted]
        with _on_stream_of(seeds[0]):
            ctx.recording.backward(_arrays(seeds), _arrays(adjoints))
        return tuple(adjoints)

    def refuse(*_: Any) -> None:
        raise NotImplementedError(f"the op `{function.name}` has no second derivative")

    def run(_: Any, compute: Callable[[], Any], *dependencies: Any) -> Any:
        return compute()

    gradient = _autograd_function(torch, f"{function.name}_gradient", run, refuse)

    def backward(ctx: Any, *seeds: Any) -> tuple[Any, ...]:
        tensors = ctx.saved_tensors
        compute = functools.partial(adjoints_for, ctx, seeds, tensors)
        # Under `create_graph`, every path from an adjoint to what it depends on has to raise.
        # PyTorch's `once_differentiable` leaves out the arguments, so their terms would be lost.
        found = gradient.apply(compute, *seeds, *tensors) if torch.is_grad_enabled() else compute()
        adjoints = dict(zip(ctx.wanted, found, strict=True))
        return tuple(adjoints.get(at) for at in range(len(function.kinds)))

    return _autograd_function(torch, function.name, forward, backward)


def _autograd_function(torch: Any, name: str, forward: Any, backward: Any) -> Any:
    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type(name, (torch.autograd.Function,), methods)


def _captures_a_variable(recording: Recording) -> bool:
    """Returns whether a launch took a tensor that needs a gradient. Arguments are detached."""
    owners = (each.first.owner for step in recording.log.segments[0].steps for each in step.regions)
    keepers: list[Any] = [each.keeper for each in owners if type(each) is BorrowedMemory]
    tensors: list[Any] = [each[0] for each in keepers if isinstance(cast(object, each), tuple)]
    return any(getattr(each, "requires_grad", False) for each in tensors)


def _arrays(values: Sequence[Any]) -> list[Any]:
    """Returns `values` with an `fp.Array` for each tensor, which shares its memory."""
    return [_borrowed(x) if hasattr(x, "detach") else x for x in values]


def _borrowed(tensor: Any) -> Array | None:
    return borrow(tensor.detach().resolve_conj().resolve_neg())


def _on_stream_of(tensor: Any) -> AbstractContextManager[None]:
    """Puts the work on our own arrays on PyTorch's stream too, which it may be capturing."""
    return using_stream(torch_stream_getters(tensor.device.index)[0]() if tensor.is_cuda else None)

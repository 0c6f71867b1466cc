"""`fp.torch_op`, which registers two custom operators with PyTorch: a function and its gradient."""

import itertools
import re
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from fencepost.core.forking import lazy_import
from fencepost.gradients.frameworks.functions import ArrayFunction, Result
from fencepost.runtime.arrays.array import Array, borrow
from fencepost.runtime.device import using_stream
from fencepost.runtime.interop.foreign_streams import torch_stream_getters

_numbers = itertools.count()
_SCHEMA_TYPES = {None: "Tensor", "int": "SymInt", "float": "float", "bool": "bool"}


def torch_op(f: Callable[..., Any], result: Result | Sequence[Result] | None = None) -> Any:
    """Makes a differentiable PyTorch operator of a function that launches kernels.

    `f` gets its tensors as read-only `fp.Array`s, and returns new arrays. A parameter annotated
    `int`, `float` or `bool` takes a number. `result(*args)` gives the result's shape and dtype, by
    default those of the first tensor. A tuple of such functions stands for a tuple of results.
    """
    torch, function = lazy_import("torch"), ArrayFunction(f, result)
    name = f"fencepost::op{next(_numbers)}_{re.sub(r'[^A-Za-z0-9_]', '', function.name)}"
    types = [_SCHEMA_TYPES[kind] for kind in function.kinds.values()]
    parameters = ", ".join(f"{type} a{at}" for at, type in enumerate(types))

    def new_results(*arguments: Any) -> Any:
        first = arguments[function.arrays[0]]
        described = (each(*arguments) for each in function.results)
        made = tuple(first.new_empty(tuple(shape), dtype=dtype) for shape, dtype in described)
        return made if len(made) != 1 else made[0]

    def new_adjoints(seeds: list[Any], wanted: list[int], *arguments: Any) -> list[Any]:
        return [arguments[at].new_empty(arguments[at].shape) for at in wanted]

    def forward(*arguments: Any) -> Any:
        results = new_results(*arguments)
        with _on_stream_of(arguments[function.arrays[0]]):
            tensors: Sequence[Any] = [results] if len(function.results) == 1 else results
            function.forward(_arrays(arguments), _arrays(tensors))
        return results

    def backward(seeds: list[Any], wanted: list[int], *arguments: Any) -> list[Any]:
        adjoints = new_adjoints(seeds, wanted, *arguments)
        with _on_stream_of(arguments[function.arrays[0]]):
            targets = dict(zip(wanted, _arrays(adjoints), strict=True))
            function.backward(_arrays(arguments), _arrays(seeds), targets)
        return adjoints

    returned = ", ".join(["Tensor"] * len(function.results))
    returned = returned if len(function.results) == 1 else f"({returned})"
    define = torch.library.custom_op
    op = define(name, forward, mutates_args=(), schema=f"({parameters}) -> {returned}")
    schema = f"(Tensor[] seeds, int[] wanted, {parameters}) -> Tensor[]"
    vjp = define(f"{name}_vjp", backward, mutates_args=(), schema=schema)
    op.register_fake(new_results)
    vjp.register_fake(new_adjoints)

    def remember(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        ctx.save_for_backward(*(inputs[at] for at in function.arrays))
        ctx.numbers = [None if at in function.arrays else x for at, x in enumerate(inputs)]

    def differentiate(ctx: Any, *seeds: Any) -> tuple[Any, ...]:
        saved = dict(zip(function.arrays, ctx.saved_tensors, strict=True))
        arguments = [saved.get(at, x) for at, x in enumerate(ctx.numbers)]
        wanted = [at for at in function.arrays if ctx.needs_input_grad[at]]
        found = dict(zip(wanted, vjp(list(seeds), wanted, *arguments), strict=True))
        return tuple(found.get(at) for at in range(len(arguments)))

    op.register_autograd(differentiate, setup_context=remember)
    return op


def _arrays(values: Sequence[Any]) -> list[Any]:
    """Returns `values` with an `fp.Array` for each tensor, which shares its memory."""
    return [_borrowed(x) if hasattr(x, "detach") else x for x in values]


def _borrowed(tensor: Any) -> Array | None:
    return borrow(tensor.detach().resolve_conj().resolve_neg())


def _on_stream_of(tensor: Any) -> AbstractContextManager[None]:
    """Puts the work on our own arrays on PyTorch's stream too, which it may be capturing."""
    return using_stream(torch_stream_getters(tensor.device.index)[0]() if tensor.is_cuda else None)

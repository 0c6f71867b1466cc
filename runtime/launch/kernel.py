"""`@fp.kernel` and `fp.Kernel`: the public face of a `KernelDefinition` and its `Dispatcher`."""

from __future__ import annotations

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import (
    TYPE_CHECKING,
    Any,
    Generic,
    NoReturn,
    ParamSpec,
    Self,
    cast,
    overload,
)

from ...compiler.pipeline import Pipeline
from ...core.errors import LaunchError
from ...core.forking import lazy_import
from ...core.host.redefinition import follow_autoreload, patch_in_place
from ...core.messages.diagnostics import suggestion
from ...core.messages.equivalents import missing
from ...core.settings import Options
from .compiled import CompiledKernel
from .definition import KernelDefinition
from .dispatcher import Dispatcher
from .geometry import parse_config
from .launchable import Launchable
from .methods import BoundKernel, is_method_of

if TYPE_CHECKING:
    from .pickling import FunctionByName, FunctionByValue

P = ParamSpec("P")

_MAX_COPIES = 16


class Kernel(Launchable, Generic[P]):
    """A function that `k[grid, block](...)` launches. It compiles on first use."""

    def __init__(self, definition: KernelDefinition) -> None:
        self._wrap(Dispatcher(definition))
        follow_autoreload(Kernel, Kernel._follow_reload)

    def _wrap(self, dispatcher: Dispatcher) -> None:
        functools.update_wrapper(self, dispatcher.function)  # pyright: ignore[reportArgumentType]
        super().__init__(dispatcher)
        self._dispatcher = dispatcher
        self._copies: dict[tuple[Options, int], Kernel[P]] = {}

    def _follow_reload(self, new: Kernel[...]) -> None:
        """Takes on the kernel of a reloaded module, for those who imported this one by name."""
        dispatcher, reloaded = self._dispatcher, new._dispatcher.definition
        function = patch_in_place(dispatcher.function, reloaded.function)
        dispatcher.reset(dataclasses.replace(reloaded, function=function))
        self._wrap(dispatcher)

    def __fencepost_dispatcher__(self) -> Dispatcher:
        return self._dispatcher

    def __get__(self, instance: object, owner: type) -> Self:
        """A kernel in a class's body whose first parameter is `self` is bound, as a method is."""
        function = self._dispatcher.function
        is_bound = instance is not None and is_method_of(function, owner)
        return cast(Self, BoundKernel(self, function, instance)) if is_bound else self

    def __repr__(self) -> str:
        return f"<fencepost kernel {self._dispatcher.function.__qualname__}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """cloudpickle sends the function with its source, and plain pickle sends its name."""
        definition = self._dispatcher.definition
        pickling = lazy_import(".pickling", __package__)  # few programs need it
        function = pickling.pickled_function(definition, inspect.currentframe())
        return _unpickle, (function, definition.options, definition.pipeline)

    def __deepcopy__(self, memo: Any = None) -> Kernel[P]:
        return self

    __copy__ = __deepcopy__

    @property
    def pipeline(self) -> Pipeline:
        """The passes that compile this kernel."""
        return self._dispatcher.definition.pipeline

    def __call__(self, *arguments: Any, **keywords: Any) -> NoReturn:
        name = self._dispatcher.function.__name__
        raise LaunchError(
            f"a kernel needs a grid and a block, or a shape: write `{name}[grid, block](...)` or "
            f"`{name}.over(shape)(...)`"
        )

    if not TYPE_CHECKING:  # so that a type checker still reports a misspelt name

        def __getattr__(self, name: str) -> NoReturn:
            raise missing("a kernel", "fp.Kernel", name)

    def options(self, *, pipeline: Pipeline | None = None, **options: Any) -> Kernel[P]:
        """Returns a copy of this kernel with other options. They are those of `fp.kernel`."""
        known = [field.name for field in dataclasses.fields(Options)]
        if unknown := sorted(options.keys() - known):
            hint = suggestion(unknown[0], [*known, "pipeline"]) or "see `fp.kernel`"
            raise TypeError(f"there is no option `{unknown[0]}`; {hint}")
        definition = self._dispatcher.definition
        changed = dataclasses.replace(definition.options, **options)
        # Copies are kept, so that `k.options(...)[grid, block](...)` in a loop compiles once.
        key = (changed, id(pipeline))
        if (found := self._copies.get(key)) is None:
            chosen = definition.pipeline if pipeline is None else pipeline
            found = type(self)(definition.with_options(changed, chosen))
            self._copies = dict([*self._copies.items()][-_MAX_COPIES:]) | {key: found}
        return found

    def compile(
        self,
        *arguments: Any,
        target: str | None = None,
        signature: str | None = None,
        **keywords: Any,
    ) -> CompiledKernel:
        """Compiles general code, for any launch with the types of `arguments` or of `signature`.

        NumPy arrays serve as examples for any `target`, and no GPU is needed. The default target
        is that of the device where the launch would run. A kernel that calls `fp.index()` is
        compiled for as many axes as its arrays have; `k.over(shape).compile` names the shape.
        """
        return self._dispatcher.compile(arguments, keywords, target, signature)

    def compile_launch(
        self, grid: Any, block: Any, /, *arguments: Any, target: str | None = None, **keywords: Any
    ) -> CompiledKernel:
        """Compiles the code that a first launch `k[grid, block](*arguments)` would run.

        That code is faster than general code, since it relies on facts about the launch. They are
        listed in the result's `assumptions`, and its `remarks` point at what is still slow.
        """
        sizes = parse_config((grid, block))[0]
        return self._dispatcher.compile(arguments, keywords, target, None, sizes=sizes)


def dispatcher_of(kernel: Kernel[...]) -> Dispatcher:
    """Returns the internal object behind a kernel. A method would be public on `fp.Kernel`."""
    return kernel.__fencepost_dispatcher__()


def _unpickle(
    pickled: FunctionByName | FunctionByValue, options: Options, pipeline: Pipeline
) -> Kernel[...]:
    found = pickled.load()
    if not isinstance(found, Kernel):
        return Kernel(KernelDefinition(found, options, pipeline))
    named: Kernel[...] = found  # pyright: ignore[reportUnknownVariableType]
    definition = dispatcher_of(named).definition
    is_same = (definition.options, definition.pipeline) == (options, pipeline)
    return named if is_same else Kernel(definition.with_options(options, pipeline))


def internal_kernel(function: Callable[P, Any], pipeline: Pipeline | None = None) -> Kernel[P]:
    """Marks a kernel that fencepost launches for its own purposes, on arrays of its own choosing.

    It has no bounds checks, never warns of an unused GPU, and is ignored by the race checker.
    """
    options, pipeline = Options(checked=False), pipeline or Pipeline.default().without("specialise")
    return Kernel(
        KernelDefinition(function, options, pipeline, allows_instruments=False, warns_on_cpu=False)
    )


@overload
def kernel(function: Callable[P, Any], /) -> Kernel[P]: ...
@overload
def kernel(
    *,
    checked: bool = True,
    contract: bool = True,
    fastmath: bool = False,
    max_depth: int = 64,
    max_threads: int | None = None,
    min_blocks: int | None = None,
    pipeline: Pipeline | None = None,
) -> Callable[[Callable[P, Any]], Kernel[P]]: ...
def kernel(
    function: Callable[P, Any] | None = None,
    /,
    *,
    checked: bool = True,
    contract: bool = True,
    fastmath: bool = False,
    max_depth: int = 64,
    max_threads: int | None = None,
    min_blocks: int | None = None,
    pipeline: Pipeline | None = None,
) -> Kernel[P] | Callable[[Callable[P, Any]], Kernel[P]]:
    """Marks a function as a kernel. The functions that it calls need no decorator.

    `checked` turns bad indices and Python ints that do not fit into exceptions. `contract` lets a
    multiply and an add fuse. `fastmath` also lets float arithmetic be reordered and approximated.
    Recursion deeper than `max_depth` raises `RecursionError`. `max_threads` is the largest block
    that may be launched, and `min_blocks` how many of those a multiprocessor should hold at once.
    """
    options = Options(checked, contract, fastmath, max_depth, max_threads, min_blocks)

    def decorate(function: Callable[P, Any]) -> Kernel[P]:
        chosen = Pipeline.default() if pipeline is None else pipeline
        return Kernel(KernelDefinition(function, options, chosen))

    return decorate if function is None else decorate(function)

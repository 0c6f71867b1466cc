"""`fp.load_ir`: kernels whose source is saved IR."""

from __future__ import annotations

import dataclasses
import functools
import operator
import os
from collections.abc import Callable, Iterable, Mapping
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from ...compiler.building import reading
from ...compiler.job import Artifact, Job, SavedIr, Stage
from ...compiler.pipeline import Pipeline, entries_of
from ...core.abi.assumptions import GEOMETRY, Symbols, Values
from ...core.errors import CompileError, LaunchError, refusal
from ...core.forking import cached_property
from ...core.host.annotations import signature_of
from ...core.settings import Options
from ...core.targets.target import Target
from ...core.types.arrays import describe_if_supported
from ...core.types.value_types import ArrayType, ParameterType
from ..device import Device
from .definition import KernelDefinition
from .kernel import Kernel

if TYPE_CHECKING:
    from ...compiler.reading import ModuleOp


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class SavedDefinition(KernelDefinition):
    """A kernel whose source is IR. Its `function` is a stand-in that has only the signature."""

    saved: SavedIr

    def with_options(self, options: Options, pipeline: Pipeline) -> Self:
        if options != self.options:
            where = "that `fencepost opt FILE -p validate` prints" if self.saved.converted else ""
            message = f"saved IR holds its own options: edit `kernel.options` in the text {where}"
            raise TypeError(message.rstrip())
        return super().with_options(options, pipeline)

    @property
    def specialises(self) -> bool:
        is_optimised = self.saved.target_is_fixed or self.saved.has_assumptions
        return super().specialises and not is_optimised

    @cached_property
    def find_shape(self) -> Callable[[Mapping[str, Any]], Values | None] | None:
        """The function from a call's arguments to its launch's shape, if the IR gives one."""
        if self.saved.shape is None:
            return None
        layout, expressions = self.saved.shape
        symbols = Symbols(layout)
        evaluate = symbols.compile([], expressions)
        types = [(name, type) for name, type in layout.parameters if name in symbols.of_parameter]

        def find(arguments: Mapping[str, Any]) -> Values | None:
            values = (x for name, type in types for x in _values_of(arguments.get(name), type))
            return evaluate([*values, *[0] * len(GEOMETRY), *[0] * len(expressions)])

        return find

    def _may_gain_parameters(self) -> bool:
        return True

    def compile_for_inspection(
        self,
        arguments: tuple[Any, ...],
        keywords: Mapping[str, Any],
        target: str | None,
        signature: str | None,
        observer: Callable[[Stage], None] | None,
        sizes: Values | None,
    ) -> Artifact:
        if not (arguments or keywords or signature):  # the IR has the types, and a target
            parameters = signature_of(self.function).parameters.values()
            needed = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
            arguments = tuple(None for p in needed if p.kind is not p.KEYWORD_ONLY)
            keywords = {p.name: None for p in needed if p.kind is p.KEYWORD_ONLY}
            target = target or self.saved.target.name
        elif self.saved.target_is_fixed:
            target = target or self.saved.target.name
        return super().compile_for_inspection(
            arguments, keywords, target, signature, observer, sizes
        )

    def job(
        self, examples: Mapping[str, Any], keywords: Mapping[str, Any], target: Target | None = None
    ) -> Job:
        return dataclasses.replace(super().job(examples, keywords, target), source=self.saved)

    def _target_on(self, device: Device) -> Target:
        """IR that was legalized or lowered keeps its target. Earlier IR takes the device's."""
        saved = self.saved
        if saved.target_is_fixed and not device.can_run(saved.target):
            raise LaunchError(
                f"the IR of `{saved.name}` has been legalized or lowered for {saved.target.name}, "
                f"but its arrays are on {device.name}, which needs {device.target.name}\n"
                "help: load an earlier stage, or one that was compiled for that target"
            )
        return saved.target if saved.target_is_fixed else device.target


def _values_of(argument: Any, type: ParameterType) -> Values:
    """Returns an argument's integers. The launch reports one that has the wrong type."""
    if not isinstance(type, ArrayType):
        return [operator.index(argument) if isinstance(argument, Integral) else 1]
    array = describe_if_supported(argument)
    shape = array.shape if array and len(array.shape) == type.ndim else [1] * type.ndim
    return [0, *shape, *[0] * type.ndim]


class SavedKernel(Kernel[...]):
    """What `fp.load_ir` returns. It is pickled as its text."""

    @property
    def _definition(self) -> SavedDefinition:
        definition = self._dispatcher.definition
        assert isinstance(definition, SavedDefinition)
        return definition

    def __reduce__(self) -> tuple[Any, ...]:
        definition, saved = self._definition, self._definition.saved
        pipeline = Pipeline(
            entries_of(saved.conversion or Pipeline()) + entries_of(definition.pipeline)
        )
        return functools.partial(load_ir, pipeline=pipeline, dialects=saved.dialects), (saved.text,)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        """Launches a converted `func.func`, with one thread for each step of its parallel loops."""
        if (find_shape := self._definition.find_shape) is None:
            return super().__call__(*arguments, **keywords)
        shape = find_shape(self._definition.examples(arguments, keywords))
        return (self.over(shape) if shape else self[1, 1])(*arguments, **keywords)


def kernel_from_ir(saved: SavedIr, pipeline: Pipeline) -> SavedKernel:
    """Returns a kernel that takes the arguments which the IR declares."""

    def stand_in(*arguments: Any, **keywords: Any) -> None: ...

    stand_in.__name__ = stand_in.__qualname__ = saved.name
    stand_in.__signature__ = saved.signature  # pyright: ignore[reportFunctionMemberAccess]
    return SavedKernel(SavedDefinition(stand_in, saved.options, pipeline, saved))


def decode_text(data: bytes, name: str) -> str:
    """Decodes a file of IR or of a pipeline. `name` is for the error message."""
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        help = "save it as UTF-8; if it is MLIR's bytecode, `mlir-opt` prints it as text"
        raise refusal("E0507", f"{name}:{line} is not UTF-8 text", help) from None


def load_ir(
    text: str | os.PathLike[str] | ModuleOp,
    *,
    pipeline: Pipeline | None = None,
    dialects: Iterable[Any] = (),
) -> SavedKernel:
    """Returns a kernel made from IR, which is text, a `Path` or an xDSL `ModuleOp`.

    The IR is any stage of a kernel, perhaps edited, or else a `gpu.func` or a `func.func` in MLIR's
    own dialects. It goes through `pipeline`, by default the default one, whose passes can all run
    again. `dialects` are any xDSL dialects of your own that the IR uses.
    """
    if isinstance(text, os.PathLike):
        file = os.fspath(text)
        text = decode_text(Path(file).read_bytes(), file)
    elif isinstance(text, str):  # pyright: ignore[reportUnnecessaryIsInstance]
        file = "<ir>"
        if "{" not in text and os.path.isfile(text):
            raise TypeError(f"`load_ir` takes a string for IR; for a file, pass `Path({text!r})`")
    elif (printed := reading().text_of_module(text)) is not None:
        text, file = str(printed), "<ir>"
    else:
        raise TypeError(
            f"`load_ir` needs text, such as `c.stage(name).ir`, not {type(text).__name__}"
        )
    try:
        saved, rest = reading().read_ir(text, file, dialects, pipeline or Pipeline())
    except CompileError as error:
        raise error.with_traceback(None) from None
    saved = saved._replace(forgets_launch=not saved.has_assumptions)  # it stays as general as it is
    if pipeline is None or (saved.converted and "lower-to-llvm" not in rest.names):
        rest = Pipeline(entries_of(rest) + entries_of(remaining_passes(saved.is_lowered)))
    return kernel_from_ir(saved, rest)


def remaining_passes(is_lowered: bool) -> Pipeline:
    """Returns the pipeline that saved IR goes through by default."""
    return Pipeline() if is_lowered else Pipeline.default()

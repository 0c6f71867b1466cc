"""`fp.load_ir`: kernels whose source is saved IR."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Self

from ...compiler.building import driver
from ...compiler.job import Artifact, Job, SavedIr, Stage
from ...compiler.pipeline import Pipeline
from ...core.abi.assumptions import Values
from ...core.errors import CompileError, LaunchError, refusal
from ...core.host.annotations import signature_of
from ...core.settings import Options
from ...core.targets.target import Target
from ..device import Device
from .definition import KernelDefinition
from .kernel import Kernel


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class SavedDefinition(KernelDefinition):
    """A kernel whose source is IR. Its `function` is a stand-in that has only the signature."""

    saved: SavedIr

    def with_options(self, options: Options, pipeline: Pipeline) -> Self:
        if options != self.options:
            raise TypeError("saved IR holds its own options: edit `kernel.options` in the text")
        return super().with_options(options, pipeline)

    @property
    def specialises(self) -> bool:
        is_optimised = self.saved.target_is_fixed or self.saved.has_assumptions
        return super().specialises and not is_optimised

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


class SavedKernel(Kernel[...]):
    """What `fp.load_ir` returns. It is pickled as its text."""

    def __reduce__(self) -> tuple[Any, ...]:
        definition = self._dispatcher.definition
        assert isinstance(definition, SavedDefinition)
        saved = definition.saved
        load = functools.partial(load_ir, pipeline=definition.pipeline, dialects=saved.dialects)
        return load, (saved.text,)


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
        raise refusal("E0507", f"{name}:{line} is not UTF-8 text", "save it as UTF-8") from None


def load_ir(
    text: str | os.PathLike[str], *, pipeline: Pipeline | None = None, dialects: Iterable[Any] = ()
) -> Kernel[...]:
    """Returns a kernel made from the IR of any stage, perhaps edited. `text` may be a `Path`.

    It takes the arguments that the original kernel took. The IR goes through `pipeline`, by default
    the default one, whose passes can all run again. `dialects` are any xDSL
    dialects of your own that the IR uses.
    """
    if isinstance(text, os.PathLike):
        file = os.fspath(text)
        text = decode_text(Path(file).read_bytes(), file)
    elif isinstance(text, str):  # pyright: ignore[reportUnnecessaryIsInstance]
        file = "<ir>"
        if "{" not in text and os.path.isfile(text):
            raise TypeError(f"`load_ir` takes a string for IR; for a file, pass `Path({text!r})`")
    else:
        raise TypeError(
            f"`load_ir` needs text, such as `c.stage(name).ir`, not {type(text).__name__}"
        )
    try:
        saved = driver().read_ir(text, file, dialects)
    except CompileError as error:
        raise error.with_traceback(None) from None
    saved = saved._replace(forgets_launch=not saved.has_assumptions)  # it stays as general as it is
    return kernel_from_ir(
        saved, remaining_passes(saved.is_lowered) if pipeline is None else pipeline
    )


def remaining_passes(is_lowered: bool) -> Pipeline:
    """Returns the pipeline that saved IR goes through by default."""
    return Pipeline() if is_lowered else Pipeline.default()

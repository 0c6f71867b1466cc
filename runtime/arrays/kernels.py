"""The runtime's own kernels, such as the one behind `fp.Array`'s copies and fills."""

from collections.abc import Callable
from typing import Any

from ...compiler.pipeline import Pipeline
from ...core.settings import Options
from ...core.types.arrays import ArrayInfo
from ...language.threads import index
from ..instruments import Instrument
from ..launch.kernel import Kernel
from .strides import side_by_side


class RuntimeKernel(Kernel[...]):
    """It has no bounds checks, and the race checker leaves it alone."""

    def __init__(self, function: Callable[..., None]) -> None:
        super().__init__(function, Options(checked=False), Pipeline.default())

    def _copy(self, options: Options, pipeline: Pipeline) -> "RuntimeKernel":
        return RuntimeKernel(self._function)

    def _for_instrument(self, instrument: Instrument) -> "RuntimeKernel":
        return self

    def _note_cpu(self, arguments: tuple[Any, ...]) -> None:
        """The user did not choose where its arrays are."""


@RuntimeKernel
def copy_element(target: Any, source: Any) -> None:
    target[index()] = source[index()]


def copy_elements(target: ArrayInfo, source: ArrayInfo) -> None:
    """The source is broadcast to the target, which it does not overlap."""
    shape, views = side_by_side(target.shape, [target, source])
    copy_element.over(shape)(*views)

"""A kernel that is a method, bound to its instance."""

import inspect
from collections.abc import Callable
from typing import Any

from ...core.host.reads import PythonFunction


def is_method_of(function: PythonFunction, owner: type) -> bool:
    """Whether a function was defined in the body of a class or of a base, and takes `self`."""
    code = function.__code__
    home = code.co_qualname.rpartition(".")[0].rpartition(".")[2]
    takes_self = code.co_argcount > 0 and code.co_varnames[0] == "self"
    return takes_self and any(base.__name__ == home for base in owner.__mro__)


class BoundKernel:
    """Has the interface of a kernel, or of `k.over(shape)`, and passes an instance as `self`."""

    def __init__(self, kernel: Any, function: PythonFunction, instance: object) -> None:
        self._kernel, self._function, self._instance = kernel, function, instance

    def _bound(self, method: Callable[..., Any], leading: int = 0) -> Callable[..., Any]:
        """`leading` is the number of the method's own arguments, before those of the kernel."""

        def call(*arguments: Any, **keywords: Any) -> Any:
            if "signature" in keywords or self._has_instance(arguments[leading:], keywords):
                return method(*arguments, **keywords)
            return method(*arguments[:leading], self._instance, *arguments[leading:], **keywords)

        return call

    def _has_instance(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> bool:
        """Whether the caller passes `self` too, as in `sim.step[grid, block](sim, x)`."""
        if not (arguments and isinstance(arguments[0], type(self._instance))):
            return "self" in keywords
        signature = inspect.signature(self._function)
        try:
            signature.bind(
                *arguments, **{k: x for k, x in keywords.items() if k in signature.parameters}
            )
        except TypeError:
            return False
        return True

    def _like(self, other: Any) -> "BoundKernel":
        return BoundKernel(other, self._function, self._instance)

    def __getitem__(self, config: Any) -> Callable[..., None]:
        return self._bound(self._kernel[config])

    def __call__(self, /, *arguments: Any, **keywords: Any) -> None:
        self._bound(self._kernel)(*arguments, **keywords)

    def over(self, *arguments: Any, **keywords: Any) -> "BoundKernel":
        return self._like(self._kernel.over(*arguments, **keywords))

    def options(self, **options: Any) -> "BoundKernel":
        return self._like(self._kernel.options(**options))

    def __getattr__(self, name: str) -> Any:
        found = getattr(object.__getattribute__(self, "_kernel"), name)
        sizes = 2 if hasattr(self._kernel, "over") else 0
        leading = {"compile": 0, "compile_launch": sizes, "max_blocks": 1}.get(name)
        return found if leading is None else self._bound(found, leading)

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self._instance, self._function.__name__)

    def __repr__(self) -> str:
        return f"<{self._kernel!r} of {self._instance!r}>"

"""The error for calling a kernel's builtin from ordinary Python."""

from ..core.errors import Error


def device_only(name: str, launch: str = "k[grid, block]") -> Error:
    """Returns the error that `fp.<name>` raises outside a kernel."""
    return Error(
        f"`fp.{name}` has a meaning only inside a kernel: mark the function with `@fp.kernel` "
        f"and launch it with `{launch}(...)`"
    )

"""`fp.define`, for functions whose source is text and not a file."""

from typing import Any

from ..core.host import received_sources


def define(text: str, namespace: dict[str, Any] | None = None) -> dict[str, Any]:
    """Runs source text as `exec` does, and returns the namespace, which by default is a new one.

    The functions that it defines can be kernels and helpers, and errors show their lines.
    """
    if not isinstance(text, str):  # pyright: ignore[reportUnnecessaryIsInstance]
        raise TypeError(f"`fp.define` takes source text as a `str`, not a `{type(text).__name__}`")
    name, source = received_sources.named_after_itself(text)
    received_sources.receive({name: source})
    namespace = {} if namespace is None else namespace
    exec(compile(source, name, "exec", dont_inherit=True), namespace)
    return namespace

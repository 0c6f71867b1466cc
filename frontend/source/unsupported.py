"""The error messages for Python syntax that kernels do not support."""

import ast
import sys

_IMPORT = "an `import`", "import it at the top of the module"
_TRY = "`try`", "test the condition with `if`; an exception in a kernel ends the whole launch"
_ASYNC = "`async` code", "use a plain function; the launch itself is asynchronous"

_ADVICE: dict[type[ast.AST], tuple[str, str]] = {
    ast.Import: _IMPORT,
    ast.ImportFrom: _IMPORT,
    ast.Try: _TRY,
    ast.TryStar: _TRY,
    ast.With: ("`with`", "write out what the context manager does on entry and on exit"),
    ast.ClassDef: ("a class definition", "define the class outside the kernel"),
    ast.Await: _ASYNC,
    ast.AsyncFor: _ASYNC,
    ast.AsyncWith: _ASYNC,
    ast.AsyncFunctionDef: _ASYNC,
    ast.DictComp: ("a dict comprehension", "write `dict([(key, value) for ...])`"),
    ast.SetComp: ("a set comprehension", "write `set([item for ...])`"),
}
if sys.version_info >= (3, 14):
    _ADVICE[ast.TemplateStr] = "a template string", "use an f-string"


def describe_unsupported(node: ast.AST) -> tuple[str, str]:
    """Returns the message and the help line for an unsupported node."""
    what, help = _ADVICE.get(type(node), (f"`{type(node).__name__}`", "move it out of the kernel"))
    return f"{what} cannot be used in a kernel", help

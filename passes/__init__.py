"""The passes between capture and lowering. Each is an ordinary xDSL `ModulePass`."""

from .arguments import Argument, add_argument
from .atomics.legalize import LegalizeAtomics
from .inline import Inline
from .limit_recursion import LimitRecursion
from .lower_builtins import LowerBuiltins
from .mark_spins import MarkSpins
from .remove_checks import RemoveChecks
from .validate import Validate

__all__ = [
    "Argument",
    "Inline",
    "LegalizeAtomics",
    "LimitRecursion",
    "LowerBuiltins",
    "MarkSpins",
    "RemoveChecks",
    "Validate",
    "add_argument",
]

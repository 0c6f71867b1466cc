"""The passes between capture and lowering. Each is an ordinary xDSL `ModulePass`."""

from .atomics.legalize import LegalizeAtomics
from .inline import Inline
from .limit_recursion import LimitRecursion
from .mark_spins import MarkSpins
from .remove_checks import RemoveChecks
from .validate import Validate

__all__ = ["Inline", "LegalizeAtomics", "LimitRecursion", "MarkSpins", "RemoveChecks", "Validate"]

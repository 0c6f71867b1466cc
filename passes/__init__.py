"""The passes between capture and lowering. Each is an ordinary xDSL `ModulePass`."""

from .arguments import Argument, add_argument
from .atomics.legalize import LegalizeAtomics
from .checks.group_checks import GroupChecks
from .checks.remove_checks import RemoveChecks
from .expand.collectives import ExpandCollectives
from .expand.exceptions import ExpandExceptions
from .expand.grid_barrier import ExpandGridBarrier
from .expand.mma import ExpandMma
from .expand.polls import InsertPolls
from .inline import Inline
from .limit_recursion import LimitRecursion
from .loops.batch_loads import BatchLoads
from .lower_builtins import LowerBuiltins
from .mark_spins import MarkSpins
from .merge_accesses import MergeAccesses
from .over.coarsen import Coarsen
from .tracing.trace_accesses import TraceAccesses
from .validate import Validate

__all__ = [
    "Argument",
    "BatchLoads",
    "Coarsen",
    "ExpandCollectives",
    "ExpandExceptions",
    "ExpandGridBarrier",
    "ExpandMma",
    "GroupChecks",
    "Inline",
    "InsertPolls",
    "LegalizeAtomics",
    "LimitRecursion",
    "LowerBuiltins",
    "MarkSpins",
    "MergeAccesses",
    "RemoveChecks",
    "TraceAccesses",
    "Validate",
    "add_argument",
]

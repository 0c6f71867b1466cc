"""The passes between capture and lowering, each an xDSL `ModulePass`, and their analyses."""

from .analysis.affine import AffineAnalysis, AffineForm
from .analysis.aliasing import ArrayOrigins
from .analysis.integers.polynomials import Polynomial
from .analysis.integers.prover import Interval
from .analysis.integers.relations import Relations
from .analysis.launch import LaunchFacts
from .analysis.uniformity import Uniformity, UniformityAnalysis
from .arguments import Argument, add_argument, set_parameter_type
from .atomics.aggregate import AggregateAtomics
from .atomics.legalize import LegalizeAtomics
from .checks.group_checks import GroupChecks
from .checks.hoist_checks import HoistChecks
from .checks.remove_checks import RemoveChecks
from .expand.collectives import ExpandCollectives
from .expand.exceptions import ExpandExceptions
from .expand.grid_barrier import ExpandGridBarrier
from .expand.mma import ExpandMma
from .expand.polls import InsertPolls
from .gradients.differentiate import Differentiate
from .gradients.expand import ExpandGradients
from .hoist_loads import HoistLoads
from .inline import Inline, inline_call
from .limit_recursion import LimitRecursion
from .loops.batch_loads import BatchLoads
from .loops.prefetch import PrefetchLoads
from .loops.regroup import RegroupLoops
from .loops.unroll import UnrollLoops, unroll_loop
from .lower_builtins import LowerBuiltins
from .mark_spins import MarkSpins
from .merge_accesses import MergeAccesses
from .over.coarsen import Coarsen
from .scalars.division import ExpandDivision
from .scalars.fuse import FuseMultiplyAdd
from .scalars.guard_conversions import GuardConversions
from .scalars.min_max import NativeMinMax
from .scalars.narrow import NarrowIntegers
from .scalars.simplify import Simplify
from .specialise import Specialise
from .tiles.assign import AssignLayouts
from .tiles.expand.expand import ExpandTiles
from .tiles.fuse import FuseTiles
from .tiles.pipeline import PipelineTiles
from .tracing.trace_accesses import TraceAccesses
from .upstream.convert import ConvertToKernel
from .validate import Validate
from .widen_accesses import WidenAccesses

__all__ = [
    "AffineAnalysis",
    "AffineForm",
    "AggregateAtomics",
    "Argument",
    "ArrayOrigins",
    "AssignLayouts",
    "BatchLoads",
    "Coarsen",
    "ConvertToKernel",
    "Differentiate",
    "ExpandCollectives",
    "ExpandDivision",
    "ExpandExceptions",
    "ExpandGradients",
    "ExpandGridBarrier",
    "ExpandMma",
    "ExpandTiles",
    "FuseMultiplyAdd",
    "FuseTiles",
    "GroupChecks",
    "GuardConversions",
    "HoistChecks",
    "HoistLoads",
    "Inline",
    "InsertPolls",
    "Interval",
    "LaunchFacts",
    "LegalizeAtomics",
    "LimitRecursion",
    "LowerBuiltins",
    "MarkSpins",
    "MergeAccesses",
    "NarrowIntegers",
    "NativeMinMax",
    "PipelineTiles",
    "Polynomial",
    "PrefetchLoads",
    "RegroupLoops",
    "Relations",
    "RemoveChecks",
    "Simplify",
    "Specialise",
    "TraceAccesses",
    "Uniformity",
    "UniformityAnalysis",
    "UnrollLoops",
    "Validate",
    "WidenAccesses",
    "add_argument",
    "inline_call",
    "set_parameter_type",
    "unroll_loop",
]

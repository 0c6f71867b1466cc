"""The `kernel` dialect, the LLVM ops that xDSL lacks, and helpers for writing passes on them."""

from ..core.targets.geometry import Axis, Coordinate
from ..core.targets.memory_model import Ordering, Scope, Update
from ..core.targets.target import Target
from ..core.types.value_types import ArrayType, ScalarType, Space
from .attributes import KernelArrayType, array_type
from .builder import Builder, constant_value
from .builtin_ops import BuiltinOp, emits
from .io.parsing import parse_module
from .io.text import print_module
from .kernel import Kernel
from .llvm_ext import LLVMExt
from .module import options_of, target_of
from .ops.arrays import (
    AccessOp,
    AllocOp,
    DisjointOp,
    DynamicSharedOp,
    ExtentOp,
    FieldOp,
    IndexOp,
    LoadOp,
    StoreOp,
    StrideOp,
    TableOp,
    ViewOp,
    WordOp,
)
from .ops.atomics import (
    AtomicCmpxchgOp,
    AtomicLoadOp,
    AtomicOp,
    AtomicRmwOp,
    AtomicStoreOp,
    AtomicUpdateOp,
    FenceOp,
    OrderedOp,
)
from .ops.collectives import (
    CollectiveOp,
    CollectiveReduceOp,
    CollectiveScanOp,
    CollectiveShuffleOp,
    CombiningOp,
    ThreadGroup,
)
from .ops.control import (
    BlockOp,
    BreakOp,
    ContinueOp,
    ForOp,
    IfOp,
    LeaveOp,
    LoopOp,
    UndefinedOp,
    UnreachableOp,
    YieldOp,
)
from .ops.derivatives import CustomVjpOp, DerivativeOp, GradientOp, StopGradientOp
from .ops.failure import (
    AbandonOp,
    CallSiteOp,
    LaunchFailedOp,
    RaiseSiteOp,
    RecordCallOp,
    RecordExceptionOp,
    UnwindOp,
)
from .ops.foreign import AsmOp, ExternCallOp
from .ops.functions import ArgumentOp, CallOp, ComputedOp, FuncOp, ReturnOp
from .ops.messages import CheckOp, PrintOp, RaiseOp
from .ops.numbers import FloorDivOp, FloorModOp, MathOp, MultiplyAddOp
from .ops.over import OverExtentOp, OverIndexOp
from .ops.threads import (
    BarrierOp,
    CoordinateOp,
    CountOp,
    GridBarrierOp,
    GridStateOp,
    SpinOp,
    StackRoomOp,
)
from .ops.tracing import TraceOp
from .ops.vectors import (
    AddressOp,
    CommitCopiesOp,
    CopyAsyncOp,
    LoadVectorOp,
    StoreVectorOp,
    WaitCopiesOp,
)
from .ops.warps import ActiveOp, BallotOp, LaneOp, MatchOp, MmaOp, ShuffleOp, WarpSyncOp
from .reporting import error_at

__all__ = [
    "AbandonOp",
    "AccessOp",
    "ActiveOp",
    "AddressOp",
    "AllocOp",
    "ArgumentOp",
    "ArrayType",
    "AsmOp",
    "AtomicCmpxchgOp",
    "AtomicLoadOp",
    "AtomicOp",
    "AtomicRmwOp",
    "AtomicStoreOp",
    "AtomicUpdateOp",
    "Axis",
    "BallotOp",
    "BarrierOp",
    "BlockOp",
    "BreakOp",
    "Builder",
    "BuiltinOp",
    "CallOp",
    "CallSiteOp",
    "CheckOp",
    "CollectiveOp",
    "CollectiveReduceOp",
    "CollectiveScanOp",
    "CollectiveShuffleOp",
    "CombiningOp",
    "CommitCopiesOp",
    "ComputedOp",
    "ContinueOp",
    "Coordinate",
    "CoordinateOp",
    "CopyAsyncOp",
    "CountOp",
    "CustomVjpOp",
    "DerivativeOp",
    "DisjointOp",
    "DynamicSharedOp",
    "ExtentOp",
    "ExternCallOp",
    "FenceOp",
    "FieldOp",
    "FloorDivOp",
    "FloorModOp",
    "ForOp",
    "FuncOp",
    "GradientOp",
    "GridBarrierOp",
    "GridStateOp",
    "IfOp",
    "IndexOp",
    "Kernel",
    "KernelArrayType",
    "LLVMExt",
    "LaneOp",
    "LaunchFailedOp",
    "LeaveOp",
    "LoadOp",
    "LoadVectorOp",
    "LoopOp",
    "MatchOp",
    "MathOp",
    "MmaOp",
    "MultiplyAddOp",
    "OrderedOp",
    "Ordering",
    "OverExtentOp",
    "OverIndexOp",
    "PrintOp",
    "RaiseOp",
    "RaiseSiteOp",
    "RecordCallOp",
    "RecordExceptionOp",
    "ReturnOp",
    "ScalarType",
    "Scope",
    "ShuffleOp",
    "Space",
    "SpinOp",
    "StackRoomOp",
    "StopGradientOp",
    "StoreOp",
    "StoreVectorOp",
    "StrideOp",
    "TableOp",
    "Target",
    "ThreadGroup",
    "TraceOp",
    "UndefinedOp",
    "UnreachableOp",
    "UnwindOp",
    "Update",
    "ViewOp",
    "WaitCopiesOp",
    "WarpSyncOp",
    "WordOp",
    "YieldOp",
    "array_type",
    "constant_value",
    "emits",
    "error_at",
    "options_of",
    "parse_module",
    "print_module",
    "target_of",
]

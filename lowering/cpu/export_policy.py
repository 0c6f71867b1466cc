"""The CPU-specific IR that may be exported to LLVM."""

from ..amdgcn.launch_bounds import AMDGCN_LAUNCH_BOUNDS
from ..llvm.policy import ExportPolicy
from ..nvptx.launch_bounds import NVPTX_LAUNCH_BOUNDS

EXPORT_POLICY = ExportPolicy(
    intrinsics=(r"coro\.(begin|end|id|resume|size\.i64|suspend)", r"frameaddress\.p0"),
    function_attributes=(NVPTX_LAUNCH_BOUNDS, AMDGCN_LAUNCH_BOUNDS),
)

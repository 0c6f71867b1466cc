"""The AMD-specific IR that may be exported to LLVM."""

from ..llvm.policy import ExportPolicy
from ..nvptx.launch_bounds import NVPTX_LAUNCH_BOUNDS
from .launch_bounds import AMDGCN_LAUNCH_BOUNDS

EXPORT_POLICY = ExportPolicy(
    intrinsics=(
        r"amdgcn\.(work(item|group)\.id\.[xyz]|(implicitarg|dispatch)\.ptr)",
        r"amdgcn\.(s|wave)\.barrier",
        r"amdgcn\.(mbcnt\.(lo|hi)|ballot\.i(32|64)|ds\.bpermute)",
    ),
    function_attributes=(AMDGCN_LAUNCH_BOUNDS, NVPTX_LAUNCH_BOUNDS),
    sync_scopes=("wavefront", "workgroup", "agent"),
    # Below system scope, assume as HIP does that the memory is the GPU's own and coarse-grained.
    # Without that promise, LLVM expands most read-modify-writes into compare-exchange loops.
    scoped_rmw_metadata=("amdgpu.no.fine.grained.memory", "amdgpu.no.remote.memory"),
)

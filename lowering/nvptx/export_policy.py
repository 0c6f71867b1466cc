"""The NVIDIA-specific IR that may be exported to LLVM."""

from xdsl.dialects import builtin, llvm
from xdsl.ir import Attribute

from ..amdgcn.launch_bounds import AMDGCN_LAUNCH_BOUNDS
from ..llvm.policy import ExportPolicy
from .launch_bounds import NVPTX_LAUNCH_BOUNDS

REGISTER_CLASSES: dict[Attribute, str] = {
    builtin.i1: "b",
    builtin.i16: "h",
    builtin.i32: "r",
    builtin.i64: "l",
    builtin.f32: "f",
    builtin.f64: "d",
}
"""The inline assembly constraint for each type that a PTX register can hold."""


def _register_constraint(type: Attribute) -> str:
    return "l" if isinstance(type, llvm.LLVMPointerType) else REGISTER_CLASSES.get(type, "?")


EXPORT_POLICY = ExportPolicy(
    intrinsics=(
        r"nvvm\.read\.ptx\.sreg\.(n?(tid|ctaid)\.[xyz]|laneid)",
        r"nvvm\.(barrier\.cta\.sync\.all|bar\.warp\.sync|sad\.i)",
        r"nvvm\.(activemask|vote\.ballot\.sync|shfl\.sync\.idx\.i32|match\.any\.sync\.i32)",
    ),
    function_attributes=(NVPTX_LAUNCH_BOUNDS, AMDGCN_LAUNCH_BOUNDS),
    # `atomics.py` writes every atomic as inline PTX instead.
    atomics_hazard="whose ordering the NVPTX back end may drop",
    register_constraint=_register_constraint,
    tensor_map_attributes='byval([128 x i8]) align 64 "nvvm.grid_constant"',
)

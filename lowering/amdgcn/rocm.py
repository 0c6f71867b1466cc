"""ROCm's device libraries, and the constants that control them."""

from dataclasses import replace

from ...core.targets import rocm
from ...core.targets.target import Target
from ..bitcode.libraries import DeviceLibrary
from ..bitcode.linking import Linkage
from ..bitcode.trial import Processor

OCML = DeviceLibrary(
    "ROCm's device library",
    "__ocml_",
    ("_f32", "_f64"),
    rocm.library_copies,
    "install `rocm-device-libs` of a ROCm whose LLVM is {llvm} or older, from Debian, conda-forge "
    "or AMD; HIP_DEVICE_LIB_PATH can name the folder that has its ocml.bc",
)
_OCKL = replace(OCML, prefix="__ockl_", beside="ockl.bc")


def linkage_for(target: Target) -> Linkage:
    """Returns what to link for a model. Its name holds its ISA version: gfx90a is 9.0.10."""
    major, minor, stepping = int(target.name[3:-2]), *(int(digit, 16) for digit in target.name[-2:])
    control_constants = {
        # Subnormals, NaN and infinity behave as in NumPy, even with `fastmath`.
        "__oclc_daz_opt": 0,
        "__oclc_finite_only_opt": 0,
        "__oclc_unsafe_math_opt": 0,
        "__oclc_correctly_rounded_sqrt32": 1,
        "__oclc_wavefrontsize64": int(target.warp_size == 64),
        "__oclc_wavefrontsize_log2": target.warp_size.bit_length() - 1,
        "__oclc_ISA_version": 1000 * major + 100 * minor + stepping,
        "__oclc_ABI_version": 500,
    }
    return Linkage(
        Processor(target.name, f"+wavefrontsize{target.warp_size}"),
        [OCML, _OCKL],
        needs_exact_model=True,
        control_constants=control_constants,
        constant_space=4,
    )

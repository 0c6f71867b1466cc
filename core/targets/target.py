"""Targets as data. Passes ask a target what it can do, never what it is called."""

from dataclasses import dataclass, replace

from ..abi.cpu_launch import MOST_SHARED_BYTES
from ..errors import refusal
from ..messages.diagnostics import listing, suggestion
from .atomic_support import AMD_ATOMICS, CPU_ATOMICS, AtomicSupport, ptx_atomics
from .geometry import WARP_SIZE
from .tensor_cores import MatrixInstruction, ptx_matrix_instructions


@dataclass(frozen=True, eq=False)
class Target:
    """A processor to compile for. The CPU has a GPU's limits, so that kernels stay portable."""

    name: str
    family: str
    """The name of the back end that generates its code."""
    atomics: AtomicSupport
    capability: int = 0
    """An NVIDIA GPU's compute capability times ten, or a CPU model's level of x86-64."""
    isa_version: int = 0
    """The lowest PTX version that supports this target, times ten."""
    assembly: str = ""
    """The language of its inline assembly, if it takes any."""
    vector_bytes: int = 0
    """The widest access of one thread. It is 0 where vectors run across the steps of a loop."""
    warp_size: int = WARP_SIZE
    can_launch: bool = True
    """Whether fencepost can run its code. If not, the code is for another program to load."""
    can_trace: bool = False
    """Whether the race checker can run its code."""
    has_tensor_cores: bool = False
    has_async_copies: bool = False
    has_grid_barrier: bool = True
    max_shared_bytes: int = 48 * 1024
    max_local_bytes: int = 256 * 1024
    max_parameter_bytes: int = 4096
    is_interruptible: bool = False
    """Whether Ctrl-C can end a running launch, for which every long loop has to poll."""
    has_thread_scheduler: bool = False
    """Whether `kernel.spin` yields to a scheduler of ours, which ends a failed launch's threads."""
    minimum_skips_nans: bool = True
    """Whether the native minimum and maximum of floats ignore even a signalling NaN."""
    newest_capability: int | None = None
    """If the code uses features that later GPUs lack, the last capability that runs it."""
    matrix_instructions: tuple[MatrixInstruction, ...] = ()
    has_tensor_maps: bool = False
    has_vector_atomics: bool = False
    max_block_bytes: int = MOST_SHARED_BYTES
    """The most shared memory of a block, static and dynamic together."""

    def runs_on(self, capability: int) -> bool:
        """Returns whether a processor of the same family, of this capability, runs the code."""
        return self.capability <= capability <= (self.newest_capability or capability)


_FIRST_PTX_VERSION = {
    50: 40,
    52: 41,
    53: 42,
    60: 50,
    61: 50,
    62: 50,
    70: 60,
    72: 61,
    75: 63,
    80: 70,
    86: 71,
    87: 74,
    88: 90,
    89: 78,
    90: 78,
    100: 86,
    101: 86,
    103: 88,
    110: 90,
    120: 87,
    121: 88,
}

_FIRST_SPECIFIC_VERSION = {90: 80, 100: 86, 101: 86, 103: 88, 110: 90, 120: 87, 121: 88}
"""The same for the `a` targets, which have every feature of one GPU and run on no other."""
_FIRST_FAMILY_VERSION = {100: 88, 101: 88, 103: 88, 110: 90, 120: 88, 121: 88}
"""The same for the `f` targets, which also run on later GPUs of the same major version."""
_BLOCK_KIB = {50: 48, 70: 96, 75: 64, 80: 163, 86: 99, 87: 163, 88: 99, 90: 227, 120: 99}
"""The shared memory that a block may have, from each capability on."""

_AMD_MODELS = {
    64: "gfx900 gfx906 gfx908 gfx90a gfx942 gfx950",
    32: "gfx1030 gfx1031 gfx1032 gfx1100 gfx1101 gfx1102 gfx1103 gfx1150 gfx1151 gfx1200 gfx1201",
}
"""AMD's GPU models, by the number of lanes in a wavefront."""

_X86_MODELS = {
    2: "x86-64-v2 nehalem westmere sandybridge ivybridge",
    3: "x86-64-v3 haswell broadwell skylake alderlake raptorlake meteorlake arrowlake sierraforest "
    "znver1 znver2 znver3",
    4: "x86-64-v4 skylake-avx512 cascadelake cooperlake icelake-client icelake-server tigerlake "
    "rocketlake sapphirerapids emeraldrapids graniterapids znver4 znver5",
}
"""LLVM's names for CPU models, by x86-64 microarchitecture level."""

CPU_TARGET = Target(
    "cpu", "cpu", CPU_ATOMICS, can_trace=True, is_interruptible=True, has_thread_scheduler=True
)


def _nvidia(capability: int, version: int, suffix: str = "") -> Target:
    name = f"sm_{capability}{suffix}"
    last_of_family = capability if capability == 101 else capability // 10 * 10 + 9
    return Target(
        name,
        "nvptx",
        ptx_atomics(capability),
        capability,
        version,
        "ptx",
        vector_bytes=16,
        has_tensor_cores=capability >= 80,
        matrix_instructions=ptx_matrix_instructions(name, capability),
        has_tensor_maps=capability >= 90,
        has_async_copies=capability >= 80,
        has_vector_atomics=capability >= 90,
        has_grid_barrier=capability >= 60,
        max_block_bytes=1024 * _BLOCK_KIB[max(x for x in _BLOCK_KIB if x <= capability)],
        newest_capability={"a": capability, "f": last_of_family}.get(suffix),
    )


_NVIDIA = [_nvidia(*pair) for pair in sorted(_FIRST_PTX_VERSION.items())]
_NOT_PORTABLE = [
    *(_nvidia(*pair, "a") for pair in _FIRST_SPECIFIC_VERSION.items()),
    *(_nvidia(*pair, "f") for pair in _FIRST_FAMILY_VERSION.items()),
]
_AMD = [
    Target(
        model,
        "amdgcn",
        AMD_ATOMICS,
        vector_bytes=16,
        warp_size=lanes,
        can_launch=False,
        minimum_skips_nans=False,
        max_block_bytes=64 * 1024,
        max_local_bytes=48 * 1024,  # LLVM exits if a call chain's frames pass 128 KiB
    )
    for lanes, models in _AMD_MODELS.items()
    for model in models.split()
]
_CPU_MODELS = [
    replace(CPU_TARGET, name=f"cpu:{model}", capability=level, can_trace=False)
    for level, models in _X86_MODELS.items()
    for model in models.split()
]
TARGETS = {
    target.name: target for target in (CPU_TARGET, *_NVIDIA, *_NOT_PORTABLE, *_AMD, *_CPU_MODELS)
}


def find_target(name: str) -> Target:
    """Returns the target called `name`, or raises `CompileError`."""
    if name in TARGETS:
        return TARGETS[name]
    is_model = str(name).startswith("cpu:") or f"cpu:{name}" in TARGETS
    shown = _CPU_MODELS if is_model else [CPU_TARGET, *_NVIDIA, *_NOT_PORTABLE, *_AMD]
    names = [target.name for target in shown]
    raise refusal(
        "E0501",
        f"there is no target `{name}`",
        suggestion(f"cpu:{name}" if f"cpu:{name}" in TARGETS else str(name), names)
        or 'name a GPU, such as "sm_90" or "gfx90a", or "cpu"',
        f"the {'CPU models' if is_model else 'targets'} are {listing(names, 'and')}",
    )


def nvidia_target(capability: int) -> Target | None:
    """Returns the newest target whose PTX runs on a GPU of this compute capability, if any."""
    return next((t for t in reversed(_NVIDIA) if t.capability <= capability), None)


def specific_target(capability: int) -> Target | None:
    """Returns the target that has every feature of a GPU, if it has some that later ones lack."""
    return TARGETS.get(f"sm_{capability}a")

"""Generates the fast path of a launch: one function with the guards, one pack and one driver call.

Anything unexpected, and any refusal by the driver, falls back on the slow path, which handles every
case and has the error messages. That includes a thread on which another context is current.
"""

import itertools
import struct
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ...compiler.job import Artifact
from ...core.abi.layout import STATUS_SLOTS, Parameter, slot_codes
from ...core.host.guards import number_slots, read_lines, scope_for
from ...core.types.arrays import ArrayInfo, describe_if_supported
from ...core.types.value_types import ArrayType
from ..arrays.base import DeviceArray
from ..arrays.strides import byte_range
from ..device import FastPath, Gate, Geometry, Launch, LaunchConfig, current
from ..instruments import attached
from ..interop.borrowed import is_exact_tensor
from .foreign_graphs import legacy_probe
from .ordering import Allocation, common_proxy_event, stream_without_waits

SIZES = struct.Struct("7I")
"""The start of a `CUlaunchConfig`: the grid, the block and the shared bytes."""
STREAM = "Q16x"
"""The rest of a `CUlaunchConfig`: the stream, and no attributes."""
_MAX_LAYOUTS = 256
_MAX_ADDRESSES = 256
_MAX_ADMITTED = 256

# A `break` falls back on the slow path.
_SOURCE = """
def bind(launcher, config, sizes, stream):
    def launch({parameters} /, *more, **keywords):
        try:
            while not (more or keywords or attached or {last} is MISSING):  # runs once
                kernel = launcher.function
                {reads}
                if stream or current.stream or {streams} or ('cupy' in modules and probe()):
                    if (raw_stream := stream_without_waits(stream, ({owners}), device)) is None:
                        if (proxy := common_proxy_event(stream, ({owners}))) is None: break
                        with lock:
                            pack(buffer, 0, sizes, stream.handle, status, next(tokens), {slots})
                            launched[identity] = loaded
                            if not go(): return proxy.advance(stream.handle)
                        break
                else: raw_stream = 0
                with lock:
                    pack(buffer, 0, sizes, raw_stream, status, next(tokens), {slots})
                    launched[identity] = loaded
                    if not go(): return
                break
        except unexpected: pass
        given = tuple([each for each in ({names} *more) if each is not MISSING])
        launcher.launch_slowly(config, given, keywords)
    return launch
"""
_GATE = [
    "if (computed := admitted.get(key := (sizes, {key}))) is None:",
    "    if (computed := admit(key, config[0], {slots})) is None: break",
]
_ARRAY_GUARDS = [
    "if type(v{n}) is not c{n} or v{n}._type is not t{n} or v{n}._place is not d{n}: break",
]
_TENSOR_GUARDS = [
    "if type(v{n}) is not t{n} or v{n}.dtype is not of{n} or v{n}.get_device() != d{n}: break",
    "if not (p{n} := v{n}.data_ptr()) or p{n} % size{n} or v{n}.is_neg(){conj}: break",
    "key = v{n}.shape if v{n}.is_contiguous() else (v{n}.shape, v{n}.stride())",
    "if (w{n} := layouts{n}.get(key)) is None and (w{n} := learn{n}(key, v{n})) is None: break",
    "if p{n} not in w{n}.addresses and not w{n}.fits(v{n}): break",
]


def kinds_of(arrays: Mapping[int, Any]) -> tuple[Any, ...]:
    """Returns what a fast path is specialised on: each array's class, and who allocated it."""
    return tuple((a.__class__, getattr(a, "_usage", None) is None) for a in arrays.values())


def make_fast_path(
    artifact: Artifact,
    launch_state: Mapping[str, Any],
    needs_no_check: Callable[[Geometry, int], bool],
    gate: Gate | None,
    arity: int,
    arrays: Mapping[int, Any],
) -> FastPath | None:
    """Generates a fast path for launches whose arrays have the classes and types of `arrays`.

    `arrays` are those of one launch, by the index of the read that finds each. `launch_state` has
    the loaded kernel's objects under their names in `_SOURCE`. Returns None unless each array is
    an `fp.Array` on memory of ours, or an aligned PyTorch tensor.
    """
    interface, parameters = artifact.interface, artifact.layout.parameters
    scope = scope_for(interface, exact=True) | dict(launch_state)
    scope |= {
        "attached": attached,
        "current": current,
        "stream_without_waits": stream_without_waits,
        "common_proxy_event": common_proxy_event,
        "unexpected": (AttributeError, RuntimeError, struct.error),
    }
    # Only CuPy captures blocking streams, so no other program pays for asking whether one does.
    scope |= {"modules": sys.modules, "probe": legacy_probe()}
    lines: dict[int, list[str]] = {}
    words: dict[int, tuple[str, str]] = {}
    streams, owners = dict[str, None](), dict[str, None]()
    for n, array in arrays.items():
        info = describe_if_supported(array)
        assert info
        size = 8 * len(info.words)
        if isinstance(array, DeviceArray) and type(info.owner) is Allocation:
            scope |= {f"c{n}": array.__class__, f"t{n}": info.type, f"d{n}": info.device}
            lines[n], words[n] = _ARRAY_GUARDS, (f"0Q{size}s", f"v{n}._packed")
            streams[f"v{n}._usage.last"] = owners[f"v{n}._memory.owner"] = None
        elif is_exact_tensor(array) and not info.address % info.type.element.alignment:
            layouts: dict[Any, _TensorLayout] = {}
            learn = _layout_learner(layouts, info.type, info.device)
            scope |= {f"t{n}": array.__class__, f"layouts{n}": layouts, f"learn{n}": learn}
            tensor: Any = array
            scope |= {f"of{n}": tensor.dtype, f"d{n}": tensor.get_device()}
            scope |= {f"size{n}": info.type.element.alignment}
            borrowed = info.owner._replace(keeper=None, has_moved=None)
            scope |= {"borrowed": borrowed, "current_handle": borrowed.get_handle}
            conj = " or v{n}.is_conj()" * (info.owner.dtype.kind == "c")
            lines[n] = [line.replace("{conj}", conj) for line in _TENSOR_GUARDS]
            words[n] = f"Q{size - 8}s", f"p{n}, w{n}.packed"
            streams["current_handle()"] = owners["borrowed"] = None
        else:
            return None

    numbered = [(interface.parameters[p.name], p.type) for p in parameters]
    slots = [
        words[n] if isinstance(type, ArrayType) else (slot_codes(type), number_slots(n, type))
        for n, type in numbered
    ]
    codes, values = "".join(code for code, _ in slots), ", ".join(values for _, values in slots)
    reads = read_lines(interface, "break", lines, "a{position}")
    if gate:
        tested = [isinstance(type, ArrayType) or type.is_integer for _, type in numbered]
        key = ", ".join(values for _, values in itertools.compress(slots, tested))
        reads += [line.format(key=key, slots=values) for line in _GATE]
        scope |= {"admitted": gate.admitted, "admit": _asking(gate, codes, parameters)}
    if computed := len(artifact.layout.computed):
        codes, values = f"{codes}0Q{8 * computed}s", f"{values}, computed"
    scope["pack"] = struct.Struct(f"{SIZES.size}s{STREAM}{STATUS_SLOTS}{codes}").pack_into
    source = _SOURCE.format(
        parameters="".join(f"a{i}=MISSING, " for i in range(arity)),
        names="".join(f"a{i}, " for i in range(arity)),
        last=f"a{arity - 1}",
        reads=("\n" + 16 * " ").join(reads),
        streams=" or ".join(streams),
        owners="".join(f"{owner}, " for owner in owners),
        slots=values,
    )
    exec(compile(source, "<fencepost launch>", "exec"), scope)
    bind = scope["bind"]

    def fast_path(launcher: Any, config: LaunchConfig) -> Launch | None:
        geometry, stream, shared_bytes = config
        if not needs_no_check(geometry, shared_bytes):
            return None
        return bind(launcher, config, SIZES.pack(*geometry, shared_bytes), stream)

    return fast_path


def _asking(gate: Gate, codes: str, parameters: Sequence[Parameter]) -> Callable[..., bytes | None]:
    """Returns a function that asks the gate about a launch, and remembers an admission.

    That function takes the parameters in the form that `codes` packs, and returns the computed
    slots packed.
    """
    pack = struct.Struct(codes).pack
    unpack = struct.Struct("".join(slot_codes(each.type) for each in parameters)).unpack

    def admit(key: Any, geometry: Geometry, *values: Any) -> bytes | None:
        if (computed := gate.admit(unpack(pack(*values)), geometry)) is None:
            return None
        if len(gate.admitted) >= _MAX_ADMITTED:
            gate.admitted.clear()
        gate.admitted[key] = packed = struct.pack(f"{len(computed)}Q", *computed)
        return packed

    return admit


class _TensorLayout:
    """A tensor's shape and strides, packed as the kernel takes them."""

    __slots__ = ("_bytes", "addresses", "packed")

    def __init__(self, info: ArrayInfo) -> None:
        self.packed, self._bytes = info.packed[8:], byte_range(info)[1] - info.address
        self.addresses: set[int] = set()
        """Addresses at which such a tensor fitted its storage. Resizing a storage moves it."""

    def fits(self, tensor: Any) -> bool:
        """Whether the tensor lies inside its storage, which `resize_` may have shrunk or freed."""
        storage, address = tensor.untyped_storage(), tensor.data_ptr()
        if address + self._bytes > storage.data_ptr() + storage.nbytes():
            return False
        if len(self.addresses) >= _MAX_ADDRESSES:
            self.addresses.clear()
        self.addresses.add(address)
        return True


def _layout_learner(
    layouts: dict[Any, _TensorLayout], type: ArrayType, device: str
) -> Callable[..., Any]:
    """Returns a function that adds a tensor's layout to `layouts`, if the code can take it."""

    def learn(key: Any, tensor: Any) -> _TensorLayout | None:
        info = describe_if_supported(tensor)
        if not info or (info.type, info.device) != (type, device):
            return None
        if len(layouts) >= _MAX_LAYOUTS:
            layouts.clear()
        layouts[key] = layout = _TensorLayout(info)
        return layout

    return learn

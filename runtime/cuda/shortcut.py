"""Generates one function that does all of a usual launch: its guards, one pack, one driver call.

Whatever it does not expect, and any refusal by the driver, sends the launch the long way, which
knows what to do and what to say. That includes a thread on which another context is current.
"""

from __future__ import annotations

import struct
import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from ...core.abi.layout import STATUS_SLOTS, slot_codes
from ...core.host.guards import number_slots, read_lines, scope_for
from ...core.types.arrays import ArrayInfo, describe_if_supported
from ...core.types.value_types import ArrayType
from ..arrays.array import Array
from ..arrays.strides import byte_range
from ..device import Config, Launch, Shortcut, current
from ..instruments import attached
from ..interop.foreign import is_plain_tensor
from ..warning import GENERATED
from .foreign_graphs import legacy_probe
from .ordering import Owner, common_bookmark, plain_stream

if TYPE_CHECKING:
    from .loader import CudaKernel

SIZES = struct.Struct("7I")
"""How a `CUlaunchConfig` starts: the grid, the block and the shared bytes."""
STREAM = "Q16x"
"""The rest of it: the stream, and no attributes."""
_MOST_LAYOUTS = 256
_MOST_ADDRESSES = 256

_SOURCE = """
def bind(host, config, sizes, queue):
    def launch({parameters} /, *more, **keywords):
        try:
            while not (more or keywords or attached or {last} is MISSING):  # once
                kernel = host._function
                {reads}
                if queue or current.queue or {streams} or ('cupy' in modules and probe()):
                    if (stream := plain_stream(queue, ({owners}), device)) is None:
                        if (mark := common_bookmark(queue, ({owners}))) is None: break
                        with lock:
                            pack(buffer, 0, sizes, queue.handle, status, next(tokens), {slots})
                            launched[identity] = loaded
                            if not go(): return mark.advance(queue.handle)
                        break
                else: stream = 0
                with lock:
                    pack(buffer, 0, sizes, stream, status, next(tokens), {slots})
                    launched[identity] = loaded
                    if not go(): return
                break
        except unexpected: pass
        given = tuple([each for each in ({names} *more) if each is not MISSING])
        host._launch_the_long_way(config, given, keywords)
    return launch
"""
_OURS = [
    "if type(v{n}) is not Array or v{n}._type is not t{n} or v{n}._device is not d{n}: break",
]
_TENSOR = [
    "if type(v{n}) is not t{n} or v{n}.dtype is not of{n} or v{n}.get_device() != d{n}: break",
    "if not (p{n} := v{n}.data_ptr()) or p{n} % size{n} or v{n}.is_neg(){conj}: break",
    "key = v{n}.shape if v{n}.is_contiguous() else (v{n}.shape, v{n}.stride())",
    "if (w{n} := layouts{n}.get(key)) is None and (w{n} := learn{n}(key, v{n})) is None: break",
    "if p{n} not in w{n}.addresses and not w{n}.fits(v{n}): break",
]


def make_shortcut(loaded: CudaKernel, arity: int, arrays: Mapping[int, Any]) -> Shortcut | None:
    """`arrays` are those of a launch, by read. It serves others of the same classes and types."""
    interface, parameters = loaded.artifact.interface, loaded.artifact.layout.parameters
    scope = scope_for(interface, exact=True) | loaded.launch_parts()
    scope |= {
        "Array": Array,
        "attached": attached,
        "current": current,
        "plain_stream": plain_stream,
    }
    scope |= {"common_bookmark": common_bookmark}
    scope |= {"unexpected": (AttributeError, RuntimeError, struct.error)}
    # Only CuPy captures blocking streams, so no other program pays for asking whether one does.
    scope |= {"modules": sys.modules, "probe": legacy_probe()}
    lines: dict[int, list[str]] = {}
    words: dict[int, tuple[str, str]] = {}
    streams, owners = dict[str, None](), dict[str, None]()
    for n, array in arrays.items():
        info = describe_if_supported(array)
        assert info
        size = 8 * len(info.words)
        if type(array) is Array and type(info.owner) is Owner:
            scope |= {f"t{n}": info.type, f"d{n}": array._device}  # pyright: ignore[reportPrivateUsage]
            lines[n], words[n] = _OURS, (f"0Q{size}s", f"v{n}._packed")
            streams[f"v{n}._usage.last"] = owners[f"v{n}._memory.owner"] = None
        elif is_plain_tensor(array) and not info.address % info.type.element.alignment:
            layouts: dict[Any, _Layout] = {}
            learn = _learner(layouts, info.type, info.device)
            scope |= {f"t{n}": array.__class__, f"layouts{n}": layouts, f"learn{n}": learn}
            tensor: Any = array
            scope |= {f"of{n}": tensor.dtype, f"d{n}": tensor.get_device()}
            scope |= {f"size{n}": info.type.element.alignment}
            borrowed = info.owner._replace(keeper=None, has_moved=None)
            scope |= {"borrowed": borrowed, "its": borrowed.handle}
            conj = " or v{n}.is_conj()" * (info.owner.dtype.kind == "c")
            lines[n] = [line.replace("{conj}", conj) for line in _TENSOR]
            words[n] = f"Q{size - 8}s", f"p{n}, w{n}.packed"
            streams["its()"] = owners["borrowed"] = None
        else:
            return None

    numbered = [(interface.parameters[p.name], p.type) for p in parameters]
    slots = [
        words[n] if isinstance(type, ArrayType) else (slot_codes(type), number_slots(n, type))
        for n, type in numbered
    ]
    codes = "".join(code for code, _ in slots)
    scope["pack"] = struct.Struct(f"{SIZES.size}s{STREAM}{STATUS_SLOTS}{codes}").pack_into
    source = _SOURCE.format(
        parameters="".join(f"a{i}=MISSING, " for i in range(arity)),
        names="".join(f"a{i}, " for i in range(arity)),
        last=f"a{arity - 1}",
        reads=("\n" + 16 * " ").join(read_lines(interface, "break", lines, "a{position}")),
        streams=" or ".join(streams),
        owners="".join(f"{owner}, " for owner in owners),
        slots=", ".join(values for _, values in slots),
    )
    exec(compile(source, GENERATED, "exec"), scope)
    bind = scope["bind"]

    def shortcut(host: Any, config: Config) -> Launch | None:
        geometry, queue, shared_bytes = config
        if not loaded.needs_no_check(geometry, shared_bytes):
            return None
        return bind(host, config, SIZES.pack(*geometry, shared_bytes), queue)

    return shortcut


class _Layout:
    """A tensor's shape and strides."""

    __slots__ = ("_bytes", "addresses", "packed")

    def __init__(self, info: ArrayInfo) -> None:
        self.packed, self._bytes = info.packed[8:], byte_range(info)[1] - info.address
        self.addresses: set[int] = set()
        """Where such a tensor was seen to fit. Resizing a storage gives it another address."""

    def fits(self, tensor: Any) -> bool:
        """Whether it lies inside its storage, which `resize_` may have shrunk or freed."""
        storage, address = tensor.untyped_storage(), tensor.data_ptr()
        if address + self._bytes > storage.data_ptr() + storage.nbytes():
            return False
        if len(self.addresses) >= _MOST_ADDRESSES:
            self.addresses.clear()
        self.addresses.add(address)
        return True


def _learner(layouts: dict[Any, _Layout], type: ArrayType, device: str) -> Callable[..., Any]:
    def learn(key: Any, tensor: Any) -> _Layout | None:
        info = describe_if_supported(tensor)
        if not info or (info.type, info.device) != (type, device):
            return None
        if len(layouts) >= _MOST_LAYOUTS:
            layouts.clear()
        layouts[key] = layout = _Layout(info)
        return layout

    return learn

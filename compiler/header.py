"""Writes the C header with which a HIP or CUDA host program launches a compiled kernel."""

import re
import struct
from collections import Counter

from ..core.abi import status
from ..core.abi.status import Site
from ..core.abi.tiling import TENSOR_MAP_BYTES
from ..core.types.value_types import ArrayType
from .job import Artifact

_C_TYPES = {"?": "bool", "f": "float", "d": "double"}
_STATUS_CONSTANTS = (
    *("STATUS_WORDS", "RECORD_ADDRESS", "OUTPUT_ADDRESS", "OUTPUT_CURSOR", "OUTPUT_WORDS"),
    *("RECORD_WORDS", "RECORD_TOKEN", "RECORD_SITE", "RECORD_THREAD", "RECORD_BLOCK"),
    *("RECORD_VALUES", "GRID_BARRIER"),
)


def _c_string(text: str) -> str:
    """Returns a C string literal."""
    data = text.encode(errors="backslashreplace")
    safe = (chr(b) if 32 <= b < 127 and b not in b'"\\?' else f"\\{b:03o}" for b in data)
    return f'"{"".join(safe)}"'


def _describe(site: Site) -> str:
    place = "".join(f"{frame.span.file}:{frame.span.line}: " for frame in site.frames[:1])
    return place + ": ".join(filter(None, (site.exception, *site.templates)))


def header_for(artifact: Artifact) -> str:
    name, layout = artifact.symbol, artifact.layout
    arrays = {p.name for p in layout.parameters if isinstance(p.type, ArrayType)}
    fields, taken = list[str](), Counter[str]()
    conditions, computed, _ = artifact.assumptions
    for position, (path, offset, code) in enumerate(layout.slots()[: len(layout.codes)]):
        integer = f"{'u' * code.isupper()}int{8 * struct.calcsize(code)}_t"
        is_pointer = position == 0 or (position > 1 and path in arrays and code == "Q")
        # The prefix keeps a parameter apart from C's keywords and macros.
        field = "arg_" * (position > 1) + "_".join(re.findall(r"[A-Za-z0-9]+", path))
        taken[field] += 1
        field += f"__{taken[field]}" * (taken[field] > 1)
        type = "void *" if is_pointer else _C_TYPES.get(code, integer) + " "
        value = f", the value of {path}" * (path in computed)
        fields.append(f"    {type}{field}; /* at {offset}{value} */")
    for at, each in enumerate(layout.tiling.tensor_maps):
        field = f"uint8_t tensor_map_{at}[{TENSOR_MAP_BYTES}] __attribute__((aligned(64)))"
        what = _c_string(str(each)).replace("*", r"\052")
        fields.append(f"    {field}; /* at {layout.map_offsets[at]}, a CUtensorMap of {what} */")
    walk, (threads, tile_bytes, maps) = artifact.walk, layout.tiling
    facts = {
        "arguments_size": layout.map_offsets.stop,
        "is_cooperative": artifact.cooperative,
        "is_recursive": artifact.recursive,
        "prints": artifact.prints,
        **({"walk_axis": walk.axis, "walk_width": walk.width} if walk else {}),
        **({"block_threads": threads, "dynamic_shared_bytes": tile_bytes} if threads else {}),
    }
    lines = [
        f"/* The kernel `{name}`, compiled by fencepost for {artifact.target.name}. */",
        *(f"/* It is correct only for a launch with {condition} */" for condition in conditions),
        *["/* Give the launch the address of each field, and not the struct as one buffer. */"][
            : len(maps)
        ],
        "#pragma once",
        "#include <stdbool.h>",
        "#include <stdint.h>",
        "",
        "#ifndef FENCEPOST_STATUS_WORDS",
        *(f"#define FENCEPOST_{word} {getattr(status, word)}" for word in _STATUS_CONSTANTS),
        "#endif",
        "",
        f"#define {name}_symbol {_c_string(name)}",
        *(f"#define {name}_{fact} {int(value)}" for fact, value in facts.items()),
        "",
        f"struct {name}_arguments {{",
        *fields,
        "};",
        "",
        f"static const char *const {name}_sites[] = {{",
        *(f"    {_c_string(_describe(site))}," for site in artifact.sites),
        "    0,",
        "};",
    ]
    return "\n".join(lines) + "\n"

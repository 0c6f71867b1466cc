"""What a module says about itself. Every stage carries all that the later ones need."""

import inspect
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import Any, TypeVar, cast

from xdsl.dialects.builtin import (
    ArrayAttr,
    DictionaryAttr,
    IntegerAttr,
    ModuleOp,
    StringAttr,
    UnitAttr,
    i1,
    i64,
)
from xdsl.ir import Attribute, Operation

from ..core import limits
from ..core.abi.assumptions import Assumptions
from ..core.abi.call_signature import parse_signature, spell_signature
from ..core.abi.domain import Walk
from ..core.abi.layout import Layout, Parameter
from ..core.abi.tiling import TensorMap, Tiling
from ..core.errors import refusal
from ..core.settings import Options
from ..core.targets.target import Target, find_target
from ..core.types.signatures import parse_type
from .attributes import erased, text_attribute, text_of

FORMAT_VERSION = 2
"""Of IR as text. Every earlier version has to be read too. Version 2 only adds to version 1."""

VERSION = "kernel.version"
TARGET = "kernel.target"
TARGET_FIXED = "kernel.target_fixed"
OPTIONS = "kernel.options"
SIGNATURE = "kernel.signature"
PARAMETERS = "kernel.parameters"
BY_KEYWORD = "kernel.by_keyword"
ADDED = "kernel.added"
CONSTANTS = "kernel.constants"
SOURCES = "kernel.sources"
OVER = "kernel.over"
SHAPE = "kernel.shape"
WALK = "kernel.walk"
WARP_SIZE = "kernel.warp_size"
FUSED = "kernel.fused"
LAUNCH = "kernel.launch"
ASSUMED = "kernel.assumed"
COMPUTED = "kernel.computed"
OBSERVED = "kernel.observed"
TILES = "kernel.tiles"
TENSOR_MAPS = "kernel.tensor_maps"
LOWERED = "kernel.lowered"

MAY_FIX_CONSTANTS = "may_fix_constants()"
"""An entry of `kernel.launch` that lets passes assume exact values, and not just bounds."""

MEANINGS = {
    VERSION: "The version of this format.",
    TARGET: "What the kernel is being compiled for.",
    TARGET_FIXED: "Present once a pass has made choices that hold for that target alone.",
    OPTIONS: "Those of `@fp.kernel`. `checked` has had its effect at capture.",
    SIGNATURE: "The entries between the brackets of the kernel's `def`.",
    PARAMETERS: '`"name: type"` for each number or array that a launch passes. A name such as '
    "`queue.items` is a path from an argument. The entry function's arguments are the first ones.",
    BY_KEYWORD: "The parameters that no argument leads to, such as a global array.",
    ADDED: "The parameters that came from `add_argument`.",
    CONSTANTS: '`"path: repr"` for each part of an argument that was compiled in.',
    SOURCES: "The path behind each short file name in a location.",
    OVER: "The number of axes of the shape, if the kernel is launched with `k.over(shape)`.",
    SHAPE: "For a converted `func.func`, an expression on its arguments for each axis of that "
    "shape. If there is none, a call runs one thread.",
    WALK: "After `coarsen`: the axis that threads walk along, how many indices each takes, and two "
    "hints for the shape of a block.",
    WARP_SIZE: "The lanes that a warp was taken to have, if the IR depends on that.",
    FUSED: "True after `fuse-multiply-add`. No other product and sum are then fused.",
    LAUNCH: '`"name = value"` for each integer of the launch that the code is being compiled for. '
    "`fp.load_ir` drops it, unless the IR already has assumptions.",
    ASSUMED: "The conditions on a launch under which the code is correct. Each launch tests them.",
    COMPUTED: "The expressions on a launch whose values `kernel.computed` gives.",
    OBSERVED: "The other conditions that passes found true of the launch, for the disk cache.",
    TILES: "The threads that a block must have for the kernel's tiles, and after `expand-tiles` "
    "the dynamic shared memory that those take.",
    TENSOR_MAPS: "The arrays that the copy engine reads. The launch passes a description of each.",
    LOWERED: "After `lower-to-llvm`: the symbol to launch, and each place that raises or prints.",
}

_A = TypeVar("_A", bound=Attribute)


def _of_kind(attribute: Attribute | None, kind: type[_A], name: str, example: str) -> _A:
    if not isinstance(attribute, kind):
        fault = "has no" if attribute is None else "has a malformed"
        help = f"start from a stage that fencepost printed; it looks like `{name} = {example}`"
        raise refusal("E0507", f"the module {fault} `{name}`", help)
    return attribute


def texts_of(module: ModuleOp, name: str) -> list[str]:
    """An attribute that is a list of strings."""
    entries = module.attributes.get(name, ArrayAttr[Attribute]([]))
    listed = _of_kind(entries, ArrayAttr, name, '["a"]')  # pyright: ignore
    return [text_of(_of_kind(entry, StringAttr, name, '["a"]')) for entry in listed]  # pyright: ignore


def set_texts(module: ModuleOp, name: str, texts: Iterable[str]) -> None:
    module.attributes[name] = ArrayAttr([text_attribute(text) for text in texts])


def _table(module: ModuleOp, name: str) -> Mapping[str, Attribute]:
    return _of_kind(
        module.attributes.get(name, DictionaryAttr({})), DictionaryAttr, name, "{}"
    ).data


def set_version(module: ModuleOp) -> None:
    module.attributes[VERSION] = IntegerAttr(FORMAT_VERSION, i64)


def _module_around(op: Operation) -> ModuleOp:
    return cast(ModuleOp, op.get_toplevel_object())


def target_of(op: Operation) -> Target:
    """What a module, or the module around an op, is being compiled for."""
    attribute = _module_around(op).attributes.get(TARGET)
    return find_target(_of_kind(attribute, StringAttr, TARGET, '"sm_90"').data)


def set_target(module: ModuleOp, target: Target) -> None:
    module.attributes[TARGET] = StringAttr(target.name)


def fix_target(module: ModuleOp) -> None:
    """Notes that the module now suits its target alone, so that saved IR is not run on another."""
    module.attributes[TARGET_FIXED] = UnitAttr()


def is_lowered(module: ModuleOp) -> bool:
    return LOWERED in module.attributes


def _numbers(module: ModuleOp, table: str, example: str) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, attribute in _table(module, table).items():
        number: Any = _of_kind(attribute, IntegerAttr, table, example)  # pyright: ignore
        values[name] = bool(number.value.data) if number.type == i1 else number.value.data
    return values


def _set_numbers(module: ModuleOp, table: str, values: Mapping[str, int | None]) -> None:
    module.attributes[table] = DictionaryAttr(
        {
            name: IntegerAttr(int(v), i1 if isinstance(v, bool) else i64)
            for name, v in values.items()
            if v is not None
        }
    )


def options_of(op: Operation) -> Options:
    """The options of the kernel that a module or an op belongs to."""
    return Options(**_numbers(_module_around(op), OPTIONS, "{contract = true}"))


def set_options(module: ModuleOp, options: Options) -> None:
    _set_numbers(module, OPTIONS, asdict(options))


def rank_of(module: ModuleOp) -> int | None:
    """None for a kernel that is launched with a grid and a block."""
    if OVER not in module.attributes:
        return None
    rank: int = _of_kind(module.attributes[OVER], IntegerAttr, OVER, "2").value.data  # pyright: ignore
    if not 0 <= rank <= limits.RANK:
        raise ValueError(f"a shape has from 0 to {limits.RANK} axes")
    return rank


def set_rank(module: ModuleOp, rank: int) -> None:
    module.attributes[OVER] = IntegerAttr(rank, i64)


def warp_size_of(module: ModuleOp) -> int | None:
    if WARP_SIZE not in module.attributes:
        return None
    return _of_kind(module.attributes[WARP_SIZE], IntegerAttr, WARP_SIZE, "32").value.data  # pyright: ignore


def set_warp_size(module: ModuleOp, lanes: int) -> None:
    module.attributes[WARP_SIZE] = IntegerAttr(lanes, i64)


def walk_of(module: ModuleOp) -> Walk | None:
    if WALK not in module.attributes:
        return None
    walk, rank = (
        Walk(**_numbers(module, WALK, "{axis = 0, width = 4, is_tiled = 0, is_light = 1}")),
        rank_of(module),
    )
    if rank is None or walk.width < 0 or not 0 <= walk.axis < max(rank, 1):
        raise ValueError(f"it does not fit `{OVER}`")
    return walk


def set_walk(module: ModuleOp, walk: Walk) -> None:
    _set_numbers(module, WALK, walk._asdict())


def layout_of(module: ModuleOp) -> Layout:
    """The kernel's parameters."""
    pairs = (entry.partition(":") for entry in texts_of(module, PARAMETERS))
    parameters = tuple(Parameter(name.strip(), parse_type(type)) for name, _, type in pairs)
    return Layout(parameters, rank_of(module), tuple(texts_of(module, COMPUTED)), tiling_of(module))


def tiling_of(module: ModuleOp) -> Tiling:
    """What the kernel's tiles need of a launch."""
    maps = tuple(map(TensorMap.parse, texts_of(module, TENSOR_MAPS)))
    return Tiling(**_numbers(module, TILES, "{threads = 256}"), tensor_maps=maps)


def set_tiling(module: ModuleOp, tiling: Tiling) -> None:
    _set_numbers(module, TILES, {"threads": tiling.threads, "shared_bytes": tiling.shared_bytes})
    if tiling.tensor_maps:
        set_texts(module, TENSOR_MAPS, map(str, tiling.tensor_maps))


def launch_of(module: ModuleOp) -> dict[str, int]:
    """The values of the launch that the code is being compiled for, by name; none if general."""
    pairs = (entry.partition(" = ") for entry in texts_of(module, LAUNCH))
    return {name: int(value) for name, _, value in pairs}


def set_launch(module: ModuleOp, values: Mapping[str, int]) -> None:
    set_texts(module, LAUNCH, (f"{name} = {value}" for name, value in values.items()))


def assumptions_of(module: ModuleOp) -> Assumptions:
    return Assumptions(*(tuple(texts_of(module, name)) for name in (ASSUMED, COMPUTED, OBSERVED)))


def set_assumptions(module: ModuleOp, *parts: Sequence[str]) -> None:
    """Stores the fields of `Assumptions`, in their order."""
    for name, texts in zip((ASSUMED, COMPUTED, OBSERVED), parts, strict=True):
        if texts:
            set_texts(module, name, texts)
        else:
            module.attributes.pop(name, None)


def set_parameters(module: ModuleOp, parameters: Sequence[Parameter]) -> None:
    set_texts(module, PARAMETERS, (f"{p.name}: {erased(p.type)}" for p in parameters))


def signature_of(module: ModuleOp) -> inspect.Signature:
    """How the kernel is called. By default it takes its parameters in order."""
    if SIGNATURE in module.attributes:
        return parse_signature(texts_of(module, SIGNATURE))
    named = {*texts_of(module, BY_KEYWORD), *texts_of(module, ADDED)}
    return parse_signature([p.name for p in layout_of(module).parameters if p.name not in named])


def set_signature(module: ModuleOp, signature: inspect.Signature) -> None:
    set_texts(module, SIGNATURE, spell_signature(signature))


def sources_of(module: ModuleOp) -> dict[str, str]:
    """The path of each source file, by its name in locations."""
    return {
        name: text_of(_of_kind(path, StringAttr, SOURCES, '{a.py = "/path/a.py"}'))
        for name, path in _table(module, SOURCES).items()
    }


def set_sources(module: ModuleOp, sources: Mapping[str, str]) -> None:
    module.attributes[SOURCES] = DictionaryAttr(
        {name: text_attribute(path) for name, path in sources.items()}
    )

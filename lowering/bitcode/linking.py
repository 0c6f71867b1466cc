"""Gives a module private copies of the functions that it calls, if it calls any."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from xdsl.dialects.builtin import ModuleOp

from ..backend import LibraryCache
from ..llvm.api import binding, ir, parsing
from . import users
from .files import Bitcode
from .libraries import DeviceLibrary, definitions
from .trial import Processor, try_compiling

_CONSTANT_SPACE = 4


class Linkage(NamedTuple):
    """What a target links. With no libraries, the process provides what is left."""

    processor: Processor
    libraries: Sequence[DeviceLibrary] = ()
    """The first has the math functions."""
    needs_own_model: bool = False
    """Whether bitcode for another model of the same kind will not do."""
    controls: Mapping[str, int] = {}
    """The constants by which its libraries ask how to behave."""


def _undefined(module: Any) -> list[Any]:
    symbols = (*module.functions, *module.global_variables)
    return [each for each in symbols if each.is_declaration and not each.name.startswith("llvm.")]


def link(
    source: ModuleOp, module: Any, context: Any, linkage: Linkage, cache: LibraryCache
) -> None:
    """`module` is the export of `source`."""
    externs = users.declared_in(source)
    if not externs and not (linkage.libraries and any(f.is_declaration for f in module.functions)):
        return
    own = {each.name for each in definitions(module)}

    def take_in(other: Any) -> None:
        other.triple, other.data_layout = module.triple, module.data_layout
        module.link_in(other, preserve=True)

    model = linkage.processor.model if linkage.needs_own_model else None
    for paths, names in externs.items():
        with users.for_target(paths, module.triple, model, context) as (bitcode, other):
            users.keep_wanted(bitcode, other, [module.get_function(name) for name in names])
            if linkage.libraries:
                users.use_math_of(linkage.libraries[0], other)
                _require_whole(bitcode, other, linkage)
            users.require_features(bitcode, other, linkage.processor)
            try_compiling(bitcode, other.as_bitcode(), module.triple, linkage.processor)
            try:
                take_in(other)
            except RuntimeError as error:
                raise bitcode.fault("cannot be linked", str(error).strip()[:300]) from None
    for library in linkage.libraries:
        wanted = [each.name for each in _undefined(module) if each.name.startswith(library.prefix)]
        for piece in library.pieces(wanted, cache, reuse=True) if wanted else ():
            with parsing(), binding.parse_bitcode(piece, context) as other:
                take_in(other)
    if asked := [each for each in _undefined(module) if each.name in linkage.controls]:
        with binding.parse_assembly(_constants(asked, linkage.controls), context) as other:
            take_in(other)
    for each in definitions(module):
        if each.name not in own:
            each.linkage = "internal"


def _require_whole(bitcode: Bitcode, module: Any, linkage: Linkage) -> None:
    provided = (*(library.prefix for library in linkage.libraries), *linkage.controls, "__nvvm_")
    if missing := [each.name for each in _undefined(module) if not each.name.startswith(provided)]:
        help = "define it in the same file, or join several with `llvm-link`"
        raise bitcode.fault(f"uses `{min(missing)}`, which a GPU does not have", help=help)


def _constants(asked: Sequence[Any], values: Mapping[str, int]) -> str:
    module = ir.Module(context=ir.Context())
    for each in asked:
        type = ir.IntType(each.global_value_type.type_width)
        constant = ir.GlobalVariable(module, type, each.name, _CONSTANT_SPACE)
        constant.global_constant, constant.initializer = True, ir.Constant(type, values[each.name])
    return str(module)

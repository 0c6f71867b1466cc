"""Links the external functions that a module calls into it, as internal definitions."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from xdsl.dialects.builtin import ModuleOp

from ..backend import LibraryCache
from ..llvm.api import binding, ir, parsing
from . import externs
from .files import Bitcode
from .libraries import DeviceLibrary, definitions
from .trial import Processor, try_compiling

_RESOLVED_BY_LLVM = "__nvvm_"
"""The prefix of functions that LLVM replaces itself, such as `__nvvm_reflect`."""


class Linkage(NamedTuple):
    """What a target links with. If it has no libraries, the process resolves undefined symbols."""

    processor: Processor
    libraries: Sequence[DeviceLibrary] = ()
    """The device libraries. The first one has the math functions."""
    needs_exact_model: bool = False
    """Whether a user's bitcode is refused if it is for another model of the same architecture."""
    control_constants: Mapping[str, int] = {}
    """The values of the global constants that the libraries read to choose their behaviour."""
    constant_space: int = 0
    """The address space of those constants."""
    emits_objects: bool = True
    """Whether LLVM can emit an object file for the target, and not only assembly."""


def _undefined(module: Any) -> list[Any]:
    symbols = (*module.functions, *module.global_variables)
    return [each for each in symbols if each.is_declaration and not each.name.startswith("llvm.")]


def link(
    source: ModuleOp, module: Any, context: Any, linkage: Linkage, cache: LibraryCache
) -> None:
    """Links `fp.extern` files and device libraries into `module`, the LLVM export of `source`."""
    declared = externs.externs_in(source)
    if not declared and not (linkage.libraries and any(f.is_declaration for f in module.functions)):
        return
    own = {each.name for each in definitions(module)}

    def link_in(other: Any) -> None:
        other.triple, other.data_layout = module.triple, module.data_layout
        module.link_in(other, preserve=True)

    model = linkage.processor.model if linkage.needs_exact_model else None
    for paths, names in declared.items():
        with externs.open_for_target(paths, module.triple, model, context) as (bitcode, other):
            externs.keep_only_declared(
                bitcode, other, [module.get_function(name) for name in names]
            )
            if linkage.libraries:
                externs.redirect_math_calls(linkage.libraries[0], other)
                _require_resolved(bitcode, other, linkage)
            externs.require_features(bitcode, other, linkage.processor)
            try_compiling(
                bitcode,
                other.as_bitcode(),
                module.triple,
                linkage.processor,
                as_object=linkage.emits_objects,
            )
            try:
                link_in(other)
            except RuntimeError as error:
                raise bitcode.error("cannot be linked", str(error).strip()[:300]) from None
    for library in linkage.libraries:
        wanted = [each.name for each in _undefined(module) if each.name.startswith(library.prefix)]
        for piece in library.pieces(wanted, cache, reuse=True) if wanted else ():
            with parsing(), binding.parse_bitcode(piece, context) as other:
                link_in(other)
    if asked := [each for each in _undefined(module) if each.name in linkage.control_constants]:
        with binding.parse_assembly(_define_constants(asked, linkage), context) as other:
            link_in(other)
    for each in definitions(module):
        if each.name not in own:
            each.linkage = "internal"


def _require_resolved(bitcode: Bitcode, module: Any, linkage: Linkage) -> None:
    """Refuses a user's module that refers to a symbol that linking will not define."""
    provided = (
        *(library.prefix for library in linkage.libraries),
        *linkage.control_constants,
        _RESOLVED_BY_LLVM,
    )
    if missing := [each.name for each in _undefined(module) if not each.name.startswith(provided)]:
        help = "define it in the same file, or join several with `llvm-link`"
        raise bitcode.error(f"uses `{min(missing)}`, which a GPU does not have", help=help)


def _define_constants(declarations: Sequence[Any], linkage: Linkage) -> str:
    """Returns LLVM IR that defines each declared control constant with its value."""
    module = ir.Module(context=ir.Context())
    for each in declarations:
        type = ir.IntType(each.global_value_type.type_width)
        constant = ir.GlobalVariable(module, type, each.name, linkage.constant_space)
        constant.global_constant = True
        constant.initializer = ir.Constant(type, linkage.control_constants[each.name])
    return str(module)

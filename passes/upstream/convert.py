"""`convert-to-kernel`: makes a kernel of a function in MLIR's own dialects."""

import keyword
import re
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import arith
from xdsl.dialects.builtin import IndexType, MemRefType, ModuleOp, UnrankedMemRefType, i1
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass

from ...core.abi.layout import Parameter
from ...core.messages.diagnostics import listing
from ...core.settings import Options
from ...core.targets.geometry import Axis, Coordinate
from ...core.targets.target import CPU_TARGET
from ...core.types.value_types import INT, Space
from ...dialects import module as header
from ...dialects.attributes import ir_type
from ...dialects.builder import Builder
from ...dialects.io.verification import find_fault, is_kernel
from ...dialects.ops.functions import FuncOp, ReturnOp
from ...dialects.ops.threads import CoordinateOp
from ...dialects.upstream.parser import name_of
from . import control, gpu, memory
from .converter import MALFORMED_HELP, Converter, part
from .parallel import launch_over_a_shape
from .stock import lower_with_xdsl

_REGISTER_THEIR_RULES = control, gpu
_VIEWS = re.compile(r"memref\.(\w*cast|\w*view|\w+_shape|transpose|assume_\w+|extract_strided_\w+)")
_READERS = ("memref.load", "affine.load", "memref.dim", "memref.rank")


@dataclass(frozen=True)
class ConvertToKernel(ModulePass):
    """Converts `gpu`, `func`, `scf`, `memref`, `affine`, `index`, `arith` and `math`.

    xDSL's own passes lower `linalg` and `stencil` first. The kernel is the function called `entry`.
    By default it is the only `gpu.func` that is a kernel, or else the only `func.func` that nothing
    calls. A module that is a kernel already stays as it is.
    """

    name = "convert-to-kernel"

    entry: str | None = None

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if is_kernel(op):
            return
        c = Converter(Builder(Block(), op.location), {}, header.sources_of(op))
        lower_with_xdsl(c, ctx, op)
        ops = [*op.walk()]
        c.symbols |= {
            name.data: x
            for x in ops
            if hasattr(name := part(x, "sym_name"), "data")
            and x.name != op.name
            and name_of(x) != "gpu.module"
        }
        function = self._choose(c, ops)
        products = [x for x in ops if name_of(x) == "arith.mulf"]
        may_fuse = all(re.search("contract|fast>", str(part(x, "fastmath"))) for x in products)
        c.locate(function)
        entry, parameters = c.guarded(function, lambda: _convert(c, function))
        for old in [*op.ops]:
            old.detach()
        op.body.block.add_op(entry)
        _describe(op, parameters, Options(contract=may_fuse), uses_warps=c.uses_warps)
        if fault := find_fault(op):
            c.ir.location = fault.op.location
            c.refuse(
                f"this op is malformed, since after conversion {fault.message}", MALFORMED_HELP
            )
        if name_of(function) == "func.func" and not c.uses_threads:
            launch_over_a_shape(op, entry)

    def _choose(self, c: Converter, ops: list[Operation]) -> Operation:
        called = {str(part(op, "callee")) for op in ops}
        defined = {
            name: op
            for name, op in c.symbols.items()
            if name_of(op) in ("gpu.func", "func.func") and op.regions and op.regions[0].blocks
        }
        found = [x for x, op in defined.items() if part(op, "gpu.kernel") or part(op, "kernel")]
        found = found or [name for name in defined if f"@{name}" not in called]
        public = [x for x in found if "private" not in str(part(defined[x], "sym_visibility"))]
        found = [self.entry] if self.entry in defined else public or found
        if len(found) != 1 or self.entry not in (None, *defined):
            c.locate(defined[found[-1]] if found else ops[-1])
            if not defined:
                c.refuse("there is no function in this IR", "give it a `gpu.func` or a `func.func`")
            help = "choose one, with a pipeline that starts with `convert-to-kernel{entry=NAME}`"
            c.refuse(
                f"the kernel could be {listing(f'`{name}`' for name in found or defined)}", help
            )
        return defined[found[0]]


def _is_only_read(c: Converter, argument: SSAValue) -> bool:
    values = {argument: None}
    for value in (pending := [argument]):
        for use in value.uses:
            op, name = use.operation, name_of(use.operation)
            if _VIEWS.fullmatch(name):
                more = op.results[:1]
            elif name == "func.call" and (
                callee := c.symbols.get(part(op, "callee").root_reference.data)
            ):
                more = [block.args[use.index] for block in callee.regions[0].blocks]
            elif name in _READERS or (name, use.index) == ("memref.copy", 0):
                continue
            else:
                return False
            pending += [x for x in more if x not in values]
            values |= dict.fromkeys(more)
    return True


def _parameter(c: Converter, argument: SSAValue, taken: list[Parameter]) -> Parameter:
    name = re.sub(r"\W", "_", argument.name_hint or f"arg{len(taken)}")
    while keyword.iskeyword(name) or name in (each.name for each in taken):
        name += "_"
    type = argument.type
    if not isinstance(argument.type, MemRefType | UnrankedMemRefType):
        return Parameter(name, INT if isinstance(type, IndexType) else c.scalar_type(type))
    return Parameter(
        name, memory.array_of(c, type, Space.GLOBAL, readonly=_is_only_read(c, argument))
    )


def _convert(c: Converter, function: Operation) -> tuple[FuncOp, list[Parameter]]:
    ir, location, type = c.ir, c.ir.location, part(function, "function_type")
    if type.outputs:
        help = "write them to a memref, as after `mlir-opt --buffer-results-to-out-params`"
        c.refuse("a kernel cannot return values", help)
    arguments, count = function.regions[0].blocks[0].args, len(type.inputs)
    parameters, values = list[Parameter](), list[SSAValue]()
    for argument in arguments[:count]:
        parameters.append(own := _parameter(c, argument, parameters))
        values.append(value := c.body.insert_arg(ir_type(own.type), len(values)))
        value.name_hint, c.declared[value] = own.name, argument.type
    shared = getattr(getattr(part(function, "workgroup_attributions"), "value", None), "data", 0)
    for at, argument in enumerate(arguments[count:]):
        values.append(
            memory.allocate(c, argument.type, Space.SHARED if at < shared else Space.LOCAL)
        )
    for name, coordinate in ("block", Coordinate.BLOCK_DIM), ("grid", Coordinate.GRID_DIM):
        if sizes := part(function, f"known_{name}_size") or part(
            function, f"gpu.known_{name}_size"
        ):
            holds = ir.constant(1, i1)
            for axis, size in zip(Axis, sizes.get_values(), strict=True):
                is_equal = ir.compare("eq", ir.value(CoordinateOp(coordinate, axis)), size)
                holds = ir.apply(arith.AndIOp, holds, is_equal)
            c.check(holds, ValueError, f"this kernel needs a {name} of {tuple(sizes.get_values())}")
    c.inline(function.regions[0], values)
    ir.add(ReturnOp())
    name = part(function, "sym_name").data
    entry = FuncOp(re.sub(r"[^A-Za-z0-9_]", "_", name) or "_", c.body, entry=True, python_name=name)
    entry.location = location
    return entry, parameters


def _describe(
    module: ModuleOp, parameters: list[Parameter], options: Options, *, uses_warps: bool
) -> None:
    """Gives the module the attributes of a captured kernel."""
    kept = {
        x: module.attributes[x] for x in (header.SOURCES, header.TARGET) if x in module.attributes
    }
    module.attributes.clear()
    module.properties.clear()
    header.set_version(module)
    header.set_options(module, options)
    header.set_parameters(module, parameters)
    header.set_target(module, CPU_TARGET)
    module.attributes.update(kept)
    if uses_warps:
        header.set_warp_size(module, gpu.WARP_SIZE)

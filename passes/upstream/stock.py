"""Lowers `linalg` and `stencil` with xDSL's own passes."""

from collections.abc import Generator
from contextlib import contextmanager
from typing import Any

from xdsl.context import Context
from xdsl.dialects import arith, cf, memref, scf
from xdsl.dialects.builtin import IndexType, IntegerAttr, ModuleOp, TensorType, UnitAttr
from xdsl.ir import Operation, SSAValue
from xdsl.ir.affine import AffineDimExpr
from xdsl.pattern_rewriter import PatternRewriter
from xdsl.rewriter import Rewriter

from ...core.forking import lazy_import
from ...dialects.builder import Builder
from ...dialects.upstream.parser import help_for, name_of
from .converter import Converter
from .parallel import PARALLEL

_STENCIL_PASSES = ("stencil-inlining", "shape-inference", "convert-stencil-to-ll-mlir")


@contextmanager
def _reporting(c: Converter, op: Operation) -> Generator[None]:
    c.locate(op)
    try:
        yield
    except Exception as error:  # xDSL's passes raise whatever suits them
        reason = " ".join(str(error).strip().rpartition("\n\n")[2].split())[:200]
        has_tensors = any(isinstance(type, TensorType) for type in op.operand_types)
        c.refuse(
            f"xDSL cannot lower `{name_of(op)}`: {reason or type(error).__name__}",
            help_for("tensor" if has_tensors else name_of(op)),
        )


def lower_with_xdsl(c: Converter, ctx: Context, module: ModuleOp) -> None:
    if stencils := [op for op in module.walk() if op.name.startswith("stencil.")]:
        for op in stencils:
            with _reporting(c, op):
                op.verify(verify_nested_ops=False)
        with _reporting(c, stencils[0]):
            passes, given = lazy_import("xdsl.transforms").get_all_passes(), {*module.walk()}
            for name in _STENCIL_PASSES:
                passes[name]()().apply(ctx, module)
            for op in [op for op in module.walk() if op not in given]:
                if isinstance(op, memref.SubviewOp):
                    _fold_into_accesses(op)
    for op in [op for op in module.walk(region_first=True) if op.name.startswith("linalg.")]:
        if hasattr(op, "get_loop_bound_sources"):
            with _reporting(c, op):
                _to_loops(op)


def _fold_into_accesses(view: Any) -> None:
    """Makes loads and stores skip a subview, which xDSL's stencils index beyond its two ends."""
    for op in [use.operation for use in view.result.uses]:
        if isinstance(op, memref.LoadOp | memref.StoreOp):
            ir, indices = Builder.before(op), list[SSAValue]()
            for index, offset in zip(op.indices, view.static_offsets.get_values(), strict=True):
                start = ir.value(arith.ConstantOp(IntegerAttr(offset, IndexType())))
                indices.append(ir.value(arith.AddiOp(index, start)))
            op.operands = [*op.operands[: -len(indices) - 1], view.source, *indices]
    if not view.result.first_use:
        Rewriter.erase_op(view)


def _require_equal_extents(op: Any) -> None:
    """Inserts checks that the axes which one loop of a structured op runs over are equally long."""
    ir, extents = Builder.before(op), dict[int, SSAValue]()
    for operand, map in zip(op.operands, op.get_indexing_maps(), strict=True):
        for axis, index in enumerate(map.data.results):
            if isinstance(index, AffineDimExpr):
                position = ir.value(arith.ConstantOp(IntegerAttr(axis, IndexType())))
                own = ir.value(memref.DimOp(operand, position))
                if (first := extents.setdefault(index.position, own)) is not own:
                    message = f"the shapes of the operands of `{op.name}` do not match"
                    ir.add(cf.AssertOp(ir.value(arith.CmpiOp(first, own, "eq")), message))


def _to_loops(op: Any) -> None:
    """Lowers one structured op, and marks the outer loops that its iterators say are parallel."""
    op.verify(verify_nested_ops=False)
    kinds = [x.data.value for x in op.get_iterator_types()]
    location, after = op.location, op.next_op
    _require_equal_extents(op)
    # The stock pattern goes wrong if the body yields one of these as it is.
    for query in [x for x in op.walk() if x.name == "linalg.index"]:
        ir, index = Builder.after(query), query.results[0]
        copy = ir.value(
            arith.AddiOp(index, ir.value(arith.ConstantOp(IntegerAttr(0, IndexType()))))
        )
        for use in [use for use in index.uses if use.operation is not copy.owner]:
            use.operation.operands[use.index] = copy
    stock = lazy_import("xdsl.transforms.convert_linalg_to_loops")
    stock.LowerLinalgStructuredOpPattern().match_and_rewrite(op, PatternRewriter(op))
    loops: list[Any] = [after.prev_op][: len(kinds)]
    while len(loops) < len(kinds):
        loops.append(next(x for x in loops[-1].body.block.ops if isinstance(x, scf.ForOp)))
    for at, loop in enumerate(loops):
        loop.location = location
        if {*kinds[: at + 1]} == {"parallel"}:
            loop.attributes[PARALLEL] = UnitAttr()
    # The stock pattern leaves these in place.
    for query in [x for loop in loops[-1:] for x in loop.walk() if x.name == "linalg.index"]:
        Rewriter.replace_op(query, [], [loops[query.dim.value.data].body.block.args[0]])

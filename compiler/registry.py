"""The table of fencepost's passes. It names their classes as text, so reading it needs no xDSL."""

from typing import Any, NamedTuple

from ..core.forking import lazy_import


class Registered(NamedTuple):
    """One pass: its name in pipeline text, and where its class is defined."""

    name: str
    module: str
    class_name: str
    is_default: bool = True
    moves_accesses: bool = False
    """The race checker leaves out such a pass, which moves or copies accesses."""

    def load(self) -> Any:
        """Imports and returns the class of the pass."""
        return getattr(lazy_import(f"..{self.module}", __package__), self.class_name)


CONVERSION = "convert-to-kernel"

REGISTERED = (
    # `fp.load_ir` and `fencepost opt` add this one for IR in MLIR's own dialects.
    Registered(CONVERSION, "passes.upstream.convert", "ConvertToKernel", is_default=False),
    # First, so that every error points at code as the user wrote it.
    Registered("validate", "passes.validate", "Validate"),
    # Early, so that a builtin may be made of anything that a kernel can hold.
    Registered("lower-builtins", "passes.lower_builtins", "LowerBuiltins"),
    # `fp.vjp` adds this one. Both are early, so that all later passes work on the derived code.
    Registered(
        "differentiate", "passes.gradients.differentiate", "Differentiate", is_default=False
    ),
    Registered("expand-gradients", "passes.gradients.expand", "ExpandGradients"),
    # Before `inline`, which has to inline the helpers that this pass marks.
    Registered("mark-spins", "passes.mark_spins", "MarkSpins"),
    Registered("inline", "passes.inline", "Inline"),
    Registered("limit-recursion", "passes.limit_recursion", "LimitRecursion"),
    # After `inline`, so that a pass can see every collective as one op of the kernel, and before
    # the passes that remove the checks in the expansions.
    Registered("expand-collectives", "passes.expand.collectives", "ExpandCollectives"),
    # Before `fuse-multiply-add`, which has to see a product and a sum in one body.
    Registered("fuse-tiles", "passes.tiles.fuse", "FuseTiles"),
    # Before the analyses, which then walk fewer ops.
    Registered("simplify", "passes.scalars.simplify", "Simplify"),
    # Before `specialise`, so that all variants of a kernel round alike.
    Registered("fuse-multiply-add", "passes.scalars.fuse", "FuseMultiplyAdd"),
    Registered("specialise", "passes.specialise", "Specialise"),
    Registered("remove-checks", "passes.checks.remove_checks", "RemoveChecks"),
    # After `remove-checks`, since it copies only the loops that still have checks.
    Registered("unroll-loops", "passes.loops.unroll", "UnrollLoops", moves_accesses=True),
    # These copy a body, so they come after those that shorten it.
    Registered("hoist-checks", "passes.checks.hoist_checks", "HoistChecks", moves_accesses=True),
    Registered("regroup-loops", "passes.loops.regroup", "RegroupLoops", moves_accesses=True),
    Registered("batch-loads", "passes.loops.batch_loads", "BatchLoads", moves_accesses=True),
    Registered("prefetch-loads", "passes.loops.prefetch", "PrefetchLoads", moves_accesses=True),
    Registered("coarsen", "passes.over.coarsen", "Coarsen", moves_accesses=True),
    # After every pass that removes or moves a check.
    Registered("group-checks", "passes.checks.group_checks", "GroupChecks", moves_accesses=True),
    # After `batch-loads`, which would otherwise make copies of its short loop.
    Registered("expand-mma", "passes.expand.mma", "ExpandMma"),
    # After the passes that remove checks, since a loop that has one is not pipelined. The code that
    # they make needs none of those passes.
    Registered("assign-layouts", "passes.tiles.assign", "AssignLayouts"),
    Registered("pipeline-tiles", "passes.tiles.pipeline", "PipelineTiles", moves_accesses=True),
    Registered("expand-tiles", "passes.tiles.expand.expand", "ExpandTiles"),
    # A derived kernel gets these two. They follow `coarsen`, which decides what a lane is.
    Registered(
        "hoist-loads", "passes.hoist_loads", "HoistLoads", is_default=False, moves_accesses=True
    ),
    Registered(
        "aggregate-atomics",
        "passes.atomics.aggregate",
        "AggregateAtomics",
        is_default=False,
        moves_accesses=True,
    ),
    # The race checker adds these two to a kernel's pipeline.
    Registered("prepare-tracing", "passes.tracing.prepare", "PrepareTracing", is_default=False),
    Registered(
        "trace-accesses", "passes.tracing.trace_accesses", "TraceAccesses", is_default=False
    ),
    # Late, so that it also sees the atomics that other passes add.
    Registered("legalize-atomics", "passes.atomics.legalize", "LegalizeAtomics"),
    # Late, so that other passes have only single loads and stores to match.
    Registered("merge-accesses", "passes.merge_accesses", "MergeAccesses", moves_accesses=True),
    Registered("widen-accesses", "passes.widen_accesses", "WidenAccesses", moves_accesses=True),
    Registered("native-min-max", "passes.scalars.min_max", "NativeMinMax"),
    # Last, since it copies code only for the sake of `narrow-integers`.
    Registered(
        "guard-conversions",
        "passes.scalars.guard_conversions",
        "GuardConversions",
        moves_accesses=True,
    ),
    # These are the first steps of lowering. They come last, so that every other pass sees 64-bit
    # indices, and sees divisions, checks, raises and loops as they were written.
    Registered("narrow-integers", "passes.scalars.narrow", "NarrowIntegers"),
    Registered("expand-division", "passes.scalars.division", "ExpandDivision"),
    Registered("expand-grid-barrier", "passes.expand.grid_barrier", "ExpandGridBarrier"),
    Registered("insert-polls", "passes.expand.polls", "InsertPolls"),
    Registered("expand-exceptions", "passes.expand.exceptions", "ExpandExceptions"),
    Registered("lower-to-llvm", "lowering.lower_to_llvm", "LowerToLlvm"),
)
"""Every pass, in the order of the default pipeline."""

LOWERING_STEPS = (
    "narrow-integers",
    "expand-division",
    "expand-grid-barrier",
    "insert-polls",
    "expand-exceptions",
)
"""The passes that count as the start of `lower-to-llvm` when another pass is placed before that."""

DEFAULT_NAMES = tuple(each.name for each in REGISTERED if each.is_default)

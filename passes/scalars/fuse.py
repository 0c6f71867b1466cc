"""`fuse-multiply-add`: decides which products are added without being rounded first."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import arith
from xdsl.dialects.builtin import IntegerAttr, ModuleOp, f32, f64, i1
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ...dialects import module as header
from ...dialects.builder import Builder
from ...dialects.call_graph import ops_in
from ...dialects.ops.numbers import MultiplyAddOp

_SUMS = (arith.AddfOp, arith.SubfOp)


@dataclass(frozen=True)
class FuseMultiplyAdd(ModulePass):
    """Fuses a float product into the sums that use it, if `contract` allows that.

    LLVM and the assembler would choose by the code around the product, which differs between the
    variants of a kernel and between the copies of a loop. After this pass they fuse nothing, so
    all of those round alike. With `fastmath` the choice is left to them.
    """

    name = "fuse-multiply-add"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        options = header.options_of(op)
        if header.FUSED in op.attributes or options.fastmath or not options.contract:
            return
        op.attributes[header.FUSED] = IntegerAttr(1, i1)
        sums = [each for each in ops_in(op.body.block) if type(each) in _SUMS]
        products = {x.owner for each in sums for x in each.operands if _is_only_added(x)}
        for each in sums:
            sides = [side for side in (0, 1) if each.operands[side].owner in products]
            if sides:
                _fuse(each, sides[0])


def _is_only_added(value: SSAValue) -> bool:
    """Whether `value` is a product that no op needs in its rounded form."""
    if type(value.owner) is not arith.MulfOp or value.type not in (f32, f64):
        return False
    users = (use.operation for use in value.uses)
    return all(type(user) in _SUMS and user.operands[0] is not user.operands[1] for user in users)


def _fuse(total: Operation, side: int) -> None:
    ir, product, term = Builder.before(total), total.operands[side], total.operands[1 - side]
    multiplication = product.owner
    assert isinstance(multiplication, Operation)
    a, b = multiplication.operands
    if isinstance(total, arith.SubfOp) and side:
        a = ir.apply(arith.NegfOp, a)
    elif isinstance(total, arith.SubfOp):
        term = ir.apply(arith.NegfOp, term)
    Rewriter.replace_op(total, [], [ir.value(MultiplyAddOp(a, b, term))])
    if product.first_use is None:
        Rewriter.erase_op(multiplication)

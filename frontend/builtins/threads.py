"""`fp.block`."""

from ...dialects.threads import BarrierOp
from ...language import block
from ..registry import builtin
from ..tracer import Tracer
from ..values import NONE, Value


@builtin(block.sync)
def _sync(t: Tracer) -> Value:
    t.ir.add(BarrierOp())
    return NONE

from xdsl.dialects import arith
from xdsl.irdl import irdl_op_definition

from fencepost.dialects import BuiltinOp


@irdl_op_definition
class DoubleOp(BuiltinOp):
    name = "sample.double"

    def lower(self, ir):
        return ir.apply(arith.AddiOp, self.arguments[0], self.arguments[0])

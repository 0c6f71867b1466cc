"""The state of one function's export: its llvmlite blocks and values, and the insertion point."""

from collections.abc import Iterator
from typing import Any

from xdsl.dialects import llvm
from xdsl.ir import Block, Operation, SSAValue

from .api import ir
from .extensions import RawInstruction
from .policy import ExportPolicy
from .refusals import refuse
from .type_mapping import VOID, export_type


def reverse_post_order(entry: Block) -> list[Block]:
    def successors(block: Block) -> Iterator[Block]:
        return reversed(list(block.last_op.successors if block.last_op else ()))

    order: list[Block] = []
    seen, stack = {entry}, [(entry, successors(entry))]
    while stack:
        following = next((block for block in stack[-1][1] if block not in seen), None)
        if following is None:
            order.append(stack.pop()[0])
        else:
            seen.add(following)
            stack.append((following, successors(following)))
    return order[::-1]


class FunctionExporter:
    """Builds the body of a function that is already declared in the llvmlite `module`.

    Indexing it with an SSA value returns the llvmlite value that was exported for it.
    """

    def __init__(self, module: Any, op: llvm.FuncOp, policy: ExportPolicy) -> None:
        self.module = module
        self.policy = policy
        self.function = module.get_global(op.sym_name.data)
        order = reverse_post_order(op.body.blocks[0])
        self.blocks = {b: self.function.append_basic_block(f"b{i}") for i, b in enumerate(order)}
        """The reachable blocks in reverse post-order, so that definitions come before uses."""
        self.builder = ir.IRBuilder()
        self.values: dict[SSAValue, Any] = dict(zip(order[0].args, self.function.args, strict=True))
        for block in order[1:]:
            self.builder.position_at_end(self.blocks[block])
            self.values.update({arg: self.builder.phi(export_type(arg.type)) for arg in block.args})

    def __getitem__(self, value: SSAValue) -> Any:
        return self.values.get(value) or refuse("a value that is used before it is defined")

    def insert(self, instruction: Any) -> Any:
        self.builder._insert(instruction)
        return instruction

    def raw(self, op: Operation, *words: Any) -> Any:
        """Inserts and returns a `RawInstruction` that has the result type of `op`."""
        type = export_type(op.results[0].type) if op.results else VOID
        return self.insert(RawInstruction(self.builder.block, type, *words))

    def edge(self, block: Block, values: Any) -> Any:
        """Adds `values` to the phis of the successor `block`, and returns its llvmlite block."""
        for argument, value in zip(block.args, values, strict=True):
            self[argument].add_incoming(self[value], self.builder.block)
        return self.blocks[block]

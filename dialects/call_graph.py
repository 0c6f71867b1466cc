"""The call graph of a module."""

from collections.abc import Callable, Iterator

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation

from ..core.messages.diagnostics import Frame
from .locations import frames_of
from .module import sources_of
from .ops.functions import CallOp, FuncOp


def ops_in(block: Block) -> list[Operation]:
    """Returns all ops in `block`, nested ones too, in program order. It is faster than `walk`."""
    found: list[Operation] = []
    pending = [block.first_op]
    while pending:
        op = pending.pop()
        while op is not None:
            found.append(op)
            if op.regions:
                pending.append(op.next_op)
                pending += [b.first_op for r in reversed(op.regions) for b in reversed(r.blocks)]
                break
            op = op.next_op
    return found


class CallGraph:
    """A snapshot of a module's functions, their ops and their calls."""

    def __init__(self, module: ModuleOp) -> None:
        self.module = module
        self.functions = {op.sym_name.data: op for op in module.ops if isinstance(op, FuncOp)}
        self.ops = {f: ops_in(f.body.block) for f in self.functions.values()}
        self.calls = {
            f: [op for op in ops if isinstance(op, CallOp)] for f, ops in self.ops.items()
        }
        self.callers: dict[FuncOp, list[tuple[FuncOp, CallOp]]] = {f: [] for f in self.ops}
        for function, calls in self.calls.items():
            for call in calls:
                self.callers[self.callee(call)].append((function, call))

    @property
    def entry(self) -> FuncOp:
        """The entry function, which is the kernel itself."""
        return next(function for function in self.ops if function.entry)

    def all_ops(self) -> list[Operation]:
        """Returns the ops of every function, in program order."""
        return [op for ops in self.ops.values() for op in ops]

    def callee(self, call: CallOp) -> FuncOp:
        return self.functions[call.callee_name]

    def reaching(self, matches: Callable[[Operation], object]) -> set[FuncOp]:
        """Returns the functions that contain a matching op, directly or through calls."""
        pending = [function for function, ops in self.ops.items() if any(map(matches, ops))]
        found = set(pending)
        while pending:
            for caller, _ in self.callers[pending.pop()]:
                if caller not in found:
                    found.add(caller)
                    pending.append(caller)
        return found

    def callees_first(self) -> list[FuncOp]:
        """Returns every function in post-order: after its callees, unless they are in a cycle."""
        order: list[FuncOp] = []
        seen: set[FuncOp] = set()
        stack: list[tuple[FuncOp | None, Iterator[FuncOp]]] = [(None, iter(self.ops))]
        while stack:
            function, rest = stack[-1]
            if (callee := next((f for f in rest if f not in seen), None)) is not None:
                seen.add(callee)
                stack.append((callee, map(self.callee, self.calls[callee])))
            else:
                stack.pop()
                order += [function] if function else []
        return order

    def cycles(self) -> dict[FuncOp, FuncOp]:
        """Maps each recursive function to a representative of its strongly connected component."""
        # Kosaraju's algorithm: walk the callers in reverse post-order.
        root_of: dict[FuncOp, FuncOp] = {}
        for root in reversed(self.callees_first()):
            pending = [root]
            while pending:
                if (function := pending.pop()) not in root_of:
                    root_of[function] = root
                    pending += [caller for caller, _ in self.callers[function]]
        return {
            function: root
            for function, root in root_of.items()
            if any(root_of[self.callee(call)] is root for call in self.calls[function])
        }

    def frames(self, op: Operation, function: FuncOp) -> list[Frame]:
        """Returns the Python frames of `op`, then those of a shortest call path from the kernel."""
        sources = sources_of(self.module)
        ways = {function: frames_of(op.location, function.display_name, sources)}
        queue = [function]
        for callee in queue:
            if callee.entry:
                return ways[callee]
            for caller, call in self.callers[callee]:
                if caller not in ways:
                    here = frames_of(call.location, caller.display_name, sources)
                    ways[caller] = ways[callee] + here
                    queue.append(caller)
        return ways[function]

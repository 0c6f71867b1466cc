"""Liveness analysis: which variables may still be read at each point where control flow merges.

Only a live variable needs a single type at a merge. Any other may be reused with different types,
as scratch variables are in Python.
"""

import ast
from typing import NamedTuple, TypeAlias

from .syntax_tree import bound_names, read_names

Names: TypeAlias = frozenset[str]


class _LoopExits(NamedTuple):
    """The variables that are live after a `break` and after a `continue` in the enclosing loop."""

    on_break: Names
    on_continue: Names


class Liveness:
    """The live variables after each `if` and loop, and at each loop's head.

    The names in `always`, such as those that closures capture, are live everywhere.
    """

    def __init__(self, body: list[ast.stmt], always: Names) -> None:
        self.after: dict[ast.stmt, Names] = {}
        self.at_head: dict[ast.stmt, Names] = {}
        self.at_end: dict[ast.stmt, Names] = {}
        """The live variables where a loop ends without a `break`, before its `else` clause."""
        self._always = always
        self._live_before_block(body, always, _LoopExits(always, always), record=True)

    def _live_before_block(
        self, body: list[ast.stmt], live: Names, loop: _LoopExits, record: bool
    ) -> Names:
        for statement in reversed(body):
            live = self._live_before(statement, live, loop, record)
        return live

    def _live_before(self, node: ast.stmt, live: Names, loop: _LoopExits, record: bool) -> Names:
        """Returns the variables that are live before `node`, given those `live` after it."""
        if record and isinstance(node, ast.If | ast.For | ast.While):
            self.after[node] = live
        match node:
            case ast.If():
                then = self._live_before_block(node.body, live, loop, record)
                otherwise = self._live_before_block(node.orelse, live, loop, record)
                return then | otherwise | read_names([node.test])
            case ast.For() | ast.While():
                return self._live_before_loop(node, live, loop, record)
            case ast.Break():
                return loop.on_break
            case ast.Continue():
                return loop.on_continue
            case ast.Return() | ast.Raise():
                return self._always | read_names([node])
            case ast.Assign():
                bound = {name for target in node.targets for name in bound_names(target)}
            case ast.AnnAssign(value=ast.expr()):
                bound = bound_names(node.target)
            case ast.FunctionDef():
                bound = {node.name}
            case _:
                bound = set[str]()
        return live - (bound - self._always) | read_names([node])

    def _live_before_loop(
        self, node: ast.For | ast.While, live: Names, outer: _LoopExits, record: bool
    ) -> Names:
        at_end = self._live_before_block(node.orelse, live, outer, record)
        always = self._always
        # What one iteration reads does not depend on what is live at its end.
        used = self._live_before_block(node.body, always, _LoopExits(live, always), record=False)
        if isinstance(node, ast.For):
            used = used - (bound_names(node.target) - always) | read_names([node.target])
        else:
            used |= read_names([node.test])
            if isinstance(node.test, ast.Constant) and node.test.value:
                at_end = always
        head = used | at_end
        if record:
            self.at_head[node], self.at_end[node] = head, at_end
            self._live_before_block(node.body, head, _LoopExits(live, head), record=True)
        return head | read_names([node.iter]) if isinstance(node, ast.For) else head

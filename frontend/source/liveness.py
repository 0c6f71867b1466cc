"""Which variables may still be read at each point where paths meet.

Only those need one type there. The rest may be reused freely, as Python's scratch variables are.
"""

import ast
from typing import NamedTuple, TypeAlias

from .syntax_tree import bound_names, read_names

Names: TypeAlias = frozenset[str]


class _Loop(NamedTuple):
    on_break: Names
    on_continue: Names


class Liveness:
    """Live variables after each `if` and loop, and at each loop's head."""

    def __init__(self, body: list[ast.stmt], always: Names) -> None:
        self.after: dict[ast.stmt, Names] = {}
        self.at_head: dict[ast.stmt, Names] = {}
        self.at_end: dict[ast.stmt, Names] = {}
        """Where a loop has run out, before its `else`."""
        self._always = always
        self._before_all(body, always, _Loop(always, always), record=True)

    def _before_all(self, body: list[ast.stmt], live: Names, loop: _Loop, record: bool) -> Names:
        for statement in reversed(body):
            live = self._before(statement, live, loop, record)
        return live

    def _before(self, node: ast.stmt, live: Names, loop: _Loop, record: bool) -> Names:
        if record and isinstance(node, ast.If | ast.For | ast.While):
            self.after[node] = live
        match node:
            case ast.If():
                then = self._before_all(node.body, live, loop, record)
                otherwise = self._before_all(node.orelse, live, loop, record)
                return then | otherwise | read_names([node.test])
            case ast.For() | ast.While():
                return self._before_loop(node, live, loop, record)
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

    def _before_loop(
        self, node: ast.For | ast.While, live: Names, outer: _Loop, record: bool
    ) -> Names:
        at_end = self._before_all(node.orelse, live, outer, record)
        always = self._always
        # What one iteration reads does not depend on what is live at its end.
        used = self._before_all(node.body, always, _Loop(live, always), record=False)
        if isinstance(node, ast.For):
            used = used - (bound_names(node.target) - always) | read_names([node.target])
        else:
            used |= read_names([node.test])
            if isinstance(node.test, ast.Constant) and node.test.value:
                at_end = always
        head = used | at_end
        if record:
            self.at_head[node], self.at_end[node] = head, at_end
            self._before_all(node.body, head, _Loop(live, head), record=True)
        return head | read_names([node.iter]) if isinstance(node, ast.For) else head

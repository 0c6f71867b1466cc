"""Evaluates one function: its variables, where IR goes, and how errors are reported."""

from __future__ import annotations

import ast
import re
from collections.abc import Generator, Iterable, Mapping, Sequence, Set
from contextlib import contextmanager
from typing import NamedTuple, NoReturn

from xdsl.dialects.builtin import UNKNOWN_LOC, FileLineColLoc, IntAttr, LocationAttr
from xdsl.ir import Block, Operation, SSAValue

from ..core import limits
from ..core.messages.diagnostics import Diagnostic, Frame, Label
from ..dialects.builder import Builder, name_value
from ..dialects.ops.messages import CheckOp, RaiseOp
from .program import Program
from .registry import EXPRESSIONS, STATEMENTS
from .source.definitions import Definition
from .source.syntax_tree import assigned_names, walk_scope
from .source.unsupported import describe_unsupported
from .values import INVALID, Array, Binding, Function, Group, Opaque, Scalar, Value

RESULT = ".result"
"""The name under which paths carry the value of an expression. No variable can have it."""


class PathEnded(Exception):
    """Control has left the current block, so what follows in it never runs."""


class Abandoned(Exception):
    """An error is on record, and the statement that holds it is given up."""


class LimitReached(Exception):
    """An error is on record, and the whole capture is given up."""


class Edge(NamedTuple):
    """One path into a join: its last block, which has no terminator yet, and its variables."""

    block: Block
    variables: Mapping[str, Binding]
    node: ast.AST


class Join:
    """Collects the paths that reach one point. Only `live` variables matter there; None is all."""

    def __init__(self, t: Tracer, live: Set[str] | None) -> None:
        self.before = dict(t.variables)
        self.live = live
        self.edges: list[Edge] = []

    def add(self, t: Tracer, result: Value | None = None, node: ast.AST | None = None) -> None:
        """Sends the current path here."""
        variables = dict(t.variables) if self.live is None or self.live else {}
        if result is not None:
            variables[RESULT] = Binding(result, node or t.node)
        self.edges.append(Edge(t.ir.block, variables, t.node))

    def jump(self, t: Tracer, result: Value | None = None) -> NoReturn:
        self.add(t, result)
        raise PathEnded


class Loop(NamedTuple):
    """Where `break` and `continue` go."""

    breaks: Join
    continues: Join


class Tracer:
    """One activation of one function."""

    def __init__(
        self,
        program: Program,
        definition: Definition,
        owner: Function,
        block: Block,
        caller: Tracer | None,
    ) -> None:
        self.program = program
        self.definition = definition
        self.owner = owner
        """The live function whose closure and module this one's free names come from."""
        self.caller = caller
        self.call_depth: int = caller.call_depth + 1 if caller else 0
        self.variables: dict[str, Binding] = {}
        self.outer: Mapping[str, Value] = {}
        """The variables that it captured from the device functions around it."""
        self.inherited: set[Definition] = set()
        """The closures that it was given by another activation of the same function."""
        self.joins: list[Join] = []
        """Those that paths may still reach; the first collects the returns."""
        self.loops: list[Loop] = []
        self.remarks: list[Diagnostic] = []
        self.discarded: ast.expr | None = None
        """The expression, if any, that is being evaluated only for its effects."""
        self.node: ast.AST = definition.node
        self.nesting = 0
        self._expression_depth = 0
        self._locations: dict[ast.AST, LocationAttr] = {}
        self._ir = Builder(block, UNKNOWN_LOC)

    @property
    def ir(self) -> Builder:
        """Adds ops to the current block, at the current node's location."""
        if not self.definition.internal:
            if (location := self._locations.get(self.node)) is None:
                span = self.definition.span(self.node)
                file = self.program.file_name(span.file)
                location = FileLineColLoc(file, IntAttr(span.line), IntAttr(span.column))
                self._locations[self.node] = location
            self._ir.location = location
        return self._ir

    @property
    def checked(self) -> bool:
        return self.program.options.checked and not self.definition.in_bounds

    # Evaluation

    def evaluate(self, node: ast.expr) -> Value:
        outer, self.node = self.node, node
        self._expression_depth += 1
        try:
            self.step()
            if self._expression_depth > limits.EXPRESSION_DEPTH:
                self.limit(
                    f"this expression nests more than {limits.EXPRESSION_DEPTH} deep",
                    "split it into several statements",
                )
            handler = EXPRESSIONS.get(type(node))
            if handler is None:
                self.fail("E0103", *describe_unsupported(node))
            value = handler(self, node)
            if isinstance(value, Group):
                self.check_size(value)
            return value
        finally:
            self.node = outer
            self._expression_depth -= 1

    def evaluate_all(self, nodes: Iterable[ast.expr]) -> list[Value]:
        """Goes on past an error, to report those in the other nodes too."""
        values: list[Value] = []
        for node in nodes:
            try:
                values.append(self.evaluate(node))
            except Abandoned:
                values.append(INVALID)
        if INVALID in values:
            self.abandon()
        return values

    def run(self, body: Sequence[ast.stmt]) -> None:
        outer = self.node
        try:
            for node in body:
                self.node = node
                self.step()
                try:
                    handler = STATEMENTS.get(type(node))
                    if handler is None:
                        self.fail("E0103", *describe_unsupported(node))
                    handler(self, node)
                except Abandoned:
                    for name in assigned_names([node]):
                        self.variables[name] = Binding(INVALID, node)
                    if any(isinstance(inner, ast.Return) for inner in walk_scope([node])):
                        self.joins[0].add(self, INVALID)
                    if isinstance(node, ast.Return | ast.Raise):
                        raise PathEnded from None
        finally:
            self.node = outer

    def assign(self, name: str, value: Value) -> None:
        if isinstance(value, Scalar | Array):
            name_value(value.ir, name)
        self.variables[name] = Binding(value, self.node)

    @contextmanager
    def at(self, node: ast.AST) -> Generator[None]:
        """Blames `node` for the ops and errors that follow."""
        outer, self.node = self.node, node
        try:
            yield
        finally:
            self.node = outer

    @contextmanager
    def inside(self, block: Block) -> Generator[None]:
        """Evaluates into a nested block, on a copy of the variables. The path may end there."""
        saved = self._ir.block, self.variables
        self._ir.block, self.variables = block, dict(self.variables)
        self.nesting += 1
        try:
            if self.nesting > limits.NESTING:
                self.limit(
                    f"branches and loops nest more than {limits.NESTING} deep here",
                    "move some into a helper; each `elif` counts as one level",
                )
            yield
        except PathEnded:
            pass
        finally:
            self.nesting -= 1
            self._ir.block, self.variables = saved

    def end_path(self, terminator: Operation) -> NoReturn:
        self.ir.add(terminator)
        raise PathEnded

    # Exceptions on the device

    def throw(self, cls: type[BaseException], template: str, help: str = "") -> NoReturn:
        """Raises on the device, when a thread gets here."""
        self.end_path(RaiseOp(self.program.exception_name(cls), [template], (), help))

    def check(
        self,
        condition: SSAValue,
        cls: type[BaseException],
        template: str,
        *values: SSAValue,
        help: str = "",
    ) -> None:
        """Raises on the device unless `condition` holds."""
        self.ir.add(CheckOp(condition, self.program.exception_name(cls), [template], values, help))

    # Diagnostics

    def text(self, node: ast.AST | None = None) -> str:
        """The source of `node`, or of the current one."""
        return self.definition.text(node or self.node)

    def label(self, node: ast.AST, text: str) -> Label:
        return Label(self.definition.span(node), text)

    def diagnostic(
        self,
        code: str,
        message: str,
        help: str,
        label: str = "",
        labels: Sequence[Label] = (),
        notes: Sequence[str] = (),
    ) -> Diagnostic:
        frames: list[Frame] = []
        tracer: Tracer | None = self
        while tracer:
            if not tracer.definition.internal or not (frames or tracer.caller):
                frames.append(Frame(tracer.definition.name, tracer.definition.span(tracer.node)))
            tracer = tracer.caller
        message = re.sub(r"\ba (?=`[aeioAEIO])", "an ", message)
        shown = () if self.definition.internal else tuple(labels)
        return Diagnostic(
            code, message, help, frames[0].span, label, shown, tuple(notes), tuple(frames[1:])
        )

    def fail(
        self,
        code: str,
        message: str,
        help: str,
        *,
        label: str = "",
        labels: Sequence[Label] = (),
        notes: Sequence[str] = (),
        about: Iterable[Value] = (),
    ) -> NoReturn:
        """Reports an error at the current node, unless the real fault is in what it is `about`."""
        self.require_usable(*about)
        self.program.errors.append(self.diagnostic(code, message, help, label, labels, notes))
        self.abandon()

    def require_usable(self, *values: Value) -> None:
        for value in values:
            if isinstance(value, Opaque):
                message = f"`{value.path}` cannot be passed to the device"
                label = "the kernel uses it here"
                self.fail("E0203", message, value.help, label=label, notes=[value.reason])

    def abandon(self) -> NoReturn:
        self.program.failures += 1
        raise Abandoned

    def remark(self, code: str, message: str, help: str) -> None:
        if not self.definition.internal:
            self.remarks.append(self.diagnostic(code, message, help))

    # Limits

    def limit(self, message: str, help: str) -> NoReturn:
        self.program.errors.append(self.diagnostic("E0105", message, help))
        raise LimitReached

    def step(self) -> None:
        self.program.steps += 1
        if self.program.steps > limits.STEPS:
            self.limit(
                f"the kernel takes more than {limits.STEPS:,} steps to compile",
                "unroll less, and pass numbers that vary as run-time values",
            )

    def check_size(self, group: Group) -> None:
        if group.size > limits.VALUE_SIZE or group.depth > limits.VALUE_DEPTH:
            self.fail(
                "E0105",
                f"this value has more than {limits.VALUE_SIZE} members, or nests more than "
                f"{limits.VALUE_DEPTH} deep",
                "keep such data in an array, for example one from `fp.local`",
            )

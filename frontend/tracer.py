"""The `Tracer`, which evaluates the body of one function and emits its IR.

A *path* is one route of control flow through the function. The tracer follows one path at a time. A
path ends at a terminator, or at a `Join`, where it meets others.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence, Set
from contextlib import contextmanager
from typing import Any, NamedTuple, NoReturn

from xdsl.dialects.builtin import UNKNOWN_LOC, FileLineColLoc, IntAttr, LocationAttr
from xdsl.ir import Block, Operation, SSAValue

from ..core import limits
from ..core.messages.diagnostics import Diagnostic, Frame, Label
from ..dialects.builder import Builder, name_value
from ..dialects.ops.messages import CheckOp, RaiseOp
from .program import Program, Specialisation
from .registry import EXPRESSIONS, STATEMENTS, special_for
from .source.definitions import Definition
from .source.syntax_tree import assigned_names, walk_scope
from .source.unsupported import describe_unsupported
from .values import (
    INVALID,
    ArrayValue,
    Binding,
    Function,
    Group,
    LazyArray,
    Opaque,
    Scalar,
    TileValue,
    Value,
)

RESULT = ".result"
"""The pseudo-variable in which a path carries an expression's value or a return value to a join."""


class PathEnded(Exception):
    """Control has left the current block, so the code that follows on this path is unreachable."""


class Abandoned(Exception):
    """An error has been recorded. Evaluation skips the current statement, to find more errors."""


class LimitReached(Exception):
    """An error about a compile-time limit has been recorded, and the whole capture stops."""


class Edge(NamedTuple):
    """One path into a join: its last block, which has no terminator yet, and its variables."""

    block: Block
    variables: Mapping[str, Binding]
    node: ast.AST


class Join:
    """A point where paths meet. It collects their edges, which `evaluate/joins.py` merges.

    `live` names the variables that may be read after the join. None means all of them.
    """

    def __init__(self, t: Tracer, live: Set[str] | None) -> None:
        self.before = dict(t.variables)
        self.live = live
        self.edges: list[Edge] = []

    def add(self, t: Tracer, result: Value | None = None, node: ast.AST | None = None) -> None:
        """Adds the current path as an edge, with `result` as its value if one is given."""
        variables = dict(t.variables) if self.live is None or self.live else {}
        if result is not None:
            variables[RESULT] = Binding(result, node or t.node)
        self.edges.append(Edge(t.ir.block, variables, t.node))

    def jump(self, t: Tracer, result: Value | None = None) -> NoReturn:
        """Adds the current path as an edge, and ends it."""
        self.add(t, result)
        raise PathEnded


class JumpTargets(NamedTuple):
    """The joins that `break` and `continue` go to in one loop."""

    breaks: Join
    continues: Join


class Tracer:
    """The state of one activation of a function: its variables, its joins and its IR builder.

    It is the first argument, `t`, of nearly every function in the front end.
    """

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
        """The host function whose closure and globals supply this function's free names."""
        self.caller = caller
        self.specialisation: Specialisation | None = None
        self.call_depth: int = caller.call_depth + 1 if caller else 0
        self.variables: dict[str, Binding] = {}
        self.outer: Mapping[str, Value] = {}
        """The variables captured from the enclosing device functions."""
        self.inherited: set[Definition] = set()
        """The definitions of the closures among its inputs, which other activations made."""
        self.joins: list[Join] = []
        """The joins that paths may still jump to, outermost first. The first collects returns."""
        self.loops: list[JumpTargets] = []
        self.emitted_loops: list[Any] = []
        """The `LoopInfo` of each loop around the current node that is not being unrolled."""
        self.held: list[Value] = []
        """The values in use that no variable need hold, such as the inputs and loops' iterables."""
        self.consumer: Callable[[Value], None] | None = None
        """In a generator, the function that evaluates the consumer's code for a yielded item."""
        self.lent: frozenset[str] = frozenset()
        """In a generator, the hidden variables that stand for those which its consumer changes."""
        self.unrolls_up_to = 0
        """The most iterations of a loop of constant length that is always unrolled."""
        self.remarks: list[Diagnostic] = []
        self.discarded: ast.expr | None = None
        """The expression, if any, that is being evaluated only for its effects."""
        self.outermost: ast.expr | None = None
        """The expression that is the whole value of the current statement, if there is one."""
        self.node: ast.AST = definition.node
        """The node being evaluated, which gives ops and errors their location."""
        self.nesting = 0
        self._expression_depth = 0
        self._locations: dict[ast.AST, LocationAttr] = {}
        self._ir = Builder(block, UNKNOWN_LOC)

    @property
    def ir(self) -> Builder:
        """The builder that adds ops to the current block, at the current node's location."""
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
        """Whether to emit run-time checks, such as those for bounds and for overflow."""
        return self.program.options.checked and not self.definition.in_bounds

    # Evaluation

    def evaluate(self, node: ast.expr, *, lazily: bool = False) -> Value:
        """Returns the value of an expression, and emits the ops for its run-time parts.

        With `lazily`, the result may be an array expression that is not yet computed.
        """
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
            return self.settle(value, lazily=lazily)
        finally:
            self.node = outer
            self._expression_depth -= 1

    def settle(self, value: Value, *, lazily: bool = False) -> Value:
        """Returns `value` in the form that a variable holds.

        That loads a cell, converts a deferred host object, computes an array expression, and gives
        each new mutable object its origin.
        """
        while not value.is_settled:
            if lazily and isinstance(value, LazyArray):
                break
            handler = special_for("settle", value)
            assert handler
            value = handler(self, value)
        return value

    @contextmanager
    def holding(self, *values: Value) -> Generator[None]:
        """Notes that `values` are in use inside the `with` statement."""
        count = len(self.held)
        self.held += values
        try:
            yield
        finally:
            del self.held[count:]

    def evaluate_all(self, nodes: Iterable[ast.expr], *, lazily: bool = False) -> list[Value]:
        """Evaluates each node, and continues past an error so as to report the others' too."""
        values: list[Value] = []
        for node in nodes:
            try:
                values.append(self.evaluate(node, lazily=lazily))
            except Abandoned:
                values.append(INVALID)
        if INVALID in values:
            self.abandon()
        return values

    def run(self, body: Sequence[ast.stmt]) -> None:
        """Evaluates statements.

        After an error in a statement, whatever it would assign or return becomes `INVALID`, and
        evaluation continues with the next one.
        """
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
        """Binds a local variable, and names the SSA value after it."""
        if isinstance(value, Scalar | ArrayValue | TileValue):
            name_value(value.ir, name)
        self.variables[name] = Binding(value, self.node)

    @contextmanager
    def at(self, node: ast.AST) -> Generator[None]:
        """Makes `node` the source location of the ops and errors inside the `with` statement."""
        outer, self.node = self.node, node
        try:
            yield
        finally:
            self.node = outer

    @contextmanager
    def inside(self, block: Block) -> Generator[None]:
        """Emits into a nested block, with a copy of the variables. Catches `PathEnded`."""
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
        """Emits an op that raises `cls` at run time, and ends the path."""
        self.end_path(RaiseOp(self.program.exception_name(cls), [template], (), help))

    def check(
        self,
        condition: SSAValue,
        cls: type[BaseException],
        template: str,
        *values: SSAValue,
        help: str = "",
    ) -> None:
        """Emits an op that raises `cls` at run time unless `condition` holds.

        `values` fill the holes of the message's `template`.
        """
        self.ir.add(CheckOp(condition, self.program.exception_name(cls), [template], values, help))

    # Diagnostics

    def text(self, node: ast.AST | None = None) -> str:
        """Returns the source text of `node`, or of the current node."""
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
        """Builds a diagnostic at the current node, with the chain of calls that led there.

        Frames of fencepost's own library are left out, so an error there points at the user's call.
        """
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
        """Records an error at the current node, and abandons the statement.

        `about` lists the values that the error concerns. If one is `Opaque`, that is the real
        cause, and is reported instead.
        """
        self.require_usable(*about)
        self.program.errors.append(self.diagnostic(code, message, help, label, labels, notes))
        self.abandon()

    def require_usable(self, *values: Value) -> None:
        """Fails if one of `values` is a host object that the device cannot hold."""
        for value in values:
            if isinstance(value, Opaque):
                message = f"`{value.path}` cannot be passed to the device"
                label = "the kernel uses it here"
                self.fail("E0203", message, value.help, label=label, notes=[value.reason])

    def abandon(self) -> NoReturn:
        """Abandons the statement because of an error that is already recorded."""
        self.program.failures += 1
        raise Abandoned

    def remark(self, code: str, message: str, help: str) -> None:
        """Records a remark at the current node, unless that is in fencepost's own library."""
        if not self.definition.internal:
            self.remarks.append(self.diagnostic(code, message, help))

    # Limits

    def limit(self, message: str, help: str) -> NoReturn:
        """Records that a compile-time limit is exceeded, and stops the capture."""
        self.program.errors.append(self.diagnostic("E0105", message, help))
        raise LimitReached

    def step(self) -> None:
        """Counts one evaluation step against the limit that bounds compile time."""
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

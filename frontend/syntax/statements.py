"""The handler for each kind of statement."""

import ast
import sys
from typing import NoReturn

from ...core.abi.templates import hole
from ...dialects.ops.messages import RaiseOp
from ..evaluate.calls import call, intrinsic_of
from ..evaluate.closures import seal
from ..numeric.conversions import fits, run_time
from ..objects.attributes import get_attribute
from ..objects.indexing import get_item, set_item
from ..objects.text import formatted, message
from ..registry import statement
from ..remarks import note_accumulation
from ..source.syntax_tree import assigned_names
from ..tracer import Abandoned, Tracer
from ..values import (
    INVALID,
    NONE,
    Constant,
    ExceptionValue,
    Range,
    Scalar,
    Text,
    Value,
    number_type,
)
from .assignment import assign, set_attribute
from .conditions import branch_on
from .expressions import binary_operation, evaluate_eagerly, make_closure, read_name
from .loops import LoopInfo, for_each, while_loop


@statement(ast.Pass, ast.Global, ast.Nonlocal)
def _nothing(t: Tracer, node: ast.stmt) -> None:
    pass


@statement(ast.Expr)
def _expression(t: Tracer, node: ast.Expr) -> None:
    t.discarded = node.value
    value = t.evaluate(node.value)
    if isinstance(node.value, ast.Attribute) and intrinsic_of(value):
        name = t.text(node.value)
        t.fail("E0302", f"`{name}` is not called, so this does nothing", f"write `{name}(...)`")


@statement(ast.Assign)
def _assign(t: Tracer, node: ast.Assign) -> None:
    unpacks = all(isinstance(target, ast.Tuple | ast.List) for target in node.targets)
    value = evaluate_eagerly(t, node.value) if unpacks else t.evaluate(node.value)
    for target in node.targets:
        if isinstance(node.value, ast.BinOp) and isinstance(node.value.op, ast.Add):
            note_accumulation(t, target, [node.value.left, node.value.right], value)
        assign(t, target, value)


@statement(ast.AnnAssign)
def _annotated_assign(t: Tracer, node: ast.AnnAssign) -> None:
    if node.value:
        assign(t, node.target, t.evaluate(node.value))


@statement(ast.AugAssign)
def _augmented_assign(t: Tracer, node: ast.AugAssign) -> None:
    target = node.target

    def combined(old: Value) -> Value:
        return binary_operation(t, node.op, old, t.evaluate(node.value), in_place=True)

    if isinstance(target, ast.Name):
        with t.at(target):
            old = read_name(t, target)
        new = combined(old)
        if isinstance(node.op, ast.Add):
            note_accumulation(t, target, [target], new)
        assign(t, target, new)
    elif isinstance(target, ast.Subscript):
        base, index = t.evaluate_all([target.value, target.slice])
        name = t.text(target.value)
        with t.at(target):
            old = get_item(t, base, index, name)
        new = combined(old)
        with t.at(target):
            set_item(t, base, index, new, name)
    else:
        base = t.evaluate(target.value)
        set_attribute(t, base, target.attr, combined(get_attribute(t, base, target.attr)))


@statement(ast.Delete)
def _delete(t: Tracer, node: ast.Delete) -> None:
    for target in node.targets:
        with t.at(target):
            if not isinstance(target, ast.Name) or target.id not in t.definition.locals:
                t.fail("E0207", "a kernel can `del` only its own variables", "remove this")
            read_name(t, target)
            del t.variables[target.id]


@statement(ast.FunctionDef)
def _define(t: Tracer, node: ast.FunctionDef) -> None:
    if t.definition.nested(node).is_generator:
        help = "write a plain function that returns a tuple or fills an array"
        t.fail("E0103", f"`{node.name}` is a generator, which a kernel cannot run", help)
    decorators = t.evaluate_all(node.decorator_list)
    function = make_closure(t, node)
    for decorator in reversed(decorators):
        function = call(t, decorator, [function])
    t.assign(node.name, function)


@statement(ast.Return)
def _return(t: Tracer, node: ast.Return) -> None:
    value = t.evaluate(node.value) if node.value else NONE
    if t.caller is None and value.key != NONE.key:
        t.fail(
            "E0104",
            "a kernel cannot return a value",
            "store the result in an array that the kernel takes as an argument",
            label=f"this is a `{value}`",
        )
    t.joins[0].jump(t, seal(t, value, final=True))


@statement(ast.If)
def _if(t: Tracer, node: ast.If) -> None:
    live = t.definition.liveness.after[node]
    branch_on(t, node.test, lambda: t.run(node.body), lambda: t.run(node.orelse), live=live)


@statement(ast.While)
def _while(t: Tracer, node: ast.While) -> None:
    while_loop(t, node)


@statement(ast.For)
def _for(t: Tracer, node: ast.For) -> None:
    info = LoopInfo.of(t, node)
    started = False

    def run_body(item: Value) -> None:
        nonlocal started
        started = True
        try:
            if item is INVALID:
                t.abandon()
            assign(t, node.target, item)
        except Abandoned:
            for name in assigned_names([node.target]):
                t.assign(name, INVALID)
        t.run(node.body)

    try:
        for_each(t, info, t.evaluate(node.iter), run_body)
    except Abandoned:
        if not started:  # trace the body anyway, to report its errors too
            unknown_range = Range((Constant(0), run_time(t, Constant(1)), Constant(1)))
            for_each(t, info, unknown_range, lambda _: run_body(INVALID))
        raise


@statement(ast.Break)
def _break(t: Tracer, node: ast.Break) -> None:
    t.loops[-1].breaks.jump(t)


@statement(ast.Continue)
def _continue(t: Tracer, node: ast.Continue) -> None:
    t.loops[-1].continues.jump(t)


@statement(ast.Assert)
def _assert(t: Tracer, node: ast.Assert) -> None:
    def fail() -> NoReturn:
        _raise_value(t, ExceptionValue((t.evaluate(node.msg),) if node.msg else (), AssertionError))

    if not sys.flags.optimize:
        branch_on(t, node.test, lambda: None, fail)


@statement(ast.Raise)
def _raise(t: Tracer, node: ast.Raise) -> None:
    if node.exc is None or (node.cause and t.evaluate(node.cause).key != NONE.key):
        message = "a kernel cannot catch an exception, so it cannot pass one on"
        t.fail("E0103", message, 'raise a new one, as in `raise ValueError("...")`')
    value = t.evaluate(node.exc)
    if isinstance(value, Constant) and isinstance(value.value, type):
        value = call(t, value, [])
    if not isinstance(value, ExceptionValue):
        help = 'raise an exception that is made here, as in `raise ValueError("...")`'
        t.fail("E0303", f"a `{value}` cannot be raised in a kernel", help)
    _raise_value(t, value)


def _raise_value(t: Tracer, exception: ExceptionValue) -> NoReturn:
    """Emits a `kernel.raise` of `exception`, and ends the path.

    An argument that is a number reaches the host as a number, and any other as text.
    """

    def argument(value: Value) -> Value:
        type = number_type(value)
        if type is None or (isinstance(value, Constant) and not fits(value.value, type)):
            return formatted(t, value, "s")
        number: Scalar = run_time(t, value)
        return Text((number,), hole(type, "n"))

    templates, values = message(t, [argument(item) for item in exception.items])
    t.end_path(RaiseOp(t.program.exception_name(exception.cls), templates, values))

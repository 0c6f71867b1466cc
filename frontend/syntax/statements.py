"""The handler for each kind of statement."""

import ast
import sys
from dataclasses import replace
from typing import NoReturn

from ...core.abi.templates import hole
from ...dialects.ops.arrays import ViewOp
from ...dialects.ops.messages import RaiseOp
from ..arrays.elementwise import updated_elements
from ..evaluate.calls import call, intrinsic_of
from ..evaluate.closures import seal
from ..evaluate.functions import default_result
from ..evaluate.operators import OPERATORS
from ..evaluate.unions import for_each_option, has_union
from ..needs import Need
from ..numeric.conversions import fits, run_time
from ..objects.changes import Accessor, Path, store_at
from ..objects.indexing import has_own_store
from ..objects.iteration import fixed_items
from ..objects.text import formatted, message
from ..registry import statement
from ..remarks import note_accumulation
from ..source.definitions import INITIALISERS
from ..source.syntax_tree import assigned_names
from ..tracer import Abandoned, Tracer
from ..values import (
    INVALID,
    NONE,
    UNBOUND,
    ArrayValue,
    Constant,
    ExceptionValue,
    List,
    Range,
    Scalar,
    Struct,
    Text,
    Value,
    is_array,
    is_none,
    number_type,
    tuple_items,
)
from .assignment import as_own_copy, assign, follow, path_to, split_target
from .conditions import branch_on
from .expressions import binary_operation, evaluate_eagerly, make_closure, read_name
from .lists import change_list
from .loops import LoopInfo, for_each, while_loop


@statement(ast.Pass, ast.Global, ast.Nonlocal)
def _nothing(t: Tracer, node: ast.stmt) -> None:
    pass


@statement(ast.Expr)
def _expression(t: Tracer, node: ast.Expr) -> None:
    t.discarded = t.outermost = node.value
    value = t.evaluate(node.value)
    if (
        t.definition.instance
        and isinstance(value, Struct)
        and value.is_unfinished
        and (
            isinstance(node.value, ast.Call)
            and getattr(node.value.func, "attr", "") in INITIALISERS
        )
    ):
        t.assign(t.definition.instance, value)  # a base class has added its fields
    if isinstance(node.value, ast.Attribute) and intrinsic_of(value):
        name = t.text(node.value)
        t.fail("E0302", f"`{name}` is not called, so this does nothing", f"write `{name}(...)`")


@statement(ast.Assign)
def _assign(t: Tracer, node: ast.Assign) -> None:
    t.outermost, (first, *others) = node.value, node.targets
    if all(isinstance(target, ast.Tuple | ast.List) for target in node.targets):
        value = evaluate_eagerly(t, node.value)
    else:
        value = t.evaluate(node.value, lazily=isinstance(first, ast.Subscript) and not others)
    value = as_own_copy(t, node, value)
    for target in node.targets:
        if isinstance(node.value, ast.BinOp) and isinstance(node.value.op, ast.Add):
            note_accumulation(t, target, [node.value.left, node.value.right], value)
        with t.holding(*[value] * (target is not node.targets[-1])):
            assign(t, target, value)


@statement(ast.AnnAssign)
def _annotated_assign(t: Tracer, node: ast.AnnAssign) -> None:
    if node.value:
        assign(t, node.target, t.evaluate(node.value))


@statement(ast.AugAssign)
def _augmented_assign(t: Tracer, node: ast.AugAssign) -> None:
    target = node.target
    if isinstance(target, ast.Name):
        owner = accessor = None
        path = path_to(t, target)
    else:
        owner, accessor = split_target(t, target)
        with t.at(target):
            found = follow(t, owner, accessor)
        path = Path(owner.variable, [*owner.values, found], [*owner.accessors, accessor])
    old, operand = path.values[-1], t.evaluate(node.value, lazily=True)
    if isinstance(old, List) and isinstance(node.op, ast.Add | ast.Mult):
        more = List(tuple(fixed_items(t, operand))) if isinstance(node.op, ast.Add) else operand
        change_list(t, path, tuple_items(binary_operation(t, node.op, old, more)) or ())
        return
    if is_array(old):
        new = updated_elements(t, OPERATORS[type(node.op)], old, operand)
        is_view = isinstance(old, ArrayValue) and isinstance(old.ir.owner, ViewOp)
        if is_view or not (owner and accessor and not accessor.name and is_array(owner.values[-1])):
            store_at(t, path, Accessor(None, Constant(...)), new)
            # The assignment that follows in Python matters only if the user's code carries it out.
            if not (owner and accessor and has_own_store(t, owner.values[-1], accessor)):
                return
            new = old
    else:
        new = binary_operation(t, node.op, old, operand, in_place=True)
    if owner and accessor:
        with t.at(target):
            store_at(t, owner, accessor, new)
    else:
        if isinstance(node.op, ast.Add):
            note_accumulation(t, target, [target], new)
        assign(t, target, new)


@statement(ast.Delete)
def _delete(t: Tracer, node: ast.Delete) -> None:
    for target in node.targets:
        with t.at(target):
            if not isinstance(target, ast.Name) or target.id not in t.definition.locals:
                t.fail("E0207", "a kernel can `del` only its own variables", "remove this")
            read_name(t, target)
            if target.id in t.definition.rebound_inside:
                t.fail("E0207", "a kernel cannot `del` a `nonlocal` variable", "remove this")
            del t.variables[target.id]
            if (Need.MAYBE_UNBOUND, target.id) in t.program.needs:
                t.assign(target.id, UNBOUND)


@statement(ast.FunctionDef)
def _define(t: Tracer, node: ast.FunctionDef) -> None:
    decorators = t.evaluate_all(node.decorator_list)
    function = make_closure(t, node)
    for decorator in reversed(decorators):
        function = call(t, decorator, [function])
    t.assign(node.name, function)


@statement(ast.Return)
def _return(t: Tracer, node: ast.Return) -> None:
    t.outermost = node.value
    value = t.evaluate(node.value) if node.value else NONE
    value = default_result(t) if is_none(value) else value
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

    if has_union(*exception.items):

        def raise_with(*items: Value) -> None:
            _raise_value(t, replace(exception, items=items))

        for_each_option(t, exception.items, raise_with)

    def argument(value: Value) -> Value:
        type = number_type(value)
        if type is None or (isinstance(value, Constant) and not fits(value.value, type)):
            return formatted(t, value, "s")
        number: Scalar = run_time(t, value)
        return Text((number,), hole(type, "n"))

    texts = [argument(item) for item in exception.items]
    if has_union(*texts):
        _raise_value(t, replace(exception, items=tuple(texts)))
    templates, values = message(t, texts)
    t.end_path(RaiseOp(t.program.exception_name(exception.cls), templates, values))

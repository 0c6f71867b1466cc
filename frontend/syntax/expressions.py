"""The handler for each kind of expression, which returns the expression's value."""

import ast
import builtins
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core import limits
from ...core.abi.templates import literal
from ...core.messages.diagnostics import suggestion
from ...core.types.value_types import FLOAT
from ..evaluate.calls import call, intrinsic_of
from ..evaluate.closures import seal, unassigned
from ..evaluate.comparisons import compare, identical
from ..evaluate.folding import at_compile_time, known, refuse_large_constant
from ..evaluate.functions import call_library
from ..evaluate.joins import branch, report_unusable
from ..evaluate.operators import EQ, OPERATORS, binary, negate, truth, unary
from ..evaluate.selection import as_number
from ..evaluate.unions import is_option, without_option
from ..library import sequences
from ..needs import Need
from ..numeric.arithmetic import can_fold
from ..numeric.conversions import convert
from ..objects.attributes import get_attribute
from ..objects.containers import key_of, make_set
from ..objects.indexing import get_item
from ..objects.iteration import fixed_items
from ..objects.structs import method
from ..objects.text import concatenate, formatted, is_text
from ..registry import LAZY_METHODS, expression
from ..source.lookup import FunctionNode
from ..source.syntax_tree import assigned_names, defaults_of
from ..tracer import Abandoned, Tracer
from ..values import (
    INVALID,
    NONE,
    UNBOUND,
    Closure,
    Constant,
    Dict,
    LazyArray,
    LazyIterator,
    List,
    Partial,
    Range,
    Scalar,
    Set,
    Slice,
    Text,
    Tuple,
    Union,
    Unusable,
    Value,
    is_array,
    is_none,
    number_type,
    to_python,
)
from .assignment import assign, path_to
from .comprehensions import Generator, any_item, collect_items
from .conditions import branch_on, condition
from .lists import CHANGING_METHODS, changing_method
from .loops import LoopInfo, for_each


@expression(ast.Constant)
def _constant(t: Tracer, node: ast.Constant) -> Value:
    return Constant(node.value)


@expression(ast.Name)
def read_name(t: Tracer, node: ast.Name) -> Value:
    """Looks a name up in the locals, the enclosing device functions, and then on the host."""
    name = node.id
    if binding := t.variables.get(name):
        value = binding.value
    elif name in t.definition.locals:
        value = unassigned(name)
    else:
        value = t.outer.get(name) or t.program.host.variable(
            t.ir, t.owner, t.definition.mangled(name)
        )
    if value is None:
        names = [*t.definition.locals, *t.outer, *t.owner.function.__globals__, *dir(builtins)]
        help = suggestion(name, names) or "define it before the launch, or pass it as an argument"
        t.fail("E0201", f"`{name}` is not defined", help)
    if value is UNBOUND or (isinstance(value, Union) and value.options[-1] is UNBOUND):
        value = _require_assigned(t, node, value)
    elif (Need.MAYBE_UNBOUND, name) in t.program.needs:
        t.program.unbound_reads[node] = None
    if isinstance(value, LazyIterator):
        # Python would find it exhausted the second time.
        message = f"`{name}` is an iterator, which can be used only once"
        spent = Unusable("E0306", message, "pass `tuple(...)` of it, or what it iterates over")
        if t.loops or not binding:
            report_unusable(t, spent)
        t.assign(name, spent)
    return report_unusable(t, value) if isinstance(value, Unusable) else value


def _require_assigned(t: Tracer, node: ast.Name, value: Value) -> Value:
    """Raises `UnboundLocalError` at run time unless a variable is assigned, and returns its value.

    It is a compile error if no trace of this read ever finds the variable assigned.
    """
    name, reads = node.id, t.program.unbound_reads
    text = literal(f"cannot access local variable '{name}' where it is not associated with a value")
    error = UnboundLocalError if name in t.variables else NameError
    if not isinstance(value, Union):
        fault = unassigned(name)
        reads.setdefault(node, t.diagnostic(fault.code, fault.message, fault.help, "used here"))
        t.throw(error, text)
    reads[node], last = None, len(value.options) - 1
    t.check(t.ir.invert(is_option(t, value, last).ir), error, text)
    value = without_option(t, value, last)
    if binding := t.variables.get(name):
        t.variables[name] = binding._replace(value=value)
    return value


@expression(ast.Yield, ast.YieldFrom)
def _yield(t: Tracer, node: ast.Yield | ast.YieldFrom) -> Value:
    if (consume := t.consumer) is None or t.discarded is not node:
        help = "write `yield` as a statement of a helper, and loop over the helper's call"
        t.fail("E0103", "`yield` cannot be used here", help)
    value = t.evaluate(node.value) if node.value else NONE
    if isinstance(node, ast.Yield):
        consume(seal(t, value, final=True))
    else:
        for_each(t, LoopInfo(node, t.lent), value, consume)
    return NONE


@expression(ast.NamedExpr)
def _walrus(t: Tracer, node: ast.NamedExpr) -> Value:
    try:
        value = t.evaluate(node.value)
    except Abandoned:
        t.assign(node.target.id, INVALID)
        raise
    assign(t, node.target, value)
    return value


@expression(ast.Attribute)
def _attribute(t: Tracer, node: ast.Attribute) -> Value:
    return get_attribute(t, t.evaluate(node.value), t.definition.mangled(node.attr))


@expression(ast.Subscript)
def _subscript(t: Tracer, node: ast.Subscript) -> Value:
    base, index = t.evaluate_all([node.value, node.slice])
    return get_item(t, base, index, t.text(node.value))


@expression(ast.Slice)
def _slice(t: Tracer, node: ast.Slice) -> Value:
    return Slice(tuple([t.evaluate(x) if x else NONE for x in (node.lower, node.upper, node.step)]))


def _spread(t: Tracer, nodes: Sequence[ast.expr], *, lazily: bool = False) -> list[Value]:
    """Evaluates a list of expressions, some of which may be starred."""
    if not any(isinstance(node, ast.Starred) for node in nodes):
        return t.evaluate_all(nodes, lazily=lazily)
    values: list[Value] = []
    for node in nodes:
        with t.at(node):
            starred = isinstance(node, ast.Starred)
            values += (
                fixed_items(t, evaluate_eagerly(t, node.value)) if starred else [t.evaluate(node)]
            )
    return values


@expression(ast.Tuple, ast.List)
def _sequence(t: Tracer, node: ast.Tuple | ast.List) -> Value:
    return (Tuple if isinstance(node, ast.Tuple) else List)(tuple(_spread(t, node.elts)))


@expression(ast.Set)
def _set(t: Tracer, node: ast.Set) -> Value:
    return make_set(_spread(t, node.elts))


@expression(ast.Dict)
def _dict(t: Tracer, node: ast.Dict) -> Value:
    entries: dict[Any, Value] = {}
    for key, item in zip(node.keys, node.values, strict=True):
        if key:
            name = key_of(t, t.evaluate(key), "a dict's key")
            entries[name] = t.evaluate(item)
        elif isinstance(other := t.evaluate(item), Dict):
            entries |= zip(other.names, other.items, strict=True)
        else:
            t.fail("E0303", f"`**` cannot spread a `{other}`", "give it a dict", about=[other])
    return Dict(tuple(entries.values()), tuple(entries))


@expression(ast.ListComp)
def _comprehension(t: Tracer, node: ast.ListComp) -> Value:
    return List(tuple(collect_items(t, Generator(node))))


@expression(ast.GeneratorExp)
def _generator(t: Tracer, node: ast.GeneratorExp) -> Value:
    """Turns a generator expression whose consumer is not yet known into an equally lazy `map`."""
    clause, *more = node.generators
    if more or clause.ifs or clause.is_async or assigned_names([node]):
        t.fail(
            "E0306",
            "a generator with a filter, a walrus or several clauses has to be consumed on the spot",
            "use a list comprehension; `sum`, `any`, `all`, `min`, `max`, `tuple` and `in` take it",
        )
    function = Closure((), t.definition.item_function(node), t.owner)
    return LazyIterator((function, t.evaluate(clause.iter)), "map")


def evaluate_eagerly(t: Tracer, node: ast.expr) -> Value:
    """Evaluates an expression whose items are all about to be consumed.

    A generator with a filter or several clauses, which cannot be a lazy value, becomes a list.
    """
    is_generator = isinstance(node, ast.GeneratorExp) and any(
        clause.ifs or clause is not node.generators[0] for clause in node.generators
    )
    with t.at(node):
        return List(tuple(collect_items(t, Generator(node)))) if is_generator else t.evaluate(node)  # pyright: ignore[reportArgumentType]


@expression(ast.Lambda)
def make_closure(t: Tracer, node: FunctionNode) -> Value:
    """Returns the open closure for a `lambda` or a nested `def`, with its defaults evaluated."""
    defaults = t.evaluate_all(defaults_of(node).values())
    return Closure(tuple(defaults), t.definition.nested(node), t.owner)


def _takes_lazy_arrays(callee: Value) -> bool:
    intrinsic = intrinsic_of(callee.items[0] if isinstance(callee, Partial) else callee)
    return bool(intrinsic and (intrinsic.takes_lazy_arrays or intrinsic.is_elementwise))


def _callee(t: Tracer, node: ast.Call) -> Value:
    """Evaluates what is called. A method may consume an array expression, or change a list."""
    function = node.func
    if not isinstance(function, ast.Attribute):
        return t.evaluate(function)
    name = t.definition.mangled(function.attr)
    if name in CHANGING_METHODS:
        owner = (path := path_to(t, function.value)).values[-1]
        if isinstance(owner, List):
            return changing_method(
                name, path if node is t.outermost else path._replace(variable=None)
            )
    else:
        owner = t.evaluate(function.value, lazily=("array", name) in LAZY_METHODS)
    with t.at(function):
        found = get_attribute(t, owner, name)
        return found if isinstance(owner, LazyArray) else t.settle(found)


@expression(ast.Call)
def _call(t: Tracer, node: ast.Call) -> Value:
    try:
        callee = _callee(t, node)
    except Abandoned:
        t.evaluate_all(x for x in node.args if not isinstance(x, ast.Starred | ast.GeneratorExp))
        raise
    intrinsic = intrinsic_of(callee)
    first = node.args[0] if node.args and intrinsic and intrinsic.takes_generators else None
    if isinstance(first, ast.GeneratorExp):
        arguments = [Generator(first), *_spread(t, node.args[1:])]
    else:
        arguments = _spread(t, node.args, lazily=_takes_lazy_arrays(callee))
    keywords: dict[str, Value] = {}
    values = t.evaluate_all(keyword.value for keyword in node.keywords)
    for keyword, value in zip(node.keywords, values, strict=True):
        if keyword.arg:
            named = {keyword.arg: value}
        elif isinstance(value, Dict):
            named = {str(k): t.settle(x) for k, x in zip(value.names, value.items, strict=True)}
        else:
            help = "name each argument, or spread a dict"
            t.fail("E0302", f"`**` cannot spread a `{value}`", help, about=[value])
        if twice := named.keys() & keywords.keys():
            t.fail("E0302", f"the argument `{min(twice)}` is given twice", "give it once")
        keywords |= named
    return call(t, callee, arguments, keywords)


@expression(ast.UnaryOp)
def _unary(t: Tracer, node: ast.UnaryOp) -> Value:
    if isinstance(node.op, ast.Not):
        return condition(t, node)
    return unary(t, OPERATORS[type(node.op)], t.evaluate(node.operand, lazily=True))


@expression(ast.BinOp)
def _binary(t: Tracer, node: ast.BinOp) -> Value:
    left, right = t.evaluate_all([node.left, node.right], lazily=True)
    return binary_operation(t, node.op, left, right)


def binary_operation(
    t: Tracer, op: ast.operator, left: Value, right: Value, in_place: bool = False
) -> Value:
    """Evaluates a binary operator, including `+` on strings that contain run-time numbers."""
    is_add = isinstance(op, ast.Add)
    if is_add and is_text(left) and is_text(right) and not can_fold([left, right]):
        return _join_text(t, [left, right])
    return binary(t, OPERATORS[type(op)], left, right, in_place=in_place)


@expression(ast.BoolOp)
def _short_circuit(t: Tracer, node: ast.BoolOp, start: int = 0) -> Value:
    """Evaluates `and` or `or` for its value, from the operand at `start` on."""
    first = node.values[start]
    value = t.evaluate(first)
    if first is node.values[-1]:
        return value
    with t.at(first):
        test = truth(t, value)
    if isinstance(value, Union) and isinstance(node.op, ast.Or):  # if it is true, it is not None
        nones = [i for i, option in enumerate(value.options) if is_none(option)]
        value = without_option(t, value, nones[0]) if nones else value
    sides = [(lambda: value, first), (lambda: _short_circuit(t, node, start + 1), node.values[-1])]
    (then, a), (otherwise, b) = sides if isinstance(node.op, ast.Or) else sides[::-1]
    return branch(t, test, then, otherwise, nodes=(a, b))


@expression(ast.Compare)
def _comparison(t: Tracer, node: ast.Compare) -> Value:
    """Evaluates a chain such as `a < b < c`, which stops at the first pair that is false."""

    def from_pair(left: Value, right: Value, i: int) -> Value:
        result = _compare_pair(t, node.ops[i], left, right)
        if i + 1 == len(node.ops):
            return result

        def rest() -> Value:
            return from_pair(right, t.evaluate(node.comparators[i + 1]), i + 1)

        return branch(t, truth(t, result), rest, lambda: result)

    first, *others = node.comparators
    if (
        isinstance(first, ast.GeneratorExp)
        and isinstance(node.ops[0], ast.In | ast.NotIn)
        and not others
    ):
        return from_pair(t.evaluate(node.left), Generator(first), 0)
    left, right = t.evaluate_all([node.left, first], lazily=not others)
    return from_pair(left, right, 0)


def _compare_pair(t: Tracer, op: ast.cmpop, left: Value, right: Value) -> Value:
    if isinstance(op, ast.Is | ast.IsNot):
        result = identical(t, left, right)
    elif isinstance(op, ast.In | ast.NotIn):
        result = _contains(t, right, left)
    else:
        return compare(t, OPERATORS[type(op)], left, right)
    return negate(t, result) if isinstance(op, ast.IsNot | ast.NotIn) else result


def _contains(t: Tracer, container: Value, item: Value) -> Value:
    """Evaluates `item in container`."""
    container, item = t.settle(container), t.settle(item)
    if isinstance(container, Set):
        container = Tuple(container.items)
    if is_array(container) and not isinstance(item, Constant | Scalar):
        t.fail(
            "E0303", f"`in` cannot find a `{item}` in an array", "use `(a == b).all(axis=1).any()`"
        )
    if bound := method(t, container, "__contains__"):
        return truth(t, call(t, bound, [item]))
    if isinstance(container, Range) and number_type(item := as_number(t, item)):
        is_float = issubclass(item.python_type, np.floating)  # widened, or the bounds would round
        number = convert(t, item, FLOAT) if is_float else item
        return call_library(t, sequences.in_range, number, *container.items)
    if can_fold([container, item]):
        return at_compile_time(t, operator.contains, [container, item])

    def is_item(other: Value) -> Constant | Scalar:
        return truth(
            t,
            _contains(t, other, item)
            if is_array(other) and is_array(container)
            else compare(t, EQ, other, item),
        )

    return any_item(t, container, is_item)


@expression(ast.IfExp)
def _conditional(t: Tracer, node: ast.IfExp) -> Value:
    return branch_on(
        t,
        node.test,
        lambda: t.evaluate(node.body),
        lambda: t.evaluate(node.orelse),
        nodes=(node.body, node.orelse),
    )


def _join_text(t: Tracer, parts: Sequence[Value]) -> Value:
    """Concatenates strings, within the limit on the size of a constant."""
    text = concatenate(t, parts)
    for each in text.options if isinstance(text, Union) else [text]:
        if len(each.template if isinstance(each, Text) else to_python(each)) > limits.CONSTANT_SIZE:
            refuse_large_constant(t)
    return text


@expression(ast.JoinedStr)
def _f_string(t: Tracer, node: ast.JoinedStr) -> Value:
    return _join_text(t, t.evaluate_all(node.values))


@expression(ast.FormattedValue)
def _formatted_value(t: Tracer, node: ast.FormattedValue) -> Value:
    value = t.evaluate(node.value)
    spec = known(t, t.evaluate(node.format_spec), "a format") if node.format_spec else ""
    return formatted(t, value, chr(node.conversion) if node.conversion >= 0 else "", spec)

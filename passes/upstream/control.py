"""Converts `scf`, `func`, and the loops and branches of `affine`."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from xdsl.dialects import arith
from xdsl.dialects.builtin import StringAttr, UnitAttr, i1, i64
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.ir.affine import AffineConstraintKind

from ...core.abi.templates import literal
from ...dialects.attributes import bits_of
from ...dialects.builder import constant_value
from ...dialects.ops.control import BreakOp, ContinueOp, LoopOp
from ...dialects.upstream.parser import name_of
from ...dialects.upstream.syntax import ATOMIC_KINDS
from .converter import Converter, part, rule
from .numbers import REDUCTIONS, combined, evaluated, extremum, mapped
from .parallel import PARALLEL

_Values = Sequence[SSAValue]


class _Range(NamedTuple):
    start: SSAValue
    stop: SSAValue
    step: SSAValue


def _nest(
    c: Converter,
    ranges: Sequence[_Range],
    initial: _Values,
    body: Callable[[_Values, _Values], _Values],
    *,
    is_parallel: bool,
) -> _Values:
    """Inserts one loop for each range. `body` maps the indices and carried values to new ones."""
    for each in ranges:
        if (constant_value(each.step) or 0) <= 0:
            c.check(c.ir.compare("sgt", each.step, 0), ValueError, "a loop's step must be positive")

    def insert(indices: _Values, carried: _Values) -> _Values:
        if len(indices) == len(ranges):
            return body(indices, carried)
        with c.ir.loop(*ranges[len(indices)], carry=carried) as loop:
            loop.carried = [*insert([*indices, loop.index], loop.carried)]
        loop.op.ascending = UnitAttr()
        loop.op.attributes.update({PARALLEL: UnitAttr()} if is_parallel else {})
        return loop.results

    return insert([], initial)


@rule("scf", "for")
def _for(c: Converter, op: Operation) -> _Values:
    ir, given = c.ir, c.all(op.operands)
    is_signed, type = not part(op, "unsignedCmp"), given[0].type
    bounds = _Range(*(ir.resize(x, i64, signed=is_signed) for x in given[:3]))
    if not is_signed and type == i64:
        fits = ir.compare("sge", ir.apply(arith.OrIOp, bounds.start, bounds.stop), 0)
        c.check(fits, OverflowError, "the bounds of a loop must be below 2**63")

    def body(indices: _Values, carried: _Values) -> _Values:
        return c.inline(op.regions[0], [ir.resize(indices[0], type), *carried])

    return _nest(c, [bounds], given[3:], body, is_parallel=PARALLEL in op.attributes)


@rule("affine", "for")
def _affine_for(c: Converter, op: Operation) -> _Values:
    lower, upper, initial = c.segments(op)
    start = extremum(c.ir, arith.MaxSIOp, mapped(c, part(op, "lowerBoundMap"), lower))
    stop = extremum(c.ir, arith.MinSIOp, mapped(c, part(op, "upperBoundMap"), upper))
    bounds = _Range(start, stop, c.ir.constant(part(op, "step").value.data))
    return _nest(
        c, [bounds], initial, lambda at, x: c.inline(op.regions[0], [*at, *x]), is_parallel=False
    )


@rule("scf", "parallel")
def _parallel(c: Converter, op: Operation) -> _Values:
    *bounds, initial = c.segments(op)

    def body(indices: _Values, carried: _Values) -> _Values:
        terms, end = c.inline(op.regions[0], indices), op.regions[0].block.last_op
        triples = zip(end.regions if end else (), carried, terms, strict=True)
        return [c.inline(region, pair)[0] for region, *pair in triples]

    return _nest(
        c, [*itertools.starmap(_Range, zip(*bounds, strict=True))], initial, body, is_parallel=True
    )


@rule("scf", "forall")
def _for_all(c: Converter, op: Operation) -> _Values:
    rank, names = (
        len(op.regions[0].block.args),
        ("staticLowerBound", "staticUpperBound", "staticStep"),
    )
    starts, stops, steps = (
        c.mixed(op, name, given) if part(op, name) else [c.ir.constant(default)] * rank
        for name, given, default in zip(names, c.segments(op), (0, 0, 1), strict=False)
    )
    ranges = [*itertools.starmap(_Range, zip(starts, stops, steps, strict=True))]
    return _nest(c, ranges, [], lambda at, _: c.inline(op.regions[0], at), is_parallel=True)


def _identity(kind: str, type: Attribute) -> float:
    lowest = -math.inf if kind.endswith("f") else -(1 << bits_of(type) - 1)
    by_kind = {"mulf": 1, "muli": 1, "andi": -1, "minu": -1, "maxs": lowest, "mins": -lowest - 1}
    by_kind |= {
        "maximumf": -math.inf,
        "minimumf": math.inf,
        "maxnumf": math.nan,
        "minnumf": math.nan,
    }
    return by_kind.get(kind, 0)


@rule("affine", "parallel")
def _affine_parallel(c: Converter, op: Operation) -> _Values:
    ir, given, ends = c.ir, c.all(op.operands), list[list[SSAValue]]()
    for side, cls in ("lower", arith.MaxSIOp), ("upper", arith.MinSIOp):
        map = part(op, f"{side}BoundsMap")
        count = map.data.num_dims + map.data.num_symbols
        values, given = iter(mapped(c, map, given[:count])), given[count:]
        sizes = part(op, f"{side}BoundsGroups").get_values()
        ends.append([extremum(ir, cls, [*itertools.islice(values, size)]) for size in sizes])
    steps = [ir.constant(step.value.data) for step in part(op, "steps")]
    reductions: Any = part(op, "reductions")
    kinds: list[str] = [
        x.data if isinstance(x, StringAttr) else ATOMIC_KINDS[x.value.data] for x in reductions
    ]
    types = zip(kinds, (c.type(result.type) for result in op.results), strict=True)
    initial = [ir.constant(_identity(kind, type), type) for kind, type in types]

    def body(indices: _Values, carried: _Values) -> _Values:
        triples = zip(kinds, carried, c.inline(op.regions[0], indices), strict=True)
        return [combined(ir, REDUCTIONS[kind], *pair) for kind, *pair in triples]

    return _nest(
        c,
        [*itertools.starmap(_Range, zip(*ends, steps, strict=True))],
        initial,
        body,
        is_parallel=True,
    )


@rule("scf", "while")
def _while(c: Converter, op: Operation) -> _Values:
    ir, initial = c.ir, c.all(op.operands)
    with ir.inside(Block(arg_types=[value.type for value in initial])) as body:
        goes_on, *passed = c.inline(op.regions[0], body.args)
        with ir.when(ir.invert(goes_on)):
            ir.add(BreakOp(passed))
        ir.add(ContinueOp(c.inline(op.regions[1], passed)))
    return ir.add(LoopOp(initial, body, [value.type for value in passed])).results


def _branch(c: Converter, op: Operation, condition: SSAValue) -> _Values:
    then, otherwise = op.regions
    return c.ir.choose(condition, lambda: c.inline(then), lambda: c.inline(otherwise))


@rule("scf", "if")
def _if(c: Converter, op: Operation) -> _Values:
    return _branch(c, op, c[op.operands[0]])


@rule("arith", "select")
def _select(c: Converter, op: Operation) -> SSAValue:
    return c.ir.select(*c.all(op.operands))


@rule("affine", "if")
def _affine_if(c: Converter, op: Operation) -> _Values:
    ir, set, holds = c.ir, part(op, "condition").data, c.ir.constant(1, i1)
    for each in set.constraints:
        sides = (evaluated(c, x, set.num_dims, c.all(op.operands)) for x in (each.lhs, each.rhs))
        predicate = "eq" if each.kind is AffineConstraintKind.eq else f"s{each.kind.name}"
        holds = ir.apply(arith.AndIOp, holds, ir.compare(predicate, *sides))
    return _branch(c, op, holds)


@rule("scf", "index_switch")
def _switch(c: Converter, op: Operation) -> _Values:
    (default, *regions), chosen = op.regions, c[op.operands[0]]
    cases = [*zip(part(op, "cases").get_values(), regions, strict=True)]
    cases.sort(key=lambda case: case[0])

    def search(first: int, end: int) -> _Values:
        """Halves the cases, so that the branches nest only a little."""
        if end - first == 1:
            return c.inline(cases[first][1])
        middle = (first + end) // 2
        is_lower = c.ir.compare("slt", chosen, cases[middle][0])
        return c.ir.choose(is_lower, lambda: search(first, middle), lambda: search(middle, end))

    if not cases:
        return c.inline(default)
    is_listed = extremum(c.ir, arith.OrIOp, [c.ir.compare("eq", chosen, x) for x, _ in cases])
    return c.ir.choose(is_listed, lambda: search(0, len(cases)), lambda: c.inline(default))


@rule("scf", "execute_region")
@rule("memref", "alloca_scope")
def _region(c: Converter, op: Operation) -> _Values:
    return c.inline(op.regions[0])


@rule("cf", "assert")
def _assert(c: Converter, op: Operation) -> None:
    c.check(c[op.operands[0]], AssertionError, literal(part(op, "msg").data))


@rule("func", "call")
def _call(c: Converter, op: Operation) -> _Values:
    """Each call is inlined, since an array's address space is part of its type in a kernel."""
    callee = c.symbols.get(name := part(op, "callee").root_reference.data)
    if not (callee and name_of(callee).endswith(".func") and callee.regions[0].blocks):
        c.refuse(f"the function `{name}` has no body here", "define it in the same module")
    if any(callee is function for function, _ in c.calls):
        c.refuse(f"`{name}` is recursive, which cannot be converted", "use a loop")
    c.calls.append((callee, c.ir.location))
    results = c.inline(callee.regions[0], c.all(op.operands))
    c.calls.pop()
    return results

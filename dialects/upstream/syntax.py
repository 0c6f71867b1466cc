"""The custom syntax of the ops that xDSL lacks, or reads only in part.

Each function reads what follows the op's name. Flags that only allow an optimisation are dropped.
"""

from collections.abc import Callable
from typing import Any

from xdsl.dialects.builtin import (
    AffineMapAttr,
    ArrayAttr,
    DenseIntOrFPElementsAttr,
    FunctionType,
    IntegerAttr,
    StringAttr,
    TensorType,
    UnitAttr,
    i1,
    i32,
    i64,
)
from xdsl.ir import Attribute, Region, SSAValue
from xdsl.ir.affine import AffineExpr
from xdsl.parser import Parser

from .reader import BARE, INDEX, PARENS, SQUARE, Reader

SYNTAX: dict[str, Callable[[Reader], None]] = {}
ATOMIC_KINDS = (
    *("addf", "addi", "andi", "assign", "maximumf", "maxnumf", "maxs", "maxu", "minimumf"),
    *("minnumf", "mins", "minu", "mulf", "muli", "ori", "xori"),
)
"""The kinds of `memref.atomic_rmw`, by the numbers that MLIR 22's generic form has for them."""
_ROUNDING_MODES = ("to_nearest_even", "downward", "upward", "toward_zero", "to_nearest_away")
"""In the order of their numbers, likewise."""


def _of(dialect: str, names: str) -> Callable[[Callable[[Reader], None]], Any]:
    return lambda read: SYNTAX.update({f"{dialect}.{name}": read for name in names.split()}) or read


# Arithmetic


def _operands_and_flags(r: Reader) -> list[Attribute]:
    r.values()
    if mode := r.p.parse_optional_keyword_in(_ROUNDING_MODES):
        r.properties["roundingmode"] = IntegerAttr(_ROUNDING_MODES.index(mode), i32)
    while any(map(r.has, ("exact", "nneg", "overflow", "fastmath"))):
        if r.is_next("<"):
            r.listed(Parser.Delimiter.ANGLE, r.p.parse_identifier)
    return r.types()


@_of("arith", "divsi divui shrsi shrui shli remf")
@_of("math", "erfc")
def _alike(r: Reader) -> None:
    r.results += _operands_and_flags(r)[:1]


@_of("arith", "extf extui truncf trunci uitofp index_castui")
@_of("index", "casts castu")
@_of("memref", "cast memory_space_cast")
def _cast(r: Reader) -> None:
    r.results += _operands_and_flags(r)[1:]


@_of("math", "isnan isinf isfinite")
def _test(r: Reader) -> None:
    _operands_and_flags(r)
    r.results.append(i1)


@_of("math", "sincos")
def _twice(r: Reader) -> None:
    r.results += _operands_and_flags(r) * 2


@_of("math", "clampf")
def _clamp(r: Reader) -> None:
    r.value()
    r.expect("to")
    r.values(SQUARE)
    _alike(r)


@_of("index", "add sub mul divs divu ceildivs ceildivu floordivs rems remu maxs maxu mins minu")
@_of("index", "shl shrs shru and or xor sizeof")
@_of("memref", "rank")
def _gives_an_index(r: Reader) -> None:
    r.values()
    r.types()
    r.results.append(INDEX)


@_of("index", "constant bool.constant")
def _constant(r: Reader) -> None:
    r.dictionary()
    truth = r.p.parse_optional_boolean()
    value = IntegerAttr(r.p.parse_integer(), INDEX) if truth is None else IntegerAttr(truth, i1)
    r.properties["value"] = value
    r.results.append(value.type)


@_of("index", "cmp")
def _compare(r: Reader) -> None:
    r.properties["pred"] = StringAttr(r.p.parse_identifier())
    r.values(PARENS)
    r.dictionary()
    r.results.append(i1)


@_of("memref", "copy atomic_yield")
@_of("gpu", "return yield terminator barrier")
@_of("affine", "yield")
def _gives_nothing(r: Reader) -> None:
    r.dictionary()
    r.values()
    r.types()


# Memory


def _element(r: Reader) -> Attribute:
    """Reads `%array[%i, %j]`, and returns the type of the element."""
    array: Any = r.value()
    r.values(SQUARE)
    return array.type.element_type


@_of("memref", "atomic_rmw")
def _atomic(r: Reader) -> None:
    r.properties["kind"] = IntegerAttr(ATOMIC_KINDS.index(r.p.parse_keyword_in(ATOMIC_KINDS)), i64)
    r.value()
    r.expect(",")
    r.results.append(_element(r))
    r.types()


@_of("memref", "generic_atomic_rmw")
def _generic_atomic(r: Reader) -> None:
    r.results.append(_element(r))
    r.types()
    r.region()
    r.dictionary()


@_of("memref", "transpose")
def _transpose(r: Reader) -> None:
    r.value()
    r.properties["permutation"] = AffineMapAttr(r.p.parse_affine_map())
    r.results += r.types()[1:]


@_of("memref", "global")
def _global(r: Reader) -> None:
    if visibility := r.p.parse_optional_str_literal():
        r.properties["sym_visibility"] = StringAttr(visibility)
    r.flag("constant")
    r.properties["sym_name"] = r.p.parse_symbol_name()
    r.expect(":")
    type: Any = r.p.parse_type()
    r.properties |= {"type": type, "initial_value": UnitAttr()}
    if r.has("=") and not r.has("uninitialized"):
        r.expect("dense")
        tensor = TensorType[Any](type.element_type, type.shape)
        r.properties["initial_value"] = r.p.parse_dense_int_or_fp_elements_attr(tensor)
    r.dictionary()


@_of("affine", "load store")
def _affine_access(r: Reader) -> None:
    array: Any = r.values()[-1]
    symbols: list[SSAValue] = []
    r.set_map("map", symbols, r.listed(SQUARE, lambda: r.expression(symbols)))
    r.types()
    r.results += [array.type.element_type] if array is r.operands[0] else []


# Control flow


@_of("scf", "for")
def _for(r: Reader) -> None:
    r.flag("unsigned", "unsignedCmp")
    name = r.p.parse_argument(expect_type=False)
    for word in "=", "to", "step":
        r.expect(word)
        r.value()
    carried = r.carried()
    if r.has(":"):
        r.p.parse_type()
    r.region([name.resolve(r.operands[0].type), *carried])
    r.dictionary()


@_of("scf", "parallel")
def _parallel(r: Reader) -> None:
    names = r.names()
    counts = [r.expect(word) or len(r.values(PARENS)) for word in ("=", "to", "step")]
    r.segments(*counts, len(r.values(PARENS)) if r.has("init") else 0)
    r.arrow()
    r.region(names)
    r.dictionary()


@_of("scf", "forall")
def _for_all(r: Reader) -> None:
    names = r.names()
    if r.has("in"):
        r.segments(0, r.numbers_or_values("staticUpperBound", PARENS), 0, 0)
    else:
        parts = ("=", "staticLowerBound"), ("to", "staticUpperBound"), ("step", "staticStep")
        r.segments(*(r.expect(word) or r.numbers_or_values(x, PARENS) for word, x in parts), 0)
    r.region(names)
    r.dictionary()


@_of("affine", "apply min max")
def _apply(r: Reader) -> None:
    r.applied("map")
    r.dictionary()
    r.results.append(INDEX)


@_of("affine", "delinearize_index")
def _delinearize(r: Reader) -> None:
    r.value()
    r.expect("into")
    r.numbers_or_values("static_basis", PARENS)
    r.results += r.types()


@_of("affine", "linearize_index")
def _linearize(r: Reader) -> None:
    r.has("disjoint")
    count = len(r.values(SQUARE))
    r.expect("by")
    r.segments(count, r.numbers_or_values("static_basis", PARENS))
    r.results += r.types()


def _bound(r: Reader, name: str) -> int:
    """Reads a bound of `affine.for`, and returns the number of its operands."""
    if r.has("min") or r.has("max") or r.is_next("#") or r.is_next("affine_map"):
        return r.applied(name)
    symbols: list[SSAValue] = []
    r.set_map(name, symbols, [r.expression(symbols)])
    return len(symbols)


@_of("affine", "for")
def _affine_for(r: Reader) -> None:
    name = r.p.parse_argument(expect_type=False).resolve(INDEX)
    parts = ("=", "lowerBoundMap"), ("to", "upperBoundMap")
    counts = [r.expect(word) or _bound(r, map) for word, map in parts]
    r.properties["step"] = IntegerAttr(r.p.parse_integer() if r.has("step") else 1, INDEX)
    carried = r.carried()
    r.segments(*counts, len(carried))
    r.region([name, *carried])
    r.dictionary()


def _grouped_bounds(r: Reader, side: str, extremum: str) -> None:
    symbols: list[SSAValue] = []

    def group() -> list[AffineExpr]:
        if r.has(extremum):
            return r.listed(PARENS, lambda: r.expression(symbols))
        return [r.expression(symbols)]

    groups = r.listed(PARENS, group)
    r.set_map(f"{side}BoundsMap", symbols, (x for each in groups for x in each))
    sizes = DenseIntOrFPElementsAttr.from_list(TensorType(i32, [len(groups)]), [*map(len, groups)])
    r.properties[f"{side}BoundsGroups"] = sizes


@_of("affine", "parallel")
def _affine_parallel(r: Reader) -> None:
    names = r.names()
    for word, side, extremum in ("=", "lower", "max"), ("to", "upper", "min"):
        r.expect(word)
        _grouped_bounds(r, side, extremum)
    steps = r.listed(PARENS, r.p.parse_integer) if r.has("step") else [1] * len(names)
    kinds = r.listed(PARENS, r.p.parse_str_literal) if r.has("reduce") else []
    r.properties["steps"] = ArrayAttr([IntegerAttr(step, i64) for step in steps])
    r.properties["reductions"] = ArrayAttr([*map(StringAttr, kinds)])
    r.arrow()
    r.region(names)
    r.dictionary()


@_of("scf", "if")
def _if(r: Reader) -> None:
    r.value()
    _branches(r)


@_of("affine", "if")
def _affine_if(r: Reader) -> None:
    r.applied("condition")
    _branches(r)


def _branches(r: Reader) -> None:
    r.arrow()
    r.region()
    r.regions.append(r.p.parse_region() if r.has("else") else Region())
    r.dictionary()


# The `gpu` dialect


def _attributes_after_keyword(r: Reader) -> None:
    if r.has("attributes"):
        r.dictionary()


@_of("gpu", "module")
def _module(r: Reader) -> None:
    r.properties["sym_name"] = r.p.parse_symbol_name()
    if r.is_next("["):
        r.properties["targets"] = r.p.parse_attribute()
    _attributes_after_keyword(r)
    r.region()


@_of("gpu", "func")
def _function(r: Reader) -> None:
    def argument() -> Parser.Argument:
        found = r.p.parse_argument()
        r.p.parse_optional_attr_dict()
        r.p.parse_optional_location()
        return found

    r.attributes["sym_name"] = r.p.parse_symbol_name()
    own = r.listed(PARENS, argument)
    r.arrow()
    shared, local = (
        r.listed(PARENS, argument) if r.has(x) else [] for x in ("workgroup", "private")
    )
    r.properties["function_type"] = FunctionType.from_lists([x.type for x in own], r.results)
    r.results, r.attributes["workgroup_attributions"] = [], IntegerAttr(len(shared), i64)
    r.flag("kernel", "gpu.kernel")
    _attributes_after_keyword(r)
    r.region([*own, *shared, *local])


@_of("gpu", "lane_id subgroup_id subgroup_size num_subgroups")
def _query(r: Reader) -> None:
    if r.has("upper_bound"):
        r.p.parse_integer()
    _gives_an_index(r)


@_of("gpu", "thread_id block_id block_dim grid_dim global_id")
def _coordinate(r: Reader) -> None:
    r.properties["dimension"] = StringAttr(r.p.parse_keyword_in("xyz"))
    _query(r)


@_of("gpu", "dynamic_shared_memory")
def _gives_its_type(r: Reader) -> None:
    r.results += r.types()


@_of("gpu", "shuffle")
def _shuffle(r: Reader) -> None:
    r.properties["mode"] = StringAttr(r.p.parse_identifier())
    r.values()
    r.results += [*r.types(), i1]


@_of("gpu", "all_reduce subgroup_reduce")
def _reduce(r: Reader) -> None:
    if not r.is_next("%"):
        r.properties["op"] = StringAttr(r.p.parse_identifier())
    r.results.append(r.value().type)
    r.has("uniform")
    if r.has("cluster"):
        r.properties["cluster_size"] = UnitAttr()
        r.listed(PARENS, lambda: (r.p.parse_identifier(), r.expect("="), r.p.parse_integer()))
    if r.is_next("{"):
        r.region()
    r.types()


@_of("gpu", "printf")
def _print(r: Reader) -> None:
    r.properties["format"] = r.p.parse_attribute()
    r.dictionary()
    r.has(",")
    r.values(BARE)
    r.types()

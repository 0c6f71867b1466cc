"""NumPy's broadcasting, for extents that are constants or run-time values."""

from collections.abc import Sequence
from dataclasses import replace

from xdsl.dialects import arith

from ...core.types.value_types import INT
from ..evaluate.dependence import expression_key
from ..numeric.conversions import materialise
from ..registry import special
from ..tracer import Tracer
from ..values import ArrayValue, Constant, LazyArray, Scalar, SmallArray, Union, Value, known_int
from .lazy import ONE, ZERO, Index, Shape, as_lazy, constant_shape, is_small, small

_MISMATCH = (
    "operands could not be broadcast together: an axis has {int} elements, and another {int}"
)


def is_same_extent(a: Value, b: Value) -> bool:
    if isinstance(a, Scalar) and isinstance(b, Scalar):
        return expression_key(a.ir) == expression_key(b.ir)
    return a.key == b.key


def require_extent(t: Tracer, given: Value, wanted: Value, message: str, *, or_one: bool) -> None:
    """Raises `ValueError` unless two extents are equal. With `or_one`, `given` may also be 1.

    `message` has a hole for each of them.
    """
    if is_same_extent(given, wanted) or (or_one and known_int(given) == 1):
        return
    if isinstance(given, Constant) and isinstance(wanted, Constant):
        t.throw(ValueError, message.replace("{int}", "{}").format(given.value, wanted.value))
    if t.checked:
        a, b = materialise(t, given), materialise(t, wanted)
        fits = t.ir.compare("eq", a, b)
        if or_one and isinstance(given, Scalar):
            fits = t.ir.apply(arith.OrIOp, fits, t.ir.compare("eq", a, 1))
        t.check(fits, ValueError, message, a, b)


def common_extent(t: Tracer, extents: Sequence[Constant | Scalar]) -> Constant | Scalar:
    """Returns the extent that these broadcast to, or raises `ValueError`."""
    rest = sorted((n for n in extents if known_int(n) != 1), key=lambda n: isinstance(n, Scalar))
    found = rest[0] if rest else ONE
    for other in rest[1:]:
        if isinstance(found, Scalar) and not is_same_extent(found, other):
            chosen = t.ir.select(t.ir.compare("eq", found.ir, 1), materialise(t, other), found.ir)
            found = Scalar(INT, chosen)
        require_extent(t, other, found, _MISMATCH, or_one=True)
    return found


def common_shape(t: Tracer, shapes: Sequence[Shape]) -> Shape:
    rank = max(map(len, shapes), default=0)
    padded = [(ONE,) * (rank - len(shape)) + shape for shape in shapes]
    return tuple(common_extent(t, extents) for extents in zip(*padded, strict=True))


def position_in(t: Tracer, own: Value, whole: Value, position: Value) -> Value:
    """Returns the position along an axis of extent `own`, which is broadcast to `whole`."""
    if known_int(own) == 1 or known_int(position) == 0:
        return ZERO
    if isinstance(own, Scalar) and not is_same_extent(own, whole):
        step = t.ir.resize(t.ir.compare("ne", own.ir, 1), own.ir.type)
        return Scalar(INT, t.ir.apply(arith.MuliOp, materialise(t, position), step))
    return position


def stretched(t: Tracer, array: LazyArray, shape: Shape) -> LazyArray:
    """Returns `array` with a shape that it is known to broadcast to."""
    if is_small(shape) and is_small(array.shape):  # each element is then computed only once
        array = replace(
            as_lazy(t, small(t, array)), aligned=array.aligned, scattered=array.scattered
        )
    skipped = len(shape) - len(array.shape)

    def at(index: Index) -> Value:
        axes = zip(array.shape, shape[skipped:], index[skipped:], strict=True)
        return array.at([position_in(t, *axis) for axis in axes])

    return replace(array, shape=shape, at=at)


def fitted(t: Tracer, source: LazyArray, shape: Shape) -> LazyArray:
    """Broadcasts the source of an assignment to its target's shape, or raises `ValueError`.

    The result's shape also has the constant extents that only the source knew.
    """
    message = "could not broadcast an axis of {int} elements into one of {int}"
    extra = max(len(source.shape) - len(shape), 0)
    for n in source.shape[:extra]:
        require_extent(t, n, ONE, message, or_one=False)
    if extra:
        whole = source

        def at(index: Index) -> Value:
            return whole.at([*[ZERO] * extra, *index])

        source = replace(whole, shape=whole.shape[extra:], at=at)
    found = list(shape)
    for axis, n in enumerate(source.shape, len(shape) - len(source.shape)):
        require_extent(t, n, shape[axis], message, or_one=True)
        found[axis] = n if isinstance(n, Constant) and n.value != 1 else shape[axis]
    return stretched(t, source, tuple(found))


@special("broadcast", ArrayValue, SmallArray, LazyArray, Union)
def broadcast_small(t: Tracer, value: Value, shape: Sequence[int]) -> SmallArray:
    """Returns the present elements of `value`, as an assignment to an array of `shape` has them."""
    source = as_lazy(t, small(t, value) if isinstance(value, Union) else value)
    return small(t, fitted(t, source, constant_shape(shape)))

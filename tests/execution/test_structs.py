"""Dataclasses, named tuples and enums: as arguments, locals, results and array elements."""

import dataclasses
import enum
import functools
import io
from collections import namedtuple
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np
import pytest
from support import agrees, on_device, printed_by, refused, same_as_python

import fencepost as fp

pytestmark = pytest.mark.usefixtures("device")

T = TypeVar("T")
f32 = np.float32


@dataclass(frozen=True, order=True)
class Vec:
    x: f32
    y: f32 = f32(0)  # noqa: RUF009

    DIMENSIONS: ClassVar[int] = 2

    def __add__(self, other):
        return Vec(self.x + other.x, self.y + other.y) if isinstance(other, Vec) else NotImplemented

    def __radd__(self, number):
        return Vec(self.x + number, self.y + number)

    def __mul__(self, k):
        return type(self)(self.x * k, self.y * k)

    def __neg__(self):
        return self * -1

    def __matmul__(self, other):
        return self.x * other.x + self.y * other.y

    def __abs__(self):
        return np.sqrt(self @ self)

    def __bool__(self):
        return bool(self.x or self.y)

    def __iter__(self):
        return iter((self.x, self.y))

    @property
    def swapped(self):
        return self.__flip()

    def __flip(self):
        return Vec(y=self.x, x=self.y)

    @classmethod
    def both(cls, value):
        return cls(value, value)

    @staticmethod
    def zero():
        return Vec(f32(0))


class Particle(NamedTuple):
    at: Vec
    mass: np.float64
    charge: np.int8 = np.int8(1)

    def momentum(self, speed):
        return self.at * (self.mass * speed)


@dataclass
class Bar(Generic[T]):
    a: T
    b: T


V = Vec(f32(3), f32(4))


def test_methods_properties_and_operators():
    def use(v):
        w = Vec.zero()
        for _ in range(3):
            w += -v.swapped
        x, y = v
        return w, abs(v), 1 + v, sum([v, w]), v.both(x * y), v.DIMENSIONS, bool(v * 0), Vec(x)

    same_as_python(use, V)


def test_generated_comparisons():
    def compare(a, b):
        return a == b, a != b, bool(a < b), bool(a >= b), a == (3, 4), a in (b, Vec.zero())

    for other in (Vec(f32(3), f32(4)), Vec(f32(3), f32(5)), Vec(f32(2), f32(9))):
        same_as_python(compare, V, other)


def test_named_tuples():
    point = namedtuple("point", "u v", defaults=[9])

    def use(p):
        at, mass, _ = p
        return p.momentum(2), p[1:], len(p), p._replace(mass=mass + 1), point(at.x), p == (at, 2, 1)

    same_as_python(use, Particle(V, np.float64(2)))


def test_defaults_replace_and_post_init():
    @dataclass(kw_only=True)
    class Range:
        high: Any
        low: Any = 0
        origin: Vec = field(default_factory=Vec.zero, repr=False)

        def __post_init__(self):
            if self.high < self.low:
                raise ValueError(f"empty: {self}")

    def use(n):
        made = dataclasses.replace(Range(high=10), low=n)
        return made, dataclasses.astuple(made)

    same_as_python(use, 4)
    with pytest.raises(ValueError, match=r"empty: .*Range\(high=10, low=11\)"):
        on_device(use, 11)


def test_a_captured_type_is_a_compile_time_value():
    foo = lambda f: lambda *args: f(*args)  # noqa: E731, PLW0108

    @fp.kernel
    def build(make, a, b, out):
        out[fp.thread_idx.x] = make(a[fp.thread_idx.x], b[fp.thread_idx.x])

    a, b = fp.asarray([1, 2], f32), fp.asarray([3, 4], f32)
    for make in (Bar, foo(Bar), foo(foo(Bar[f32]))):
        out = fp.zeros(2, Bar[f32])
        build[1, 2](make, a, b, out)
        assert out.numpy().tolist() == [(1, 3), (2, 4)]


def test_structs_hold_arrays_and_functions():
    @dataclass
    class Table:
        values: Any
        transform: Any

        def __len__(self):
            return len(self.values)

        def __getitem__(self, i):
            return self.transform(self.values[i])

        def __setitem__(self, i, value):
            self.values[i] = value

        def __call__(self):
            return sum(self[i] for i in range(len(self)))

    @fp.kernel
    def use(tables, total):
        tables.a[0] = tables.b()
        tables.a[1] = Table(tables.b.values[::-1], abs)[0]
        tables.a[2] = total()

    first, second = Table(fp.zeros(3), None), Table(fp.asarray([1.0, 2.0, -3.0]), lambda x: x * x)
    use[1, 1](Bar(first, second), second.__call__)
    assert first.values.numpy().tolist() == [14, 3, 14]


def test_arrays_of_structs_hold_values():
    @fp.kernel
    def step(particles):
        staged = fp.shared(2, Particle)
        i = fp.thread_idx.x
        before = staged[i] = particles[i]
        fp.block.sync()
        other = staged[1 - i]
        particles[i] = other._replace(at=other.at + before.at.swapped)
        particles["charge"][i] = before.charge + before.at.x

    particles = fp.asarray([Particle(V, 1.5), Particle(Vec(10, 20), 2.5, -1)])
    step[1, 2](particles)
    assert particles.dtype == fp.dtype(Particle)
    assert particles.numpy().tolist() == [((14, 23), 2.5, 4), ((23, 14), 1.5, 9)]


def test_arrays_that_differ_only_in_their_class_are_told_apart():
    @dataclass
    class Other:
        x: f32
        y: f32

    names = [on_device(lambda a: type(a[0]).__name__, fp.zeros(1, cls)) for cls in (Vec, Other)]
    assert names == ["'Vec'", "'Other'"]


@dataclass
class Layer:
    scale: float
    weights: Any


@dataclass
class Config:
    layers: tuple
    log: Any = None
    parent: Any = None


def test_what_a_device_cannot_hold_is_fine_until_it_is_used():
    config = Config((Layer(2.0, {"a": 1}), Layer(3.0, [1.0, 2.0])), io.StringIO())
    config.parent = config

    def scale_of(layer):
        return layer.scale

    def use(cfg, junk):
        return sum(scale_of(layer) for layer in cfg.layers), cfg.log is None, isinstance(junk, set)

    assert on_device(use, config, {2**80}) == "(5.0, False, True)"

    def misuse(cfg, out):
        out[0] = cfg.log[0]

    error = refused(misuse, config, np.zeros(1), code="E0203")
    assert "`cfg.log`" in error.message


def test_an_unused_field_reaches_neither_the_device_nor_its_choice():
    @fp.kernel
    def use(layer, big, out):
        out[0] = layer.scale

    out = fp.zeros(1)
    use[1, 1](Layer(2.0, np.zeros(3)), Layer(0.0, 10**30), out)
    assert out.item() == 2


def test_a_changed_field_or_method_takes_effect(monkeypatch):
    layer = Layer(2.0, None)
    for layer.scale in (2.0, 3.0, 4):
        same_as_python(lambda layer: layer.scale, layer)
    same_as_python(abs, V)
    monkeypatch.setattr(Vec, "__matmul__", lambda self, other: self.x * other.x)
    assert on_device(abs, V) == "np.float32(3.0)"


class Mode(enum.Enum):
    OFF = 0
    LOW = 0.5
    HIGH = 2

    def stronger(self):
        return Mode.LOW if self is Mode.OFF else Mode.HIGH


class Bit(enum.IntFlag):
    READ = 1
    WRITE = 2


def test_enums_at_compile_time_and_at_run_time():
    def use(mode, a):
        state = Mode.OFF
        for x in a:
            if x > 0:
                state = state.stronger()
        bit = Bit.WRITE if a[0] else Bit.READ
        return (
            (mode.name, mode is Mode.LOW, [m.value for m in Mode], Mode(2), Bit.READ | Bit.WRITE),
            (state == mode, state is not Mode.OFF, float(state.value), state in (Mode.HIGH,)),
            (a[1] & Bit.WRITE, a[bit], int(bit) + 1),
        )

    for values in ([0, 0, 0], [0, 3, 0], [5, 2, 1]):
        same_as_python(use, Mode.LOW, np.array(values, np.int16))


class Phase(enum.StrEnum):
    GAS = "gas"
    SOLID = "solid"


class Step(tuple, enum.Enum):
    UP = (0, 1)
    DOWN = (0, -1)


class Gravity(float, enum.Enum):
    EARTH = 9.81
    MOON = 1.62


class Odd(int, enum.Enum):
    """Its values are not its ints, and it has operators of its own."""

    A, B = (1, 10), (2, 20)

    def __new__(cls, number, value):
        member = int.__new__(cls, number)
        member._value_ = value
        return member

    def __add__(self, other):
        return self.value + other

    def __rsub__(self, other):
        return 100

    def __neg__(self):
        return self.value


class Ranked(enum.Enum):
    LOW, HIGH = 1, 2
    __hash__ = enum.Enum.__hash__

    def __eq__(self, other):
        return self.value == other

    def __lt__(self, other):
        return self.value < other.value


class Wide(enum.IntFlag):
    LOW, TOP = 1, 2**63


def pick(kind, i):
    first, second = kind
    return first if i else second


@pytest.mark.parametrize(
    "use",
    [
        lambda i: (pick(Phase, i) == "gas", "gas" != pick(Phase, i), pick(Phase, i) in ("gas", "")),  # noqa: SIM300
        lambda i: (pick(Phase, i) < Phase.SOLID, pick(Phase, i) > pick(Phase, 1 - i)),
        lambda i: (pick(Phase, i) == i, pick(Phase, i) == pick(Step, i)),
        lambda i: (pick(Step, i) == (0, 1), Step.UP == (0, i), pick(Step, i) < (0, i)),  # noqa: SIM300
        lambda i: (f32(i) * Gravity.EARTH, f32(2) * pick(Gravity, i), 2 * pick(Gravity, i)),
        lambda i: (np.add(np.int8(i), Bit.READ), np.multiply(f32(i), pick(Gravity, i))),
        lambda i: (pick(Odd, i) * 1, pick(Odd, i) + 1, Odd.A + i, i + Odd.A, -pick(Odd, i)),
        lambda i: (i - Odd.A, np.int8(i) - Odd.A, 1.5 - pick(Odd, i)),
        lambda i: (pick(Ranked, i) == 1, pick(Ranked, i) != 1, pick(Ranked, i) < Ranked.HIGH),
        lambda i: (int(~pick(Bit, i)), ~pick(Bit, i) == Bit.WRITE, pick(Wide, i) == Wide.TOP),
    ],
)
def test_members_have_the_operators_of_their_class(use):
    for i in (0, 1):
        same_as_python(use, i)


def test_combined_flags_are_no_member():
    def use(a):
        a[0] = (pick(Bit, a[0]) & Bit.READ) is Bit.READ

    assert "==" in refused(use, np.zeros(1), code="E0303").help


@dataclass(order=True)
class Named:
    number: float


@dataclass(eq=False, repr=False)
class Weighed(Named):
    mass: float

    def __format__(self, spec):
        return f"{self.mass:{spec}} kg"


def test_an_inherited_method_knows_only_the_fields_of_its_own_class():
    def use(x):
        light, heavy = Weighed(x, 1.0), Weighed(x, x)
        return light == heavy, light < heavy, heavy

    same_as_python(use, 2.0)


def test_a_named_tuple_with_its_own_eq_keeps_the_ne_of_tuples():
    class Agreeable(namedtuple("Base", "x")):
        __hash__ = None

        def __eq__(self, other):
            return True

    same_as_python(lambda x: (Agreeable(x) == (5,), Agreeable(x) != (5,)), 1)


def test_a_struct_formats_itself():
    def use(x):
        print(f"{Weighed(1.0, x):.1f}|{Weighed(1.0, x)}|{Weighed(1.0, x)!s}", Weighed(x, x))

    assert printed_by(lambda: fp.kernel(use)[1, 1](2.25)) == printed_by(lambda: use(2.25))


@pytest.mark.parametrize("base", [Named, namedtuple("Base", "number")])
def test_a_property_cannot_hide_a_field(base):
    hiding = type("Hiding", (base,), {"number": property(lambda self: 42, lambda self, x: None)})

    def use(a):
        a[0] = hiding(a[0]).number

    assert "Hiding.number" in refused(use, np.zeros(1), code="E0301").message


def test_tuples():
    def use(t, i):
        both = t + (4, 5) * 2
        return both[i], both[::-2], t < (1, 2, i), t == both[:3], 2 in t, len(both), bool(t)

    for i in (-1, 2, 4):
        same_as_python(use, (1, 2, 3), i)
    with pytest.raises(IndexError, match="index 7 is out of bounds for `both` with size 7"):
        on_device(use, (1, 2, 3), 7)


def test_strings_none_and_isinstance():
    def use(mode, x, nothing):
        return (
            x * 2 if mode == "double" and mode.startswith("d") else x,
            nothing is None,
            isinstance(x, np.floating | int),
            isinstance(x, float),
            f"{mode!r:>10} {x:08.3f} {x!s}" + "!",
        )

    def show(*arguments):
        *rest, text = use(*arguments)
        print(text, end=";")
        return rest

    assert (
        on_device(show, "double", f32(1.5), None)
        == "{1};{0}".format(  # noqa: UP030
            list(use("double", f32(1.5), None)[:-1]), use("double", f32(1.5), None)[-1]
        )
    )


def test_attributes_of_an_instance_beyond_its_fields():
    @dataclass
    class Tuned:
        a: int
        scale = 1

        def __getattr__(self, name):
            return -1

    def use(tuned):
        return tuned.a * tuned.scale, tuned.missing

    tuned = Tuned(3)
    same_as_python(use, tuned)
    for tuned.scale in (5, 7, 0.5):
        same_as_python(use, tuned)


def test_base_classes():
    @dataclass
    class Triple(Bar[f32]):
        c: np.int8 = 0

        @functools.cached_property
        def total(self):
            return self.a + self.b + self.c

        def weight(self, n):
            return self.total * n

    @dataclass
    class Heavy(Triple):
        def weight(self, n):
            if n > 2:
                n -= 1
            return super().weight(n) + 100

    same_as_python(lambda x, n: Heavy(x, x, 1).weight(n), f32(2), 3)
    assert fp.dtype(Heavy) == np.dtype([("a", "f4"), ("b", "f4"), ("c", "i1")], align=True)


def test_instances_are_stored_by_field_name():
    @dataclass
    class Swapped:
        y: f32
        x: f32

    assert fp.asarray([Vec(1, 2), Swapped(y=4, x=3)]).numpy().tolist() == [(1, 2), (3, 4)]
    with pytest.raises(TypeError, match="fields of `Bar`"):
        fp.asarray([Vec(1, 2), Bar(3, 4)])


def test_records_are_swapped_through_a_copy():
    def swap(r):
        r[0], r[1] = r[1].copy(), r[0].copy()

    agrees(swap, np.array([(1, 2.5), (3, 4.5)], "i2, f8"))


def test_a_classmethod_reached_through_super_gets_the_instances_class():
    @dataclass
    class Base:
        x: int
        SCALE = 1

        @classmethod
        def scale(cls):
            return cls.SCALE

    @dataclass
    class Derived(Base):
        SCALE = 2

        def scaled(self):
            return self.x * super().scale()

    same_as_python(lambda x: Derived(x).scaled(), 5)

"""A tape records one thread, and raises if a derivative would pass through another's work."""

import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fencepost as fp

pytestmark = [pytest.mark.usefixtures("device"), pytest.mark.compiles_once]
BOTH = pytest.mark.parametrize("checkpoints", [False, True])


@fp.kernel
def relax(u, v, rate):
    i = fp.index()
    v[i] = u[i] + rate[0] * np.sin(u[i - 1] - u[i])


@fp.kernel
def square_in_place(u):
    u[fp.index()] **= 2


def square(a):
    return a * a


def in_another_thread(work, *arguments):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work, *arguments).result()


FOREIGN_WORK = {
    "a launch": lambda y, z: relax.over(2)(y, z, fp.full(1, 0.5)) or z,
    "two maps": lambda y, z: fp.map(square, fp.map(square, y)),
    "a copy": lambda y, z: z.__setitem__(..., y) or z,
    "a fill": lambda y, z: y.__setitem__(0, 0) or y,
}


@BOTH
@pytest.mark.parametrize("name", FOREIGN_WORK)
def test_a_gradient_through_the_work_of_another_thread_is_an_error(name, checkpoints):
    x, z = fp.asarray([1.0, 2.0]), fp.zeros(2)
    with fp.Tape(checkpoints=checkpoints) as tape:
        loss = fp.reduce(np.add, in_another_thread(FOREIGN_WORK[name], fp.map(square, x), z))
    with pytest.raises(fp.Error, match="which another thread wrote"):
        tape.gradient(loss, [x])


def test_an_output_that_another_thread_changed_is_an_error():
    x = fp.full(1, 3.0)
    with fp.Tape() as tape:
        y = fp.map(square, x)
        in_another_thread(lambda: fp.map(square, y, out=y))
    with pytest.raises(fp.Error, match="an output, which another thread wrote"):
        tape.gradient(y, [x])


def test_other_threads_may_supply_constants_and_have_tapes_of_their_own():
    x, data = fp.asarray([1.0, 2.0]), fp.asarray([3.0, 4.0])

    def slopes(prepare):
        with fp.Tape() as tape:
            loss = fp.reduce(np.add, fp.map(np.multiply, x, prepare()))
        return tape.gradient(loss, [x])[0].numpy().tolist()

    def batch():
        assert slopes(lambda: data) == [3, 4]
        return fp.map(np.multiply, data, fp.map(np.int32, x))

    assert slopes(lambda: in_another_thread(batch)) == [3, 8]


def slopes_with(x, work):
    """Returns the gradient of the sum of `x` times what `work` gives in another thread."""
    with fp.Tape() as tape:
        loss = fp.reduce(np.add, fp.map(np.multiply, x, fp.asarray(in_another_thread(work))))
    return tape.gradient(loss, [x])[0].numpy().tolist()


def on_the_host(y):
    fp.copy(host := np.zeros(2), y)
    return host


def assigned(y):
    (z := fp.zeros(2))[...] = on_the_host(y)
    return z


def exported(y):
    z = fp.map(square, fp.asarray(y, device="cpu"))
    return np.from_dlpack(z)


def by_a_gradient(y):
    with fp.Tape() as tape:
        z = fp.asarray(y, copy=True)
        square_in_place.over(2)(z)
    return tape.gradient(z, [y], np.ones(2))[0]


ROUTES = {
    "a copy to the host": on_the_host,
    "a copy back from the host": lambda y: fp.asarray(on_the_host(y)),
    "an assignment from the host": assigned,
    "a fill from the host": lambda y: fp.full(2, on_the_host(y)),
    "a map into NumPy": lambda y: fp.map(square, fp.asarray(y, device="cpu"), out=np.zeros(2)),
    "an export": exported,
    "a gradient": by_a_gradient,
}


@pytest.mark.parametrize("name", ROUTES)
def test_each_route_is_an_error_for_an_input_and_right_for_a_constant(name):
    x, data = fp.asarray([1.0, 2.0]), fp.asarray([3.0, 4.0])
    expected = fp.asarray(ROUTES[name](data)).numpy().tolist()
    assert slopes_with(x, lambda: ROUTES[name](data)) == expected
    with pytest.raises(fp.Error, match="which another thread wrote"):
        slopes_with(x, lambda: ROUTES[name](x))


def test_a_graph_counts_when_another_thread_launches_it():
    x, data = fp.asarray([1.0, 2.0]), fp.asarray([3.0, 4.0])

    def launcher_for(source):
        with fp.Graph() as graph:
            result = fp.map(square, fp.asarray(source, copy=True))
        return lambda: graph.launch() or result

    for _ in range(3):  # a map takes a faster path once it has been repeated
        assert slopes_with(x, launcher_for(data)) == [9, 16]
        with pytest.raises(fp.Error, match="which another thread wrote"):
            slopes_with(x, launcher_for(x))


@pytest.mark.parametrize("kernel", [relax, square_in_place])
def test_a_derived_kernel_in_another_thread_is_an_error_each_time(kernel):
    x, y, d_x, d_y, rate = fp.asarray([1.0, 2.0]), *(fp.full(2, 1.0) for _ in range(4))

    def work():
        if kernel is relax:
            fp.vjp(kernel).over(2)(x, y, rate, adjoints={"u": d_x, "v": d_y})
        else:
            fp.vjp(kernel).over(2)(x, adjoints={"u": d_x})
        return d_x

    for _ in range(4):  # a launch takes a faster path once it has been repeated
        with pytest.raises(fp.Error, match="which another thread wrote"):
            slopes_with(x, work)


def test_a_tape_does_not_keep_the_arrays_of_unrelated_work_alive():
    def work():
        made = [np.ones(2), np.zeros(2)]
        view = fp.asarray(made[0], device="cpu", copy=False)
        fp.map(square, view, out=made[1])
        made.append(np.from_dlpack(fp.map(square, view)))
        return [weakref.ref(each) for each in made]

    with fp.Tape():
        assert [each() for each in in_another_thread(work)] == [None] * 3


def test_memory_that_another_thread_freed_can_hold_constants_again():
    x, data = fp.asarray([1.0, 2.0]), np.array([3.0, 4.0])

    def work():
        for _ in range(20):
            fp.map(square, x)
        return fp.asarray(data)

    assert slopes_with(x, work) == [3, 4]


def test_a_graph_counts_as_it_was_recorded():
    power = 2

    @fp.kernel
    def raise_to(u, v):
        if power:
            v[fp.index()] = u[fp.index()] ** power

    x, y = fp.asarray([1.0, 2.0]), fp.zeros(2)
    with fp.Graph() as graph:
        raise_to.over(2)(x, y)
    power = 0
    with fp.Tape() as tape:
        in_another_thread(graph.launch)
        loss = fp.reduce(np.add, y)
    with pytest.raises(fp.Error, match="which another thread wrote"):
        tape.gradient(loss, [x])
    power = 2
    with fp.Tape() as tape:
        raise_to.over(2)(x, y)
    assert tape.gradient(y, [x], np.ones(2))[0].numpy().tolist() == [2, 4]

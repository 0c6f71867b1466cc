"""Sorts, filters and segments under graphs, streams, replays, the tape and the race checker."""

import functools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import in_ci
from views import assert_same_bits, keys, numbers, stable_order

import fencepost as fp
from fencepost.algorithms import segments, selecting
from fencepost.algorithms.calls import replaying, work
from fencepost.algorithms.kernels.look_back import Board
from fencepost.algorithms.sorting import with_numpy
from fencepost.runtime.devices import get_device

pytestmark = pytest.mark.compiles_once
SIZE = 4200
BOUNDS = np.array([0, 3, 3, 100, 700, SIZE])


def is_odd(x):
    return x % 2 == 1


def negated(x):
    return -x


def each_segment(function, a):
    return [function(part) for part in np.split(a, BOUNDS[1:-1])]


CALLS = {
    "sort": (lambda a, _: fp.sort(a), np.sort),
    "argsort": (lambda a, _: fp.argsort(a, key=negated), lambda a: stable_order(-a)),
    "argmax": (lambda a, _: fp.argmax(a), np.argmax),
    "searchsorted": (lambda a, at: fp.searchsorted(at, a), BOUNDS.searchsorted),
    "sums": (
        lambda a, at: fp.reduce(np.add, a, transform=negated, segments=at),
        lambda a: each_segment(np.sum, -a),
    ),
    "scans": (
        lambda a, at: fp.scan(np.add, a, segments=at),
        lambda a: np.concatenate(each_segment(np.cumsum, a)),
    ),
    "filter": (lambda a, _: fp.filter(is_odd, a), lambda a: a[is_odd(a)]),
    "unique": (lambda a, _: fp.unique(a), np.unique),
}
WAITING = ("filter", "unique")


@pytest.mark.parametrize("name", in_ci([*CALLS], ["argsort", "scans", "filter"]))
def test_a_call_is_replayed_natively_on_streams_in_graphs_and_in_threads(device, monkeypatch, name):
    # Only launches are replayed, and on some processors NumPy would sort these keys.
    monkeypatch.setattr(with_numpy, "_has_vectors_of_16_bits", lambda: False)
    (call, expected), bounds = CALLS[name], fp.asarray(BOUNDS)
    hosts = [keys(SIZE, np.int16, seed=seed) for seed in range(4)]
    arrays = [*map(fp.asarray, hosts)]

    def check(at):
        assert_same_bits(call(arrays[at % 4], bounds), expected(hosts[at % 4]))

    [*map(check, range(3))]
    with monkeypatch.context() as patch:
        patch.delattr(work.Work, "launch")
        patch.delattr(replaying, "configured")
        check(3)
    with ThreadPoolExecutor(4) as pool:
        [*pool.map(check, range(12))]
    with fp.Stream():
        check(1)
    if name in WAITING:
        with fp.Graph(), pytest.raises(fp.LaunchError, match="size of its result is not known"):
            call(arrays[0], bounds)
        return
    with fp.Graph() as graph:
        result = call(arrays[0], bounds)
    for host in hosts[2:]:
        arrays[0][...] = host
        graph.launch()
        assert_same_bits(result, expected(host))


def test_pytorchs_graph_captures_a_sort_and_a_search(gpu):
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    x, graph = torch.rand(SIZE, device="cuda"), torch.cuda.CUDAGraph()

    def calls():
        return fp.searchsorted(fp.sort(x), x), fp.argmax(x)

    calls()
    with torch.cuda.graph(graph):
        ranks, best = calls()
    for _ in range(2):
        x.uniform_()
        graph.replay()
        torch.cuda.synchronize()
        assert ranks.numpy().tolist() == torch.searchsorted(x.sort().values, x).tolist()
        assert best.item() == x.argmax().item()


def test_numpys_sort_takes_its_place_in_a_graph():
    a = fp.zeros(SIZE, np.float32, device="cpu")
    with fp.Graph(device="cpu") as graph:
        result = fp.map(negated, fp.sort(a))
    a[...] = host = numbers(SIZE, np.float32)
    graph.launch()
    assert_same_bits(result, -np.sort(host))


def test_a_filter_works_again_after_its_function_has_raised(device):
    table = fp.asarray([0, 1, 1])
    keep, good = functools.partial(lambda table, i: table[i], table), fp.full(9000, 2)
    for a in (good, good, good, fp.arange(9000), good, good):
        if a is good:
            assert len(fp.filter(keep, a)) == 9000
        else:
            with pytest.raises(IndexError):
                fp.filter(keep, a)


def test_a_filter_works_again_after_its_exception_went_to_another_thread(device, monkeypatch):
    if not (place := get_device()).target.vector_bytes:
        pytest.skip("only a GPU's filter keeps its board for the next call")
    monkeypatch.setattr(replaying, "_records", {})
    a = fp.full(9000, 1, np.int16)
    for _ in range(3):
        fp.filter(is_odd, a)
    [record] = replaying._records.values()
    [board] = [each for each in record.replay._frames.spare[0] if isinstance(each, Board)]
    board.words[-1] = 1  # as a launch that stopped early might leave it
    count = place.exception_count()
    monkeypatch.setattr(place, "exception_count", lambda: count + 1)
    for _ in range(3):
        assert len(fp.filter(is_odd, a)) == 9000


def test_a_replay_notices_a_new_key_and_an_output_that_is_the_input(device):
    host = keys(30, np.int8)
    for scale, in_place in [(1, False)] * 3 + [(-0.5, False)] * 2 + [(1, True)] * 2:
        a = fp.asarray(host)
        found = fp.sort(a, key=lambda x: x * scale, out=a if in_place else fp.empty_like(a))
        assert_same_bits(found, host[stable_order(host * scale)])


def by_segment(a, at):
    return fp.reduce(np.multiply, a, transform=lambda x: 1 + x / 500, segments=at)


DIFFERENTIABLE = {
    "sort": lambda a, at: fp.sort(a, key=abs),
    "sorts": lambda a, at: fp.sort(a, segments=at, reverse=True),
    "filter": lambda a, at: fp.filter(lambda x: x > 0, a),
    "unique": lambda a, at: fp.unique(a, return_counts=True)[0],
    "products": by_segment,
    "scans": lambda a, at: fp.scan(np.add, (a, a), transform=np.multiply, segments=at),
    "axis": lambda a, at: fp.scan(np.add, a.reshape(-1, 7), axis=0, transform=np.sin),
}


@pytest.mark.parametrize("checkpoints", in_ci([False, True], [False]))
@pytest.mark.parametrize("name", in_ci([*DIFFERENTIABLE], ["sort", "filter", "products"]))
@pytest.mark.parametrize("place", ["cpu", "cuda"])
def test_gradients_match_differences(request, monkeypatch, place, name, checkpoints):
    monkeypatch.setenv("FENCEPOST_DEVICE", place)
    if place == "cuda":
        request.getfixturevalue("gpu")
    rng, call = np.random.default_rng(0), DIFFERENTIABLE[name]
    host, step = rng.normal(size=700), rng.normal(size=700) * 1e-9
    a, bounds = fp.asarray(host), fp.asarray(BOUNDS[:-1])
    with fp.Tape(checkpoints=checkpoints) as tape:
        result = call(a, bounds)
    seed = rng.normal(size=result.shape)
    [gradient] = tape.gradient(result, [a], seed)
    ahead, behind = (call(fp.asarray(host + each), bounds).numpy() for each in (step, -step))
    np.testing.assert_allclose(result.numpy(), (ahead + behind) / 2, 1e-9, 1e-12)
    np.testing.assert_allclose(gradient.numpy() @ step, ((ahead - behind) * seed).sum() / 2, 1e-4)


@pytest.mark.parametrize("name", in_ci([*CALLS], ["argsort", "argmax", "sums", "scans"]))
def test_the_race_checker_finds_nothing_in_a_gpus_kernels(monkeypatch, name):
    monkeypatch.setenv("FENCEPOST_DEVICE", "cpu")
    monkeypatch.setattr(segments, "_MOST_BYTES_WITHOUT_STRETCHES", 0)
    (call, expected), host = CALLS[name], keys(SIZE, np.int16)
    with fp.check() as check:
        assert_same_bits(call(fp.asarray(host), fp.asarray(BOUNDS)), expected(host))
    assert check.launches


@pytest.mark.parametrize("length", in_ci([40, 300, 600], [40, 300]))
def test_the_race_checker_finds_nothing_in_sorts_of_short_rows(monkeypatch, length):
    monkeypatch.setenv("FENCEPOST_DEVICE", "cpu")
    host = keys(2 * length, np.int16).reshape(2, length)
    with fp.check():
        assert_same_bits(fp.sort(fp.asarray(host)), np.sort(host))


def test_the_race_checker_finds_nothing_in_a_look_back_over_groups_of_tiles(monkeypatch):
    monkeypatch.setenv("FENCEPOST_DEVICE", "cpu")
    monkeypatch.setattr(selecting, "_FEW_WARPS", 1)
    monkeypatch.setattr(selecting, "_MOST_ITEMS", 8)
    host = keys(70 * 256, np.int16)
    with fp.check():
        assert_same_bits(fp.filter(is_odd, fp.asarray(host)), host[is_odd(host)])
        assert_same_bits(fp.scan(np.add, fp.asarray(host)), host.cumsum())

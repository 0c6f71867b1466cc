"""What to write in place of names that people know from CUDA, Numba, Triton, CuPy and NumPy."""

_ON_THE_HOST = "call it on the host; in a kernel, write a loop, or use `fp.block.{}`"
_OF_NUMPY = "call it on the host; in a kernel, use NumPy's function of that name"
_RANDOM = "use `fp.random`, as in `fp.random.uniform(seed, fp.global_idx.x)`"
_TOTALS = "sum prod min max amin amax mean dot any all argmin argmax"

_ADVICE = {
    "fencepost": {
        "syncthreads __syncthreads barrier": "use `fp.block.sync()`",
        "syncwarp": "use `fp.warp.sync()`",
        "threadfence": "use `fp.atomic.fence()`",
        "grid": "`fp.global_idx.x` is the thread's index in the grid",
        "gridsize": "use `fp.global_dim.x`",
        "program_id": "use `fp.block_idx.x`",
        "num_programs": "use `fp.grid_dim.x`",
        "load store": "index the array, or use `fp.tile.load` and `fp.tile.store`",
        "constexpr": "use `fp.Const`",
        "jit": "use `@fp.kernel`; a helper needs no decorator",
        "to_device array from_dlpack": "use `fp.asarray`",
        "device_array": "use `fp.empty`",
        "ones ones_like full_like": "use `fp.full(shape, value)`",
        "linspace": "make it with NumPy, and pass that to `fp.asarray`",
        "float16 float32 float64 int32 int64 uint32 uint64": "use NumPy's, as in `np.float32`",
        "sum": "use `fp.reduce(np.add, a)`",
        "cumsum": "use `fp.scan(np.add, a)`",
        "nonzero where": "use `fp.flatnonzero`, or `fp.map(np.where, ...)`",
        "take": "use `fp.map(lambda i: a[i], indices)`",
        "lexsort": "use `fp.argsort` with a `key` that gives a tuple",
    },
    "fencepost.algorithms.mapping": {"map": "call it on the host; in a kernel, write a loop"},
    "fencepost.algorithms.reducing": {"reduce": _ON_THE_HOST.format("reduce")},
    "fencepost.algorithms.scanning": {"scan": _ON_THE_HOST.format("scan")},
    "fencepost.algorithms.ranges": {"arange": _OF_NUMPY},
    "fencepost.algorithms.searching": {"argmax argmin searchsorted": _OF_NUMPY},
    "fencepost.algorithms.selecting": {"filter flatnonzero": _ON_THE_HOST.format("scan")},
    "fencepost.algorithms.sorting.sort": {"sort argsort": _OF_NUMPY},
    "fencepost.algorithms.sorting.unique": {"unique": "call it on the host"},
    "fencepost.language.atomic": {
        "cas compare_and_swap": "use `fp.atomic.compare_exchange`",
        "exch": "use `fp.atomic.exchange`",
    },
    "fencepost.language.block": {
        "sum min max": "use `fp.block.reduce`, as in `fp.block.reduce(np.add, x)`",
    },
    "fencepost.language.tile": {
        "dot matmul": "write `a @ b`",
        "exp exp2 log log2 sqrt abs where maximum minimum": "use NumPy's function of that name",
        "sum max min": "use the tile's method, as in `t.sum(axis=1)`",
        "trans transpose": "write `t.T`",
    },
    "tile": {
        "to": "use `t.astype(dtype)`",
        "copy": "a tile never changes, so it needs no copy",
        "cumsum cumprod sort argsort": "tiles lack it; use thread code, such as `fp.block.scan`",
        "var std": "tiles lack it; take the `mean` of the squared differences from the mean",
        "prod squeeze flatten ravel": "tiles lack it; they have `sum`, `max`, `min` and `reshape`",
        "argmax argmin": "compare the tile with its maximum or minimum, and reduce the positions "
        "from `fp.tile.arange` that `np.where` selects",
    },
    "fencepost.language.memory": {"array": "call it, as in `fp.shared(shape, dtype)`"},
    "fp.Array": {
        "get copy_to_host cpu tolist": "`a.numpy()` gives a copy on the host",
        "astype": "use `fp.asarray(a, dtype)`",
        "copy clone": "use `fp.asarray(a, copy=True)`",
        "to cuda": "use `fp.asarray(a, device=...)`",
        "fill": "write `a[...] = value`",
        "ravel flatten": "use `a.reshape(-1)`",
        _TOTALS: "use `fp.reduce`, as in `fp.reduce(np.add, a)`, or compute on `a.numpy()`",
    },
    "fp.Kernel": {"forall": "use `k.over(shape)(...)`, with `fp.index()` in the kernel"},
}
"""By owner, the advice for each space-separated list of attribute names."""


def instead_of(owner: str, name: str) -> str | None:
    """Returns what to write in place of `owner.name`, if we know. See `_ADVICE` for the owners."""
    if owner == "random" or owner.startswith("numpy.random"):
        return _RANDOM
    rows = _ADVICE.get(owner, {}).items()
    return next((advice for names, advice in rows if name in names.split()), None)


def missing(shown: str, owner: str, name: str) -> AttributeError:
    """Returns the error for a missing attribute, with any advice. `shown` names the object."""
    advice = instead_of(owner, name)
    return AttributeError(f"{shown} has no attribute {name!r}{f': {advice}' * bool(advice)}")

"""The kernels that Triton can say. A program takes a tile, and Triton chooses what a thread does.

Each function at the end launches one, with the Python kernel's arguments and then the size.
"""

import triton
import triton.language as tl


@triton.jit
def _saxpy(a, x, y, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = i < n
    tl.store(y + i, a * tl.load(x + i, inside) + tl.load(y + i, inside), inside)


@triton.jit
def _stencil(u, out, n, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    i = tl.program_id(1) * ROWS + tl.arange(0, ROWS)[:, None]
    j = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    inside, at = (i > 0) & (i < n - 1) & (j > 0) & (j < n - 1), i * n + j
    total = tl.load(u + at - n, inside) + tl.load(u + at + n, inside)
    total = total + tl.load(u + at - 1, inside) + tl.load(u + at + 1, inside)
    tl.store(out + at, 0.25 * total, inside)


@triton.jit
def _transpose(a, out, n, TILE: tl.constexpr):
    i = tl.program_id(1) * TILE + tl.arange(0, TILE)[:, None]
    j = tl.program_id(0) * TILE + tl.arange(0, TILE)[None, :]
    tl.store(out + j * n + i, tl.load(a + i * n + j))


@triton.jit
def _matrix_product(a, b, out, n, TILE: tl.constexpr):
    own = tl.arange(0, TILE)
    i, j = tl.program_id(1) * TILE + own[:, None], tl.program_id(0) * TILE + own[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, n, TILE):
        left = tl.load(a + i * n + start + own[None, :])
        right = tl.load(b + (start + own[:, None]) * n + j)
        total = tl.dot(left, right, total, input_precision="ieee")
    tl.store(out + i * n + j, total)


@triton.jit
def _reduction(x, out, n, BLOCK: tl.constexpr):
    totals = tl.zeros((BLOCK,), tl.float32)
    for start in range(tl.program_id(0) * BLOCK, n, tl.num_programs(0) * BLOCK):
        i = start + tl.arange(0, BLOCK)
        totals += tl.load(x + i, i < n, other=0.0)
    tl.atomic_add(out, tl.sum(totals), sem="relaxed")


@triton.jit
def _normal_cdf(d):
    return 0.5 * (1 + tl.erf(d * 0.7071067811865476))


@triton.jit
def _black_scholes(price, strike, years, rate, volatility, call, put, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = i < n
    s, k, t = tl.load(price + i, inside), tl.load(strike + i, inside), tl.load(years + i, inside)
    spread = volatility * tl.sqrt(t)
    d1 = (tl.log(s / k) + (rate + 0.5 * volatility * volatility) * t) / spread
    n1, n2 = _normal_cdf(d1), _normal_cdf(d1 - spread)
    discounted = k * tl.exp(-rate * t)
    tl.store(call + i, s * n1 - discounted * n2, inside)
    tl.store(put + i, discounted * (1 - n2) - s * (1 - n1), inside)


def saxpy(*arguments):
    _saxpy[(triton.cdiv(arguments[-1], 1024),)](*arguments, 1024)


def stencil(*arguments):
    _stencil[(arguments[-1] // 128, arguments[-1] // 8)](*arguments, 8, 128)


def transpose(*arguments):
    _transpose[(arguments[-1] // 32,) * 2](*arguments, 32)


def matrix_product(*arguments):
    _matrix_product[(arguments[-1] // 32,) * 2](*arguments, 32)


def warp_reduction(*arguments):
    _reduction[(2048,)](*arguments, 1024)


def black_scholes(*arguments):
    _black_scholes[(triton.cdiv(arguments[-1], 1024),)](*arguments, 1024)


@triton.jit
def add(a, b, c):
    """For the cost of a launch."""
    i = tl.arange(0, 256)
    tl.store(c + i, tl.load(a + i) + tl.load(b + i))

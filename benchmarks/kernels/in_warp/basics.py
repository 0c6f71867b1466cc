"""Those first kernels of a GPU course that Warp can run line for line on the CPU."""

import warp as wp

Floats, Ints, Grid = wp.array(dtype=float), wp.array(dtype=int), wp.array2d(dtype=float)


@wp.kernel
def saxpy(a: float, x: Floats, y: Floats):
    i = wp.tid()
    y[i] = a * x[i] + y[i]


@wp.kernel
def stencil(u: Grid, out: Grid):
    i, j = wp.tid()
    if i > 0 and i < u.shape[0] - 1 and j > 0 and j < u.shape[1] - 1:
        out[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])


@wp.func
def normal_cdf(d: float):
    return 0.5 * (1.0 + wp.erf(d * 0.7071067811865476))


@wp.kernel
def black_scholes(
    price: Floats,
    strike: Floats,
    years: Floats,
    rate: float,
    volatility: float,
    call: Floats,
    put: Floats,
):
    i = wp.tid()
    s, k, t = price[i], strike[i], years[i]
    spread = volatility * wp.sqrt(t)
    d1 = (wp.log(s / k) + (rate + 0.5 * volatility * volatility) * t) / spread
    n1, n2 = normal_cdf(d1), normal_cdf(d1 - spread)
    discounted = k * wp.exp(-rate * t)
    call[i] = s * n1 - discounted * n2
    put[i] = discounted * (1.0 - n2) - s * (1.0 - n1)


@wp.kernel
def sparse_product(starts: Ints, columns: Ints, values: Floats, x: Floats, y: Floats):
    row = wp.tid()
    total = float(0)  # a bare 0.0 would be a constant, which a loop cannot change
    for k in range(starts[row], starts[row + 1]):
        total += values[k] * x[columns[k]]
    y[row] = total

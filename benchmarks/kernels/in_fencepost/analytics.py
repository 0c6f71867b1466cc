"""Analytics kernels in fencepost."""

import math
import operator

import numpy as np

import fencepost as fp

ZERO, NINE, MINUS, POINT = b"09-."
SHOPS = 200
CONTEXT = 512
FEATURES = 128
WARPS = FEATURES // 32
SCALE = 1 / math.sqrt(FEATURES)


@fp.kernel
def parse_decimals(text, starts, values, valid):
    """Reads numbers such as -12.50. A thread takes a field, and a bad field gives 0."""
    f = fp.global_idx.x
    if f < len(values):
        start, end = starts[f], starts[f + 1]
        negative = start < end and text[start] == MINUS
        if negative:
            start += 1
        digits, divisor = 0, 1.0
        after_point = good = False
        for k in range(start, end):
            c = text[k]
            if ZERO <= c <= NINE:
                digits = digits * 10 + int(c) - ZERO
                good = True
                if after_point:
                    divisor *= 10
            elif c == POINT and not after_point:
                after_point = True
            else:
                good = False
                break
        value = digits / divisor if good else 0.0
        values[f] = -value if negative else value
        valid[f] = good


@fp.kernel
def grouped_totals(day, shop, quantity, price, discount, first_day, last_day, units, revenue):
    """Each shop's units and revenue between two days. A block adds up its own rows first."""
    block_units = fp.shared(SHOPS, np.int32)
    block_revenue = fp.shared(SHOPS, np.float32)
    for s in range(fp.thread_idx.x, SHOPS, fp.block_dim.x):
        block_units[s] = 0
        block_revenue[s] = 0
    fp.block.sync()
    for i in range(fp.global_idx.x, len(day), fp.global_dim.x):
        if first_day <= day[i] <= last_day:
            amount = np.float32(quantity[i]) * price[i] * (1 - discount[i])
            fp.atomic.add(block_units, shop[i], quantity[i], order="relaxed", scope="block")
            fp.atomic.add(block_revenue, shop[i], amount, order="relaxed", scope="block")
    fp.block.sync()
    for s in range(fp.thread_idx.x, SHOPS, fp.block_dim.x):
        fp.atomic.add(units, s, block_units[s], order="relaxed")
        fp.atomic.add(revenue, s, block_revenue[s], order="relaxed")


@fp.kernel
def bootstrap_means(values, seeds, means):
    """A thread draws one resample with replacement, from its own xorshift generator."""
    r, n = fp.global_idx.x, len(values)
    if r < len(means):
        state = seeds[r]
        total = np.float32(0)
        for _ in range(n):
            state ^= state << 13
            state ^= state >> 17
            state ^= state << 5
            total += values[state % n]
        means[r] = total / n


@fp.kernel
def token_attention(queries, keys, values, lengths, out):
    """One new token attends to the earlier ones.

    A block takes a head. A warp scores one key at a time, and then a thread sums one feature.
    """
    query = fp.shared(FEATURES, np.float32)
    weights = fp.shared(CONTEXT, np.float32)
    head, t = fp.block_idx.x, fp.thread_idx.x
    warp, lane = t // 32, t % 32
    length = lengths[head]
    query[t] = queries[head, t] * SCALE
    fp.block.sync()
    largest = np.float32(-math.inf)
    for token in range(warp, length, WARPS):
        score = np.float32(0)
        for f in range(lane, FEATURES, 32):
            score += query[f] * keys[head, token, f]
        score = fp.warp.reduce(operator.add, score)
        largest = max(largest, score)
        if lane == 0:
            weights[token] = score
    fp.block.sync()
    largest = fp.block.reduce(max, largest)
    total = np.float32(0)
    for token in range(t, length, FEATURES):
        weight = math.exp(weights[token] - largest)
        weights[token] = weight
        total += weight
    fp.block.sync()
    total = fp.block.reduce(operator.add, total)
    mixed = np.float32(0)
    for token in range(length):
        mixed += weights[token] * values[head, token, t]
    out[head, t] = mixed / total

"""Parsing a column of text, a grouped query, the bootstrap, and a language model's attention."""

import numpy as np
from harness.data import covering, floats, integers, sample, starts_of, zeros
from harness.problem import Problem, Sample, benchmark


@benchmark(small=300, gpu=12_000_000)
def parse_decimals(fields):
    """Fields have 3 to 12 characters, and lie end to end. One in 50 has a letter in it."""
    lengths, i = integers(fields, 3, 13), sample(fields, 4096)
    starts = starts_of(lengths)
    text = integers(starts[-1], ord("0"), ord("9") + 1, seed=1, dtype=np.uint8)
    firsts, inside = starts[:-1], starts[:-1] + integers(fields, 1, lengths, seed=2)
    kinds = floats(fields, seed=3)
    text[firsts[floats(fields, seed=4) < 0.25]] = ord("-")
    text[inside[kinds < 0.8]] = ord(".")
    text[inside[kinds > 0.98]] = ord("x")
    words = np.array([text[starts[k] : starts[k + 1]].tobytes() for k in i])
    valid = kinds[i] <= 0.98
    values = np.where(valid, words, b"0").astype(np.float64)
    arguments = {"text": text, "starts": starts}
    arguments |= {"values": zeros(fields, np.float64), "valid": zeros(fields, np.bool_)}
    expected = {"values": Sample((i,), values), "valid": Sample((i,), valid)}
    return Problem(*covering(fields, 256), arguments, {"fields": fields}, expected, 1e-14)


@benchmark(small=3000, gpu=24_000_000)
def grouped_totals(rows):
    """The table has three years of sales in 200 shops, and the query takes the last two years."""
    shops, first_day, last_day = 200, 365, 1094
    day, shop = integers(rows, 0, 1095), integers(rows, 0, shops, seed=1, dtype=np.uint8)
    quantity = integers(rows, 1, 21, seed=2)
    price, discount = floats(rows, 1, 100, seed=3), floats(rows, 0, 0.3, seed=4)
    chosen = (first_day <= day) & (day <= last_day)
    amounts = (np.float32(quantity) * price * (1 - discount))[chosen]
    arguments = {"day": day, "shop": shop, "quantity": quantity, "price": price}
    arguments |= {"discount": discount, "first_day": first_day, "last_day": last_day}
    arguments |= {"units": zeros(shops, np.int32), "revenue": zeros(shops)}
    expected = {
        "units": np.bincount(shop[chosen], quantity[chosen], shops),
        "revenue": np.bincount(shop[chosen], amounts, shops),
    }
    grid = min(1024, rows // 1000)
    return Problem(grid, 256, arguments, {"rows": rows}, expected, 2e-5, starts_afresh=True)


@benchmark(small=(50, 150), gpu=(2000, 100_000))
def bootstrap_means(shape):
    n, resamples = shape
    values, i = floats(n, 0, 10) ** 2, sample(resamples, 1024)
    seeds = integers(resamples, 1, 2**32, seed=1, dtype=np.uint32)
    state, total = seeds[i], zeros(len(i), np.float64)
    for _ in range(n):
        state ^= state << 13
        state ^= state >> 17
        state ^= state << 5
        total += values[state % n]
    arguments = {"values": values, "seeds": seeds, "means": zeros(resamples)}
    sizes = {"n": n, "resamples": resamples}
    expected = {"means": Sample((i,), total / n)}
    return Problem(*covering(resamples, 128), arguments, sizes, expected, 2e-5)


@benchmark(small=3, gpu=1024)
def token_attention(heads):
    """Each head has room for 512 earlier tokens, and holds between 256 and 512."""
    context, features, i = 512, 128, sample(heads, 32)
    queries, lengths = floats((heads, features), -4, 4), integers(heads, 256, context + 1, seed=1)
    keys, values = (floats((heads, context, features), -1, 1, seed) for seed in (2, 3))
    scores = np.einsum("htf,hf->ht", keys[i], np.float64(queries[i])) / np.sqrt(features)
    weights = np.exp(scores) * (np.arange(context) < lengths[i, None])
    mixed = np.einsum("ht,htf->hf", weights / weights.sum(1, keepdims=True), values[i])
    arguments = {"queries": queries, "keys": keys, "values": values, "lengths": lengths}
    arguments["out"] = zeros((heads, features))
    return Problem(heads, features, arguments, {}, {"out": Sample((i,), mixed)}, 1e-4, scale=0.1)

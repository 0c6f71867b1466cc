"""Attention that never stores its scores: each block keeps a running softmax of 128 queries."""

import math

import numpy as np

import fencepost as fp

QUERIES, KEYS = 128, 128


@fp.kernel
def attend(q, k, v, out, size: fp.Const, is_causal: fp.Const):
    """The arrays have the shape (heads, tokens, size)."""
    head, first, tokens = fp.block_idx.y, QUERIES * fp.block_idx.x, k.shape[1]
    queries = fp.tile.load(q[head], (first, 0), (QUERIES, size))
    rows = first + fp.tile.arange(QUERIES)[:, None]
    scale = math.log2(math.e) / math.sqrt(size)
    highest = fp.tile.full((QUERIES, 1), -np.inf, np.float32)
    total = fp.tile.zeros((QUERIES, 1), np.float32)
    result = fp.tile.zeros((QUERIES, size), np.float32)
    for start in range(0, min(first + QUERIES, tokens) if is_causal else tokens, KEYS):
        scores = queries @ fp.tile.load(k[head], (start, 0), (KEYS, size)).T
        if start + KEYS > (first if is_causal else tokens):  # only the last keys need a mask
            columns = start + fp.tile.arange(KEYS)
            scores = np.where(columns <= rows if is_causal else columns < tokens, scores, -np.inf)
        higher = np.maximum(highest, scale * scores.max(axis=1, keepdims=True))
        weights, decay = np.exp2(scale * scores - higher), np.exp2(highest - higher)
        highest, total = higher, decay * total + weights.sum(axis=1, keepdims=True)
        values = fp.tile.load(v[head], (start, 0), (KEYS, size))
        result = decay * result + weights.astype(v.dtype) @ values
    fp.tile.store(out[head], (first, 0), result / total)


def attention(q, k, v, *, is_causal):
    out, (heads, tokens, size) = fp.empty_like(q), q.shape
    attend[(math.ceil(tokens / QUERIES), heads), 256](q, k, v, out, size, is_causal)
    return out


def main(heads=1, tokens=200, size=64):
    rng = np.random.default_rng(0)
    q, k, v = rng.normal(size=(3, heads, tokens, size)).astype(np.float16)
    out = attention(*map(fp.asarray, (q, k, v)), is_causal=True).numpy()
    weights = np.tril(np.exp(np.float64(q) @ np.float64(k).mT / math.sqrt(size)))
    np.testing.assert_allclose(out, weights / weights.sum(2, keepdims=True) @ v, atol=3e-3)
    print(f"causal attention over {tokens} tokens agrees with float64")


if __name__ == "__main__":
    main()

"""Softmax and layer norm. A block holds a whole row, so memory is read and written only once."""

import numpy as np

import fencepost as fp


@fp.kernel
def softmax(x, out, width: fp.Const):
    row = fp.tile.load(x, (fp.block_idx.x, 0), width).astype(np.float32)
    powers = np.exp(row - row.max())
    fp.tile.store(out, (fp.block_idx.x, 0), powers / powers.sum())


@fp.kernel
def layer_norm(x, gain, bias, out, width: fp.Const):
    row = fp.tile.load(x, (fp.block_idx.x, 0), width).astype(np.float32)
    centred = row - row.mean()
    scale = 1 / np.sqrt((centred * centred).mean() + 1e-5)
    result = centred * scale * fp.tile.load(gain, 0, width) + fp.tile.load(bias, 0, width)
    fp.tile.store(out, (fp.block_idx.x, 0), result)


def main(rows=5, width=1000):
    rng = np.random.default_rng(0)
    x, gain, bias = (rng.normal(size=n).astype(np.float32) for n in ((rows, width), width, width))
    out, exact = fp.empty(x.shape, np.float32), np.float64(x)

    softmax[rows, 128](fp.asarray(x), out, width)
    np.testing.assert_allclose(out.numpy(), np.exp(exact) / np.exp(exact).sum(1)[:, None], 1e-5)

    layer_norm[rows, 128](*map(fp.asarray, (x, gain, bias)), out, width)
    normal = (exact - exact.mean(1)[:, None]) / np.sqrt(exact.var(1)[:, None] + 1e-5)
    np.testing.assert_allclose(out.numpy(), normal * gain + bias, 1e-5, 1e-5)
    print(f"softmax and layer norm of {rows} rows agree with float64")


if __name__ == "__main__":
    main()

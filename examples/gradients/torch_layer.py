"""A PyTorch model of a tile kernel and a scatter along edges, with no backward written by hand."""

import math

import numpy as np
import torch

import fencepost as fp

TILE = 32


@fp.kernel
def multiply(x, weights, out):
    i, j = TILE * fp.block_idx.y, TILE * fp.block_idx.x
    total = fp.tile.zeros((TILE, TILE), np.float32)
    for k in range(0, len(weights), TILE):
        total += fp.tile.load(x, (i, k), (TILE, TILE)) @ fp.tile.load(weights, (k, j), (TILE, TILE))
    fp.tile.store(out, (i, j), np.tanh(total))


@fp.torch_op(result=lambda x, weights: ((len(x), weights.shape[1]), x.dtype))
def dense(x, weights):
    out = fp.empty((len(x), weights.shape[1]), x.dtype, device=x.device)
    multiply[(math.ceil(out.shape[1] / TILE), math.ceil(len(out) / TILE)), 64](x, weights, out)
    return out


@fp.kernel
def scatter(features, weights, edges, out):
    edge, channel = fp.index()
    source, target = edges[edge]
    message = np.tanh(weights[edge] * features[source, channel])
    fp.atomic.add(out, (target, channel), message, order="relaxed")


@fp.torch_op
def pass_messages(features, weights, edges):
    out = fp.zeros_like(features)
    scatter.over((len(edges), features.shape[1]))(features, weights, edges, out)
    return out


def main():
    torch.manual_seed(0)
    device = fp.empty(0).device
    features, edges = torch.randn(50, 8, device=device), torch.randint(50, (200, 2), device=device)

    def model(mixing, weights):
        return pass_messages(dense(features, mixing), weights, edges)

    wanted = model(torch.randn(8, 5, device=device) / 3, torch.rand(200, device=device))
    mixing = torch.zeros(8, 5, device=device, requires_grad=True)
    weights = torch.full((200,), 0.5, device=device, requires_grad=True)
    optimiser, losses = torch.optim.Adam([mixing, weights], lr=0.05), []
    for _ in range(60):
        optimiser.zero_grad()
        loss = (model(mixing, weights) - wanted).square().mean()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0] / 20
    print(f"On {device}, training took the loss from {losses[0]:.3g} to {losses[-1]:.3g}.")


if __name__ == "__main__":
    main()

"""A PyTorch layer that passes messages along a graph's edges, with no backward written by hand."""

import numpy as np
import torch

import fencepost as fp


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
    wanted = pass_messages(features, torch.rand(200, device=device), edges)
    weights = torch.full((200,), 0.5, device=device, requires_grad=True)
    optimiser, losses = torch.optim.Adam([weights], lr=0.05), []
    for _ in range(60):
        optimiser.zero_grad()
        loss = (pass_messages(features, weights, edges) - wanted).square().mean()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0] / 20
    print(f"On {device}, training took the loss from {losses[0]:.3g} to {losses[-1]:.3g}.")


if __name__ == "__main__":
    main()

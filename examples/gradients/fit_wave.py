"""Finds the wave speed along a string from a recording of its motion, and plots the loss.

python examples/gradients/fit_wave.py [loss.svg]
"""

import sys
from pathlib import Path

import numpy as np

import fencepost as fp

POINTS, STEPS, PIECES = 96, 120, 4


@fp.kernel
def step(before, now, speed):
    """Overwrites the displacement of the step before with that of the next."""
    i = fp.index() + 1
    c = speed[i * len(speed) // len(now)]
    before[i] = 2 * now[i] - before[i] + c * c * (now[i - 1] - 2 * now[i] + now[i + 1])


def simulate(speed):
    plucked = np.exp(-(np.linspace(-6, 9, POINTS) ** 2))
    before, now = fp.asarray(plucked), fp.asarray(plucked)
    for _ in range(STEPS):
        step.over(POINTS - 2)(before, now, speed)
        before, now = now, before
    return now


def fit(recording, rounds):
    """Returns the speeds and each round's loss, from gradient descent with momentum."""
    guess, velocity, losses = np.full(PIECES, 0.5), np.zeros(PIECES), []
    for _ in range(rounds):
        speed = fp.asarray(guess)
        with fp.Tape() as tape:
            errors = fp.map(lambda a, b: (a - b) ** 2, simulate(speed), recording)
            loss = fp.reduce(np.add, errors)
        (slope,) = tape.gradient(loss, [speed])
        velocity = 0.85 * velocity - 0.002 * slope.numpy()
        guess = guess + velocity
        losses.append(loss.item())
    return guess, losses


def plot(losses):
    """Returns a picture in SVG of the loss, on a logarithmic scale."""
    heights = np.log10(losses)
    xs = np.linspace(70, 470, len(losses))
    ys = np.interp(heights, [heights.min(), heights.max()], [260, 20])
    points = " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs, ys, strict=True))
    return f"""<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 480 300" font-size="13">
<rect width="480" height="300" fill="white"/><path d="M70 20V260H470" fill="none" stroke="gray"/>
<polyline points="{points}" fill="none" stroke="steelblue" stroke-width="2"/>
<text x="5" y="25">{max(losses):.1e}</text><text x="5" y="260">{min(losses):.1e}</text>
<text x="190" y="285">loss over {len(losses)} rounds</text></svg>
"""


def main(path="loss.svg", rounds=80):
    truth = np.array([0.53, 0.48, 0.52, 0.46])
    speeds, losses = fit(simulate(fp.asarray(truth)), rounds)
    assert losses[-1] < losses[0] / 20
    Path(path).write_text(plot(losses))
    print(f"The speeds {truth} were found as {speeds.round(3)}. The loss is plotted in {path}.")


if __name__ == "__main__":
    main(*sys.argv[1:2])

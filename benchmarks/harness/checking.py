"""Puts a problem's data on a device, and compares what a launch gives with NumPy's answer."""

import numpy as np

import fencepost as fp

from .problem import Sample


@fp.kernel
def count_wrong(actual, places, expected, tolerance, scale, count):
    wrong = 0
    for i in range(fp.global_idx.x, len(expected), fp.global_dim.x):
        a, b = float(actual[i if places is None else places[i]]), float(expected[i])
        if not abs(a - b) <= tolerance * max(abs(b), scale):  # A NaN counts as wrong.
            wrong += 1
    if wrong:
        fp.atomic.add(count, 0, wrong, order="relaxed")


class OnDevice:
    """A problem's arrays on a device, which all contenders share."""

    def __init__(self, problem, device=None):
        def upload(values, dtype=None):
            return fp.asarray(np.ascontiguousarray(values, dtype), device=device)

        self.problem = problem
        own = {k: upload(a) if np.ndim(a) else a for k, a in problem.arguments.items()}
        self.arguments = list(own.values())
        self._outputs = []
        for name, answer in problem.expected.items():
            output, is_sample = own[name], isinstance(answer, Sample)
            initial = fp.asarray(output, device=device, copy=True)
            places = upload(answer.places(output.shape)) if is_sample else None
            expected = upload(np.ravel(answer.values if is_sample else answer), output.dtype)
            self._outputs.append((output, initial, places, expected))

    def reset(self):
        """Gives the outputs their initial values."""
        for output, initial, _, _ in self._outputs:
            fp.copy(output, initial)

    def is_right(self, launch):
        """Resets the outputs, calls `launch`, and returns whether they have the expected values."""
        self.reset()
        launch()
        fp.synchronize()
        return all(self._matches(output, *answer) for output, _, *answer in self._outputs)

    def _matches(self, output, places, expected):
        problem, device = self.problem, output.device
        if problem.seen_as:
            output = fp.asarray(problem.seen_as(output.numpy()), device=device)
        if (output if places is None else places).size != expected.size:
            return False
        count = fp.zeros(1, np.int64, device=device)
        limits = float(problem.tolerance), float(problem.scale)
        grid, block = (1, 1) if device == "cpu" else (1024, 256)
        count_wrong[grid, block](output.reshape(output.size), places, expected, *limits, count)
        return count.item() <= problem.outliers * expected.size

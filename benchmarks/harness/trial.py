"""One kernel's turn in a run: checks each contender, times those that are right, records both."""

import traceback

from .checking import OnDevice


class Trial:
    """A failure is printed and recorded, and only takes its own contender out of the trial."""

    def __init__(self, benchmark, build, present, device, is_usable=lambda: True):
        """`build` returns the problem, and `present` has the contenders by name.

        If a failure leaves the device unusable, nothing more is tried or timed.
        """
        self.benchmark, self.data, self.launches, self.failures = benchmark, None, {}, {}
        try:
            self.data = OnDevice(build(), device)
            if self.data.is_right(lambda: None):
                raise ValueError("the check passes without a launch")
        except Exception:
            self._fail(present)
            return
        for name, contender in present.items():
            try:
                if launch := contender.launcher(benchmark, self.data):
                    if self.data.is_right(launch):
                        self.launches[name] = launch
                    else:
                        self.failures[name] = "wrong result"
            except Exception:
                self._fail([name])
                if not is_usable():
                    self.launches.clear()
                    return

    def _fail(self, names):
        print(f"{self.benchmark.name} failed in {' and '.join(names)}:", flush=True)
        print(traceback.format_exc(limit=-3), flush=True)
        self.failures |= dict.fromkeys(names, "failed")

    def record(self, comparison, measure, found):
        """Adds the seconds that `measure(self)` returns to the results, and prints their row."""
        seconds = {}
        try:
            if self.launches:
                seconds = measure(self)
        except Exception:
            self._fail(self.launches)
        part, name = comparison.part, self.benchmark.name
        found.setdefault(part, {})[name] = seconds
        if self.failures:
            found.setdefault("failures", {}).setdefault(part, {})[name] = dict(self.failures)
        print(comparison.row(found, name), flush=True)

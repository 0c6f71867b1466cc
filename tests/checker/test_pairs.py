"""Each faulty kernel is reported at its own lines, whatever the schedule, and its twin is not."""

import inspect
import re
from pathlib import Path

import numpy as np
import pairs
import pytest
from pairs import PAIRS
from support import codes, is_quick

import fencepost as fp

pytestmark = pytest.mark.compiles_once
LINES = Path(pairs.__file__).read_text("utf-8").splitlines()


def marked(function, ending):
    body, first = inspect.getsourcelines(function)
    own = {first + n for n, line in enumerate(body) if re.search(f"# (at|fix){ending}$", line)}
    return own | {n for n, line in enumerate(LINES, 1) if f"(of {function.__name__})" in line}


@pytest.mark.parametrize("name", PAIRS)
def test_a_fault_and_its_twin(name, device):
    function, config, code, says = PAIRS[name]
    kernel = fp.kernel(function)
    for seed in range(1 if "patient" in name else 2 if is_quick() else 5):
        with fp.check(seed) as check:
            kernel[config](fp.zeros(128, np.int64), fp.zeros(64, np.int32), True)
            with pytest.raises(fp.RaceError) as error:
                kernel[config](fp.zeros(128, np.int64), fp.zeros(64, np.int32), False)
        (found,) = error.value.diagnostics
        lines = {found.span.line, *(label.span.line for label in found.labels)}
        assert (codes(error), check.launches, check.faults) == ([code], 2, 1), str(found)
        assert marked(function, "") <= lines <= marked(function, r"\??"), str(found)
        assert says in str(found)

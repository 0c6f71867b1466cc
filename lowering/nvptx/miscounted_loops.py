"""Keeps ptxas from unrolling the loops whose trip count it gets wrong.

`while 0 <= j < 32: j -= 1` becomes a loop that steps down while an unsigned value is below a bound,
and that ends when the value wraps. ptxas unrolls it as if it counted down towards the bound. So if
the value starts above the bound, as it may when the test comes last, the loop runs too often.
"""

import re

from .text import blank_inline_assembly

_LABEL = re.compile(r"^(\$L__BB\w+):.*\n", re.MULTILINE)
_BRANCH = re.compile(r"^\t(?:@(!?)(%p\d+) )?bra(?:\.uni)?\s+(\$L__BB\w+);", re.MULTILINE)
_STEP = re.compile(r"^\t(?:add\.s|mov\.b)\d+\s+(%\w+), (%\w+)(?:, (-?\d+))?;", re.MULTILINE)
_TEST = re.compile(r"^\tsetp\.([lg])[te]\.u\d+\s+(%p\d+), (\S+), (\S+);", re.MULTILINE)
_MAX_LOOP_LENGTH = 100_000
"""In characters. ptxas unrolls only short loops, and cold code jumps back from far away."""


def keep_rolled(function: str) -> str:
    """Adds `.pragma "nounroll"` to each loop that continues while a counter leaves its bound."""
    text = blank_inline_assembly(function)
    labels = {label[1]: label.end() for label in _LABEL.finditer(text)}
    ends = {
        jump[3]: jump.end()
        for jump in _BRANCH.finditer(text)
        if 0 < jump.end() - labels.get(jump[3], len(text)) < _MAX_LOOP_LENGTH
    }
    starts = sorted(
        labels[x] for x, end in ends.items() if _counter_moves_away(text[labels[x] : end], x)
    )
    parts = [function[a:b] for a, b in zip([0, *starts], [*starts, None], strict=True)]
    return '\t.pragma "nounroll";\n'.join(parts)


def _counter_moves_away(loop: str, header: str) -> bool:
    """Whether the loop continues on an unsigned comparison that only wrapping can make false."""
    tests = {test[2]: test for test in _TEST.finditer(loop)}
    if not tests:
        return False
    steps, inside = _steps(loop), {header, *_LABEL.findall(loop)}
    for negated, predicate, target in _BRANCH.findall(loop):
        # Any other branch stays in the loop either way.
        if (test := tests.get(predicate)) and (target == header or target not in inside):
            continues_if_less = (test[1] == "l") ^ bool(negated) ^ (target != header)
            growth = steps.get(test[3], 0) - steps.get(test[4], 0)
            if growth < 0 if continues_if_less else growth > 0:
                return True
    return False


def _steps(loop: str) -> dict[str, int]:
    """Returns the step per iteration of each counter, and of each counter plus a constant."""
    sums: dict[str, tuple[str, int]] = {}
    for result, source, term in _STEP.findall(loop):
        base, offset = sums.get(source, (source, 0))
        sums[result] = base, offset + int(term or 0)
    counters = {base: offset for result, (base, offset) in sums.items() if result == base}
    return {result: counters.get(base, 0) for result, (base, _) in sums.items()}

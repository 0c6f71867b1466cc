"""Runs a project's tests under the race checker, which needs no GPU.

Enable it with `pytest -p fencepost.pytest_plugin`, or by `pytest_plugins` in a `conftest.py`. It
is no entry point, since pytest would then rewrite all of fencepost's modules in every project.
"""

from collections.abc import Generator
from typing import Any

import pytest

from fencepost.checker.check import check

_MARKER = "fencepost_check"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--fencepost-seeds",
        type=int,
        default=0,
        metavar="N",
        help="run every test under fencepost's race checker, once for each of N seeds",
    )


def pytest_configure(config: pytest.Config) -> None:
    usage = "(seed=0, seeds=1, target=None): run the test under fp.check(), once for each seed"
    config.addinivalue_line("markers", _MARKER + usage)
    if config.option.fencepost_seeds < 0:
        raise pytest.UsageError("--fencepost-seeds must be at least 0")


def _options_of(node: pytest.Item) -> tuple[range, str | None]:
    """Returns a test's seeds and its target. A marker comes before the command's option."""
    if marker := node.get_closest_marker(_MARKER):
        asked = check(*marker.args, **marker.kwargs)
        if asked.exhaustive:
            raise TypeError("use `with fp.check(exhaustive=True)` inside the test instead")
        return range(asked.seed, asked.seed + asked.seeds), asked.target
    return range(node.config.option.fencepost_seeds), None


@pytest.fixture(autouse=True)
def _fencepost_seed() -> None:
    """Lets a test be repeated for each seed, so that its own assertions see every run."""


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if len(seeds := _options_of(metafunc.definition)[0]) > 1:
        metafunc.parametrize("_fencepost_seed", seeds, ids=[f"seed{seed}" for seed in seeds])


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, Any, Any]:
    seeds, target = _options_of(item)
    if not seeds:
        return (yield)
    given: dict[str, int] = getattr(getattr(item, "callspec", None), "params", {})
    # pytest cannot repeat the methods of unittest's classes, so each of their launches is repeated.
    seeds = [given["_fencepost_seed"]] if "_fencepost_seed" in given else seeds
    with check(seeds[0], seeds=len(seeds), target=target):
        return (yield)

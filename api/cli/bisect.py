"""`fencepost bisect`: name the pass that first changes what a kernel computes."""

import argparse
import contextlib
import dataclasses
import functools
import importlib
import inspect
import io
import multiprocessing
import random
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import fencepost as fp
from fencepost.cli.compile import add_insert_arguments, examples_of, requested_pipeline
from fencepost.cli.loading import UsageError, add_pipeline_arguments, find_kernel, load_extensions
from fencepost.core.python_syntax import parse_literal

_NECESSARY = (
    *("validate", "lower-builtins", "expand-gradients", "mark-spins", "inline", "limit-recursion"),
    *("legalize-atomics", "lower-to-llvm"),
)
"""The passes without which some kernel could not run. `lower-to-llvm` does the other expansions."""


def _sizes(text: str) -> Any:
    return parse_literal(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kernel", metavar="FILE:KERNEL", help="a kernel, or a file of IR")
    parser.add_argument(
        "--args",
        metavar="PYTHON",
        default="",
        help="the launch's arguments, as in 'np.arange(8), 2'; they may use the file's names, np "
        "and fp, and NumPy's arrays are copied to the default device",
    )
    parser.add_argument("--grid", type=_sizes, default=1, help="such as 4, or 4,2; by default 1")
    parser.add_argument("--block", type=_sizes, default=1, help="likewise")
    parser.add_argument("--over", type=_sizes, metavar="SHAPE", help="in place of those two")
    parser.add_argument(
        "--tolerance",
        type=float,
        help="for floats, as a share of an array's largest element; by default a third of the "
        "digits may differ, since passes may fuse products with sums",
    )
    parser.add_argument("--timeout", type=float, default=60, metavar="SECONDS", help="of each run")
    parser.add_argument(
        "-o", "--output", metavar="FILE", help="gets the IR that the pass was given"
    )
    add_pipeline_arguments(parser, "the kernel's own")
    add_insert_arguments(parser)


class _Result(NamedTuple):
    """What a launch left in its arrays, what it printed, and how it failed, if it did."""

    arrays: dict[str, Any]
    printed: str = ""
    failure: str = ""


def _load(options: argparse.Namespace) -> tuple[Any, ModuleType, fp.Pipeline]:
    if options.kernel.endswith(".mlir"):
        extensions, module = load_extensions(options), ModuleType("arguments")
        kernel: Any = fp.load_ir(Path(options.kernel), dialects=extensions.dialects)
    else:
        kernel, module = find_kernel(options.kernel)
        extensions = load_extensions(options, module)
    return kernel, module, requested_pipeline(options, kernel.pipeline, extensions)


def _on_the_device(value: Any, name: str, arrays: dict[str, Any]) -> Any:
    """Returns an argument with a copy of each of its arrays, and adds those to `arrays`."""
    if hasattr(value, "__dlpack__"):
        arrays[name] = fp.asarray(importlib.import_module("numpy").array(fp.asarray(value).numpy()))
        return arrays[name]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = (field.name for field in dataclasses.fields(value))
        parts = {x: _on_the_device(getattr(value, x), f"{name}.{x}", arrays) for x in names}
        return dataclasses.replace(value, **parts)
    if isinstance(value, tuple):
        items = [_on_the_device(x, f"{name}[{at}]", arrays) for at, x in enumerate(value)]  # pyright: ignore
        return getattr(value, "_make", tuple)(items)  # pyright: ignore
    return value


def _trial(options: argparse.Namespace, count: int, gives_ir: bool) -> Any:
    """Launches the kernel after its first `count` passes and the necessary ones."""
    from fencepost.compiler.pipeline import entries_of  # noqa: PLC0415 (slow to import)
    from fencepost.runtime.launch.kernel import dispatcher_of  # noqa: PLC0415

    kernel, module, pipeline = _load(options)
    needed = () if "lower-to-llvm" in pipeline.names[:count] else _NECESSARY
    is_called = bool(getattr(dispatcher_of(kernel).definition, "find_shape", None))
    if needed and (is_called or options.over is not None):
        needed = (*needed, "coarsen")
    rest = fp.Pipeline.parse(",".join(x for x in pipeline.names[count:] if x in needed))
    kernel = kernel.options(pipeline=fp.Pipeline(entries_of(pipeline)[:count] + entries_of(rest)))
    random.seed(0), importlib.import_module("numpy").random.seed(0)  # pyright: ignore
    given, keywords = examples_of(options.args, module)
    names, arrays = [*inspect.signature(kernel.__wrapped__).parameters], dict[str, Any]()
    given = [
        _on_the_device(x, "".join(names[at : at + 1]) or f"argument {at}", arrays)
        for at, x in enumerate(given)
    ]
    keywords = {
        x: _on_the_device(value, x, arrays if x in names else {}) for x, value in keywords.items()
    }
    if keywords.keys() - names:  # they are for passes, which this pipeline may lack
        slots = {
            slot.name
            for slot in kernel.compile(
                *given, **{x: keywords[x] for x in keywords.keys() & names}
            ).layout
        }
        keywords = {x: value for x, value in keywords.items() if x in names or x in slots}
    over = kernel.over(options.over) if options.over is not None else None
    if gives_ir:
        sizes = () if over or is_called else (options.grid, options.block)
        compile = (
            over.compile_launch if over else kernel.compile if is_called else kernel.compile_launch
        )
        return compile(*sizes, *given, **keywords).stages[count].ir
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        try:
            (over or (kernel if is_called else kernel[options.grid, options.block]))(
                *given, **keywords
            )
            fp.synchronize()
        except Exception as error:
            if not count and isinstance(error, fp.Error | TypeError):
                raise UsageError(str(error)) from None
            reason = str(error).partition("\n")[0]
            return _Result({}, failure=f"raises {type(error).__name__}: {reason}")
    return _Result({name: array.numpy() for name, array in arrays.items()}, printed.getvalue())


@contextlib.contextmanager
def isolated(timeout: float) -> Generator[Callable[..., Any]]:
    """Gives a function that runs `_trial` in another process, as wrong code may crash or hang."""
    context, workers = multiprocessing.get_context("spawn"), list[Any]()

    def stop() -> None:
        while workers:
            process, _ = workers.pop()
            process.kill(), process.join()  # pyright: ignore

    def run(*arguments: Any) -> Any:
        if not workers:
            own, other = context.Pipe()
            workers.append((context.Process(target=_serve, args=(other,), daemon=True), own))
            workers[0][0].start(), other.close()  # pyright: ignore
        connection = workers[0][1]
        connection.send(arguments)
        try:
            result = (
                connection.recv()
                if connection.poll(timeout)
                else _Result({}, failure="does not end")
            )
        except (EOFError, ConnectionError):
            result = _Result({}, failure="crashes the process")
        if isinstance(result, Exception):
            raise result
        if getattr(result, "failure", ""):  # it may have damaged the process or the GPU's context
            stop()
        return result

    try:
        yield run
    finally:
        stop()


def _serve(connection: Any) -> None:
    while True:
        arguments = connection.recv()
        try:
            connection.send(_trial(*arguments))
        except (UsageError, fp.Error) as error:
            connection.send(UsageError(str(error)))


def _differences(name: str, old: Any, new: Any, tolerance: float | None) -> Iterator[str]:
    np: Any = importlib.import_module("numpy")
    for field in old.dtype.names or ():
        yield from _differences(f"{name}[{field!r}]", old[field], new[field], tolerance)
    if old.dtype.names:
        return
    differs = old != new
    if old.dtype.kind not in "biu":
        epsilon = float(importlib.import_module("ml_dtypes").finfo(old.dtype).eps)
        old, new = (x.astype(complex if x.dtype.kind == "c" else float) for x in (old, new))
        scale = np.abs(old[np.isfinite(old)]).max(initial=0)
        allowed = scale * (epsilon ** (2 / 3) if tolerance is None else tolerance)
        differs = ~np.isclose(new, old, 0, allowed, equal_nan=True)
    for at in map(tuple, np.argwhere(differs)[:1].tolist()):
        count = f"{np.count_nonzero(differs):,} of {old.size:,} elements differ"
        yield f"`{name}{list(at)}` is {new[at]}, and was {old[at]}; {count}"


def _changes(old: _Result, new: _Result, tolerance: float | None) -> list[str]:
    if old.failure or new.failure:
        ends = (f"it {each.failure or 'ends normally'}" for each in (new, old))
        return ["{}, where before {}".format(*ends)] * (old.failure != new.failure)
    found = [
        x
        for name, a in old.arrays.items()
        for x in _differences(name, a, new.arrays[name], tolerance)
    ]
    is_alike = sorted(old.printed.splitlines()) == sorted(new.printed.splitlines())
    return found + ["it prints other lines"] * (not is_alike)


def run(options: argparse.Namespace) -> None:
    """Exits with status 1 if it finds a pass, so that `fencepost reduce` can use it as its test."""
    names = _load(options)[2].names
    with isolated(options.timeout) as trial:
        reference = trial(options, 0, False)

        @functools.cache
        def changes_after(count: int) -> list[str]:
            return _changes(reference, trial(options, count, False), options.tolerance)

        if varying := changes_after(0):
            help = "seed any random arguments, and look for a race with `fencepost check`"
            raise UsageError(f"two runs of the same code differ: {varying[0]}\nhelp: {help}")
        if not changes_after(last := len(names)):
            print(
                "no pass changes the result"
                + f"; in each case it {reference.failure}" * bool(reference.failure)
            )
            return
        good = 0
        while last - good > 1:
            middle = (good + last) // 2
            good, last = (good, middle) if changes_after(middle) else (middle, last)
        if options.output:
            Path(options.output).write_text(trial(options, good, True), encoding="utf-8")
    occurrence = f":{names[:good].count(names[good])}" * (names.count(names[good]) > 1)
    print(f"the pass `{names[good]}{occurrence}` is the first to change the result")
    print(*(f"  {line}" for line in changes_after(last)), sep="\n")
    raise SystemExit(1)

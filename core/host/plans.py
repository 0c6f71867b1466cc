"""Turns a kernel's reads into JSON, and replays them in a process that has not compiled it.

A *plan* is the list of reads without the objects that they found. Replaying a plan finds this
process's objects, and a digest of their fingerprints names the cache entry that was compiled for
them.
"""

import dataclasses
import types
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from ..types.arrays import describe_if_supported
from ..types.results import as_data, from_data
from ..types.signatures import parse_type
from .fingerprints import Fingerprints, UnportableError, digest, of_function
from .reads import Expectation, Interface, PythonFunction, Read, Step, value_key
from .steps import function_for

Plan: TypeAlias = dict[str, Any]
_KEYED_BY_OBJECT = (Step.OBJECT, Step.SUBCLASS)


class Roots(NamedTuple):
    """The objects that a kernel's reads start from."""

    kernel: PythonFunction
    arguments: Sequence[Any]
    passes: Sequence[Any]
    """The pass instances that the user put into the pipeline."""


class Replay(NamedTuple):
    """The result of carrying out a plan in this process."""

    interface: Interface
    digest: str
    """A hash of all that was found, except the strides, alignment and writability of arrays."""
    files: list[str]
    """The source files of the functions that were found."""
    objects: list[Any]
    """The object that each read found."""


class _Replayer:
    def __init__(self, roots: Roots) -> None:
        self.roots = roots
        self.objects = Fingerprints(roots.passes)
        self.values: list[Any] = []
        self.reads: list[Read] = []
        self.fingerprints: list[Any] = []
        self.files: dict[str, None] = {}

    def replay_read(
        self, parent: int | None, step: Step, key: Any, path: str, check: Expectation, fact: Any
    ) -> bool:
        """Carries out one read, and returns False if the plan cannot apply. See `_fact`."""
        key = self.objects.find(key) if step in _KEYED_BY_OBJECT else key
        parent_value = None if parent is None else self.values[parent]
        found = function_for(step)(self.roots.kernel, self.roots.arguments, {}, parent_value, key)
        expected = found
        if check is Expectation.TYPE:
            expected = type(found)  # pyright: ignore[reportUnknownVariableType]
            if expected.__name__ != fact:  # later steps would be taken from the wrong kind of thing
                return False
            self.fingerprints.append(self.objects.of(expected))
        elif check is Expectation.ALIAS:
            expected = fact
            if found is not self.values[fact]:
                return False
        elif check is Expectation.ARRAY:
            if (array := describe_if_supported(found)) is None:
                return False
            expected = array.type
            if any(n is not None for n in expected.shape):  # other reads check a signature's
                expected = dataclasses.replace(expected, shape=(None,) * expected.ndim)
            self.fingerprints.append((self.objects.of_element(expected.element), expected.ndim))
        elif check is Expectation.DECLARED:
            expected = parse_type(fact)
        elif check is Expectation.UNSUPPORTED_ARRAY:
            self.fingerprints.append((str(found.dtype), describe_if_supported(found) is None))
        elif isinstance(found, types.CodeType):
            self.files[found.co_filename] = None
            self.fingerprints.append(of_function(parent_value))  # pyright: ignore[reportArgumentType]
        elif check is not Expectation.NOTHING:
            self.fingerprints.append(self.objects.of(found))
        self.values.append(found)
        if check in (Expectation.NOTHING, Expectation.UNSUPPORTED_ARRAY):
            expected = None
        self.reads.append(Read(len(self.reads), parent, step, key, path, check, expected))
        return True

    def finish(self, plan: Plan) -> Replay:
        exceptions = {name: self.objects.find(n) for name, n in plan["exceptions"].items()}
        result = plan["result"] and from_data(plan["result"], self.objects.find)
        interface = Interface(tuple(self.reads), plan["parameters"], exceptions, result)
        return Replay(interface, digest(self.fingerprints), list(self.files), self.values)


def replay(plan: Plan, roots: Roots) -> Replay | None:
    """Carries out a plan. Returns None if it was made for other code or other kinds of argument."""
    replayer = _Replayer(roots)
    try:
        for parent, step, key, path, check, fact in plan["reads"]:
            if not replayer.replay_read(parent, Step[step], key, path, Expectation[check], fact):
                return None
        return replayer.finish(plan)
    except Exception:  # a step failed, because its parent is not the kind of object planned for
        return None


def make_plan(interface: Interface, roots: Roots) -> tuple[Plan, Replay]:
    """Returns the plan for a compiled kernel's reads, and its replay in this process.

    Raises `UnportableError` if the reads would not mean the same in another process.
    """
    replayer, rows = _Replayer(roots), list[Sequence[Any]]()
    reference = replayer.objects.reference
    for read in interface.reads:
        key = reference(read.key) if read.step in _KEYED_BY_OBJECT else read.key
        key = None if read.step is Step.ITSELF else key
        fact = _fact(read)
        rows.append((read.parent, read.step.name, key, read.path, read.check.name, fact))
        taken = replayer.replay_read(read.parent, read.step, key, read.path, read.check, fact)
        if not (taken and _is_unchanged(read, replayer.reads[-1])):
            raise UnportableError
    plan: Plan = {
        "reads": rows,
        "parameters": dict(interface.parameters),
        "exceptions": {name: reference(cls) for name, cls in interface.exceptions.items()},
        "result": interface.result and as_data(interface.result, reference),
    }
    return plan, replayer.finish(plan)


def _fact(read: Read) -> Any:
    """Returns the part of a read's expected value that a plan stores."""
    if read.check is Expectation.TYPE:
        return read.expected.__name__
    if read.check is Expectation.DECLARED:
        return str(read.expected)
    return read.expected if read.check is Expectation.ALIAS else None


def _is_unchanged(compiled: Read, now: Read) -> bool:
    """Whether a read finds what it did during the compilation. Another thread may rebind names."""
    if compiled.check is Expectation.ARRAY:
        return compiled.expected.widened_to_hold(now.expected) == compiled.expected
    is_declared = compiled.check is Expectation.DECLARED
    return is_declared or value_key(compiled.expected) == value_key(now.expected)

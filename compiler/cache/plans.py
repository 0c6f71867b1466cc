"""A kernel's reads as data, and their replay in a process that has not compiled the kernel.

A *plan* is the reads without what they found. Replaying one gives the objects that they find here,
and a digest of those, which names the entry that was compiled for them.
"""

import types
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from ...core.host.reads import Check, Interface, Read, Step, value_key
from ...core.host.steps import function_for
from ...core.types.arrays import describe_if_supported
from ...core.types.results import as_data, from_data
from ...core.types.signatures import Known, parse_type
from ..job import Job
from ..pipeline import entries_of
from .files import digest
from .fingerprints import Fingerprints, UnportableError, of_function

Plan: TypeAlias = dict[str, Any]
_KEYED_BY_OBJECT = (Step.OBJECT, Step.SUBCLASS)


class Replay(NamedTuple):
    interface: Interface
    digest: str
    """Of all that was found, but for the strides, alignment and writability of arrays."""
    files: list[str]
    """Where the functions that were found come from."""
    objects: list[Any]
    """What each read found."""


def _arguments(job: Job) -> list[Any]:
    return [given.value if isinstance(given, Known) else given for given in job.arguments.values()]


def outline(job: Job) -> list[Any]:
    """A little about each argument, so that few plans have to be tried."""

    def of(found: Any) -> Any:
        if isinstance(found, types.FunctionType):
            return of_function(found)
        if array := describe_if_supported(found):
            return array.type.element.name, array.type.ndim
        if type(found) is tuple:
            return [type(item).__name__ for item in found[:8] if not describe_if_supported(item)]  # pyright: ignore
        return found.__class__.__name__

    return [of(found) for found in _arguments(job)]


class _Replayer:
    def __init__(self, job: Job) -> None:
        self.job, self.arguments = job, _arguments(job)
        self.objects = Fingerprints([e.instance for e in entries_of(job.pipeline) if e.instance])
        self.values: list[Any] = []
        self.reads: list[Read] = []
        self.prints: list[Any] = []
        self.files: dict[str, None] = {}

    def take(
        self, parent: int | None, step: Step, key: Any, path: str, check: Check, fact: Any
    ) -> bool:
        """Makes one read. False if the plan cannot apply."""
        key = self.objects.find(key) if step in _KEYED_BY_OBJECT else key
        above = None if parent is None else self.values[parent]
        found = function_for(step)(self.job.source, self.arguments, {}, above, key)
        expected = found
        if check is Check.TYPE:
            expected = type(found)  # pyright: ignore[reportUnknownVariableType]
            if expected.__name__ != fact:  # later steps would be taken from the wrong kind of thing
                return False
            self.prints.append(self.objects.of(expected))
        elif check is Check.ALIAS:
            expected = fact
            if found is not self.values[fact]:
                return False
        elif check is Check.ARRAY:
            if (array := describe_if_supported(found)) is None:
                return False
            expected = array.type
            self.prints.append((self.objects.of_element(expected.element), expected.ndim))
        elif check is Check.DECLARED:
            expected = parse_type(fact)
        elif check is Check.UNSUPPORTED_ARRAY:
            self.prints.append((str(found.dtype), describe_if_supported(found) is None))
        elif isinstance(found, types.CodeType):
            self.files[found.co_filename] = None
            self.prints.append(of_function(above))  # pyright: ignore[reportArgumentType]
        elif check is not Check.NOTHING:
            self.prints.append(self.objects.of(found))
        self.values.append(found)
        expected = None if check in (Check.NOTHING, Check.UNSUPPORTED_ARRAY) else expected  # pyright: ignore[reportUnknownVariableType]
        self.reads.append(Read(len(self.reads), parent, step, key, path, check, expected))
        return True

    def finish(self, plan: Plan) -> Replay:
        exceptions = {name: self.objects.find(n) for name, n in plan["exceptions"].items()}
        result = plan["result"] and from_data(plan["result"], self.objects.find)
        interface = Interface(tuple(self.reads), plan["parameters"], exceptions, result)
        return Replay(interface, digest(self.prints), list(self.files), self.values)


def replay(plan: Plan, job: Job) -> Replay | None:
    """None if the plan was made for other code or other kinds of argument."""
    replayer = _Replayer(job)
    try:
        for parent, step, key, path, check, fact in plan["reads"]:
            if not replayer.take(parent, Step[step], key, path, Check[check], fact):
                return None
        return replayer.finish(plan)
    except Exception:  # a step from an object that is not what the plan took it for
        return None


def make_plan(interface: Interface, job: Job) -> tuple[Plan, Replay]:
    """Raises `UnportableError` if the reads would not mean the same in another process."""
    replayer, rows = _Replayer(job), list[Sequence[Any]]()
    reference = replayer.objects.reference
    for read in interface.reads:
        key = reference(read.key) if read.step in _KEYED_BY_OBJECT else read.key
        key = None if read.step is Step.ITSELF else key
        fact = _fact(read)
        rows.append((read.parent, read.step.name, key, read.path, read.check.name, fact))
        taken = replayer.take(read.parent, read.step, key, read.path, read.check, fact)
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
    """What a plan keeps of the value that a read expects."""
    if read.check is Check.TYPE:
        return read.expected.__name__
    if read.check is Check.DECLARED:
        return str(read.expected)
    return read.expected if read.check is Check.ALIAS else None


def _is_unchanged(compiled: Read, now: Read) -> bool:
    """Another thread may have rebound a name while the kernel was being compiled."""
    if compiled.check is Check.ARRAY:
        return compiled.expected.widened_to_hold(now.expected) == compiled.expected
    is_declared = compiled.check is Check.DECLARED
    return is_declared or value_key(compiled.expected) == value_key(now.expected)

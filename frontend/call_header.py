"""Records in a module's header how the kernel is called, so that saved IR launches alike."""

import inspect
from collections.abc import Mapping
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from ..core.abi.call_signature import parse_path
from ..core.host.reads import Expectation, Read, ReadLog, Step
from ..dialects import module as header

_PLAIN_STEPS = (Step.ATTRIBUTE, Step.ITEM, Step.ITSELF)


def record_call_signature(
    module: ModuleOp, signature: inspect.Signature, log: ReadLog, parameters: Mapping[str, int]
) -> None:
    """Records the signature, the parameters to pass by keyword, and the constants compiled in.

    `parameters` maps each kernel parameter to the index of its read. One that no path from an
    argument leads to, such as a global array, has to be passed to saved IR by keyword.
    """
    paths = _paths_from_arguments(log, signature)
    header.set_signature(module, signature)
    if named := [name for name, index in parameters.items() if paths.get(index) != name]:
        header.set_texts(module, header.BY_KEYWORD, named)
    constants = {
        paths[read.index]: repr(read.expected)
        for read in log.reads
        if read.index in paths and _is_constant(read)
    }
    if constants:
        header.set_texts(
            module, header.CONSTANTS, (f"{p}: {text}" for p, text in constants.items())
        )


def _is_constant(read: Read) -> bool:
    """Whether the read's value was compiled in, and has the same `repr` in every process."""
    if read.check is Expectation.IDENTITY:
        return "0x" not in repr(read.expected) and " from " not in repr(read.expected)
    is_huge = type(read.expected) is int and read.expected.bit_length() > 10_000
    return read.check is Expectation.VALUE and not is_huge


def _paths_from_arguments(log: ReadLog, signature: inspect.Signature) -> dict[int, str]:
    """Returns the path, such as `p.x[0]`, of each read that starts at an argument, by its index.

    Only paths made of attributes, items and `len` are included.
    """
    names = list(signature.parameters)
    paths: dict[Any, str] = {}
    tables: dict[Any, str] = {}
    for read in log.reads:
        above = paths.get(read.parent)
        if read.step is Step.ARGUMENT:
            path = names[int(read.key)]
        elif read.step is Step.ENTRY and read.parent in tables:
            path = f"{tables[read.parent]}.{read.key}"
        elif above is None or inspect.isfunction(log.objects[read.parent or 0]):
            continue
        elif read.key == "__dict__":
            tables[read.index] = above
            continue
        elif read.step is Step.LENGTH:
            path = f"len({above})"
        elif read.step in _PLAIN_STEPS:
            steps = {Step.ATTRIBUTE: f".{read.key}", Step.ITEM: f"[{read.key!r}]"}
            path = above + steps.get(read.step, "")
        else:
            continue
        if parse_path(path):
            paths[read.index] = path
    return paths

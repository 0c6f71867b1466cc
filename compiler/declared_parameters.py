"""Records reads for the parameters that only the IR declares: in saved IR, or added by a pass."""

import inspect
from collections.abc import Collection, Iterable

from ..core.abi.call_signature import parse_path
from ..core.abi.layout import Parameter
from ..core.host.reads import Expectation, Read, ReadLog, Step


def _follow(log: ReadLog, path: str, signature: inspect.Signature) -> Read | None:
    """Records the steps of a parameter's path. Returns None unless it starts from an argument."""
    parsed = parse_path(path)
    if parsed is None or parsed[0] not in signature.parameters:
        return None
    read = log.read(None, Step.ARGUMENT, list(signature.parameters).index(parsed[0]), path, None)
    for step, key in parsed[1]:
        read = log.read(read, step, key, path, None)
    return log.read(read, Step.ITSELF, path, path, None)


def read_parameters(
    log: ReadLog,
    parameters: Iterable[Parameter],
    signature: inspect.Signature,
    by_keyword: Collection[str],
) -> dict[str, int]:
    """Records a read that supplies each parameter, and returns the reads' indices by name."""
    supplied: dict[str, int] = {}
    for parameter in parameters:
        name = parameter.name
        read = None if name in by_keyword else _follow(log, name, signature)
        read = read or log.read(None, Step.KEYWORD, name, name, None)
        log.expect(read, Expectation.DECLARED, parameter.type)
        supplied[name] = read.index
    return supplied


def read_constants(log: ReadLog, constants: Iterable[str], signature: inspect.Signature) -> None:
    """Makes a launch refuse arguments that differ from those which were compiled in."""
    for constant in constants:
        path, _, text = constant.partition(": ")
        log.expect(_follow(log, path, signature), Expectation.REPR, text)

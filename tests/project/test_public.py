"""What programs may count on: the public names, commands, flags, passes and ops.

`public.txt` only ever gains lines, or parameters that have defaults. Add them with
`UPDATE_SNAPSHOTS=1 pytest`.
"""

import argparse
import enum
import inspect
import os
import re
from pathlib import Path

import fencepost as fp
from fencepost.cli.main import make_parser
from fencepost.compiler.pass_lookup import PASSES

HERE = Path(__file__).parent
SPECIAL = ("__init__", "__call__", "__getitem__", "__setitem__", "__enter__", "__len__")
NOT_FOR_USERS_TO_MAKE = (fp.Array, fp.Kernel, fp.CompiledKernel, fp.Over, fp.Pipeline, fp.Extern)


def is_ours(found):
    return str(getattr(found, "__module__", "")).partition(".")[0] == "fencepost"


def members_of(cls):
    names = {name for base in cls.__mro__ if is_ours(base) for name in vars(base)}
    names |= {
        name for base in cls.__mro__ if is_ours(base) for name in inspect.get_annotations(base)
    }
    hidden = {"name", "traits", "get_irdl_definition", "verify_", "print", "parse", "SYNTAX"}
    hidden = hidden if hasattr(cls, "get_irdl_definition") or hasattr(cls, "SYNTAX") else set()
    hidden |= {"parse_parameter", "print_parameter", "irdl_options"}
    hidden |= {"__init__"} if cls in NOT_FOR_USERS_TO_MAKE or issubclass(cls, enum.Enum) else set()
    return sorted(name for name in names - hidden if name in SPECIAL or not name.startswith("_"))


def public(path="fp", found=fp):
    yield path, found
    if inspect.ismodule(found):
        for name in sorted([*found.__all__, *["dialects", "passes"] * (found is fp)]):
            yield from public(f"{path}.{name}", None if name == "lane" else getattr(found, name))
    elif inspect.isclass(found) and is_ours(found):
        for name in members_of(found):
            yield f"{path}.{name}", inspect.getattr_static(found, name, None)


def function_in(found):
    found = getattr(found, "fget", None) or getattr(found, "__func__", found)
    return found if inspect.isfunction(found) and is_ours(found) else None


def spelled(path, found):
    is_native = inspect.ismethoddescriptor(found) and is_ours(getattr(found, "__objclass__", int))
    function = found if is_native else function_in(found)
    if isinstance(found, property) or not function:
        return path
    given = inspect.signature(function).parameters.values()
    bare = inspect.Signature([each.replace(annotation=each.empty) for each in given])
    return path + re.sub(r" at 0x\w+", "", str(bare))


def commands():
    (action,) = (a for a in make_parser()._actions if isinstance(a, argparse._SubParsersAction))
    for name, parser in action.choices.items():
        for each in parser._actions[1:]:
            choices = f" {{{','.join(each.choices)}}}" if each.choices else ""
            yield f"fencepost {name} {' '.join(each.option_strings) or each.dest.upper()}{choices}"
        yield f"fencepost {name}"


def test_the_public_names_are_pinned():
    lines = [*(spelled(*each) for each in public()), *commands()]
    lines += [
        *(f"pass {name}" for name in PASSES),
        *(op.name for op in fp.dialects.Kernel.operations),
        *(op.name for op in fp.dialects.Tile.operations),
    ]
    if os.environ.get("UPDATE_SNAPSHOTS"):
        (HERE / "public.txt").write_text("\n".join(lines) + "\n")
    assert lines == (HERE / "public.txt").read_text().splitlines()


def test_every_public_name_has_a_docstring_and_types():
    bare = []
    for path, found in public():
        function, name = function_in(found), path.rpartition(".")[2]
        is_described = function or inspect.ismodule(found) or inspect.isclass(found)
        is_inherited = name in ("apply", "match_and_rewrite") or name.startswith("__")
        if is_described and not is_inherited and not (function or found).__doc__:
            bare.append(path)
        if function and function.__code__.co_filename != "<string>":
            wanted = {*inspect.signature(function).parameters, "return"} - {"self", "cls"}
            bare += [f"{path}: {each}" for each in wanted - function.__annotations__.keys()]
    assert not bare, "\n".join(bare)


def test_the_manual_names_every_function_of_the_package_and_its_modules():
    manual = " ".join(
        page.read_text("utf-8") for page in (HERE.parent.parent / "docs").glob("*.md")
    )
    quoted = set(re.findall(r"\w+", " ".join(re.findall(r"`+([^`]+)`+", manual))))
    names = (path for path, found in public() if function_in(found) and "__" not in path)
    assert [
        path for path in names if path.count(".") < 3 and path.split(".")[-1] not in quoted
    ] == []

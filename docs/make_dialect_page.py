"""Writes dialect.md from the definitions of the ops, their traits and their helpers."""

import dataclasses
import enum
import inspect
import itertools
import re
from pathlib import Path

from xdsl import traits
from xdsl.irdl import OptionalDef, VariadicDef

from fencepost import dialects, passes
from fencepost.dialects.effects import is_pure
from fencepost.dialects.io.syntax import Keyword
from fencepost.dialects.module import MEANINGS
from fencepost.dialects.traits import Cooperates, Effect
from fencepost.lowering import lower_to_llvm  # noqa: F401 (it fills in the rules)
from fencepost.lowering.function import RULES

PAGE = Path(__file__).with_name("dialect.md")
INTRODUCTION = """\
# Dialect reference

<!-- Made by `make docs` from the op definitions: edit those. -->

`fencepost.dialects` exports all that is here. [Write a pass](write-a-pass.md) shows it in use.

Arithmetic is in xDSL's `arith`, `math` and `complex` dialects. Integers are signless, a bool is
`i1`, and a Python int is `i64`. Structs and tuples do not appear: the IR has their numbers and
arrays, one by one. `Kernel` is the dialect itself, `Tile` that of [tiles](#tiles), and
`LLVMExt` holds the LLVM instructions that xDSL lacks.

Each op is written as its syntax, then `: result types`, then `loc(...)`. In the syntax, `%x` is an
operand or a list of them, `<x>` a property, and `[x]` a flag. Each is an attribute of the op in
Python, where a keyword such as `op.scope` can also be assigned. Text in the IR is percent-encoded
where it is not printable ASCII. A constructor takes each region as one `Block`.

Each entry ends with the effects that the op declares in its traits.
[Write a pass](write-a-pass.md#effects) shows how a pass asks for them.
"""
TOPICS = {
    "functions": "Functions",
    "control": "Control flow",
    "arrays": "Arrays",
    "atomics": "Atomics",
    "threads": "Threads",
    "over": "Launches over a shape",
    "warps": "Warps",
    "collectives": "Collectives",
    "derivatives": "Derivatives",
    "vectors": "Vectors",
    "messages": "Exceptions and printing",
    "failure": "Expanded exceptions and polls",
    "numbers": "Numbers",
    "foreign": "Assembly and bitcode",
    "tracing": "The race checker",
    "tiles.ops": "Tiles",
    "tensor_cores": "Tensor cores",
    "copy_engine": "The copy engine",
}
XDSL_EFFECTS = {
    traits.MemoryReadEffect: "may read any memory",
    traits.MemoryWriteEffect: "may write any memory",
    traits.MemoryAllocEffect: "allocates",
    traits.RecursiveMemoryEffect: "has the effects of the ops inside it",
    Cooperates: "may wait for other threads",
}
EXPORTS = {name: getattr(dialects, name) for name in dialects.__all__}


def docstring_of(found):
    return inspect.cleandoc(found.__doc__)


def in_one_line(found):
    return " ".join(docstring_of(found).split()).replace("|", "\\|")


def signature_text(function, name):
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    bare = inspect.Signature([p.replace(annotation=p.empty) for p in parameters])
    return name + re.sub(r"IntegerType\((\d+)\)", r"i\1", str(bare))


def effects_in_words(op):
    """Describes the effects that an op declares, in the order of its traits."""
    if is_pure(op):
        return "none"
    phrases = [
        trait.describe() if isinstance(trait, Effect) else XDSL_EFFECTS.get(type(trait))
        for trait in op.traits.gen_traits()
    ]
    return "; ".join(dict.fromkeys(filter(None, phrases)))


def op_entry(op):
    syntax = re.sub(r"\?(\w+)", r"[\1]", re.sub(r"[$#@](\w+)", r"<\1>", op.SYNTAX))
    definition = op.get_irdl_definition()

    def names(pairs):
        many = {
            n for n, d in pairs if isinstance(d, VariadicDef) and not isinstance(d, OptionalDef)
        }
        return ", ".join(f"`{name}`{' (any number)' * (name in many)}" for name, _ in pairs)

    facts = [f"`{signature_text(op.__init__, op.__name__)}`."]
    parts = definition.operands, definition.results, definition.regions
    for title, pairs in zip(("Operands", "Results", "Regions"), parts, strict=True):
        facts += [f"{title}: {names(pairs)}."] * bool(pairs)
    for name, keyword in inspect.getmembers(op, lambda member: isinstance(member, Keyword)):
        facts.append(f"`{name}`: `{keyword.enum.__name__}`.")
    form = f"{op.name}{' ' * bool(syntax)}{syntax}"
    paragraphs = [f"### {op.name}", f"```text\n{form}\n```", docstring_of(op), " ".join(facts)]
    return "\n\n".join([*paragraphs, f"Effects: {effects_in_words(op)}.\n"])


def table(head, rows):
    lines = [head, ("---",) * len(head), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) + "\n"


def render():
    ops = [*dialects.Kernel.operations, *dialects.Tile.operations]
    parts = [INTRODUCTION, "## The module's attributes\n"]
    parts.append(
        table(("attribute", "meaning"), [(f"`{n}`", text) for n, text in MEANINGS.items()])
    )

    parts.append("## Helpers\n")
    functions = {n: f for n, f in EXPORTS.items() if inspect.isfunction(f)}
    functions["fencepost.passes.add_argument"] = passes.add_argument
    functions["argument.read"] = passes.Argument.read
    functions["op.set_operand"] = dialects.StoreOp.set_operand
    for name, member in vars(dialects.Builder).items():
        if not name.startswith("_"):
            owner = "Builder" if isinstance(member, classmethod) else "ir"
            functions[f"{owner}.{name}"] = getattr(dialects.Builder, name)
    rows = [(f"`{signature_text(f, name)}`", in_one_line(f)) for name, f in functions.items()]
    parts.append(table(("call", "meaning"), rows))

    parts.append("## Types, keywords and bases\n")
    rows = []
    for name, found in EXPORTS.items():
        if inspect.isclass(found) and found not in ops:
            text = in_one_line(found)
            if issubclass(found, enum.Enum):
                text += " " + ", ".join(f"`{member}`" for member in found) + "."
            elif found.__module__.startswith("fencepost.core"):
                fields = ", ".join(f"`{field.name}`" for field in dataclasses.fields(found))
                text += f" Its fields are {fields}."
            rows.append((f"`{name}`", text))
    parts.append(table(("class", "meaning"), rows))

    parts.append("## xDSL's ops\n")
    parts.append("`lower-to-llvm` takes these, on the types that NumPy has, and refuses others.\n")
    names = sorted(op.name.split(".", 1) for op in RULES if op not in ops)
    rows = [
        (f"`{dialect}`", ", ".join(f"`{name}`" for _, name in group))
        for dialect, group in itertools.groupby(names, key=lambda name: name[0])
    ]
    parts.append(table(("dialect", "ops"), rows))

    for module, title in TOPICS.items():
        parts.append(f"## {title}\n")
        parts += [op_entry(op) for op in ops if op.__module__.endswith(f".{module}")]
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")

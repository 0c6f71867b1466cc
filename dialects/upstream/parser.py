"""Parses MLIR's own dialects. Nothing is verified here: the converted module is."""

import functools
import math
import re
from collections.abc import Iterable
from typing import Any, NoReturn

from xdsl.context import Context
from xdsl.dialects import affine, scf
from xdsl.dialects.builtin import LocationAttr, ModuleOp, UnknownLoc, UnregisteredOp, i1
from xdsl.ir import Attribute, Dialect, Operation
from xdsl.ir.affine import AffineMap, AffineSet
from xdsl.parser import Parser
from xdsl.traits import IsTerminator

from ...core import limits
from ...core.forking import COMPILING
from ...core.stack import deep_stack
from ..io.parsing import IrText, LocatingParser, locate
from ..io.text import new_context
from .dense import parse_dense
from .reader import Reader, SemiAffineParser
from .syntax import SYNTAX

_OURS = re.compile(r"\bkernel\.(version\s*=|func\b)")
_STRING_OR_COMMENT = r'"(?:[^"\\\n]|\\.)*+"|//[^\n]*'
_PARTS = re.compile(
    r'(?P<device>"?\bgpu\.module\b"?)|(?P<alias>^[ \t]*[#!][\w.$]+\s*=)|'
    rf"{_STRING_OR_COMMENT}|->|[<>]=|(?P<open>[(\[{{<])|(?P<close>[)\]}}>])|(?P<end>\n|\Z)",
    re.MULTILINE,
)
_TERMINATORS: dict[str, Any] = {
    **dict.fromkeys(("affine.for", "affine.if", "affine.parallel"), affine.YieldOp),
    **dict.fromkeys(("scf.for", "scf.if"), scf.YieldOp),
    "scf.parallel": scf.ReduceOp,
}
"""What ends the regions of these ops, where the text may leave that out."""
_SPELLED_OUT = ("linalg.generic", "linalg.yield", "linalg.index")
NAMED_LINALG = (
    *("add", "sub", "mul", "exp", "log", "sqrt", "fill", "copy", "transpose", "matmul"),
    *("conv_2d_nchw_fchw", "conv_2d_nhwc_hwcf", "conv_2d_nhwc_fhwc"),
)
"""The named ops for which xDSL supplies the same body as MLIR, if all operands have one dtype."""
_GPU = Dialect("gpu")
"""xDSL's own is far behind MLIR's, so its ops and attributes are read as unregistered ones."""
_HELP = {
    "gpu.launch": "make a `gpu.func` of it, with `mlir-opt --gpu-kernel-outlining`",
    "linalg": "lower it first, with `mlir-opt --convert-linalg-to-parallel-loops`",
    "cf": "make structured loops of the branches, with `mlir-opt --lift-cf-to-scf`",
    "tensor": "use memrefs, as after `mlir-opt --one-shot-bufferize`",
}


def is_upstream(text: str) -> bool:
    """Returns whether text has none of fencepost's own IR."""
    return not _OURS.search(re.sub("//[^\n]*", "", text))


def name_of(op: Operation) -> str:
    """Returns the name of an op, also of one that xDSL has no class for."""
    return op.op_name.data if isinstance(op, UnregisteredOp) else op.name


def help_for(name: str) -> str:
    """Returns what to do about an op that `convert-to-kernel` cannot take."""
    otherwise = (
        "check its spelling, or lower it first to the ops that the manual's page on MLIR lists"
    )
    return _HELP.get(name) or _HELP.get(name.partition(".")[0], otherwise)


@functools.cache
def _with_syntax(name: str, cls: type[Operation]) -> Any:
    """Returns what the parser needs of an op's class, with our own reader of its syntax."""

    def parse(parser: Parser) -> Operation:
        SYNTAX[name](r := Reader(parser))
        for block in (block for region in r.regions for block in region.blocks):
            is_open = not (
                block.last_op and block.last_op.has_trait(IsTerminator, value_if_unregistered=False)
            )
            if name in _TERMINATORS and is_open:
                block.add_op(_TERMINATORS[name].create())
        parts = {"properties": r.properties, "attributes": r.attributes, "regions": r.regions}
        return cls.create(operands=r.operands, result_types=r.results, **parts)  # pyright: ignore

    return type(cls.__name__, (cls,), {"parse": staticmethod(parse), "create": cls.create})


class _Parser(LocatingParser):
    """Skips locations, and bounds what aliases and dense attributes may expand to."""

    def __init__(self, context: Context, text: str, name: str) -> None:
        super().__init__(context, text, name)
        self._alias_sizes: dict[str, int] = {}
        self._elements, self.help = 0, "`mlir-opt` says more about text that is not valid"

    def _get_op_by_name(self, name: str) -> type[Operation]:
        start = self.lexer.input.content.rfind(name, 0, self.pos)
        is_generic = self.lexer.input.content[start - 1 : start] == '"'
        stack = self._parser_state.dialect_stack
        name = next((x for x in (f"{each}.{name}" for each in stack[-1:]) if x in SYNTAX), name)
        cls = self.ctx.get_op(name, dialect_stack=stack)
        if name in SYNTAX and not is_generic:
            return _with_syntax(name, cls)
        if name.startswith("linalg.") and not is_generic and name not in _SPELLED_OUT:
            return self._named_linalg(name, cls, start)
        if not (is_generic or not issubclass(cls, UnregisteredOp)):
            if "." not in name:
                help = "this does not look like IR; for Python, use `fencepost compile`"
                self.raise_error(f"there is no op `{name}`: {help}", start, start + len(name))
            self._refuse(name, start)
        return cls

    def _refuse(self, name: str, start: int, why: str = "") -> NoReturn:
        self.help = help_for(name)
        self.raise_error(f"`{name}` cannot be converted to a kernel{why}", start, start + len(name))

    def _named_linalg(self, name: str, cls: type[Operation], start: int) -> Any:
        """Returns the class of an op whose body is not in the text, if xDSL's body is right."""
        if name.removeprefix("linalg.") not in NAMED_LINALG:
            self._refuse(name, start)
        head = self.lexer.input.content[start : start + 4096].partition("ins")[0]
        if (
            "indexing_maps" in head
            or "cast" in head
            or ("conv" in name and head.count("dense") < 2)
        ):
            self._refuse(name, start, " with these attributes")

        def parse(parser: Parser) -> Operation:
            op = cls.parse(parser)
            elements = {getattr(x.type, "element_type", x.type) for x in op.operands}
            if len(elements) > 1 or i1 in elements:
                self._refuse(name, start, " for bools or mixed types")
            return op

        return type(cls.__name__, (cls,), {"parse": staticmethod(parse), "create": cls.create})

    def parse_optional_location(self) -> LocationAttr | None:
        if not self.parse_optional_characters("loc"):
            return None
        depth = 0
        while (text := self._consume_token().text) and (
            depth := depth + (text == "(") - (text == ")")
        ):
            pass
        return UnknownLoc()

    def _parse_alias_def(self) -> None:
        name, start = self._current_token.text, self.pos
        super()._parse_alias_def()
        text = self.lexer.input.content[start + len(name) : self.pos]
        used = re.findall(r"[#!][\w$]+", text) if name in self.attribute_aliases else []
        is_location = isinstance(self.attribute_aliases[name], UnknownLoc)
        inner = 0 if is_location else sum(self._alias_sizes.get(each, 0) for each in used)
        if inner > limits.ALIAS_SIZE:
            message = (
                f"the aliases in this one stand for more than {limits.ALIAS_SIZE:,} characters"
            )
            self.raise_error(message, start, start + len(name))
        self._alias_sizes[name] = inner + len(text)

    def parse_dense_int_or_fp_elements_attr(self, type: Any) -> Any:
        if type:
            self._count(type)
        return parse_dense(self, type)

    def _parse_dense_literal_type(self) -> Any:
        return self._count(super()._parse_dense_literal_type())

    def _count(self, type: Any) -> Attribute:
        self._elements += abs(math.prod(type.get_shape()))
        if self._elements > limits.DENSE_ELEMENTS:
            self.raise_error(f"dense attributes have more than {limits.DENSE_ELEMENTS:,} elements")
        return type

    def parse_affine_map(self) -> AffineMap:
        return SemiAffineParser(self._parser_state).parse_affine_map()

    def parse_affine_set(self) -> AffineSet:
        return SemiAffineParser(self._parser_state).parse_affine_set()


def _device_code(text: str) -> str:
    """Blanks all but the aliases and each `gpu.module`, if any. Host code may be anything."""
    kept, depth, has_device_code = list[tuple[int, int]](), 0, False
    start, level, has_body = None, 0, False
    for match in _PARTS.finditer(text):
        depth += bool(match["open"]) - bool(match["close"])
        if start is None and (match["device"] or (match["alias"] and not depth)):
            start, level, has_body = match.start(), depth, not match["device"]
            has_device_code |= not has_body
        has_body |= match[0] == "}" and depth <= level + 1
        is_over = depth < level or (match["end"] is not None and depth == level and has_body)
        if start is not None and (is_over or match.start() == len(text)):
            kept.append((start, match.start()))
            start = None
    gaps = zip([0, *(end for _, end in kept)], [*kept, (len(text), len(text))], strict=True)
    parts = (re.sub(".", " ", text[end:first]) + text[first:last] for end, (first, last) in gaps)
    return "".join(parts) if has_device_code else text


def parse_upstream(text: str, name: str, dialects: Iterable[Dialect] = ()) -> ModuleOp:
    """Returns an unverified module, in which each op has its place in the text as its location."""
    source, context = IrText(text, name), new_context([*dialects, _GPU])
    source.check_limits(is_upstream=True)
    source.text, context.allow_unregistered = _device_code(source.text), True
    with COMPILING, deep_stack():
        module, parser = source.parse(context, _Parser)
    module.attributes.clear()
    locate(module, parser.starts, source)
    module.location = next((op.location for op in module.ops), module.location)
    return module

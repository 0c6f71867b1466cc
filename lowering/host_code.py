"""Compiles a small subset of Python, in which every value is a 64-bit word, for the host.

The native launcher is written in it (`runtime/native/`), so that installing needs no C compiler.
`runtime/native/subset.py` describes the subset. This file needs neither xDSL nor the passes.
"""

import ast
import inspect
from collections.abc import Collection, Sequence
from types import ModuleType
from typing import Any

from ..core.python_syntax import parse_python
from .llvm.api import binding, ir

_WORD, _INT, _DOUBLE = ir.IntType(64), ir.IntType(32), ir.DoubleType()
_RESULTS = {"c": _WORD, "c_int": _INT, "c_double": _DOUBLE, "c_void": ir.VoidType()}
_OPERATORS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.FloorDiv: "sdiv",
    ast.Mod: "srem",
    ast.BitAnd: "and_",
    ast.BitOr: "or_",
    ast.BitXor: "xor",
    ast.LShift: "shl",
    ast.RShift: "ashr",
}
_RELATIONS: dict[type, str] = {
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
}
_OVERFLOWS = {"sum_overflows": "sadd_with_overflow", "product_overflows": "smul_with_overflow"}


def compile_modules(sources: Sequence[ModuleType], exports: Collection[str]) -> bytes:
    """Returns an object file with these modules' functions, for any CPU of the host's kind."""
    module = ir.Module()
    trees = [(x, parse_python(inspect.getsource(x))) for x in sources]
    found = [(x, f) for x, tree in trees for f in tree.body if isinstance(f, ast.FunctionDef)]
    for _, node in found:
        type = ir.FunctionType(_WORD, [_WORD] * len(node.args.args))
        ir.Function(module, type, node.name).linkage = "" if node.name in exports else "internal"
    for source, node in found:
        _Function(module, source, node)
    # The JIT may place code and constants gigabytes apart, and would abort in the small code model.
    machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
        opt=2, reloc="static", codemodel="large"
    )
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    with binding.create_context() as context, binding.parse_assembly(str(module), context) as code:
        code.verify()
        tuning = binding.create_pipeline_tuning_options(speed_level=2)
        builder = binding.create_pass_builder(machine, tuning)
        builder.getModulePassManager().run(code, builder)
        return machine.emit_object(code)


class _Function:
    """Emits the body of one function. Each variable is a cell on the stack."""

    def __init__(self, module: Any, source: ModuleType, node: ast.FunctionDef) -> None:
        self._module, self._globals = module, vars(source)
        self._function = module.get_global(node.name)
        self._frame = ir.IRBuilder(self._function.append_basic_block())
        self._ir = ir.IRBuilder(start := self._function.append_basic_block())
        names = (x.id for x in ast.walk(node) if isinstance(x, ast.Name) and _is_stored(x))
        parameters = [each.arg for each in node.args.args]
        self._cells = {x: self._frame.alloca(_WORD) for x in dict.fromkeys([*parameters, *names])}
        for name, value in zip(parameters, self._function.args, strict=True):
            self._ir.store(value, self._cells[name])
        self._statements(node.body[bool(ast.get_docstring(node)) :])
        self._ir.ret(_WORD(0))
        self._frame.branch(start)

    def _blocks(self, count: int) -> list[Any]:
        return [self._function.append_basic_block() for _ in range(count)]

    def _statements(self, nodes: Sequence[ast.stmt]) -> None:
        for node in nodes:
            self._statement(node)

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Expr(value):
                self._value(value)
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
                for target, value in zip(targets, [*map(self._value, values)], strict=True):
                    self._ir.store(value, self._place(target))
            case ast.Assign([target], value):
                self._ir.store(self._value(value), self._place(target))
            case ast.AugAssign(target, op, value):
                self._statement(ast.Assign([target], ast.BinOp(target, op, value), lineno=0))
            case ast.Return(value):
                self._ir.ret(self._value(value) if value else _WORD(0))
                self._ir.position_at_end(*self._blocks(1))
            case ast.If(test, body, otherwise):
                with self._ir.if_else(self._test(test)) as sides:
                    for side, nodes in zip(sides, (body, otherwise), strict=True):
                        with side:
                            self._statements(nodes)
            case ast.While(test, body, []):
                head, inside, after = self._blocks(3)
                self._ir.branch(head)
                self._ir.position_at_end(head)
                self._ir.cbranch(self._test(test), inside, after)
                self._ir.position_at_end(inside)
                self._statements(body)
                self._ir.branch(head)
                self._ir.position_at_end(after)
            case ast.For(ast.Name() as index, ast.Call(ast.Name("range"), [stop]), body, []):
                step = ast.AugAssign(index, ast.Add(), ast.Constant(1))
                self._ir.store(_WORD(0), self._place(index))
                self._statement(
                    ast.While(ast.Compare(index, [ast.Lt()], [stop]), [*body, step], [])
                )
            case _:
                raise _unsupported(node)

    def _place(self, node: ast.expr) -> Any:
        match node:
            case ast.Name(name):
                return self._cells[name]
            case ast.Subscript(base, index):
                start = self._ir.inttoptr(self._value(base), _WORD.as_pointer())
                return self._ir.gep(start, [self._value(index)])
            case _:
                raise _unsupported(node)

    def _test(self, node: ast.expr) -> Any:
        return self._ir.icmp_signed("!=", self._value(node), _WORD(0))

    def _value(self, node: ast.expr) -> Any:
        builder = self._ir
        match node:
            case ast.Constant(int(number)):
                return _WORD(int(number))
            case ast.Name("shared"):
                if "shared" not in self._module.globals:
                    ir.GlobalVariable(self._module, _WORD, "shared")
                return builder.ptrtoint(self._module.get_global("shared"), _WORD)
            case ast.Name(name) if name not in self._cells:
                return _WORD(int(self._globals[name]))
            case ast.Attribute(ast.Name(owner), name):
                return _WORD(int(getattr(self._globals[owner], name)))
            case ast.Name() | ast.Subscript():
                return builder.load(self._place(node))
            case ast.BinOp(left, op, right):
                return getattr(builder, _OPERATORS[type(op)])(self._value(left), self._value(right))
            case ast.UnaryOp(ast.USub(), operand):
                return builder.neg(self._value(operand))
            case ast.UnaryOp(ast.Not(), operand):
                return builder.zext(builder.not_(self._test(operand)), _WORD)
            case ast.Compare(left, [op], [right]):
                operands = self._value(left), self._value(right)
                return builder.zext(builder.icmp_signed(_RELATIONS[type(op)], *operands), _WORD)
            case ast.BoolOp(op, [first, *rest]):
                more = ast.BoolOp(op, rest) if len(rest) > 1 else rest[0]
                is_and = isinstance(op, ast.And)
                return self._choice(first, *((more, None) if is_and else (None, more)))
            case ast.IfExp(test, then, otherwise):
                return self._choice(test, then, otherwise)
            case ast.Call(function, arguments, []):
                return self._call(function, arguments)
            case _:
                raise _unsupported(node)

    def _choice(self, test: ast.expr, *choices: ast.expr | None) -> Any:
        """Evaluates the first choice if `test` is true, else the second. None stands for `test`."""
        result, tested = self._frame.alloca(_WORD), self._value(test)
        with self._ir.if_else(self._ir.icmp_signed("!=", tested, _WORD(0))) as sides:
            for side, choice in zip(sides, choices, strict=True):
                with side:
                    self._ir.store(tested if choice is None else self._value(choice), result)
        return self._ir.load(result)

    def _call(self, function: ast.expr, arguments: Sequence[ast.expr]) -> Any:
        builder, values = self._ir, [*map(self._value, arguments)]
        match function:
            case ast.Name("stack"):
                count = eval(ast.unparse(arguments[0]), self._globals)
                return builder.ptrtoint(self._frame.alloca(_WORD, count), _WORD)
            case ast.Name("to_float32"):
                single = builder.fptrunc(builder.bitcast(values[0], _DOUBLE), ir.FloatType())
                return builder.zext(builder.bitcast(single, _INT), _WORD)
            case ast.Name("call_int"):
                type = ir.FunctionType(_INT, [_WORD] * (len(values) - 1)).as_pointer()
                return builder.sext(
                    builder.call(builder.inttoptr(values[0], type), values[1:]), _WORD
                )
            case ast.Name(name) if name in _OVERFLOWS:
                both = getattr(builder, _OVERFLOWS[name])(*values)
                return builder.zext(builder.extract_value(both, 1), _WORD)
            case ast.Name(name):
                return builder.call(self._module.get_global(name), values)
            case ast.Attribute(ast.Name(kind), name):
                return self._call_c(_RESULTS[kind], name, values)
            case _:
                raise _unsupported(function)

    def _call_c(self, result: Any, name: str, values: list[Any]) -> Any:
        if name not in self._module.globals:
            ir.Function(self._module, ir.FunctionType(result, [_WORD] * len(values)), name)
        value = self._ir.call(self._module.get_global(name), values)
        if result is _INT:
            return self._ir.sext(value, _WORD)
        return self._ir.bitcast(value, _WORD) if result is _DOUBLE else value


def _is_stored(name: ast.Name) -> bool:
    return isinstance(name.ctx, ast.Store)


def _unsupported(node: ast.AST) -> SyntaxError:
    return SyntaxError(f"`{ast.unparse(node)[:60]}` is outside the subset for native code")

#!/usr/bin/env python3
"""Compiles a small, typed part of Python to .rcir, and prints it.

    examples/python/compile.py examples/python/primes.py | rcopt run -

Every function is `auto`, so nothing here builds SSA or inserts a copy or a destroy. Type errors are left to rcopt,
which reports them at the Python lines.

The types are int (64 bits; `//` and `%` round toward zero), bool, str (bytes), tuple[T, ...] and dataclasses, which
may have `__del__`. An object is freed after its last use, which `del` counts as. The program starts at `main`.
"""

import ast
import itertools
import sys
from dataclasses import dataclass
from typing import NoReturn, Optional

SCALARS = {"int": "i64", "bool": "bool", "str": "[i8]", "None": ""}
ARITHMETIC = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.FloorDiv: "div", ast.Mod: "rem"}
COMPARISONS = {ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"}


@dataclass
class Value:
    text: str
    type: str


def quote(text: str) -> str:
    """A string, or a name that no keyword or lexical rule conflicts with."""
    return '"' + "".join(chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\x{b:02x}" for b in text.encode()) + '"'


class Compiler:
    def __init__(self, path: str) -> None:
        self.path = path
        self.lines: list[str] = []
        self.numbers = itertools.count()
        self.results: dict[str, str] = {}  # of each function
        self.fields: dict[str, dict[str, str]] = {}  # of each class
        self.variables: dict[str, str] = {}  # of the current function

    def refuse(self, node: ast.stmt | ast.expr | ast.arg, why: str = "is not supported") -> NoReturn:
        sys.exit(f"{self.path}:{node.lineno}:{node.col_offset + 1}: `{ast.unparse(node).splitlines()[0]}` {why}")

    def position(self, node: ast.stmt | ast.expr) -> str:
        return f"!{quote(self.path)}:{node.lineno}:{node.col_offset + 1}"

    def emit(self, node: ast.stmt | ast.expr, instruction: str) -> None:
        self.lines.append(f"  {instruction} {self.position(node)}")

    def compute(self, node: ast.expr, instruction: str, type: str) -> Value:
        # No Python name begins with a digit.
        result = f"%{next(self.numbers)}" if type else ""
        self.emit(node, f"{result} = {instruction}" if type else instruction)
        return Value(result, type)

    def type(self, node: ast.expr) -> str:
        match node:
            case ast.Subscript(ast.Name("tuple"), ast.Tuple([element, ast.Constant()])):
                return f"[{self.type(element)}]"
            case ast.Name() | ast.Constant(None):
                return SCALARS.get(ast.unparse(node), quote(ast.unparse(node)))
        self.refuse(node)

    def module(self, items: list[ast.stmt]) -> str:
        functions = [item for item in items if isinstance(item, ast.FunctionDef)]
        classes = [item for item in items if isinstance(item, ast.ClassDef)]
        self.results = {item.name: self.type(item.returns) if item.returns else "" for item in functions}
        for item in items:
            match item:
                case ast.ClassDef(bases=[]):
                    self.declare_class(item)
                case ast.FunctionDef() | ast.ImportFrom("dataclasses") | ast.Expr(ast.Constant()):
                    pass
                case ast.If(test) if ast.unparse(test) == "__name__ == '__main__'":
                    pass
                case _:
                    self.refuse(item)
        for owner in classes:
            for method in (member for member in owner.body if isinstance(member, ast.FunctionDef)):
                self.function(method, f"{owner.name}.{method.name}", quote(owner.name))
        for function in functions:
            self.function(function, function.name)
        return "\n".join(self.lines)

    def declare_class(self, node: ast.ClassDef) -> None:
        fields = self.fields[quote(node.name)] = {}
        deinit = ""
        for member in node.body:
            match member:
                case ast.AnnAssign(ast.Name(name), annotation, None):
                    fields[name] = self.type(annotation)
                case ast.FunctionDef("__del__"):
                    deinit = f" deinit @{quote(node.name + '.__del__')}"
                case _:
                    self.refuse(member)
        members = ", ".join(f"{quote(name)}: {type}" for name, type in fields.items())
        self.lines.append(f"class {quote(node.name)}{deinit} {{ {members} }}")

    def function(self, node: ast.FunctionDef, name: str, owner: Optional[str] = None) -> None:
        self.variables = {
            arg.arg: owner or (self.type(arg.annotation) if arg.annotation else self.refuse(arg, "needs a type"))
            for arg in node.args.args
        }
        # Parameters are all owned: rcopt finds those to borrow. Only a deinit's must be written as borrowed.
        params = ", ".join(f"%{quote(arg)}: {'&' if owner else ''}{type}" for arg, type in self.variables.items())
        result = self.results.get(name, "")
        self.lines.append(f"auto fn @{quote(name)}({params}){result and ' -> ' + result} {self.position(node)} {{")
        self.block(node.body, 'trap "no result was returned"' if result else "ret", node)
        self.lines.append("}")

    def block(self, statements: list[ast.stmt], terminator: str, parent: ast.stmt) -> None:
        for statement in statements:
            self.statement(statement)
        self.emit(parent, terminator)

    def labels(self, count: int) -> list[str]:
        return [f"^{next(self.numbers)}" for _ in range(count)]

    def statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Assign([target], value):
                self.assign(target, self.expression(value))
            case ast.AnnAssign(target, annotation, ast.Tuple([])):
                type = self.type(annotation)
                self.assign(target, self.compute(target, f"array {type[1:-1]}()", type))
            case ast.AugAssign(target, op, value):
                self.assign(target, self.expression(ast.copy_location(ast.BinOp(target, op, value), node)))
            case ast.If(test, body, orelse):
                yes, no, after = self.labels(3)
                self.emit(node, f"if {self.expression(test).text}, {yes}, {no}")
                for label, statements in ((yes, body), (no, orelse)):
                    self.lines.append(f"{label}:")
                    self.block(statements, f"br {after}", node)
                self.lines.append(f"{after}:")
            case ast.While(test, body, []):
                top, inside, after = self.labels(3)
                self.lines.append(f"  br {top}\n{top}:")
                self.emit(node, f"if {self.expression(test).text}, {inside}, {after}")
                self.lines.append(f"{inside}:")
                self.block(body, f"br {top}", node)
                self.lines.append(f"{after}:")
            case ast.Return(returned):
                self.emit(node, f"ret {self.expression(returned).text}" if returned else "ret")
                # What follows needs a block to stand in. rcopt drops it, since nothing reaches it.
                self.lines.append(f"{self.labels(1)[0]}:")
            case ast.Delete([ast.Name(name)]):
                self.emit(node, f"keep %{quote(name)}")
            case ast.Expr(value):
                self.expression(value)
            case _:
                self.refuse(node)

    def assign(self, target: ast.expr, value: Value) -> None:
        match target:
            case ast.Name(name):
                self.variables.setdefault(name, value.type)
                self.emit(target, f"%{quote(name)} = copy {value.text}")
            case ast.Attribute(ast.Name() as owner, field):
                self.emit(target, f"store {self.expression(owner).text}, {quote(field)}, {value.text}")
            case _:
                self.refuse(target)

    def expression(self, node: ast.expr) -> Value:
        match node:
            case ast.Constant(bool(flag)):
                return Value(str(flag).lower(), "bool")
            case ast.Constant(int(number)):
                return Value(str(number), "i64")
            case ast.Constant(str(text)):
                return self.compute(node, f"string {quote(text)}", "[i8]")
            case ast.Name(name):
                return Value(f"%{quote(name)}", self.variables.get(name) or self.refuse(node, "is not defined"))
            case ast.Tuple([_, *_] as elements):
                items = [self.expression(element) for element in elements]
                return self.compute(node, f"array {items[0].type}({listed(items)})", f"[{items[0].type}]")
            case ast.BinOp(left, op, right) if type(op) in ARITHMETIC:
                a, b = self.expression(left), self.expression(right)
                name = "append" if a.type.startswith("[") and isinstance(op, ast.Add) else ARITHMETIC[type(op)]
                return self.compute(node, f"{name} {a.text}, {b.text}", a.type)
            case ast.Compare(left, [comparison], [right]) if type(comparison) in COMPARISONS:
                operands = [self.expression(left), self.expression(right)]
                return self.compute(node, f"{COMPARISONS[type(comparison)]} {listed(operands)}", "bool")
            case ast.Subscript(owner, index):
                operands = [self.expression(owner), self.expression(index)]
                return self.compute(node, f"get {listed(operands)}", operands[0].type[1:-1])
            case ast.Attribute(owner, field):
                value = self.expression(owner)
                held = self.fields.get(value.type, {}).get(field) or self.refuse(node, "is not a field")
                return self.compute(node, f"load {value.text}, {quote(field)}", held)
            case ast.Call(ast.Name(name), args, []):
                return self.call(node, name, listed([self.expression(arg) for arg in args]))
        self.refuse(node)

    def call(self, node: ast.expr, name: str, args: str) -> Value:
        if name in self.results:
            return self.compute(node, f"call @{quote(name)}({args})", self.results[name])
        if quote(name) in self.fields:
            return self.compute(node, f"new {quote(name)}({args})", quote(name))
        if name in ("len", "print") and args:
            return self.compute(node, f"{name} {args}", "i64" if name == "len" else "")
        self.refuse(node, "calls nothing that is defined")


def listed(values: list[Value]) -> str:
    return ", ".join(value.text for value in values)


def main(path: str) -> None:
    try:
        with open(path, "rb") as source:
            tree = ast.parse(source.read(), path)
    except (OSError, SyntaxError) as error:
        sys.exit(str(error))
    print(Compiler(path).module(tree.body))


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)

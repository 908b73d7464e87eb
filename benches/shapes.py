#!/usr/bin/env python3
"""Writes a valid module of about N instructions, in a shape that tends to make compilers quadratic."""

import argparse
import random
import sys
from typing import IO, Callable, Iterator

Lines = Iterator[str]
SHAPES: dict[str, Callable[[int], Lines]] = {}

PRELUDE = """foreign Handle retain @hold release @drop
extern fn @hold(ptr)
extern fn @drop(ptr)
extern fn @test(&Handle) -> bool
extern fn @give(Handle)
extern fn @open() -> Handle
data List { Nil, Cons(head: i64, tail: List) }
class Box { item: List }"""
EXPLICIT = "export fn @f(%h: &Handle, %box: &Box, %i: i64) {"
AUTO = "export auto fn @f(%h: &Handle, %box: &Box, %i: i64) {"
END = "  ret\n}"


def shape(write: Callable[[int], Lines]) -> Callable[[int], Lines]:
    SHAPES[write.__name__] = write
    return write


def branches(count: int, value: str) -> Lines:
    for k in range(count):
        yield f"  %t{k} = call @test({value})\n  if %t{k}, ^then{k}, ^join{k}"
        yield f"^then{k}:\n  %u{k} = call @test({value})\n  br ^join{k}\n^join{k}:"


@shape
def module(n: int) -> Lines:
    """Many ordinary functions, with copies around calls, branches, loops and moves."""
    idioms = [
        "  %c# = copy %h\n  %t# = call ?(%c#)\n  destroy %c#",
        "  %c# = copy %h\n  %t# = call ?(%c#)\n  if %t#, ^a#, ^b#\n^a#:\n  %u# = call @test(%c#)\n"
        "  destroy %c#\n  br ^j#\n^b#:\n  destroy %c#\n  br ^j#\n^j#:",
        "  br ^l#\n^l#:\n  %c# = copy %h\n  %t# = call ?(%c#)\n  destroy %c#\n  if %t#, ^l#, ^e#\n^e#:",
        "  %o# = call @open()\n  %c# = copy %o#\n  %t# = call ?(%c#)\n  destroy %o#\n  call @give(%c#)",
    ]
    rng = random.Random(7)
    for f in range(n // 105):
        yield f"export fn @f{f}(%h: &Handle) -> bool {{"
        for k in range(20):
            callee = f"@f{rng.randrange(f)}" if f and rng.random() < 0.1 else "@test"
            yield rng.choice(idioms).replace("#", str(k)).replace("?", callee)
        yield "  ret %t19\n}"


@shape
def straight(n: int) -> Lines:
    """One block of short-lived copies."""
    yield EXPLICIT
    for k in range(n // 3):
        yield f"  %c{k} = copy %h\n  %t{k} = call @test(%c{k})\n  destroy %c{k}"
    yield END


@shape
def relay(n: int) -> Lines:
    """A chain of copies, each of which outlives the one before."""
    yield f"{EXPLICIT}\n  %c0 = call @open()"
    for k in range(n // 3):
        yield f"  %c{k + 1} = copy %c{k}\n  destroy %c{k}\n  %t{k} = call @test(%c{k + 1})"
    yield f"  destroy %c{n // 3}\n{END}"


@shape
def diamonds(n: int) -> Lines:
    """One copy held across a long run of branches."""
    yield f"{EXPLICIT}\n  %c = copy %h"
    yield from branches(n // 4, "%c")
    yield f"  destroy %c\n{END}"


@shape
def wide(n: int) -> Lines:
    """A thousand loaded values held across a long run of branches."""
    held = range(min(1000, n // 10))
    yield EXPLICIT
    yield from (f"  %v{k} = load %box, item" for k in held)
    yield from branches(n // 4, "%h")
    yield from (f"  %x{k} = field %v{k}, Cons.head\n  print %x{k}\n  destroy %v{k}" for k in held)
    yield END


@shape
def nested(n: int) -> Lines:
    """Loops nested 200 deep, over and over."""
    yield EXPLICIT
    for first in range(0, n // 5, 200):
        levels = range(first, first + 200)
        yield from (f"  %c{k} = copy %h\n  br ^l{k}\n^l{k}:" for k in levels)
        for k in reversed(levels):
            yield f"  %t{k} = call @test(%c{k})\n  if %t{k}, ^l{k}, ^e{k}\n^e{k}:\n  destroy %c{k}"
    yield END


@shape
def machine(n: int) -> Lines:
    """An interpreter's loop: one switch, whose arms assign twenty variables."""
    yield AUTO
    yield from (f"  %v{k} = load %box, item" for k in range(20))
    yield "  br ^top\n^top:\n  switch %i {"
    yield from (f"    {k}: ^s{k}," for k in range(n // 4))
    yield "    _: ^out }"
    for k in range(n // 4):
        yield f"^s{k}:\n  %i = field %v{k * 3 % 20}, Cons.head\n  %v{k % 20} = make List.Cons(%i, %v{k * 7 % 20})"
        yield f"  store %box, item, %v{k * 13 % 20}\n  br ^top"
    yield f"^out:\n{END}"


@shape
def ring(n: int) -> Lines:
    """One cycle of functions, of which only the last consumes its argument."""
    last = n // 2
    for k in range(last):
        yield f"auto fn @f{k}(%list: List, %box: &Box) {{\n  call @f{k + 1}(%list, %box)\n{END}"
    yield f"export auto fn @f{last}(%list: List, %box: &Box) {{"
    yield f"  store %box, item, %list\n  call @f0(%list, %box)\n{END}"


@shape
def tower(n: int) -> Lines:
    """Small functions that each call the one before twice, so that inlining them all would never end."""
    yield "auto fn @f0(%list: List, %box: &Box) -> List {\n  store %box, item, %list\n  ret %list\n}"
    for k in range(1, n // 3 + 1):
        yield f"{'export ' * (k == n // 3)}auto fn @f{k}(%list: List, %box: &Box) -> List {{"
        yield f"  %list = call @f{k - 1}(%list, %box)\n" * 2 + "  ret %list\n}"


@shape
def hub(n: int) -> Lines:
    """One function that calls very many others, once each, with closures that it makes."""
    yield "auto fn @apply(%f: fn(List) -> List, %list: List) -> List {\n  %r = call %f(%list)\n  ret %r\n}"
    for k in range(n // 5):
        yield f"auto fn @g{k}(%i: i64, %list: List) -> List {{"
        yield f"  %x = add %i, {k}\n  %r = make List.Cons(%x, %list)\n  ret %r\n}}"
    yield f"{AUTO}\n  %list = load %box, item"
    yield from (f"  %f = closure @g{k}(%i)\n  %list = call @apply(%f, %list)" for k in range(n // 5))
    yield f"  store %box, item, %list\n{END}"


@shape
def lenders(n: int) -> Lines:
    """Each value is borrowed from the one before, and all are used again at the end."""
    yield f"{EXPLICIT}\n  %v0 = load %box, item"
    yield from (f"  %v{k + 1} = field %v{k}, Cons.tail" for k in range(n // 3))
    yield from (f"  %x{k} = field %v{k}, Cons.head\n  print %x{k}" for k in range(n // 3))
    yield f"  destroy %v0\n{END}"


@shape
def literal(n: int) -> Lines:
    """One list of constants, built cell by cell, and one array of as many strings."""
    yield f"{AUTO}\n  %list = make List.Nil"
    yield from (f"  %list = make List.Cons({k}, %list)" for k in range(n // 2))
    yield from (f'  %s{k} = string "word {k}"' for k in range(n // 2))
    yield "  %words = array [i8](" + ", ".join(f"%s{k}" for k in range(n // 2)) + ")"
    yield f"  %word = get %words, %i\n  print %word\n  store %box, item, %list\n{END}"


@shape
def updates(n: int) -> Lines:
    """One block that takes a field apart, rebuilds it and puts it back, over and over."""
    yield AUTO
    for _ in range(n // 6):
        yield "  %list = load %box, item\n  %x = field %list, Cons.head\n  %list = field %list, Cons.tail"
        yield "  %x = add %x, %i\n  %list = make List.Cons(%x, %list)\n  store %box, item, %list"
    yield END


@shape
def ladder(n: int) -> Lines:
    """Values made one after another, with an early exit after each, to one chain of clean-up blocks."""
    count = n // 5
    yield EXPLICIT
    for k in range(count):
        yield f"  %o{k} = call @open()\n  %t{k} = call @test(%o{k})\n  if %t{k}, ^on{k}, ^undo{k}\n^on{k}:"
    yield from (f"  br ^undo{k}\n^undo{k}:\n  destroy %o{k}" for k in reversed(range(count)))
    yield END


@shape
def tangle(n: int) -> Lines:
    """Irreducible control flow: each block may go on, or jump a few blocks backward or forward."""
    count, rng = n // 3, random.Random(7)
    yield f"{AUTO}\n  %a = load %box, item\n  %b = copy %a\n  br ^b0"
    for k in range(count):
        other = min(count, max(0, k + rng.randint(-50, 50)))
        change = rng.choice(["%a = make List.Cons(%i, %b)", "%b = field %a, Cons.tail", "%b = load %box, item"])
        yield f"^b{k}:\n  {change}\n  %t = call @test(%h)\n  if %t, ^b{k + 1}, ^b{other}"
    yield f"^b{count}:\n  store %box, item, %a\n{END}"


@shape
def variables(n: int) -> Lines:
    """Very many short-lived variables, each assigned on two paths."""
    yield AUTO
    for k in range(n // 6):
        yield f"  %v{k} = load %box, item\n  %t = call @test(%h)\n  if %t, ^then{k}, ^join{k}\n^then{k}:"
        yield f"  %v{k} = make List.Cons(%i, %v{k})\n  br ^join{k}\n^join{k}:\n  store %box, item, %v{k}"
    yield END


@shape
def places(n: int) -> Lines:
    """Very many globals, and a chain of calls in which each function writes one more of them."""
    yield "auto fn @nil() -> List {\n  %nil = make List.Nil\n  ret %nil\n}\nfn @f0(%i: i64) {\n  ret\n}"
    for k in range(1, n // 5 + 1):
        yield f"global @g{k}: List = @nil\n{'export ' * (k == n // 5)}noinline auto fn @f{k}(%i: i64) {{"
        yield f"  %list = load @g{k}\n  call @f{k - 1}(%i)"
        yield f"  %list = make List.Cons(%i, %list)\n  store @g{k}, %list\n{END}"


@shape
def types(n: int) -> Lines:
    """Very many types, each of which holds the one before; the first has a deinit."""
    yield "class T0 deinit @bye { list: List }\nfn @bye(%self: &T0) {\n  print 0\n  ret\n}"
    for k in range(1, n // 4 + 1):
        yield f"class T{k} {{ inner: T{k - 1} }}" if k % 2 else f"data T{k} {{ None, Some(inner: T{k - 1}) }}"
        wrap = f"new T{k}(%inner)" if k % 2 else f"make T{k}.Some(%inner)"
        yield f"export auto fn @f{k}(%inner: &T{k - 1}) -> any {{"
        yield f"  %outer = {wrap}\n  %any = erase %outer\n  print {k}\n  ret %any\n}}"


@shape
def variants(n: int) -> Lines:
    """Types of a thousand variants, each with one match that rebuilds every variant as the next."""
    for t in range(max(1, n // 3000)):
        yield f"data E{t} {{ " + ", ".join(f"V{k}(n: i64, rest: E{t})" for k in range(1000)) + ", End }"
        yield f"export auto fn @f{t}(%e: E{t}) -> E{t} {{"
        yield "  match %e { " + "".join(f"V{k}: ^v{k}, " for k in range(1000)) + "End: ^end }"
        for k in range(1000):
            yield f"^v{k}:\n  %n, %rest = unpack %e, V{k}\n  %e = make E{t}.V{(k + 1) % 1000}(%n, %rest)\n  br ^end"
        yield "^end:\n  ret %e\n}"


@shape
def carousel(n: int) -> Lines:
    """One loop in which each of very many variables takes the value of the next."""
    count = n // 3
    yield AUTO
    yield from (f"  %v{k} = load %box, item" for k in range(count))
    yield "  br ^top\n^top:"
    yield from (f"  %v{k} = copy %v{k + 1}" for k in range(count - 1))
    yield f"  %v{count - 1} = make List.Cons(%i, %v0)\n  %t = call @test(%h)\n  if %t, ^top, ^out\n^out:"
    yield from (f"  store %box, item, %v{k}" for k in range(count))
    yield END


@shape
def abyss(n: int) -> Lines:
    """One nest of loops, as deep as it can be, with one variable that changes at every level."""
    levels = range(n // 4)
    yield f"{AUTO}\n  %list = load %box, item"
    yield from (f"  br ^l{k}\n^l{k}:\n  %list = make List.Cons(%i, %list)" for k in levels)
    yield from (f"  %t = call @test(%h)\n  if %t, ^l{k}, ^e{k}\n^e{k}:" for k in reversed(levels))
    yield f"  store %box, item, %list\n{END}"


@shape
def options(n: int) -> Lines:
    """Results that are built on two paths and matched at once; every failure leaves by one block."""
    yield f"data Maybe {{ None, Some(list: List) }}\n{AUTO}\n  %list = load %box, item"
    for k in range(n // 9):
        yield f"  %t = call @test(%h)\n  if %t, ^a{k}, ^b{k}"
        yield f"^a{k}:\n  %list = make List.Cons(%i, %list)\n  %m = make Maybe.Some(%list)\n  br ^j{k}"
        yield f"^b{k}:\n  %m = make Maybe.None\n  br ^j{k}"
        yield f"^j{k}:\n  match %m {{ None: ^out, Some: ^on{k} }}\n^on{k}:\n  %list = field %m, Some.list"
    yield f"  br ^out\n^out:\n  store %box, item, %list\n{END}"


@shape
def chain(n: int) -> Lines:
    """Getters that are each called once, by the next."""
    yield "auto fn @f0(%list: List) -> List {\n  ret %list\n}"
    for k in range(1, n // 4 + 1):
        yield f"{'export ' * (k == n // 4)}auto fn @f{k}(%list: List) -> List {{\n  %list = call @f{k - 1}(%list)"
        yield f"  print {k}\n  %list = field %list, Cons.tail\n  ret %list\n}}"


@shape
def objects(n: int) -> Lines:
    """Local objects, each with a branch that writes it, which all live to the end."""
    yield f"class Counter {{ n: i64 }}\n{AUTO}"
    for k in range(n // 7):
        yield f"  %o{k} = new Counter({k})\n  %t = call @test(%h)\n  if %t, ^then{k}, ^join{k}"
        yield f"^then{k}:\n  store %o{k}, n, %i\n  br ^join{k}\n^join{k}:"
    yield from (f"  %n = load %o{k}, n\n  print %n" for k in range(n // 7))
    yield END


@shape
def history(n: int) -> Lines:
    """An array that grows, and whose old lengths are all read at the end."""
    yield "export auto fn @f(%a0: [i64], %i: i64) -> [i64] {"
    yield from (f"  %a{k + 1} = push %a{k}, %i" for k in range(n // 3))
    yield from (f"  %n = len %a{k}\n  print %n" for k in range(n // 3))
    yield f"  ret %a{n // 3}\n}}"


@shape
def descent(n: int) -> Lines:
    """One update at the end of a very long path, and the rebuilding of every level above it."""
    depth = n // 4
    yield "data Tree { Node(children: [Tree], n: i64) }\nexport auto fn @f(%t0: Tree, %i: i64) -> Tree {"
    yield from (f"  %c{k} = field %t{k}, Node.children\n  %t{k + 1} = get %c{k}, %i" for k in range(depth))
    yield f"  %t = with %t{depth}, Node.n, %i"
    yield from (f"  %c = set %c{k}, %i, %t\n  %t = with %t{k}, Node.children, %c" for k in reversed(range(depth)))
    yield "  ret %t\n}"


@shape
def cells(n: int) -> Lines:
    """A list that is taken apart to its end before any of it is rebuilt."""
    yield "export auto fn @f(%list: List) -> List {"
    yield from (f"  %x{k}, %list = unpack %list, Cons" for k in range(n // 2))
    yield from (f"  %list = make List.Cons(%x{k}, %list)" for k in range(n // 2))
    yield "  ret %list\n}"


@shape
def record(n: int) -> Lines:
    """A record of a thousand fields, which are updated one at a time."""
    yield "data Wide { Wide(" + ", ".join(f"f{k}: List" for k in range(1000)) + ") }"
    for k in range(n // 4):
        yield f"export auto fn @f{k}(%r: Wide, %i: i64) -> Wide {{\n  %list = field %r, Wide.f{k % 1000}"
        yield f"  %list = make List.Cons(%i, %list)\n  %r = with %r, Wide.f{k % 1000}, %list\n  ret %r\n}}"


@shape
def wrappers(n: int) -> Lines:
    """Closures that each capture and call the one before."""
    yield "auto fn @wrap(%inner: fn(i64) -> i64, %i: i64) -> i64 {"
    yield "  %i = call %inner(%i)\n  %i = add %i, 1\n  ret %i\n}"
    yield "export auto fn @f(%f: fn(i64) -> i64, %i: i64) -> i64 {"
    yield from ["  %f = closure @wrap(%f)\n  %i = call %f(%i)"] * (n // 2)
    yield "  ret %i\n}"


@shape
def resources(n: int) -> Lines:
    """Foreign objects that are all alive at once, and whose releases must keep their order."""
    yield AUTO
    yield from (f"  %o{k} = call @open()" for k in range(n // 4))
    yield from branches(n // 16, "%h")
    yield from (f"  %t = call @test(%o{k})\n  call @give(%o{k})" for k in range(n // 4))
    yield END


@shape
def early_returns(n: int) -> Lines:
    """Arrays that all live to the end, with a jump to one shared return after each is made."""
    yield AUTO
    for k in range(n // 5):
        yield f"  %a{k} = fill %i, {k}\n  %t = eq %i, {k}\n  if %t, ^out, ^on{k}\n^on{k}:"
    yield from (f"  %x = get %a{k}, 0\n  print %x" for k in range(n // 5))
    yield f"  ret\n^out:\n{END}"


@shape
def keeps_traps(n: int) -> Lines:
    """Foreign objects that all live to the end, with a trap that has its own message after each is opened."""
    yield AUTO
    for k in range(n // 5):
        yield f"  %o{k} = call @open()\n  %t = eq %i, {k}\n  if %t, ^bad{k}, ^on{k}"
        yield f'^bad{k}:\n  trap "step {k}"\n^on{k}:'
    yield from (f"  keep %o{k}" for k in reversed(range(n // 5)))
    yield END


@shape
def decoder(n: int) -> Lines:
    """A record's fields are parsed one by one, and each failure returns the callee's error."""
    yield "data Result { Ok(value: List), Err(message: [i8]) }"
    yield "noinline auto fn @parse(%i: i64) -> Result {\n  %t = lt %i, 0\n  if %t, ^bad, ^ok"
    yield '^bad:\n  %m = string "negative"\n  %r = make Result.Err(%m)\n  ret %r'
    yield "^ok:\n  %v = make List.Nil\n  %v = make List.Cons(%i, %v)\n  %r = make Result.Ok(%v)\n  ret %r\n}"
    yield "export auto fn @f(%box: &Box, %i: i64) -> Result {"
    for k in range(n // 8):
        yield f"  %i = sub %i, 1\n  %r = call @parse(%i)\n  match %r {{ Ok: ^ok{k}, Err: ^bad{k} }}"
        yield f"^bad{k}:\n  %m = field %r, Err.message\n  %r = make Result.Err(%m)\n  ret %r"
        yield f"^ok{k}:\n  %v{k} = field %r, Ok.value"
    yield from (f"  store %box, item, %v{k}" for k in range(n // 8))
    yield "  %v = make List.Nil\n  %r = make Result.Ok(%v)\n  ret %r\n}"


@shape
def subclasses(n: int) -> Lines:
    """One class with very many subclasses, each of which gets a weak reference."""
    yield "class Base { list: List }"
    for k in range(n // 4):
        yield f"class C{k} : Base {{ x{k}: Base }}\nexport auto fn @f{k}(%list: List, %b: Base) -> Base {{"
        yield f"  %o = new C{k}(%list, %b)\n  %w = downgrade %o\n  %r = cast Base %o\n  ret %r\n}}"


@shape
def table_inline(n: int) -> Lines:
    """One function of three instructions that holds a very large table, and has very many callers."""
    yield "auto fn @lookup(%i: i64) -> i64 {\n  %a = array i64(" + ", ".join(map(str, range(n // 2))) + ")"
    yield "  %x = get %a, %i\n  ret %x\n}"
    for k in range(n // 3):
        yield f"export auto fn @f{k}(%i: i64) {{\n  %x = call @lookup(%i)\n  print %x\n{END}"


@shape
def table_uses(n: int) -> Lines:
    """One very large constant global, which very many functions load."""
    yield f"const @table: [i64] = @build\nauto fn @build() -> [i64] {{\n  %a = fill {min(n, 90_000)}, 1\n  ret %a\n}}"
    for k in range(n // 3):
        yield f"export auto fn @f{k}(%i: i64) -> i64 {{\n  %a = load @table\n  %x = get %a, %i\n  ret %x\n}}"


@shape
def become_fan(n: int) -> Lines:
    """A long chain of tail calls, which very many functions enter."""
    yield "auto fn @f0(%s: [i8]) -> [i8] {\n  %s = push %s, 1\n  ret %s\n}"
    yield from (f"auto fn @f{k + 1}(%s: [i8]) -> [i8] {{\n  become @f{k}(%s)\n}}" for k in range(n // 3))
    for k in range(n // 3):
        yield f"export auto fn @top{k}(%s: [i8]) -> [i8] {{\n  %r = call @f{n // 3}(%s)\n  ret %r\n}}"


def write_module(name: str, n: int, out: IO[str]) -> None:
    print(PRELUDE, file=out)
    out.writelines(line + "\n" for line in SHAPES[name](n))


if __name__ == "__main__":
    listing = "\n".join(f"  {name:13} {write.__doc__}" for name, write in SHAPES.items())
    parser = argparse.ArgumentParser(description=__doc__, epilog=listing, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("shape", choices=SHAPES, metavar="SHAPE")
    parser.add_argument("n", type=int, metavar="N")
    chosen = parser.parse_args()
    write_module(chosen.shape, chosen.n, sys.stdout)

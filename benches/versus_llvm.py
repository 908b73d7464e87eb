#!/usr/bin/env python3
"""Sets `rcopt opt` beside LLVM's own reference-counting pass, on one module written for each.

Both are whole processes that read text and print it. Times are CPU seconds, the best of several interleaved runs.
"""

import argparse
import re
import sys
import tempfile
from pathlib import Path

from measure import Cost, find_binary, measure
from shapes import SHAPES, write_module

DECLARATIONS = """declare ptr @llvm.objc.retain(ptr)
declare void @llvm.objc.release(ptr)
declare i1 @test(ptr)
declare void @give(ptr)
declare ptr @open()
!0 = !{}
"""

# Each line of the `module` shape as LLVM IR, applied in order.
REWRITES = [
    (r"export fn (@\w+).*", r"define i1 \1(ptr %h) {"),
    (r"= call (@test|@f\d+)\(", r"= call i1 \1(ptr "),
    (r"call @open", "call ptr @open"),
    (r"call @give\(", "call void @give(ptr "),
    (r"copy (%\w+)", r"call ptr @llvm.objc.retain(ptr \1)"),
    (r"destroy (%\w+)", r"call void @llvm.objc.release(ptr \1), !clang.imprecise_release !0"),
    (r"\n\^", "\n"),
    (r" \^", " label %"),
    (r"  if ", "  br i1 "),
    (r"  ret ", "  ret i1 "),
]


def generate_llvm_equivalent(size: int) -> str:
    text = "\n".join(SHAPES["module"](size))
    for pattern, replacement in REWRITES:
        text = re.sub(pattern, replacement, text)
    return f"{DECLARATIONS}{text}\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("others", nargs="*", type=Path, metavar="FILE", help="more .rcir files to time in each round")
    parser.add_argument("--rcopt", type=Path, help="the binary to use (default: a release build)")
    parser.add_argument("--opt", default="opt-22", help="LLVM's opt")
    parser.add_argument("--size", type=int, default=1_000_000, help="instructions in the module")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        ours, theirs = Path(scratch, "module.rcir"), Path(scratch, "module.ll")
        with ours.open("w") as file:
            write_module("module", options.size, file)
        theirs.write_text(generate_llvm_equivalent(options.size))
        opt = [options.opt, "-passes=objc-arc", "-S"]
        optimize = [str(find_binary(options.rcopt)), "opt"]
        entrants = {
            f"`{' '.join(opt)}`": (opt, theirs, b"call ptr @llvm.objc.retain("),
            "`rcopt opt`": (optimize, ours, b"= copy "),
            **{f"`rcopt opt` on `{other.stem}`": (optimize, other, b"= copy ") for other in options.others},
        }
        runs: dict[str, list[Cost]] = {name: [] for name in entrants}
        for _ in range(options.rounds):
            for name, (command, source, _retain) in entrants.items():
                runs[name].append(measure([*command, str(source)], cpu_limit=600))
        print("| command | CPU time | peak memory | retains written | left |\n| --- | --- | --- | --- | --- |")
        for name, (_command, source, retain) in entrants.items():
            best = min(runs[name], key=lambda run: run.seconds)
            if best.failure:
                sys.exit(f"{name}: {best.failure}")
            retains = f"{source.read_bytes().count(retain):,} | {best.output.count(retain):,}"
            print(f"| {name} | {best.seconds:.2f} s | {best.mebibytes:.0f} MiB | {retains} |")


if __name__ == "__main__":
    main()

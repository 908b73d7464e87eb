#!/usr/bin/env python3
"""Prints how rcopt's CPU time and peak memory grow when a module of each shape in shapes.py grows tenfold.

Exits with 1 if either grows more than fifteenfold, or if a run fails.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from measure import Cost, find_binary, measure
from shapes import SHAPES, write_module

MOST_GROWTH = 15


def cost(command: list[str], name: str, size: int, cpu_limit: int, rounds: int) -> Cost:
    with tempfile.NamedTemporaryFile("w", suffix=".rcir") as file:
        write_module(name, size, file.file)
        file.flush()
        runs = [measure([*command, file.name], cpu_limit) for _ in range(rounds)]
        return min(runs, key=lambda run: (not run.failure, run.seconds))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", metavar="SHAPE", help=f"some of {', '.join(SHAPES)} (default: all)")
    parser.add_argument("--rcopt", type=Path, help="the binary to use (default: a release build)")
    parser.add_argument("--command", choices=["check", "opt", "emit"], default="emit")
    parser.add_argument("--size", type=int, default=1_000_000, help="instructions in the larger module")
    parser.add_argument("--cpu-limit", type=int, default=60, help="seconds after which a run is stopped")
    parser.add_argument("--rounds", type=int, default=2, help="runs of each module, of which the quickest counts")
    options = parser.parse_args()
    if unknown := set(options.shapes) - set(SHAPES):
        parser.error(f"there is no shape {', '.join(sorted(unknown))}")
    command = [str(find_binary(options.rcopt)), options.command, *(["-o", os.devnull] if options.command != "check" else [])]
    sizes, all_linear = (options.size // 10, options.size), True
    print(f"| shape | {sizes[0]:,} | {sizes[1]:,} | time | memory |\n| --- | --- | --- | --- | --- |")
    for name in options.shapes or SHAPES:
        small = cost(command, name, sizes[0], options.cpu_limit, options.rounds)
        large = small if small.failure else cost(command, name, sizes[1], options.cpu_limit, options.rounds)
        growth = (large.seconds / small.seconds, large.mebibytes / small.mebibytes)
        cells = [run.failure or f"{run.seconds:.2f} s, {run.mebibytes:.0f} MiB" for run in (small, large)]
        cells += ["" if large.failure else f"{times:.1f}x" for times in growth]
        print(f"| {name} |", " | ".join(cells), "|", flush=True)
        all_linear &= not large.failure and max(growth) <= MOST_GROWTH
    return 0 if all_linear else 1


if __name__ == "__main__":
    sys.exit(main())

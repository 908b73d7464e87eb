#!/usr/bin/env python3
"""Times the programs of examples/lean/benchmarks, built by rcopt-lean and by Lean, and prints a Markdown table.

Lean's build is that of build-baseline, and runs on mimalloc. Run times are CPU seconds, the best of several interleaved
runs, whose outputs must agree. Build times are elapsed seconds, from an empty cache, and include Lean's elaboration.
"""

import re
import shutil
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import measure

PROGRAMS = measure.PROJECT / "examples/lean/benchmarks"


def time_build(command: list[str], directory: Path) -> float:
    """Runs `command` in `directory`, and returns the elapsed seconds."""
    start = time.monotonic()
    measure.run_build(command, directory)
    return time.monotonic() - start


def race_program(compiler: Path, name: str, round_count: int, scratch: Path) -> float:
    """Builds program `name` in the empty directory `scratch`, prints its row, and returns its speed-up over Lean."""
    source = PROGRAMS / f"{name}.lean"
    args = " ".join(re.findall(r"^-- args:(.*)", source.read_text(), re.M)).split()
    ours, baseline = str(scratch / f"{name}-rcopt"), str(scratch / f"{name}-Lean")
    with_empty_cache = ["env", f"RCOPT_CACHE_DIR={scratch / 'cache'}"]
    build_seconds = [
        time_build([*with_empty_cache, str(compiler), "build", str(source), "-o", ours], scratch),
        time_build([str(measure.LEAN_BASELINE), str(source), baseline], scratch),
    ]
    commands = {"rcopt": [ours, *args], "Lean": measure.preload_mimalloc([baseline, *args])}
    costs = measure.measure_interleaved(name, commands, round_count)
    speedup = costs["Lean"].seconds / costs["rcopt"].seconds
    run_cells = [measure.format_cost(costs[label]) for label in commands]
    measure.print_row([name, *run_cells, f"{speedup:.2f}", *(f"{seconds:.1f} s" for seconds in build_seconds)])
    return speedup


def main() -> None:
    options = measure.parse_race_options(__doc__, sorted(path.stem for path in PROGRAMS.glob("*.lean")), "rcopt-lean")
    if not shutil.which("lean"):
        sys.exit("`lean` is not on PATH")
    measure.print_header(["program", "rcopt-lean", "Lean", "speed-up", "rcopt-lean build", "Lean build"])
    speedups = []
    for name in options.names:
        with tempfile.TemporaryDirectory() as scratch:
            speedups.append(race_program(options.binary, name, options.rounds, Path(scratch)))
    measure.print_row(["**geometric mean (worst)**", "", "", measure.format_ratios(speedups), "", ""])


if __name__ == "__main__":
    main()

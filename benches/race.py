#!/usr/bin/env python3
"""Times the programs of corpus/programs beside their versions in benches/peers, and prints a Markdown table.

A peer takes part if its compiler is on PATH. Times are CPU seconds, the best of several interleaved runs. rcopt's is
that of the slower of a program's two styles. `fastest` is the time of the fastest peer but C, divided by rcopt's.
docs/performance.md says how to install the peers.
"""

import re
import shutil
import sys
import tempfile
from pathlib import Path

import measure
from measure import LEAN_BASELINE, PROJECT, Cost

PROGRAMS = PROJECT / "corpus/programs"
STYLES = ("naive", "auto")
# The pass `fuse` removes the data structures of these, so the means leave them out.
FUSED = ("binarytrees", "pipeline")
CLANG = next(filter(shutil.which, (f"clang-{version}" for version in range(40, 14, -1))), "clang")
# Each peer's file extension and compiler.
PEERS = {
    "C": ("c", CLANG),
    "Koka": ("kk", "koka"),
    "Lean": ("lean", "lean"),
    "Nim": ("nim", "nim"),
    "OCaml": ("ml", "ocamlopt"),
    "Swift": ("swift", "swiftc"),
}
NIM_FLAGS = (
    "--mm:arc -d:release -d:lto --threads:off --panics:on --exceptions:quirky --checks:off --boundChecks:on "
    "--passC:-fwrapv --cc:gcc --hints:off"
).split()
SWIFT_FLAGS = "-O -wmo -enforce-exclusivity=unchecked -Xfrontend -assume-single-threaded".split()


def get_build_commands(peer: str, source: str, output: str) -> list[list[str]]:
    return {
        "C": [[CLANG, "-O3", "-w", "-fwrapv", "-fno-strict-aliasing", source, "-o", output]],
        "Koka": [["koka", "-O2", "-v0", f"--cc={CLANG}", "-c", source, "-o", output], ["chmod", "+x", output]],
        "Lean": [[str(LEAN_BASELINE), source, output]],
        "Nim": [["nim", "c", *NIM_FLAGS, f"--nimcache:{output}.cache", f"-o:{output}", source]],
        "OCaml": [["ocamlopt", "-O3", "-unbox-closures", "-unboxed-types", "-w", "-a", source, "-o", output]],
        "Swift": [["swiftc", *SWIFT_FLAGS, source, "-o", output]],
    }[peer]


def build_versions(compiler: Path, name: str, peers: list[str], scratch: Path) -> dict[str, list[str]]:
    """Builds program `name` in `scratch`, in each style and by each of `peers`. Returns the command that runs each."""
    header = (PROGRAMS / f"{name}.auto.rcir").read_text()
    args = " ".join(re.findall(r"^// benchmark args:(.*)", header, re.M)).split()
    commands: dict[str, list[str]] = {}
    for style in STYLES:
        if (source := PROGRAMS / f"{name}.{style}.rcir").exists():
            output = str(scratch / f"{name}-{style}")
            measure.run_build([str(compiler), "build", "--no-cache", str(source), "-o", output], scratch)
            commands[style] = [output, *args]
    for peer in peers:
        if (source := scratch / f"{name}.{PEERS[peer][0]}").exists():
            output = str(scratch / f"{name}-{peer}")
            for command in get_build_commands(peer, source.name, output):
                measure.run_build(command, scratch)
            commands[peer] = measure.preload_mimalloc([output, *args]) if peer in ("Lean", "Swift") else [output, *args]
    return commands


def compute_speedups(costs: dict[str, Cost]) -> dict[str, float]:
    """Returns each peer's time in `costs` divided by rcopt's, and as `fastest` the least of those but C's."""
    speedups = {peer: costs[peer].seconds / costs["rcopt"].seconds for peer in PEERS if peer in costs}
    if compiler_speedups := [speedup for peer, speedup in speedups.items() if peer != "C"]:
        speedups["fastest"] = min(compiler_speedups)
    return speedups


def main() -> None:
    known_names = sorted(path.name.split(".")[0] for path in PROGRAMS.glob("*.auto.rcir"))
    options = measure.parse_race_options(__doc__, known_names, "rcopt")
    peers = [peer for peer, (_, compiler) in PEERS.items() if shutil.which(compiler)]
    if missing := [peer for peer in PEERS if peer not in peers]:
        print(f"note: no compiler on PATH for {', '.join(missing)}", file=sys.stderr)
    columns = ["rcopt", *peers]
    speedup_rows = []
    measure.print_header(["program", *columns, "fastest"])
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copytree(PROJECT / "benches/peers", scratch, dirs_exist_ok=True)
        for name in sorted(options.names, key=lambda name: name in FUSED):
            commands = build_versions(options.binary, name, peers, Path(scratch))
            costs = measure.measure_interleaved(name, commands, options.rounds)
            costs["rcopt"] = max((costs[style] for style in STYLES if style in costs), key=lambda cost: cost.seconds)
            speedups = compute_speedups(costs)
            if name not in FUSED:
                speedup_rows.append(speedups)
            cells = [measure.format_cost(costs[column]) if column in costs else "" for column in columns]
            fastest = f"{speedups['fastest']:.2f}" if "fastest" in speedups else ""
            measure.print_row([f"{name} (fused)" if name in FUSED else name, *cells, fastest])
    means = [measure.format_ratios([row[peer] for row in speedup_rows if peer in row]) for peer in [*peers, "fastest"]]
    measure.print_row(["**speed-up (worst)**", "", *means])


if __name__ == "__main__":
    main()

"""What the benchmark commands share: finding rcopt, measuring processes, and printing Markdown tables."""

import argparse
import ctypes.util
import os
import random
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Iterable, Optional

PROJECT = Path(__file__).resolve().parent.parent
LEAN_BASELINE = PROJECT / "benches/lean/build-baseline"


@dataclass
class Cost:
    seconds: float  # CPU, user and system
    mebibytes: float  # peak resident memory
    output: bytes
    failure: Optional[str]


def find_binary(given: Optional[Path], package: str = "rcopt") -> Path:
    """Returns the absolute path of `given`, or if that is None, of a fresh release build of `package`."""
    if given:
        return given.resolve()
    subprocess.run(["cargo", "build", "--release", "--quiet", "--package", package], cwd=PROJECT, check=True)
    return PROJECT / os.environ.get("CARGO_TARGET_DIR", "target") / "release" / package


def measure(command: list[str], cpu_limit: int, big_stack: bool = False) -> Cost:
    """Runs a command under GNU time, since a direct child would inherit this process's peak memory."""
    timer = shutil.which("time") or sys.exit("GNU time is needed (Debian: `time`)")

    def set_limits() -> None:
        resource.setrlimit(resource.RLIMIT_CPU, (cpu_limit, cpu_limit))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if big_stack:
            most = resource.getrlimit(resource.RLIMIT_STACK)[1]
            resource.setrlimit(resource.RLIMIT_STACK, (most, most))

    with tempfile.NamedTemporaryFile("r") as report:
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        timed = [timer, "-f", "%M", "-o", report.name, *command]
        done = subprocess.run(timed, capture_output=True, preexec_fn=set_limits)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        *status, kibibytes = report.read().splitlines()
    seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    complaint = " ".join(status + done.stderr.decode(errors="replace").splitlines()[:1])
    return Cost(seconds, int(kibibytes) / 1024, done.stdout, complaint if done.returncode else None)


def run_build(command: list[str], directory: Path) -> None:
    """Runs `command` in `directory`, and exits with its output if it fails."""
    if (done := subprocess.run(command, cwd=directory, capture_output=True, text=True)).returncode:
        sys.exit(f"`{' '.join(command)}` failed:\n{done.stdout}{done.stderr}")


def preload_mimalloc(command: list[str]) -> list[str]:
    """Returns a command that runs `command` with mimalloc as its `malloc`, or warns if that is not installed."""
    if library := ctypes.util.find_library("mimalloc"):
        return ["env", f"LD_PRELOAD={library}", *command]
    print(f"warning: mimalloc is not installed, so {Path(command[0]).name} is slower than it should be", file=sys.stderr)
    return command


def measure_interleaved(name: str, commands: dict[str, list[str]], round_count: int) -> dict[str, Cost]:
    """Returns the fastest of `round_count` runs of each of `commands`. Exits if one fails, or their outputs differ."""
    best: dict[str, Cost] = {}
    for round_index in range(round_count):
        # The order varies, since a process's page faults cost more after another has unmapped much memory.
        for label in random.Random(round_index).sample(list(commands), len(commands)):
            cost = measure(commands[label], cpu_limit=60, big_stack=True)
            if cost.failure:
                sys.exit(f"{name}, {label}: {cost.failure}")
            for other_label, other in best.items():
                if cost.output != other.output:
                    sys.exit(f"{name}: the outputs of {label} and {other_label} differ")
            if label not in best or cost.seconds < best[label].seconds:
                best[label] = cost
    return best


def format_cost(cost: Cost) -> str:
    return f"{cost.seconds:.3f} s, {cost.mebibytes:.0f} MiB"


def format_ratios(ratios: list[float]) -> str:
    """Returns the geometric mean of `ratios` and, in parentheses, their minimum."""
    return f"{statistics.geometric_mean(ratios):.2f} ({min(ratios):.2f})" if ratios else ""


def print_row(cells: Iterable[str]) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def print_header(columns: list[str]) -> None:
    print_row(columns)
    print_row("---" for _ in columns)


def parse_round_count(text: str) -> int:
    if (round_count := int(text)) < 1:
        raise argparse.ArgumentTypeError(f"expected at least 1 round, got {round_count}")
    return round_count


def parse_race_options(description: str, known_names: list[str], package: str) -> argparse.Namespace:
    """Parses the command line into `names`, a selection of `known_names`; `binary`, that of `package`; and `rounds`."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"some of {', '.join(known_names)} (default: all)")
    parser.add_argument(f"--{package}", dest="binary", type=Path, help="the binary to use (default: a release build)")
    parser.add_argument("--rounds", type=parse_round_count, default=5, help="runs of each program (default: 5)")
    options = parser.parse_args()
    if unknown := set(options.names) - set(known_names):
        parser.error(f"there is no program {', '.join(sorted(unknown))}")
    if options.binary and not options.binary.is_file():
        parser.error(f"--{package}: {options.binary} is not a file")
    options.names = options.names or known_names
    options.binary = find_binary(options.binary, package)
    return options

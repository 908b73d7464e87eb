#!/usr/bin/env python3
"""Draws the table of race.py as SVG. The table may stand anywhere in the Markdown that is read from standard input.

    benches/race.py | benches/chart.py > docs/race.svg

Each program is a row, and each peer a mark at its CPU time divided by rcopt's.
"""

import math
import sys
from html import escape
from typing import Iterable, Iterator

WIDTH, LEFT, RIGHT, TOP, ROW = 760, 150, 30, 76, 24
# Colours that differ to the colour-blind too, each with a shape of its own, in the order drawn.
MARKS = {
    "Swift": ("#d55e00", "M0-6 6 5H-6z"),
    "Nim": ("#e69f00", "M0 6 6-5H-6z"),
    "Lean": ("#009e73", "M-5-5H5V5H-5z"),
    "Koka": ("#cc79a7", "M0-6.5 6.5 0 0 6.5-6.5 0z"),
    "OCaml": ("#0072b2", "M-6 0a6 6 0 1 0 12 0a6 6 0 1 0-12 0"),
    "C": ("#555555", "M-2-7H2V7H-2z"),
}

Times = dict[str, dict[str, float]]


def read_table(lines: Iterable[str]) -> Times:
    """Returns, for each program in the table in `lines`, each peer's time as a multiple of rcopt's."""
    times: Times = {}
    columns: list[str] = []
    for line in lines:
        name, *cells = [cell.strip() for cell in line.strip().strip("|").split("|")]
        if name == "program" and "fastest" in cells:
            columns = cells
        elif not line.startswith("|"):
            columns = []
        seconds = {column: float(cell.split()[0]) for column, cell in zip(columns, cells) if " s," in cell}
        if seconds.get("rcopt"):
            times[name] = {peer: seconds[peer] / seconds["rcopt"] for peer in MARKS if seconds.get(peer)}
    return times


def mark(entrant: str, x: float, y: float) -> str:
    colour, path = MARKS[entrant]
    return f'<path transform="translate({x:.1f} {y})" d="{path}" fill="{colour}" stroke="white"/>'


def text(words: str, x: float, y: float, anchor: str) -> str:
    return f'<text x="{x:.1f}" y="{y}" dy="0.35em" text-anchor="{anchor}">{escape(words)}</text>'


def draw(times: Times) -> Iterator[str]:
    powers = [0.0] + [math.log2(ratio) for row in times.values() for ratio in row.values()]
    low, high = math.floor(min(powers) - 0.05), math.ceil(max(powers) + 0.05)
    bottom = TOP + ROW * len(times)

    def x_of(ratio: float) -> float:
        return LEFT + (math.log2(ratio) - low) / (high - low) * (WIDTH - LEFT - RIGHT)

    yield f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 30}">'
    yield "<style>text { font: 13px sans-serif }</style>"
    yield '<rect width="100%" height="100%" fill="white"/>'
    yield text("CPU time as a multiple of rcopt’s (rcopt is faster than a mark to the right of its line)", LEFT, 20, "start")
    entrants = [entrant for entrant in reversed(MARKS) if any(entrant in row for row in times.values())]
    for k, entrant in enumerate(entrants):
        yield mark(entrant, LEFT + 6 + 90 * k, 46) + text(entrant, LEFT + 18 + 90 * k, 46, "start")
    for power in range(low, high + 1):
        x = x_of(2.0**power)
        yield f'<path d="M{x:.1f} {TOP - ROW // 2}V{bottom}" stroke="{"#ddd" if power else "black"}"/>'
        yield text(f"{2.0**power:g}×" if power else "rcopt", x, bottom + 14, "middle")
    for k, (name, row) in enumerate(times.items()):
        y = TOP + ROW * k
        yield f'<path d="M{LEFT} {y}H{WIDTH - RIGHT}" stroke="#eee"/>' + text(name, LEFT - 12, y, "end")
        yield from (mark(entrant, x_of(ratio), y) for entrant, ratio in row.items())
    yield "</svg>"


if __name__ == "__main__":
    if len(sys.argv) > 1 or not (table := read_table(sys.stdin)):
        sys.exit(__doc__)
    print(*draw(table), sep="\n")

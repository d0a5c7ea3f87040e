#!/usr/bin/env python3
"""Draws the runtime's rows as a bar chart: greenroom-bench --json | bench/chart.py > docs/performance.svg"""

import json
import sys
from html import escape

LABEL_WIDTH = 170
BASELINE_WIDTH = 360
LONGEST_RATIO = 1.5
ROW_HEIGHT = 20
TOP = 50
DRAWN = (
    *("execute", "execute_fresh", "execute_asked", "execute_wait", "launch_direct"),
    *("graph_100", "graph_100_plain", "while_loop", "sliced_loop"),
    *("upload", "download", "download_fresh", "pinned", "gpt2_token"),
)


def x_of(ratio: float) -> int:
    return round(LABEL_WIDTH + BASELINE_WIDTH * min(ratio, LONGEST_RATIO))


def bar(y: int, name: str, ratio: float, must_reach: float) -> str:
    colour = "#2f8f5b" if ratio <= must_reach else "#c8442f"
    return (
        f'<text x="{LABEL_WIDTH - 8}" y="{y + 12}" text-anchor="end">{escape(name)}</text>'
        f'<rect x="{LABEL_WIDTH}" y="{y + 1}" width="{x_of(ratio) - LABEL_WIDTH}" height="14" fill="{colour}"/>'
        f'<path d="M{x_of(must_reach)} {y}v16" stroke="#222" stroke-width="2"/>'
        f'<text x="{x_of(LONGEST_RATIO) + 8}" y="{y + 12}">{ratio:.2f}</text>'
    )


def main() -> None:
    rows = [row for row in json.load(sys.stdin) if row["ratio"] is not None and row["name"] in DRAWN]
    if not rows:
        sys.exit("chart.py: the input has no GPU row with a baseline")
    width, height = x_of(LONGEST_RATIO) + 50, TOP + ROW_HEIGHT * len(rows) + 10
    print(f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-family="sans-serif" font-size="12">')
    print('<rect width="100%" height="100%" fill="#fff"/>')
    print('<text x="10" y="18">Our time over the baseline\'s. Shorter is faster; a tick marks what the row must reach.</text>')
    print(f'<path d="M{x_of(1)} {TOP - 6}V{height - 6}" stroke="#999" stroke-dasharray="3"/>')
    print(f'<text x="{x_of(1)}" y="{TOP - 10}" text-anchor="middle" fill="#666">baseline</text>')
    for index, row in enumerate(rows):
        print(bar(TOP + ROW_HEIGHT * index, row["name"], row["ratio"], float(row["must_reach"])))
    print("</svg>")


if __name__ == "__main__":
    main()

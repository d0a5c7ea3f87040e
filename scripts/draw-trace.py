#!/usr/bin/env python3
"""Draws part of a trace: scripts/draw-trace.py TRACE.json FROM_US TO_US > docs/trace.svg"""

import json
import sys
from html import escape

LEFT, WIDTH, TOP, ROW = 80, 780, 34, 40
COLOURS = ["#3b7dbf", "#2f8f5b", "#c7862b", "#8459b3"]


def main(path: str, start: float, end: float) -> None:
    with open(path) as file:
        events = json.load(file)["traceEvents"]
    names = {(it["pid"], it.get("tid")): escape(it["args"]["name"]) for it in events if it["ph"] == "M" and "name" in it["args"]}
    slices = [it for it in events if it["ph"] == "X" and it["ts"] < end and it["ts"] + it["dur"] > start]
    tracks = sorted({(it["pid"], it["tid"]) for it in slices})
    if not tracks:
        sys.exit("draw-trace.py: nothing runs in that time")

    def x_of(time: float) -> float:
        return round(LEFT + WIDTH * (min(max(time, start), end) - start) / (end - start), 1)

    def y_of(event: dict[str, int]) -> int:
        return TOP + ROW * tracks.index((event["pid"], event["tid"]))

    bottom = TOP + ROW * len(tracks)
    print(f'<svg xmlns="http://www.w3.org/2000/svg" width="{LEFT + WIDTH + 30}" height="{bottom + 16}" font-family="sans-serif" font-size="12">')
    print(f'<rect width="100%" height="100%" fill="#fff"/><text x="10" y="18">{names[tracks[0][0], None]}</text>')
    for row, track in enumerate(tracks):
        print(f'<text x="{LEFT - 8}" y="{TOP + ROW * row + 16}" text-anchor="end">{names[track]}</text>')
    for tick in range(5):
        time = (end - start) * tick / 4
        print(f'<text x="{x_of(start + time)}" y="{bottom + 6}" text-anchor="middle" fill="#666">{time:g} µs</text>')
    for it in slices:
        x, y, name = x_of(it["ts"]), y_of(it), escape(it["name"])
        width, colour = max(round(x_of(it["ts"] + it["dur"]) - x, 1), 1), COLOURS[(y - TOP) // ROW % len(COLOURS)]
        print(f'<rect x="{x}" y="{y}" width="{width}" height="24" fill="{colour}" stroke="#fff" stroke-width="0.5"/>')
        if width > 7 * len(name) + 8:
            print(f'<text x="{x + 5}" y="{y + 16}" fill="#fff">{name}</text>')
    sources = {it["id"]: it for it in events if it["ph"] == "s" and start <= it["ts"] <= end}
    for target in (it for it in events if it["ph"] == "f" and it["id"] in sources and it["ts"] <= end):
        points = " ".join(f"{x_of(it['ts'])},{y_of(it) + 12}" for it in (sources[target["id"]], target))
        print(f'<polyline points="{points}" stroke="#222" stroke-width="0.7"/>')
    print("</svg>")


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(sys.argv[1], float(sys.argv[2]), float(sys.argv[3]))

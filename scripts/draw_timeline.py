"""Draws one layer from each run in a `weft bench overlap --trace` file, as SVG on standard output.

Usage: python3 scripts/draw_timeline.py TRACE > docs/timeline.svg
"""

import json
import sys
from html import escape
from pathlib import Path
from typing import Any

Event = dict[str, Any]

STAGES = {5: "attention", 6: "MLP"}  # The third layer, by when the pipeline is full.
COLOURS = {"body": "#9ecae1", "tail": "#4292c6", "seam": "#fdae6b"}
WIDTH, MARGIN, LANE = 900, 90, 26


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y}" {style}>{escape(words)}</text>'


def box(event: Event, x: float, y: int, width: float) -> list[str]:
    kind, stage, cut = event["name"], event["args"]["stage"], event["args"]["cut"]
    shape = f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{LANE - 4}" '
    shape += f'fill="{COLOURS[kind]}" stroke="white"/>'
    if kind == "tail":
        return [shape]
    label = f"{STAGES[stage] if kind == 'body' else kind} {chr(ord('A') + cut)}"
    return [shape, text(x + width / 2, y + 15, label, 'text-anchor="middle"')]


def draw(events: list[Event]) -> str:
    names = {(e["pid"], e["tid"]): e["args"]["name"] for e in events if e["ph"] == "M"}
    runs: dict[int, list[Event]] = {}
    for event in events:
        skipped = names[event["pid"], 0].endswith("collectives skipped)")
        if event["ph"] == "X" and event["args"]["stage"] in STAGES and not skipped:
            runs.setdefault(event["pid"], []).append(event)
    longest = max(e["ts"] + e["dur"] - run[0]["ts"] for run in runs.values() for e in run)
    scale = (WIDTH - MARGIN - 10) / longest

    shapes: list[str] = []
    y = 0
    for process, run in runs.items():
        shapes.append(text(5, y + 20, names[process, 0], 'font-weight="bold"'))
        y += 30
        for thread in sorted({event["tid"] for event in run}):
            shapes.append(text(5, y + 15, names[process, thread]))
            for event in (each for each in run if each["tid"] == thread):
                x = MARGIN + (event["ts"] - run[0]["ts"]) * scale
                shapes += box(event, x, y, event["dur"] * scale)
            y += LANE
    shapes.append(
        text(MARGIN, y + 18, f"The full width is {longest:,.0f} µs. Dark blue is a tail.")
    )
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {y + 28}" '
            'font-family="sans-serif" font-size="12">',
            '<rect width="100%" height="100%" fill="white"/>',
            *shapes,
            "</svg>",
        ]
    )


if __name__ == "__main__":
    print(draw(json.loads(Path(sys.argv[1]).read_text())["traceEvents"]))

"""The results as SVG: bars for the headline table, and the curve of step times."""

import math
from html import escape

from .programs import Json
from .tables import Row, by_count, figures, headline

WEFT, PEER, GRID = "#4292c6", "#fdae6b", "#dddddd"
WIDTH, LANE, LABELS, BARS = 900, 18, 150, 240
PLOT_LEFT, PLOT_TOP, PLOT_WIDTH, PLOT_HEIGHT = 520, 40, 350, 220
BOLD, RIGHT, MIDDLE = 'font-weight="bold"', 'text-anchor="end"', 'text-anchor="middle"'


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}>{escape(words)}</text>'


def bars(row: Row, top: int) -> list[str]:
    """One for each lane from `top` down, the first being the title."""
    rates = [(f"Weft {form}", rate, WEFT) for form, rate in row.weft.items()]
    rates += [(peer, rate, PEER) for peer, rate in row.peers.items()]
    scale = BARS / max(rate for _, rate, _ in rates)
    lanes = [text(5, top + 13, f"{row.task}, in tokens/s", BOLD)]
    for name, rate, colour in rates:
        y = top + len(lanes) * LANE
        lanes.append(
            text(LABELS - 5, y + 12, name, RIGHT)
            + f'<rect x="{LABELS}" y="{y}" width="{rate * scale:.1f}" height="{LANE - 3}" '
            + f'fill="{colour}"/>'
            + text(LABELS + rate * scale + 5, y + 12, f"{rate:,.0f}")
        )
    return lanes


def curve(times: list[tuple[int, float]]) -> list[str]:
    doublings = max(math.ceil(math.log2(times[-1][0])), 1)
    longest = max(ms for _, ms in times)
    unit = min(
        step
        for step in (base * 10.0**power for power in range(-3, 6) for base in (1, 2, 5))
        if longest / step <= 6
    )
    lines = math.ceil(longest / unit)

    def x(count: int) -> float:
        return PLOT_LEFT + PLOT_WIDTH * math.log2(count) / doublings

    def y(ms: float) -> float:
        return PLOT_TOP + PLOT_HEIGHT * (1 - ms / (lines * unit))

    shapes = [text(PLOT_LEFT - 25, 23, "A decode step in ms, by sequences", BOLD)]
    for ms in (line * unit for line in range(lines + 1)):
        shapes.append(f'<path d="M{PLOT_LEFT} {y(ms):.1f}h{PLOT_WIDTH}" stroke="{GRID}"/>')
        shapes.append(text(PLOT_LEFT - 8, y(ms) + 4, f"{ms:g}", RIGHT))
    shapes += [text(x(2**n), y(0) + 16, f"{2**n:,}", MIDDLE) for n in range(doublings + 1)]
    points = [(f"{x(count):.1f}", f"{y(ms):.1f}") for count, ms in times]
    path = " ".join(map(",".join, points))
    shapes.append(f'<polyline points="{path}" fill="none" stroke="{WEFT}"/>')
    return shapes + [f'<circle cx="{cx}" cy="{cy}" r="2.5" fill="{WEFT}"/>' for cx, cy in points]


def draw_chart(results: Json) -> str:
    shapes: list[str] = []
    bottom = 10
    for row in headline(results):
        lanes = bars(row, bottom)
        shapes += lanes
        bottom += len(lanes) * LANE + 10
    if steps := figures(results, "steps"):
        shapes += curve(by_count(steps))
        bottom = max(bottom, PLOT_TOP + PLOT_HEIGHT + 26)
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom}" '
            'font-family="sans-serif" font-size="12">',
            '<rect width="100%" height="100%" fill="white"/>',
            *shapes,
            "</svg>\n",
        ]
    )

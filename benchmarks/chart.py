"""Draws every speed-up on one logarithmic axis, as SVG."""

import math
from xml.sax.saxutils import escape

LABELS, PLOT, LINE, TOP = 430, 450, 22, 34
TICKS = (0.1, 0.25, 0.5, 1, 2, 4, 10, 30, 100)


def across(speedup):
    low, high = math.log(TICKS[0] / 1.5), math.log(TICKS[-1] * 1.5)
    share = (math.log(speedup) - low) / (high - low)
    return round(LABELS + PLOT * min(max(share, 0), 1), 1)


def chart(tables):
    """Return a line for each table, worst first, with a dot for each of its jobs."""
    bottom = TOP + LINE * len(tables)
    parts = ['<rect width="100%" height="100%" fill="white"/>']
    for tick in TICKS:
        x, colour = across(tick), "#333" if tick == 1 else "#ddd"
        parts.append(f'<path d="M{x} {TOP - 8}V{bottom}" stroke="{colour}"/>')
        parts.append(f'<text x="{x}" y="{TOP - 14}" text-anchor="middle">{tick:g}x</text>')
    for index, table in enumerate(sorted(tables, key=lambda table: table.mean)):
        y, title = TOP + LINE * index + 8, escape(table.title.replace("`", ""))
        parts.append(f'<text x="{LABELS - 8}" y="{y + 4}" text-anchor="end">{title}</text>')
        for row in table.rows:
            colour = "#1f6fb2" if row.speedup >= 1 else "#d9651a"
            parts.append(
                f'<circle cx="{across(row.speedup)}" cy="{y}" r="4" fill="{colour}" opacity=".6"/>'
            )
    size = f'viewBox="0 0 {LABELS + PLOT + 10} {bottom + 8}" font-size="12"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif">'
    return "\n".join([opening, *parts, "</svg>\n"])

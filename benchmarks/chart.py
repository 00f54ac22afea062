"""Draws the gains in saved results as an SVG: `chart.py results.json > docs/performance.svg`."""

import json
import math
import sys
from html import escape
from pathlib import Path

LEFT, DECADE, TOP, ROW = 290, 120, 62, 28
INK, FAINT, HOLDS, SHORT = "#1f2933", "#d9dee3", "#1f6f8b", "#c2691d"


def across(gain):
    return round(LEFT + DECADE * math.log10(gain), 1)


def text(x, y, words, anchor="start", size=13):
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" font-size="{size}">{escape(words)}</text>'


def draw(lines):
    decades = math.ceil(math.log10(max(line["gain"] for line in lines)))
    width, bottom = LEFT + DECADE * decades + 60, TOP + ROW * len(lines)
    yield f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {bottom + 34}" width="{width}"'
    yield f' font-family="sans-serif" fill="{INK}"><rect width="100%" height="100%" fill="white"/>'
    yield text(16, 26, "deepagents' cost divided by Benthic's", size=16)
    yield text(16, 46, "Log scale. A black tick marks the goal; an orange bar falls short of it.", size=12)
    for power in range(decades + 1):
        yield f'<path d="M{across(10**power)} {TOP}V{bottom}" stroke="{FAINT}"/>'
        yield text(across(10**power), bottom + 18, f"{10**power:,}x", "middle", 12)
    for place, line in enumerate(lines):
        y, gain = TOP + ROW * place + ROW // 2, line["gain"]
        end, goal = across(gain), across(line["goal"])
        yield text(LEFT - 16, y + 4, line["work"], "end")
        yield f'<path d="M{LEFT} {y}H{end}" stroke="{HOLDS if line["holds"] else SHORT}" stroke-width="14"/>'
        yield f'<path d="M{goal} {y - 11}v22" stroke="{INK}" stroke-width="2"/>'
        yield text(max(end, goal) + 8, y + 4, f"{gain:,.{1 if gain < 10 else 0}f}x")
    yield "</svg>"


if __name__ == "__main__":
    results = json.loads(Path(sys.argv[1]).read_text())
    # The row against plain ripgrep has another rival.
    print(
        "\n".join(draw([line for line in results if line["gain"] and line["goal"] and line["row"] != "grep"]))
    )

"""Draws docs/images/versus.svg from the first table of docs/performance.md: `python bench/chart.py`"""

import math
import re
from html import escape
from pathlib import Path

DOCS = Path(__file__).resolve().parents[1] / "docs"
LEFT, WIDTH, ROW = 190, 470, 26
TICKS = 1, 3, 10, 30, 100


def x_of(ratio):
    return round(LEFT + WIDTH * math.log(ratio) / math.log(TICKS[-1]))


def main():
    table = (DOCS / "performance.md").read_text().partition("\n## ")[0]
    rows = re.findall(r"^\| (\w+)[^|]*\| ([^|]+) \|.*\| ([\d.]+)x \|$", table, re.MULTILINE)
    bottom = 40 + ROW * len(rows)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="720" height="{bottom + 30}" font-family="sans-serif"'
        ' font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{LEFT}" y="22" font-weight="bold">Times better than the best Nomad (log scale)</text>',
    ]
    for tick in TICKS:
        parts.append(f'<path d="M{x_of(tick)} 34V{bottom}" stroke="#ddd"/>')
        parts.append(f'<text x="{x_of(tick)}" y="{bottom + 18}" text-anchor="middle">{tick}x</text>')
    for number, (name, figure, ratio) in enumerate(rows):
        y, end = 40 + ROW * number, x_of(float(ratio))
        parts.append(f'<text x="{LEFT - 8}" y="{y + 14}" text-anchor="end">{name}, {escape(figure)}</text>')
        parts.append(f'<rect x="{LEFT}" y="{y}" width="{end - LEFT}" height="18" fill="#2f6f9f"/>')
        parts.append(f'<text x="{end + 6}" y="{y + 14}">{ratio}x</text>')
    (DOCS / "images/versus.svg").write_text("\n".join([*parts, "</svg>\n"]))


if __name__ == "__main__":
    main()

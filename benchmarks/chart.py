"""Draw the saved results that are held against a peer: `python -m benchmarks.chart [FOLDER] > docs/speed.svg`."""

import json
import math
import re
import sys
from html import escape
from pathlib import Path

from benchmarks.bench import CACHE

SUITES = ("serve", "gateway", "host", "check", "install")
LEFT, ROW, DOUBLING = 570, 24, 36  # Pixels: the labels' width, a bar's pitch, and a factor of two.


def chart(folder: Path) -> str:
    rows = [
        (suite, row)
        for suite in SUITES
        for row in json.loads((folder / f"{suite}.json").read_text("utf-8"))["rows"]
        if re.fullmatch(r"[\d.]+x", row["target"] or "")
    ]
    parts = ['<text x="12" y="22">Times better than the best peer, on a log scale. The tick is the target.</text>']
    for number, (suite, row) in enumerate(rows):
        y = 40 + number * ROW
        bar, tick = (round(max(math.log2(float(row[key][:-1])), 0) * DOUBLING) for key in ("result", "target"))
        label = escape(f"{suite}: {row['title'].replace('`', '').split(', against')[0]:.78}")
        result = row["result"] + ("" if row["met"] else ", missed")
        parts += [
            f'<text x="{LEFT - 8}" y="{y + 13}" text-anchor="end">{label}</text>',
            f'<rect x="{LEFT}" y="{y}" width="{bar}" height="17" fill="{"#4f55d9" if row["met"] else "#c2410c"}"/>',
            f'<rect x="{LEFT + tick}" y="{y - 2}" width="2" height="21"/>',
            f'<text x="{LEFT + max(bar, tick) + 8}" y="{y + 13}">{result}</text>',
        ]
    size = f'width="920" height="{50 + len(rows) * ROW}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([opening, f'<rect {size} fill="white"/>', *parts, "</svg>"])


if __name__ == "__main__":
    print(chart(Path(sys.argv[1]) if sys.argv[1:] else CACHE / "results"))

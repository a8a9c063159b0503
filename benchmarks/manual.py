"""Put saved results into the manual: `python -m benchmarks.manual [FOLDER]`.

It rewrites what stands between `<!-- SUITE -->` and `<!-- end -->` in `docs/performance.md`, and draws the chart.
"""

import json
import math
import re
import sys
from html import escape
from pathlib import Path
from typing import Any

from benchmarks.bench import CACHE, Row
from benchmarks.prose import LANGUAGES

DOCS = Path(__file__).parents[1] / "docs"
CHARTED = ("install", "serve", "gateway", "postgresql", "host", "check")
LEFT, ROW, DOUBLING = 590, 24, 36  # Pixels: the labels' width, a bar's pitch, and a factor of two.
_SECTION = re.compile(r"<!-- (\w+) -->\n.*?<!-- end -->", re.DOTALL)
_LANGUAGE = re.compile("|".join(f", {re.escape(language.title)}" for language in LANGUAGES))
_RATIO = re.compile(r"[\d.]+x")


def results(folder: Path, suite: str) -> dict[str, Any]:
    report = json.loads((folder / f"{suite}.json").read_text("utf-8"))
    if report["quick"]:
        sys.exit(f"The results of {suite} in {folder} are from a quick run. Run it in full.")
    return report | {"rows": [Row(**row) for row in report["rows"]]}


def section(folder: Path, suite: str) -> str:
    report = results(folder, suite)
    columns, rows = report["columns"], [row for row in report["rows"] if row.samples]
    apart = [f"- {row.title}: {row.result}." for row in report["rows"] if not row.samples]
    cells = [row.cells(columns) for row in rows]
    heads, rule = ["Measure", *columns], "---|" + "--:|" * len(columns)
    if not columns and any(others for _, _, others in cells):
        heads, rule = ["Measure", "Skillward", "Others", "Against the best"], "---|--:|---|--:|"
        cells = [[*each, row.result if each[2] else ""] for each, row in zip(cells, rows, strict=True)]
    elif not columns:
        heads, rule, cells = ["Measure", "Skillward"], "---|--:|", [each[:2] for each in cells]
    table = [f"| {' | '.join(heads)} |", f"|{rule}", *(f"| {' | '.join(each)} |" for each in cells)]
    method = " ".join([f"`make bench SUITES={suite}` on {report['machine']}.", *report["remarks"]])
    return "\n".join([f"<!-- {suite} -->", method, "", *table, *([""] if apart else []), *apart, "", "<!-- end -->"])


def chart(folder: Path) -> str:
    """One bar for each measure that has a peer. Of one that is taken in several languages, the worst."""
    ratios: dict[str, float] = {}
    for suite in CHARTED:
        for row in results(folder, suite)["rows"]:
            if _RATIO.fullmatch(row.result) and _RATIO.fullmatch(row.target):
                label = f"{suite}: {_LANGUAGE.sub('', row.title).replace('`', '').split(', against')[0]:.76}"
                ratios[label] = min(ratios.get(label, math.inf), float(row.result[:-1]))
    parts = ['<text x="12" y="22">Times better than the best peer, on a log scale, in the slowest language</text>']
    for number, (label, ratio) in enumerate(ratios.items()):
        y, bar = 40 + number * ROW, round(max(math.log2(ratio), 0) * DOUBLING)
        parts += [
            f'<text x="{LEFT - 8}" y="{y + 13}" text-anchor="end">{escape(label)}</text>',
            f'<rect x="{LEFT}" y="{y}" width="{bar}" height="17" fill="#4f55d9"/>',
            f'<text x="{LEFT + bar + 8}" y="{y + 13}">{ratio:g}x</text>',
        ]
    size = f'width="960" height="{50 + len(ratios) * ROW}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([opening, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])


if __name__ == "__main__":
    saved, page = Path(sys.argv[1]) if sys.argv[1:] else CACHE / "results", DOCS / "performance.md"
    page.write_text(_SECTION.sub(lambda found: section(saved, found[1]), page.read_text("utf-8")), "utf-8")
    (DOCS / "speed.svg").write_text(chart(saved), "utf-8")

"""A group as SVG: a panel of bars for each case, each on a scale of its own from zero."""

import html
import re
from collections.abc import Sequence

from model import is_cost
from summary import Series, leaders, name_of
from tables import number

COLOURS = {"ours": "#2a7f3f", "peer": "#3b6fb6", "floor": "#9a9a9a"}
LINE, MARGIN, BARS, FIGURES, LETTER = 20, 12, 400, 130, 7


def text(x: float, y: float, words: str, attributes: str = "") -> str:
    legal = re.sub(r"[\x00-\x1f\ud800-\udfff\ufffe\uffff]", " ", words)
    return f'<text x="{x:.0f}" y="{y:.0f}"{attributes}>{html.escape(legal)}</text>'


def bar(row: Series, left: float, y: float, scale: float) -> list[str]:
    least, most = (left + scale * value for value in (min(row.values), max(row.values)))
    return [
        text(left - 8, y, name_of(row.entry), ' text-anchor="end"'),
        f'<rect x="{left}" y="{y - 12}" width="{scale * row.value:.1f}" height="15" '
        f'fill="{COLOURS[row.entry.role]}"/>',
        f'<path d="M{least:.1f} {y - 4.5}H{most:.1f}" stroke="black"/>',
        text(most + 6, y, f"{number(row.value)} {row.entry.unit}"),
    ]


def plot(title: str, all_rows: Sequence[Series]) -> str:
    rows = leaders(all_rows)
    left = 2 * MARGIN + LETTER * max(len(name_of(row.entry)) for row in rows)
    y = MARGIN + LINE
    parts = [text(MARGIN, y, title, ' font-size="15" font-weight="bold"')]
    y += LINE
    parts.append(text(MARGIN, y, "Bars are medians, and lines span the runs."))
    for case in dict.fromkeys(row.entry.case for row in rows):
        panel = [row for row in rows if row.entry.case == case]
        better = "shorter" if is_cost(panel[0].entry.unit) else "longer"
        y += LINE + MARGIN
        parts.append(text(MARGIN, y, f"{case} ({better} is better)", ' font-weight="bold"'))
        scale = BARS / (max(max(row.values) for row in panel) or 1)
        for row in panel:
            y += LINE
            parts += bar(row, left, y, scale)
    width = max(left + BARS + FIGURES, 2 * MARGIN + 9 * len(title))
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{y + LINE}" '
            'font-family="sans-serif" font-size="12">',
            '<rect width="100%" height="100%" fill="white"/>',
            *parts,
            "</svg>\n",
        ]
    )

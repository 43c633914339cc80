"""Bar charts as SVG, readable on a light page and on a dark one."""

from html import escape
from statistics import median

_LABELS, _BARS, _ROW = 240, 360, 28


def draw_bars(title, runs_by_name):
    """A bar for each median, and a line from the least run to the most."""
    scale = _BARS / max(max(runs) for runs in runs_by_name.values())
    parts = [f'<text x="{_LABELS}" y="18" font-weight="bold">{escape(title)}</text>']
    for row, (name, runs) in enumerate(runs_by_name.items(), 1):
        y, middle = row * _ROW + 14, median(runs)
        least, most = (_LABELS + each(runs) * scale for each in (min, max))
        colour = "#2f81f7" if name.startswith("shardq") else "#a8b1bb"
        parts += [
            f'<text x="{_LABELS - 8}" y="{y + 4}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="{_LABELS}" y="{y - 9}" width="{max(middle * scale, 1):.0f}" height="18" '
            f'fill="{colour}"/>',
            f'<path d="M{least:.0f} {y}H{most:.0f}" stroke="#57606a"/>',
            f'<text x="{most + 6:.0f}" y="{y + 4}">{middle:,.{0 if middle >= 100 else 1}f}</text>',
        ]
    size = f"0 0 {_LABELS + _BARS + 70} {(len(runs_by_name) + 1) * _ROW + 6}"
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="{size}" width="670" fill="#768390" '
        f'font-family="sans-serif" font-size="13">\n' + "\n".join(parts) + "\n</svg>\n"
    )

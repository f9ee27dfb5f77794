"""Draws the median latencies as bars, one panel for each size of cloud."""

from benches.measure import Figures

BARS = {
    "python": ("Nova", "#8c959f"),
    "ask": ("novasched, ask", "#80b3f0"),
    "mirror": ("novasched, mirror", "#0969da"),
    "floor": ("The floor", "#1a7f37"),
}
WIDTH, LEFT, LONGEST, LINE = 760, 150, 520, 24


def draw(figures: dict[int, dict[str, Figures]]) -> str:
    """An SVG document. All bars share one linear scale."""
    slowest = max(each["plain_median_ms"] for size in figures.values() for each in size.values())
    parts, y = [], 0
    for hosts, results in figures.items():
        y += LINE + 8
        title = f"One instance on {hosts:,} hosts: median latency"
        parts.append(f'<text x="12" y="{y}" font-weight="bold">{title}</text>')
        for name, (label, colour) in BARS.items():
            y += LINE
            median = results[name]["plain_median_ms"]
            width = round(LONGEST * median / slowest, 1)
            parts += [
                f'<text x="12" y="{y}">{label}</text>',
                f'<rect x="{LEFT}" y="{y - 13}" width="{width}" height="16" fill="{colour}"/>',
                f'<text x="{LEFT + width + 6:.1f}" y="{y}">{median:,.0f} ms</text>',
            ]
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y + LINE}"'
            ' font-family="sans-serif" font-size="14">',
            '<rect width="100%" height="100%" fill="white"/>',
            *parts,
            "</svg>\n",
        ]
    )

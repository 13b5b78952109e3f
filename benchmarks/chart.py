"""Draws docs/speed.svg from the first table of docs/performance.md."""

from html import escape
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"
FONT = 'font-family="sans-serif" font-size="13"'
LEFT, LONGEST, ROW = 440, 360, 26


def main() -> None:
    table = next(block for block in (DOCS / "performance.md").read_text().split("\n\n") if block.startswith("|"))
    rows = [[cell.strip() for cell in line.strip("|").split("|")] for line in table.splitlines()[2:]]
    height, marks = ROW * len(rows) + 40, []
    scale = LONGEST / max(float(row[2].removesuffix("×")) for row in rows)
    for at, (task, peer, ratio, *_) in enumerate(rows):
        top, width = 10 + ROW * at, scale * float(ratio.removesuffix("×"))
        marks += [
            f'<text x="{LEFT - 8}" y="{top + 14}" text-anchor="end">{escape(task)}, against {escape(peer)}</text>',
            f'<rect x="{LEFT}" y="{top}" width="{width:.0f}" height="19" fill="#2e8b5f"/>',
            f'<text x="{LEFT + width + 6:.0f}" y="{top + 14}">{ratio}</text>',
        ]
    marks += [
        f'<path d="M{LEFT + scale:.0f} 4V{height - 24}" stroke="#222" stroke-dasharray="3"/>',
        f'<text x="{LEFT + scale:.0f}" y="{height - 8}" text-anchor="middle">the peer</text>',
    ]
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 860 {height}" {FONT}>'
    (DOCS / "speed.svg").write_text(
        "\n".join([opening, '<rect width="100%" height="100%" fill="#fff"/>', *marks, "</svg>\n"])
    )


if __name__ == "__main__":
    main()

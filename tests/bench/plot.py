"""Draws the table that `./dev bench models` prints, as SVG: plot.py <table.md >models.svg"""

import sys
from xml.etree.ElementTree import Element, SubElement, indent, tostring

SIDES = {"opd, exported": "#c8431b", "ONNX Runtime": "#5b8db8", "Inductor": "#b4bcc4"}
WIDTH, LEFT, RIGHT, TOP = 720, 120, 50, 62
BAR, GAP = 11, 9
UNITS = {"µs": 1e-6, "ms": 1e-3}


def speedups(markdown: str) -> dict[str, dict[str, float]]:
    """Over eager, by row and side. A side that can't run a row is left out of it."""
    start = markdown.index("| Model and batch")
    lines = markdown[start:].split("\n\n")[0].splitlines()
    headings, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    found = {}
    for name, *cells in rows:
        times = {
            side: float(cell[:-2]) * UNITS[cell[-2:]]
            for side, cell in zip(headings[1:], cells, strict=True)
            if cell[-2:] in UNITS
        }
        found[name] = {side: times["Eager"] / times[side] for side in SIDES if side in times}
    return found


def draw(markdown: str) -> str:
    rows = speedups(markdown)
    step = len(SIDES) * BAR + GAP
    height = TOP + len(rows) * step + 22
    scale = (WIDTH - LEFT - RIGHT) / max(max(row.values()) for row in rows.values())
    svg = Element("svg", xmlns="http://www.w3.org/2000/svg", viewBox=f"0 0 {WIDTH} {height}")
    svg.attrib |= {"width": str(WIDTH), "font-family": "sans-serif", "font-size": "12"}

    def box(x: float, y: float, width: float, tall: float, fill: str) -> None:
        place = {"x": x, "y": y, "width": width, "height": tall}
        SubElement(svg, "rect", {name: f"{size:.1f}" for name, size in place.items()}, fill=fill)

    def label(x: float, y: float, text: str, size: int = 12, anchor: str = "start") -> None:
        style = {"font-size": str(size), "text-anchor": anchor}
        SubElement(svg, "text", style, x=f"{x:.1f}", y=f"{y:.1f}", fill="#222").text = text

    box(0, 0, WIDTH, height, "#fff")
    label(LEFT, 22, "Speed-up over PyTorch eager, at two threads", 15)
    for i, (side, colour) in enumerate(SIDES.items()):
        box(LEFT + 130 * i, 36, BAR, BAR, colour)
        label(LEFT + 130 * i + BAR + 5, 46, side)
    for i, (name, row) in enumerate(rows.items()):
        label(LEFT - 8, TOP + i * step + 2 * BAR - 1, name, anchor="end")
        for j, (side, colour) in enumerate(SIDES.items()):
            y, gain = TOP + i * step + j * BAR, row.get(side, 0)
            box(LEFT, y, gain * scale, BAR - 1, colour)
            label(LEFT + gain * scale + 4, y + BAR - 2, f"{gain:.1f}" if gain else "can't run", 10)
    box(LEFT + scale, TOP - 4, 0.7, len(rows) * step + 2, "#222")
    label(LEFT + scale, height - 10, "eager", 10, "middle")
    indent(svg)
    return tostring(svg, encoding="unicode") + "\n"


if __name__ == "__main__":
    sys.stdout.write(draw(sys.stdin.read()))

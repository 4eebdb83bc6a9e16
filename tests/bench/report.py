"""Markdown tables, printed as they are measured, and the verdict on each target."""

import re


def duration(seconds: float) -> str:
    value, unit = (seconds * 1e6, "µs") if seconds < 1e-3 else (seconds * 1e3, "ms")
    return f"{value:.{2 if value < 10 else 1 if value < 100 else 0}f} {unit}"


def megabytes(size: float) -> str:
    return f"{size / 1e6:.1f} MB"


class Report:
    def __init__(self, patterns: list[str] | None) -> None:
        self._patterns = patterns or [""]
        self._widths: list[int] = []
        self._targets: list[tuple[str, str, bool]] = []
        self.rows = 0

    def wants(self, row: str) -> bool:
        return any(re.search(pattern, row) for pattern in self._patterns)

    def table(self, title: str, *headings: str, first_width: int = 32) -> None:
        """Starts a table, whose first column is text and the others figures."""
        self._widths = [first_width, *(max(len(heading), 9) for heading in headings[1:])]
        print(f"\n### {title}\n")
        self._print(headings)
        self._print(("-" * first_width, *("-" * (width - 1) + ":" for width in self._widths[1:])))

    def row(self, *cells: str) -> None:
        self.rows += 1
        self._print(cells)

    def target(self, wanted: str, measured: str, *, met: bool) -> None:
        self._targets.append((wanted, measured, met))

    def print_targets(self) -> bool:
        """Returns whether all are met."""
        width = max((len(wanted) for wanted, _, _ in self._targets), default=0)
        self.table("Targets", "Target", "Measured", "Verdict", first_width=width)
        for wanted, measured, met in self._targets:
            self.row(wanted, measured, "met" if met else "MISSED")
        return all(met for _, _, met in self._targets)

    def _print(self, cells: tuple[str, ...]) -> None:
        figures = map(str.rjust, cells[1:], self._widths[1:])
        print(f"| {' | '.join([cells[0].ljust(self._widths[0]), *figures])} |", flush=True)

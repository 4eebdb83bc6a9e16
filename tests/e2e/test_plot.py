from bench import plot
from support import ROOT

TABLE = """| Model and batch | Eager | Inductor | ONNX Runtime | opd, exported | On eager |
| --- | --: | --: | --: | --: | --: |
| small 1 | 2.00 ms | 1.00 ms | can't | 500 µs | 4.00x |
"""


def test_times_in_either_unit_become_speedups():
    assert plot.speedups(TABLE) == {"small 1": {"opd, exported": 4, "Inductor": 2}}


def test_the_readmes_plot_shows_the_current_figures():
    drawn = plot.draw((ROOT / "docs/performance.md").read_text())
    redraw = "python3 tests/bench/plot.py <docs/performance.md >docs/models.svg"
    assert (ROOT / "docs/models.svg").read_text() == drawn, redraw

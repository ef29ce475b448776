"""The numbers behind the page's grid, cell tables and plot."""

import math
from dataclasses import dataclass

from opdiff.core.verdict import Verdict
from opdiff.findings.comparison import Comparison, NodeError
from opdiff.findings.finding import Cells
from opdiff.findings.report import GraphTally, Report, Tally
from opdiff.reports.comparison_text import added_words
from opdiff.reports.text import verdict_counts

_ROW = 16


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def grid_dtypes(tally: Tally) -> list[str]:
    names = {dtype for row in tally.grid.values() for dtype in row}
    common = ("float32", "float64", "float16", "bfloat16")
    return [*(name for name in common if name in names), *sorted(names - set(common))]


@dataclass(frozen=True)
class GridCell:
    state: str
    label: str
    title: str


def grid_cell(tally: Tally, version: int, dtype: str) -> GridCell | None:
    """None where this version does not take the type."""
    cell = tally.grid[version].get(dtype)
    if cell is None:
        return None
    judged = sum(count for verdict, count in cell.items() if verdict.is_judged)
    differing = judged - cell.get(Verdict.AGREE, 0)
    if any(verdict.fails(strict=False) for verdict in cell):
        return GridCell("failed", f"✗ {_short(differing)}/{_short(judged)}", verdict_counts(cell))
    if differing:
        return GridCell("inexact", f"≈ {_short(differing)}/{_short(judged)}", verdict_counts(cell))
    if judged:
        return GridCell("agreed", _short(judged), verdict_counts(cell))
    if Verdict.UNSUPPORTED in cell or (version, dtype) in tally.no_kernel:
        return GridCell("unsupported", "n/a", verdict_counts(cell) if cell else "no kernel")
    return GridCell("untried", "?", verdict_counts(cell) if cell else "never tried")


def _short(count: int) -> str:
    if count < 1000:
        return str(count)
    return f"{count / 1000:.0f}k" if count < 1_000_000 else f"{count / 1e6:.1f}M"


def rewrite_groups(graphs: GraphTally) -> dict[str, list[tuple[str, int]]]:
    """Each rewrite with the number of graphs that it was seen in, commonest first."""
    titles = {"makes": "Nodes that it made", "removes": "Nodes that it removed"}
    groups: dict[str, list[tuple[str, int]]] = {title: [] for title in titles.values()}
    for rewrite, seen in sorted(graphs.rewrites.items(), key=lambda item: (-item[1], item[0])):
        verb, _, op = rewrite.partition(" ")
        groups.setdefault(titles.get(verb, "Other rewrites"), []).append(
            (op if verb in titles else rewrite, seen)
        )
    return {title: rows for title, rows in groups.items() if rows}


def cell_rows(cells: Cells) -> list[tuple[str, range]]:
    """The index of each row's first element, and the row's places in the lists of `cells`."""
    width = cells.shape[-1] if cells.shape and not cells.heat and cells.shape[-1] <= _ROW else 8
    count = len(cells.differs)
    return [
        (_index(cells.start + first, cells.shape), range(first, min(first + width, count)))
        for first in range(0, count, width)
    ]


def _index(flat: int, shape: list[int]) -> str:
    places = (flat // math.prod(shape[axis + 1 :]) % shape[axis] for axis in range(len(shape)))
    return f"[{','.join(map(str, places))}]"


@dataclass(frozen=True)
class Plot:
    points: str  # of a step line, in a box 100 wide and 100 high
    dots: list[tuple[float, float, str]]
    total: int
    advice: str


def plot(report: Report) -> Plot:
    """Findings over time. Known ones are left out, since they are replayed and not found."""
    times = sorted(
        (min(variant.found_after for variant in finding.variants), finding.id)
        for finding in report.findings
        if finding.status != "known"
    )
    length, total = max(report.seconds, 1e-9), len(times)
    dots = [
        (
            round(min(100 * at / length, 100), 2),
            round(100 - 100 * n / total, 2),
            f"{name}, {duration(at)}",
        )
        for n, (at, name) in enumerate(times, start=1)
    ]
    corners, level = [(0.0, 100.0)], 100.0
    for x, y, _ in dots:
        corners += [(x, level), (x, y)]
        level = y
    late = sum(at > length / 2 for at, _ in times)
    if late:
        advice = f"{late} of {total} came in the second half, so a longer run may well find more."
    elif times:
        advice = f"None came after {duration(times[-1][0])}, so the run was long enough for these."
    else:
        advice = f"Nothing new turned up in {duration(length)}."
    return Plot(" ".join(f"{x},{y}" for x, y in [*corners, (100, level)]), dots, total, advice)


@dataclass(frozen=True)
class DepthPlot:
    points: str  # in a box 100 wide and 100 high
    dots: list[tuple[float, float, str]]  # the nodes that add most
    ends: tuple[str, str]  # of the logarithmic scale
    depth: int


def depth_plot(comparison: Comparison) -> DepthPlot | None:
    """None if no value differs."""
    if not (errors := [each.error for each in comparison.by_depth if each.error]):
        return None
    top = math.floor(math.log10(max(errors))) + 1
    bottom, depth = max(math.floor(math.log10(min(errors))), top - 9), comparison.by_depth[-1].depth

    def place(found: NodeError) -> tuple[float, float]:
        level = math.log10(max(found.error, 10.0**bottom))
        return round(100 * found.depth / depth, 2), round(100 * (top - level) / (top - bottom), 2)

    points = " ".join("{},{}".format(*place(each)) for each in comparison.by_depth)
    dots = [(*place(each), added_words(each)) for each in comparison.add_most]
    return DepthPlot(points, dots, (f"{10.0**bottom:g}", f"{10.0**top:g}"), depth)

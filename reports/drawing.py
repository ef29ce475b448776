"""Where the boxes and arrows of a graph go on the page."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from opdiff.findings.finding import Box

_LETTER, _PADDING, _HEIGHT, _GAP, _ROW = 7.9, 16, 24, 14, 48  # in pixels, for 13 px monospace
_LONGEST_LABEL = 36


@dataclass
class Placed:
    box: Box
    label: str
    is_changed: bool  # the other drawing has fewer of its kind
    x: float = 0  # of its centre
    y: float = 0  # of its top

    @property
    def width(self) -> float:
        return round(len(self.label) * _LETTER + _PADDING)


@dataclass(frozen=True)
class Drawing:
    boxes: list[Placed]
    arrows: list[str]  # SVG paths
    width: float
    height: float
    box_height = _HEIGHT


def draw(boxes: Sequence[Box], other: Sequence[Box]) -> Drawing:
    """In rows from top to bottom. An arrow that skips a row passes through a gap in it."""
    rows = _rows(boxes)
    placed = [Placed(box, _shortened(box.label), _is_changed(box, boxes, other)) for box in boxes]
    layers: list[list[tuple[Placed, list[Placed]]]] = [[] for _ in range(max(rows) + 1)]
    routes = []
    for place, box in enumerate(boxes):
        above = []
        for source in box.reads:
            route = [placed[source]]
            for row in range(rows[source] + 1, rows[place]):
                layers[row].append((gap := Placed(box, "", False), route[-1:]))
                route.append(gap)
            above.append(route[-1])
            routes.append([*route, placed[place]])
        layers[rows[place]].append((placed[place], above))
    width = max(sum(item.width + _GAP for item, _ in layer) for layer in layers)
    for row, layer in enumerate(layers):
        layer.sort(key=lambda entry: fmean(item.x for item in entry[1]) if entry[1] else width)
        left = (width - sum(item.width + _GAP for item, _ in layer)) / 2
        for item, _ in layer:
            item.x, item.y = left + (item.width + _GAP) / 2, row * _ROW + 1
            left += item.width + _GAP
    return Drawing(placed, list(map(_arrow, routes)), width, (len(layers) - 1) * _ROW + _HEIGHT + 2)


def _rows(boxes: Sequence[Box]) -> list[int]:
    """Each box is below all that it reads, and one that reads nothing is just above its reader."""
    rows: list[int] = []
    for box in boxes:
        rows.append(max((rows[source] + 1 for source in box.reads), default=0))
    for place, box in enumerate(boxes):
        readers = [rows[later] for later, reader in enumerate(boxes) if place in reader.reads]
        if readers and not box.reads:
            rows[place] = min(readers) - 1
    return rows


def _shortened(label: str) -> str:
    return label if len(label) <= _LONGEST_LABEL else label[: _LONGEST_LABEL - 1] + "…"


def _is_changed(box: Box, own: Sequence[Box], other: Sequence[Box]) -> bool:
    here, there = (sum(b.label == box.label for b in boxes) for boxes in (own, other))
    return bool(other) and box.kind == "node" and here > there


def _arrow(route: list[Placed]) -> str:
    x, y = route[0].x, route[0].y + _HEIGHT
    path = f"M{x:g} {y:g}"
    for item in route[1:]:
        middle = (y + item.y) / 2
        path += f"C{x:g} {middle:g} {item.x:g} {middle:g} {item.x:g} {item.y:g}"
        x, y = item.x, item.y + _HEIGHT
        path += "" if item is route[-1] else f"V{y:g}"
    return path + "m-3.5 -5l3.5 5l3.5 -5"

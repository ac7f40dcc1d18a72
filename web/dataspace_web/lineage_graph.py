"""Laying a lineage out in columns, with what is imported to the left of what imports it."""

from statistics import mean

import networkx
from msgspec import Struct

from dataspace.catalog.protocol import LineageEdge

MAX_BOXES = 60
BOX_HEIGHT = 36

_CHARACTER, _PADDING, _COLUMN_GAP, _ROW_GAP, _MARGIN = 8.5, 28, 64, 16, 6
_MAX_LABEL = 40


class Box(Struct, frozen=True):
    version: str
    label: str
    x: float
    y: float
    width: float


class Drawing(Struct, frozen=True):
    width: float
    height: float
    boxes: list[Box]
    curves: list[str]
    """As SVG paths."""
    left_out: int


def draw(centre: str, links: list[LineageEdge]) -> Drawing:
    """Of a large lineage, the versions nearest to the centre."""
    whole: networkx.DiGraph[str] = networkx.DiGraph()
    whole.add_node(centre)
    whole.add_edges_from((link.imported, link.importer) for link in links)
    distances = networkx.single_source_shortest_path_length(
        whole.to_undirected(as_view=True), centre
    )
    graph = whole.subgraph(sorted(distances, key=lambda node: (distances[node], node))[:MAX_BOXES])
    columns = [sorted(column) for column in networkx.topological_generations(graph)]
    height = max(map(len, columns)) * (BOX_HEIGHT + _ROW_GAP) - _ROW_GAP + 2 * _MARGIN
    boxes: dict[str, Box] = {}
    x = float(_MARGIN)
    for column in columns:
        # Each goes near to what it imports, so that fewer curves cross.
        column.sort(key=lambda node: mean([boxes[other].y for other in graph.pred[node]] or [0]))
        width = max(len(_label(node)) for node in column) * _CHARACTER + _PADDING
        top = (height - len(column) * (BOX_HEIGHT + _ROW_GAP) + _ROW_GAP) / 2
        for row, node in enumerate(column):
            boxes[node] = Box(node, _label(node), x, top + row * (BOX_HEIGHT + _ROW_GAP), width)
        x += width + _COLUMN_GAP
    placed = list(boxes.values())
    curves = [_curve(boxes[start], boxes[end], placed) for start, end in graph.edges]
    return Drawing(
        x - _COLUMN_GAP + _MARGIN, height + _ROW_GAP, placed, curves, len(whole) - len(graph)
    )


def _label(version: str) -> str:
    return version if len(version) <= _MAX_LABEL else f"…{version[1 - _MAX_LABEL :]}"


def _curve(start: Box, end: Box, boxes: list[Box]) -> str:
    """One that skips columns passes under their boxes, and not behind them."""
    x1, y1, x2, y2 = (
        start.x + start.width,
        start.y + BOX_HEIGHT / 2,
        end.x - 2,
        end.y + BOX_HEIGHT / 2,
    )
    if not (between := [box.y for box in boxes if start.x < box.x < end.x]):
        return f"M{x1},{y1} C{(x1 + x2) / 2},{y1} {(x1 + x2) / 2},{y2} {x2},{y2}"
    low, turn = max(between) + BOX_HEIGHT + _ROW_GAP, _COLUMN_GAP / 2
    down = f"M{x1},{y1} C{x1 + turn},{y1} {x1 + turn},{low} {x1 + 2 * turn},{low}"
    return f"{down} H{x2 - 2 * turn} C{x2 - turn},{low} {x2 - turn},{y2} {x2},{y2}"

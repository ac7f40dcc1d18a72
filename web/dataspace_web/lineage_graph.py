"""Lays a lineage out in columns, with each version to the left of those that import it."""

from statistics import mean

import networkx
from msgspec import Struct

from dataspace.catalog.protocol import LineageEdge

MAX_BOXES = 60
BOX_HEIGHT = 36

# All lengths are in pixels.
_CHARACTER_WIDTH = 8.5
_PADDING = 28
_COLUMN_GAP = 64
_ROW_GAP = 16
_MARGIN = 6
_MAX_LABEL_LENGTH = 40


class Box(Struct, frozen=True):
    version: str
    label: str
    x: float
    y: float
    width: float


class Layout(Struct, frozen=True):
    width: float
    height: float
    boxes: list[Box]
    curves: list[str]
    """The edges, as SVG paths."""
    omitted: int
    """How many versions have no box."""


def lay_out(centre: str, edges: list[LineageEdge]) -> Layout:
    """Return the layout of a version's lineage. A large one keeps only the nearest versions."""
    whole: networkx.DiGraph[str] = networkx.DiGraph()
    whole.add_node(centre)
    whole.add_edges_from((edge.imported, edge.importer) for edge in edges)
    distances = networkx.single_source_shortest_path_length(
        whole.to_undirected(as_view=True), centre
    )
    graph = whole.subgraph(sorted(distances, key=lambda node: (distances[node], node))[:MAX_BOXES])
    columns = [sorted(column) for column in networkx.topological_generations(graph)]
    height = max(map(len, columns)) * (BOX_HEIGHT + _ROW_GAP) - _ROW_GAP + 2 * _MARGIN
    boxes: dict[str, Box] = {}
    x = float(_MARGIN)
    for column in columns:
        # Each box goes near to what it imports, so that fewer curves cross.
        column.sort(key=lambda node: mean([boxes[other].y for other in graph.pred[node]] or [0]))
        width = max(len(_label(node)) for node in column) * _CHARACTER_WIDTH + _PADDING
        top = (height - len(column) * (BOX_HEIGHT + _ROW_GAP) + _ROW_GAP) / 2
        for row, node in enumerate(column):
            boxes[node] = Box(node, _label(node), x, top + row * (BOX_HEIGHT + _ROW_GAP), width)
        x += width + _COLUMN_GAP
    placed = list(boxes.values())
    curves = [_curve(boxes[start], boxes[end], placed) for start, end in graph.edges]
    return Layout(
        width=x - _COLUMN_GAP + _MARGIN,
        height=height + _ROW_GAP,
        boxes=placed,
        curves=curves,
        omitted=len(whole) - len(graph),
    )


def _label(version: str) -> str:
    return version if len(version) <= _MAX_LABEL_LENGTH else f"…{version[1 - _MAX_LABEL_LENGTH :]}"


def _curve(start: Box, end: Box, boxes: list[Box]) -> str:
    """Return an edge's SVG path. One that skips columns passes below their boxes, not behind."""
    x1, y1 = start.x + start.width, start.y + BOX_HEIGHT / 2
    x2, y2 = end.x - 2, end.y + BOX_HEIGHT / 2
    if not (between := [box.y for box in boxes if start.x < box.x < end.x]):
        return f"M{x1},{y1} C{(x1 + x2) / 2},{y1} {(x1 + x2) / 2},{y2} {x2},{y2}"
    low = max(between) + BOX_HEIGHT + _ROW_GAP
    turn = _COLUMN_GAP / 2
    down = f"M{x1},{y1} C{x1 + turn},{y1} {x1 + turn},{low} {x1 + 2 * turn},{low}"
    return f"{down} H{x2 - 2 * turn} C{x2 - turn},{low} {x2 - turn},{y2} {x2},{y2}"

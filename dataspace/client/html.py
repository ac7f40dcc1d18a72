"""HTML for notebooks. Whatever comes from data or from a module is escaped."""

from collections.abc import Iterable, Sequence
from html import escape

from dataspace_evaluator.core.diagnostics import printable

SHOWN_ROWS, SHOWN_COLUMNS = 10, 30


def html_table(caption: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def line(tag: str, cells: Sequence[object]) -> str:
        texts = ("" if cell is None else html_text(str(cell)[:300]) for cell in cells)
        return "".join(f'<{tag} style="text-align: left">{text}</{tag}>' for text in texts)

    body = "".join(f"<tr>{line('td', row)}</tr>" for row in rows)
    table = f"<table><thead><tr>{line('th', header)}</tr></thead><tbody>{body}</tbody></table>"
    # These classes keep a notebook from taking `$` in a cell for mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore"><p>{html_text(caption)}</p>{table}</div>'


def html_text(text: str) -> str:
    return escape(printable(text)).replace("\n", "<br>")

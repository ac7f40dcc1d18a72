"""Renders users' docs and sources as HTML, in which they can run nothing and load nothing."""

from typing import ClassVar

from markdown_it import MarkdownIt
from markupsafe import Markup, escape
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexer import RegexLexer, words
from pygments.lexers import get_lexer_by_name
from pygments.token import Comment, Keyword, Name, Number, String, Text

from dataspace_bundler.modules.registry import frozen_language
from dataspace_evaluator.core.diagnostics import printable
from dataspace_evaluator.language.syntax.lexer import KEYWORDS

MAX_HIGHLIGHTED_LENGTH = 256 << 10
MAX_MARKDOWN_LENGTH = 32 << 10
"""Text that is longer than its limit is shown as it is."""

_MARKDOWN = (
    MarkdownIt("commonmark", {"html": False})
    .enable("table")
    .disable(["image", "heading", "lheading"])
)
_INLINE = MarkdownIt("zero").enable(["backticks"])
_FORMATTER = HtmlFormatter(nowrap=True)
_TYPES = "int float string bool file dir".split()


class _Lexer(RegexLexer):
    """Highlights Dataspace's own language."""

    tokens: ClassVar = {
        "root": [
            (r"//[^\n]*", Comment),
            (r"/\*", Comment, "comment"),
            (r'\{"', String.Delimiter, "script"),
            (r'"(?:[^"\\\n]|\\.)*"?|`[^`]*`?', String),
            (words(_TYPES, suffix=r"\b"), Keyword.Type),
            (words(sorted(KEYWORDS), suffix=r"\b"), Keyword),
            (r"#\w+", Name.Tag),
            (r"\d[\w.]*", Number),
            (r"\w+|\s+|.", Text),
        ],
        "comment": [(r"\*/", Comment, "#pop"), (r"[^*]+|\*", Comment)],
        "script": [
            (r'"\}', String.Delimiter, "#pop"),
            (r"\{\{[^{}]*\}\}", String.Interpol),
            (r'[^"{]+|["{]', String.Heredoc),
        ],
    }


def render_markdown(text: str) -> Markup:
    """Return the HTML of a doc comment, with no raw HTML, image or heading."""
    if len(text) > MAX_MARKDOWN_LENGTH:
        return Markup("<pre>%s</pre>") % printable(text)
    return Markup(_MARKDOWN.render(printable(text)))


def highlight_code(text: str, path: str = "") -> Markup:
    """Return a line of highlighted HTML for each line. `path` tells a module's language."""
    if len(text) > MAX_HIGHLIGHTED_LENGTH:
        return escape(printable(text))
    options = {"stripnl": False, "ensurenl": False}
    name = frozen_language(path).pygments_lexer
    lexer = get_lexer_by_name(name, **options) if name else _Lexer(**options)
    return Markup(highlight(printable(text), lexer, _FORMATTER).removesuffix("\n"))


def render_inline(text: str) -> Markup:
    """Return the HTML of a summary or a message, in which only backticks are markup."""
    return Markup(_INLINE.renderInline(printable(text[:1000])))

"""Writes reference/commands.md from the commands' own help. `make docs` runs it."""

import inspect
from collections.abc import Iterator
from pathlib import Path

import click

from dataspace.cli.main import dataspace

INTRODUCTION = """\
<!-- `make docs` writes this page from the help texts in dataspace/cli. Do not edit it. -->

# Commands

This page has the help of every command, which `-h` or `--help` also prints.
[The command line](command-line.md) explains `REF`, `TARGET`, `EXEC` and params."""


def walk_commands(context: click.Context) -> Iterator[click.Context]:
    """Yield the context of a command, and then those of all the commands under it."""
    yield context
    if isinstance(group := context.command, click.Group):
        for name in group.list_commands(context):
            command = group.get_command(context, name)
            yield from walk_commands(click.Context(command, context, name))


def format_table(headings: tuple[str, str], rows: list[tuple[str, str]]) -> str:
    lines = [" | ".join(cell.replace("|", r"\|") for cell in row) for row in (headings, *rows)]
    return "\n".join([f"| {lines[0]} |", "|---|---|", *(f"| {line} |" for line in lines[1:])])


def format_paragraph(paragraph: str) -> str:
    """Return a paragraph of help as Markdown. One that click does not rewrap is an example."""
    if paragraph.startswith("\b\n"):
        return f"```sh\n{paragraph[2:]}\n```"
    return paragraph


def describe_option(option: click.Option, context: click.Context) -> tuple[str, str]:
    """Return how an option is written, and what it means."""
    spelling = ", ".join(f"`{name}`" for name in sorted(option.opts, key=len))
    if option.secondary_opts:
        spelling += "".join(f", `{name}`" for name in option.secondary_opts)
    elif not option.is_flag:
        placeholder = option.make_metavar(context).replace("INTEGER RANGE", "N")
        spelling = f"{spelling[:-1]} {placeholder}`"
    sentences = [help_text := option.help or ""]
    if option.required:
        sentences.append("It is required.")
    if option.multiple and "repeated" not in help_text:
        sentences.append("It may be repeated.")
    has_default = not option.is_flag and isinstance(option.default, str | int | float)
    if has_default and option.default and "default" not in help_text:
        sentences.append(f"The default is `{option.default}`.")
    return spelling, " ".join(sentences)


def format_command(context: click.Context) -> str:
    command = context.command
    usage = " ".join([context.command_path, *command.collect_usage_pieces(context)])
    paragraphs = inspect.cleandoc(command.help or "").split("\n\n")
    parts = [f"## `{context.command_path}`", f"```text\n{usage}\n```"]
    parts += map(format_paragraph, paragraphs)
    options = [p for p in command.params if isinstance(p, click.Option) and not p.hidden]
    if options:
        rows = [describe_option(option, context) for option in options]
        parts.append(format_table(("Option", "Meaning"), rows))
    return "\n\n".join(parts)


def format_page() -> str:
    contexts = list(walk_commands(click.Context(dataspace, info_name="dataspace")))
    index = [
        (
            f"[`{c.command_path.removeprefix('dataspace ')}`](#{c.command_path.replace(' ', '-')})",
            c.command.get_short_help_str(limit=200),
        )
        for c in contexts[1:]
    ]
    table = format_table(("Command", "What it does"), index)
    return "\n\n".join([INTRODUCTION, table, *map(format_command, contexts)]) + "\n"


if __name__ == "__main__":
    (Path(__file__).parent / "reference/commands.md").write_text(format_page(), encoding="utf-8")

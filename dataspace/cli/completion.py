"""The `completion` command, and the functions that list completions for a shell.

Completing a word never fails, prints a warning or evaluates anything.
"""

import glob
import os
from contextlib import closing, suppress

import click
from click.shell_completion import CompletionItem, get_completion_class

from dataspace_bundler.modules.registry import module_suffix
from dataspace_evaluator.core.diagnostics import printable
from dataspace_evaluator.core.errors import DataspaceError

from ..backends.protocol import Backend
from ..backends.wiring import open_backend
from ..config.settings import read_settings
from ..evaluation.targets import parse_target
from ..util.error_boundary import guarded
from .output import emit

_WHOLE_WORDS = """
# Bash breaks words at `:` and `@`, and replaces only the last piece.
_dataspace_whole_words() {
    local line=$COMP_LINE words=() piece kept
    for piece in "${COMP_WORDS[@]:0:COMP_CWORD+1}"; do
        if [[ ${#words[@]} == 0 || $line == [[:space:]]* ]]; then words+=(""); fi
        words[-1]+=$piece
        line=${line#*"$piece"}
    done
    COMP_WORDS=("${words[@]}") COMP_CWORD=$((${#words[@]} - 1))
    _dataspace_completion "$1"
    kept=${words[-1]%"$2"*}
    COMPREPLY=("${COMPREPLY[@]#"$kept"}")
}
complete -o nosort -F _dataspace_whole_words dataspace"""


@click.command(short_help="Print the script that completes commands in a shell.")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that makes a shell complete commands, options, names and params.

    \b
    eval "$(dataspace completion bash)"
    dataspace completion fish > ~/.config/fish/completions/dataspace.fish
    """
    script = get_completion_class(shell)
    assert script
    source = script(context.find_root().command, {}, "dataspace", "_DATASPACE_COMPLETE").source()
    emit(source + _WHOLE_WORDS if shell == "bash" else source)


def _backend() -> closing[Backend]:
    return closing(open_backend(read_settings(), lambda _: None, lambda _: None))


def paths(_: click.Context, __: click.Parameter, start: str) -> list[CompletionItem]:
    return [CompletionItem(start, "file")]


def references(context: click.Context, param: click.Parameter, start: str) -> list[CompletionItem]:
    """Complete a published name, a version or tag after `@`, or a member after `:`."""
    found: list[str] = []
    module, colon, _ = start.partition(":")
    name, at, _ = module.partition("@")
    with suppress(DataspaceError), guarded, _backend() as backend:
        if colon:
            exports = backend.describe(parse_target(module)).loaded.interface.exports.fields
            found = [f"{module}:{member}" for member in exports]
        elif at:
            numbers = [each.number for each in backend.catalog.versions(name) if not each.is_gone]
            found = [f"{name}@{each}" for each in (*backend.catalog.tags(name), *numbers)]
        else:
            found = [each.name for each in backend.catalog.newest(name.rpartition("/")[0])]
    return [CompletionItem(each) for each in found if each.startswith(start)]


def targets(context: click.Context, param: click.Parameter, start: str) -> list[CompletionItem]:
    """Complete a published name or a module's file.

    A shell offers either words or paths. If no name matches, the shell is left to find paths.
    """
    if not (names := references(context, param, start)):
        return paths(context, param, start)
    files = sorted(glob.glob(glob.escape(start) + "*"))
    return names + [CompletionItem(f) for f in files if module_suffix(f) and os.path.isfile(f)]


def params_of(target: str, start: str) -> list[CompletionItem]:
    """Complete the flags that set the target's params."""
    found = []
    with suppress(DataspaceError), guarded, _backend() as backend:
        for name, param in backend.describe(parse_target(target)).loaded.interface.params.items():
            about = printable(" ".join(param.doc.split())) or str(param.type)
            found.append(CompletionItem("-" * (1 + start.startswith("--")) + name, help=about))
    return [item for item in found if item.value.startswith(start)]

"""The command group, and the one place where errors become messages and exit statuses."""

import logging
import os
from collections.abc import Sequence
from contextlib import closing
from functools import cache
from importlib import import_module

import click
from click.exceptions import NoArgsIsHelpError

from dataspace_evaluator.core.diagnostics import did_you_mean
from dataspace_evaluator.core.errors import DataspaceError, UsageError

from .. import __version__
from ..backends.wiring import open_backend
from ..config.settings import read_settings
from ..util.error_boundary import guarded
from ..util.log_output import logging_to_stderr
from .output import notify

log = logging.getLogger(__name__)

FAILURE, WRONG_USAGE, INTERRUPTED = 1, 2, 130

_COMMANDS = (
    "check", "doc", "bundle", "convert",
    "run", "get", "plan", "verify",
    "runs", "why", "logs", "shell", "forget",
    "publish", "refresh",
    "ls", "search", "history", "diff", "lineage",
    "tag", "deprecate", "retire", "purge",
    "pin", "gc", "fsck", "cluster",
    "serve", "worker", "token", "grant", "audit",
    "completion",
)  # fmt: skip
"""The commands, in the order of `--help`."""
_SHARED_MODULES = {"run": "evaluate", "get": "evaluate", "search": "ls"}
"""The module of each command that does not have a module of its own name."""

_FROM_OTHER_TOOLS = {
    ("login", "connect", "config"): "to use a server, set DATASPACE_URL and DATASPACE_TOKEN",
    ("show", "info", "describe"): "`dataspace doc NAME` describes a name",
    ("fetch", "pull", "download", "cat"): "`dataspace get NAME -o PATH` fetches a value",
    ("push", "upload", "add"): "`dataspace publish NAME PATH` gives data or a program a name",
    ("rm", "remove", "delete", "unpublish"): "see `deprecate`, `retire` and `purge`",
}
"""Hints for the commands that users know from other tools."""


class _Group(click.Group):
    """A command group that imports a command's module only when the command is used."""

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        return super().resolve_command(ctx, [*args[1:], "--help"] if args[0] == "help" else args)

    def invoke(self, ctx: click.Context) -> object:
        """Run the command, and log the traceback of a failure while `--verbose` still applies."""
        try:
            return super().invoke(ctx)
        except (DataspaceError, OSError, RecursionError, MemoryError):
            log.debug("the command failed", exc_info=True)
            raise

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in _COMMANDS:
            module = import_module(f".{_SHARED_MODULES.get(cmd_name, cmd_name)}", __package__)
            command: click.Command = getattr(module, cmd_name)
            return command
        if not (ctx.resilient_parsing or cmd_name.startswith("-")):
            remedy = did_you_mean(cmd_name, self.list_commands(ctx), "see `dataspace --help`")
            remedy = next(
                (r for names, r in _FROM_OTHER_TOOLS.items() if cmd_name in names), remedy
            )
            raise UsageError(f"there is no command `{cmd_name}`", remedy)
        return None


@click.group(
    cls=_Group,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, message="dataspace %(version)s")
@click.option(
    "-C",
    "directory",
    metavar="DIR",
    type=click.Path(exists=True, file_okay=False),
    help="Change to this directory first.",
)
@click.option(
    "-v",
    "--verbose",
    is_flag=True,
    help="Log decisions, requests and the causes of errors to stderr.",
)
@click.pass_context
def dataspace(context: click.Context, directory: str | None, verbose: bool) -> None:
    """Publish typed, frozen programs under names, and fetch their results.

    \b
    dataspace publish penguins/raw penguins.csv
    dataspace publish penguins/summary summary.rf
    dataspace get penguins/summary:BySpecies -island Biscoe -o biscoe.csv
    """
    if verbose:
        context.with_resource(logging_to_stderr(logging.DEBUG))
    if directory:
        os.chdir(directory)
    warn = cache(lambda text: notify(f"warning: {text}"))
    context.obj = context.with_resource(closing(open_backend(read_settings(), notify, warn)))


def invoke(args: Sequence[str]) -> int:
    """Run the command that the arguments name, and return the exit status."""
    try:
        with guarded:
            return dataspace.main(list(args), "dataspace", standalone_mode=False) or 0
    except DataspaceError as error:
        notify(str(error))
        return WRONG_USAGE if isinstance(error, UsageError) else FAILURE
    except click.ClickException as error:
        _show(error)
        return error.exit_code
    except click.Abort:
        notify("interrupted")
        return INTERRUPTED


def _show(error: click.ClickException) -> None:
    """Print one of click's errors in the same form as every other error.

    The help that a group shows when it has no arguments is printed as click formats it.
    """
    context = error.ctx if isinstance(error, click.UsageError) else None
    if not context or isinstance(error, NoArgsIsHelpError):
        error.show()
        return
    cause = " ".join(error.format_message().split()).removesuffix(".")
    remedy = f"see `{context.command_path} --help`"
    if isinstance(error, click.MissingParameter) and isinstance(error.param, click.Argument):
        usage = " ".join([context.command_path, *context.command.collect_usage_pieces(context)])
        remedy = f"write `{usage}`"
    notify(str(UsageError(cause[:1].lower() + cause[1:], remedy)))

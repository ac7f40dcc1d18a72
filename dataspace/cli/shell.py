"""The `shell` command."""

import signal

import click

from ..backends.protocol import Backend
from ..evaluation.executors import local_executor
from ..evaluation.options import RunOptions
from ..runs.reconstruct import spec_of
from . import options
from .exec_lookup import exec_argument, find_execs, only_exec
from .output import notify


@click.command(short_help="Open a shell in an exec, with its inputs.")
@exec_argument
@click.option(
    "-c", "--command", metavar="SCRIPT", help="Run SCRIPT instead of an interactive shell."
)
@options.allow_aws
@click.pass_context
def shell(context: click.Context, text: str, command: str | None, allow_aws: bool) -> None:
    """Open bash where EXEC would start, with its image, variables and inputs.

    EXEC is an id, a label or the digest of an output. It defaults to the exec that failed in the
    latest run. In the shell, `$script` is the path of the exec's script. Nothing that you write
    there is kept.

    \b
    dataspace shell
    dataspace shell 3f9a1c2b7d -c 'bash -x $script'
    """
    backend: Backend = context.obj
    found = list({a.id: (run, a) for run, a in find_execs(backend.stores.history, text)}.values())
    failed = [(run, attempt) for run, attempt in found if attempt.state == "failed"]
    run, attempt = only_exec(failed or found, "give one of their ids")
    if command is None:
        notify(f"in {attempt.title}; `cat $script` shows its script, and `bash $script` runs it")
    # Ctrl-C is meant for the shell. The handler does nothing, where SIG_IGN would be inherited.
    previous = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        spec = spec_of(attempt, backend.stores.blobs, backend.stores.sources(run.directory))
        with local_executor(backend.stores, RunOptions(allow_aws=allow_aws)) as executor:
            context.exit(executor.shell(spec, [] if command is None else ["-c", command]))
    finally:
        signal.signal(signal.SIGINT, previous)

"""Options that several commands share."""

import re
from collections.abc import Callable
from typing import Any, Literal

import click

from dataspace_evaluator.core.errors import UsageError
from dataspace_evaluator.runtimes.registry import DEFAULT_RUNTIME, runtime_names

Command = Callable[..., None]

PATH = click.Path(readable=False)
"""A path type that checks nothing. It only makes the shell complete paths."""

runtime = click.option(
    "--runtime",
    type=click.Choice(runtime_names()),
    default=DEFAULT_RUNTIME.name,
    help="Choose where execs run. With `host`, no image is used, and scripts use this "
    "machine's tools.",
)
pull = click.option(
    "--pull", is_flag=True, help="Resolve image tags in the registry instead of the local engine."
)
as_json = click.option("--json", "wants_json", is_flag=True, help="Print the result as JSON.")
allow_aws = click.option(
    "--allow-aws", is_flag=True, help="Give your AWS credentials to images marked `$aws`."
)
jobs = click.option(
    "-j",
    "--jobs",
    type=click.IntRange(1),
    metavar="N",
    help="Use N cores. On a cluster, run at most N execs at once.",
)
reason = click.option(
    "-m", "--message", "reason", default="", metavar="TEXT", help="Record TEXT as the reason."
)
fail_fast = click.option("--fail-fast", is_flag=True, help="Stop all execs as soon as one fails.")
copy_sources = click.option(
    "--copy-sources", is_flag=True, help="Store the bytes of remote inputs, not only references."
)
trust = click.option(
    "--trust", is_flag=True, help="Run a server's modules on this machine, with every grant."
)

_SECONDS_PER_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


def argument(
    name: str, offers: Literal["references", "targets", "paths"], **settings: Any
) -> Callable[[Command], Command]:
    """Declare an argument that the shell completes with the function named `offers`.

    The code for completion is imported only when the shell asks for it.
    """

    def complete(*args: Any) -> Any:
        from . import completion

        return getattr(completion, offers)(*args)

    return click.argument(name, shell_complete=complete, **settings)


def for_running(command: Command) -> Command:
    """Add the options of `RunOptions` that say how execs run on this machine."""
    return jobs(runtime(pull(fail_fast(allow_aws(trust(command))))))


def parse_seconds(text: str) -> float:
    """Return the seconds in a duration such as `12h`, `7d` or `0`."""
    if not (age := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?)([smhdw])|0", text)):
        remedy = "write one such as `12h`, `7d`, `4w` or `0`"
        raise UsageError(f"{text!r} is not a length of time", remedy)
    return float(age[1]) * _SECONDS_PER_UNIT[age[2]] if age[1] else 0

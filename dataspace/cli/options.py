"""Options that several commands share."""

import re
from collections.abc import Callable
from typing import Any, Literal

import click

from dataspace_evaluator.core.errors import UsageError

Command = Callable[..., None]

PATH = click.Path(readable=False)
"""It checks nothing, and has the shell complete paths."""

runtime = click.option(
    "--runtime",
    type=click.Choice(["docker", "host"]),
    default="docker",
    help="With `host`, no image is looked up, and scripts use this machine's tools.",
)
pull = click.option(
    "--pull", is_flag=True, help="Ask the registry what each tag means, not the local engine."
)
as_json = click.option("--json", "wants_json", is_flag=True, help="Print JSON.")
allow_aws = click.option("--allow-aws", is_flag=True, help="Give `$aws` images your credentials.")
jobs = click.option(
    "-j",
    "--jobs",
    type=click.IntRange(1),
    metavar="N",
    help="Use N cores; on a cluster, run N execs at most.",
)
reason = click.option("-m", "--message", "reason", default="", metavar="TEXT", help="Say why.")
fail_fast = click.option("--fail-fast", is_flag=True, help="Stop all execs once one fails.")
copy_sources = click.option(
    "--copy-sources", is_flag=True, help="Keep the bytes of remote inputs, not only references."
)
trust = click.option(
    "--trust", is_flag=True, help="Let a server's modules do here all that your own may."
)

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


def argument(
    name: str, offers: Literal["references", "targets", "paths"], **settings: Any
) -> Callable[[Command], Command]:
    """One that the shell completes. What that takes is imported only then."""

    def complete(*args: Any) -> Any:
        from . import completion

        return getattr(completion, offers)(*args)

    return click.argument(name, shell_complete=complete, **settings)


def for_running(command: Command) -> Command:
    """Those of `RunOptions` that say how execs run on this machine."""
    return jobs(runtime(pull(fail_fast(allow_aws(trust(command))))))


def parse_seconds(text: str) -> float:
    if not (age := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?)([smhdw])|0", text)):
        remedy = "write one such as `12h`, `7d`, `4w` or `0`"
        raise UsageError(f"{text!r} is not a length of time", remedy)
    return float(age[1]) * _SECONDS[age[2]] if age[1] else 0

"""The `worker` command."""

from contextlib import suppress

import click

from ..backends.protocol import Backend
from .serve import prepare_server


@click.command(short_help="Compute a server's jobs.")
@click.option(
    "--jobs",
    default=2,
    type=click.IntRange(1),
    metavar="N",
    help="Compute N jobs at once. The default is 2.",
)
@click.option(
    "--max-seconds",
    default=600,
    type=click.IntRange(1),
    metavar="N",
    help="Limit the processor time for interpreting a job's module. The default is 600.",
)
@click.option(
    "--max-memory",
    default=2048,
    type=click.IntRange(128),
    metavar="MIB",
    help="Limit the memory for interpreting a job's module. The default is 2048.",
)
@click.pass_obj
def worker(backend: Backend, jobs: int, max_seconds: int, max_memory: int) -> None:
    """Compute the jobs of the server that shares this store and catalog.

    `serve` starts one worker itself.

    \b
    dataspace worker --jobs 4
    """
    from ..worker.supervisor import Limits, Worker

    stores = prepare_server(backend)
    with suppress(KeyboardInterrupt):
        Worker(stores, jobs, Limits(max_seconds, max_memory << 20)).work()

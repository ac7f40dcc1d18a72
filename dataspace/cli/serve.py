"""The `serve` command."""

import logging
from contextlib import suppress

import click

from ..backends.protocol import Backend
from ..backends.wiring import open_owner_stores
from ..maintenance.owner_stores import OwnerStores
from ..util.log_output import logging_to_stderr
from .output import emit, notify

LOGIN_LIFETIME_SECONDS = 24 * 3600.0


@click.command(short_help="Serve the catalog over HTTP, to browsers and to other machines.")
@click.option(
    "--port",
    default=8000,
    type=click.IntRange(0, 65535),
    help="Listen on this port. The default is 8000, and 0 picks a free port.",
)
@click.option(
    "--host", default="127.0.0.1", help="Listen on this address. The default is 127.0.0.1."
)
@click.option(
    "--workers",
    default=2,
    type=click.IntRange(1),
    metavar="N",
    help="Answer requests in N processes. The default is 2.",
)
@click.option(
    "--jobs",
    default=2,
    type=click.IntRange(0),
    metavar="N",
    help="Compute N jobs at once. The default is 2, and 0 leaves all jobs to `worker`.",
)
@click.option("--public-read", is_flag=True, help="Let anyone read without a token.")
@click.option(
    "--no-login", is_flag=True, help="Print no login link. Use this if the output is logged."
)
@click.pass_obj
def serve(
    backend: Backend,
    port: int,
    host: str,
    workers: int,
    jobs: int,
    public_read: bool,
    no_login: bool,
) -> None:
    """Serve this machine's catalog, and print a link that logs you in as an admin for a day.

    \b
    dataspace serve
    dataspace serve --port 8080 --workers 4 --public-read
    """
    from ..server import launch

    stores = prepare_server(backend)
    with launch.listen(host, port) as listener, suppress(KeyboardInterrupt):
        shown = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        url = f"http://{f'[{shown}]' if ':' in shown else shown}:{listener.getsockname()[1]}"
        notify(f"serving at {url}; Ctrl-C stops it")
        if not no_login:
            token = stores.access.create_token("login link", "admin", (), LOGIN_LIFETIME_SECONDS)
            emit(f"{url}/login?token={token}")
        launch.serve(listener, workers, jobs, public_read=public_read)


def prepare_server(backend: Backend) -> OwnerStores:
    """Turn logging on, and open this machine's own stores until the command ends."""
    context = click.get_current_context()
    if not context.find_root().params["verbose"]:
        context.with_resource(logging_to_stderr(logging.INFO))
    settings = backend.stores.settings.for_server()
    stores = context.with_resource(open_owner_stores(settings, notify))
    stores.catalog.revision()  # An unusable catalog is reported now, and not by the first request.
    return stores

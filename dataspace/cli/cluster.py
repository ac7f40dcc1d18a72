"""`cluster setup`, `status` and `down`."""

import time
from collections.abc import Callable
from typing import Any

import click
import msgspec

from dataspace_evaluator.core.diagnostics import counted, show_duration
from dataspace_evaluator.core.errors import UsageError

from ..backends.protocol import Backend
from ..config.settings import add_settings, check_setting
from . import options
from .options import Command
from .output import emit, emit_json, emit_table, notify


def _many(name: str, field: str, metavar: str, help: str) -> Callable[[Command], Command]:
    return click.option(name, field, multiple=True, metavar=metavar, help=help)


@click.group(short_help="Set up, show and stop a cluster on EC2.")
def cluster() -> None:
    """Set up, show and stop the machines that Dataspace rents from EC2."""


@cluster.command(short_help="Make the bucket, role and security group.")
@click.option("--repository", metavar="s3://BUCKET/PREFIX", help="Where the shared store is to be.")
@click.option("--table", metavar="NAME", help="Keep its records in this DynamoDB table.")
@_many("--source", "sources", "s3://BUCKET", "Let machines read this bucket or prefix.")
@_many("--subnet", "subnets", "ID", "Launch here, and not in the default VPC.")
@_many("--allow", "allow", "CIDR", "Clients connect from this network.")
@click.option("--role", metavar="NAME", help="Give machines this role of yours, unchanged.")
@click.option("--kms-key", metavar="KEY", help="Encrypt disks, and a new bucket or table, with it.")
@_many("--source-key", "source_keys", "KEY", "Let machines decrypt sources with this KMS key.")
@_many("--instance-type", "instance_types", "TYPE", "Rent only these.")
@click.option("--image-id", metavar="AMI", help="Start from this, and not Amazon Linux 2023.")
@click.option(
    "--max-dollars-per-hour",
    type=click.FloatRange(0, 1e6, min_open=True),
    metavar="N",
    help="The cap; 10 at first.",
)
@click.option("--idle", metavar="AGE", help="A machine ends when idle so long; 5m at first.")
@click.option("--boot", metavar="AGE", help="A machine has so long to answer; 10m at first.")
@click.option("--dry-run", is_flag=True, help="Show what would be made, and stop.")
@click.pass_obj
def setup(
    backend: Backend, /, repository: str | None, table: str | None, dry_run: bool, **given: Any
) -> None:
    """Make what a cluster needs in your AWS account, and note it in dataspace.toml.

    It starts no machine. Run it again to change an option; those left out stay as they were, and
    an empty list, such as --source '', is cleared.

    \b
    dataspace cluster setup --dry-run
    dataspace cluster setup --source s3://lab-data --max-dollars-per-hour 25
    """
    from dataspace_evaluator.clusters.ec2.setup import Setup, usual_repository

    settings = backend.stores.settings
    url = check_setting("repository", repository or settings.repository or usual_repository())
    assoc = table and check_setting("assoc", f"dynamodb://{table.removeprefix('dynamodb://')}")
    plan = Setup(
        url, assoc or settings.assoc, _chosen(given), backend.stores.database.directory("prices")
    )
    for change in plan.changes:
        emit(change.text)
        if not dry_run:
            change.make()
    if dry_run:
        notify("dry run: nothing was made")
        return
    for warning in plan.check():
        notify(f"warning: {warning}")
    wanted = {"repository": url, "assoc": assoc or settings.assoc, "cluster": "ec2"}
    if lacking := {
        name: value for name, value in wanted.items() if getattr(settings, name) != value
    }:
        emit(f"set {', '.join(lacking)} in {add_settings(lacking)}")
    cap = plan.deployment.max_dollars_per_hour
    notify(f"ready{', with nothing to change' * (not plan.changes)}: at most ${cap:g} an hour")


def _chosen(given: dict[str, Any]) -> dict[str, Any]:
    for name in ("idle", "boot"):
        if (text := given.pop(name)) is not None:
            given[f"{name}_seconds"] = options.parse_seconds(text)
    chosen = {name: value for name, value in given.items() if value not in (None, ())}
    lists = {n: dict.fromkeys(v) for n, v in chosen.items() if isinstance(v, tuple)}
    return chosen | {name: list(filter(None, values)) for name, values in lists.items()}


@cluster.command(short_help="List the machines that are running.")
@options.as_json
@click.pass_obj
def status(backend: Backend, wants_json: bool) -> None:
    """List the cluster's machines, whoever launched them, with what they cost.

    \b
    dataspace cluster status
    """
    from dataspace_evaluator.clusters.ec2.admin import running_machines

    found = running_machines(_url(backend), backend.stores.database.directory("prices"))
    if wants_json:
        emit_json(msgspec.to_builtins(found))
    elif found:
        rows = [
            (
                m.id,
                m.job,
                m.type,
                m.market,
                m.state,
                show_duration(time.time() - m.launched),
                f"{m.dollars_per_hour:.3f}",
            )
            for m in found
        ]
        emit_table([("ID", "JOB", "TYPE", "MARKET", "STATE", "UP", "$/HOUR"), *rows])
        rate = sum(machine.dollars_per_hour for machine in found)
        notify(f"{counted(len(found), 'machine')}, about ${rate:.2f} an hour")
    else:
        notify("no machine is running")


@cluster.command(short_help="End every machine now.")
@click.pass_obj
def down(backend: Backend) -> None:
    """End every machine of the cluster now, with whatever it is running. No data is deleted.

    A run that is still going launches new ones, so stop it first.

    \b
    dataspace cluster down
    """
    from dataspace_evaluator.clusters.ec2.admin import take_down

    notify(f"ended {counted(take_down(_url(backend)), 'machine')}")


def _url(backend: Backend) -> str:
    if not backend.stores.settings.repository:
        raise UsageError(
            "no repository is set", "run `dataspace cluster setup`, or set DATASPACE_REPOSITORY"
        )
    return backend.stores.settings.repository

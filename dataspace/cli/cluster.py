"""The `cluster` commands: `setup`, `status` and `down`."""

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


def _repeatable(name: str, field: str, metavar: str, help: str) -> Callable[[Command], Command]:
    return click.option(name, field, multiple=True, metavar=metavar, help=help)


@click.group(short_help="Set up, show and stop a cluster on EC2.")
def cluster() -> None:
    """Set up, show and stop the machines that Dataspace rents from EC2."""


@cluster.command(short_help="Make the bucket, role and security group.")
@click.option(
    "--repository", metavar="s3://BUCKET/PREFIX", help="Keep the shared store at this URL."
)
@click.option("--table", metavar="NAME", help="Keep the cache entries in this DynamoDB table.")
@_repeatable("--source", "sources", "s3://BUCKET", "Let machines read this bucket or prefix.")
@_repeatable("--subnet", "subnets", "ID", "Launch in this subnet instead of the default VPC.")
@_repeatable("--allow", "allow", "CIDR", "Let clients connect from this network.")
@click.option(
    "--role", metavar="NAME", help="Give machines this existing IAM role, which is left unchanged."
)
@click.option(
    "--kms-key", metavar="KEY", help="Encrypt disks, and a new bucket or table, with this KMS key."
)
@_repeatable(
    "--source-key", "source_keys", "KEY", "Let machines decrypt sources with this KMS key."
)
@_repeatable("--instance-type", "instance_types", "TYPE", "Rent only the instance types named.")
@click.option("--image-id", metavar="AMI", help="Boot this image instead of Amazon Linux 2023.")
@click.option(
    "--max-dollars-per-hour",
    type=click.FloatRange(0, 1e6, min_open=True),
    metavar="N",
    help="Limit the cost of all machines together. A new cluster's limit is 10.",
)
@click.option(
    "--idle",
    metavar="AGE",
    help="End a machine that is idle for this long. A new cluster waits 5m.",
)
@click.option(
    "--boot", metavar="AGE", help="Give a new machine this long to answer. A new cluster waits 10m."
)
@click.option("--dry-run", is_flag=True, help="Show what would be created, and create nothing.")
@click.pass_obj
def setup(
    backend: Backend, /, repository: str | None, table: str | None, dry_run: bool, **given: Any
) -> None:
    """Create what a cluster needs in your AWS account, and record it in dataspace.toml.

    No machine is started. Run the command again to change an option. The options that you leave out
    keep their values. An empty value, such as --source '', clears a list.

    \b
    dataspace cluster setup --dry-run
    dataspace cluster setup --source s3://lab-data --max-dollars-per-hour 25
    """
    from dataspace_evaluator.clusters.ec2.setup import Setup, default_repository

    settings = backend.stores.settings
    url = check_setting("repository", repository or settings.repository or default_repository())
    assoc = table and check_setting("assoc", f"dynamodb://{table.removeprefix('dynamodb://')}")
    plan = Setup(
        url,
        assoc or settings.assoc,
        _deployment_settings(given),
        backend.stores.database.directory("prices"),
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
    required = {"repository": url, "assoc": assoc or settings.assoc, "cluster": "ec2"}
    if changed := {
        name: value for name, value in required.items() if getattr(settings, name) != value
    }:
        emit(f"set {', '.join(changed)} in {add_settings(changed)}")
    cap = plan.deployment.max_dollars_per_hour
    state = "ready" if plan.changes else "ready, with nothing to change"
    notify(f"{state}: at most ${cap:g} an hour")


def _deployment_settings(given: dict[str, Any]) -> dict[str, Any]:
    """Return the options that were given, under the names that a deployment stores."""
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
    """List the cluster's running machines and what they cost, whoever launched them.

    \b
    dataspace cluster status
    """
    from dataspace_evaluator.clusters.ec2.admin import running_machines

    found = running_machines(_repository_url(backend), backend.stores.database.directory("prices"))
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
    """End every machine of the cluster now, with whatever it is running.

    No data is deleted. A run that is still going launches new machines, so stop your runs first.

    \b
    dataspace cluster down
    """
    from dataspace_evaluator.clusters.ec2.admin import terminate_cluster

    notify(f"ended {counted(terminate_cluster(_repository_url(backend)), 'machine')}")


def _repository_url(backend: Backend) -> str:
    if not backend.stores.settings.repository:
        raise UsageError(
            "no repository is set", "run `dataspace cluster setup`, or set DATASPACE_REPOSITORY"
        )
    return backend.stores.settings.repository

"""Options that several commands share."""

import click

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

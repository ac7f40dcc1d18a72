"""The rules of a cluster's security group, which say who may reach its scheduler."""

import ipaddress
import logging
import time
from typing import Any

import requests

from ...core.aws import Aws, tolerating
from ...core.errors import UnavailableError, in_words
from .deployment import SCHEDULER_PORT, Deployment

log = logging.getLogger(__name__)

OWN_ADDRESS_URL = "https://checkip.amazonaws.com"
CLIENT_RULE_PREFIX = "a Dataspace client"
"""How a client starts the description of a rule for its own address. The time follows."""
MAX_CLIENT_RULES = 50
"""A limit below the 60 rules that a security group holds by default."""


def authorize_this_machine(aws: Aws, deployment: Deployment) -> None:
    """Open the scheduler's port to the address from which AWS sees this machine."""
    try:
        address = ipaddress.IPv4Address(requests.get(OWN_ADDRESS_URL, timeout=10).text.strip())
    except (requests.RequestException, ValueError) as error:
        log.debug("cannot get an address from %s", OWN_ADDRESS_URL, exc_info=True)
        remedy = "name your network, with `dataspace cluster setup --allow CIDR`"
        cause = f"cannot learn this machine's address: {in_words(error)}"
        raise UnavailableError(cause, remedy) from None
    group = deployment.security_group
    own_network = f"{address}/32"
    rules = authorized_networks(aws, group)
    if own_network in rules:
        return
    # A client whose rule is revoked adds it again, the next time that it connects.
    oldest_first = sorted(
        (text, network) for network, text in rules.items() if is_client_rule(text)
    )
    for description, network in oldest_first[: -(MAX_CLIENT_RULES - 1)]:
        revoke(aws, group, network, description)
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    authorize(aws, group, own_network, f"{CLIENT_RULE_PREFIX} since {now}")


def is_client_rule(description: str) -> bool:
    """Return whether a client made the rule with this description, for its own address."""
    return description.startswith(CLIENT_RULE_PREFIX)


def authorized_networks(aws: Aws, group: str) -> dict[str, str]:
    """Return the networks that can reach the scheduler, each with the description of its rule."""
    fields = f"SecurityGroups[].IpPermissions[?ToPort == `{SCHEDULER_PORT}`][].IpRanges[]"
    found = aws.each("ec2.describe_security_groups", f"read {group}", fields, GroupIds=[group])
    return {each["CidrIp"]: each.get("Description", "") for each in found}


def authorize(aws: Aws, group: str, network: str, description: str) -> None:
    """Let a network reach the scheduler, if it cannot already."""
    log.info("opening the scheduler's port in %s to %s", group, network)
    _add_rule(aws, group, _scheduler_rule(network, description))


def authorize_members(aws: Aws, group: str) -> None:
    """Let the machines of the group reach each other on every TCP port."""
    members = [{"GroupId": group}]
    rule = {"IpProtocol": "tcp", "FromPort": 0, "ToPort": 65535, "UserIdGroupPairs": members}
    _add_rule(aws, group, rule)


def revoke(aws: Aws, group: str, network: str, description: str) -> None:
    """Stop a network from reaching the scheduler, if it can."""
    log.info("closing the scheduler's port in %s to %s", group, network)
    with tolerating("InvalidPermission.NotFound"):
        aws.call(
            "ec2.revoke_security_group_ingress",
            f"close {group}",
            GroupId=group,
            IpPermissions=[_scheduler_rule(network, description)],
        )


def _add_rule(aws: Aws, group: str, rule: dict[str, Any]) -> None:
    with tolerating("InvalidPermission.Duplicate"):
        what = f"open {group}"
        aws.call("ec2.authorize_security_group_ingress", what, GroupId=group, IpPermissions=[rule])


def _scheduler_rule(network: str, description: str) -> dict[str, Any]:
    return {
        "IpProtocol": "tcp",
        "FromPort": SCHEDULER_PORT,
        "ToPort": SCHEDULER_PORT,
        "IpRanges": [{"CidrIp": network, "Description": description}],
    }

"""What a cluster's machines may do, and who may reach them."""

import ipaddress
import json
import time
from contextlib import suppress
from typing import Any

import requests

from ...core.aws import Aws, AwsError, explained, tolerating
from ...core.errors import DataspaceError, DeniedError, UnavailableError, in_words
from ...storage.blobs.shared import BLOBS, HEADER
from ...storage.s3.bucket import Bucket
from ...storage.s3.operations import split_url
from .deployment import NOTES, PORT, SOFTWARE, Deployment, key_parameter

OWN_ADDRESS_URL = "https://checkip.amazonaws.com"
CLIENT_RULE = "a Dataspace client"
"""How the description of such a rule starts. The time at which it was made follows."""
MAX_CLIENT_RULES = 50
"""A security group holds 60 rules by default."""


def policy_for(bucket: Bucket, deployment: Deployment, caller_arn: str) -> dict[str, Any]:
    """Workers write no record, and nothing that a later machine would run."""
    _, partition, _, _, account, _ = caller_arn.split(":", 5)
    s3 = f"arn:{partition}:s3:::"
    store = f"{s3}{bucket.name}/{bucket.prefix}"
    parameter = (
        f"arn:{partition}:ssm:{deployment.region}:{account}:parameter{key_parameter(bucket)}"
    )
    sources = [split_url(url) for url in deployment.sources]
    allowed = {
        "s3:ListBucket": [s3 + bucket.name],
        "s3:GetObject": [store + HEADER, *(f"{store}{d}*" for d in (BLOBS, SOFTWARE, NOTES))],
        "s3:PutObject": [f"{store}{BLOBS}*", f"{store}{NOTES}*"],
        "s3:AbortMultipartUpload s3:DeleteObject": [f"{store}{BLOBS}*"],
        "ssm:GetParameter": [parameter],
        "s3:ListBucket s3:ListBucketVersions": [s3 + name for name, _ in sources],
        "s3:GetObject s3:GetObjectVersion": [
            f"{s3}{n}/{f'{key}/' * bool(key)}*" for n, key in sources
        ],
        "kms:Decrypt kms:GenerateDataKey": sorted(
            {deployment.kms_key, deployment.store_key} - {""}
        ),
        "kms:Decrypt": list(dict.fromkeys(deployment.source_keys + deployment.source_bucket_keys)),
    }
    statements = [
        {"Effect": "Allow", "Action": actions.split(), "Resource": resources}
        for actions, resources in allowed.items()
        if resources
    ]
    return {"Version": "2012-10-17", "Statement": statements}


def check_role(aws: Aws, deployment: Deployment, policy: dict[str, Any]) -> bool:
    """Raise if the role cannot do all that the policy allows. False if IAM would not say."""
    for statement in policy["Statement"]:
        for resource in statement["Resource"]:
            if (denied := _denied(aws, deployment, statement["Action"], resource)) is None:
                return False
            if denied:
                cause = f"the role {deployment.role_arn} may not {denied[0]} on {resource}"
                remedy = "give it this policy, or leave out `--role`"
                raise DeniedError(cause, remedy, detail=json.dumps(policy, indent=1))
    return True


def check_source(aws: Aws, deployment: Deployment, url: str) -> None:
    """Raise if workers could not read the object, so that no machine is started for nothing."""
    name, key = split_url(url)
    resource = f"arn:{deployment.role_arn.split(':')[1]}:s3:::{name}/{key}"
    if _denied(aws, deployment, ["s3:GetObject"], resource):
        with suppress(DataspaceError), explained(""):
            aws.client("s3", is_anonymous=True, is_optional=True).head_object(Bucket=name, Key=key)
            return
        remedy = f"run `dataspace cluster setup --source s3://{name}`"
        raise DeniedError(f"the cluster's machines may not read {url}", remedy)


def admit_this_machine(aws: Aws, deployment: Deployment) -> None:
    """Open the scheduler's port to the address from which AWS sees us."""
    try:
        address = ipaddress.IPv4Address(requests.get(OWN_ADDRESS_URL, timeout=10).text.strip())
    except (requests.RequestException, ValueError) as error:
        remedy = "name your network, with `dataspace cluster setup --allow CIDR`"
        cause = f"cannot learn this machine's address: {in_words(error)}"
        raise UnavailableError(cause, remedy) from None
    group, network = deployment.security_group, f"{address}/32"
    if network in (rules := admitted(aws, group)):
        return
    # A client whose rule is dropped admits itself again, the next time that it connects.
    clients = sorted((about, each) for each, about in rules.items() if is_clients(about))
    for about, oldest in clients[: -(MAX_CLIENT_RULES - 1)]:
        shut_out(aws, group, oldest, about)
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    allow(aws, group, rule_for(network, f"{CLIENT_RULE} since {now}"))


def is_clients(description: str) -> bool:
    """Whether a client made the rule with this description for itself."""
    return description.startswith(CLIENT_RULE)


def rule_for(network: str, description: str) -> dict[str, Any]:
    ranges = [{"CidrIp": network, "Description": description}]
    return {"IpProtocol": "tcp", "FromPort": PORT, "ToPort": PORT, "IpRanges": ranges}


def allow(aws: Aws, group: str, rule: dict[str, Any]) -> None:
    with tolerating("InvalidPermission.Duplicate"):
        what = f"open {group}"
        aws.call("ec2.authorize_security_group_ingress", what, GroupId=group, IpPermissions=[rule])


def admitted(aws: Aws, group: str) -> dict[str, str]:
    """The networks from which the scheduler can be reached, with their descriptions."""
    fields = f"SecurityGroups[].IpPermissions[?ToPort == `{PORT}`][].IpRanges[]"
    found = aws.each("ec2.describe_security_groups", f"read {group}", fields, GroupIds=[group])
    return {each["CidrIp"]: each.get("Description", "") for each in found}


def shut_out(aws: Aws, group: str, network: str, description: str) -> None:
    with tolerating("InvalidPermission.NotFound"):
        rules = [rule_for(network, description)]
        aws.call(
            "ec2.revoke_security_group_ingress",
            f"close {group}",
            GroupId=group,
            IpPermissions=rules,
        )


def _denied(
    aws: Aws, deployment: Deployment, actions: list[str], resource: str
) -> list[str] | None:
    """Return the actions that the role may not perform, or None if IAM cannot tell."""
    region = {"ContextKeyName": "aws:RequestedRegion", "ContextKeyType": "string"}
    with suppress(AwsError), explained(""):
        answer = aws.client("iam", is_optional=True).simulate_principal_policy(
            PolicySourceArn=deployment.role_arn,
            ActionNames=actions,
            ResourceArns=[resource],
            ContextEntries=[{**region, "ContextKeyValues": [deployment.region]}],
        )
        # What depends on a condition, such as the network, cannot be judged from here.
        results = (r for r in answer["EvaluationResults"] if not r.get("MissingContextValues"))
        denied = [result for result in results if result["EvalDecision"] != "allowed"]
        # An organization's policies have conditions too, whose keys are never listed as missing.
        details = (result.get("OrganizationsDecisionDetail", {}) for result in denied)
        if not all(detail.get("AllowedByOrganizations", True) for detail in details):
            return None
        is_implicit = all(result["EvalDecision"] == "implicitDeny" for result in denied)
        if denied and is_implicit and _is_in_bucket_policy(aws, deployment.role_arn, resource):
            return []
        return [result["EvalActionName"] for result in denied]
    return None


def _is_in_bucket_policy(aws: Aws, role_arn: str, resource: str) -> bool:
    """A bucket's own policy may allow a role more, and the simulator leaves that out."""
    if resource.split(":")[2] == "s3":
        with suppress(AwsError), explained(""):
            bucket = resource.partition(":::")[2].partition("/")[0]
            policy = aws.client("s3", is_optional=True).get_bucket_policy(Bucket=bucket)["Policy"]
            return f'"{role_arn}"' in policy
    return False

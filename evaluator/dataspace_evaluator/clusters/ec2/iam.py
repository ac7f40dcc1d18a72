"""The IAM policy of a cluster's machines, and checks that their role allows what they need."""

import json
from typing import Any

from ...core.aws import Aws, best_effort
from ...core.errors import DataspaceError, DeniedError
from ...storage.blobs.shared import BLOBS, HEADER
from ...storage.s3.bucket import Bucket
from ...storage.s3.operations import split_url
from .deployment import SOFTWARE_PREFIX, STATUS_PREFIX, Deployment, tls_parameter


def policy_for(bucket: Bucket, deployment: Deployment, caller_arn: str) -> dict[str, Any]:
    """Return the machines' policy. They may write no cache entry, and no code for later ones."""
    _, partition, _, _, account, _ = caller_arn.split(":", 5)
    s3 = f"arn:{partition}:s3:::"
    ssm = f"arn:{partition}:ssm:{deployment.region}:{account}:parameter"
    store = f"{s3}{bucket.name}/{bucket.prefix}"
    readable = [f"{store}{prefix}*" for prefix in (BLOBS, SOFTWARE_PREFIX, STATUS_PREFIX)]
    sources = [split_url(url) for url in deployment.sources]
    source_objects = [f"{s3}{name}/{key}/*" if key else f"{s3}{name}/*" for name, key in sources]
    store_keys = {deployment.kms_key, deployment.store_key} - {""}
    allowed = {
        "s3:ListBucket": [s3 + bucket.name],
        "s3:GetObject": [store + HEADER, *readable],
        "s3:PutObject": [f"{store}{BLOBS}*", f"{store}{STATUS_PREFIX}*"],
        "s3:AbortMultipartUpload s3:DeleteObject": [f"{store}{BLOBS}*"],
        "ssm:GetParameter": [ssm + tls_parameter(bucket)],
        "s3:ListBucket s3:ListBucketVersions": [s3 + name for name, _ in sources],
        "s3:GetObject s3:GetObjectVersion": source_objects,
        "kms:Decrypt kms:GenerateDataKey": sorted(store_keys),
        "kms:Decrypt": list(dict.fromkeys(deployment.source_keys + deployment.source_bucket_keys)),
    }
    statements = [
        {"Effect": "Allow", "Action": actions.split(), "Resource": resources}
        for actions, resources in allowed.items()
        if resources
    ]
    return {"Version": "2012-10-17", "Statement": statements}


def check_role(aws: Aws, deployment: Deployment, policy: dict[str, Any]) -> bool:
    """Raise `DeniedError` if the role lacks a part of the policy. Return whether IAM could tell."""
    for statement in policy["Statement"]:
        for resource in statement["Resource"]:
            denied = _denied_actions(aws, deployment, statement["Action"], resource)
            if denied is None:
                return False
            if denied:
                cause = f"the role {deployment.role_arn} may not {denied[0]} on {resource}"
                remedy = "give it this policy, or leave out `--role`"
                raise DeniedError(cause, remedy, detail=json.dumps(policy, indent=1))
    return True


def check_source(aws: Aws, deployment: Deployment, url: str) -> None:
    """Raise `DeniedError` if workers could not read an object, so that none starts for nothing."""
    bucket, key = split_url(url)
    partition = deployment.role_arn.split(":")[1]
    resource = f"arn:{partition}:s3:::{bucket}/{key}"
    is_denied = _denied_actions(aws, deployment, ["s3:GetObject"], resource)
    if is_denied and not _is_public(aws, bucket, key):
        remedy = f"run `dataspace cluster setup --source s3://{bucket}`"
        raise DeniedError(f"the cluster's machines may not read {url}", remedy)


def _is_public(aws: Aws, bucket: str, key: str) -> bool:
    with best_effort(f"read from s3://{bucket} anonymously", DataspaceError):
        aws.client("s3", is_anonymous=True, is_optional=True).head_object(Bucket=bucket, Key=key)
        return True
    return False


def _denied_actions(
    aws: Aws, deployment: Deployment, actions: list[str], resource: str
) -> list[str] | None:
    """Return the actions that the role may not perform, or None if IAM cannot tell."""
    region = {"ContextKeyName": "aws:RequestedRegion", "ContextKeyType": "string"}
    with best_effort("simulate the role's policy"):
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
        # A bucket's own policy may allow the role more, and the simulator leaves that out.
        is_implicit = all(result["EvalDecision"] == "implicitDeny" for result in denied)
        if denied and is_implicit and _is_in_bucket_policy(aws, deployment.role_arn, resource):
            return []
        return [result["EvalActionName"] for result in denied]
    return None


def _is_in_bucket_policy(aws: Aws, role_arn: str, resource: str) -> bool:
    """Return whether the resource is in a bucket whose policy mentions the role."""
    if resource.split(":")[2] == "s3":
        bucket = resource.partition(":::")[2].partition("/")[0]
        with best_effort(f"read the policy of s3://{bucket}"):
            policy = aws.client("s3", is_optional=True).get_bucket_policy(Bucket=bucket)["Policy"]
            return f'"{role_arn}"' in policy
    return False

"""Making what a cluster needs in an AWS account. Doing it again changes only what differs."""

import ipaddress
import json
import sys
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ...core.aws import AwsError, AwsNotFoundError, connect, explained, tolerating
from ...core.errors import RefusedError, UsageError
from ...storage.action_cache import dynamodb
from ...storage.blobs.shared import SharedBlobStore
from ...storage.s3.bucket import Bucket
from ...storage.s3.operations import split_url
from ..dask.tls import new_pem
from . import access
from .deployment import SETTINGS, Deployment, find_deployment, key_parameter, name_of
from .machines import Machines
from .pricing import find_offers

WIDEST_NETWORK = 8
"""Bits."""
NEWEST_PYTHON = 3, 14
"""That Amazon Linux 2023 is known to have a package of."""

_TRUST = {
    "Version": "2012-10-17",
    "Statement": [
        {
            "Effect": "Allow",
            "Principal": {"Service": "ec2.amazonaws.com"},
            "Action": "sts:AssumeRole",
        }
    ],
}


def usual_repository() -> str:
    aws = connect()
    account = aws.call("sts.get_caller_identity", "tell which account this is")["Account"]
    return f"s3://dataspace-{account}-{aws.region}"


class Change(Struct, frozen=True):
    text: str
    make: Callable[[], object]


class Setup:
    """Finding the changes makes none."""

    def __init__(self, url: str, table: str, chosen: dict[str, Any], cache_directory: str) -> None:
        """`chosen` are fields of the deployment. The others stay as they were."""
        self._bucket, self._table = Bucket(url), table.removeprefix(dynamodb.SCHEME)
        self._aws, self._name = self._bucket.aws, name_of(self._bucket)
        if not self._aws.region:
            raise UsageError("no AWS region is set", "set AWS_REGION")
        self._caller = self._call("sts.get_caller_identity", "tell which account this is")["Arn"]
        self._has_bucket = self._exists("s3.head_bucket", url, Bucket=self._bucket.name)
        self._before = find_deployment(self._bucket) if self._has_bucket else None
        self.deployment = replace(self._before or Deployment(), **chosen)
        self._settle()
        if types := self.deployment.instance_types:
            find_offers(self._aws, cache_directory).for_workers(types)
        _ = Machines(self._bucket, self.deployment).image
        self.changes = [
            *self._for_bucket(),
            *self._for_table(),
            *self._for_role(),
            *self._for_group(),
            *self._for_key(),
        ]
        if self.changes or self.deployment != self._before:
            self.changes.append(Change(f"write {url}/{SETTINGS}", self._write_settings))

    def check(self) -> list[str]:
        """Return warnings, once the changes are made. Raises if a lab's own role is not enough."""
        chosen, warnings = self.deployment, []
        if chosen.role and not access.check_role(self._aws, chosen, self._policy):
            warnings.append("IAM would not say what the role may do, so that was not checked")
        if problem := Machines(self._bucket, chosen).try_launch():
            warnings.append(problem)
        if not chosen.image_id and sys.version_info[:2] > NEWEST_PYTHON:
            warnings.append(
                f"machines install Python 3.{sys.version_info.minor}, which Amazon Linux 2023 may "
                "lack; if they fail to start, use an older Python, or an `--image-id` that has it"
            )
        return warnings

    def _settle(self) -> None:
        """Check what was chosen, and fill in the rest."""
        chosen = self.deployment
        chosen.region = region = chosen.region or self._aws.region
        chosen.require_region(self._aws.region)
        if not (chosen.max_dollars_per_hour > 0 and chosen.boot_seconds > 0):
            raise UsageError("`--max-dollars-per-hour` and `--boot` must be more than 0")
        chosen.allow = list(map(_network, chosen.allow))
        chosen.sources = [
            (url if "://" in url else f"s3://{url}").rstrip("/") for url in chosen.sources
        ]
        for name, key in map(split_url, chosen.sources):
            if not set("*?$").isdisjoint(key):
                raise UsageError("a source is a bucket or a prefix, with no wildcard")
            where = {"Bucket": name, "Prefix": key, "MaxKeys": 1}
            self._call("s3.list_objects_v2", f"read s3://{name}", **where)
        chosen.kms_key = chosen.kms_key and self._key_arn(chosen.kms_key)
        chosen.source_keys = list(map(self._key_arn, chosen.source_keys))
        store_key = self._key_of(self._bucket.name) if self._has_bucket else ""
        chosen.store_key = "" if store_key == chosen.kms_key else store_key
        keys = {self._key_of(split_url(url)[0]) for url in chosen.sources}
        chosen.source_bucket_keys = sorted(keys - {""})
        default = {"Filters": [{"Name": "default-for-az", "Values": ["true"]}]}
        which = {"SubnetIds": chosen.subnets} if chosen.subnets else default
        subnets = list(
            self._aws.each("ec2.describe_subnets", "find the subnets", "Subnets", **which)
        )
        if len(networks := {subnet["VpcId"] for subnet in subnets}) != 1:
            cause = "the subnets are in several VPCs" if subnets else f"{region} has no default VPC"
            raise UsageError(cause, "name subnets of one VPC, each with `--subnet`")
        [(zone, most)] = Counter(subnet["AvailabilityZone"] for subnet in subnets).most_common(1)
        if most > 1:
            raise UsageError(f"{most} of the subnets are in {zone}", "EC2 takes one in each zone")
        chosen.subnets, [self._vpc] = sorted(subnet["SubnetId"] for subnet in subnets), networks
        self._policy = access.policy_for(self._bucket, chosen, self._caller)

    def _for_bucket(self) -> list[Change]:
        name, region, key = self._bucket.name, self.deployment.region, self.deployment.kms_key

        def make() -> None:
            what = f"make the bucket {name}"
            where = {"CreateBucketConfiguration": {"LocationConstraint": region}}
            self._call(
                "s3.create_bucket", what, Bucket=name, **{} if region == "us-east-1" else where
            )
            if key:
                default = {"SSEAlgorithm": "aws:kms", "KMSMasterKeyID": key}
                rules = [{"ApplyServerSideEncryptionByDefault": default, "BucketKeyEnabled": True}]
                encryption = {"ServerSideEncryptionConfiguration": {"Rules": rules}}
                self._call("s3.put_bucket_encryption", what, Bucket=name, **encryption)
            rule = {"ID": "dataspace", "Status": "Enabled", "Filter": {"Prefix": ""}}
            rule["AbortIncompleteMultipartUpload"] = {"DaysAfterInitiation": 2}
            # Other services that speak S3 clear such uploads away by themselves.
            with tolerating("NotImplemented", "InvalidArgument", "InvalidRequest", "MalformedXML"):
                lifecycle = {"LifecycleConfiguration": {"Rules": [rule]}}
                self._call("s3.put_bucket_lifecycle_configuration", what, Bucket=name, **lifecycle)

        return [] if self._has_bucket else [Change(f"make the private bucket {name}", make)]

    def _for_table(self) -> list[Change]:
        name, key = self._table, self.deployment.kms_key

        def make() -> None:
            encryption = {"Enabled": True, "SSEType": "KMS", "KMSMasterKeyId": key}
            self._call(
                "dynamodb.create_table",
                f"make the table {name}",
                TableName=name,
                AttributeDefinitions=[{"AttributeName": "key", "AttributeType": "S"}],
                KeySchema=[{"AttributeName": "key", "KeyType": "HASH"}],
                BillingMode="PAY_PER_REQUEST",
                **{"SSESpecification": encryption} if key else {},
            )
            with explained(f"make the table {name}"):
                waiter = self._aws.client("dynamodb").get_waiter("table_exists")
                waiter.wait(TableName=name, WaiterConfig={"Delay": 2, "MaxAttempts": 90})

        is_settled = not name or self._exists("dynamodb.describe_table", name, TableName=name)
        return [] if is_settled else [Change(f"make the DynamoDB table {name}", make)]

    def _for_role(self) -> list[Change]:
        chosen, changes = self.deployment, []
        name = chosen.role.rpartition("/")[2] or self._name
        role, what = {"RoleName": name}, f"set up the role {name}"

        def make_role() -> None:
            trust = json.dumps(_TRUST)
            made = self._call("iam.create_role", what, **role, AssumeRolePolicyDocument=trust)
            chosen.role_arn = made["Role"]["Arn"]

        def put_policy() -> None:
            policy = {"PolicyName": "dataspace", "PolicyDocument": json.dumps(self._policy)}
            self._call("iam.put_role_policy", what, **role, **policy)

        def make_profile() -> None:
            profile = {"InstanceProfileName": name}
            with tolerating("EntityAlreadyExists"):
                self._call("iam.create_instance_profile", what, **profile)
            self._call("iam.add_role_to_instance_profile", what, **profile, **role)
            found = self._call("iam.get_instance_profile", what, **profile)
            chosen.profile_arn = found["InstanceProfile"]["Arn"]

        if found := self._exists("iam.get_role", name, **role):
            chosen.role_arn = found["Role"]["Arn"]
        elif chosen.role:
            raise UsageError(f"this account has no role {name}")
        else:
            changes.append(Change(f"make the role {name}", make_role))
        if not chosen.role:
            policy = found and self._exists(
                "iam.get_role_policy", name, **role, PolicyName="dataspace"
            )
            if not (policy and policy["PolicyDocument"] == self._policy):
                reads = "".join(f", and read {url}" for url in chosen.sources)
                changes.append(
                    Change(f"let it use the blobs in {self._bucket.url}{reads}", put_policy)
                )
        profiles = found and self._call("iam.list_instance_profiles_for_role", what, **role)
        if profiles and profiles["InstanceProfiles"]:
            chosen.profile_arn = profiles["InstanceProfiles"][0]["Arn"]
        else:
            changes.append(Change(f"make the instance profile {name}", make_profile))
        return changes

    def _for_group(self) -> list[Change]:
        chosen, aws, what = self.deployment, self._aws, f"set up the security group {self._name}"

        def make() -> None:
            about = {
                "GroupName": self._name,
                "Description": "Dataspace machines",
                "VpcId": self._vpc,
            }
            chosen.security_group = self._call("ec2.create_security_group", what, **about)[
                "GroupId"
            ]
            with explained(what):  # For a moment, EC2 may not know it.
                waiter = aws.client("ec2").get_waiter("security_group_exists")
                waiter.wait(GroupIds=[chosen.security_group])

        def join() -> None:
            own = [{"GroupId": chosen.security_group}]
            rule = {"IpProtocol": "tcp", "FromPort": 0, "ToPort": 65535, "UserIdGroupPairs": own}
            access.allow(aws, chosen.security_group, rule)

        def admit(network: str) -> None:
            access.allow(aws, chosen.security_group, access.rule_for(network, "clients"))

        terms = {"group-name": self._name, "vpc-id": self._vpc}
        filters = [{"Name": name, "Values": [value]} for name, value in terms.items()]
        groups = list(
            aws.each("ec2.describe_security_groups", what, "SecurityGroups", Filters=filters)
        )
        changes, admitted = [], {}
        if groups:
            chosen.security_group = groups[0]["GroupId"]
            admitted = access.admitted(aws, chosen.security_group)
        else:
            changes.append(Change(f"make the security group {self._name} in {self._vpc}", make))
        if not any(rule.get("UserIdGroupPairs") for g in groups for rule in g["IpPermissions"]):
            changes.append(Change("let its machines reach each other", join))
        for network in (network for network in chosen.allow if network not in admitted):
            changes.append(Change(f"let {network} reach the scheduler", partial(admit, network)))
        for network, about in admitted.items():
            if network not in chosen.allow and (chosen.allow or not access.is_clients(about)):
                close = partial(access.shut_out, aws, chosen.security_group, network, about)
                changes.append(Change(f"stop {network} from reaching the scheduler", close))
        return changes

    def _for_key(self) -> list[Change]:
        name = key_parameter(self._bucket)

        def make() -> None:
            with tolerating("ParameterAlreadyExists"):
                secret = {"Name": name, "Type": "SecureString", "Value": new_pem()}
                self._call("ssm.put_parameter", f"write {name}", **secret)

        exists = self._exists("ssm.get_parameter", name, Name=name)
        return [] if exists else [Change(f"make a TLS key, as the secure parameter {name}", make)]

    def _write_settings(self) -> None:
        bucket = SharedBlobStore(self._bucket.url).objects
        bucket.write(SETTINGS, msgspec.json.format(msgspec.json.encode(self.deployment)))

    def _key_of(self, bucket: str) -> str:
        """Return the customer's KMS key with which a bucket encrypts, if it has one and says so."""
        with suppress(AwsError), explained(""):
            answer = self._aws.client("s3", is_optional=True).get_bucket_encryption(Bucket=bucket)
            for rule in answer["ServerSideEncryptionConfiguration"]["Rules"]:
                key = rule.get("ApplyServerSideEncryptionByDefault", {}).get("KMSMasterKeyID", "")
                if key and not key.endswith("alias/aws/s3"):
                    return str(key) if ":key/" in key else self._key_arn(key)
        return ""

    def _key_arn(self, key: str) -> str:
        found = self._call("kms.describe_key", f"use the key {key}", KeyId=key)["KeyMetadata"]
        if not found["Enabled"]:
            raise UsageError(f"the key {key} is disabled")
        return str(found["Arn"])

    def _exists(self, action: str, name: str, /, **params: Any) -> Any:
        with suppress(AwsNotFoundError):
            return self._call(action, f"look for {name}", **params)
        return None

    def _call(self, action: str, what: str, /, **params: Any) -> Any:
        return self._aws.call(action, what, **params)


def _network(text: str) -> str:
    try:
        network = ipaddress.IPv4Network(text, strict=False)
    except ValueError:
        raise UsageError(
            f"{text!r} is not a network", "write one such as `203.0.113.0/24`"
        ) from None
    if network.prefixlen < WIDEST_NETWORK:
        raise RefusedError(f"{network} is much of the world", "name your own network")
    return str(network)

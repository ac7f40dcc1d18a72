"""Creates what a cluster needs in an AWS account. A second time, it changes only what differs."""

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

from ...core.aws import AwsNotFoundError, best_effort, connect, explained, tolerating
from ...core.errors import RefusedError, UsageError
from ...storage.action_cache import dynamodb
from ...storage.blobs.shared import SharedBlobStore
from ...storage.s3.bucket import Bucket
from ...storage.s3.operations import split_url
from ..dask.tls import new_pem
from . import iam, security_group
from .deployment import SETTINGS_KEY, Deployment, cluster_name, find_deployment, tls_parameter
from .machines import Machines
from .pricing import load_price_list

MIN_PREFIX_BITS = 8
"""The shortest prefix, and so the widest network, that may reach the scheduler."""
NEWEST_PYTHON = 3, 14
"""The newest Python of which Amazon Linux 2023 is known to have a package."""

_TRUST_POLICY = {
    "Version": "2012-10-17",
    "Statement": [
        {
            "Effect": "Allow",
            "Principal": {"Service": "ec2.amazonaws.com"},
            "Action": "sts:AssumeRole",
        }
    ],
}


def default_repository() -> str:
    """Return the URL of a bucket that is named for the account and the region."""
    aws = connect()
    account = aws.call("sts.get_caller_identity", "tell which account this is")["Account"]
    return f"s3://dataspace-{account}-{aws.region}"


class Change(Struct, frozen=True):
    """One step of setting up: its description, and the function that performs it."""

    text: str
    make: Callable[[], object]


class Setup:
    """Plans the `changes` that an account needs. Nothing is changed until the caller makes them."""

    def __init__(self, url: str, table: str, options: dict[str, Any], cache_directory: str) -> None:
        """Plan a deployment that has the fields in `options`, and otherwise the stored ones."""
        self._bucket = Bucket(url)
        self._table = table.removeprefix(dynamodb.SCHEME)
        self._aws = self._bucket.aws
        self._name = cluster_name(self._bucket)
        if not self._aws.region:
            raise UsageError("no AWS region is set", "set AWS_REGION")
        self._caller = self._call("sts.get_caller_identity", "tell which account this is")["Arn"]
        self._has_bucket = self._find("s3.head_bucket", url, Bucket=self._bucket.name)
        self._stored = find_deployment(self._bucket) if self._has_bucket else None
        self.deployment = replace(self._stored or Deployment(), **options)
        self._complete_deployment()
        # Unknown types and an unfit image raise here, before anything has been made.
        if types := self.deployment.instance_types:
            load_price_list(self._aws, cache_directory).for_workers(types)
        _ = Machines(self._bucket, self.deployment).image
        self.changes = [
            *self._bucket_changes(),
            *self._table_changes(),
            *self._role_changes(),
            *self._security_group_changes(),
            *self._tls_key_changes(),
        ]
        if self.changes or self.deployment != self._stored:
            self.changes.append(Change(f"write {url}/{SETTINGS_KEY}", self._write_settings))

    def check(self) -> list[str]:
        """Return warnings, once the changes are made. Raise if the user's role is not enough."""
        deployment = self.deployment
        warnings = []
        if deployment.role and not iam.check_role(self._aws, deployment, self._policy):
            warnings.append("IAM would not say what the role may do, so that was not checked")
        if problem := Machines(self._bucket, deployment).dry_run_launch():
            warnings.append(problem)
        if not deployment.image_id and sys.version_info[:2] > NEWEST_PYTHON:
            warnings.append(
                f"machines install Python 3.{sys.version_info.minor}, which Amazon Linux 2023 may "
                "lack; if they fail to start, use an older Python, or an `--image-id` that has it"
            )
        return warnings

    def _complete_deployment(self) -> None:
        """Validate the user's options, and fill in the rest from the account."""
        deployment = self.deployment
        deployment.region = deployment.region or self._aws.region
        deployment.require_region(self._aws.region)
        if not (deployment.max_dollars_per_hour > 0 and deployment.boot_seconds > 0):
            raise UsageError("`--max-dollars-per-hour` and `--boot` must be more than 0")
        deployment.allow = list(map(_parse_network, deployment.allow))
        self._resolve_sources()
        self._resolve_kms_keys()
        self._resolve_subnets()
        self._policy = iam.policy_for(self._bucket, deployment, self._caller)

    def _resolve_sources(self) -> None:
        """Write each source as a URL, and raise unless the user can list it."""
        deployment = self.deployment
        deployment.sources = [
            (url if "://" in url else f"s3://{url}").rstrip("/") for url in deployment.sources
        ]
        for name, key in map(split_url, deployment.sources):
            if not set("*?$").isdisjoint(key):
                raise UsageError("a source is a bucket or a prefix, with no wildcard")
            where = {"Bucket": name, "Prefix": key, "MaxKeys": 1}
            self._call("s3.list_objects_v2", f"read s3://{name}", **where)

    def _resolve_kms_keys(self) -> None:
        """Write each key as an ARN, and find the keys with which the buckets encrypt."""
        deployment = self.deployment
        deployment.kms_key = deployment.kms_key and self._key_arn(deployment.kms_key)
        deployment.source_keys = list(map(self._key_arn, deployment.source_keys))
        store_key = self._bucket_key(self._bucket.name) if self._has_bucket else ""
        deployment.store_key = "" if store_key == deployment.kms_key else store_key
        keys = {self._bucket_key(split_url(url)[0]) for url in deployment.sources}
        deployment.source_bucket_keys = sorted(keys - {""})

    def _resolve_subnets(self) -> None:
        """Find the subnets, which are by default those of the default VPC, and their VPC."""
        deployment = self.deployment
        query: dict[str, Any] = {"Filters": [{"Name": "default-for-az", "Values": ["true"]}]}
        if deployment.subnets:
            query = {"SubnetIds": deployment.subnets}
        found = self._aws.each("ec2.describe_subnets", "find the subnets", "Subnets", **query)
        subnets = list(found)
        remedy = "name subnets of one VPC, each with `--subnet`"
        if not subnets:
            raise UsageError(f"{deployment.region} has no default VPC", remedy)
        if len({subnet["VpcId"] for subnet in subnets}) > 1:
            raise UsageError("the subnets are in several VPCs", remedy)
        [(zone, most)] = Counter(subnet["AvailabilityZone"] for subnet in subnets).most_common(1)
        if most > 1:
            raise UsageError(f"{most} of the subnets are in {zone}", "EC2 takes one in each zone")
        deployment.subnets = sorted(subnet["SubnetId"] for subnet in subnets)
        self._vpc = subnets[0]["VpcId"]

    def _bucket_changes(self) -> list[Change]:
        name = self._bucket.name
        region = self.deployment.region
        key = self.deployment.kms_key

        def make() -> None:
            what = f"make the bucket {name}"
            location = {}
            if region != "us-east-1":  # S3 refuses to be told its default region.
                location["CreateBucketConfiguration"] = {"LocationConstraint": region}
            self._call("s3.create_bucket", what, Bucket=name, **location)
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

    def _table_changes(self) -> list[Change]:
        name = self._table
        key = self.deployment.kms_key

        def make() -> None:
            extra = {}
            if key:
                extra["SSESpecification"] = {
                    "Enabled": True,
                    "SSEType": "KMS",
                    "KMSMasterKeyId": key,
                }
            self._call(
                "dynamodb.create_table",
                f"make the table {name}",
                TableName=name,
                AttributeDefinitions=[{"AttributeName": "key", "AttributeType": "S"}],
                KeySchema=[{"AttributeName": "key", "KeyType": "HASH"}],
                BillingMode="PAY_PER_REQUEST",
                **extra,
            )
            with explained(f"make the table {name}"):
                waiter = self._aws.client("dynamodb").get_waiter("table_exists")
                waiter.wait(TableName=name, WaiterConfig={"Delay": 2, "MaxAttempts": 90})

        if not name or self._find("dynamodb.describe_table", name, TableName=name):
            return []
        return [Change(f"make the DynamoDB table {name}", make)]

    def _role_changes(self) -> list[Change]:
        deployment = self.deployment
        changes = []
        name = deployment.role.rpartition("/")[2] or self._name
        role = {"RoleName": name}
        what = f"set up the role {name}"

        def make_role() -> None:
            trust = json.dumps(_TRUST_POLICY)
            made = self._call("iam.create_role", what, **role, AssumeRolePolicyDocument=trust)
            deployment.role_arn = made["Role"]["Arn"]

        def put_policy() -> None:
            policy = {"PolicyName": "dataspace", "PolicyDocument": json.dumps(self._policy)}
            self._call("iam.put_role_policy", what, **role, **policy)

        def make_profile() -> None:
            profile = {"InstanceProfileName": name}
            with tolerating("EntityAlreadyExists"):
                self._call("iam.create_instance_profile", what, **profile)
            self._call("iam.add_role_to_instance_profile", what, **profile, **role)
            found = self._call("iam.get_instance_profile", what, **profile)
            deployment.profile_arn = found["InstanceProfile"]["Arn"]

        if found := self._find("iam.get_role", name, **role):
            deployment.role_arn = found["Role"]["Arn"]
        elif deployment.role:
            raise UsageError(f"this account has no role {name}")
        else:
            changes.append(Change(f"make the role {name}", make_role))
        if not deployment.role:
            policy = found and self._find(
                "iam.get_role_policy", name, **role, PolicyName="dataspace"
            )
            if not (policy and policy["PolicyDocument"] == self._policy):
                reads = "".join(f", and read {url}" for url in deployment.sources)
                changes.append(
                    Change(f"let it use the blobs in {self._bucket.url}{reads}", put_policy)
                )
        profiles = found and self._call("iam.list_instance_profiles_for_role", what, **role)
        if profiles and profiles["InstanceProfiles"]:
            deployment.profile_arn = profiles["InstanceProfiles"][0]["Arn"]
        else:
            changes.append(Change(f"make the instance profile {name}", make_profile))
        return changes

    def _security_group_changes(self) -> list[Change]:
        deployment = self.deployment
        aws = self._aws
        what = f"set up the security group {self._name}"

        # Each of these reads the group's id only when it runs, since `make` may have to set it.
        def make() -> None:
            made = self._call(
                "ec2.create_security_group",
                what,
                GroupName=self._name,
                Description="Dataspace machines",
                VpcId=self._vpc,
            )
            deployment.security_group = made["GroupId"]
            with explained(what):  # For a moment, EC2 may not know the new group.
                waiter = aws.client("ec2").get_waiter("security_group_exists")
                waiter.wait(GroupIds=[deployment.security_group])

        def authorize_members() -> None:
            security_group.authorize_members(aws, deployment.security_group)

        def authorize(network: str) -> None:
            security_group.authorize(aws, deployment.security_group, network, "clients")

        def revoke(network: str, description: str) -> None:
            security_group.revoke(aws, deployment.security_group, network, description)

        terms = {"group-name": self._name, "vpc-id": self._vpc}
        filters = [{"Name": name, "Values": [value]} for name, value in terms.items()]
        groups = list(
            aws.each("ec2.describe_security_groups", what, "SecurityGroups", Filters=filters)
        )
        changes = []
        authorized = {}
        if groups:
            deployment.security_group = groups[0]["GroupId"]
            authorized = security_group.authorized_networks(aws, deployment.security_group)
        else:
            changes.append(Change(f"make the security group {self._name} in {self._vpc}", make))
        if not any(rule.get("UserIdGroupPairs") for g in groups for rule in g["IpPermissions"]):
            changes.append(Change("let its machines reach each other", authorize_members))
        for network in deployment.allow:
            if network not in authorized:
                text = f"let {network} reach the scheduler"
                changes.append(Change(text, partial(authorize, network)))
        for network, description in authorized.items():
            # Clients add rules for themselves only while the user names no networks.
            is_kept_for_client = not deployment.allow and security_group.is_client_rule(description)
            if network not in deployment.allow and not is_kept_for_client:
                text = f"stop {network} from reaching the scheduler"
                changes.append(Change(text, partial(revoke, network, description)))
        return changes

    def _tls_key_changes(self) -> list[Change]:
        name = tls_parameter(self._bucket)

        def make() -> None:
            with tolerating("ParameterAlreadyExists"):
                secret = {"Name": name, "Type": "SecureString", "Value": new_pem()}
                self._call("ssm.put_parameter", f"write {name}", **secret)

        exists = self._find("ssm.get_parameter", name, Name=name)
        return [] if exists else [Change(f"make a TLS key, as the secure parameter {name}", make)]

    def _write_settings(self) -> None:
        bucket = SharedBlobStore(self._bucket.url).objects
        bucket.write(SETTINGS_KEY, msgspec.json.format(msgspec.json.encode(self.deployment)))

    def _bucket_key(self, bucket: str) -> str:
        """Return the customer's KMS key with which a bucket encrypts, if it has one and says so."""
        with best_effort(f"read the encryption settings of s3://{bucket}"):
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

    def _find(self, action: str, name: str, /, **params: Any) -> Any:
        """Return AWS's answer about a resource, or None if the resource does not exist."""
        with suppress(AwsNotFoundError):
            return self._call(action, f"look for {name}", **params)
        return None

    def _call(self, action: str, what: str, /, **params: Any) -> Any:
        return self._aws.call(action, what, **params)


def _parse_network(text: str) -> str:
    try:
        network = ipaddress.IPv4Network(text, strict=False)
    except ValueError:
        remedy = "write one such as `203.0.113.0/24`"
        raise UsageError(f"{text!r} is not a network", remedy) from None
    if network.prefixlen < MIN_PREFIX_BITS:
        raise RefusedError(f"{network} is much of the world", "name your own network")
    return str(network)

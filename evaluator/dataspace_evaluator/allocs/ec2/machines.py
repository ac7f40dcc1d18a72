"""Launching, listing and ending a cluster's machines. EC2's tags are the only record of them."""

import base64
import os
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from msgspec import Struct

from ...batching import batched
from ...diagnostics import printable
from ...errors import NotFoundError, UnavailableError
from ...storage.aws import AwsError, explained, tolerating
from ...storage.s3.bucket import Bucket
from .. import software
from .choosing import Order
from .deployment import NOTES, Deployment, name_of, read_note
from .offers import GiB, architecture
from .startup import script_for

CLUSTER, SOFTWARE, SCHEDULER, DISK = (
    f"dataspace:{tag}" for tag in ("cluster", "software", "scheduler", "disk")
)

_IMAGE = "/aws/service/ami-amazon-linux-latest/al2023-ami-kernel-default-{}"
_PAUSES = 1.0, 2.0, 4.0
_SPOT_ROLE = "run `aws iam create-service-linked-role --aws-service-name spot.amazonaws.com`"
_SCARCE = {
    "InsufficientInstanceCapacity",
    "InsufficientCapacity",
    "InsufficientFreeAddressesInSubnet",
    "InvalidFleetConfiguration",
    "MaxSpotInstanceCountExceeded",
    "InstanceLimitExceeded",
    "VcpuLimitExceeded",
    "SpotMaxPriceTooLow",
    "UnfulfillableCapacity",
    "Unsupported",
    "InternalError",
    "RequestLimitExceeded",
}
"""Reasons for a launch to fail that need not hold for another type, zone or moment."""


class Machine(Struct, frozen=True):
    id: str
    type: str
    is_spot: bool
    launched: float
    disk: int
    software: str
    scheduler: str
    """The id of the machine that it works for. Empty if it is a scheduler."""
    state: str = "pending"
    reason: str = ""
    """Why EC2 ended it."""

    @property
    def is_alive(self) -> bool:
        return self.state in ("pending", "running")


class Machines:
    def __init__(self, bucket: Bucket, deployment: Deployment) -> None:
        self._bucket, self._deployment, self._aws = bucket, deployment, bucket.aws
        self._name = name_of(bucket)

    def all(self) -> list[Machine]:
        """Oldest first. A new one may be missing, and one that has ended stays for an hour."""
        ours = [{"Name": f"tag:{CLUSTER}", "Values": [self._name]}]
        found = self._aws.each(
            "ec2.describe_instances",
            "list the cluster's machines",
            "Reservations[].Instances[]",
            Filters=ours,
        )
        return sorted(map(_machine, found), key=lambda machine: (machine.launched, machine.id))

    def launch(self, order: Order, scheduler: str) -> tuple[list[Machine], str]:
        """Those that started, and why any others did not. Raises if trying again cannot help."""
        tags = {"Name": self._name, CLUSTER: self._name, SOFTWARE: software.digest()}
        tags |= {DISK: str(order.disk // GiB), **({SCHEDULER: scheduler} if scheduler else {})}
        name, what = f"{self._name}-{os.urandom(6).hex()}", "launch machines"
        template = self._template(
            order, scheduler, [{"Key": k, "Value": v} for k, v in tags.items()]
        )
        self._aws.call(
            "ec2.create_launch_template", what, LaunchTemplateName=name, LaunchTemplateData=template
        )
        try:
            answer = self._aws.call("ec2.create_fleet", what, **self._fleet(order, name))
        except AwsError as error:
            if error.code not in _SCARCE and not _is_new_template(error.code):
                raise
            return [], error.diagnostics[0].cause
        finally:
            with suppress(AwsError):
                self._aws.call("ec2.delete_launch_template", what, LaunchTemplateName=name)
        started = [
            Machine(
                id,
                each["InstanceType"],
                order.is_spot,
                time.time(),
                order.disk,
                tags[SOFTWARE],
                scheduler,
            )
            for each in answer.get("Instances", ())
            for id in each["InstanceIds"]
        ]
        unsaid = {"ErrorCode": "InsufficientCapacity", "ErrorMessage": "it gave no reason"}
        errors = answer.get("Errors") or [unsaid]
        lasting = [error for error in errors if not _may_pass(error)]
        why = "{} ({})".format(*(map((lasting or errors)[0].get, ("ErrorMessage", "ErrorCode"))))
        if lasting and not started:
            remedy = "`dataspace cluster setup` checks access"
            raise UnavailableError(
                f"cannot {what}: {why}", _SPOT_ROLE if "ServiceLinkedRole" in why else remedy
            )
        return started, why if len(started) < order.number else ""

    def terminate(self, ids: Collection[str]) -> None:
        for batch in batched(ids, 500):
            self._terminate(batch)
        self._bucket.delete([NOTES + id for id in ids])

    def last_words(self, machine: Machine) -> str:
        """What there is to say why it never got to work."""
        if problem := read_note(self._bucket, machine.id).problem:
            return printable(problem)
        console = ""
        with suppress(AwsError), explained("read a console"):
            ec2 = self._aws.client("ec2", is_optional=True)
            console = ec2.get_console_output(InstanceId=machine.id, Latest=True).get("Output", "")
        # The script's own lines come before those of shutting down.
        lines = [
            line for line in console.splitlines() if "cloud-init" in line
        ] or console.splitlines()
        return printable("\n".join([machine.reason, *lines[-15:]]).strip())

    def _terminate(self, ids: Sequence[str], pauses: Sequence[float] = _PAUSES) -> None:
        """If EC2 does not yet know one of them, it ends none."""
        with tolerating("InvalidInstanceID.NotFound"):
            self._aws.call("ec2.terminate_instances", "end machines", InstanceIds=ids)
            return
        if pauses:
            time.sleep(pauses[0])
            self._terminate(ids, pauses[1:])
        elif half := len(ids) // 2:
            self._terminate(ids[:half], ())
            self._terminate(ids[half:], ())

    def _fleet(self, order: Order, template: str) -> dict[str, Any]:
        pools = [
            {"InstanceType": offer.name, "SubnetId": subnet}
            for offer in order.offers
            for subnet in self._deployment.subnets
        ]
        market, key = ("spot", "Spot") if order.is_spot else ("on-demand", "OnDemand")
        strategy = "price-capacity-optimized" if order.is_spot else "lowest-price"
        specification = {"LaunchTemplateName": template, "Version": "1"}
        return {
            "Type": "instant",
            "LaunchTemplateConfigs": [
                {"LaunchTemplateSpecification": specification, "Overrides": pools}
            ],
            "TargetCapacitySpecification": {
                "TotalTargetCapacity": order.number,
                f"{key}TargetCapacity": order.number,
                "DefaultTargetCapacityType": market,
            },
            f"{key}Options": {"AllocationStrategy": strategy},
        }

    def _template(self, order: Order, scheduler: str, tags: list[dict[str, str]]) -> dict[str, Any]:
        deployment, image = self._deployment, self.image
        disk: dict[str, Any] = {"VolumeSize": order.disk // GiB, "VolumeType": "gp3"}
        disk |= {"Encrypted": True, "DeleteOnTermination": True}
        disk |= {"KmsKeyId": deployment.kms_key} if deployment.kms_key else {}
        script = script_for(self._bucket, deployment, scheduler)
        return {
            "ImageId": image["ImageId"],
            "UserData": base64.b64encode(script.encode()).decode(),
            "IamInstanceProfile": {"Arn": deployment.profile_arn},
            "SecurityGroupIds": [deployment.security_group],
            "BlockDeviceMappings": [{"DeviceName": image["RootDeviceName"], "Ebs": disk}],
            "InstanceInitiatedShutdownBehavior": "terminate",
            # With one hop, no container on Docker's bridge can reach the metadata service.
            "MetadataOptions": {"HttpTokens": "required", "HttpPutResponseHopLimit": 1},
            "TagSpecifications": [
                {"ResourceType": kind, "Tags": tags} for kind in ("instance", "volume")
            ],
        }

    @cached_property
    def image(self) -> dict[str, Any]:
        what, id = "find the machines' base image", self._deployment.image_id
        if not id:
            found = self._aws.call("ssm.get_parameter", what, Name=_IMAGE.format(architecture()))
            return {"ImageId": found["Parameter"]["Value"], "RootDeviceName": "/dev/xvda"}
        for image in self._aws.call("ec2.describe_images", what, ImageIds=[id])["Images"]:
            return dict(image)
        raise NotFoundError(f"there is no image {id} in {self._deployment.region}")


def _may_pass(error: dict[str, str]) -> bool:
    """A new role takes a little while to be known to EC2."""
    is_new_role = "instance profile" in error.get("ErrorMessage", "").lower()
    code = error.get("ErrorCode", "")
    return code in _SCARCE or is_new_role or _is_new_template(code)


def _is_new_template(code: str) -> bool:
    return code.startswith("InvalidLaunchTemplate") and "NotFound" in code


def _machine(instance: Any) -> Machine:
    tags = {tag["Key"]: tag["Value"] for tag in instance.get("Tags", ())}
    return Machine(
        instance["InstanceId"],
        instance["InstanceType"],
        instance.get("InstanceLifecycle") == "spot",
        instance["LaunchTime"].timestamp(),
        int(tags.get(DISK, 0)) * GiB,
        tags.get(SOFTWARE, ""),
        tags.get(SCHEDULER, ""),
        instance["State"]["Name"],
        instance.get("StateReason", {}).get("Message", ""),
    )

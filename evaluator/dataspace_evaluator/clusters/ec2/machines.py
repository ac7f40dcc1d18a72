"""Launching, listing and ending a cluster's machines. EC2's tags are the only record of them."""

import base64
import os
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from msgspec import Struct

from ...core.aws import AwsDeniedError, AwsError, explained, tolerating
from ...core.batching import batched
from ...core.diagnostics import printable
from ...core.errors import NotFoundError, UsageError
from ...storage.s3.bucket import Bucket
from .. import software
from .deployment import NOTES, Deployment, name_of, read_note
from .instance_selection import MIN_DISK, Order
from .launch_errors import FREE_PLAN, Refusal, chief
from .pricing import SYSTEM_DISK, GiB, architecture, disk_speed
from .startup import script_for

CLUSTER, SOFTWARE, SCHEDULER, DISK = (
    f"dataspace:{tag}" for tag in ("cluster", "software", "scheduler", "disk")
)

_IMAGE = "/aws/service/ami-amazon-linux-latest/al2023-ami-kernel-default-{}"
_PAUSES = 1.0, 2.0, 4.0
_WRONG_TYPE = "InvalidParameterCombination"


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

    def launch(self, order: Order, scheduler: str) -> tuple[list[Machine], Refusal | None]:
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
            refusal = Refusal(error.code, error.message)
            if refusal.reason == "lasting":
                raise refusal.as_error() if error.code == _WRONG_TYPE else error from None
            return [], refusal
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
        errors = answer.get("Errors", ())
        refusal = chief(
            [Refusal(e.get("ErrorCode", ""), e.get("ErrorMessage", "")) for e in errors]
        )
        if refusal.reason == "lasting" and not started:
            raise refusal.as_error()
        return started, refusal if len(started) < order.number else None

    def try_launch(self) -> str:
        """Ask EC2 whether it would launch a worker, and return why not, if that is certain."""
        deployment = self._deployment
        usual = "m6g.large" if architecture() == "arm64" else "m5.large"
        try:
            self._aws.call(
                "ec2.run_instances",
                "launch machines",
                DryRun=True,
                MinCount=1,
                MaxCount=1,
                ImageId=self.image["ImageId"],
                InstanceType=next(iter(deployment.instance_types), usual),
                SubnetId=deployment.subnets[0],
                SecurityGroupIds=[deployment.security_group],
                IamInstanceProfile={"Arn": deployment.profile_arn},
                **self._launch_settings(MIN_DISK, 2, [{"Key": CLUSTER, "Value": self._name}]),
            )
        except AwsError as error:
            if error.code == _WRONG_TYPE:
                return f"{error.diagnostics[0].cause}; {FREE_PLAN}"
            if isinstance(error, AwsDeniedError):
                return error.diagnostics[0].cause
        return ""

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
        deployment, cpus = self._deployment, min(offer.cpus for offer in order.offers)
        script = script_for(self._bucket, deployment, scheduler)
        return {
            "ImageId": self.image["ImageId"],
            "UserData": base64.b64encode(script.encode()).decode(),
            "IamInstanceProfile": {"Arn": deployment.profile_arn},
            "SecurityGroupIds": [deployment.security_group],
            **self._launch_settings(order.disk, cpus, tags),
        }

    def _launch_settings(self, size: int, cpus: int, tags: list[dict[str, str]]) -> dict[str, Any]:
        image, key = self.image, self._deployment.kms_key
        # EC2 refuses a disk that is smaller than its image, and execs must keep their room.
        extra = max(_root_size(image) - SYSTEM_DISK // GiB, 0)
        disk: dict[str, Any] = {"VolumeSize": size // GiB + extra, "VolumeType": "gp3"}
        disk["Throughput"], disk["Iops"] = disk_speed(cpus)
        disk |= {"Encrypted": True, "DeleteOnTermination": True}
        disk |= {"KmsKeyId": key} if key else {}
        return {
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
            if (built_for := image.get("Architecture")) not in (None, architecture()):
                cause = f"the base image {id} is for {built_for}, and machines are {architecture()}"
                raise UsageError(cause, "they have the architecture of the machine that rents them")
            return dict(image)
        raise NotFoundError(f"there is no image {id} in {self._deployment.region}")


def _root_size(image: dict[str, Any]) -> int:
    """Return the size of an image's root volume in GiB, or 0 if it is not known."""
    for mapping in image.get("BlockDeviceMappings", ()):
        if mapping["DeviceName"] == image["RootDeviceName"]:
            return int(mapping.get("Ebs", {}).get("VolumeSize", 0))
    return 0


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

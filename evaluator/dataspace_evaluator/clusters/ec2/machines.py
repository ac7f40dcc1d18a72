"""Launches, lists and terminates a cluster's machines. EC2's tags are the only record of them."""

import base64
import logging
import os
import time
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any

from msgspec import Struct

from ...core.aws import AwsDeniedError, AwsError, best_effort, tolerating
from ...core.batching import batched
from ...core.diagnostics import printable
from ...core.errors import NotFoundError, UsageError
from ...storage.s3.bucket import Bucket
from .. import software
from .deployment import STATUS_PREFIX, Deployment, cluster_name, read_status
from .instance_selection import MIN_DISK_BYTES, LaunchRequest
from .launch_errors import FREE_PLAN_REMEDY, LaunchFailure, main_failure
from .pricing import SYSTEM_DISK_BYTES, GiB, architecture, disk_speed
from .startup import startup_script

log = logging.getLogger(__name__)

CLUSTER_TAG = "dataspace:cluster"
SOFTWARE_TAG = "dataspace:software"
SCHEDULER_TAG = "dataspace:scheduler"
DISK_TAG = "dataspace:disk"

_IMAGE_PARAMETER = "/aws/service/ami-amazon-linux-latest/al2023-ami-kernel-default-{}"
_TERMINATE_PAUSES_SECONDS = 1.0, 2.0, 4.0
_WRONG_TYPE_CODE = "InvalidParameterCombination"


class Machine(Struct, frozen=True, kw_only=True):
    """An EC2 instance of the cluster."""

    id: str
    type: str
    is_spot: bool
    launched: float
    disk: int
    software: str
    """The digest of the code that the machine runs."""
    scheduler: str
    """The id of the machine that it works for. It is empty if this machine is a scheduler."""
    state: str = "pending"
    state_reason: str = ""
    """Why EC2 ended the machine, if it has."""

    @property
    def is_alive(self) -> bool:
        return self.state in ("pending", "running")


class Machines:
    """Makes the calls to EC2 for the machines of one cluster."""

    def __init__(self, bucket: Bucket, deployment: Deployment) -> None:
        self._bucket = bucket
        self._deployment = deployment
        self._aws = bucket.aws
        self._name = cluster_name(bucket)

    def list_all(self) -> list[Machine]:
        """Return them oldest first. A new one may be missing, and an ended one stays an hour."""
        found = self._aws.each(
            "ec2.describe_instances",
            "list the cluster's machines",
            "Reservations[].Instances[]",
            Filters=[{"Name": f"tag:{CLUSTER_TAG}", "Values": [self._name]}],
        )
        return sorted(map(_parse_instance, found), key=lambda each: (each.launched, each.id))

    def launch(
        self, request: LaunchRequest, scheduler: str
    ) -> tuple[list[Machine], LaunchFailure | None]:
        """Return the machines that started, and why any did not. Raise if a retry cannot help."""
        name = f"{self._name}-{os.urandom(6).hex()}"
        what = "launch machines"
        template = self._template(request, scheduler)
        self._aws.call(
            "ec2.create_launch_template", what, LaunchTemplateName=name, LaunchTemplateData=template
        )
        try:
            answer = self._aws.call("ec2.create_fleet", what, **self._fleet_params(request, name))
        except AwsError as error:
            failure = LaunchFailure(error.code, error.message)
            if failure.reason != "permanent":
                return [], failure
            if error.code == _WRONG_TYPE_CODE:
                raise failure.as_error() from error
            raise
        finally:
            with best_effort(f"delete the launch template {name}"):
                self._aws.call("ec2.delete_launch_template", what, LaunchTemplateName=name)
        started = [
            Machine(
                id=id,
                type=group["InstanceType"],
                is_spot=request.is_spot,
                launched=time.time(),
                disk=request.disk,
                software=software.digest(),
                scheduler=scheduler,
            )
            for group in answer.get("Instances", ())
            for id in group["InstanceIds"]
        ]
        if len(started) >= request.number:
            return started, None
        errors = answer.get("Errors", ())
        failure = main_failure(
            [LaunchFailure(e.get("ErrorCode", ""), e.get("ErrorMessage", "")) for e in errors]
        )
        if failure.reason == "permanent" and not started:
            raise failure.as_error()
        return started, failure

    def dry_run_launch(self) -> str:
        """Ask EC2 whether it would launch a worker, and return why not, if that is certain."""
        deployment = self._deployment
        default_type = "m6g.large" if architecture() == "arm64" else "m5.large"
        try:
            self._aws.call(
                "ec2.run_instances",
                "launch machines",
                DryRun=True,
                MinCount=1,
                MaxCount=1,
                ImageId=self.image["ImageId"],
                InstanceType=next(iter(deployment.instance_types), default_type),
                SubnetId=deployment.subnets[0],
                SecurityGroupIds=[deployment.security_group],
                IamInstanceProfile={"Arn": deployment.profile_arn},
                **self._launch_settings(MIN_DISK_BYTES, 2, {CLUSTER_TAG: self._name}),
            )
        except AwsError as error:
            log.debug("EC2 answered the dry run with %s", error.code)
            if error.code == _WRONG_TYPE_CODE:
                return f"{error.diagnostics[0].cause}; {FREE_PLAN_REMEDY}"
            if isinstance(error, AwsDeniedError):
                return error.diagnostics[0].cause
        return ""

    def terminate(self, ids: Collection[str]) -> None:
        """Terminate these machines, and delete their statuses."""
        for batch in batched(ids, 500):
            self._terminate(batch)
        self._bucket.delete([STATUS_PREFIX + id for id in ids])

    def explain_failed_boot(self, machine: Machine) -> str:
        """Return the problem that the machine reported, or else the end of its console's output."""
        if problem := read_status(self._bucket, machine.id).problem:
            return printable(problem)
        console = ""
        with best_effort(f"read the console of {machine.id}"):
            ec2 = self._aws.client("ec2", is_optional=True)
            console = ec2.get_console_output(InstanceId=machine.id, Latest=True).get("Output", "")
        # The start-up script's lines are followed by many about shutting down, which say nothing.
        lines = console.splitlines()
        lines = [line for line in lines if "cloud-init" in line] or lines
        return printable("\n".join([machine.state_reason, *lines[-15:]]).strip())

    def _terminate(
        self, ids: Sequence[str], pauses: Sequence[float] = _TERMINATE_PAUSES_SECONDS
    ) -> None:
        """Retry, and then bisect, since EC2 ends none of a batch if it does not know one id."""
        with tolerating("InvalidInstanceID.NotFound"):
            self._aws.call("ec2.terminate_instances", "end machines", InstanceIds=ids)
            return
        if pauses:
            time.sleep(pauses[0])
            self._terminate(ids, pauses[1:])
        elif half := len(ids) // 2:
            self._terminate(ids[:half], ())
            self._terminate(ids[half:], ())
        else:
            log.info("cannot terminate %s, which EC2 does not know", ids[0])

    def _fleet_params(self, request: LaunchRequest, template: str) -> dict[str, Any]:
        pools = [
            {"InstanceType": each.name, "SubnetId": subnet}
            for each in request.instance_types
            for subnet in self._deployment.subnets
        ]
        market, key = ("spot", "Spot") if request.is_spot else ("on-demand", "OnDemand")
        strategy = "price-capacity-optimized" if request.is_spot else "lowest-price"
        specification = {"LaunchTemplateName": template, "Version": "1"}
        return {
            "Type": "instant",
            "LaunchTemplateConfigs": [
                {"LaunchTemplateSpecification": specification, "Overrides": pools}
            ],
            "TargetCapacitySpecification": {
                "TotalTargetCapacity": request.number,
                f"{key}TargetCapacity": request.number,
                "DefaultTargetCapacityType": market,
            },
            f"{key}Options": {"AllocationStrategy": strategy},
        }

    def _template(self, request: LaunchRequest, scheduler: str) -> dict[str, Any]:
        deployment = self._deployment
        cpus = min(each.cpus for each in request.instance_types)
        script = startup_script(self._bucket, deployment, scheduler)
        tags = {
            "Name": self._name,
            CLUSTER_TAG: self._name,
            SOFTWARE_TAG: software.digest(),
            DISK_TAG: str(request.disk // GiB),
        }
        if scheduler:
            tags[SCHEDULER_TAG] = scheduler
        return {
            "ImageId": self.image["ImageId"],
            "UserData": base64.b64encode(script.encode()).decode(),
            "IamInstanceProfile": {"Arn": deployment.profile_arn},
            "SecurityGroupIds": [deployment.security_group],
            **self._launch_settings(request.disk, cpus, tags),
        }

    def _launch_settings(self, disk_bytes: int, cpus: int, tags: dict[str, str]) -> dict[str, Any]:
        """Return the settings that a real launch and a dry run share."""
        image = self.image
        # EC2 refuses a disk that is smaller than its image, and execs must keep their room.
        extra = max(_root_volume_gib(image) - SYSTEM_DISK_BYTES // GiB, 0)
        disk: dict[str, Any] = {"VolumeSize": disk_bytes // GiB + extra, "VolumeType": "gp3"}
        disk["Throughput"], disk["Iops"] = disk_speed(cpus)
        disk |= {"Encrypted": True, "DeleteOnTermination": True}
        if self._deployment.kms_key:
            disk["KmsKeyId"] = self._deployment.kms_key
        tag_list = [{"Key": key, "Value": value} for key, value in tags.items()]
        return {
            "BlockDeviceMappings": [{"DeviceName": image["RootDeviceName"], "Ebs": disk}],
            "InstanceInitiatedShutdownBehavior": "terminate",
            # With one hop, no container on Docker's bridge can reach the metadata service.
            "MetadataOptions": {"HttpTokens": "required", "HttpPutResponseHopLimit": 1},
            "TagSpecifications": [
                {"ResourceType": kind, "Tags": tag_list} for kind in ("instance", "volume")
            ],
        }

    @cached_property
    def image(self) -> dict[str, Any]:
        """EC2's description of the base image. Reading this raises if the image will not do."""
        what = "find the machines' base image"
        id = self._deployment.image_id
        if not id:
            name = _IMAGE_PARAMETER.format(architecture())
            found = self._aws.call("ssm.get_parameter", what, Name=name)
            return {"ImageId": found["Parameter"]["Value"], "RootDeviceName": "/dev/xvda"}
        for image in self._aws.call("ec2.describe_images", what, ImageIds=[id])["Images"]:
            if (built_for := image.get("Architecture")) not in (None, architecture()):
                cause = f"the base image {id} is for {built_for}, and machines are {architecture()}"
                raise UsageError(cause, "they have the architecture of the machine that rents them")
            return dict(image)
        raise NotFoundError(f"there is no image {id} in {self._deployment.region}")


def _root_volume_gib(image: dict[str, Any]) -> int:
    """Return the size of an image's root volume in GiB, or 0 if it is not known."""
    for mapping in image.get("BlockDeviceMappings", ()):
        if mapping["DeviceName"] == image["RootDeviceName"]:
            return int(mapping.get("Ebs", {}).get("VolumeSize", 0))
    return 0


def _parse_instance(instance: Any) -> Machine:
    tags = {tag["Key"]: tag["Value"] for tag in instance.get("Tags", ())}
    return Machine(
        id=instance["InstanceId"],
        type=instance["InstanceType"],
        is_spot=instance.get("InstanceLifecycle") == "spot",
        launched=instance["LaunchTime"].timestamp(),
        disk=int(tags.get(DISK_TAG, 0)) * GiB,
        software=tags.get(SOFTWARE_TAG, ""),
        scheduler=tags.get(SCHEDULER_TAG, ""),
        state=instance["State"]["Name"],
        state_reason=instance.get("StateReason", {}).get("Message", ""),
    )

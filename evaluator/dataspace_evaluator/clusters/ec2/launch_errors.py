"""Why EC2 launched fewer machines than it was asked for, and whether asking again can help."""

from collections.abc import Sequence
from typing import Literal, get_args

from msgspec import Struct

from ...core.errors import UnavailableError

FREE_PLAN_REMEDY = (
    "on AWS's free plan, run `dataspace cluster setup --instance-type m7i-flex.large`, "
    "or upgrade the plan"
)

_SPOT_ROLE_REMEDY = "run `aws iam create-service-linked-role --aws-service-name spot.amazonaws.com`"
_QUOTA_CODES = {"InstanceLimitExceeded", "MaxSpotInstanceCountExceeded", "VcpuLimitExceeded"}
_CAPACITY_CODES = {
    "InsufficientCapacity",
    "InsufficientFreeAddressesInSubnet",
    "InsufficientInstanceCapacity",
    "InsufficientVolumeCapacity",
    "InternalError",
    "RequestLimitExceeded",
    "ServiceUnavailable",
    "SpotMaxPriceTooLow",
    "UnfulfillableCapacity",
    "VolumeLimitExceeded",
}
_NOT_OFFERED_CODES = {"InvalidFleetConfiguration", "Unsupported"}

Reason = Literal["propagating", "capacity", "quota", "permanent", "not offered"]
"""Why a launch failed. If its pools give several reasons, the earliest here stands for all."""


class LaunchFailure(Struct, frozen=True):
    """An error that EC2 gave for a request, or for one of its pools: a type in a subnet."""

    code: str
    message: str

    def __str__(self) -> str:
        return f"{self.message} ({self.code})"

    @property
    def reason(self) -> Reason:
        code = self.code
        # EC2 takes a while to know a new template or profile, and has no code for the latter.
        is_new_template = code.startswith("InvalidLaunchTemplate") and "NotFound" in code
        if is_new_template or "instance profile" in self.message.lower():
            return "propagating"
        if code in _QUOTA_CODES:
            return "quota"
        if code in _NOT_OFFERED_CODES:
            return "not offered"
        return "capacity" if code in _CAPACITY_CODES else "permanent"

    def as_error(self) -> UnavailableError:
        remedy = "check your permissions, and the options of `dataspace cluster setup`"
        if "ServiceLinkedRole" in self.code:
            remedy = _SPOT_ROLE_REMEDY
        elif self.code == "InvalidParameterCombination":
            remedy = FREE_PLAN_REMEDY
        return UnavailableError(f"cannot launch machines: {self}", remedy)


def main_failure(failures: Sequence[LaunchFailure]) -> LaunchFailure:
    """Return the failure that stands for all pools. It is permanent only if none may do better."""
    if not failures:
        return LaunchFailure("InsufficientCapacity", "it gave no reason")
    return min(failures, key=lambda failure: get_args(Reason).index(failure.reason))

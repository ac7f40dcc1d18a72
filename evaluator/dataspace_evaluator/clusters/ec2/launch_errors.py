"""Why EC2 launched fewer machines than it was asked for, and whether asking again can help."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from ...core.errors import UnavailableError

FREE_PLAN = (
    "on AWS's free plan, run `dataspace cluster setup --instance-type m7i-flex.large`, "
    "or upgrade the plan"
)

_SPOT_ROLE = "run `aws iam create-service-linked-role --aws-service-name spot.amazonaws.com`"
_QUOTA = {"InstanceLimitExceeded", "MaxSpotInstanceCountExceeded", "VcpuLimitExceeded"}
_CAPACITY = {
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
_NOT_OFFERED = {"InvalidFleetConfiguration", "Unsupported"}

Reason = Literal["too new", "capacity", "quota", "lasting", "not offered"]
"""Of the reasons that a fleet's pools give, the earliest of these stands for the fleet."""
_ORDER: tuple[Reason, ...] = ("too new", "capacity", "quota", "lasting", "not offered")


class Refusal(Struct, frozen=True):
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
            return "too new"
        if code in _QUOTA:
            return "quota"
        if code in _NOT_OFFERED:
            return "not offered"
        return "capacity" if code in _CAPACITY else "lasting"

    def as_error(self) -> UnavailableError:
        remedy = "check your permissions, and the options of `dataspace cluster setup`"
        if "ServiceLinkedRole" in self.code:
            remedy = _SPOT_ROLE
        elif self.code == "InvalidParameterCombination":
            remedy = FREE_PLAN
        return UnavailableError(f"cannot launch machines: {self}", remedy)


def chief(refusals: Sequence[Refusal]) -> Refusal:
    """Return the refusal that stands for a fleet. It is lasting only if no pool could do better."""
    unsaid = Refusal("InsufficientCapacity", "it gave no reason")
    return min(refusals, key=lambda refusal: _ORDER.index(refusal.reason), default=unsaid)

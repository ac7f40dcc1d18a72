"""What AWS keeps of a cluster: its settings, its TLS key, and the status of each machine."""

import logging

from msgspec import DecodeError, Struct, json

from ...core.digests import digest_of
from ...core.errors import DamagedError, UsageError, newer_format
from ...storage.s3.bucket import Bucket

log = logging.getLogger(__name__)

FORMAT = 1
SETTINGS_KEY = "cluster/settings.json"
STATUS_PREFIX = "cluster/machines/"
SOFTWARE_PREFIX = "cluster/software/"
SCHEDULER_PORT = 8786

# The reasons that a worker gives for leaving. Each completes "the machine ...".
IDLE = "was idle"
INTERRUPTED = "was taken back by EC2"


class Deployment(Struct, kw_only=True):
    """A cluster's settings, as `cluster setup` stores them in the shared store's bucket."""

    format: int = FORMAT
    region: str = ""
    subnets: list[str] = []
    security_group: str = ""
    role: str = ""
    """The user's own IAM role. If it is empty, setup makes one with the cluster's name."""
    role_arn: str = ""
    profile_arn: str = ""
    sources: list[str] = []
    """The buckets, or prefixes in them, that workers may read."""
    kms_key: str = ""
    source_keys: list[str] = []
    store_key: str = ""
    """The KMS key with which the store's bucket encrypts, if it is not `kms_key` or AWS's own."""
    source_bucket_keys: list[str] = []
    """The KMS keys with which the buckets of the sources encrypt, other than AWS's own."""
    allow: list[str] = []
    """The networks that clients connect from. If there are none, each client adds its address."""
    instance_types: list[str] = []
    image_id: str = ""
    max_dollars_per_hour: float = 10.0
    idle_seconds: float = 300.0
    boot_seconds: float = 600.0

    def require_region(self, region: str) -> None:
        """Raise `UsageError` if the cluster is in another region."""
        if region != self.region:
            raise UsageError(f"the cluster is in {self.region}", f"set AWS_REGION={self.region}")


class MachineStatus(Struct, omit_defaults=True):
    """What a machine writes about itself: a scheduler's addresses, or why it could not start."""

    address: str = ""
    public_address: str = ""
    problem: str = ""


def cluster_name(bucket: Bucket) -> str:
    """Return the name of the role, security group and so on. Each store has its own cluster."""
    return f"dataspace-{digest_of(bucket.url.encode())[:10]}"


def tls_parameter(bucket: Bucket) -> str:
    """Return the name under which Parameter Store has the cluster's certificate and key."""
    return f"/dataspace/{cluster_name(bucket)}/key"


def read_tls_pem(bucket: Bucket) -> str:
    """Return the cluster's certificate and private key, in one PEM text."""
    name = tls_parameter(bucket)
    found = bucket.aws.call("ssm.get_parameter", f"read {name}", Name=name, WithDecryption=True)
    return str(found["Parameter"]["Value"])


def find_deployment(bucket: Bucket) -> Deployment | None:
    """Return the stored settings, or None if no cluster has been set up for this store."""
    if (data := bucket.read(SETTINGS_KEY)) is None:
        return None
    try:
        found = json.decode(data, type=Deployment)
    except DecodeError as error:
        remedy = "delete it, and run `dataspace cluster setup`"
        raise DamagedError(f"{bucket.url}/{SETTINGS_KEY} is damaged: {error}", remedy) from None
    if found.format > FORMAT:
        raise newer_format(f"the cluster of {bucket.url}", found.format)
    return found


def read_deployment(bucket: Bucket) -> Deployment:
    """Return the stored settings. Raise `UsageError` if there is no cluster in this region."""
    if not (found := find_deployment(bucket)):
        raise UsageError(f"{bucket.url} has no cluster", "run `dataspace cluster setup`")
    found.require_region(bucket.aws.region)
    return found


def read_status(bucket: Bucket, machine_id: str) -> MachineStatus:
    """Return a machine's status, which is empty if it has not written one that can be read."""
    try:
        return json.decode(bucket.read(STATUS_PREFIX + machine_id) or b"{}", type=MachineStatus)
    except DecodeError:
        log.debug("ignoring the status of %s", machine_id, exc_info=True)
        return MachineStatus()


def write_status(bucket: Bucket, machine_id: str, status: MachineStatus) -> None:
    bucket.write(STATUS_PREFIX + machine_id, json.encode(status))

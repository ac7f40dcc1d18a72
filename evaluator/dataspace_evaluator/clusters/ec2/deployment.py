"""What the store keeps of a cluster: its settings, and what its machines say of themselves."""

from msgspec import DecodeError, Struct, json

from ...core.digests import digest_of
from ...core.errors import DamagedError, UsageError, newer_format
from ...storage.s3.bucket import Bucket

FORMAT = 1
SETTINGS, NOTES, SOFTWARE = "cluster/settings.json", "cluster/machines/", "cluster/software/"
PORT = 8786
IDLE, INTERRUPTED = "was idle", "was taken back by EC2"
"""Why a worker leaves."""


class Deployment(Struct, kw_only=True):
    format: int = FORMAT
    region: str = ""
    subnets: list[str] = []
    security_group: str = ""
    role: str = ""
    """A lab's own. If there is none, the cluster has one under its name."""
    role_arn: str = ""
    profile_arn: str = ""
    sources: list[str] = []
    """The buckets, or prefixes in them, that workers may read."""
    kms_key: str = ""
    source_keys: list[str] = []
    store_key: str = ""
    """The KMS key with which the store's bucket encrypts, if it is not `kms_key` or AWS's own."""
    source_bucket_keys: list[str] = []
    """Likewise for the buckets of the sources."""
    allow: list[str] = []
    """The networks that clients connect from. If there are none, each client admits itself."""
    instance_types: list[str] = []
    image_id: str = ""
    max_dollars_per_hour: float = 10.0
    idle_seconds: float = 300.0
    boot_seconds: float = 600.0

    def require_region(self, region: str) -> None:
        if region != self.region:
            raise UsageError(f"the cluster is in {self.region}", f"set AWS_REGION={self.region}")


class Note(Struct, omit_defaults=True):
    """A scheduler's addresses, or why a machine gave up."""

    address: str = ""
    public_address: str = ""
    problem: str = ""


def name_of(bucket: Bucket) -> str:
    """That of the role, the security group and so on. Each store has a cluster of its own."""
    return f"dataspace-{digest_of(bucket.url.encode())[:10]}"


def key_parameter(bucket: Bucket) -> str:
    return f"/dataspace/{name_of(bucket)}/key"


def find_deployment(bucket: Bucket) -> Deployment | None:
    if (data := bucket.read(SETTINGS)) is None:
        return None
    try:
        found = json.decode(data, type=Deployment)
    except DecodeError as error:
        remedy = "delete it, and run `dataspace cluster setup`"
        raise DamagedError(f"{bucket.url}/{SETTINGS} is damaged: {error}", remedy) from None
    if found.format > FORMAT:
        raise newer_format(f"the cluster of {bucket.url}", found.format)
    return found


def read_deployment(bucket: Bucket) -> Deployment:
    if not (found := find_deployment(bucket)):
        raise UsageError(f"{bucket.url} has no cluster", "run `dataspace cluster setup`")
    found.require_region(bucket.aws.region)
    return found


def read_note(bucket: Bucket, machine: str) -> Note:
    try:
        return json.decode(bucket.read(NOTES + machine) or b"{}", type=Note)
    except DecodeError:
        return Note()


def write_note(bucket: Bucket, machine: str, note: Note) -> None:
    bucket.write(NOTES + machine, json.encode(note))

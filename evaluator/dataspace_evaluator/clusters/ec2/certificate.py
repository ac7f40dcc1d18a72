"""The cluster's certificate and key, which reach its machines through Parameter Store."""

from distributed import Security

from ...storage.s3.bucket import Bucket
from ..dask.tls import security_of
from .deployment import key_parameter


def cluster_security(bucket: Bucket) -> Security:
    name = key_parameter(bucket)
    found = bucket.aws.call("ssm.get_parameter", f"read {name}", Name=name, WithDecryption=True)
    return security_of(found["Parameter"]["Value"], name)

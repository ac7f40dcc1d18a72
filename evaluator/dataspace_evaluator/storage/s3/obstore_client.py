"""Setting up obstore to reach the bucket that botocore would, with the same credentials."""

import logging
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any

import obstore
from obstore.exceptions import BaseError
from obstore.store import S3Store

from ...core import aws

log = logging.getLogger(__name__)


@lru_cache(16)
def obstore_client(connection: aws.Aws, bucket: str, region: str) -> S3Store | None:
    """Return a client with botocore's settings, or None if obstore cannot follow them."""

    def credentials() -> Any:
        found = connection.credentials()
        return {
            "access_key_id": found.access_key,
            "secret_access_key": found.secret_key,
            "token": found.token,
            "expires_at": datetime.now(UTC) + timedelta(minutes=6),
        }

    client = connection.client("s3", region).meta
    has_own_authority = connection.setting("ca_bundle") and client.endpoint_url.startswith("https:")
    if has_own_authority or not connection.credentials():
        log.debug("using only botocore for %s: there is a CA bundle, or no credentials", bucket)
        return None
    endpoint = client.endpoint_url.rstrip("/")
    region = client.region_name.replace("aws-global", "us-east-1")
    options_by_url: dict[str, Any] = {}
    if aws.is_amazon_s3(endpoint) and "." not in bucket:
        virtual_host = f"https://{bucket}.s3.{region}.amazonaws.com"
        options_by_url[virtual_host] = {"virtual_hosted_style_request": True}
    path_style = {"endpoint": endpoint, "virtual_hosted_style_request": False}
    options_by_url[f"{endpoint}/{bucket}"] = path_style
    for url, options in options_by_url.items():
        try:
            store = S3Store(
                bucket,
                region=region,
                client_options={"allow_http": url.startswith("http:"), "timeout": "120s"},
                retry_config={"max_retries": 2},
                credential_provider=credentials,
                **options,
            )
            # obstore reads AWS_ENDPOINT_URL and its like by rules of its own, which can lead to
            # another bucket. Signing a URL shows where it would go, and sends nothing.
            if obstore.sign(store, "GET", "k", timedelta(minutes=1)).startswith(f"{url}/k?"):
                return store
        except BaseError as error:
            # For example, the system may have no certificates, while botocore has its own.
            log.debug("cannot set up obstore for %s: %s", bucket, type(error).__name__)
    log.debug("using only botocore for %s: obstore cannot use the same address", bucket)
    return None

"""Calling AWS with the user's standard settings, and saying in our terms why a call failed."""

import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import chain
from typing import Any, TypeVar

import botocore.exceptions as failures
import botocore.session
from botocore import UNSIGNED
from botocore.config import Config

from .errors import DataspaceError, DeniedError, NotFoundError, UnavailableError, UsageError

Result = TypeVar("Result")

ATTEMPTS = 8
"""Of a call that is throttled, fails with a 5xx or loses its connection."""

_EXPIRED = {"ExpiredToken", "ExpiredTokenException", "RequestExpired", "TokenRefreshRequired"}
_LOGIN_FAILURES = (
    failures.SSOError,
    failures.TokenRetrievalError,
    failures.LoginError,
    failures.CredentialRetrievalError,
    failures.RefreshWithMFAUnsupportedError,
)
_LOG_IN = "set AWS_PROFILE or AWS_ACCESS_KEY_ID, or log in again, as with `aws sso login`"


class AwsError(DataspaceError):
    code = ""
    """AWS's own name for it."""
    message = ""
    """AWS's own words for it."""


class AwsUnavailableError(AwsError, UnavailableError): ...


class AwsLoginError(AwsUnavailableError):
    """Credentials are set up, but they have expired or cannot be had."""


class AwsDeniedError(AwsError, DeniedError): ...


class AwsNotFoundError(AwsError, NotFoundError): ...


class Aws:
    """Safe to use from any thread."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._credentials: list[Any]
        """Empty until they have been looked for, which is slow if there are none."""
        self.bucket_regions: dict[str, str] = {}
        """The answers of `region_of` so far."""
        self._start_afresh()

    @property
    def region(self) -> str:
        return os.environ.get("AWS_REGION") or str(self.setting("region") or "")

    def setting(self, name: str) -> Any:
        with explained("read AWS's settings"):
            return self.session.get_config_variable(name)

    def credentials(self) -> Any:
        """As of now, or None if there are none."""
        with explained("get AWS credentials"):
            with self._lock:
                self._credentials = self._credentials or [self.session.get_credentials()]
            [found] = self._credentials
            return found and found.get_frozen_credentials()

    def client(
        self,
        service: str,
        region: str = "",
        *,
        is_anonymous: bool = False,
        is_optional: bool = False,
        is_virtual_hosted: bool = False,
    ) -> Any:
        """What can be done without is not worth waiting for."""
        key = service, region, is_anonymous, is_optional, is_virtual_hosted
        with self._lock, explained("read AWS's settings"):
            if key not in self._clients:
                attempts = 2 if is_optional else self.setting("max_attempts") or ATTEMPTS
                config = Config(
                    retries={"mode": "standard", "total_max_attempts": attempts},
                    max_pool_connections=128,
                    connect_timeout=10,
                    signature_version=UNSIGNED if is_anonymous else _SIGNATURES.get(service),
                    s3={"addressing_style": "virtual"} if is_virtual_hosted else None,
                )
                region = region or self.region
                try:
                    self._clients[key] = self.session.create_client(
                        service, region or None, config=config
                    )
                except ValueError as error:
                    raise UsageError(str(error), "check AWS_ENDPOINT_URL") from None
            return self._clients[key]

    def region_of(self, bucket: str) -> str:
        """Ask once where a bucket is. The answer is empty if its service does not say."""
        if bucket not in self.bucket_regions:
            try:
                answer = self.client("s3", is_optional=True).head_bucket(Bucket=bucket)
            except failures.ClientError as error:
                answer = error.response  # A denial names the region too.
            except failures.BotoCoreError:
                return ""
            headers = answer.get("ResponseMetadata", {}).get("HTTPHeaders", {})
            self.bucket_regions[bucket] = headers.get("x-amz-bucket-region", "")
        return self.bucket_regions[bucket]

    def call(self, action: str, what: str, /, **params: Any) -> Any:
        """`action` is as in `s3.put_object`, and `what` completes "cannot ..." in an error."""
        service, operation = action.split(".")
        return self.using(service, what, lambda client: _perform(client, operation, params))

    def using(self, service: str, what: str, use: Callable[[Any], Result]) -> Result:
        """`use` takes a client, and is called again if that one's credentials have expired."""
        try:
            with explained(what):
                return use(self.client(service))
        except AwsError as error:
            if error.code not in _EXPIRED:
                raise
        self._start_afresh()  # The user, or some agent, may have written new credentials since.
        with explained(what):
            return use(self.client(service))

    def each(self, action: str, what: str, items: str, /, **params: Any) -> Iterator[Any]:
        """The items of every page of an answer. `items` is a JMESPath."""
        service, operation = action.split(".")

        def start(client: Any) -> Iterator[Any]:
            found = client.get_paginator(operation).paginate(**params).search(items)
            return chain([next(found, None)], found)

        with explained(what):
            yield from filter(None, self.using(service, what, start))

    def _start_afresh(self) -> None:
        with self._lock:
            self.session = botocore.session.get_session()
            self._clients: dict[tuple[str, str, bool, bool, bool], Any] = {}
            self._credentials = []


_SIGNATURES = {"s3": "s3v4"}
"""Left to itself, botocore signs URLs in a way that newer regions refuse."""


def _perform(client: Any, operation: str, params: dict[str, Any]) -> Any:
    try:
        return getattr(client, operation)(**params)
    except failures.ClientError as error:
        # A HEAD has no body to say why it was refused, as for expired credentials. A GET has.
        if operation == "head_object" and error.response["Error"].get("Code") == "400":
            client.get_object(**params, Range="bytes=0-0")["Body"].close()
        raise


def is_amazon_s3(endpoint: str) -> bool:
    """Whether this is one of S3's ordinary addresses, as opposed to another service's."""
    return bool(re.fullmatch(r"https://s3(\.[\w-]+)?\.amazonaws\.com/?", endpoint))


def connect() -> Aws:
    """One for each process and environment, since making a client is slow."""
    settings = (item for item in os.environ.items() if item[0].startswith("AWS_"))
    return _connection(os.getpid(), frozenset(settings))


@lru_cache(4)
def _connection(*_: object) -> Aws:
    return Aws()


@contextmanager
def tolerating(*codes: str) -> Iterator[None]:
    try:
        yield
    except AwsError as error:
        if error.code not in codes:
            raise


@contextmanager
def explained(what: str) -> Iterator[None]:
    try:
        yield
    except failures.ClientError as error:
        raise _refusal(what, error.response) from None
    except (failures.NoCredentialsError, failures.PartialCredentialsError):
        raise AwsDeniedError(f"cannot {what}: there are no AWS credentials", _LOG_IN) from None
    except _LOGIN_FAILURES as error:
        raise AwsLoginError(f"cannot {what}: {error}", _LOG_IN) from None
    except failures.NoRegionError:
        raise UsageError(f"cannot {what}: no AWS region is set", "set AWS_REGION") from None
    except failures.ParamValidationError as error:
        said = str(error).splitlines()[-1].partition(": Bucket name must")[0]
        raise UsageError(f"cannot {what}: {said}") from None
    except failures.BotoCoreError as error:
        remedy = "check the network, AWS_ENDPOINT_URL and AWS_PROFILE"
        raise AwsUnavailableError(f"cannot {what}: {error}", remedy) from None


def _refusal(what: str, response: Any) -> AwsError:
    code, message = (response.get("Error", {}).get(name) or "" for name in ("Code", "Message"))
    status = response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    cause = f"cannot {what}: {message or 'AWS refused'} ({code or status})"
    error: AwsError = AwsUnavailableError(cause, "try again later" * (status >= 429))
    if code in _EXPIRED:
        error = AwsLoginError(f"cannot {what}: the AWS credentials have expired", _LOG_IN)
    elif code == "InvalidObjectState":  # It comes with a 403.
        remedy = "restore it first, with `aws s3api restore-object`"
        error = AwsUnavailableError(f"cannot {what}: the object is archived", remedy)
    elif status in (401, 403) or "AccessDenied" in code or "Unauthorized" in code:
        error = AwsDeniedError(cause, "check which AWS credentials are in use, and their policies")
    elif status == 404 or "NotFound" in code:
        error = AwsNotFoundError(cause)
    error.code, error.message = code, message
    return error

"""Calls AWS with the user's standard settings, and turns its failures into Dataspace's errors."""

import logging
import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import chain
from typing import Any, TypeVar

import botocore.session
from botocore import UNSIGNED, exceptions
from botocore.config import Config

from .errors import DataspaceError, DeniedError, NotFoundError, UnavailableError, UsageError

log = logging.getLogger(__name__)

Result = TypeVar("Result")

MAX_ATTEMPTS = 8
"""How often to try a call that is throttled, fails with a 5xx or loses its connection."""

_EXPIRED_CODES = {"ExpiredToken", "ExpiredTokenException", "RequestExpired", "TokenRefreshRequired"}
_LOGIN_FAILURES = (
    exceptions.SSOError,
    exceptions.TokenRetrievalError,
    exceptions.LoginError,
    exceptions.CredentialRetrievalError,
    exceptions.RefreshWithMFAUnsupportedError,
)
_LOGIN_REMEDY = "set AWS_PROFILE or AWS_ACCESS_KEY_ID, or log in again, as with `aws sso login`"


class AwsError(DataspaceError):
    """A call to AWS has failed."""

    code = ""
    """AWS's own name for the error."""
    message = ""
    """AWS's own words for the error."""


class AwsUnavailableError(AwsError, UnavailableError):
    """AWS is out of reach, or refuses for a reason that has no class of its own."""


class AwsLoginError(AwsUnavailableError):
    """Credentials are set up, but they have expired or cannot be had."""


class AwsDeniedError(AwsError, DeniedError):
    """There are no credentials, or their policies forbid the call."""


class AwsNotFoundError(AwsError, NotFoundError):
    """The resource that the call names does not exist."""


class Aws:
    """A botocore session and its clients, which any thread may use."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._credentials: list[Any]
        """The result of the search for credentials, once made. It is slow if there are none."""
        self.bucket_regions: dict[str, str] = {}
        """The answers of `region_of` so far."""
        self._new_session()

    @property
    def region(self) -> str:
        return os.environ.get("AWS_REGION") or str(self.setting("region") or "")

    def setting(self, name: str) -> Any:
        with explained("read AWS's settings"):
            return self.session.get_config_variable(name)

    def credentials(self) -> Any:
        """Return the current credentials, or None if there are none."""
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
        """Return a cached client. An optional one gives up early, as its caller can do without."""
        key = service, region, is_anonymous, is_optional, is_virtual_hosted
        with self._lock, explained("read AWS's settings"):
            if key not in self._clients:
                attempts = 2 if is_optional else self.setting("max_attempts") or MAX_ATTEMPTS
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
        """Return a bucket's region, asking only once. It is empty if the service does not say."""
        if bucket not in self.bucket_regions:
            try:
                answer = self.client("s3", is_optional=True).head_bucket(Bucket=bucket)
            except exceptions.ClientError as error:
                answer = error.response  # A denial names the region too.
            except exceptions.BotoCoreError as error:
                log.debug("cannot find the region of s3://%s: %s", bucket, error)
                return ""
            headers = answer.get("ResponseMetadata", {}).get("HTTPHeaders", {})
            self.bucket_regions[bucket] = headers.get("x-amz-bucket-region", "")
        return self.bucket_regions[bucket]

    def call(self, action: str, what: str, /, **params: Any) -> Any:
        """Call an action such as `s3.put_object`. `what` completes "cannot ..." in an error."""
        service, operation = action.split(".")
        return self.using(service, what, lambda client: _perform(client, operation, params))

    def using(self, service: str, what: str, use: Callable[[Any], Result]) -> Result:
        """Call `use` with a client, and again with a new one if the credentials have expired."""
        try:
            with explained(what):
                return use(self.client(service))
        except AwsError as error:
            if error.code not in _EXPIRED_CODES:
                raise
        # The user, or a program of theirs, may have written new credentials since they were read.
        log.debug("the AWS credentials have expired, so they are read again")
        self._new_session()
        with explained(what):
            return use(self.client(service))

    def each(self, action: str, what: str, items: str, /, **params: Any) -> Iterator[Any]:
        """Yield the items of every page of an answer. `items` is a JMESPath expression."""
        service, operation = action.split(".")

        def start(client: Any) -> Iterator[Any]:
            found = client.get_paginator(operation).paginate(**params).search(items)
            # The first page is fetched here, where expired credentials can still be renewed.
            return chain([next(found, None)], found)

        with explained(what):
            yield from filter(None, self.using(service, what, start))

    def _new_session(self) -> None:
        with self._lock:
            self.session = botocore.session.get_session()
            self._clients: dict[tuple[str, str, bool, bool, bool], Any] = {}
            self._credentials = []


_SIGNATURES = {"s3": "s3v4"}
"""Left to itself, botocore signs URLs in a way that newer regions refuse."""


def _perform(client: Any, operation: str, params: dict[str, Any]) -> Any:
    try:
        return getattr(client, operation)(**params)
    except exceptions.ClientError as error:
        # A HEAD has no body to say why it was refused, as for expired credentials. A GET has.
        if operation == "head_object" and error.response["Error"].get("Code") == "400":
            client.get_object(**params, Range="bytes=0-0")["Body"].close()
        raise


def is_amazon_s3(endpoint: str) -> bool:
    """Return whether this is one of S3's ordinary addresses, and not another service's."""
    return bool(re.fullmatch(r"https://s3(\.[\w-]+)?\.amazonaws\.com/?", endpoint))


def connect() -> Aws:
    """Return one session for each process and environment, since making a client is slow."""
    settings = (item for item in os.environ.items() if item[0].startswith("AWS_"))
    return _connection(os.getpid(), frozenset(settings))


@lru_cache(4)
def _connection(*_: object) -> Aws:
    return Aws()


@contextmanager
def tolerating(*codes: str) -> Iterator[None]:
    """Suppress the errors with these codes, which the caller expects."""
    try:
        yield
    except AwsError as error:
        if error.code not in codes:
            raise


@contextmanager
def best_effort(what: str, *also: type[Exception]) -> Iterator[None]:
    """Log and suppress any failure of AWS, and these other errors, in work that is optional."""
    suppressed: tuple[type[Exception], ...] = (AwsError, *also)
    try:
        with explained(what):
            yield
    except suppressed as error:
        log.debug("not able to %s: %r", what, error)


@contextmanager
def explained(what: str) -> Iterator[None]:
    """Turn botocore's exceptions into Dataspace's errors. `what` completes "cannot ..."."""
    try:
        yield
    except exceptions.ClientError as error:
        raise _error_from_response(what, error.response) from None
    except (exceptions.NoCredentialsError, exceptions.PartialCredentialsError):
        raise AwsDeniedError(
            f"cannot {what}: there are no AWS credentials", _LOGIN_REMEDY
        ) from None
    except _LOGIN_FAILURES as error:
        raise AwsLoginError(f"cannot {what}: {error}", _LOGIN_REMEDY) from None
    except exceptions.NoRegionError:
        raise UsageError(f"cannot {what}: no AWS region is set", "set AWS_REGION") from None
    except exceptions.ParamValidationError as error:
        message = str(error).splitlines()[-1].partition(": Bucket name must")[0]
        raise UsageError(f"cannot {what}: {message}") from None
    except exceptions.BotoCoreError as error:
        remedy = "check the network, AWS_ENDPOINT_URL and AWS_PROFILE"
        raise AwsUnavailableError(f"cannot {what}: {error}", remedy) from None


def _error_from_response(what: str, response: Any) -> AwsError:
    code, message = (response.get("Error", {}).get(name) or "" for name in ("Code", "Message"))
    status = response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    cause = f"cannot {what}: {message or 'AWS refused'} ({code or status})"
    error: AwsError = AwsUnavailableError(cause, "try again later" if status >= 429 else "")
    if code in _EXPIRED_CODES:
        error = AwsLoginError(f"cannot {what}: the AWS credentials have expired", _LOGIN_REMEDY)
    elif code == "InvalidObjectState":  # It comes with a 403.
        remedy = "restore it first, with `aws s3api restore-object`"
        error = AwsUnavailableError(f"cannot {what}: the object is archived", remedy)
    elif status in (401, 403) or "AccessDenied" in code or "Unauthorized" in code:
        error = AwsDeniedError(cause, "check which AWS credentials are in use, and their policies")
    elif status == 404 or "NotFound" in code:
        error = AwsNotFoundError(cause)
    error.code = code
    error.message = message
    return error

"""Resolving a reference at its registry, with no engine, and without fetching a layer.

python-dxf would not do, because unlike Docker it has no identity tokens, no client certificates and
no logins over plain HTTP on loopback.
"""

import base64
import hashlib
import logging
import re
import ssl
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Annotated, Any, TypeVar
from urllib.parse import urlsplit

import msgspec
import requests
import urllib3
from msgspec import Meta, Struct
from requests.adapters import HTTPAdapter
from requests.utils import parse_dict_header

from ...core.errors import (
    DamagedError,
    DataspaceError,
    DeniedError,
    NotFoundError,
    RefusedError,
    UnavailableError,
    in_words,
    root_cause,
)
from .manifest_cache import ManifestCache, ManifestSummary
from .references import Reference, Sha256, content_id, is_loopback, platform_name, platforms_for
from .registry_logins import Logins, is_private_host, login_for, tls_for

log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 15.0
MAX_DOCUMENT_BYTES = 16 << 20
RETRIES = urllib3.Retry(
    3,
    connect=False,
    read=False,
    other=0,
    backoff_factor=0.5,
    status_forcelist=(500, 502, 503, 504),
    raise_on_status=False,
    respect_retry_after_header=False,
)

_MANIFEST_TYPES = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)
_T = TypeVar("_T")
_HeaderText = Annotated[str, Meta(pattern=r"\A[!-~]*\Z")]


class NotPublicError(DeniedError):
    """A look-up that was to stay public would need a login, or a private address."""


class UnreachableRegistryError(UnavailableError):
    """No registry answered, as opposed to one that answered with an error."""


class _Platform(Struct):
    os: str
    architecture: str
    variant: str | None = None

    def __str__(self) -> str:
        return platform_name(self.os, self.architecture, self.variant)


class _Descriptor(Struct):
    digest: Sha256
    platform: _Platform | None = None


class _Manifest(Struct):
    config: _Descriptor | None = None
    manifests: list[_Descriptor] | None = None


class _Layers(Struct):
    diff_ids: list[str] | None = None


class _Configuration(_Platform, kw_only=True):
    rootfs: _Layers
    config: dict[str, Any] | None = None


class _TokenReply(Struct):
    token: _HeaderText | None = None
    access_token: _HeaderText | None = None


def look_up(
    reference: Reference,
    platform: str,
    logins: Logins = login_for,
    cache: ManifestCache | None = None,
    *,
    is_public: bool = False,
) -> ManifestSummary:
    """Return the image that a reference means on a platform.

    With `is_public`, use no login or client certificate, and contact no private address.
    """
    cache = cache or ManifestCache()

    def key(digest: str) -> str:
        return f"{reference.at(digest)} {platform} {'public' if is_public else 'any'}"

    if reference.digest and (summary := cache.get(key(reference.digest))):
        return summary
    with closing(_Repository(reference, logins, is_public=is_public)) as repository:
        # Docker Hub counts a GET of a manifest against its limit on pulls, and not a HEAD.
        digest = reference.digest or repository.digest_of(reference.tag)
        summary = cache.get(key(digest)) if digest else None
        if not summary:
            summary = _read_summary(repository, digest or reference.tag, platform)
            cache.put(key(summary.digest), summary)
    log.debug("the registry says that %s is %s", reference.repository, summary.digest)
    return summary


def _read_summary(repository: "_Repository", version: str, platform: str) -> ManifestSummary:
    manifest, digest = repository.manifest(version)
    platform_digest = digest
    if manifest.manifests is not None:
        manifest, platform_digest = repository.manifest(
            _digest_for_platform(manifest.manifests, platform)
        )
    if not manifest.config:
        remedy = "if it is an image in an old format, push it again with a current Docker"
        raise NotFoundError(f"what {repository.registry} has there is not an image", remedy)
    found = repository.configuration(manifest.config.digest)
    identity = content_id(str(found), found.rootfs.diff_ids or [], found.config)
    return ManifestSummary(identity, str(found), digest, platform_digest)


def _digest_for_platform(entries: list[_Descriptor], platform: str) -> str:
    """Return the digest of the best image in an index for this platform."""
    # Attestations are listed as images for `unknown/unknown`.
    images = [entry for entry in entries if entry.platform and entry.platform.os != "unknown"]
    digests = {str(entry.platform): entry.digest for entry in reversed(images)}
    for candidate in platforms_for(platform):
        if candidate in digests:
            return digests[candidate]
    offered = ", ".join(name for name in sorted(digests) if name.isprintable())
    raise RefusedError(
        f"it is not built for {platform}, only for {offered or 'other platforms'}",
        "build it for this platform, or `docker pull --platform` one that Docker can emulate",
    )


def is_secure_enough(url: str, registry: str) -> bool:
    """Return whether a URL uses TLS, or else both it and the registry are on loopback.

    This applies to redirects and token servers too, since the registry chooses those.
    """
    return url.startswith("https:") or (is_loopback(url) and is_loopback(f"//{registry}"))


class _Transport(HTTPAdapter):
    """Checks each connection, including those of redirects, and applies Docker's certificates."""

    def __init__(self, registry: str, *, is_public: bool) -> None:
        super().__init__(max_retries=RETRIES)
        self._registry = registry
        self._is_public = is_public
        self._tls = tls_for(registry, is_anonymous=is_public)

    def build_connection_pool_key_attributes(self, request: Any, *args: Any, **more: Any) -> Any:
        # A name that later resolves to a private address still fails, for lack of a certificate.
        if self._is_public and is_private_host(request.url):
            raise NotPublicError(f"{self._registry} leads to a private address")
        if not is_secure_enough(request.url, self._registry):
            cause = f"{self._registry} sends its clients to a server without TLS"
            raise RefusedError(cause, "`docker pull` the image if you trust that")
        host, pool = super().build_connection_pool_key_attributes(request, *args, **more)
        return host, {**pool, "ssl_context": self._tls}


class _Repository:
    """A session with one repository of a registry."""

    def __init__(self, reference: Reference, logins: Logins, *, is_public: bool) -> None:
        self._logins = logins
        self._is_public = is_public
        self._reference = reference
        self.registry = reference.registry
        self._scheme = "https"
        self._authorization = ""
        self._login: dict[str, str] = {}
        self._session = requests.Session()
        transport = _Transport(reference.registry, is_public=is_public)
        for prefix in ("https://", "http://"):
            self._session.mount(prefix, transport)

    def digest_of(self, tag: str) -> str:
        """Return what the tag means now, or "" if only a GET can tell."""
        with (
            self._translating_errors(),
            self._request_with_login("HEAD", f"manifests/{tag}") as response,
        ):
            digest = response.headers.get("Docker-Content-Digest", "")
            if response.status_code >= 429 and response.status_code != 501:
                raise self._error_for_status(response.status_code)
        is_known = response.status_code == 200 and re.fullmatch("sha256:[0-9a-f]{64}", digest)
        return digest if is_known else ""

    def manifest(self, version: str) -> tuple[_Manifest, str]:
        document, digest = self._fetch("manifests", version)
        return self._decode(document, _Manifest, "manifest"), digest

    def configuration(self, digest: str) -> _Configuration:
        return self._decode(self._fetch("blobs", digest)[0], _Configuration, "image configuration")

    def close(self) -> None:
        self._session.close()

    def _fetch(self, kind: str, version: str) -> tuple[bytes, str]:
        """Return a manifest or a blob, and its digest, after checking that digest."""
        with self._translating_errors():
            response = self._request_with_login("GET", f"{kind}/{version}")
            document = self._read(response)
        digest = f"sha256:{hashlib.sha256(document).hexdigest()}"
        promised = version if ":" in version else response.headers.get("Docker-Content-Digest")
        if promised not in (None, digest):
            cause = f"what {self.registry} sent does not match its digest"
            raise DamagedError(cause, "push the image again, and check any proxy on the way")
        return document, digest

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except (requests.RequestException, urllib3.exceptions.HTTPError, OSError) as error:
            raise self._unreachable(error) from None

    def _request_with_login(self, method: str, path: str) -> requests.Response:
        response = self._request_path(method, path)
        if response.status_code == 401 and not response.history:
            response.close()
            self._log_in(response.headers.get("WWW-Authenticate", ""))
            response = self._request_path(method, path)
        return response

    def _request_path(self, method: str, path: str) -> requests.Response:
        """Request a path of the repository, over plain HTTP if a loopback registry has no TLS."""
        url = f"{self._scheme}://{self._reference.server}/v2/{self._reference.path}/{path}"
        try:
            accept = {"Accept": ", ".join(_MANIFEST_TYPES)}
            return self._request(method, url, self._authorization, headers=accept)
        except requests.exceptions.SSLError as error:
            untrusted = isinstance(root_cause(error), ssl.SSLCertVerificationError)
            if untrusted or self._scheme == "http" or self._authorization or not is_loopback(url):
                raise
        log.debug("%s has no TLS and is on loopback, so plain HTTP is used", self.registry)
        self._scheme = "http"
        return self._request_path(method, path)

    def _request(self, method: str, url: str, authorization: str, **more: Any) -> requests.Response:
        # `requests` would replace a plain header by whatever ~/.netrc holds for the host.
        def sign(request: requests.PreparedRequest) -> requests.PreparedRequest:
            if authorization:
                request.headers["Authorization"] = authorization
            return request

        direct = {"no_proxy": urlsplit(url).hostname or ""} if is_loopback(url) else None
        return self._session.request(
            method, url, auth=sign, proxies=direct, timeout=TIMEOUT_SECONDS, stream=True, **more
        )

    def _log_in(self, challenge: str) -> None:
        """Answer a `WWW-Authenticate` challenge, with a token or else with the login itself."""
        self._login = login = {} if self._is_public else self._logins(self.registry)
        pair = f"{login.get('username', '')}:{login.get('password', '')}".encode()
        basic = f"Basic {base64.b64encode(pair).decode()}" if "password" in login else ""
        scheme, _, rest = challenge.partition(" ")
        if scheme.lower() != "bearer":
            self._authorization = basic
            return
        terms = {name.lower(): value for name, value in parse_dict_header(rest).items()}
        realm = terms.get("realm") or ""
        query = {
            "service": terms.get("service"),
            "scope": f"repository:{self._reference.path}:pull",
        }
        if token := login.get("identitytoken"):
            form = {"grant_type": "refresh_token", "refresh_token": token, "client_id": "dataspace"}
            response = self._request("POST", realm, "", data=query | form, allow_redirects=False)
        else:
            response = self._request("GET", realm, basic, params=query)
        reply = self._decode(self._read(response), _TokenReply, "token")
        self._authorization = f"Bearer {reply.token or reply.access_token}"

    def _read(self, response: requests.Response) -> bytes:
        with response:
            if response.status_code != 200:
                raise self._error_for_status(response.status_code)
            document = bytearray()
            for chunk in response.iter_content(1 << 16):
                document += chunk
                if len(document) > MAX_DOCUMENT_BYTES:
                    limit = f"{MAX_DOCUMENT_BYTES >> 20} MiB"
                    raise RefusedError(f"{self.registry} sent a document of over {limit}")
        return bytes(document)

    def _decode(self, document: bytes, shape: type[_T], what: str) -> _T:
        try:
            return msgspec.json.decode(document, type=shape)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            cause = f"what {self.registry} sent is no {what}"
            raise DamagedError(cause, "check that the name is that of an image") from None

    def _error_for_status(self, status: int) -> DataspaceError:
        """Return the error for an HTTP status.

        The server's own text is never quoted, since it may repeat the credentials that it was sent.
        """
        registry, log_in = self.registry, f"`docker login {self.registry}`"
        if status == 404:
            return NotFoundError(f"{registry} has no such image", "check its name and tag")
        if status in (401, 403) and self._is_public:
            return NotPublicError(f"{registry} has no public image of that name")
        if status in (401, 403):
            # Registries also give these statuses for a repository that does not exist.
            how = "to your login" if self._login else "without a login"
            return NotFoundError(f"{registry} denies access {how}", f"check its name, or {log_in}")
        if status == 429:
            return UnavailableError(f"{registry} has had too many requests", f"wait, or {log_in}")
        return UnavailableError(f"{registry} answered with HTTP status {status}", "try again later")

    def _unreachable(self, error: Exception) -> DataspaceError:
        cause = root_cause(error)
        if isinstance(cause, ssl.SSLCertVerificationError):
            return RefusedError(
                f"the certificate of {self.registry} is not trusted: {cause.verify_message}",
                f"put its authority's in /etc/docker/certs.d/{self.registry}/ca.crt",
            )
        reason = f"no answer in {TIMEOUT_SECONDS:g} s" if isinstance(cause, TimeoutError) else ""
        return UnreachableRegistryError(
            f"cannot reach {self.registry}: {reason or in_words(cause)}",
            "check its name and the network, or `docker pull` it",
        )

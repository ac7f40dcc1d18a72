"""Looking up and reading files on web servers."""

import logging
import re
import string
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, NamedTuple
from urllib.parse import quote, urljoin, urlsplit

import requests
import urllib3

from ...core.digests import CHUNK_SIZE
from ...core.errors import (
    DeniedError,
    NotFoundError,
    RefusedError,
    UnavailableError,
    UsageError,
    in_words,
)
from ...core.parallel import REQUESTS
from ...model.artifacts import File, RemoteObject, remote_file
from ...model.grants import Grantee
from .. import ranges
from .etags import is_reliable
from .exact_urls import ExactAdapter, restore_target, target_of
from .protocol import SourceChangedError

log = logging.getLogger(__name__)

MAX_REDIRECTS = 10
RETRIES = urllib3.Retry(
    4,
    backoff_factor=0.5,
    status_forcelist=(429, 500, 502, 503, 504),
    raise_on_status=False,
    respect_retry_after_header=False,  # It may ask for hours, which would look like a hang.
)

_CONNECT_AND_READ_TIMEOUTS_SECONDS = 10, 120
_DOWNLOAD_ATTEMPTS = 5
_FIRST_BYTE = {"Range": "bytes=0-0"}


class _Address(NamedTuple):
    url: str
    readers: tuple[Grantee, ...] = ()
    """The modules that are reading the file, each of which needs a grant for every redirect."""
    is_exact: bool = True
    """False for a stored remote object that was looked up with its URL normalized."""


class WebObjects:
    """Reads remote objects over HTTP. It is safe to use from any thread."""

    def __init__(self) -> None:
        self._http = requests.Session()
        # With compression, the bytes and the ETag would be those of some other file.
        self._http.headers["Accept-Encoding"] = "identity"
        self._http.auth = lambda request: request  # Someone's module must not get ~/.netrc.
        for scheme in ("http://", "https://"):
            self._http.mount(scheme, ExactAdapter(pool_maxsize=REQUESTS, max_retries=RETRIES))

    def look_up(
        self, url: str, put: Callable[[BinaryIO], File], readers: tuple[Grantee, ...] = ()
    ) -> File:
        """Return a remote file, or a stored one if the server gives no reliable ETag.

        Such a file is passed to `put` at once, since only its bytes can show a change.
        """
        address = _Address(url, readers)
        # Some servers give HEAD another length or ETag than GET, or one that is new each time.
        promised = self._ask("HEAD", address)
        if promised and promised == self._ask("GET", address, _FIRST_BYTE):
            return remote_file(promised)
        for _ in range(_DOWNLOAD_ATTEMPTS):
            try:
                with self._request("GET", address) as response:
                    source = _source_of(address, _checked(url, response))
                    # A server may refuse HEAD, as S3 does for a signed URL.
                    if source and not promised and source == self._ask("GET", address, _FIRST_BYTE):
                        return remote_file(source)
                    log.info("downloading %s now, since it has no reliable ETag", _shown(url))
                    return put(ranges.as_stream(body_of(url, response)))
            except ranges.CutShortError:
                log.info("the download of %s broke off", _shown(url))
        raise _cut_short(url)

    def read(self, source: RemoteObject, start: int, end: int) -> Iterator[bytes]:
        """Yield a range of the object's bytes, or raise SourceChangedError."""
        headers = {"Range": ranges.header_for(start, end), "If-Match": source.etag}
        with self._request("GET", _address_of(source), headers) as response:
            _require_same(source, response)
            yield from range_of(
                _checked(source.url, response), start, body_of(source.url, response)
            )

    def read_range(self, url: str, start: int, end: int) -> Iterator[bytes]:
        """Yield a range of whatever bytes the URL gives."""
        headers = {"Range": ranges.header_for(start, end)}
        with self._request("GET", _Address(url), headers) as response:
            yield from range_of(_checked(url, response), start, body_of(url, response))

    def confirm(self, source: RemoteObject) -> None:
        """Raise SourceChangedError unless the object's URL still gives the same object."""
        headers = _FIRST_BYTE if source.size else {}
        with self._request("GET", _address_of(source), headers) as response:
            _require_same(source, response)
            _checked(source.url, response)

    def _ask(self, method: str, address: _Address, headers: Any = None) -> RemoteObject | None:
        """Make a request, and return the object that its headers describe, if that is reliable."""
        with self._request(method, address, headers) as response:
            if response.status_code == 206 and response.headers.get("Content-Length") == "1":
                response.raw.drain_conn()  # The connection can then be used again.
            return _source_of(address, response)

    @contextmanager
    def _request(
        self, method: str, address: _Address, headers: Any = None
    ) -> Iterator[requests.Response]:
        url = address.url
        for _ in range(MAX_REDIRECTS):
            with self._send(method, address, url, headers) as response:
                if not response.is_redirect:
                    yield response
                    return
                url = _followed(url, response.headers["Location"])
            for reader in address.readers:
                reader.require_source(url, redirected_from=_shown(address.url))
        raise UnavailableError(f"{_shown(address.url)} redirects without end")

    def _send(self, method: str, address: _Address, url: str, headers: Any) -> requests.Response:
        try:
            if "@" in urlsplit(url).netloc:
                remedy = "it would be frozen into bundles; fetch it in an exec, with `secrets`"
                raise RefusedError("a source's URL cannot hold a user or a password", remedy)
            request = self._http.prepare_request(requests.Request(method, url, headers))
            if address.is_exact:
                restore_target(request, url)
            settings = self._http.merge_environment_settings(url, {}, True, None, None)
            return self._http.send(
                request,
                timeout=_CONNECT_AND_READ_TIMEOUTS_SECONDS,
                allow_redirects=False,
                **settings,
            )
        except ValueError:
            raise UsageError(f"`{address.url}` is not a URL") from None
        except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
            cause = f"cannot read {_shown(address.url)}: {in_words(error)}"
            raise UnavailableError(cause, "check the address and the network") from None


def range_of(response: requests.Response, start: int, body: Iterator[bytes]) -> Iterator[bytes]:
    """Yield the body from the offset `start` on, even if the server sent earlier bytes too."""
    sent = re.match(r"bytes (\d+)-", response.headers.get("Content-Range", ""))
    skip = start - (int(sent[1]) if sent and response.status_code == 206 else 0)
    if skip < 0:
        raise UnavailableError(f"{_shown(response.url)} sent the wrong part of the file")
    for piece in body:
        yield piece[skip:]
        skip = max(skip - len(piece), 0)


def _followed(address: str, location: str) -> str:
    """Return the URL that a redirect leads to, or raise if it is another host's without TLS.

    That rule keeps out a cloud's metadata service and the like, which have no TLS.
    """
    # Latin-1 gives back the bytes that the header had.
    location = quote(location, safe=string.punctuation, encoding="latin-1")
    target = urljoin(address, location)
    before, after = urlsplit(address), urlsplit(target)
    is_same_host = after.scheme == before.scheme and after.netloc == before.netloc
    if not (after.scheme == "https" or is_same_host):
        cause = f"{_shown(address)} redirects to {_shown(target)}, which has no TLS"
        raise RefusedError(cause, "name that address itself, if you trust it")
    return target


def _address_of(source: RemoteObject) -> _Address:
    return _Address(source.url, source.readers, is_exact=source.confirmed)


def _source_of(address: _Address, response: requests.Response) -> RemoteObject | None:
    size, headers = _whole_size(response), response.headers
    if not (response.status_code in (200, 206) and size.isdecimal()):
        return None
    # A redirect's query may be a signature or may choose the file, so it is no part of a version.
    query = urlsplit(response.url).query
    may_be_another = query not in ("", target_of(address.url).partition("?")[2])
    if not is_reliable(headers, int(size), among_files=may_be_another):
        return None
    version, etag = _version_of(address, response), headers["ETag"]
    return RemoteObject(
        address.url, int(size), etag, version, confirmed=True, readers=address.readers
    )


def _whole_size(response: requests.Response) -> str:
    if response.status_code == 206:
        return response.headers.get("Content-Range", "").partition("/")[2]
    return response.headers.get("Content-Length", "")


def _version_of(address: _Address, response: requests.Response) -> str:
    """Return the path that a redirect led to, if any, since two files may share an ETag.

    The host and the query are left out, since they change from one request to the next.
    """
    path, url = urlsplit(response.url).path, address.url
    asked = target_of(url) if address.is_exact else requests.Request("GET", url).prepare().path_url
    return "" if path == asked.partition("?")[0] else path


def _require_same(source: RemoteObject, response: requests.Response) -> None:
    """Raise unless the response is of the same object. Not every server heeds `If-Match`."""
    status = response.status_code
    differs = response.headers.get("ETag") != source.etag
    differs |= _whole_size(response) not in ("", "*", str(source.size))
    differs |= _version_of(_address_of(source), response) != source.version
    if status in (404, 410, 412, 416) or (status in (200, 206) and differs):
        raise SourceChangedError.about(source)


def _checked(url: str, response: requests.Response) -> requests.Response:
    """Return the response, or raise the error that its status stands for."""
    cause = f"{_shown(url)} answered with HTTP status {response.status_code}"
    if response.status_code in (404, 410):
        raise NotFoundError(f"there is no file `{_shown(url)}`", "check the address")
    if response.status_code in (401, 403):
        raise DeniedError(cause, "what needs a login can be fetched in an exec, with `secrets`")
    if response.status_code not in (200, 206):
        raise UnavailableError(cause, "try again later")
    return response


def body_of(url: str, response: requests.Response) -> Iterator[bytes]:
    """Yield the response's bytes as they were sent, or raise CutShortError."""
    response.raw.enforce_content_length = True  # Before version 2, urllib3 takes a cut for the end.
    try:
        yield from response.raw.stream(CHUNK_SIZE, decode_content=False)
    except (urllib3.exceptions.HTTPError, OSError):
        raise _cut_short(url) from None


def _cut_short(url: str) -> ranges.CutShortError:
    return ranges.CutShortError(f"the download of {_shown(url)} keeps breaking off", "try again")


def _shown(url: str) -> str:
    """Return the URL for a message, without its query, which may be a signature."""
    return url.partition("?")[0]

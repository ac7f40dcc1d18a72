"""Sources on the web."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, BinaryIO
from urllib.parse import urljoin, urlsplit

import requests
import urllib3
from requests.adapters import HTTPAdapter

from ..digests import CHUNK_SIZE
from ..errors import (
    DeniedError,
    NotFoundError,
    RefusedError,
    UnavailableError,
    UsageError,
    in_words,
)
from ..parallel import REQUESTS
from ..tokens import File, Source, reference_to
from . import ranges
from .remote import SourceChangedError

MAX_REDIRECTS = 10
RETRIES = urllib3.Retry(
    4,
    backoff_factor=0.5,
    status_forcelist=(429, 500, 502, 503, 504),
    raise_on_status=False,
    respect_retry_after_header=False,  # It may ask for hours, which would look like a hang.
)

_TIMEOUTS = 10, 120
_STRONG_ETAG = re.compile(r'"[!#-~]*"')


class WebObjects:
    """Safe to use from any thread."""

    def __init__(self) -> None:
        self._http = requests.Session()
        # Compressed, the bytes and the ETag would be those of some other file.
        self._http.headers["Accept-Encoding"] = "identity"
        self._http.auth = lambda request: request  # Someone's module must not get ~/.netrc.
        for scheme in ("http://", "https://"):
            self._http.mount(scheme, HTTPAdapter(pool_maxsize=REQUESTS, max_retries=RETRIES))

    def look_up(self, url: str, put: Callable[[BinaryIO], File]) -> File:
        """With no strong ETag there is no telling whether it has changed, so it is read at once."""
        if (source := self._ask("HEAD", url)) and self._lasts("HEAD", source):
            return reference_to(source)
        for _ in ranges.PAUSES:
            # A server may refuse HEAD, as S3 does for a signed URL.
            with suppress(ranges.CutShortError), self._request("GET", url) as response:
                source = _source_of(url, _checked(url, response))
                if source and self._lasts("GET", source):
                    return reference_to(source)
                return put(ranges.as_stream(body_of(url, response)))
        raise _cut_short(url)

    def read(self, source: Source, start: int, end: int) -> Iterator[bytes]:
        conditions = {"If-Match": source.etag}
        return self.read_range(source.url, start, end, conditions, partial(_require_same, source))

    def read_range(
        self,
        url: str,
        start: int,
        end: int,
        conditions: dict[str, str] | None = None,
        check: Callable[[requests.Response], None] = lambda _: None,
    ) -> Iterator[bytes]:
        with self._request(
            "GET", url, {"Range": ranges.header_for(start, end), **(conditions or {})}
        ) as response:
            check(response)
            yield from range_of(_checked(url, response), start, body_of(url, response))

    def confirm(self, source: Source) -> None:
        with self._request(
            "GET", source.url, {"Range": "bytes=0-0"} if source.size else {}
        ) as response:
            _require_same(source, response)
            _checked(source.url, response)

    def _ask(self, method: str, url: str) -> Source | None:
        with self._request(method, url) as response:
            return _source_of(url, response)

    def _lasts(self, method: str, source: Source) -> bool:
        """A redirect that leads somewhere new each time could not be read later."""
        return not source.version or source == self._ask(method, source.url)

    @contextmanager
    def _request(self, method: str, url: str, headers: Any = None) -> Iterator[requests.Response]:
        address = url
        for _ in range(MAX_REDIRECTS):
            with self._send(method, url, address, headers) as response:
                if not response.is_redirect:
                    yield response
                    return
                address = _followed(address, response.headers["Location"])
        raise UnavailableError(f"{_shown(url)} redirects without end")

    def _send(self, method: str, url: str, address: str, headers: Any) -> requests.Response:
        try:
            if "@" in urlsplit(address).netloc:
                remedy = "it would be frozen into bundles; fetch it in an exec, with `secrets`"
                raise RefusedError("a source's URL cannot hold a user or a password", remedy)
            return self._http.request(
                method,
                address,
                headers=headers,
                timeout=_TIMEOUTS,
                stream=True,
                allow_redirects=False,
            )
        except ValueError:
            raise UsageError(f"`{url}` is not a URL") from None
        except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
            cause = f"cannot read {_shown(url)}: {in_words(error)}"
            raise UnavailableError(cause, "check the address and the network") from None


def range_of(response: requests.Response, start: int, body: Iterator[bytes]) -> Iterator[bytes]:
    """From `start` on, even if the server has sent more than it was asked for."""
    sent = re.match(r"bytes (\d+)-", response.headers.get("Content-Range", ""))
    skip = start - (int(sent[1]) if sent and response.status_code == 206 else 0)
    if skip < 0:
        raise UnavailableError(f"{_shown(response.url)} sent the wrong part of the file")
    for piece in body:
        yield piece[skip:]
        skip = max(skip - len(piece), 0)


def _followed(address: str, location: str) -> str:
    """Another host must have TLS, which a cloud's metadata service and the like do not."""
    before, after = urlsplit(address), urlsplit(target := urljoin(address, location))
    is_same_host = after.scheme == before.scheme and after.netloc == before.netloc
    if not (after.scheme == "https" or is_same_host):
        cause = f"{_shown(address)} redirects to {_shown(target)}, which has no TLS"
        raise RefusedError(cause, "name that address itself, if you trust it")
    return target


def _source_of(url: str, response: requests.Response) -> Source | None:
    etag, size = (response.headers.get(name, "") for name in ("ETag", "Content-Length"))
    is_known = response.status_code == 200 and _STRONG_ETAG.fullmatch(etag) and size.isdecimal()
    return Source(url, int(size), etag, _version_of(url, response)) if is_known else None


def _version_of(url: str, response: requests.Response) -> str:
    """Where a redirect led, since two files may share an ETag. Hosts and queries come and go."""
    path = urlsplit(response.url).path
    return "" if path == requests.Request("GET", url).prepare().path_url.partition("?")[0] else path


def _require_same(source: Source, response: requests.Response) -> None:
    """Not every server heeds a condition."""
    status, headers = response.status_code, response.headers
    whole = headers.get("Content-Range", "").partition("/")[2] if status == 206 else ""
    size = whole if status == 206 else headers.get("Content-Length", "")
    differs = headers.get("ETag") != source.etag or size not in ("", "*", str(source.size))
    differs |= _version_of(source.url, response) != source.version
    if status in (404, 410, 412, 416) or (status in (200, 206) and differs):
        raise SourceChangedError.about(source)


def _checked(url: str, response: requests.Response) -> requests.Response:
    cause = f"{_shown(url)} answered with HTTP status {response.status_code}"
    if response.status_code in (404, 410):
        raise NotFoundError(f"there is no file `{_shown(url)}`", "check the address")
    if response.status_code in (401, 403):
        raise DeniedError(cause, "what needs a login can be fetched in an exec, with `secrets`")
    if response.status_code not in (200, 206):
        raise UnavailableError(cause, "try again later")
    return response


def body_of(url: str, response: requests.Response) -> Iterator[bytes]:
    try:
        yield from response.raw.stream(CHUNK_SIZE, decode_content=False)
    except (urllib3.exceptions.HTTPError, OSError):
        raise _cut_short(url) from None


def _cut_short(url: str) -> ranges.CutShortError:
    return ranges.CutShortError(f"the download of {_shown(url)} keeps breaking off", "try again")


def _shown(url: str) -> str:
    """A query may be a signature."""
    return url.partition("?")[0]

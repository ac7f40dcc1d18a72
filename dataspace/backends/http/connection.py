"""Sends requests to a server, and raises the errors that the server reports."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec
import requests
import urllib3

from dataspace_evaluator.core.errors import DeniedError, RefusedError, UnavailableError, in_words

from ... import api_types
from .credentials import Credentials

log = logging.getLogger(__name__)

Item = TypeVar("Item")

_TIMEOUT_SECONDS = 5, 600
"""The timeouts for connecting and for waiting for the next byte."""
_PAGE_SIZE = 1000


class Connection:
    """An authenticated HTTP connection to one server's API."""

    def __init__(self, credentials: Credentials) -> None:
        self.url = credentials.url
        self._credentials = credentials
        self._token: str | None = None
        """The token to send, or None until it has been chosen."""
        self._is_confirmed = False
        """True once the server has accepted a request with the token, in this client's protocol."""
        self._clients: dict[int, requests.Session] = {}

    @property
    def _http(self) -> requests.Session:
        """Return this process's session. A fork must not read from its parent's sockets."""
        if not (client := self._clients.get(os.getpid())):
            client = requests.Session()
            # Without this, `requests` would send whatever ~/.netrc has for the host.
            client.auth = lambda request: request
            client.headers[api_types.PROTOCOL_HEADER] = str(api_types.PROTOCOL)
            self._clients[os.getpid()] = client
        return client

    def close(self) -> None:
        self._http.close()

    def call(
        self, method: str, path: str, answer: type[Item], body: object = None, **query: Any
    ) -> Item:
        """Send a JSON body, and decode the reply as the type `answer`."""
        data = None if body is None else api_types.dumps(body)
        with self.stream(method, path, data, "application/json", **query) as response:
            return api_types.loads(response.content or b"null", answer)

    def pages(
        self, path: str, item: type[Item], limit: int | None = None, **query: Any
    ) -> list[Item]:
        """Return the items of a paged listing, up to `limit` of them."""
        found: list[Item] = []
        cursor: str | None = ""
        while cursor is not None and (limit is None or len(found) < limit):
            size = min(limit - len(found), _PAGE_SIZE) if limit else _PAGE_SIZE
            page = self.call("GET", path, api_types.Page[item], cursor=cursor, limit=size, **query)  # type: ignore[valid-type]
            found += page.items
            cursor = page.next
        return found

    @contextmanager
    def stream(
        self,
        method: str,
        path: str,
        data: Any = None,
        kind: str = "application/octet-stream",
        headers: dict[str, str] | None = None,
        **query: Any,
    ) -> Iterator[requests.Response]:
        """Send a request with the token, and yield the response before its body is read."""
        if self._token is None:
            self._token = self._credentials.choose(self._challenge)
        if method != "GET" and not self._is_confirmed:
            # An older server would make the change before its answer showed that it is older.
            self._challenge("", "")
        headers = {"Content-Type": kind, **(headers or {})}
        if self._token:
            headers["Authorization"] = f"Bearer {self._token}"
        with self._request(method, path, data, headers, query) as response:
            if not self._is_confirmed and self._token and self._token == self._credentials.token:
                self._credentials.record_accepted()
            self._is_confirmed = True
            yield response

    def _challenge(self, id: str, nonce: str) -> str:
        with self._request("GET", "issuer", None, {}, {"id": id, "nonce": nonce}) as response:
            return api_types.loads(response.content, api_types.IssuerProof).proof

    @contextmanager
    def _request(
        self, method: str, path: str, data: Any, headers: dict[str, str], query: dict[str, Any]
    ) -> Iterator[requests.Response]:
        url = f"{self.url}/api/v1/{quote(path, '/@:', errors='replace')}"
        query |= {k: v.encode(errors="surrogatepass") for k, v in query.items() if type(v) is str}
        try:
            with self._http.request(
                method,
                url,
                query,
                data,
                headers,
                timeout=_TIMEOUT_SECONDS,
                stream=True,
                allow_redirects=False,
            ) as response:
                log.debug("%s %s: status %d", method, url, response.status_code)
                self._require_success(response)
                yield response
        except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
            log.debug("%s %s failed", method, url, exc_info=True)
            raise self._unreachable(error) from None
        except (ValueError, msgspec.ValidationError):
            log.debug("cannot decode the reply to %s %s", method, url, exc_info=True)
            cause = (
                f"{self.url} answered with status {response.status_code}, and not as Dataspace does"
            )
            raise UnavailableError(
                cause, "check DATASPACE_URL, and that the server is up"
            ) from None

    def _require_success(self, response: requests.Response) -> None:
        # A server of the first protocol sends no protocol header, but always sends this policy.
        policy = response.headers.get("Content-Security-Policy", "")
        if api_types.PROTOCOL_HEADER not in response.headers and "default-src 'none'" in policy:
            cause = f"{self.url} runs an older Dataspace than this client"
            raise RefusedError(cause, "ask its operator to upgrade it, or use its release here")
        if response.status_code == 401 and self._credentials.token and self._token == "":
            cause = f"the token was not sent to {self.url}, which a dataspace.toml names"
            remedy = "if it is that server's token, set DATASPACE_URL to this address once"
            raise DeniedError(f"{cause}: {self._credentials.why_withheld()}", remedy)
        if response.status_code >= 300:
            raise api_types.loads(response.content, api_types.Failure).error.error()

    def _unreachable(self, error: BaseException) -> UnavailableError:
        remedy = "check DATASPACE_URL, and that the server is up"
        return UnavailableError(f"cannot reach {self.url}: {in_words(error)}", remedy)

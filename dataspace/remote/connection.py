"""Requests to a server. Its errors are raised as the ones that it met."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec
import requests
import urllib3

from dataspace_evaluator.errors import UnavailableError, UsageError, in_words

from ..catalog import wire

Item = TypeVar("Item")

_TIMEOUTS = 5, 600
"""Seconds to connect, and to wait for the next byte."""
_PAGE = 1000


class Connection:
    def __init__(self, url: str, token: str) -> None:
        if not re.fullmatch(r"[!-~]*", token):
            raise UsageError(
                "DATASPACE_TOKEN is not a token", "`dataspace token create` prints one"
            )
        self.url = url
        self._token = token
        self._clients: dict[int, requests.Session] = {}

    @property
    def _http(self) -> requests.Session:
        """This process's client. A fork that used its parent's sockets would get its replies."""
        if not (client := self._clients.get(os.getpid())):
            client = requests.Session()
            # Without this, `requests` would send whatever ~/.netrc has for the host.
            client.auth = lambda request: request
            if self._token:
                client.headers["Authorization"] = f"Bearer {self._token}"
            self._clients[os.getpid()] = client
        return client

    def close(self) -> None:
        self._http.close()

    def call(
        self, method: str, path: str, answer: type[Item], body: object = None, **query: Any
    ) -> Item:
        data = None if body is None else wire.dumps(body)
        with self.stream(method, path, data, "application/json", **query) as response:
            return wire.loads(response.content or b"null", answer)

    def pages(
        self, path: str, item: type[Item], limit: int | None = None, **query: Any
    ) -> list[Item]:
        found: list[Item] = []
        cursor: str | None = ""
        while cursor is not None and (limit is None or len(found) < limit):
            size = min(limit - len(found), _PAGE) if limit else _PAGE
            page = self.call("GET", path, wire.Page[item], cursor=cursor, limit=size, **query)  # type: ignore[valid-type]
            found, cursor = found + page.items, page.next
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
        url = f"{self.url}/api/v1/{quote(path, '/@:', errors='replace')}"
        headers = {"Content-Type": kind, **(headers or {})}
        query |= {k: v.encode(errors="surrogatepass") for k, v in query.items() if type(v) is str}
        try:
            with self._http.request(
                method,
                url,
                query,
                data,
                headers,
                timeout=_TIMEOUTS,
                stream=True,
                allow_redirects=False,
            ) as response:
                if response.status_code >= 300:
                    raise wire.loads(response.content, wire.Failure).error.error()
                yield response
        except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
            raise self._unreachable(error) from None
        except (ValueError, msgspec.ValidationError):
            cause = (
                f"{self.url} answered with status {response.status_code}, and not as Dataspace does"
            )
            raise UnavailableError(
                cause, "check DATASPACE_URL, and that the server is up"
            ) from None

    def _unreachable(self, error: BaseException) -> UnavailableError:
        remedy = "check DATASPACE_URL, and that the server is up"
        return UnavailableError(f"cannot reach {self.url}: {in_words(error)}", remedy)

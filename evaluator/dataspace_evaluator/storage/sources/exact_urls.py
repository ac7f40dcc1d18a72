"""Requesting a URL as it was written.

requests and urllib3 remove dot segments and leading slashes, and respell `%` escapes. A server may
take each spelling for another file, and a signature covers the very characters.
"""

import re
from functools import cache
from typing import Any
from urllib.parse import quote, unquote

import requests
from requests.adapters import HTTPAdapter

_PARTS = re.compile(r"([^/]*//[^/?#]*)([^#]*)")
_LEGAL = "%/?:@!$&'()*+,;="


def target_of(url: str) -> str:
    """Return the path and query, escaping only what a URL cannot hold, or raise ValueError."""
    if not (parts := _PARTS.match(url)):
        raise ValueError("not a URL")
    target = quote(re.sub(r"%(?![0-9A-Fa-f]{2})", "%25", parts[2]), safe=_LEGAL)
    return target if target.startswith("/") else f"/{target}"


def restore_target(request: requests.PreparedRequest, url: str) -> None:
    """Undo what preparing the request did to this URL's path and query."""
    origin = _PARTS.match(request.url or "")
    assert origin
    request.url = origin[1] + target_of(url)


class ExactAdapter(HTTPAdapter):
    """An adapter that gives urllib3 the target as one escaped segment, and unescapes it after."""

    def request_url(self, request: Any, proxies: Any) -> str:
        usual: str = super().request_url(request, proxies)
        origin = None if usual.startswith("/") else _PARTS.match(usual)  # A proxy needs it.
        return f"{origin[1] if origin else ''}/{quote(target_of(request.url), safe='')}"

    def get_connection_with_tls_context(self, *args: Any, **options: Any) -> Any:
        pool: Any = super().get_connection_with_tls_context(*args, **options)
        pool.ConnectionCls = _unescaping(type(pool).ConnectionCls)
        return pool


@cache
def _unescaping(connection: Any) -> type:
    def putrequest(self: Any, method: str, url: str, *args: Any, **options: Any) -> None:
        origin, _, escaped = url.rpartition("/")
        connection.putrequest(self, method, origin + unquote(escaped), *args, **options)

    return type(connection.__name__, (connection,), {"putrequest": putrequest})

"""Sending stored bytes, whole or by range, so that they can never run as a page of ours."""

import errno
import logging
import os
from typing import BinaryIO

from flask import Response, request, send_file
from werkzeug.wsgi import FileWrapper

from dataspace_evaluator.core.errors import DataspaceError

from .previews import media_type

_CHUNK = 256 << 10


class _Body(FileWrapper):
    """A body that breaks the connection off at a damaged block, so that the client sees a fault."""

    def __next__(self) -> bytes:
        try:
            return super().__next__()
        except DataspaceError as error:
            logging.getLogger(__name__).error("a download was cut short: %s", error)
            raise ConnectionResetError(errno.ECONNRESET, "the download was cut short") from error


def download(stream: BinaryIO, etag: str, name: str) -> Response:
    """An image is shown, and anything else is saved."""
    kind, size = media_type(stream.read(1024)), stream.seek(0, os.SEEK_END)
    stream.seek(0)
    name = "".join(c if c.isprintable() else "_" for c in name)
    response = send_file(
        stream, kind or "application/octet-stream", not kind, name, conditional=False, etag=etag
    )
    # gunicorn's own wrapper cannot seek, and its `sendfile` would pass by a stream's check.
    response.response = _Body(stream, _CHUNK)
    response.content_length = size
    response.headers["Content-Security-Policy"] = (
        "sandbox; default-src 'none'; style-src 'unsafe-inline'"
    )
    response.headers["Cache-Control"] = "private, no-cache"
    try:
        response.make_conditional(request, accept_ranges=True, complete_length=size)
    except BaseException:
        stream.close()
        raise
    return response

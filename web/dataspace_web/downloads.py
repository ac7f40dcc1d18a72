"""Sends stored bytes, whole or by range, in a way that never lets them run as one of our pages."""

import errno
import logging
import os
from typing import BinaryIO

from flask import Response, request, send_file
from werkzeug.wsgi import FileWrapper

from dataspace_evaluator.core.errors import DataspaceError

from .previews import image_media_type

log = logging.getLogger(__name__)

_CHUNK_BYTES = 256 << 10


class _Body(FileWrapper):
    """A body that breaks the connection off at a damaged block, so that the client sees a fault."""

    def __next__(self) -> bytes:
        try:
            return super().__next__()
        except DataspaceError as error:
            log.error("a download was cut short: %s", error)
            raise ConnectionResetError(errno.ECONNRESET, "the download was cut short") from error


def download(stream: BinaryIO, etag: str, name: str) -> Response:
    """Return a response that closes the stream. A browser shows an image, and saves all else."""
    image_type = image_media_type(stream.read(1024))
    size = stream.seek(0, os.SEEK_END)
    stream.seek(0)
    name = "".join(c if c.isprintable() else "_" for c in name)
    response = send_file(
        stream,
        mimetype=image_type or "application/octet-stream",
        as_attachment=not image_type,
        download_name=name,
        conditional=False,
        etag=etag,
    )
    # gunicorn's own wrapper cannot seek, and its `sendfile` would skip the stream's checksums.
    response.response = _Body(stream, _CHUNK_BYTES)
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

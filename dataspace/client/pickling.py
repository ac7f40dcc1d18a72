"""Pickles settings without exposing credentials, since people save and share pickles.

The credentials are masked with a one-time pad. The pad is among this process's private temporary
files, so only the same user can unmask them, and only while this process lives. Any other reader
takes the credentials from its own settings.
"""

import os
import re
import tempfile
from typing import Any

from msgspec import msgpack
from msgspec.structs import asdict, replace

from ..config.settings import Settings, read_settings
from .backends import backend_for
from .copies import private_directory

_Masked = tuple[bytes, bytes]
"""The path of a pad, and the credentials that it masks."""

_PASSWORD = r"(?<=://)([^:/@]*):.*(?=@)|(?<=[?&])\w*password=[^&]*"

_masked: dict[Settings, _Masked] = {}
"""The masked credentials of each settings object. Unpickled settings are included, so that a
worker's reply stays usable after the worker has ended.
"""


def reduce_settings(settings: Settings) -> tuple[Any, ...]:
    """Tell `pickle` how to make these settings again."""
    public = replace(
        settings, token="", project_token="", database=_without_password(settings.database)
    )
    if public != settings and settings not in _masked:
        _masked[settings] = _mask(settings)
    return restore_settings, (asdict(public), _masked.get(settings))


def restore_settings(fields: dict[str, Any], masked: _Masked | None) -> Settings:
    """Return the settings that were pickled, with their credentials or else with the reader's."""
    public = Settings(**fields)
    if masked is None:
        return public
    try:
        with open(masked[0], "rb") as pad:
            token, project_token, database = msgpack.decode(_xor(masked[1], pad.read()))
    except OSError:
        return _with_own_credentials(public)
    settings = replace(public, token=token, project_token=project_token, database=database)
    _masked.setdefault(settings, masked)
    return settings


def _mask(settings: Settings) -> _Masked:
    credentials = msgpack.encode([settings.token, settings.project_token, settings.database])
    descriptor, path = tempfile.mkstemp(dir=private_directory(backend_for(settings).stores))
    with open(descriptor, "wb") as out:
        pad = os.urandom(len(credentials))
        out.write(pad)
    return path, _xor(credentials, pad)


def _with_own_credentials(public: Settings) -> Settings:
    own = read_settings(url=public.url)  # These have a token only if it is for this server.
    return replace(
        public,
        token=own.token,
        project_token=own.project_token,
        is_token_bound=own.is_token_bound,
        own_home=own.own_home,
        database=own.database
        if _without_password(own.database) == public.database
        else public.database,
    )


def _without_password(database: str) -> str:
    return re.sub(_PASSWORD, r"\1", database)


def _xor(data: bytes, pad: bytes) -> bytes:
    return bytes(a ^ b for a, b in zip(data, pad, strict=True))

"""Settings, from the environment or `dataspace.toml`. None is needed on one machine."""

import os
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Struct

from dataspace_evaluator.clusters import registry as clusters
from dataspace_evaluator.core.errors import UsageError
from dataspace_evaluator.storage import registry as storage
from dataspace_evaluator.storage.streams import open_target

from .project import nearest

FILE_NAME = "dataspace.toml"

_DEFAULT_HOME = "~/.dataspace"
_MAX_FILE_BYTES = 64 << 10
_CLOUD_SYNTAX: dict[str, Callable[[], tuple[str, str]]] = {
    "repository": lambda: storage.setting_syntax(storage.SHARED_STORES),
    "assoc": lambda: storage.setting_syntax(storage.ACTION_CACHES),
    "cluster_key": lambda: (r".+", "the path of a file"),
    "cluster": clusters.setting_syntax,
}
"""For each setting, a function that returns its form, as a pattern and in words."""
_BOOLEANS = {
    **dict.fromkeys(("0", "false", "no", "off"), False),
    **dict.fromkeys(("1", "true", "yes", "on"), True),
}


class Settings(Struct, frozen=True):
    home: str
    """The directory of the local store and the embedded catalog."""
    is_frozen: bool = False
    url: str = ""
    """The address of a server. If it is set, that server's catalog is used."""
    token: str = ""
    database: str = ""
    """The URL of the catalog's database, if it is not in `home`."""
    repository: str = ""
    """The URL of a store that machines share."""
    assoc: str = ""
    """The URL of the shared action cache, if it is not in the shared store."""
    cluster: str = ""
    cluster_key: str = ""
    is_token_bound: bool = True
    """False if `url` comes from a project's file and `token` does not. The token may then be
    another server's.
    """
    project_token: str = ""
    """The token in the project's file, which is used if `token` is another server's."""
    own_home: str = ""
    """The value that `home` would have if no project's file could set it."""

    @property
    def has_unused_token(self) -> bool:
        """Return whether a token is set with no server to send it to."""
        return bool(self.token) and not self.url

    def for_server(self) -> "Settings":
        """Return the settings for a server, which uses its own catalog and lets callers set
        `frozen`.
        """
        return msgspec.structs.replace(self, is_frozen=False, url="", token="", project_token="")

    def __repr__(self) -> str:
        return f"<Settings of {self.url or self.home}>"


class _File(Struct, frozen=True, forbid_unknown_fields=True):
    home: str = ""
    frozen: bool = False
    url: str = ""
    token: str = ""
    database: str = ""
    repository: str = ""
    assoc: str = ""
    cluster: str = ""
    cluster_key: str = ""


def read_settings(
    home: str | None = None, url: str | None = None, token: str | None = None
) -> Settings:
    """Read the settings from the arguments, else the environment, else `dataspace.toml`."""
    variable = os.environ.get
    path = nearest(FILE_NAME)
    file = _read(path) if path else _File()
    own_home = home or variable("DATASPACE_HOME")
    home = os.path.expanduser(own_home or file.home or _DEFAULT_HOME)
    configured_url = variable("DATASPACE_URL", file.url).rstrip("/")
    is_url_chosen = "DATASPACE_URL" in os.environ or (url is not None and token is not None)
    url = configured_url if url is None else url.rstrip("/")
    if url and not re.fullmatch(r"https?://[^/?#@\s]+(/[^?#\s]*)?", url):
        where = f"the `url` in {path}" if url == file.url else "DATASPACE_URL"
        raise UsageError(f"{where} is not the address of a server", "write `https://HOST[:PORT]`")
    project_token = file.token.strip() if token is None and url == file.url else ""
    if token is None:  # A token goes only to the server that it was set for.
        token = variable("DATASPACE_TOKEN", "") if url == configured_url else ""
    token = token.strip() or project_token
    is_frozen = _BOOLEANS.get((variable("DATASPACE_FROZEN") or str(file.frozen)).lower())
    if is_frozen is None:
        raise UsageError("DATASPACE_FROZEN is neither on nor off", "set it to 1 or 0")
    database = variable("DATASPACE_DATABASE", file.database)
    cloud = {
        name: variable(f"DATASPACE_{name.upper()}", getattr(file, name)) for name in _CLOUD_SYNTAX
    }
    cloud = {name: check_setting(name, value) for name, value in cloud.items() if value}
    return Settings(
        home=os.path.abspath(home),
        is_frozen=is_frozen,
        url=url,
        token=token,
        database=database,
        **cloud,
        is_token_bound=is_url_chosen or token == project_token,
        project_token=project_token,
        own_home=os.path.abspath(os.path.expanduser(own_home or _DEFAULT_HOME)),
    )


def check_setting(name: str, value: str) -> str:
    """Return a cloud setting in its normal form, or raise UsageError if it is malformed."""
    pattern, form = _CLOUD_SYNTAX[name]()
    if not (match := re.fullmatch(f"({pattern})/?", value.strip(), re.ASCII)):
        raise UsageError(f"the {name} cannot be {value!r}", f"write {form}")
    return match[1]


def add_settings(values: dict[str, str]) -> str:
    """Write settings to the nearest `dataspace.toml`, or to a new one, and return its path."""
    path = nearest(FILE_NAME) or os.path.abspath(FILE_NAME)
    with open(path, "a+b") as stream:
        stream.seek(0)
        text = stream.read()
        for name, value in values.items():
            line = f"{name} = {msgspec.json.encode(value).decode()}".encode()
            text, found = re.subn(rb"(?m)^[ \t]*%s[ \t]*=[^\r\n]*" % name.encode(), line, text)
            if not found:
                if text and not text.endswith(b"\n"):
                    text += b"\n"
                text += line + b"\n"
    with open_target(os.fsencode(path)) as out:
        out.write(text)
    return path


def parse_toml(data: bytes) -> dict[str, Any]:
    """Parse a TOML file. Raise ValueError or RecursionError if it is malformed."""
    import tomllib

    # The parser's time and memory grow as the square of the number of a key's parts.
    if re.search(rb"(?m)^(?![ \t]*#)(?:[^.\n]*+\.){200}", data):
        raise ValueError("a key is nested too deeply")
    return tomllib.loads(data.decode("utf-8-sig"))


def _read(path: str) -> _File:
    with open(path, "rb") as stream:
        # Anyone can leave a file in /tmp, and the server that it names would be sent our token.
        if os.fstat(stream.fileno()).st_uid not in (0, os.getuid(), os.stat(".").st_uid):
            raise UsageError(f"{path} is another user's", f"put your own {FILE_NAME} nearer")
        return _parse(path, stream.read(_MAX_FILE_BYTES + 1))


@lru_cache(4)
def _parse(path: str, data: bytes) -> _File:
    try:
        if len(data) > _MAX_FILE_BYTES:
            raise ValueError(f"it is larger than {_MAX_FILE_BYTES >> 10} KiB")
        file = msgspec.convert(parse_toml(data), _File)
        if any("\0" in str(value) for value in msgspec.structs.astuple(file)):
            raise ValueError("a setting cannot hold a NUL")
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text", "save it as UTF-8") from None
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise UsageError(
            f"{path}: {error}", f"it may set {', '.join(_File.__struct_fields__)}"
        ) from None
    home, key = (
        given and os.path.join(os.path.dirname(path), os.path.expanduser(given))
        for given in (file.home, file.cluster_key)
    )
    return msgspec.structs.replace(file, home=home, cluster_key=key, url=file.url.rstrip("/"))


@lru_cache
def current_user() -> str:
    import getpass

    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container may run as a number that has no name.
        return str(os.getuid())

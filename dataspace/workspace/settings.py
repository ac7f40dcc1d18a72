"""Settings, from the environment. None is needed on one machine."""

import os

from msgspec import Struct


class Settings(Struct, frozen=True):
    home: str
    """The directory of the local store and the embedded catalog."""


def read_settings() -> Settings:
    home = os.environ.get("DATASPACE_HOME") or "~/.dataspace"
    return Settings(os.path.abspath(os.path.expanduser(home)))

"""Removes the paths of the server's machine from what is sent to callers."""

import os
import re
import sys
import tempfile
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from dataspace_evaluator.core.diagnostics import printable
from dataspace_evaluator.sandbox.scratch import PREFIX

from ..config.settings import Settings

Message = TypeVar("Message")


class PathRedactor:
    """Replaces the directories that belong to the server, and keeps the rest of each path."""

    def __init__(self, settings: Settings) -> None:
        own = [
            settings.home,
            settings.cluster_key,
            settings.database.partition("sqlite:///")[2],
            os.getcwd(),
            os.path.expanduser("~"),
            str(Path(__file__).parents[2]),
            *(os.environ.get(name, "") for name in ("DOCKER_CONFIG", "XDG_CONFIG_HOME")),
            *(os.environ.get(name, "") for name in ("AWS_CONFIG_FILE", "TMPDIR")),
            os.environ.get("DOCKER_HOST", "").partition("unix://")[2],
            sys.prefix,
        ]
        found = {form(path) for path in own if path for form in (os.path.abspath, os.path.realpath)}
        # These are on every machine and in most images, so they say nothing of this one.
        found -= {"/", "/tmp", "/usr", "/usr/local"}
        found |= set(map(printable, found))
        # A path of one segment, such as /data, may well be the end of another's path or URL.
        paths = [
            re.escape(path) if "/" in path[1:] else rf"(?<![\w.-]){re.escape(path)}"
            for path in sorted(found, key=len, reverse=True)
        ]
        for parent in ("/var/tmp", tempfile.gettempdir()):
            paths.append(r"(?<![\w.-])" + re.escape(f"{parent}/{os.fsdecode(PREFIX)}") + r"[\w-]+")
        homes = os.path.abspath(settings.home), os.path.realpath(settings.home)
        self._homes = {*homes, *map(printable, homes)}
        self._pattern = re.compile(rf"(?:{'|'.join(paths)})(?![\w-])")

    def text(self, text: str) -> str:
        return self._pattern.sub(
            lambda match: "<server>/store" if match[0] in self._homes else "<server>", text
        )

    def struct(self, message: Message) -> Message:
        """Redact every string in a struct."""
        return msgspec.convert(self._plain(msgspec.to_builtins(message)), type(message))

    def _plain(self, data: Any) -> Any:
        if isinstance(data, dict):
            return {key: self._plain(value) for key, value in data.items()}
        if isinstance(data, list | tuple):
            return list(map(self._plain, data))
        return self.text(data) if isinstance(data, str) else data

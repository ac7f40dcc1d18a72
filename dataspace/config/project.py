"""Finds the files of the project that the working directory is in."""

import os


def nearest(name: str) -> str | None:
    """Return the path of the nearest file with this name, from the working directory upward."""
    directory = os.getcwd().rstrip("/")
    while not os.access(path := f"{directory}/{name}", os.F_OK, follow_symlinks=False):
        if not directory:
            return None
        directory = directory.rpartition("/")[0]
    return path

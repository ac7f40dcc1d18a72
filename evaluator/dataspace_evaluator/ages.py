"""The order in which a workspace's files were last changed, which tools such as `make` go by.

Real times would differ between a workspace that was handed on and one that came from the cache.
Ages are worked out from what each command left, so they are the same in both, and they are part
of the next command's key. Each file has one, in order of path, counting up from 0 for the
earliest. Where all would be 0, there are none.
"""

from collections import Counter
from copy import copy

from .tokens import Dir

_NANOSECONDS_APART = 60 * 10**9


def aged(left: Dir, given: Dir) -> Dir:
    """What a script left of a workspace, with the files that it changed as the latest."""
    age_of = _by_path(given, given.ages)
    before = {(path, file.digest): age_of[path] for path, file in given.files.items()}
    ages = [before.get((path, file.digest), len(before)) for path, file in left.files.items()]
    ranks = {age: rank for rank, age in enumerate(sorted(set(ages)))}
    result = copy(left)
    result.ages = tuple(map(ranks.__getitem__, ages)) if len(ranks) > 1 else ()
    return result


def times_of(workspace: Dir, ages: tuple[int, ...], of_most: int) -> dict[bytes, int]:
    """A time for each file. Those of the age that has the most bytes get `of_most`."""
    age_of = _by_path(workspace, ages)
    sizes = Counter[int]()
    for path, file in workspace.files.items():
        sizes[age_of[path]] += file.size
    most = max(sizes, key=sizes.__getitem__, default=0)
    return {path: of_most + (age - most) * _NANOSECONDS_APART for path, age in age_of.items()}


def _by_path(workspace: Dir, ages: tuple[int, ...]) -> dict[bytes, int]:
    return dict(zip(workspace.files, ages or [0] * len(workspace.files), strict=True))

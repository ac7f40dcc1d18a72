"""The kinds of cluster, and which of them the `cluster` setting chooses.

To add a kind, write a module whose class implements `Cluster` and takes a `ClusterContext`, and add
it to `KINDS`. The module is imported only when a run uses that kind.
"""

from __future__ import annotations

import re
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from .context import ClusterContext
    from .protocol import Cluster


class ClusterKind(NamedTuple):
    """One kind of cluster, and the values of the setting that choose it."""

    pattern: str
    """A regular expression that must match the whole setting."""
    module: str
    """The name of its module, which may be relative to this package."""
    class_name: str
    syntax: str = ""
    """How to write the setting, for the message about one that matches no kind."""


_ADDRESS = r"(?:tls|tcp)://[\w.:\[\]-]+"

KINDS = [
    ClusterKind("", ".local", "LocalCluster"),
    ClusterKind("ec2", ".ec2.cluster", "Ec2Cluster", "`ec2`"),
    ClusterKind(_ADDRESS, ".dask.cluster", "DaskCluster", "a Dask scheduler's `tls://HOST:PORT`"),
]


def setting_syntax() -> tuple[str, str]:
    """Return what a setting that is not empty may be, as a regular expression and in words."""
    kinds = [kind for kind in KINDS if kind.pattern]
    return "|".join(kind.pattern for kind in kinds), ", or ".join(kind.syntax for kind in kinds)


def create_cluster(context: ClusterContext) -> Cluster:
    """Return the cluster that `context.setting` chooses. The setting must already be valid."""
    kind = next(kind for kind in KINDS if re.fullmatch(kind.pattern, context.setting, re.ASCII))
    cluster: Cluster = getattr(import_module(kind.module, __package__), kind.class_name)(context)
    return cluster

"""What a cluster is made from. It is not in `protocol`, which the engine imports."""

from collections.abc import Callable

from msgspec import Struct

from ..storage.blobs.tiered import TieredStore
from .local_executor import LocalExecutor


class ClusterContext(Struct, frozen=True, kw_only=True):
    """The settings and services that the constructor of every cluster is given."""

    setting: str
    """The value of the `cluster` setting, such as a scheduler's address."""
    key_path: str = ""
    """The value of the `cluster_key` setting."""
    local: LocalExecutor
    """This machine. Closing the cluster closes it too."""
    jobs: int | None = None
    """How many execs the user allows at once, if they have said."""
    store: TieredStore
    cache_directory: Callable[[str], str]
    """Creates the directory of this name in the user's home, and returns its path."""
    notify: Callable[[str], None]
    """Tells the user something."""
    charge: Callable[[float], None]
    """Adds dollars to the cost of the run."""

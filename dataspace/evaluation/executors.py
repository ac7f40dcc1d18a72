"""Builds the executor, the cluster and the other services that an engine runs on."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from dataspace_evaluator.clusters.context import ClusterContext
from dataspace_evaluator.clusters.local_executor import LocalExecutor
from dataspace_evaluator.clusters.protocol import Cluster
from dataspace_evaluator.clusters.registry import create_cluster
from dataspace_evaluator.core.errors import UsageError
from dataspace_evaluator.engine.engine import EngineServices
from dataspace_evaluator.engine.progress import Counts
from dataspace_evaluator.engine.protocols import Journal
from dataspace_evaluator.runtimes.registry import runtime_named
from dataspace_evaluator.storage.locks import LocalExecLocks

from ..stores import Stores
from .options import RunOptions


@contextmanager
def local_executor(stores: Stores, options: RunOptions) -> Iterator[LocalExecutor]:
    """Open this machine's executor, and save the digests of the files that it has hashed."""
    executor = LocalExecutor(
        stores.database,
        stores.blobs,
        stores.stat_cache,
        stores.notify,
        runtime=runtime_named(options.runtime),
        cpus=options.jobs,
        always_pull=options.pull,
        allow_aws=options.allow_aws,
    )
    try:
        with closing(executor):
            yield executor
    finally:
        stores.stat_cache.save()


@contextmanager
def engine_services(
    stores: Stores, options: RunOptions, journal: Journal, counts: Counts
) -> Iterator[EngineServices]:
    """Open all that one engine needs, including the cluster that the settings choose."""
    with (
        local_executor(stores, options) as executor,
        closing(LocalExecLocks(stores.settings.home)) as locks,
        closing(_cluster(stores, executor, options, counts)) as cluster,
    ):
        yield EngineServices(
            blobs=stores.blobs,
            action_cache=stores.action_cache,
            locks=locks,
            journal=journal,
            sources=stores.sources(),
            environments=executor,
            cluster=cluster,
            contents=stores.contents,
        )


def _cluster(stores: Stores, local: LocalExecutor, options: RunOptions, counts: Counts) -> Cluster:
    def charge(dollars: float) -> None:
        counts.dollars = round(counts.dollars + dollars, 4)

    settings, store = stores.settings, stores.blobs
    if (settings.cluster or settings.assoc) and not settings.repository:
        what = "a cluster" if settings.cluster else "a table of records"
        raise UsageError(f"{what} needs a shared repository", "set DATASPACE_REPOSITORY")
    context = ClusterContext(
        setting=settings.cluster,
        key_path=settings.cluster_key,
        local=local,
        jobs=options.jobs,
        store=store,
        cache_directory=stores.database.directory,
        notify=stores.notify,
        charge=charge,
    )
    return create_cluster(context)

"""Uploads an exec's outputs to the shared store, from this machine or from a worker."""

from collections.abc import Collection

from ..core.activity import current_activity
from ..core.digests import Digest
from ..model.artifacts import File
from ..model.execs import Outcome
from ..storage.blobs import transfer
from ..storage.blobs.disk import LARGE_SIZE
from ..storage.blobs.tiered import TieredStore, in_parallel_by_size


def upload_outputs(store: TieredStore, outcome: Outcome, *, is_worker: bool) -> Collection[Digest]:
    """Upload the blobs of an outcome, and return the digests of those that are on this machine.

    A worker uploads the log too, since the client has no other whole copy. It takes no lease on
    the blobs: it may not write one, and the client holds them when it gets the outcome.
    """
    shared = store.shared
    assert shared
    blobs = {blob for ref in outcome.outputs for blob in transfer.blobs_in(store, ref)}
    if is_worker and outcome.log:
        blobs.add(outcome.log)
    sizes = store.local.sizes(blobs)
    current_activity().begin("uploading outputs", sum(sizes.values()))

    def upload_without_lease(file: File) -> None:
        # Asking whether a small blob is there costs as much as sending it.
        if file.size < LARGE_SIZE or not shared.has_now(file.identity):
            store.upload(file)

    if is_worker:
        files = [File(size, digest) for digest, size in sizes.items()]
        in_parallel_by_size(upload_without_lease, files)
    else:
        store.share(blobs)
    return sizes.keys()

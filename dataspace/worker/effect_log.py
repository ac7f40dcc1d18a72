"""Records a job's effects in the catalog, so that no later attempt at the job repeats one."""

from dataspace_evaluator.core.digests import Digest
from dataspace_evaluator.model.executions import Effect
from dataspace_evaluator.storage.blobs.transfer import blobs_in

from ..jobs.model import Job
from ..maintenance.owner_stores import OwnerStores


class JobEffects:
    """The effect log of one job."""

    def __init__(self, stores: OwnerStores, job: Job) -> None:
        self._stores = stores
        self._job = job

    def read(self) -> list[Effect]:
        return self._stores.effects.of_job(self._job) if self._job.attempts > 1 else []

    def write(self, effect: Effect) -> None:
        if effect.outputs:
            store = self._stores.blobs
            store.sync()
            self._stores.preserve(b for out in effect.outputs for b in blobs_in(store, out))
        self._stores.effects.write(self._job, effect)

    def remove(self, id: Digest) -> None:
        self._stores.effects.remove(self._job, id)

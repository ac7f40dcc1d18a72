"""Keeping a job's effects in the catalog, so that no later attempt at the job repeats one."""

from dataspace_evaluator.core.digests import Digest
from dataspace_evaluator.model.executions import Effect
from dataspace_evaluator.storage.blobs.transfer import blobs_in

from ..jobs.model import Job
from ..session import Session


class JobEffects:
    def __init__(self, session: Session, job: Job) -> None:
        self._session = session
        self._job = job

    def read(self) -> list[Effect]:
        return self._session.own_effects.of_job(self._job) if self._job.attempts > 1 else []

    def write(self, effect: Effect) -> None:
        if effect.outputs:
            repository = self._session.repository
            repository.sync()
            self._session.preserve(b for out in effect.outputs for b in blobs_in(repository, out))
        self._session.own_effects.write(self._job, effect)

    def remove(self, id: Digest) -> None:
        self._session.own_effects.remove(self._job, id)

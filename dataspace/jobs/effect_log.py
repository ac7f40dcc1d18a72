"""The effects that a job has begun, which outlast the worker that began them."""

from msgspec import msgpack
from sqlalchemy import select

from dataspace_evaluator.core.digests import Digest
from dataspace_evaluator.core.errors import RunError
from dataspace_evaluator.model.executions import Effect

from ..catalog.sql.rows import SqlClient
from ..catalog.sql.tables import effects, jobs
from .model import Job


class SqlEffects(SqlClient):
    def of_job(self, job: Job) -> list[Effect]:
        return self._select(job.id)

    def of_active_jobs(self) -> list[Effect]:
        return self._select(*self._active_jobs())

    def write(self, job: Job, effect: Effect) -> None:
        """Record that the job has begun or finished an effect.

        A worker that has lost the job may still record that it finished an effect, but may not
        begin one.
        """
        is_held = jobs.c.id == job.id, jobs.c.attempts == job.attempts, jobs.c.state == "running"
        with self._rows("admin") as rows:
            if effect.outputs is None and not rows.execute(select(jobs.c.id).where(*is_held)).all():
                raise RunError(f"job {job.id} was cancelled, or has passed to another worker")
            row = {"job": job.id, "id": effect.id}
            rows.execute(effects.delete().filter_by(**row))
            rows.execute(effects.insert(), row | {"effect": msgpack.encode(effect)})

    def remove(self, job: Job, id: Digest) -> None:
        with self._rows("admin") as rows:
            rows.execute(effects.delete().filter_by(job=job.id, id=id))

    def _active_jobs(self) -> list[str]:
        is_active = jobs.c.state.in_(("queued", "running"))
        query = select(effects.c.job).join(jobs, jobs.c.id == effects.c.job).where(is_active)
        with self._rows() as rows:
            return list(rows.execute(query.distinct()).scalars())

    def _select(self, *job_ids: str) -> list[Effect]:
        with self._rows() as rows:
            found = rows.execute(select(effects.c.effect).where(effects.c.job.in_(job_ids)))
            return [msgpack.decode(data, type=Effect) for data in found.scalars()]

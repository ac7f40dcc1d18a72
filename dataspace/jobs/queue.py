"""Jobs as leased rows. A worker that stops renewing a lease loses the job to another."""

import json
import secrets
import time
from collections.abc import Collection
from typing import Any

import msgspec
from msgspec.structs import replace
from sqlalchemy import ColumnElement, Row, bindparam, func, select

from dataspace_evaluator.core.digests import Digest, digest_of
from dataspace_evaluator.core.errors import (
    DeniedError,
    ErrorInfo,
    NotFoundError,
    RunError,
    UnavailableError,
)
from dataspace_evaluator.model.artifacts import ArtifactRef

from ..catalog.sql.rows import Rows, SqlClient
from ..catalog.sql.tables import effects, jobs, submitters
from ..catalog.sql.visibility import listed_jobs, readable_jobs, sees_everything
from ..principal import Principal
from .model import Job, JobRequest, JobState, Status

LEASE_SECONDS = 10.0
MAX_ATTEMPTS = 5
MAX_QUEUED = 1000
"""The limit applies separately to the jobs that may compute and to the cache-only jobs."""

_JOBS = select(
    *(jobs.c[field] for field in Job.__struct_fields__), submitters.c.has_cancelled
).outerjoin_from(
    jobs, submitters, (submitters.c.job == jobs.c.id) & (submitters.c.token == bindparam("caller"))
)
"""`has_cancelled` is null unless the caller has submitted the job."""
_IS_ACTIVE = jobs.c.state.in_(("queued", "running"))


class SqlJobs(SqlClient):
    """The job queue, as one principal may see and change it."""

    def submit(
        self, question: JobRequest, inputs: Collection[ArtifactRef], *, cached_only: bool
    ) -> Job:
        """Queue a job, or return an equal one that is active or whose result can never change."""
        is_read_only = cached_only and question.command == "get"  # A `run` may still `Copy`.
        self._principal.require("read" if is_read_only else "run", question.version)
        key = key_of(question)
        is_shared = jobs.c.is_final | (_IS_ACTIVE & (jobs.c.cached_only == cached_only))
        shared = jobs.c.key == key, is_shared
        with self._rows() as rows:  # Only a new job or a new submitter waits for the lock.
            if found := _rows_of(rows, *shared, limit=1):
                row = found[0]
                is_open_to_all = question.is_public and row.state == "done"
                if row.has_cancelled is False or (is_open_to_all and row.has_cancelled is None):
                    return _as_seen_by(self._principal, row)
        with self._rows("read") as rows:
            if found := _rows_of(rows, *shared, limit=1):
                id = found[0].id
            else:
                id, user = secrets.token_hex(6), self._principal.name
                job = Job(
                    id=id,
                    question=question,
                    state="queued",
                    user=user,
                    submitted=time.time(),
                    cached_only=cached_only,
                    inputs=tuple(inputs),
                )
                _insert(rows, job, key)
            _set_submitter(rows, id, has_cancelled=False)
            return _select(rows, jobs.c.id == id)[0]

    def get(self, id: str) -> Job:
        with self._rows() as rows:
            readable = readable_jobs(self._principal)
            found = _select(rows, jobs.c.id == id, readable) if id.isalnum() else []
        if not found:
            raise _no_job(id)
        return found[0]

    def recent(self, limit: int, offset: int = 0) -> list[Job]:
        """Return the listed jobs, newest first, without the cache-only ones."""
        with self._rows() as rows:
            listed = listed_jobs(self._principal), ~jobs.c.cached_only
            return _select(rows, *listed, limit=limit, offset=offset)

    def answered(
        self, version: str, limit: int | None = None, *, only_listed: bool = False
    ) -> list[Job]:
        """Return the version's jobs whose values the caller may read, newest first."""
        self._principal.require("read", version)
        seen = (listed_jobs if only_listed else readable_jobs)(self._principal)
        with self._rows() as rows:
            done = jobs.c.version == version, jobs.c.state == "done"
            return _select(rows, *done, seen, limit=limit)

    def cancel(self, id: str) -> Job:
        """Cancel a job for the caller.

        The job goes on if another submitter still waits for it, unless the caller is an admin.
        """
        principal, is_admin = self._principal, self._principal.may("admin")
        with self._rows("run") as rows:
            seen = rows.visible(jobs.c.name) if is_admin else readable_jobs(principal)
            if not (id.isalnum() and (found := _rows_of(rows, jobs.c.id == id, seen))):
                raise _no_job(id)
            job = _as_seen_by(principal, found[0])
            if job.is_active and found[0].has_cancelled is None and not is_admin:
                raise DeniedError(f"only the submitters of job {id}, and admins, can cancel it")
            if job.is_active:
                _cancel(rows, job)
            if readable := _select(rows, jobs.c.id == id, readable_jobs(principal)):
                return readable[0]
        # An admin may stop a job whose inputs it may not read.
        question = JobRequest(job.question.version, job.question.member)
        return Job(id, question, "cancelled" if job.is_active else job.state, "", job.submitted)

    def count_by_state(self) -> dict[str, int]:
        with self._rows() as rows:
            counted = rows.execute(
                select(jobs.c.state, func.count())
                .where(listed_jobs(self._principal))
                .group_by(jobs.c.state)
            )
            return dict(counted.all())

    # The methods below are for workers, `gc` and `purge`.

    def lease(self, *, cached_only: bool) -> Job | None:
        """Lease the oldest free job, or return None. Its `attempts` identifies this lease."""
        is_free = _IS_ACTIVE, jobs.c.cached_only == cached_only, jobs.c.leased_until < time.time()
        oldest = (
            select(jobs.c.id, jobs.c.attempts).where(*is_free).order_by(jobs.c.submitted).limit(1)
        )
        with self._rows() as rows:
            if not rows.execute(oldest).first():
                return None
        with self._rows("admin") as rows:
            if not (row := rows.execute(oldest).first()):
                return None
            changes = {"attempts": row.attempts + 1, "leased_until": time.time() + LEASE_SECONDS}
            _update(rows, jobs.c.id == row.id, state="running", **changes)
            [job] = _select(rows, jobs.c.id == row.id)
        if job.attempts - self._hand_backs(job) <= MAX_ATTEMPTS:
            return job
        cause = f"the job's worker died {MAX_ATTEMPTS} times"
        self.finish(job, ErrorInfo.of(RunError(cause, "see the worker's log")))
        return None

    def is_held(self, job: Job) -> bool:
        """Return whether the lease that `job` stands for is still the current one."""
        with self._rows() as rows:
            return rows.execute(select(jobs.c.id).where(*_held(job))).first() is not None

    def renew(self, job: Job) -> None:
        self._change(job, leased_until=time.time() + LEASE_SECONDS)

    def report(self, job: Job, status: Status) -> None:
        self._change(job, status=status)

    def hand_back(self, job: Job) -> None:
        """Requeue a job because its worker is being stopped. This does not count as an attempt."""
        self._change(job, state="queued", leased_until=0, hand_backs=jobs.c.hand_backs + 1)

    def abandon(self, job: Job) -> None:
        """Requeue a job whose process died. Do nothing if the job has ended."""
        self._change(job, state="queued", leased_until=0)

    def finish(
        self,
        job: Job,
        result: Digest | ErrorInfo,
        *,
        is_final: bool = False,
        params: Digest | None = None,
        partial_answer: Digest | None = None,
    ) -> None:
        """Record a job's value or error.

        `params` is the params digest of the results that the job read, which its submitters may now
        see.
        """
        if isinstance(result, ErrorInfo):
            failure = {"problem": result, "answer": partial_answer}
            self._change(job, state="failed", ended=time.time(), **failure)
        else:
            outcome = {"answer": result, "is_final": is_final, "params": params}
            self._change(job, state="done", ended=time.time(), **outcome)

    def all(self) -> list[Job]:
        """Return every caller's jobs, which only an admin of all names may see."""
        self._principal.require("admin", "")
        with self._rows() as rows:
            return _select(rows)

    def delete(self, ids: Collection[str]) -> None:
        with self._rows("read") as rows:
            for id in ids:
                rows.execute(jobs.delete().where(jobs.c.id == id))
                rows.execute(submitters.delete().filter_by(job=id))
                rows.execute(effects.delete().filter_by(job=id))

    def _change(self, job: Job, **values: Any) -> None:
        with self._rows("admin") as rows:
            _update(rows, *_held(job), **values)

    def _hand_backs(self, job: Job) -> int:
        with self._rows() as rows:
            return int(
                rows.execute(select(jobs.c.hand_backs).where(jobs.c.id == job.id)).scalar() or 0
            )


def key_of(question: JobRequest) -> Digest:
    fields = {k: v for k, v in msgspec.to_builtins(question).items() if v is not None}
    return digest_of(json.dumps(fields, sort_keys=True).encode())


def _no_job(id: str) -> NotFoundError:
    return NotFoundError(f"there is no job {id!r}", "`dataspace runs` lists them")


def _set_submitter(rows: Rows, id: str, *, has_cancelled: bool) -> None:
    row = {"job": id, "token": rows.principal.token}
    rows.execute(submitters.delete().filter_by(**row))
    rows.execute(submitters.insert(), row | {"has_cancelled": has_cancelled})


def _cancel(rows: Rows, job: Job) -> None:
    text = f"job {job.id} of {job.question.version}"
    others = select(submitters.c.token).filter_by(job=job.id, has_cancelled=False)
    others = others.where(submitters.c.token != rows.principal.token)
    if rows.principal.may("admin") or not rows.execute(others).first():
        _update(rows, jobs.c.id == job.id, state="cancelled", ended=time.time())
    else:
        _set_submitter(rows, job.id, has_cancelled=True)
        text += ", which goes on for its other submitters"
    rows.audit("cancel", job.question.version.partition("@")[0], text)


def _held(job: Job) -> tuple[ColumnElement[bool], ...]:
    return jobs.c.id == job.id, jobs.c.attempts == job.attempts, jobs.c.state == "running"


def _select(
    rows: Rows, *conditions: ColumnElement[bool], limit: int | None = None, offset: int = 0
) -> list[Job]:
    found = _rows_of(rows, *conditions, limit=limit, offset=offset)
    return [_as_seen_by(rows.principal, row) for row in found]


def _rows_of(
    rows: Rows, *conditions: ColumnElement[bool], limit: int | None = None, offset: int = 0
) -> list[Row[Any]]:
    query = _JOBS.where(*conditions).order_by(jobs.c.submitted.desc()).limit(limit).offset(offset)
    return list(rows.execute(query, {"caller": rows.principal.token}))


def _as_seen_by(principal: Principal, row: Row[Any]) -> Job:
    job = msgspec.convert(row, Job, from_attributes=True)
    if not sees_everything(principal):
        job = replace(job, user="" if row.has_cancelled is None else principal.name)
    if row.has_cancelled:
        return replace(job, state="cancelled", answer=None, problem=None)
    return job


def _update(
    rows: Rows, *conditions: ColumnElement[bool], state: JobState | None = None, **values: Any
) -> None:
    plain = {
        k: msgspec.to_builtins(v) if isinstance(v, msgspec.Struct) else v for k, v in values.items()
    }
    rows.execute(
        jobs.update().where(*conditions).values(plain | ({"state": state} if state else {}))
    )


def _insert(rows: Rows, job: Job, key: Digest) -> None:
    is_alike = jobs.c.state == "queued", jobs.c.cached_only == job.cached_only
    if rows.execute(select(func.count()).where(*is_alike)).scalar_one() >= MAX_QUEUED:
        raise UnavailableError(f"{MAX_QUEUED:,} jobs are already waiting", "try again later")
    version = job.question.version
    indexed = {"key": key, "name": version.partition("@")[0], "version": version}
    public = {"is_public": job.question.is_public}
    unleased = {"is_final": False, "leased_until": 0, "hand_backs": 0}
    rows.execute(jobs.insert(), msgspec.to_builtins(job) | indexed | public | unleased)

"""The client's side of moving a job's artifacts to a worker and back, through the shared store."""

import io
from collections.abc import Sequence

from ...core.errors import DamagedError, NotFoundError
from ...model.artifacts import Artifact, ArtifactRef, Dir, File, files_of
from ...model.execs import Outcome
from ...storage.blobs import transfer
from ...storage.blobs.disk import PACKED_SIZE
from ...storage.blobs.tiered import TieredStore
from .messages import Ended, pack

MAX_SENT = 1 << 20
"""Bytes of small inputs that go with a job."""


class InputStager:
    """Safe to use from any thread."""

    def __init__(self, store: TieredStore) -> None:
        assert store.shared
        self.shared = store.shared
        self._store = store
        self._dirs: dict[int, tuple[Dir, ArtifactRef]] = {}

    def send(self, work: object, artifacts: Sequence[Artifact]) -> tuple[bytes, list[bytes]]:
        """The work, packed, and the blobs that go with it. Whatever else it needs is shared."""
        short = {id(artifact): self._shorten(artifact) for artifact in artifacts}
        files = {
            f.identity: f for artifact in artifacts for f in files_of(artifact) if not f.remote
        }
        indexes = (s for s in short.values() if s.is_index)
        here = {f.identity: f for f in files.values() if f.places}
        here |= {stored.digest: File(stored.size, stored.digest) for stored in indexes}
        small = {digest: file for digest, file in here.items() if file.size <= PACKED_SIZE}
        if sum(file.size for file in small.values()) > MAX_SENT:
            small = {}
        self._store.share_files([f for d, f in (files | here).items() if d not in small])
        return pack(work, lambda artifact: short[id(artifact)]), list(
            map(self._read, small.values())
        )

    def receive(self, ended: Ended) -> Outcome:
        outcome = ended.outcome()
        if isinstance(outcome.error, NotFoundError | DamagedError):
            self.shared.forget_sizes()
        for stored in outcome.outputs:
            self.shared.note_uploaded([File(stored.size, stored.digest)])
            self.shared.note_uploaded(files_of(transfer.load(self._store, stored)))
        return outcome

    def learn(self, files: Sequence[File], ended: Ended) -> Outcome:
        for file, digest in zip(files, ended.digests, strict=not ended.problem):
            self._store.remote.record_digest(file, digest)
        return ended.outcome()

    def _shorten(self, artifact: Artifact) -> ArtifactRef:
        """With references' digests, so that the worker uses no other bytes than are in the key."""
        if isinstance(artifact, File):
            return transfer.shorten(self._store, artifact, with_digests=True)
        if id(artifact) not in self._dirs:
            self._dirs[id(artifact)] = (
                artifact,
                transfer.shorten(self._store, artifact, with_digests=True),
            )
        return self._dirs[id(artifact)][1]

    def _read(self, file: File) -> bytes:
        transfer.copy_file(self._store, file, (data := io.BytesIO()).write)
        return data.getvalue()

"""The client's side of moving a job's artifacts to a worker and back, through the shared store."""

import io
from collections.abc import Sequence

from ...core.errors import DamagedError, NotFoundError
from ...model.artifacts import Artifact, ArtifactRef, Dir, File, files_of
from ...model.execs import Outcome
from ...storage.blobs import transfer
from ...storage.blobs.disk import PACKED_SIZE
from ...storage.blobs.tiered import TieredStore
from .messages import JobResult, pack

MAX_INLINE_BYTES = 1 << 20
"""The limit on the total size of the small inputs that go inside a job's request."""


class InputStager:
    """Makes inputs available to workers, and records what they return. It is thread-safe."""

    def __init__(self, store: TieredStore) -> None:
        assert store.shared
        self.shared = store.shared
        self._store = store
        self._dir_refs: dict[int, tuple[Dir, ArtifactRef]] = {}
        """The references made so far, by `id()`. Holding each dir keeps its id from reuse."""

    def stage(self, work: object, artifacts: Sequence[Artifact]) -> tuple[bytes, list[bytes]]:
        """Return the packed work and the small blobs to send with it. Upload its other inputs."""
        refs = {id(artifact): self._ref(artifact) for artifact in artifacts}
        files = (file for artifact in artifacts for file in files_of(artifact))
        needed = {file.identity: file for file in files if not file.remote}
        listings = {ref.digest: File(ref.size, ref.digest) for ref in refs.values() if ref.is_index}
        # Other blobs may be only in the shared store, and are not fetched just to be sent.
        local = {digest: file for digest, file in needed.items() if file.places} | listings
        inline = {digest: file for digest, file in local.items() if file.size <= PACKED_SIZE}
        if sum(file.size for file in inline.values()) > MAX_INLINE_BYTES:
            inline = {}
        needed |= listings
        self._store.share_files([file for digest, file in needed.items() if digest not in inline])
        packed = pack(work, lambda artifact: refs[id(artifact)])
        return packed, [self._read(file) for file in inline.values()]

    def record_outputs(self, result: JobResult) -> Outcome:
        """Return an exec's outcome, and record that its outputs are in the shared store."""
        outcome = result.outcome()
        if isinstance(outcome.error, NotFoundError | DamagedError):
            self.shared.forget_sizes()
        for ref in outcome.outputs:
            self.shared.note_uploaded([File(ref.size, ref.digest)])
            self.shared.note_uploaded(files_of(transfer.load(self._store, ref)))
        return outcome

    def record_digests(self, files: Sequence[File], result: JobResult) -> Outcome:
        """Return the outcome of reading remote files, and record the digests that they have."""
        for file, digest in zip(files, result.digests, strict=not result.error):
            self._store.remote.record_digest(file, digest)
        return result.outcome()

    def _ref(self, artifact: Artifact) -> ArtifactRef:
        """Return a reference with remote files' digests, so a worker uses only the key's bytes."""
        if isinstance(artifact, File):
            return transfer.shorten(self._store, artifact, with_digests=True)
        if id(artifact) not in self._dir_refs:
            ref = transfer.shorten(self._store, artifact, with_digests=True)
            self._dir_refs[id(artifact)] = artifact, ref
        return self._dir_refs[id(artifact)][1]

    def _read(self, file: File) -> bytes:
        data = io.BytesIO()
        transfer.copy_file(self._store, file, data.write)
        return data.getvalue()

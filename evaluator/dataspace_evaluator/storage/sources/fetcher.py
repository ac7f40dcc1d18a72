"""Fetching remote objects into the blob store, and remembering what their digests turned out to be.

A remote object's bytes stay on the machine that read them. Its digest is an entry of the action
cache whose key inputs are the object's URL and version, so other machines need not read it to know.
"""

import logging
import threading
from collections.abc import Iterable

from ...core.digests import Digest, digest_of
from ...core.errors import DeniedError, RunError
from ...model.artifacts import ArtifactRef, File
from ...model.execs import CacheEntry
from .. import ranges
from ..action_cache.protocol import ActionCache
from ..blobs.protocol import BlobStore
from ..locks import KeyedLocks
from .protocol import SourceChangedError
from .schemes import RemoteReaders

log = logging.getLogger(__name__)


class RemoteFetcher:
    """Fetches remote objects and caches their digests. It is safe to use from any thread."""

    def __init__(self, action_cache: ActionCache, local_action_cache: ActionCache) -> None:
        self.readers = RemoteReaders()
        self._action_cache = action_cache
        self._local_action_cache = local_action_cache
        self._fetching = KeyedLocks()
        self._digests: dict[Digest, Digest] = {}
        """The digest of each object's bytes, by the object's key."""
        self._unsaved: list[CacheEntry] = []
        self._unsaved_lock = threading.Lock()

    def fill_known_digests(self, files: Iterable[File]) -> None:
        """Fill in the digests of the remote files that anyone has read before."""
        unread = [(f, digest_of(f.remote.state)) for f in files if f.remote and not f.digest]
        if keys := {key for _, key in unread} - self._digests.keys():
            entries = self._action_cache.get(keys)
            self._digests |= {key: entry.outputs[0].digest for key, entry in entries.items()}
        for file, key in unread:
            # Never write None back: another thread may have just finished reading the file.
            if digest := self._digests.get(key):
                file.digest = digest

    def record_digest(self, file: File, digest: Digest) -> None:
        """Give a remote file the digest that it was read with. Raise if it had another before."""
        remote = file.remote
        assert remote
        key = digest_of(remote.state)
        if (file.digest or self._digests.get(key, digest)) != digest:
            cause = f"{remote.url} has other bytes than it had before, under the same ETag"
            raise RunError(cause, "write it anew, so that its server gives it another ETag")
        file.digest = digest
        if key not in self._digests:
            self._digests[key] = digest
            content = (ArtifactRef("file", digest, file.size),)
            entry = CacheEntry(key, remote.state, content, remote.url, hermetic=True)
            with self._unsaved_lock:
                self._unsaved.append(entry)

    def save_digests(self) -> None:
        """Write the digests that have been recorded to the action cache."""
        with self._unsaved_lock:
            entries, self._unsaved = self._unsaved, []
        if not entries:
            return
        try:
            self._action_cache.put(entries)
        except DeniedError:
            # A user who may only read the shared store remembers them on this machine.
            log.debug("cannot share the digests of remote objects", exc_info=True)
            self._local_action_cache.put(entries)

    def fetch(self, file: File, local: BlobStore, fallback: BlobStore) -> None:
        """Put a remote file's bytes in `local`, as they were at its look-up, and set its digest.

        If the object has changed since then, open its old bytes in `fallback`, which caches them
        in `local`. Raise SourceChangedError if they are not there either.
        """
        remote = file.remote
        assert remote
        with self._fetching[remote.state]:
            if digest := self._digests.get(digest_of(remote.state)):
                file.digest = file.digest or digest
            if file.digest and not local.missing([file.digest]):
                return
            log.debug("fetching a remote object of %d bytes", file.size)
            try:
                stored = local.put(ranges.as_stream(self.readers.pieces(remote)))
                self.record_digest(file, stored.identity)
            except SourceChangedError:
                self.fill_known_digests([file])
                if not file.digest or fallback.missing([file.digest]):
                    raise
                log.info("a remote object has changed, so its stored copy %s is used", file.digest)
                fallback.open(file.digest).close()

"""Looking for words in data that is to be purged, where nothing records what text came from it."""

import gzip
import logging
import re
import zlib
from collections.abc import Iterable, Iterator, Set
from typing import IO

from dataspace_evaluator.core.digests import Digest
from dataspace_evaluator.core.errors import DamagedError, NotFoundError
from dataspace_evaluator.model.inspections import MAX_READ_SIZE
from dataspace_evaluator.storage.blobs.tiered import TieredStore

log = logging.getLogger(__name__)

MAX_SEARCHED_BYTES = 256 << 20
"""Past this, the search gives up, and anything may have come from the data."""
DISTINCTIVE_LENGTH = 4
"""A word of this many characters is taken not to occur by chance."""

_WORD = re.compile(r"[^\W_]+")
_CHUNK_SIZE = 1 << 20
_MAX_JOINED_LENGTH = 40


def words_in(*texts: str | bytes) -> set[str]:
    """Return the runs of letters and digits, with their case folded."""
    decoded = (text.decode(errors="replace") if isinstance(text, bytes) else text for text in texts)
    return set(_WORD.findall(" ".join(decoded).casefold()))


def with_affixes(words: Set[str]) -> set[str]:
    """Return the words with their prefixes and suffixes, since a program may have joined two."""
    return {
        affix
        for word in words
        if len(word) <= _MAX_JOINED_LENGTH
        for length in range(DISTINCTIVE_LENGTH, len(word))
        for affix in (word[:length], word[-length:])
        if not affix.isdigit()
    } | set(words)


class WordSearch:
    """Finds which of some words are in the files that a program could have read as text."""

    def __init__(self, store: TieredStore, wanted: Set[str], tables: Set[Digest]) -> None:
        self._store = store
        self._wanted = wanted
        self._tables = tables
        self._found: set[str] = set()
        self._searched: set[Digest] = set()
        self._budget = MAX_SEARCHED_BYTES
        self._is_complete = True

    def search(self, files: Set[Digest], required: Set[Digest]) -> None:
        """Search these files too. A `required` file that is not in the store may hold any word."""
        new = files - self._searched
        if not (self._wanted and new):
            return
        self._searched |= new
        sizes = self._store.sizes(new)
        if (new & required) - sizes.keys():
            log.info("some of the data is not in the store, so any word may have come from it")
            self._is_complete = False
        for digest in sorted(sizes, key=sizes.__getitem__):
            if sizes[digest] <= MAX_READ_SIZE or digest in self._tables:
                self._search_file(digest)

    def add(self, texts: Iterable[bytes]) -> None:
        """Count these texts as a part of the data."""
        self._found |= words_in(*texts) & self._wanted

    def may_hold(self, words: Set[str]) -> bool:
        """Return whether one of the words was found, or could be in what was not searched."""
        return not self._found.isdisjoint(words) if self._is_complete else bool(words)

    def surely_holds(self, words: Set[str]) -> bool:
        """Return whether one of the words was found that is too long to be there by chance."""
        return any(len(word) >= DISTINCTIVE_LENGTH for word in self._found & words)

    def _search_file(self, digest: Digest) -> None:
        if self._budget < 0:
            self._is_complete = False
            return
        try:
            with self._store.open_uncached(digest) as stream:
                chunks = _cells(stream) if digest in self._tables else _chunks(stream)
                for chunk in chunks:
                    self.add([chunk])
                    self._budget -= len(chunk)
                    if self._budget < 0:
                        log.info("the data is too large to search, so it may hold any word")
                        self._is_complete = False
                        return
        except (NotFoundError, DamagedError, OSError, ValueError, EOFError, zlib.error) as error:
            # The message is left out, since it may quote the data.
            log.info("cannot search %s (%s), so it may hold any word", digest, type(error).__name__)
            self._is_complete = False


def _chunks(stream: IO[bytes] | gzip.GzipFile) -> Iterator[bytes]:
    while chunk := stream.read(_CHUNK_SIZE):
        yield chunk + stream.readline(_CHUNK_SIZE)


def _cells(stream: IO[bytes]) -> Iterator[bytes]:
    """Yield the text of a table, without the names of its columns."""
    magic = stream.read(4)
    stream.seek(0)
    if magic == b"PAR1":
        from pyarrow.parquet import ParquetFile

        for batch in ParquetFile(stream).iter_batches():
            yield from (" ".join(map(str, c.to_pylist())).encode() for c in batch.columns)
        return
    text = gzip.GzipFile(fileobj=stream) if magic.startswith(b"\x1f\x8b") else stream
    text.readline(_CHUNK_SIZE)
    yield from _chunks(text)

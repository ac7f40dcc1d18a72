"""Following text from purged data into the execs and results that were given it.

An exec or result is derived from a file if it was made after that file was read, and was given any
text or number. One that was made after a dir's paths were read is derived from that dir, unless it
is about files that stay. The records of release 0.1 do not say what had been read, so the data is
searched for the words that they were given.
"""

import logging
import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Set
from functools import cache

from msgspec import DecodeError

from dataspace_evaluator.core.digests import Digest
from dataspace_evaluator.core.errors import DamagedError, NotFoundError
from dataspace_evaluator.engine.attempts import MAX_TEXT_BYTES
from dataspace_evaluator.engine.keys import decode_key_inputs
from dataspace_evaluator.model.artifacts import ArtifactRef
from dataspace_evaluator.model.attempts import Attempt
from dataspace_evaluator.model.inspections import MAX_READ_SIZE
from dataspace_evaluator.storage.blobs.tiered import TieredStore
from dataspace_evaluator.storage.gc.tombstones import TRIVIAL

from ...catalog.protocol import Result
from ...runs.journal import Run
from .provenance import Derivation, DerivationGraph
from .word_search import WordSearch, with_affixes, words_in

log = logging.getLogger(__name__)


class TextTracer:
    """Finds the derivations that were given text from the data."""

    def __init__(
        self, store: TieredStore, graph: DerivationGraph, runs: Collection[Run], tables: Set[Digest]
    ) -> None:
        """Add an edge to the graph from each file to whatever was given text from it."""
        self._store = store
        self._graph = graph
        self._words_of_input = cache(lambda stored: words_in(self._text_of(stored)))
        self._path_readers: dict[ArtifactRef, list[Derivation]] = defaultdict(list)
        for derivation in graph.all:
            sources = derivation.made.text_sources
            if not (sources and sources.has_text):
                continue
            for stored in sources.read:
                if stored.kind == "dir":
                    graph.blobs([stored])  # This adds the listing and its files to the graph.
                    self._path_readers[stored].append(derivation)
                else:
                    graph.add_input(derivation, stored)
        self._untraced = self._words_of_untraced()
        names = (_names_in(d.made) for d in graph.all if not d.made.text_sources)
        problems = words_in(*(run.problem for run in runs))
        wanted = problems.union(*self._untraced.values(), *names)
        self._word_search = WordSearch(store, wanted, tables)

    def readers_of(self, bundles: Set[Digest]) -> Iterator[Derivation]:
        """Yield what was given text from a result that one of these bundles had served."""
        for derivation in self._graph.all:
            sources = derivation.made.text_sources
            if sources and sources.has_text and any(s.digest in bundles for s in sources.read):
                yield derivation

    def given_text(self, blobs: Set[Digest], seeds: Set[Digest]) -> Iterator[Derivation]:
        """Yield what was given text from these blobs, by routes that the graph does not have."""
        for listing, readers in self._path_readers.items():
            if listing.digest in blobs:
                purged, kept = self._words_of_paths(listing, blobs, seeds)
                for reader in readers:
                    words = self._words_given(reader)
                    is_about_kept_files = reader.inputs or not kept.isdisjoint(words)
                    if not purged.isdisjoint(words) or not is_about_kept_files:
                        yield reader
        listings = set(filter(self._graph.is_listing, blobs))
        self._word_search.search(blobs - listings, required=seeds)
        if not self._untraced:
            return
        for digest in listings:
            purged, _ = self._words_of_paths(ArtifactRef("dir", digest, 0), blobs, seeds)
            self._word_search.add(map(str.encode, purged))
        for derivation, words in self._untraced.items():
            # An independent version's result must not be dropped on a mere possibility.
            if isinstance(derivation.source, Result):
                is_derived = self._word_search.surely_holds(words)
            else:
                is_derived = self._word_search.may_hold(words)
            if is_derived:
                yield derivation

    def is_named_after(self, attempt: Attempt, blobs: Set[Digest]) -> bool:
        """Return whether the names of an exec or of its inputs may come from these blobs."""
        if not attempt.text_sources:
            return self._word_search.surely_holds(_names_in(attempt))
        read = attempt.text_sources.read
        return any(stored.kind == "file" and stored.digest in blobs for stored in read)

    def may_quote(self, run: Run) -> bool:
        """Return whether the error of a failed run may quote the data."""
        return self._word_search.may_hold(words_in(run.problem))

    def _words_of_paths(
        self, listing: ArtifactRef, blobs: Set[Digest], seeds: Set[Digest]
    ) -> tuple[set[str], set[str]]:
        """Return the words that only the purged paths have, and those that only the others do."""
        paths = self._graph.paths(listing)
        is_purged_whole = listing.digest in seeds
        gone = {p for p, d in paths.items() if d in blobs or (is_purged_whole and d in TRIVIAL)}
        gone = gone or set(paths)
        purged, kept = words_in(*gone), words_in(*paths.keys() - gone)
        return purged - kept, kept - purged

    def _words_given(self, derivation: Derivation) -> set[str]:
        made = derivation.made
        if isinstance(made, Result):
            return words_in(made.value)
        return words_in(*_script(made.key_inputs)) | self._words_built(derivation)

    def _words_built(self, derivation: Derivation) -> set[str]:
        return set().union(*map(self._words_of_input, built_inputs(derivation)))

    def _words_of_untraced(self) -> dict[Derivation, set[str]]:
        """Return the words that were given to each derivation that does not say what it read.

        An attempt's words are preferred, since a cache entry cannot tell a script's values from the
        script itself.
        """
        untraced = [each for each in self._graph.all if not each.made.text_sources]
        by_key: dict[Digest, set[str]] = defaultdict(set)
        by_output: dict[Digest, set[str]] = defaultdict(set)
        for derivation in untraced:
            if isinstance(attempt := derivation.made, Attempt):
                texts = [hole.text for hole in attempt.holes]
                words = words_in(*texts) | self._words_built(derivation)
                if any(len(text) > MAX_TEXT_BYTES for text in texts):
                    words |= words_in(*_script(attempt.key_inputs))
                words |= words_in(*_variables(attempt.key_inputs))
                by_key[attempt.key] |= words
                for stored in attempt.outputs:
                    by_output[stored.digest] |= words
        found = {}
        for derivation in untraced:
            if isinstance(made := derivation.made, Result):
                of_makers = (by_output.get(stored.digest, ()) for stored in made.artifacts)
                found[derivation] = words_in(made.value).union(*of_makers)
            elif made.key in by_key:
                found[derivation] = by_key[made.key]
            else:
                found[derivation] = self._words_given(derivation)
        return {derivation: with_affixes(words) for derivation, words in found.items() if words}

    def _text_of(self, stored: ArtifactRef) -> bytes:
        if stored.kind == "dir":
            return b" ".join(self._graph.paths(stored))
        try:
            with self._store.open_uncached(stored.digest) as stream:
                if stream.seek(0, os.SEEK_END) <= MAX_READ_SIZE:
                    stream.seek(0)
                    return stream.read()
        except (NotFoundError, DamagedError) as error:
            log.debug("cannot read the text of the input %s: %s", stored.digest, error)
        return b""


def built_inputs(derivation: Derivation) -> list[ArtifactRef]:
    """Return the inputs that the program may have put together from text."""
    made = derivation.made
    if made.text_sources:
        digests = set(made.text_sources.built)
    elif isinstance(made, Attempt):
        digests = {named.digest for hole in made.holes for named in hole.inputs if not named.name}
    else:
        return []
    return [stored for stored in derivation.inputs if stored.digest in digests]


def _names_in(made: object) -> set[str]:
    if not isinstance(made, Attempt):
        return set()
    inputs = (named for hole in made.holes for named in hole.inputs)
    return words_in(made.subject, *(text for named in inputs for text in named.paths))


def _script(key_inputs: bytes) -> list[str | bytes]:
    """Return all the text that an exec was given. Any other kind of cache entry has none."""
    try:
        decoded = decode_key_inputs(key_inputs)
    except DecodeError:
        return []
    parts = (part for part in decoded.script if isinstance(part, bytes))
    return [*parts, *_variables(key_inputs)]


def _variables(key_inputs: bytes) -> list[str | bytes]:
    """Return the text that an exec was given outside its script."""
    decoded = decode_key_inputs(key_inputs)
    return [
        decoded.workdir,
        *(value for _, value in decoded.env),
        *(name for _, name in (*decoded.input_names, *decoded.output_names)),
    ]

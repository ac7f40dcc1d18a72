"""Following what was written in a purged module's source into the execs that were given it."""

import logging
import os
from collections.abc import Collection, Iterable, Iterator

from dataspace_evaluator.core.diagnostics import printable
from dataspace_evaluator.core.digests import Digest
from dataspace_evaluator.core.errors import DamagedError, NotFoundError
from dataspace_evaluator.language.syntax.lexer import decode_source, decode_text, scan
from dataspace_evaluator.model.attempts import Attempt
from dataspace_evaluator.storage.blobs.transfer import read_blob

from ...runs.differences import without_names
from ..owner_stores import OwnerStores
from .word_search import DISTINCTIVE_LENGTH

log = logging.getLogger(__name__)


class ModuleSources:
    """The text of the modules in some bundles, without that of the bundles that they import."""

    def __init__(self, stores: OwnerStores, bundles: Iterable[Digest]) -> None:
        self.texts: dict[Digest, str] = {}
        self._given: set[str] = set()
        self._file_names: set[str] = set()
        for bundle in set(bundles):
            try:
                for module in stores.manifest(bundle).modules:
                    data = read_blob(stores.blobs, module.source.digest)
                    self.texts[module.source.digest] = decode_source("", data).text
                    self._file_names.add(os.path.basename(module.path))
                    values = (param.value for param in module.params.values())
                    self._given.update(value for value in values if isinstance(value, str))
            except (NotFoundError, DamagedError) as error:
                log.debug("cannot read the modules of the bundle %s: %s", bundle, error)
        self._scripts = without_names(printable("".join(self.texts.values())))

    def has_script(self, attempt: Attempt) -> bool:
        """Return whether the attempt's script is written in one of the modules."""
        return f'{{"{without_names(attempt.step.text)}"}}' in self._scripts

    def has_file_of(self, attempt: Attempt) -> bool:
        """Return whether the attempt came from a file with the name of one of the modules."""
        return os.path.basename(attempt.step.path) in self._file_names

    def strings(self) -> set[str]:
        """Return the literals and frozen params that are too long to be given by chance."""
        found = self._given.union(*map(_literals, self.texts.values()))
        return {printable(text) for text in found if len(text) >= DISTINCTIVE_LENGTH}


def mentions(texts: Iterable[str], strings: Collection[str]) -> bool:
    """Return whether any of the texts contains any of the strings."""
    joined = "\0".join(texts)
    return any(string in joined for string in strings)


def _literals(source: str) -> Iterator[str]:
    for token in scan(source, 0, len(source)):
        if isinstance(token.value, bytes):
            yield decode_text(token.value)

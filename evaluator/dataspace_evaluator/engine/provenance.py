"""Where each of a run's tokens came from: a path, or an exec.

Tokens are told apart by identity, not by digest, since an exec may well write what it read. The
index is built only when it is asked, which a run that finds everything cached never does.
"""

from collections import deque
from collections.abc import Hashable

from ..language.eval.effects import Import
from ..model.artifacts import Dir, File, Token, files_of
from .imports import Imports
from .tasks import Call, Task, Versions

Origin = tuple[Call | Import, int, bytes]
"""What gave the token, the number of that output, and the token's path within it."""


class Origins:
    def __init__(self, imports: Imports, versions: Versions | None) -> None:
        self.imported: dict[Import, Token] = {}
        """This has the token of each import that `of` may have returned."""
        self._imports = imports
        self._versions = versions
        self._made: deque[tuple[Call, tuple[Token, ...]]] = deque()
        self._index: dict[int, Origin] = {}
        self._served: dict[int, str] = {}
        self._fingerprints: dict[Dir, int] = {}
        self._indexed_imports = self._indexed_served = 0

    def add(self, call: Call, outputs: tuple[Token, ...]) -> None:
        self._made.append((call, outputs))

    def of(self, token: Token) -> Origin | None:
        for imported, node in self._imports.made[self._indexed_imports :]:
            self.imported[node] = imported
            self._enter(imported, node, 0)
            self._indexed_imports += 1
        while self._made:
            call, outputs = self._made.popleft()
            for number, output in enumerate(outputs):
                self._enter(output, call, number)
        return self._index.get(_id_of(token))

    def call(self, token: Token) -> Call | None:
        origin = self.of(token)
        return origin[0] if origin and isinstance(origin[0], Call) else None

    def maker(self, token: Token) -> Task | None:
        call = self.call(token)
        return call.task if call else None

    def served(self, token: Token) -> str:
        """Return the reference of the served result that it was read from, if there is one."""
        read = self._versions.tokens_read if self._versions else ()
        for whole, name in read[self._indexed_served :]:
            self._served |= {_id_of(each): name for each in (whole, *files_of(whole))}
        self._indexed_served = len(read)
        return self._served.get(_id_of(token), "")

    def fingerprint(self, token: Token) -> Hashable:
        """Return a value that is equal for tokens of the same origin."""
        if self.of(token) or self.served(token):
            return _id_of(token)
        if isinstance(token, File):
            return token.citation
        if token not in self._fingerprints:
            files = tuple((path, self.fingerprint(file)) for path, file in token.files.items())
            self._fingerprints[token] = hash(files)
        return self._fingerprints[token]

    def _enter(self, token: Token, source: Call | Import, number: int) -> None:
        self._index[_id_of(token)] = source, number, b""
        if isinstance(token, Dir):
            files = token.files.items()
            self._index.update({_id_of(file): (source, number, path) for path, file in files})


def _id_of(token: Token) -> int:
    """A renamed file came from wherever its original did."""
    return id(token.original or token) if isinstance(token, File) else id(token)

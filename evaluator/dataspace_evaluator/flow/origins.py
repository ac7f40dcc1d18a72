"""Where each of a run's tokens came from: a path, or an exec.

Tokens are told apart by identity, not by digest, since an exec may well write what it read. The
index is built only when it is asked, which a run that finds everything cached never does.
"""

from ..language.eval.effects import Import
from ..tokens import Dir, File, Token
from .imports import Imports
from .work import Task

Origin = tuple[Task | Import, int, bytes]
"""What gave the token, the number of that output, and the token's path within it."""


class Origins:
    def __init__(self, imports: Imports) -> None:
        self._imports = imports
        self._made: list[tuple[Task, tuple[Token, ...]]] = []
        self._index: dict[int, Origin] = {}
        self._indexed_imports = self._indexed_outputs = 0

    def add(self, task: Task, outputs: tuple[Token, ...]) -> None:
        self._made.append((task, outputs))

    def of(self, token: Token) -> Origin | None:
        for imported, node in self._imports.made[self._indexed_imports :]:
            self._enter(imported, node, 0)
        for task, outputs in self._made[self._indexed_outputs :]:
            for number, output in enumerate(outputs):
                self._enter(output, task, number)
        self._indexed_imports, self._indexed_outputs = len(self._imports.made), len(self._made)
        return self._index.get(_id_of(token))

    def maker(self, token: Token) -> Task | None:
        origin = self.of(token)
        return origin[0] if origin and isinstance(origin[0], Task) else None

    def _enter(self, token: Token, source: Task | Import, number: int) -> None:
        self._index[_id_of(token)] = source, number, b""
        if isinstance(token, Dir):
            files = token.files.items()
            self._index.update({_id_of(file): (source, number, path) for path, file in files})


def _id_of(token: Token) -> int:
    """A renamed file came from wherever its original did."""
    return id(token.original or token) if isinstance(token, File) else id(token)

"""Makes sure that each effect is performed once, however often a run evaluates its program."""

import os
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Protocol

from msgspec import msgpack

from ..core.digests import Digest, digest_of
from ..core.errors import RunError
from ..model.artifacts import Artifact, ArtifactRef, Dir, File, LocalPath
from ..model.executions import Effect


class EffectLog(Protocol):
    """A job's effects, kept where the next worker to take the job will find them."""

    def read(self) -> Iterable[Effect]: ...

    def write(self, effect: Effect) -> None:
        """Record the effect durably, with its outputs if it has any."""

    def remove(self, id: Digest) -> None: ...


class Effects:
    """The effects that one run has begun: its copies, and its execs with `effect := true`.

    When the program is evaluated again, it has to reach every effect that was performed before any
    other is started. If it does not, their inputs have changed, and the run fails.
    """

    def __init__(self, log: EffectLog | None = None) -> None:
        self.deferred: list[Callable[[], None]] = []
        """A function to start each effect that is due. The engine decides when that is safe."""
        self._log = log
        self._begun = {effect.id: effect for effect in log.read()} if log else {}
        self._unreached: dict[Digest, Effect] = {}
        self._copies: Counter[Digest] = Counter()

    @property
    def may_start_more(self) -> bool:
        """Return whether the current evaluation has reached every effect begun before it."""
        return not self._unreached

    def begin_evaluation(self) -> None:
        self._unreached = dict(self._begun)
        self._copies.clear()
        self.deferred = []

    def start_deferred(self) -> None:
        deferred, self.deferred = self.deferred, []
        for start in deferred:
            start()

    def id_of_copy(self, artifact: Artifact, url: bytes) -> Digest:
        """Identify the next `Copy`. A program may mean to repeat one, so equal ones are counted."""
        copy = digest_of(msgpack.encode((_description(artifact), bytes(url))))
        self._copies[copy] += 1
        return digest_of(f"{copy} {self._copies[copy]}".encode())

    def reach(self, id: Digest) -> Effect | None:
        """Note that the program asks for this effect, and return it if it was begun before."""
        self._unreached.pop(id, None)
        return self._begun.get(id)

    def start(self, id: Digest, title: str) -> None:
        self._write(Effect(id, title))

    def finish(self, id: Digest, outputs: tuple[ArtifactRef, ...] = ()) -> None:
        self._write(Effect(id, self._begun[id].title, outputs))

    def cancel(self, id: Digest) -> None:
        """Forget an effect that was started, but that is known to be safe to start again."""
        if self._begun.pop(id, None) and self._log:
            self._log.remove(id)

    def require_all_finished(self) -> None:
        """Raise RunError if an earlier attempt at the job was interrupted during an effect."""
        for effect in self._begun.values():
            if effect.outputs is None:
                raise RunError(
                    f"{effect.title} had begun but not finished when the run was interrupted, "
                    "and an effect is never repeated",
                    "check how much of it was done, and then run it again",
                )

    def require_all_reached(self) -> None:
        """Raise RunError if the program no longer asks for an effect that was performed."""
        if self._unreached:
            effect = next(iter(self._unreached.values()))
            raise RunError(
                f"{effect.title} was performed with inputs that have since come out different, "
                "and an effect is never repeated",
                "undo it if need be, and then run it again, which performs it with the new inputs",
            )

    def _write(self, effect: Effect) -> None:
        if self._log:
            self._log.write(effect)
        self._begun[effect.id] = effect


def _description(artifact: Artifact) -> object:
    """Describe an artifact without reading it. In one run, one path always stands for one file."""
    if isinstance(artifact, Dir):
        files = [(bytes(path), _description(file)) for path, file in artifact.files.items()]
        return files, sorted(map(bytes, artifact.executable)), sorted(map(bytes, artifact.empty))
    match artifact:
        case File(places=[LocalPath(path=path)]):
            return os.path.normpath(bytes(path))
    return artifact.remote_identity

"""The nodes of the flow graph that touch the world. Their arguments are always known."""

from collections.abc import Iterator, Sequence
from typing import Literal

from ...core.digests import Digest
from ...core.errors import NotFoundError
from ...model.artifacts import Artifact, ArtifactRef, File, Kind, is_remote, trimmed
from ...model.execs import HOST, ExecSpec, Image, Step
from ...model.inspections import Inspection
from ..syntax.lexer import decode_text
from ..types.modules import FrozenInputs
from .delayed import NEVER, Delayed
from .strings import files_behind
from .values import Origin, Site, Value


class Lookup(Delayed):
    """A name for something outside the program, which a bundle may have frozen or left open."""

    __slots__ = ("origin",)

    origin: Origin | None

    @property
    def name(self) -> str:
        raise NotImplementedError

    def is_callers_choice(self) -> bool:
        """Whether it was named outside any bundle, or by a param that was passed to one."""
        if not (bundled := [origin for origin in self._origins() if origin.frozen]):
            return True
        texts = (value for value in bundled[-1].given.values() if isinstance(value, bytes))
        return any(text and decode_text(text).rstrip("/") in self.name for text in texts)

    def _is_in(self, frozen: FrozenInputs) -> bool:
        raise NotImplementedError

    def _freezer(self) -> Origin | None:
        """A name that a bundle left open may have been frozen by the importer that chose it."""
        return next((o for o in self._origins() if o.frozen and self._is_in(o.frozen)), None)

    def _note_freezer(self) -> None:
        if (freezer := self._freezer()) is not self.origin:
            self.fixed_to = freezer.depth if freezer else NEVER

    def _origins(self) -> Iterator[Origin]:
        origin = self.origin
        while origin:
            yield origin
            origin = origin.importer


class Import(Lookup):
    """The file or dir at a path or URL."""

    __slots__ = ("kind", "read_from", "url")

    def __init__(self, site: Site, origin: Origin | None, kind: Kind, url: bytes) -> None:
        super().__init__(site)
        self.origin, self.kind = origin, kind
        self.url = trimmed(url)
        self.read_from = files_behind(url)
        """These are the files whose text went into the path."""
        if origin and origin.frozen and is_remote(url):
            self._note_freezer()

    @property
    def name(self) -> str:
        return decode_text(self.url)

    def holder(self) -> FrozenInputs | None:
        """Return the contents of the bundle that answers it, if one does."""
        if not (self.origin and self.origin.frozen):
            return None
        freezer = self._freezer() if is_remote(self.url) else self.origin
        return freezer.frozen if freezer else None

    def frozen(self) -> ArtifactRef | None:
        """None unless a bundle asks. It may leave a URL open, but never reads the disk."""
        if not (holder := self.holder()):
            return None
        if not is_remote(self.url) and self._is_from_callers_file(holder):
            raise NotFoundError(
                f"the path `{self.name}` comes from a file that is not this bundle's",
                f"a bundle cannot read its caller's disk; pass the {self.kind} as a param instead",
            )
        if stored := self._stored_in(holder):
            return stored
        raise NotFoundError(
            f"the {self.kind} `{self.name}` is not in this bundle",
            f"a bundle reads only what was frozen into it; pass a {self.kind} as a param instead",
        )

    def _is_from_callers_file(self, frozen: FrozenInputs) -> bool:
        """Such a path means a file of the caller's, even if the bundle has one of that name."""
        if not (unknown := self.read_from - (frozen.read_files or set())):
            return False
        entry = [origin for origin in self._origins() if origin.frozen is frozen][-1]
        given = [
            value.value if isinstance(value, Delayed) else value for value in entry.given.values()
        ]
        if frozen.read_files is None:
            unknown -= {stored.digest for stored in frozen.data.values()}
            return any(isinstance(file, File) and file.digest in unknown for file in given)
        # With nothing but scalars from outside, the file can only be the output of its own exec.
        return bool(entry.importer) or not all(isinstance(v, bytes | int | float) for v in given)

    def _is_in(self, frozen: FrozenInputs) -> bool:
        return self._stored_in(frozen) is not None

    def _stored_in(self, frozen: FrozenInputs) -> ArtifactRef | None:
        stored = frozen.data.get((self.kind, self.url))
        if not stored and self.url.endswith(b"/") and not self.is_callers_choice():
            # The first bundles froze a web address without its last slashes.
            return frozen.data.get((self.kind, self.url.rstrip(b"/")))
        return stored


class Identify(Delayed):
    """Settles once these files have digests."""

    __slots__ = ("files",)

    def __init__(self, site: Site, files: Sequence[File]) -> None:
        super().__init__(site)
        self.files = files


class Inspect(Delayed):
    """Its value is a `Finding`."""

    __slots__ = ("inspection",)

    def __init__(self, site: Site, inspection: Inspection) -> None:
        super().__init__(site)
        self.inspection = inspection


class FindImage(Lookup):
    """The `Image` that a name means, or False if the script is to run on the host."""

    __slots__ = ("_name",)

    origin: Origin

    def __init__(self, site: Site, origin: Origin, name: str) -> None:
        super().__init__(site)
        self.origin, self._name = origin, name
        if name != HOST:
            self._note_freezer()

    @property
    def name(self) -> str:
        return self._name

    def frozen(self) -> Image | None:
        if (freezer := self._freezer()) and freezer.frozen:
            return freezer.frozen.images[self.name]
        if self.origin.frozen and not self.origin.frozen.has_open_images:
            remedy = "bundle it again, from its sources"
            raise NotFoundError(f"the image `{self.name}` is not in this bundle", remedy)
        return None

    def _is_in(self, frozen: FrozenInputs) -> bool:
        return self.name in frozen.images


class Exec(Delayed):
    """The tuple of an exec's outputs, by number."""

    __slots__ = ("expressions", "key", "spec", "values")

    def __init__(
        self, site: Site, spec: ExecSpec, expressions: Sequence[str], values: Sequence[Value]
    ) -> None:
        """`expressions` are those in its script, as they were written, and `values` are theirs."""
        super().__init__(site)
        self.spec, self.expressions, self.values = spec, expressions, values
        self.key = Digest("")
        """This is the key under which its outputs were made, once the engine has looked it up."""
        if spec.effect:
            self.fixed_to = NEVER

    @property
    def step(self) -> Step:
        assert self.site.step
        return self.site.step


class Export(Delayed):
    __slots__ = ("artifact", "origin", "url")

    def __init__(self, site: Site, origin: Origin, artifact: Artifact, url: bytes) -> None:
        super().__init__(site)
        self.origin, self.artifact, self.url = origin, artifact, url
        self.fixed_to = NEVER


class OpenLookup(Delayed):
    """Made only while freezing: a path or image here depends on something unknown."""

    __slots__ = ("kind",)

    def __init__(self, site: Site, kind: Literal["file", "dir", "image"]) -> None:
        super().__init__(site)
        self.kind = kind


class Notice(Delayed):
    """Tells the user something."""

    __slots__ = ("text",)

    def __init__(self, site: Site, text: str) -> None:
        super().__init__(site)
        self.text = text

"""The nodes of the flow graph that do I/O, which the engine performs. Their arguments are known."""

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
    """The look-up of a path, URL or image, which a bundle may have frozen or left open."""

    __slots__ = ("origin",)

    origin: Origin | None

    @property
    def name(self) -> str:
        raise NotImplementedError

    def is_callers_choice(self) -> bool:
        """Return whether the name was given outside any bundle, or in a param passed to one."""
        bundled = [origin for origin in self._origins() if origin.frozen]
        if not bundled:
            return True
        texts = (value for value in bundled[-1].given.values() if isinstance(value, bytes))
        return any(text and decode_text(text).rstrip("/") in self.name for text in texts)

    def _is_in(self, frozen: FrozenInputs) -> bool:
        raise NotImplementedError

    def _frozen_by(self) -> Origin | None:
        """Return the nearest instance in the chain of imports whose bundle froze this name.

        A name that a bundle left open may have been frozen by the importer that chose it.
        """
        return next((o for o in self._origins() if o.frozen and self._is_in(o.frozen)), None)

    def _limit_fixed_to(self) -> None:
        """Record that the module's own bundle does not determine the value, if it does not."""
        frozen_by = self._frozen_by()
        if frozen_by is not self.origin:
            self.fixed_to = frozen_by.depth if frozen_by else NEVER

    def _origins(self) -> Iterator[Origin]:
        origin = self.origin
        while origin:
            yield origin
            origin = origin.importer


class Import(Lookup):
    """The look-up of the file or dir at a path or URL."""

    __slots__ = ("kind", "read_from", "url")

    def __init__(self, site: Site, origin: Origin | None, kind: Kind, url: bytes) -> None:
        super().__init__(site)
        self.origin = origin
        self.kind = kind
        self.url = trimmed(url)
        self.read_from = files_behind(url)
        """The digests of the files whose text went into the path."""
        if origin and origin.frozen and is_remote(url):
            self._limit_fixed_to()

    @property
    def name(self) -> str:
        return decode_text(self.url)

    def holder(self) -> FrozenInputs | None:
        """Return the frozen inputs of the bundle that has to answer this look-up, if any does."""
        if not (self.origin and self.origin.frozen):
            return None
        frozen_by = self._frozen_by() if is_remote(self.url) else self.origin
        return frozen_by.frozen if frozen_by else None

    def frozen(self) -> ArtifactRef | None:
        """Return the artifact that a bundle froze for this path, or None if it is looked up now.

        A bundle may leave a URL open, but it never reads the disk. So a local path that is not in
        the bundle raises NotFoundError.
        """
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
        """Return whether the path may have been read from a file that the caller supplied.

        Such a path means one of the caller's files, even if the bundle has a file of that name.
        """
        unknown = self.read_from - (frozen.read_files or set())
        if not unknown:
            return False
        entry = [origin for origin in self._origins() if origin.frozen is frozen][-1]
        given = [
            value.value if isinstance(value, Delayed) else value for value in entry.given.values()
        ]
        if frozen.read_files is None:
            unknown -= {stored.digest for stored in frozen.data.values()}
            return any(isinstance(file, File) and file.digest in unknown for file in given)
        # If the caller gave only scalars, the file must be an output of the bundle's own execs.
        return bool(entry.importer) or not all(isinstance(v, bytes | int | float) for v in given)

    def _is_in(self, frozen: FrozenInputs) -> bool:
        return self._stored_in(frozen) is not None

    def _stored_in(self, frozen: FrozenInputs) -> ArtifactRef | None:
        stored = frozen.data.get((self.kind, self.url))
        if not stored and self.url.endswith(b"/") and not self.is_callers_choice():
            # Bundles of format 1 froze a web address without its trailing slashes.
            return frozen.data.get((self.kind, self.url.rstrip(b"/")))
        return stored


class Identify(Delayed):
    """A node that settles once these files have digests."""

    __slots__ = ("files",)

    def __init__(self, site: Site, files: Sequence[File]) -> None:
        super().__init__(site)
        self.files = files


class Inspect(Delayed):
    """A node that reads the contents of files. Its value is a `Finding`."""

    __slots__ = ("inspection",)

    def __init__(self, site: Site, inspection: Inspection) -> None:
        super().__init__(site)
        self.inspection = inspection


class FindImage(Lookup):
    """The look-up of an image. Its value is a `RuntimeChoice`."""

    __slots__ = ("_name",)

    origin: Origin

    def __init__(self, site: Site, origin: Origin, name: str) -> None:
        super().__init__(site)
        self.origin = origin
        self._name = name
        if name != HOST:
            self._limit_fixed_to()

    @property
    def name(self) -> str:
        return self._name

    def frozen(self) -> Image | None:
        """Return the image that a bundle froze for this name, or None if it is looked up now."""
        if (frozen_by := self._frozen_by()) and frozen_by.frozen:
            return frozen_by.frozen.images[self.name]
        if self.origin.frozen and not self.origin.frozen.has_open_images:
            remedy = "bundle it again, from its sources"
            raise NotFoundError(f"the image `{self.name}` is not in this bundle", remedy)
        return None

    def _is_in(self, frozen: FrozenInputs) -> bool:
        return self.name in frozen.images


class Exec(Delayed):
    """A node that runs a script. Its value is the tuple of the outputs, by number."""

    __slots__ = ("expressions", "key", "spec", "values")

    def __init__(
        self, site: Site, spec: ExecSpec, expressions: Sequence[str], values: Sequence[Value]
    ) -> None:
        super().__init__(site)
        self.spec = spec
        self.expressions = expressions
        """The source text of each expression in the script."""
        self.values = values
        """The value of each of those expressions."""
        self.key = Digest("")
        """The key under which the outputs were made, once the engine has looked it up."""
        if spec.effect:
            self.fixed_to = NEVER

    @property
    def step(self) -> Step:
        assert self.site.step
        return self.site.step


class Export(Delayed):
    """A node that writes a file or a dir to a URL, for `Copy`."""

    __slots__ = ("artifact", "origin", "url")

    def __init__(self, site: Site, origin: Origin, artifact: Artifact, url: bytes) -> None:
        super().__init__(site)
        self.origin = origin
        self.artifact = artifact
        self.url = url
        self.fixed_to = NEVER


class OpenLookup(Delayed):
    """A look-up whose path or image name is unknown. It is made only while freezing."""

    __slots__ = ("kind",)

    def __init__(self, site: Site, kind: Literal["file", "dir", "image"]) -> None:
        super().__init__(site)
        self.kind = kind


class Notice(Delayed):
    """A node that shows the user a message."""

    __slots__ = ("text",)

    def __init__(self, site: Site, text: str) -> None:
        super().__init__(site)
        self.text = text

"""The private directory in which one exec finds its inputs and leaves its outputs.

    script.sh    arg/I/N    return/K    tmp/    work/    mount/M

A file with a suffix is at `arg/I/N.SUFFIX` or `return/K.SUFFIX`, and one with a whole name is at
`arg/I/N/NAME` or `return/K/NAME`.

A script sees it at its real path on the host, or piece by piece at `/` in a container.
"""

import os
import re
import stat

from msgspec.structs import replace

from ..core.activity import current_activity
from ..core.errors import ExecError, RunError
from ..model.artifacts import Artifact, ArtifactRef, Dir, File, Kind, files_of
from ..model.execs import ExecSpec, Inputs, Output
from ..model.filenames import GZIP_SIGNATURE, may_be_gzipped, suffix_of_format
from ..storage.blobs import transfer
from ..storage.blobs.disk import LARGE_SIZE, PACKED_SIZE
from ..storage.blobs.tiered import TieredStore
from ..storage.sources.trees import Entry, Resolver, Tree, examine, walk
from ..storage.streams import create
from .scratch import Scratch, Shape, remove_tree
from .strict_bash import guard
from .workspace import Workspace, WorkspaceCache
from .zero_copy import InputLinker, Overlay

_GUARD = b"/arg/.guard.sh"


class Sandbox:
    def __init__(
        self,
        spec: ExecSpec,
        scratch: Scratch,
        blobs: TieredStore,
        linker: InputLinker,
        workspace_cache: WorkspaceCache,
    ) -> None:
        self.spec = spec
        self.root = scratch.new_path()
        self.overlay: Overlay | None = None
        """Set if it has to be mounted for the script to see all its inputs."""
        self.supervisor: list[str] = []
        """Arguments for bash that go before all others, if the script has to be supervised."""
        self.input_size = self.disk_used = 0
        self.is_reusable = False
        self._scratch = scratch
        self._blobs = blobs
        self._linker = linker
        self._shape = _shape_of(spec)
        self._may_overlay = False
        self._names, self._suffixes = dict(spec.names), dict(spec.suffixes)
        self._name_directories: list[bytes] = []
        given, work = spec.workspace, self.root + b"/work"
        self._workspace = given and Workspace(given, spec.attributes, work, blobs, workspace_cache)

    def prepare(self, seen_at: bytes, *, may_overlay: bool) -> None:
        """Write the inputs, and a script whose paths start with `seen_at`."""
        root, spec = self.root, self.spec
        # A root is a second mount of a part of the workspace, which an overlay would not cover.
        self._may_overlay = may_overlay and not (spec.roots and spec.image)
        self.input_size = sum(
            file.size for artifact in spec.inputs() for file in files_of(artifact)
        )
        current_activity().begin("getting inputs", self.input_size)
        self._blobs.prefetch([file for artifact in spec.inputs() for file in files_of(artifact)])
        self._scratch.make(root, self._shape)
        for number, (_, kind) in enumerate(self._returned):
            if number in self._names:
                self._make_name_directory(b"/return/%d" % number)
            if kind == "dir":
                os.mkdir(root + self._output_path(number))
        if self._workspace:
            needed = [os.fsencode(name) for name in (*spec.roots, spec.workdir) if name]
            self._workspace.lay_out(self._write_to_workspace, needed)
        else:
            os.mkdir(root + b"/work")
        for number, (_, mounted) in enumerate(spec.mounts):
            self._write(mounted, b"/mount/%d" % number)
        script, occurrence = [], 0
        for part in spec.script:
            if isinstance(part, Inputs):
                part = b" ".join(seen_at + path for path in self._write_inputs(part, occurrence))
                occurrence += 1
            elif isinstance(part, Output):
                part = seen_at + self._output_prefix(part.number)
                occurrence += 1
            elif spec.roots and not spec.image:
                part = _rerooted(part, spec.roots, root + b"/work")
            script.append(part)
        self._write_script(b"".join(script), seen_at)
        current_activity().begin("running")

    def _write_script(self, script: bytes, seen_at: bytes) -> None:
        outputs = [seen_at + b"/return"]
        if self._workspace:
            outputs += (seen_at + b"/" + os.fsencode(name) for name in ("work", *self.spec.roots))
        if guarded := guard(script, self.spec.shell_flags, seen_at + _GUARD, outputs):
            script, self.supervisor = guarded.text, ["-p", os.fsdecode(seen_at + _GUARD)]
            with create(self.root + _GUARD) as out:
                out.write(guarded.library)
        with create(self.root + b"/script.sh") as out:
            out.write(script)

    def copy_instead(self) -> None:
        """For when the overlay cannot be mounted after all."""
        assert self.overlay
        self.disk_used += self.overlay.copy_files(self._blobs)

    def open_to_all(self) -> None:
        """For a script that turns into another user, as `apt` does. `root` keeps others out."""
        dirs = [self._output_path(n) for n, (_, kind) in enumerate(self._returned) if kind == "dir"]
        for directory in (*self._shape, *self._name_directories, *dirs):
            os.chmod(self.root + directory, 0o1777 if directory == b"/tmp" else 0o777)

    def has_started(self) -> None:
        self._scratch.tidy()

    def close(self) -> None:
        """Only one that is known to be small is left for later: the next may need the room."""
        if self.overlay:
            self.overlay.close()
            remove_tree(self.overlay.path)
        if self.is_reusable and not self.overlay:
            self._scratch.recycle(self.root, self._shape)
        else:
            remove_tree(self.root)

    @property
    def _returned(self) -> tuple[tuple[str, Kind], ...]:
        return self.spec.outputs[:-1] if self._workspace else self.spec.outputs

    def _write_to_workspace(self, file: File, path: bytes, mtime: int | None) -> int | None:
        """Lend all that can be lent to a large workspace, since most commands read little of it."""
        mode = 0o600
        if file.size > PACKED_SIZE and self.input_size >= 4 * LARGE_SIZE:
            if self._linker.clone(file, path, mode):
                return None
            if mtime is not None and (overlay := self._link(file, path, mtime)):
                return overlay.inode_of(path.removeprefix(self.root))
        transfer.write_file(self._blobs, file, path, mode)
        self.disk_used += file.size
        return None

    def _write_inputs(self, inputs: Inputs, occurrence: int) -> list[bytes]:
        """Return what stands for each artifact in the script: its path less a whole name."""
        prefixes = []
        for index, artifact in enumerate(inputs.artifacts):
            prefix, name = b"/arg/%d/%d" % (occurrence, index), b""
            if isinstance(artifact, File) and artifact.name:
                self._make_name_directory(prefix)
                prefix, name = prefix + b"/", os.fsencode(artifact.name)
            elif isinstance(artifact, File):
                prefix += artifact.suffix.encode()
            self._write(artifact, prefix + name)
            prefixes.append(prefix)
        return prefixes

    def _make_name_directory(self, path: bytes) -> None:
        os.mkdir(self.root + path)
        self._name_directories.append(path)

    def _output_prefix(self, number: int) -> bytes:
        ending = "/" if number in self._names else self._suffixes.get(number, "")
        return b"/return/%d%s" % (number, ending.encode())

    def _output_path(self, number: int) -> bytes:
        return self._output_prefix(number) + os.fsencode(self._names.get(number, ""))

    def _named_output(self, number: int, file: File) -> File:
        if number in self._names:
            return file.with_name(self._names[number])
        refinement = dict(self.spec.refinements).get(number)
        if refinement and may_be_gzipped(refinement.format):
            with self._blobs.open(file.identity) as stream:
                is_gzipped = stream.read(2) == GZIP_SIGNATURE
            return file.with_suffix(suffix_of_format(refinement.format, is_gzipped=is_gzipped))
        return file.with_suffix(self._suffixes.get(number, ""))

    def _write(self, artifact: Artifact, path: bytes) -> None:
        artifact = transfer.without_remote_files(self._blobs, artifact)
        transfer.lay_out(self._blobs, artifact, self.root + path, self._write_file)

    def _write_file(self, file: File, path: bytes, mode: int) -> None:
        if file.size < LARGE_SIZE or not self._lend(file, path, mode):
            transfer.write_file(self._blobs, file, path, mode)
            self.disk_used += file.size

    def _lend(self, file: File, path: bytes, mode: int) -> bool:
        if self._linker.clone(file, path, mode):
            return True
        return not mode & stat.S_IXUSR and self._link(file, path) is not None

    def _link(self, file: File, path: bytes, mtime: int | None = None) -> Overlay | None:
        """Add the file to the overlay and return that, or return None if it has to be copied."""
        if not self._may_overlay:
            return None
        self.overlay = self.overlay or Overlay(self.root, self._linker)
        return self.overlay if self.overlay.add(file, path.removeprefix(self.root), mtime) else None

    def collect(self, resolve: Resolver) -> tuple[ArtifactRef, ...]:
        """Check the outputs, then move them into the blob store."""

        def follow(link: bytes) -> bytes:
            if self.overlay:
                self.overlay.merge()
            return resolve(link)

        try:
            return self._collect(follow)
        except PermissionError as error:
            path = os.fsencode(error.filename or "")
            if not path.startswith(self.root + b"/"):
                raise
            cause = f"the script left `{os.fsdecode(path.removeprefix(self.root))}` unreadable"
            raise ExecError(cause, "end it with `chmod -R u+rX` on its outputs") from None

    def _collect(self, resolve: Resolver) -> tuple[ArtifactRef, ...]:
        outputs = [(n, k, self._output_path(i)) for i, (n, k) in enumerate(self._returned)]
        # A script may have replaced `return` itself, and nothing must be moved out of its target.
        parents = b"/return", *(b"/return/%d" % number for number in self._names)
        if any(os.path.islink(self.root + parent) for parent in parents):
            raise ExecError("the script replaced the directory of its outputs with a link")
        trees = [self._list(name, kind, self.root + path, resolve) for name, kind, path in outputs]
        entries = {id(entry): entry for tree in trees for entry in tree.files.values()}
        output_size = sum(entry.status.st_size for entry in entries.values())
        self.disk_used += output_size
        current_activity().begin("storing outputs", output_size)
        # Copy what links lead to before anything is moved from under them.
        ordered = sorted(entries.values(), key=lambda entry: not entry.is_linked)
        files = {id(entry): self._store(entry) for entry in ordered}
        stored = []
        for number, ((_, kind, _), tree) in enumerate(zip(outputs, trees, strict=True)):
            found = {path: files[id(entry)] for path, entry in tree.files.items()}
            artifact: File | Dir = (
                self._named_output(number, found[b"."]) if kind == "file" else tree.to_dir(found)
            )
            stored.append(transfer.shorten(self._blobs, artifact))
        if self._workspace:
            if self.overlay:
                self.overlay.merge()
            left = self._workspace.collect(resolve)
            listing = transfer.shorten(self._blobs, left)
            stored.append(replace(listing, attributes=left.attributes))
            self._workspace.shelve()
        return tuple(stored)

    def _list(self, name: str, kind: Kind, path: bytes, resolve: Resolver) -> Tree:
        """A file counts as a tree with the single path `.`, and a deleted dir as an empty one."""
        try:
            entry = examine(path, name.encode(), resolve)
            if not stat.S_ISDIR(entry.status.st_mode):
                return Tree({b".": entry})
            if kind == "dir":
                return walk(entry, name.encode(), resolve)
        except (FileNotFoundError, NotADirectoryError):
            if kind == "dir" and not os.path.lexists(path):
                return Tree()
            cause = f"the script did not write its output `{name}`"
            raise ExecError(cause, f"make it create `{{{{{name}}}}}`") from None
        except RunError as error:
            raise ExecError.of(error.diagnostics) from None
        raise ExecError(f"the output `{name}` is a directory", f"declare it as `{name} dir`")

    def _store(self, entry: Entry) -> File:
        if entry.is_linked or entry.status.st_nlink > 1 or entry.status.st_uid != os.geteuid():
            with open(entry.path, "rb", buffering=0) as stream:
                return self._blobs.put(stream)
        return self._blobs.local.adopt(entry.path)


def _rerooted(script: bytes, roots: tuple[str, ...], workspace: bytes) -> bytes:
    """The host's own root cannot be added to, so the script's text is changed instead."""
    names = b"|".join(re.escape(os.fsencode(name)) for name in roots)
    return re.sub(rb"(?<![\w./~*})\]-])/(?:%s)(?![\w.-])" % names, workspace + rb"\g<0>", script)


def _shape_of(spec: ExecSpec) -> Shape:
    """The directories that `prepare` expects. `work` is not among them, and so is never reused:
    a daemon that a script left behind would still be in it."""
    mentions = enumerate(part for part in spec.script if not isinstance(part, bytes))
    inputs = [b"/arg/%d" % number for number, part in mentions if isinstance(part, Inputs)]
    return b"/arg", b"/return", b"/tmp", *inputs

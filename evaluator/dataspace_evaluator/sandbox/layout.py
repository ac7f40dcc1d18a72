"""The private directory in which one exec finds its inputs and leaves its outputs.

    script.sh    arg/I/N    return/K    tmp/    work/    mount/M

A file with a suffix is at `arg/I/N.SUFFIX` or `return/K.SUFFIX`, and one with a whole name is at
`arg/I/N/NAME` or `return/K/NAME`.

A script sees the directory at its real path or, if its runtime can mount, piece by piece at `/`.
"""

import os
import stat
from functools import partial

from msgspec.structs import replace

from ..core.activity import current_activity
from ..core.errors import ExecError, RunError
from ..model.artifacts import Artifact, ArtifactRef, Dir, File, Kind, files_of
from ..model.execs import ExecSpec, Inputs, Output
from ..model.filenames import GZIP_SIGNATURE, may_be_gzipped, suffix_of_format
from ..storage.blobs import transfer
from ..storage.blobs.disk import LARGE_SIZE, PACKED_SIZE
from ..storage.blobs.tiered import TieredStore
from ..storage.sources.trees import Entry, Resolver, Tree, examine, resolve_on_host, walk
from ..storage.streams import create
from .mounted_links import resolve_in_mounts
from .scratch import Scratch, Shape, remove_tree
from .strict_bash import guard
from .workspace import Workspace, WorkspaceCache
from .zero_copy import InputLinker, Overlay

_GUARD = b"/arg/.guard.sh"
_SCRIPT = b"/script.sh"
_MOUNTED_SCRIPT = b"/.dataspace/script.sh"
_WORK = b"/work"


class Sandbox:
    """One exec's directory. A runtime prepares it, runs its script, and collects its outputs."""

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
        """An overlay that the runtime has to mount for the script to see all its inputs."""
        self.supervisor_args: list[str] = []
        """Arguments for bash that go before all others, if the script has to be supervised."""
        self.input_size = self.disk_used = 0
        self.is_reusable = False
        self.scratch = scratch
        self._blobs = blobs
        self._linker = linker
        self._shape = _shape_of(spec)
        self._may_overlay = False
        self._names, self._suffixes = dict(spec.names), dict(spec.suffixes)
        self._name_directories: list[bytes] = []
        self._is_mounted = spec.runtime.can_mount
        self._prefix = b"" if self._is_mounted else self.root
        """The path at which the script sees the sandbox's directories."""
        self._workspace: Workspace | None = None
        if spec.workspace is not None:
            self._workspace = Workspace(spec, self.root + _WORK, blobs, workspace_cache)

    @property
    def script_path(self) -> bytes:
        """Return the path of the script, as bash will see it."""
        return _MOUNTED_SCRIPT if self._is_mounted else self.root + _SCRIPT

    @property
    def working_directory(self) -> bytes | None:
        """Return the directory in which the script starts, or None if its image decides."""
        if self._is_mounted and not self._workspace:
            return None
        return os.path.join(self._prefix + _WORK, os.fsencode(self.spec.workdir))

    def variables(self) -> dict[bytes, bytes]:
        """Return the variables that every script gets, unless its exec sets them."""
        variables = dict.fromkeys((b"HOME", b"TMPDIR", b"tmp"), self._prefix + b"/tmp")
        if self._workspace:
            variables |= self._workspace.variables(self._prefix + _WORK)
        return variables

    def mounts(self) -> dict[bytes, bytes]:
        """Return what to mount, as a map from the script's paths to paths below `root`."""
        mounts = {path: path for path in (b"/arg", b"/return", b"/tmp")}
        if self._workspace:
            mounts[_WORK] = _WORK
        mounts[_MOUNTED_SCRIPT] = _SCRIPT
        for number, (path, _) in enumerate(self.spec.mounts):
            mounts[path.encode()] = b"/mount/%d" % number
        for name in self._workspace.roots if self._workspace else ():
            mounts[b"/" + name] = _WORK + b"/" + name
        return mounts

    def prepare(self, *, may_overlay: bool) -> None:
        """Write the inputs and the script.

        With `may_overlay`, this may set `overlay`, which the runtime then has to mount.
        """
        spec = self.spec
        if spec.mounts and not self._is_mounted:
            raise ExecError("only a container can mount a dir at a fixed path", "give it an image")
        # An overlay would not cover a second mount of a part of the workspace.
        self._may_overlay = may_overlay and not (spec.roots and self._is_mounted)
        files = [file for artifact in spec.inputs() for file in files_of(artifact)]
        self.input_size = sum(file.size for file in files)
        current_activity().begin("getting inputs", self.input_size)
        self._blobs.prefetch(files)
        self.scratch.make(self.root, self._shape)
        for number, (_, kind) in enumerate(self._returned_outputs):
            if number in self._names:
                self._make_name_directory(b"/return/%d" % number)
            if kind == "dir":
                os.mkdir(self.root + self._output_path(number))
        if self._workspace:
            self._workspace.lay_out(self._write_to_workspace)
        else:
            os.mkdir(self.root + _WORK)
        for number, (_, mounted) in enumerate(spec.mounts):
            self._write(mounted, b"/mount/%d" % number)
        self._write_script(self._write_script_inputs())
        current_activity().begin("running")

    def _write_script_inputs(self) -> bytes:
        """Write the inputs that the script mentions, and return the script with their paths."""
        pieces = []
        mention = 0
        for part in self.spec.script:
            if isinstance(part, Inputs):
                paths = self._write_inputs(part, mention)
                pieces.append(b" ".join(self._prefix + path for path in paths))
                mention += 1
            elif isinstance(part, Output):
                pieces.append(self._prefix + self._output_prefix(part.number))
                mention += 1
            elif self._workspace and not self._is_mounted:
                pieces.append(self._workspace.rewrite_roots(part))
            else:
                pieces.append(part)
        return b"".join(pieces)

    def _write_script(self, script: bytes) -> None:
        outputs = [self._prefix + b"/return"]
        if self._workspace:
            outputs.append(self._prefix + _WORK)
            outputs += (self._prefix + b"/" + name for name in self._workspace.roots)
        guard_path = self._prefix + _GUARD
        if guarded := guard(script, self.spec.shell_flags, guard_path, outputs):
            script = guarded.text
            self.supervisor_args = ["-p", os.fsdecode(guard_path)]
            with create(self.root + _GUARD) as out:
                out.write(guarded.library)
        with create(self.root + _SCRIPT) as out:
            out.write(script)

    def replace_overlay_with_copies(self) -> None:
        """Copy the overlay's files into the sandbox, when it cannot be mounted after all."""
        assert self.overlay
        self.disk_used += self.overlay.copy_files(self._blobs)

    def open_to_all(self) -> None:
        """Let any user write the directories, since a script may switch users, as `apt` does.

        The mode of `root` still keeps the machine's other users out.
        """
        outputs = enumerate(self._returned_outputs)
        dirs = [self._output_path(number) for number, (_, kind) in outputs if kind == "dir"]
        for directory in (*self._shape, *self._name_directories, *dirs):
            os.chmod(self.root + directory, 0o1777 if directory == b"/tmp" else 0o777)

    def tidy_scratch(self) -> None:
        """Empty earlier execs' sandboxes. Call this when the thread would otherwise be idle."""
        self.scratch.tidy()

    def close(self) -> None:
        """Remove the sandbox, or recycle it if it is known to be small.

        A large one is removed at once, since the next exec may need the space.
        """
        if self.overlay:
            self.overlay.close()
            remove_tree(self.overlay.path)
        if self.is_reusable and not self.overlay:
            self.scratch.recycle(self.root, self._shape)
        else:
            remove_tree(self.root)

    @property
    def _returned_outputs(self) -> tuple[tuple[str, Kind], ...]:
        """Return the outputs that are under `return`, which are all but a workspace."""
        return self.spec.outputs[:-1] if self._workspace else self.spec.outputs

    def _write_to_workspace(self, file: File, path: bytes, mtime: int | None) -> int | None:
        """Write a file of the workspace, and return its inode if it went into the overlay.

        A large workspace is cloned or linked wherever possible, since most commands read little of
        it.
        """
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
        """Write artifacts, and return the path of each less any whole name, for the script."""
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
        """Return an output with its whole name, or else with the suffix of its type."""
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
        if file.size < LARGE_SIZE or not self._clone_or_link(file, path, mode):
            transfer.write_file(self._blobs, file, path, mode)
            self.disk_used += file.size

    def _clone_or_link(self, file: File, path: bytes, mode: int) -> bool:
        if self._linker.clone(file, path, mode):
            return True
        return not mode & stat.S_IXUSR and self._link(file, path) is not None

    def _link(self, file: File, path: bytes, mtime: int | None = None) -> Overlay | None:
        """Add the file to the overlay and return the overlay, or None if it has to be copied."""
        if not self._may_overlay:
            return None
        self.overlay = self.overlay or Overlay(self.root, self._linker)
        return self.overlay if self.overlay.add(file, path.removeprefix(self.root), mtime) else None

    def collect(self) -> tuple[ArtifactRef, ...]:
        """Check the outputs, and then move them into the repository."""
        resolve: Resolver = resolve_on_host
        if self._is_mounted:
            sources = {target: self.root + source for target, source in self.mounts().items()}
            resolve = partial(resolve_in_mounts, sources)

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
        outputs = [(n, k, self._output_path(i)) for i, (n, k) in enumerate(self._returned_outputs)]
        # A script may have replaced `return` itself, and nothing must be moved out of its target.
        parents = b"/return", *(b"/return/%d" % number for number in self._names)
        if any(os.path.islink(self.root + parent) for parent in parents):
            raise ExecError("the script replaced the directory of its outputs with a link")
        trees = [self._list(name, kind, self.root + path, resolve) for name, kind, path in outputs]
        entries = {id(entry): entry for tree in trees for entry in tree.files.values()}
        output_size = sum(entry.status.st_size for entry in entries.values())
        self.disk_used += output_size
        current_activity().begin("storing outputs", output_size)
        # The targets of links are copied first, since storing another file may move a target.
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
            self._workspace.keep_for_reuse()
        return tuple(stored)

    def _list(self, name: str, kind: Kind, path: bytes, resolve: Resolver) -> Tree:
        """List an output. A file is a tree with the one path `.`, and a deleted dir is empty."""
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
        """Move a file into the store, or copy it if another name or user could still change it."""
        if entry.is_linked or entry.status.st_nlink > 1 or entry.status.st_uid != os.geteuid():
            with open(entry.path, "rb", buffering=0) as stream:
                return self._blobs.put(stream)
        return self._blobs.local.adopt(entry.path)


def _shape_of(spec: ExecSpec) -> Shape:
    """Return the directories that `prepare` expects to exist.

    `work` is not among them, and so is never reused, because a daemon that a script left behind
    would still be in it.
    """
    mentions = enumerate(part for part in spec.script if not isinstance(part, bytes))
    inputs = [b"/arg/%d" % number for number, part in mentions if isinstance(part, Inputs)]
    return b"/arg", b"/return", b"/tmp", *inputs

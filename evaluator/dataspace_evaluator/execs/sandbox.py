"""The private directory in which one exec finds its inputs and leaves its outputs.

    script.sh    arg/I/N    return/K    tmp/    work/    mount/M    log

A script sees it at its real path on the host, or piece by piece at `/` in a container.
"""

import os
import stat

from ..errors import ExecError, RunError
from ..storage import transfer
from ..storage.disk import DiskRepository
from ..storage.streams import create
from ..storage.trees import Entry, Resolver, Tree, examine, walk
from ..tasks import ExecSpec, Inputs, Output
from ..tokens import Dir, File, Kind, Stored, path_segments

LOG_TAIL_LINES = 30
LOG_TAIL_SIZE = 8 << 10


class Sandbox:
    def __init__(self, root: bytes, spec: ExecSpec, repository: DiskRepository) -> None:
        self.root = root
        self.spec = spec
        self._repository = repository

    def prepare(self, seen_at: bytes) -> None:
        """Write the inputs, and a script whose paths start with `seen_at`."""
        root, spec = self.root, self.spec
        for number, (_, kind) in enumerate(spec.outputs):
            if kind == "dir":
                os.mkdir(b"%s/return/%d" % (root, number))
        if spec.workspace is None:
            os.mkdir(root + b"/work")
        else:
            transfer.write_new(self._repository, spec.workspace, root + b"/work")
        if spec.workdir and not os.path.isabs(spec.workdir):
            segments = path_segments(os.fsencode(spec.workdir))
            os.makedirs(os.path.join(root, b"work", *segments), exist_ok=True)
        for number, (_, mounted) in enumerate(spec.mounts):
            transfer.write_new(self._repository, mounted, self.mount(number))
        script, occurrence = [], 0
        for part in spec.script:
            if isinstance(part, Inputs):
                part = b" ".join(seen_at + path for path in self._write_inputs(part, occurrence))
                occurrence += 1
            elif isinstance(part, Output):
                part = b"%s/return/%d" % (seen_at, part.number)
                occurrence += 1
            script.append(part)
        with create(root + b"/script.sh") as out:
            out.write(b"".join(script))

    def mount(self, number: int) -> bytes:
        return b"%s/mount/%d" % (self.root, number)

    def _write_inputs(self, inputs: Inputs, occurrence: int) -> list[bytes]:
        paths = [b"/arg/%d/%d" % (occurrence, index) for index in range(len(inputs.tokens))]
        for token, path in zip(inputs.tokens, paths, strict=True):
            transfer.write_new(self._repository, token, self.root + path)
        return paths

    def collect(self, resolve: Resolver) -> tuple[Stored, ...]:
        """Check the outputs, then move them into the repository."""
        try:
            return self._collect(resolve)
        except PermissionError as error:
            path = os.fsencode(error.filename or "")
            if not path.startswith(self.root + b"/"):
                raise
            cause = f"the script left `{os.fsdecode(path.removeprefix(self.root))}` unreadable"
            raise ExecError(cause, "end it with `chmod -R u+rX` on its outputs") from None

    def _collect(self, resolve: Resolver) -> tuple[Stored, ...]:
        outputs = [(n, k, b"/return/%d" % i) for i, (n, k) in enumerate(self.spec.outputs)]
        if self.spec.workspace is not None:
            outputs.append(("workspace", "dir", b"/work"))
        # A script may have replaced `return` itself, and nothing must be moved out of its target.
        if os.path.islink(self.root + b"/return"):
            raise ExecError("the script replaced the directory of its outputs with a link")
        trees = [self._list(name, kind, self.root + path, resolve) for name, kind, path in outputs]
        entries = {id(entry): entry for tree in trees for entry in tree.files.values()}
        # Copy what links lead to before anything is moved from under them.
        ordered = sorted(entries.values(), key=lambda entry: not entry.is_linked)
        files = {id(entry): self._store(entry) for entry in ordered}
        stored = []
        for (_, kind, _), tree in zip(outputs, trees, strict=True):
            found = {path: files[id(entry)] for path, entry in tree.files.items()}
            token: File | Dir = found[b"."] if kind == "file" else tree.to_dir(found)
            stored.append(transfer.shorten(self._repository, token))
        return tuple(stored)

    def _list(self, name: str, kind: Kind, path: bytes, resolve: Resolver) -> Tree:
        """A file counts as a tree with the single path `.`, and a deleted dir as an empty one."""
        try:
            entry = examine(path, name.encode(), resolve)
            if not stat.S_ISDIR(entry.status.st_mode):
                return Tree({b".": entry})
            if kind == "dir":
                return walk(entry, name.encode(), resolve)
        except FileNotFoundError:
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
                return self._repository.put(stream)
        return self._repository.adopt(entry.path, entry.status.st_size)


def shape_of(spec: ExecSpec) -> tuple[bytes, ...]:
    """The directories that `prepare` expects. `work` is not among them, and so is never reused:
    a daemon that a script left behind would still be in it."""
    mentions = enumerate(part for part in spec.script if not isinstance(part, bytes))
    inputs = [b"/arg/%d" % number for number, part in mentions if isinstance(part, Inputs)]
    return b"/arg", b"/return", b"/tmp", *inputs


def script_failed(status: int, log: bytes) -> ExecError:
    lines = log[-LOG_TAIL_SIZE:].decode(errors="replace").splitlines()[-LOG_TAIL_LINES:]
    detail = "\n".join(["the end of its log:", *(f"  {line}" for line in lines)])
    remedy = {
        127: "a command was not found",
        137: "it was killed, perhaps for lack of memory",
        141: "a pipe was closed early, as by `head`; scripts run with `pipefail`",
    }.get(status, "")
    cause = f"the script failed with status {status}"
    return ExecError(cause, remedy, detail=detail if lines else "it printed nothing")

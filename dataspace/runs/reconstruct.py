"""Puts an exec back together from its attempt, so that a shell can be opened in it."""

import logging

from dataspace_evaluator.core.digests import Digest
from dataspace_evaluator.core.errors import DataspaceError, NotFoundError
from dataspace_evaluator.engine.keys import decode_key_inputs
from dataspace_evaluator.model.artifacts import Artifact, ArtifactRef, Dir, File, files_of
from dataspace_evaluator.model.attempts import Attempt, HoleInput
from dataspace_evaluator.model.execs import ExecSpec, Host, Inputs, Output
from dataspace_evaluator.runtimes.registry import default_runtime_for
from dataspace_evaluator.storage.blobs.protocol import BlobStore
from dataspace_evaluator.storage.sources.protocol import Sources

log = logging.getLogger(__name__)


def spec_of(attempt: Attempt, store: BlobStore, sources: Sources) -> ExecSpec:
    """Return the exec that an attempt ran. `sources` must resolve paths as its run did."""
    key_inputs = decode_key_inputs(attempt.key_inputs)
    inputs = {item.digest: item for hole in attempt.holes for item in hole.inputs}
    finder = _InputFinder(store, sources)
    artifacts = {digest: finder.artifact(item, attempt) for digest, item in inputs.items()}

    # Two inputs may have the same bytes and other names. A record of release 0.1 has no names.
    names = iter(key_inputs.input_names)

    def named(artifact: Artifact) -> Artifact:
        if isinstance(artifact, Dir):
            return artifact
        suffix, name = next(names, ("", ""))
        return artifact.with_name(name) if name else artifact.with_suffix(suffix)

    def part(encoded: bytes | int | list[tuple[str, Digest]]) -> bytes | Inputs | Output:
        if isinstance(encoded, list):
            return Inputs(tuple(named(artifacts[digest]) for _, digest in encoded))
        return Output(encoded) if isinstance(encoded, int) else encoded

    mounts = [(path, artifacts[digest]) for path, digest in key_inputs.mounts]
    workspace = artifacts[key_inputs.workspace] if key_inputs.workspace else None
    environment = attempt.image or Host()
    return ExecSpec(
        script=tuple(map(part, key_inputs.script)),  # type: ignore[arg-type]
        outputs=tuple(zip(attempt.output_names, key_inputs.outputs, strict=True)),
        environment=environment,
        runtime=default_runtime_for(environment),
        env=key_inputs.env,
        shell_flags=key_inputs.shell_flags,
        login=key_inputs.login,
        workdir=key_inputs.workdir,
        mounts=tuple((path, mounted) for path, mounted in mounts if isinstance(mounted, Dir)),
        workspace=workspace if isinstance(workspace, Dir) else None,
        roots=key_inputs.roots,
        attributes=attempt.workspace_attributes,
        aws=attempt.aws,
        secrets=key_inputs.secrets,
        network=key_inputs.network,
        names=key_inputs.output_names,
        suffixes=key_inputs.output_suffixes,
    )


class _InputFinder:
    """The finder of inputs in the store or, if they are unchanged, in the user's own files."""

    def __init__(self, store: BlobStore, sources: Sources) -> None:
        self._store = store
        self._sources = sources
        self._unread: dict[int, list[File]] = {}
        self._listed: set[bytes] = set()
        self._found: dict[Digest, File] = {}

    def artifact(self, item: HoleInput, attempt: Attempt) -> Artifact:
        what = item.name or f"a {item.kind}"
        try:
            artifact = self._sources.load(ArtifactRef(item.kind, item.digest, item.size))
            absent = self._store.missing([file.identity for file in files_of(artifact)])
            if absent:
                for path in set(item.paths) - self._listed:
                    self._list(path)
            if all(self._locate(file) for file in files_of(artifact) if file.identity in absent):
                return artifact
        except NotFoundError:
            log.debug("the input %s cannot be loaded", item.digest, exc_info=True)
        if item.paths:
            remedy = "run the program again, and open a shell in the exec that it makes now"
            raise NotFoundError(f"{what} has changed since this exec ran", remedy)
        remedy = f"`dataspace forget {attempt.id}` and another run will rebuild it"
        raise NotFoundError(f"{what} is no longer in the store", remedy)

    def _list(self, path: bytes) -> None:
        self._listed.add(path)
        for kind in ("file", "dir"):
            try:
                for file in files_of(self._sources.look_up(kind, path)):
                    self._unread.setdefault(file.size, []).append(file)
            except (DataspaceError, OSError) as error:
                log.debug("an input's path cannot be read as a %s: %s", kind, type(error).__name__)

    def _locate(self, wanted: File) -> bool:
        """Point a file at a local one with the same digest, and return whether there is one."""
        candidates = self._unread.pop(wanted.size, [])
        self._sources.fill_known_digests(candidates)
        for file in candidates:
            self._sources.identify(file)
            self._found[file.identity] = file
        if found := self._found.get(wanted.identity):
            wanted.places = found.places
        return bool(found)

"""An exec's key: the digest of everything that its result may depend on, and of nothing else."""

from collections.abc import Callable, Iterator
from operator import attrgetter

from msgspec import Struct, msgpack
from msgspec.structs import astuple, replace

from ..core.digests import Digest, digest_of
from ..model.artifacts import Artifact, ArtifactRef, Dir, File, Kind
from ..model.execs import ExecSpec, Fingerprint, Inputs, Output

_Input = tuple[Kind, Digest]


class KeyInputs(Struct, frozen=True, array_like=True, kw_only=True, tag="exec/2"):
    """Everything that an exec's key is the digest of.

    It is encoded as MessagePack, which delimits every field. A change here needs a new tag.

    Resources and the timeout are left out: asking for more must not orphan finished work. So are
    labels, positions and the labels of outputs, which no script can see.
    """

    environment: tuple[tuple[str, str], ...]
    script: list[bytes | int | list[_Input]]
    """Text, the number of an output, or inputs. Inputs count by content, so an upstream rerun
    that yields the same bytes leaves the key unchanged."""
    outputs: list[Kind]
    env: tuple[tuple[bytes, bytes], ...]
    shell_flags: tuple[str, ...]
    login: bool
    workdir: str
    mounts: list[tuple[str, Digest]]
    workspace: Digest | None
    repeat: int
    secrets: tuple[str, ...]
    """The names of the secrets. A keyed hash of each value is in `environment`."""
    effect: bool
    network: bool
    refinements: list[tuple[int, str]]
    roots: tuple[str, ...]
    attributes: str | tuple[int, ...]
    """The digest of the workspace's modes and times. Release 0.1 had ranks here."""
    input_names: list[tuple[str, str]] = []
    """The suffix and the whole name of each file in the script, in order."""
    output_names: tuple[tuple[int, str], ...] = ()
    output_suffixes: tuple[tuple[int, str], ...] = ()


_FIRST_RELEASE_TAG = "exec/1"


class _FirstReleaseKeyInputs(KeyInputs, frozen=True, tag=_FIRST_RELEASE_TAG):
    """The key inputs in release 0.1's cache entries, which are read but are never cache hits.

    That release could cache a script in which a command had failed.
    """


class _Tagged(Struct, array_like=True, gc=False):
    """The start of any entry's key inputs. Decoding it skips the fields after the tag."""

    tag: str


_FIELDS = KeyInputs.__struct_fields__
_FIRST_RELEASE_FIELDS = _FIELDS[: _FIELDS.index("attributes") + 1]
_LATER_FIELDS = _FIELDS[len(_FIRST_RELEASE_FIELDS) :]
"""Fields that count in an `execution_id` only if they are not empty, so that more can be added.
Whatever depends on the machine or the caller belongs among the environment's facts instead."""

# A version keeps its executions when it is granted the network, or loses it.
_fixed_id_fields = attrgetter(*(field for field in _FIRST_RELEASE_FIELDS if field != "network"))
_encode = msgpack.Encoder().encode
_decode_tag = msgpack.Decoder(_Tagged).decode
decode_key_inputs: Callable[[bytes], KeyInputs] = msgpack.Decoder(
    KeyInputs | _FirstReleaseKeyInputs
).decode


def key_inputs_of(spec: ExecSpec, fingerprint: Fingerprint) -> bytes:
    """Return the encoded key inputs of an exec, all of whose inputs must have digests."""
    return _encode(_key_inputs(spec, fingerprint))


def execution_id(spec: ExecSpec, *, as_first_release: bool = False) -> Digest:
    """Identify an exec by what its program says, leaving out what depends on who runs it where.

    Versions record these for good, so no change to keys may change them.
    """
    return _execution_id(_portable_key_inputs(spec), () if as_first_release else _LATER_FIELDS)


def first_release_key(spec: ExecSpec) -> Digest:
    """Return the key that release 0.1 gave to an exec with an image."""
    fields = astuple(_portable_key_inputs(spec))[: len(_FIRST_RELEASE_FIELDS)]
    return digest_of(_encode((_FIRST_RELEASE_TAG, *fields)))


def first_release_id(encoded: bytes) -> Digest | None:
    """Return the `execution_id` of an exec that release 0.1 ran, or None for any other entry."""
    if _decode_tag(encoded).tag != _FIRST_RELEASE_TAG:
        return None
    key_inputs = decode_key_inputs(encoded)
    facts = tuple(
        (name, value)
        for name, value in key_inputs.environment
        if name == "image" or name.startswith("source ")
    )
    return _execution_id(replace(key_inputs, environment=facts), ())


def entry_kind(encoded: bytes) -> str:
    """Return the kind of the entry that has these key inputs: `exec`, `source` or `derived`."""
    return _decode_tag(encoded).tag.partition("/")[0]


def inputs_in(encoded: bytes) -> Iterator[ArtifactRef]:
    """Yield the files and dirs that an entry's key inputs name, with zero for their sizes."""
    kind = entry_kind(encoded)
    if kind == "source":
        return
    if kind == "derived":
        *_, files = msgpack.decode(encoded)
        yield from (ArtifactRef("file", digest, 0) for digest in files)
        return
    key_inputs = decode_key_inputs(encoded)
    for part in key_inputs.script:
        if isinstance(part, list):
            yield from (ArtifactRef(*each, 0) for each in part)
    dirs = [*(digest for _, digest in key_inputs.mounts), key_inputs.workspace]
    yield from (ArtifactRef("dir", digest, 0) for digest in dirs if digest)


def _key_inputs(spec: ExecSpec, fingerprint: Fingerprint) -> KeyInputs:
    script: list[bytes | int | list[_Input]] = []
    inputs: list[Artifact] = []
    for part in spec.script:
        if isinstance(part, Inputs):
            inputs += part.artifacts
            script.append(list(map(_input, part.artifacts)))
        else:
            script.append(part.number if isinstance(part, Output) else part)
    return KeyInputs(
        environment=fingerprint.facts,
        script=script,
        outputs=[kind for _, kind in spec.outputs],
        env=spec.env,
        shell_flags=spec.shell_flags,
        login=spec.login,
        workdir=spec.workdir,
        mounts=[(path, mounted.identity) for path, mounted in spec.mounts],
        workspace=spec.workspace.identity if spec.workspace else None,
        repeat=spec.repeat,
        secrets=spec.secrets,
        effect=spec.effect,
        network=spec.network,
        refinements=[(number, str(refinement)) for number, refinement in spec.refinements],
        roots=spec.roots,
        attributes=spec.attributes.digest if spec.attributes else (),
        input_names=[(file.suffix, file.name) for file in inputs if isinstance(file, File)],
        output_names=spec.names,
        output_suffixes=spec.suffixes,
    )


def _portable_key_inputs(spec: ExecSpec) -> KeyInputs:
    """Return the key inputs without the facts that depend on the machine or the caller."""
    facts = list(spec.environment.facts)
    facts += [(f"source {link.url}", digest_of(link.state)) for link in spec.links]
    return _key_inputs(spec, Fingerprint(tuple(facts), hermetic=True))


def _execution_id(key_inputs: KeyInputs, later_fields: tuple[str, ...]) -> Digest:
    later = [(field, value) for field in later_fields if (value := getattr(key_inputs, field))]
    return digest_of(_encode(("execution/1", _fixed_id_fields(key_inputs), later)))


def _input(artifact: Artifact) -> _Input:
    return "dir" if isinstance(artifact, Dir) else "file", artifact.identity

"""An exec's key: the digest of everything that its result may depend on, and of nothing else."""

from collections.abc import Callable, Iterator
from operator import attrgetter

from msgspec import Struct, msgpack
from msgspec.structs import astuple, replace

from ..core.digests import Digest, digest_of
from ..model.artifacts import Artifact, ArtifactRef, Dir, File, Kind
from ..model.execs import Environment, ExecSpec, Inputs, Output

_Input = tuple[Kind, Digest]


class KeyInputs(Struct, frozen=True, array_like=True, tag="exec/2"):
    """Encoded as MessagePack, which delimits every field. A change here needs a new tag.

    Resources and the timeout are left out: asking for more must not orphan finished work. So are
    labels, positions and the labels of outputs, which no script can see.
    """

    environment: tuple[tuple[str, str], ...]
    script: list[bytes | int | list[_Input]]
    """Text, the number of an output, or inputs. Inputs count by content, so an upstream rerun
    that yields the same bytes stops here."""
    outputs: list[Kind]
    env: tuple[tuple[bytes, bytes], ...]
    shell_flags: tuple[str, ...]
    login: bool
    workdir: str
    mounts: list[tuple[str, Digest]]
    workspace: Digest | None
    repeat: int
    secrets: tuple[str, ...]
    """Their names. A keyed hash of each value is in `environment`."""
    effect: bool
    network: bool
    refinements: list[tuple[int, str]]
    roots: tuple[str, ...]
    attributes: str | tuple[int, ...]
    """This is the digest of the workspace's modes and times. Release 0.1 had ranks here."""
    input_names: list[tuple[str, str]] = []
    """These are the suffix and the whole name of each file in the script, in order."""
    output_names: tuple[tuple[int, str], ...] = ()
    output_suffixes: tuple[tuple[int, str], ...] = ()


class _FirstIngredients(KeyInputs, frozen=True, tag="exec/1"):
    """These are in the records of release 0.1, which are read but are never cache hits.

    That release could cache a script in which a command had failed.
    """


_FIRST_FIELDS = KeyInputs.__struct_fields__[: KeyInputs.__struct_fields__.index("attributes") + 1]
_LATER_FIELDS = KeyInputs.__struct_fields__[len(_FIRST_FIELDS) :]
"""These count in an `execution_id` only if they are not empty, so that more can be added. Whatever
depends on the machine or the caller belongs among the environment's facts instead."""
_FIRST_FIELDS = tuple(field for field in _FIRST_FIELDS if field != "network")
"""A version keeps its executions when it is granted the network, or loses it."""

_first_values = attrgetter(*_FIRST_FIELDS)
_encode = msgpack.Encoder().encode
decode_ingredients: Callable[[bytes], KeyInputs] = msgpack.Decoder(
    KeyInputs | _FirstIngredients
).decode


def key_inputs_of(spec: ExecSpec, environment: Environment) -> bytes:
    """Every input must have its digest."""
    return _encode(_ingredients(spec, environment))


def _ingredients(spec: ExecSpec, environment: Environment) -> KeyInputs:
    script: list[bytes | int | list[_Input]] = []
    files: list[Artifact] = []
    for part in spec.script:
        if isinstance(part, Inputs):
            files += part.artifacts
            script += [[_input(artifact) for artifact in part.artifacts]]
        else:
            script += [part.number if isinstance(part, Output) else part]
    return KeyInputs(
        environment.facts,
        script,
        [kind for _, kind in spec.outputs],
        spec.env,
        spec.shell_flags,
        spec.login,
        spec.workdir,
        [(path, mounted.identity) for path, mounted in spec.mounts],
        spec.workspace.identity if spec.workspace else None,
        spec.repeat,
        spec.secrets,
        spec.effect,
        spec.network,
        [(number, str(refinement)) for number, refinement in spec.refinements],
        spec.roots,
        spec.attributes.digest if spec.attributes else (),
        input_names=[(f.suffix, f.name) for f in files if isinstance(f, File)],
        output_names=spec.names,
        output_suffixes=spec.suffixes,
    )


def execution_id(spec: ExecSpec, *, as_first_release: bool = False) -> Digest:
    """Identify an exec by what its program says, leaving out what depends on who runs it where.

    Versions record these for good, so no change to keys may change them.
    """
    return _execution_id(_portable_ingredients(spec), () if as_first_release else _LATER_FIELDS)


def first_release_key(spec: ExecSpec) -> Digest:
    """Return the key that release 0.1 gave to an exec with an image."""
    fields = astuple(_portable_ingredients(spec))[: -len(_LATER_FIELDS)]
    return digest_of(_encode(("exec/1", *fields)))


def first_release_id(ingredients: bytes) -> Digest | None:
    """Return the `execution_id` of an exec that release 0.1 ran, or None for any other record."""
    if b"exec/1" not in ingredients[:10]:
        return None
    made_of = decode_ingredients(ingredients)
    facts = (f for f in made_of.environment if f[0] == "image" or f[0].startswith("source "))
    return _execution_id(replace(made_of, environment=tuple(facts)), ())


def _portable_ingredients(spec: ExecSpec) -> KeyInputs:
    facts = [("image", spec.image.id)] if spec.image else []
    facts += [(f"source {link.url}", digest_of(link.state)) for link in spec.links]
    return _ingredients(spec, Environment(tuple(facts), hermetic=True))


def _execution_id(made_of: KeyInputs, later_fields: tuple[str, ...]) -> Digest:
    first = _first_values(made_of)
    later = [(field, value) for field in later_fields if (value := getattr(made_of, field))]
    return digest_of(_encode(("execution/1", first, later)))


def inputs_in(ingredients: bytes) -> Iterator[ArtifactRef]:
    """Their sizes are not known. The alias of a source has none, and a derived file has files."""
    if ingredients[2:].startswith(b"source/"):
        return
    if ingredients[2:].startswith(b"derived/"):
        yield from (ArtifactRef("file", digest, 0) for digest in msgpack.decode(ingredients)[-1])
        return
    made_of = decode_ingredients(ingredients)
    for part in made_of.script:
        if isinstance(part, list):
            yield from (ArtifactRef(kind, digest, 0) for kind, digest in part)
    dirs = [*(digest for _, digest in made_of.mounts), made_of.workspace]
    yield from (ArtifactRef("dir", digest, 0) for digest in dirs if digest)


def _input(artifact: Artifact) -> _Input:
    return "dir" if isinstance(artifact, Dir) else "file", artifact.identity

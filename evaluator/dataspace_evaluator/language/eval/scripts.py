"""From an `exec` expression's values to an `ExecSpec`."""

from collections.abc import Sequence

from msgspec.structs import replace

from ...core.diagnostics import choose_from, printable
from ...core.digests import digest_of
from ...core.errors import RunError
from ...model.artifacts import Dir, File, Kind, RemoteObject
from ...model.execs import HOST, ExecSpec, Image, Inputs, Output, Step
from ...model.filenames import parse_name, suffix_of_format
from ..syntax import tree
from ..syntax.lexer import decode_text, encode_text
from ..types.model import TupleType, Type, parts_of, refinement_of
from ..types.rules import exec_outputs
from .delayed import Continuation, when
from .effects import Exec, FindImage, OpenLookup
from .exec_options import with_options
from .forcing import deep
from .permissions import Permissions
from .printing import show_scalar
from .strings import UntrustedText, join, runs
from .values import Origin, Site, Value

_Part = bytes | Inputs | Output


class Template:
    """What one `exec` expression has in common from one evaluation to the next."""

    def __init__(self, site: Site, node: tree.Exec, types: dict[tree.Node, Type]) -> None:
        self.site = site
        self.declared = dict(exec_outputs(types[node]) or ())
        self.is_tuple = isinstance(types[node], TupleType)
        self.numbers: dict[str, int] = {}
        self.expressions: list[tree.Expr] = []
        self.parts: list[bytes | Output | None] = []
        for part in node.template:
            if isinstance(part, bytes):
                self.parts.append(part)
            elif isinstance(part, tree.Name) and part.text in self.declared:
                self.parts.append(Output(self.numbers.setdefault(part.text, len(self.numbers))))
            else:
                self.parts.append(None)
                self.expressions.append(part)
        if any(name.text == "workspace" for a in node.args for name in tree.bound_names(a.pattern)):
            self.numbers["workspace"] = len(self.numbers)
        self.types = [types[expression] for expression in self.expressions]
        self.outputs = tuple((name, self.declared[name]) for name in self.numbers)
        slots = parts_of(types[node]) if self.is_tuple else (types[node],)
        refined = dict(zip(self.declared, map(refinement_of, slots), strict=True))
        self.refinements = tuple((n, r) for name, n in self.numbers.items() if (r := refined[name]))
        self.suffixes = tuple((n, suffix_of_format(r.format)) for n, r in self.refinements)
        self.texts = [printable(expression.span.text) for expression in self.expressions]
        self.exec_site = replace(site, leads_to_execs=True, step=_step(site.label, node))

    def evaluate(self, origin: Origin, options: dict[str, Value], values: list[Value]) -> Value:
        """`values` are those of `expressions`."""
        site = self.site
        image = when(
            site,
            (options["image"],),
            lambda name: _find_image(site, origin, name),
            lambda _: OpenLookup(site, "image"),
        )
        count = len(values)

        def start(image: Image | bool, *known: Value) -> Value:
            values = known[:count]
            spec = self._spec(
                origin.permissions, image, values, dict(zip(options, known[count:], strict=True))
            )
            node = Exec(self.exec_site, spec, self.texts, values)
            if not spec.network and origin.permissions:
                # An importer that takes the network away must not settle what its import serves.
                node.fixed_to = min(node.fixed_to, origin.permissions.withheld_at("network") or 0)
            return when(site, (node,), self._result)

        operands = [deep(site, value, type) for value, type in zip(values, self.types, strict=True)]
        operands += [deep(site, option) for option in options.values()]
        return when(self.exec_site, [image, *operands], start)

    def _spec(
        self,
        permissions: Permissions | None,
        image: Image | bool,
        values: Sequence[Value],
        options: dict[str, Value],
    ) -> ExecSpec:
        remaining = iter(values)
        parts: list[_Part] = []
        names = self._output_names(options["names"]) if "names" in options else {}
        for part in self.parts:
            parts += _interpolated(next(remaining)) if part is None else (part,)
            if names and isinstance(part, Output) and part.number in names:
                parts.append(UntrustedText(encode_text(names[part.number])))
        if permissions:
            permissions.admit(parts)
        spec = ExecSpec(
            script=_assemble(parts, options.get("env", {})),
            outputs=self.outputs,
            refinements=self.refinements,
            names=tuple(sorted(names.items())),
            suffixes=tuple([each for each in self.suffixes if each[0] not in names]),
            image=image if isinstance(image, Image) else None,
            aws=b"$aws" in options["image"],
            is_for_this_machine=options["image"] == HOST.encode(),
            links=tuple(source for value in values for source in _links_in(value)),
        )
        spec = with_options(spec, options) if len(options) > 1 else spec
        return _within(permissions, spec) if permissions else spec

    def _output_names(self, given: dict[bytes, bytes]) -> dict[int, str]:
        """Return the whole names that the parameter `names` gives, by the outputs' numbers."""
        names = {}
        for key, name in given.items():
            if (label := decode_text(key)) not in self.declared:
                cause = f"`names` has the key {show_scalar(key)}, which is no output of this exec"
                raise RunError(cause, choose_from(label, self.declared, "outputs"))
            if label in self.numbers:
                if Output(self.numbers[label]) not in self.parts:
                    raise RunError("a workspace cannot be given a name", "take it out of `names`")
                names[self.numbers[label]] = parse_name(name)
        return names

    def _result(self, outputs: tuple[Value, ...]) -> Value:
        values = tuple(
            outputs[self.numbers[name]] if name in self.numbers else self._unmentioned(name, kind)
            for name, kind in self.declared.items()
        )
        return values if self.is_tuple else values[0]

    def _unmentioned(self, name: str, kind: Kind) -> Value:
        def fail() -> Value:
            cause = f"the script never mentions its output `{name}`"
            raise RunError(cause, f"write to `{{{{{name}}}}}`")

        return Dir({}) if kind == "dir" else Continuation(self.site, (), fail)


def _within(permissions: Permissions, spec: ExecSpec) -> ExecSpec:
    """Before the cache is asked: it may hold what this very script gave to a module with more."""
    needs = {"host": not spec.image, "copy": spec.effect, "aws": spec.aws}
    for grant in (*filter(needs.get, needs), *(f"secret:{name}" for name in spec.secrets)):
        permissions.require(grant)
    return replace(spec, network=not spec.image or permissions.withheld_at("network") is None)


def _step(label: str, node: tree.Exec) -> Step:
    parts = (
        decode_text(p) if isinstance(p, bytes) else f"{{{{{p.span.text}}}}}" for p in node.template
    )
    label, text, source = printable(label), printable("".join(parts)), node.span.source
    line = replace(node.span, start=node.span.end - 1).line - text.count("\n")
    if (written := node.span.as_written) is not node.span:  # Its script starts with a line break.
        source, line = written.source, written.line - 1
    profile = digest_of(f"{label}\0{text}".encode())[:16]
    return Step(label, printable(source.path), line, text, profile)


def _find_image(site: Site, origin: Origin, text: bytes) -> Value:
    if text not in origin.images:
        if b"$docker" in text:
            remedy = "it would give the script control of this machine"
            raise RunError("`$docker` in an image name is refused", remedy)
        origin.images[text] = FindImage(site, origin, decode_text(text.replace(b"$aws", b"")))
    return origin.images[text]


def _links_in(value: Value) -> list[RemoteObject]:
    """The sources that the script gets as URLs."""
    files = value if isinstance(value, list) else (value,)
    return [f.remote for f in files if isinstance(f, File) and f.remote and f.remote.as_url]


def _has_name(value: Value) -> bool:
    return isinstance(value, File) and bool(value.name)


def _interpolated(value: Value) -> Sequence[_Part]:
    if isinstance(value, File) and (links := _links_in(value)):
        return (UntrustedText(links[0].url.encode()),)
    if _has_name(value):
        return Inputs((value,)), UntrustedText(encode_text(value.name))
    if isinstance(value, list) and (_links_in(value) or any(map(_has_name, value))):
        return [part for file in value for part in (b" ", *_interpolated(file))][1:]
    if isinstance(value, File | Dir):
        return (Inputs((value,)),)
    if isinstance(value, list):
        if not (value and isinstance(value[0], bytes)):
            return (Inputs(tuple(value)),)
        value = join(value, b" ")
    return list(runs(value)) if isinstance(value, bytes) else (show_scalar(value).encode(),)


def _assemble(parts: list[_Part], env: dict[bytes, bytes]) -> tuple[_Part, ...]:
    """Quote untrusted text, then merge runs of text: the key must not show how they were split."""
    quoted = [_as_text(part) for part in parts]
    if env or set(map(type, quoted)) - {bytes} or b"\0" in b"".join(quoted):
        from .quoting import quote_untrusted  # It is slow to load, and leaves other scripts alone.

        quoted = quote_untrusted(quoted, env)
    script: list[_Part] = []
    start = 0
    for index, part in enumerate(parts):
        if not isinstance(part, bytes):
            script += (b"".join([b"", *quoted[start:index]]), part)
            start = index + 1
    return (*script, b"".join([b"", *quoted[start:]]))


def _as_text(part: _Part) -> bytes:
    """As much of a path as quoting needs to know. An empty list leaves nothing."""
    if isinstance(part, bytes):
        return part
    return b"" if isinstance(part, Inputs) and not part.artifacts else b"/path"

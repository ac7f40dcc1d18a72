"""The evaluation of an `exec` expression, which turns its values into an `ExecSpec`."""

from collections.abc import Sequence

from msgspec.structs import replace

from ...core.diagnostics import choose_from, printable
from ...core.digests import digest_of
from ...core.errors import RunError
from ...model.artifacts import Dir, File, Kind, RemoteObject
from ...model.execs import HOST, ExecSpec, Inputs, Output, RuntimeChoice, Step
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
    """The parts of an `exec` expression that are the same each time that it is evaluated."""

    def __init__(self, site: Site, node: tree.Exec, types: dict[tree.Node, Type]) -> None:
        self.site = site
        self.declared = dict(exec_outputs(types[node]) or ())
        self.is_tuple = isinstance(types[node], TupleType)
        self.numbers: dict[str, int] = {}
        """The number of each output that is used, in the order of first mention in the script."""
        self.expressions: list[tree.Expr] = []
        self.parts: list[bytes | Output | None] = []
        """The script's literal text and outputs, with None in place of each of `expressions`."""
        for part in node.template:
            if isinstance(part, bytes):
                self.parts.append(part)
            elif isinstance(part, tree.Name) and part.text in self.declared:
                self.parts.append(Output(self.numbers.setdefault(part.text, len(self.numbers))))
            else:
                self.parts.append(None)
                self.expressions.append(part)
        options = [name.text for arg in node.args for name in tree.bound_names(arg.pattern)]
        if "workspace" in options:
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
        """Return the exec's pending result. `values` has the value of each of `expressions`."""
        site = self.site
        image = when(
            site,
            (options["image"],),
            lambda name: _find_image(site, origin, name),
            lambda _: OpenLookup(site, "image"),
        )
        count = len(values)

        def start(choice: RuntimeChoice, *known: Value) -> Value:
            values = known[:count]
            spec = self._spec(
                origin.permissions, choice, values, dict(zip(options, known[count:], strict=True))
            )
            node = Exec(self.exec_site, spec, self.texts, values)
            if not spec.network and origin.permissions:
                # An importer that withholds the network must not decide what its import serves.
                node.fixed_to = min(node.fixed_to, origin.permissions.withheld_at("network") or 0)
            return when(site, (node,), self._result)

        operands = [deep(site, value, type) for value, type in zip(values, self.types, strict=True)]
        operands += [deep(site, option) for option in options.values()]
        return when(self.exec_site, [image, *operands], start)

    def _spec(
        self,
        permissions: Permissions | None,
        choice: RuntimeChoice,
        values: Sequence[Value],
        options: dict[str, Value],
    ) -> ExecSpec:
        remaining = iter(values)
        parts: list[_Part] = []
        names = self._output_names(options["names"]) if "names" in options else {}
        for part in self.parts:
            if part is None:
                parts += _interpolated(next(remaining))
            else:
                parts.append(part)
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
            environment=choice.environment,
            runtime=choice.runtime,
            aws=b"$aws" in options["image"],
            is_for_this_machine=options["image"] == HOST.encode(),
            links=tuple(source for value in values for source in _links_in(value)),
        )
        spec = with_options(spec, options) if len(options) > 1 else spec
        return _apply_permissions(permissions, spec) if permissions else spec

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
        """Arrange the exec's numbered outputs as its type declares them."""
        values = tuple(
            outputs[self.numbers[name]] if name in self.numbers else self._unmentioned(name, kind)
            for name, kind in self.declared.items()
        )
        return values if self.is_tuple else values[0]

    def _unmentioned(self, name: str, kind: Kind) -> Value:
        """Return the value of an output that the script never mentions. A file fails when
        needed.
        """

        def fail() -> Value:
            cause = f"the script never mentions its output `{name}`"
            raise RunError(cause, f"write to `{{{{{name}}}}}`")

        return Dir({}) if kind == "dir" else Continuation(self.site, (), fail)


def _apply_permissions(permissions: Permissions, spec: ExecSpec) -> ExecSpec:
    """Require the grants that the exec needs, and return its spec with any network limit.

    This comes before the cache look-up, since the cache may hold what the same script gave to a
    module with more permissions.
    """
    needs = {"host": spec.runtime.needs_host_grant, "copy": spec.effect, "aws": spec.aws}
    for grant in (*filter(needs.get, needs), *(f"secret:{name}" for name in spec.secrets)):
        permissions.require(grant)
    if spec.runtime.can_isolate_network and permissions.withheld_at("network") is not None:
        return replace(spec, network=False)
    return spec


def _step(label: str, node: tree.Exec) -> Step:
    """Return the description of an `exec` expression that progress and run records show."""
    parts = (
        decode_text(p) if isinstance(p, bytes) else f"{{{{{p.span.text}}}}}" for p in node.template
    )
    label = printable(label)
    text = printable("".join(parts))
    source = node.span.source
    line = replace(node.span, start=node.span.end - 1).line - text.count("\n")
    written = node.span.as_written
    if written is not node.span:
        source = written.source
        line = written.line - 1  # A generated script starts with a line break.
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
    """Return the remote objects in a value that the script gets as URLs."""
    files = value if isinstance(value, list) else (value,)
    return [f.remote for f in files if isinstance(f, File) and f.remote and f.remote.as_url]


def _has_name(value: Value) -> bool:
    return isinstance(value, File) and bool(value.name)


def _interpolated(value: Value) -> Sequence[_Part]:
    """Return the parts of a script that stand for the value of one `{{expression}}`."""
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
    """Quote untrusted text, and merge adjacent texts so that the key does not show the splits."""
    quoted = [_as_text(part) for part in parts]
    if env or set(map(type, quoted)) - {bytes} or b"\0" in b"".join(quoted):
        # This module is slow to import, and would leave any other script unchanged.
        from .quoting import quote_untrusted

        quoted = quote_untrusted(quoted, env)
    script: list[_Part] = []
    start = 0
    for index, part in enumerate(parts):
        if not isinstance(part, bytes):
            script += (b"".join([b"", *quoted[start:index]]), part)
            start = index + 1
    return (*script, b"".join([b"", *quoted[start:]]))


def _as_text(part: _Part) -> bytes:
    """Return the part as quoting sees it, where every path is alike and an empty list is
    nothing.
    """
    if isinstance(part, bytes):
        return part
    return b"" if isinstance(part, Inputs) and not part.artifacts else b"/path"

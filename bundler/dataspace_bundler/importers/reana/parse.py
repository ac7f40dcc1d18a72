"""Parses a `reana.yaml` into a `Workflow`."""

import os
import re
from collections.abc import Collection

from dataspace_evaluator.core.diagnostics import Diagnostic, SourceText, choose_from, did_you_mean
from dataspace_evaluator.core.errors import CheckError
from dataspace_evaluator.language.syntax.lexer import decode_source

from .model import Parameter, Path, Step, Workflow
from .paths import inputs_of, listed_ancestor, path_of
from .steps import LIMITS, Environments, commands_of, limits_of
from .yaml_nodes import MAX_LENGTH, Item, read_document

_TOP_LEVEL_KEYS = (
    "workflow version inputs outputs tests workspace metadata code environments".split()
)
_SITE_KEY = re.compile(
    "(htcondor|slurm|c4p)_.*|compute_backend|kerberos|voms_proxy|rucio|unpacked_(img|image)"
    "|kubernetes_uid"
)
"""The keys that configure a REANA site, and mean nothing here."""
_NOT_PROSE = re.compile(r"yaml-language-server|[-=*]{4,}$")
_ROOTS = "code", "inputs", "outputs"


def read_workflow(source: SourceText) -> Workflow:
    """Parse a workflow, or raise `CheckError`. Its inputs are looked for on disk, but not read."""
    return _Reader(source).read()


class _Reader:
    def __init__(self, source: SourceText) -> None:
        self._source = source
        self._project = os.path.dirname(source.path)
        self._workflow = Workflow()
        self._site_keys: dict[str, Item] = {}

    def read(self) -> Workflow:
        workflow = self._workflow
        document = read_document(self._source, workflow.warnings)
        top = self._fields(document, _TOP_LEVEL_KEYS)
        body = self._serial_fields(_required(top, "workflow", document))
        inputs = self._fields(top.get("inputs"), ["files", "directories", "parameters", "options"])
        outputs = self._fields(top.get("outputs"), ["files", "directories"])
        code = self._fields(top.get("code"), ["files", "directories"])
        workflow.is_legacy = not (body.get("specification") or body.get("file"))
        for name, item in self._fields(inputs.get("parameters")).items():
            workflow.parameters[name] = Parameter(name, item.value(), item.comment(), item.key)
        workflow.steps = self._steps(top["workflow"], body, self._images(top.get("environments")))
        files, directories = (
            [*inputs.get(k, ()), *code.get(k, ())] for k in ("files", "directories")
        )
        workflow.inputs = inputs_of(files, directories, self._project)
        listed = (*outputs.get("files", ()), *outputs.get("directories", ()))
        root = "/outputs" if workflow.is_legacy else ""
        workflow.outputs = [path_of(item, root=root) for item in listed]
        if workflow.is_legacy or "code" in top or "environments" in top:
            self._add_roots(top["workflow"])
        self._apply_options(self._fields(inputs.get("options")))
        self._warn_of_site_keys()
        workflow.doc = _doc(self._source.text)
        workflow.warnings[:] = {str(warning): warning for warning in workflow.warnings}.values()
        return workflow

    def _fields(self, item: Item | None, known: Collection[str] | None = None) -> dict[str, Item]:
        """Return a mapping's values by key, and warn of any key that is not `known`."""
        fields = item.fields() if item else {}
        for name, field in fields.items():
            if known is not None and name not in known:
                if _SITE_KEY.fullmatch(name):
                    self._site_keys.setdefault(name, field)
                else:
                    self._warn(
                        field,
                        f"`{name}` is not a key here, and is ignored",
                        did_you_mean(name, known),
                    )
        return fields

    def _serial_fields(self, workflow: Item) -> dict[str, Item]:
        type = _required(workflow.fields(), "type", workflow)
        if type.text() != "serial":
            remedy = "only `serial` is; run its engine as one command of a serial workflow"
            raise type.error(f"the workflow type `{type.text()}` is not supported", remedy)
        body = self._fields(
            workflow, ["type", "specification", "file", "resources", "commands", "steps"]
        )
        self._site_keys |= self._fields(body.get("resources"))
        return body

    def _images(self, environments: Item | None) -> Environments:
        images = []
        for entry in environments or ():
            fields = self._fields(entry, ["type", "image"])
            if (type := fields.get("type")) and type.text() != "docker":
                raise type.error(
                    f"the environment type `{type.text()}` is not supported", "use `docker`"
                )
            images.append(_required(fields, "image", entry).text())
        return Environments(images)

    def _steps(self, workflow: Item, body: dict[str, Item], known: Environments) -> list[Step]:
        forms = [key for key in ("specification", "steps", "commands") if body.get(key)]
        if len(forms) > 1:
            raise CheckError(
                f"`{forms[1]}` cannot go with `{forms[0]}`", "remove one", body[forms[1]].key
            )
        if forms == ["commands"]:
            images = known.images
            if len(images) != 1:
                cause = f"these commands need one image in `environments`, and it has {len(images)}"
                raise CheckError(
                    cause, "or use `steps`, each with an `environment`", body["commands"].key
                )
            return [Step(None, images[0], commands_of(body["commands"], None), {})]
        if forms == ["steps"]:
            listed = body["steps"]
        else:
            parent = (
                self._read_file(body["file"])
                if body.get("file") and not forms
                else _required(body, "specification", workflow)
            )
            listed = _required(self._fields(parent, ["steps"]), "steps", parent)
        if not (steps := [self._step(item, known) for item in listed]):
            raise listed.error("`steps` is empty", "give it at least one")
        return steps

    def _step(self, item: Item, known: Environments) -> Step:
        fields = self._fields(item, ["name", "environment", "commands", *LIMITS])
        is_legacy = self._workflow.is_legacy
        image = known.image_of(_required(fields, "environment", item), must_be_listed=is_legacy)
        parameters = None if is_legacy else self._workflow.parameters
        commands = commands_of(_required(fields, "commands", item), parameters)
        name = fields["name"].text() if fields.get("name") else None
        return Step(name, image, commands, limits_of(fields))

    def _read_file(self, named: Item) -> Item:
        path = os.path.join(self._project, path_of(named).text)
        if not os.path.isfile(path):
            raise named.error(
                f"there is no file `{named.text()}`", "its path is relative to this file"
            )
        with open(path, "rb") as stream:
            # JSON may be indented with tabs, and YAML may not.
            data = re.sub(
                rb"(?m)^\t+", lambda tabs: b" " * len(tabs[0]), stream.read(4 * MAX_LENGTH + 1)
            )
        return read_document(decode_source(path, data), self._workflow.warnings)

    def _add_roots(self, fallback: Item) -> None:
        """Mount the project's `code`, `inputs` and `outputs` at the root, as REANA did in 2018."""
        workflow = self._workflow
        commands = workflow.commands()
        texts = [
            "".join(p if isinstance(p, str) else str(p.default) for p in c.parts) for c in commands
        ]
        listed = {path.text: path for path in workflow.inputs}
        for root in _ROOTS:
            mention = re.compile(rf"(?<![\w./~-])/{root}(?![\w.-])")
            users = [c for c, text in zip(commands, texts, strict=True) if mention.search(text)]
            if users or workflow.is_legacy:
                workflow.roots.append(root)
            is_listed = listed_ancestor(f"{root}/x", listed) or any(
                path.startswith(f"{root}/") for path in listed
            )
            is_there = workflow.is_legacy and os.path.isdir(os.path.join(self._project, root))
            if root != "outputs" and not is_listed and (users or is_there):
                workflow.inputs.append(Path(root, users[0].span if users else fallback.key))

    def _apply_options(self, options: dict[str, Item]) -> None:
        """Validate `inputs.options`, and drop the steps after `TARGET`."""
        workflow = self._workflow
        names = [(step.name or "").casefold() for step in workflow.steps]
        places = {}
        for key, item in options.items():
            if key not in ("TARGET", "FROM", "CACHE"):
                remedy = choose_from(key, ["TARGET", "FROM", "CACHE"], "options")
                raise CheckError(f"there is no option `{key}`", remedy, item.key)
            if key != "CACHE" and item:
                if not item.text() or item.text().casefold() not in names:
                    remedy = choose_from(
                        item.text(), [s.name for s in workflow.steps if s.name], "steps"
                    )
                    raise item.error(
                        f"there is no step `{item.text()}`", remedy or "give it a `name`"
                    )
                places[key] = names.index(item.text().casefold())
        last = places.get("TARGET", len(names) - 1)
        if places.get("FROM", 0) > last:
            raise options["FROM"].error("`FROM` is a step after `TARGET`", "remove one")
        if places.get("FROM"):
            cause = (
                "the steps before `FROM` are taken from the cache, and run if they are not there"
            )
            self._warn(options["FROM"], cause)
        workflow.is_truncated = last < len(names) - 1
        workflow.steps = workflow.steps[: last + 1]

    def _warn_of_site_keys(self) -> None:
        if items := sorted(self._site_keys.items(), key=lambda pair: pair[1].key.start):
            keys = ", ".join(f"`{name}`" for name, _ in items)
            self._warn(items[0][1], f"these are for a REANA site, and are ignored: {keys}")

    def _warn(self, item: Item, cause: str, remedy: str = "") -> None:
        self._workflow.warnings.append(Diagnostic(cause, remedy, item.key, severity="warning"))


def _required(fields: dict[str, Item], key: str, parent: Item) -> Item:
    if not fields.get(key):
        near = did_you_mean(key, fields.keys() - {key}).removeprefix("did you mean ").rstrip("?")
        remedy = f"is {near} meant for it?" if near else "add it, or check its indentation"
        raise CheckError(f"{parent.name} needs `{key}`", remedy, parent.key)
    return fields[key]


def _doc(text: str) -> str:
    """Return the comment that opens the file."""
    opening = re.match(r"(?:---\n|version:.*\n|\n)*+((?:#.*\n)+)", text)
    lines = (line.lstrip("#").strip() for line in (opening[1].splitlines() if opening else []))
    return "\n".join(line for line in lines if not _NOT_PROSE.match(line)).strip()

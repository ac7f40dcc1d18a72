"""Parses a step's commands, image and limits."""

import re
from string import Template

from dataspace_evaluator.core.diagnostics import Span, choose_from, did_you_mean
from dataspace_evaluator.core.errors import CheckError

from .model import Command, Parameter
from .yaml_nodes import Item

LIMITS = {
    "kubernetes_memory_request": "mem",
    "kubernetes_memory_limit": "mem",
    "kubernetes_cpu_request": "cpu",
    "kubernetes_cpu_limit": "cpu",
    "kubernetes_job_timeout": "timeout",
}
"""The exec's option for each of REANA's limits. If two set one option, the later counts."""

_NUMBER = r"([0-9]{1,18}(?:\.[0-9]*)?|\.[0-9]+) ?"
_LIMIT_FORMS = {
    "mem": (re.compile(_NUMBER + "(?:([KMGTPEk])(i?))?"), "`512Mi` or `2G`"),
    "cpu": (re.compile(_NUMBER + "(m?)"), "`2`, `0.5` or `500m`"),
    "timeout": (re.compile(_NUMBER), "`3600`, in seconds"),
}


def commands_of(listed: Item, parameters: dict[str, Parameter] | None) -> list[Command]:
    """Parse a list of commands. With no `parameters`, as in a legacy form, `$` is the shell's."""
    commands = [
        Command([item.text()] if parameters is None else _expanded(item, parameters), item.span)
        for item in listed
    ]
    if not commands:
        raise listed.error("`commands` is empty", "give it at least one")
    return commands


def _expanded(command: Item, parameters: dict[str, Parameter]) -> list[str | Parameter]:
    """Split a command into its text and the parameters that it names."""
    text = command.text()
    parts: list[str | Parameter] = []
    end = 0
    for found in Template.pattern.finditer(text):
        name = found["named"] or found["braced"]
        if not (found["escaped"] or name in parameters):
            raise _undefined_error(command, found, name, parameters)
        parts += [text[end : found.start()], "$" if found["escaped"] else parameters[name]]
        end = found.end()
    return [*parts, text[end:]]


def _undefined_error(
    command: Item, found: re.Match[str], name: str | None, parameters: dict[str, Parameter]
) -> CheckError:
    """Return the error for a `$` that starts no declared parameter's name."""
    # Quoting and folding move the text about, but keep the order of its dollars.
    dollars = [match.start() for match in re.finditer(r"\$", command.span.text)]
    span = command.span
    number = found.string.count("$", 0, found.start())
    if number < len(dollars):
        start = span.start + dollars[number]
        span = Span(span.source, start, start + len(found[0]))
    if not name:
        remedy = "for the shell's `$`, write `$$`"
        braced = re.match(r"\{+ *(?:[\w.]+\.)?([\w-]+) *\}", found.string[found.end() :])
        if braced and braced[1] in parameters:
            remedy = f"write `${{{braced[1].replace('-', '_')}}}`"
            if "-" in braced[1]:
                remedy += ", and declare it so: a name has no `-`"
        return CheckError("this `$` starts no parameter's name", remedy, span)
    declare = did_you_mean(name, parameters, "or declare it in `inputs.parameters`")
    remedy = f"for the shell's own variable, write `${found[0]}`; {declare}"
    return CheckError(f"the parameter `{found[0]}` is not defined", remedy, span)


def limits_of(fields: dict[str, Item]) -> dict[str, int | float]:
    """Return a step's resource limits, by their names as options of an exec."""
    return {kind: _limit(fields[key], kind) for key, kind in LIMITS.items() if fields.get(key)}


def _limit(item: Item, kind: str) -> int | float:
    pattern, examples = _LIMIT_FORMS[kind]
    found = pattern.fullmatch(item.text())
    if not (found and (number := float(found[1]))):
        raise item.error(f"{item.name} cannot be `{item.text()}`", f"write it as {examples}")
    if kind == "mem":
        power = "KMGTPE".index(found[2].upper()) + 1 if found[2] else 0
        return int(number * (1024 if found[3] else 1000) ** power)
    if found[0].endswith("m"):
        number /= 1000
    return int(number) if number.is_integer() else number


class Environments:
    """The images that a file of 2018 lists, which its steps may name by their short names."""

    def __init__(self, images: list[str]) -> None:
        self.images = list(dict.fromkeys(images))
        self._images_by_name: dict[str, list[str]] = {}
        for image in self.images:
            for name in {_short_name(image), image.rpartition("/")[2]}:
                self._images_by_name.setdefault(name, []).append(image)
        self._images_by_name |= {image: [image] for image in self.images}

    def image_of(self, environment: Item, *, must_be_listed: bool) -> str:
        """Return the image that a step's `environment` names, or raise `CheckError`."""
        if not (name := environment.text().strip()):
            raise environment.error("`environment` is empty", "name a Docker image")
        if must_be_listed and name not in self._images_by_name:
            remedy = choose_from(name, list(map(_short_name, self.images)), "environments")
            raise environment.error(
                f"there is no environment `{name}`", remedy or "list its image in `environments`"
            )
        found = self._images_by_name.get(name, [name])
        if len(found) > 1:
            cause = f"`{name}` may be {' or '.join(f'`{image}`' for image in found)}"
            raise environment.error(cause, "write the image's name in full")
        return found[0]


def _short_name(image: str) -> str:
    return image.partition("@")[0].rpartition("/")[2].partition(":")[0]

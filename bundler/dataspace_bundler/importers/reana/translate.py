"""Translates a `Workflow` into the text of a module, and records the origin of each line."""

import math
import os
import re
import unicodedata
from collections import Counter

from dataspace_evaluator.core.diagnostics import SourceText, Span, printable
from dataspace_evaluator.language.eval.printing import show_scalar
from dataspace_evaluator.language.syntax.lexer import KEYWORDS, encode_text
from dataspace_evaluator.language.types.builtins import SIZES

from .model import Command, Parameter, Step, Workflow

_LINE_WIDTH = 100
_ESCAPES = {'"': "quote", "{": "brace", "\r": "carriageReturn"}
_UNWRITABLE = re.compile(r'"(?=\})|\{(?=[{\0\r]|"\})|\r')
"""In a script, these would end it, open an expression or be dropped. A NUL marks a parameter."""


def write_module(workflow: Workflow, path: str) -> SourceText:
    """Return the module for the workflow at `path`, with paths from the working directory."""
    writer = _Writer(workflow, os.path.relpath(os.path.dirname(path) or "."))
    writer.write()
    return SourceText(os.path.splitext(path)[0] + ".rf", "\n".join(writer.lines), writer.origins)


def _string(text: str) -> str:
    return show_scalar(encode_text(text))


class _Writer:
    def __init__(self, workflow: Workflow, project: str) -> None:
        self.lines: list[str] = []
        self.origins: dict[int, Span] = {}
        self._workflow = workflow
        self._prefix = "" if project == "." else f"{project}/./"
        self._taken = {*KEYWORDS, *SIZES, "workspace", "Main", "Steps", "Workspace"}
        self._clashes = Counter[str]()
        self._interpolations: dict[str, str] = {}
        """The expression that stands in a script for each parameter, and each escaped character."""

    def write(self) -> None:
        workflow = self._workflow
        if workflow.doc:
            self._comment(workflow.doc)
            self._add("")
        names = {name: self._name(name) for name in workflow.parameters}
        self._serial = self._name("serial")
        self._dirs = self._name("dirs")
        for parameter in workflow.parameters.values():
            self._parameter(parameter, names[parameter.name])
        if names:
            self._add("")
        self._add(f'val {self._dirs} = make("$/dirs")')
        if self._needs_serial():
            self._add(f'val {self._serial} = make("$/serial")')
        self._escapes()
        self._add("")
        calls = [(f"Input({_string(self._prefix + p.text)})", p.span) for p in workflow.inputs]
        workspace = self._name("inputs")
        self._sum(workspace, calls)
        after: dict[str, str] = {}
        for number, step in enumerate(workflow.steps, 1):
            workspace = self._step(step, step.name or f"step{number}", workspace)
            if step.name:
                after.setdefault(step.name, workspace)
        self._exports(workspace, after)

    def _needs_serial(self) -> bool:
        """Tell whether the module calls anything in `$/serial`."""
        workflow = self._workflow
        parts = (part for command in workflow.commands() for part in command.parts)
        is_called = any(
            "(" in self._interpolations[f"${p.name}"] for p in parts if isinstance(p, Parameter)
        )
        return bool(workflow.inputs or workflow.outputs or workflow.is_legacy or is_called)

    def _parameter(self, parameter: Parameter, name: str) -> None:
        value = parameter.default
        interpolation = name
        if isinstance(value, bool):
            text = str(value).lower()
            interpolation = f"{self._serial}.Bool({name})"
        elif isinstance(value, int):
            text = str(value)
        elif isinstance(value, float) and math.isfinite(value) and (value or str(value) == "0.0"):
            text = repr(value)
            interpolation = f"{self._serial}.Float({name})"
        else:
            text = _string(str(value))
        self._interpolations[f"${parameter.name}"] = interpolation
        self._comment(parameter.doc)
        self._add(f"param {name} = {text}", parameter.span)

    def _escapes(self) -> None:
        """Declare a value for each character that a script cannot hold as it is."""
        commands = self._workflow.commands()
        needed = {
            found
            for command in commands
            for found in _UNWRITABLE.findall(_with_nul_markers(command))
        }
        for character in sorted(needed):
            self._interpolations[character] = self._name(_ESCAPES[character])
            self._add(f"val {self._interpolations[character]} = {_string(character)}")

    def _step(self, step: Step, title: str, workspace: str) -> str:
        """Write an exec for each command, and return the name of the workspace that they leave."""
        options = [f"{name} := {_amount(name, value)}" for name, value in step.limits.items()]
        if self._workflow.roots:
            options.append(f"roots := [{', '.join(map(_string, self._workflow.roots))}]")
        if self._workflow.is_legacy:
            options.append('workdir := "outputs"')
        for number, command in enumerate(step.commands, 1):
            name = self._name(
                f"{title}_{number}" if len(step.commands) > 1 else title, is_private=True
            )
            args = [
                f"image := {_string(step.image)}",
                f"workspace := {workspace}",
                "serial := true",
                *options,
            ]
            head = f'val {name} = exec({", ".join(args)}) (workspace dir) {{"'
            if len(head) > _LINE_WIDTH:
                head = f'val {name} = exec(\n\t{", ".join(args)},\n) (workspace dir) {{"'
            self._add("")
            self._add(f'{head}\n{self._script(command)}"}}', command.span)
            workspace = name
        return workspace

    def _script(self, command: Command) -> str:
        def interpolation(key: str) -> str:
            return f"{{{{{self._interpolations[key]}}}}}"

        used = (part for part in command.parts if isinstance(part, Parameter))
        text = _UNWRITABLE.sub(lambda found: interpolation(found[0]), _with_nul_markers(command))
        return (
            re.sub("\0", lambda _: interpolation(f"${next(used).name}"), text).removesuffix("\n")
            + "\n"
        )

    def _exports(self, last: str, after: dict[str, str]) -> None:
        workflow = self._workflow

        def exported(name: str) -> str:
            return f'{self._serial}.Inside({name}, "outputs")' if workflow.is_legacy else name

        self._add(f"\n// The workspace after the last command.\nval Workspace = {exported(last)}")
        entries = "".join(f"\n\t{_string(step)}: {exported(name)}," for step, name in after.items())
        self._add("\n// The workspace after each named step.")
        self._add(f"val Steps = [{entries}\n]" if after else "val Steps [string:dir] = [:]")
        if not workflow.outputs:
            self._add(
                "\n// The whole workspace, since no outputs are declared.\nval Main = Workspace\n"
            )
            return
        function = "Part" if workflow.is_truncated else "Output"
        calls = []
        for path in workflow.outputs:
            is_in_project = workflow.is_legacy and path.text.partition("/")[0] == "outputs"
            workspace = last if is_in_project else "Workspace"
            calls.append((f"{function}({workspace}, {_string(path.text)})", path.span))
        listed = ", ".join(f"`{path.text}`" for path in workflow.outputs[:20])
        if len(workflow.outputs) > 20:
            listed += ", ..."
        self._add("")
        self._comment(f"The declared outputs: {listed}.")
        self._sum("Main", calls)
        self._add("")

    def _sum(self, name: str, calls: list[tuple[str, Span]]) -> None:
        """Declare the union of the directories that these calls into `$/serial` return."""
        if not calls:
            self._add(f"val {name} = {self._dirs}.Sum([])")
            return
        self._add(f"val {name} = {self._dirs}.Sum([")
        for call, span in calls:
            self._add(f"\t{self._serial}.{call},", span)
        self._add("])")

    def _name(self, text: str, *, is_private: bool = False) -> str:
        """Return an identifier for the text that no other declaration has."""
        plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
        name = re.sub(r"\W+", "_", plain).lstrip("_")
        if not name[:1].isalpha():
            name = f"step{name}" if is_private else f"p{name}"
        if is_private:
            name = name[0].lower() + name[1:]
        base = name
        while name in self._taken:
            self._clashes[base] += 1
            name = f"{base}_{self._clashes[base] if self._clashes[base] > 1 else ''}"
        self._taken.add(name)
        return name

    def _comment(self, text: str) -> None:
        for line in printable(text).splitlines():
            self._add(f"// {line}".rstrip())

    def _add(self, text: str, origin: Span | None = None) -> None:
        for line in text.split("\n"):
            self.lines.append(line)
            if origin:
                self.origins[len(self.lines)] = origin


def _with_nul_markers(command: Command) -> str:
    return "".join(part if isinstance(part, str) else "\0" for part in command.parts)


def _amount(name: str, value: int | float) -> str:
    """Return a limit as an expression, with memory in the largest unit that divides it."""
    if name == "mem":
        for unit, size in reversed(SIZES.items()):
            if value % size == 0:
                return f"{value // size} * {unit}"
    return repr(value)

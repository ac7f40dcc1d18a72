"""From a `Workflow` to the text of a module, each line of which knows where it came from."""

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

_WIDTH = 100
_ESCAPES = {'"': "quote", "{": "brace", "\r": "carriageReturn"}
_UNWRITABLE = re.compile(r'"(?=\})|\{(?=[{\0\r]|"\})|\r')
"""In a script, these would end it, open an expression or be dropped. A NUL marks a parameter."""


def write_module(workflow: Workflow, path: str) -> SourceText:
    """`path` is the workflow's. The module's paths are relative to the working directory."""
    writer = _Writer(workflow, os.path.relpath(os.path.dirname(path) or "."))
    writer.write()
    return SourceText(os.path.splitext(path)[0] + ".rf", "\n".join(writer.lines), writer.origins)


def _string(text: str) -> str:
    return show_scalar(encode_text(text))


class _Writer:
    def __init__(self, workflow: Workflow, project: str) -> None:
        self.lines: list[str] = []
        self.origins: dict[int, Span] = {}
        self._workflow, self._prefix = workflow, "" if project == "." else f"{project}/./"
        self._taken = {*KEYWORDS, *SIZES, "workspace", "Main", "Steps", "Workspace"}
        self._clashes = Counter[str]()
        self._holes: dict[str, str] = {}
        """What stands in a script for each parameter, and each character that has to be escaped."""

    def write(self) -> None:
        workflow = self._workflow
        if workflow.doc:
            self._comment(workflow.doc)
            self._add("")
        names = {name: self._name(name) for name in workflow.parameters}
        self._serial, self._dirs = self._name("serial"), self._name("dirs")
        for parameter in workflow.parameters.values():
            self._parameter(parameter, names[parameter.name])
        self._add("\n" * bool(names) + f'val {self._dirs} = make("$/dirs")')
        if self._needs_serial():
            self._add(f'val {self._serial} = make("$/serial")')
        self._escapes()
        self._add("")
        calls = [(f"Input({_string(self._prefix + p.text)})", p.span) for p in workflow.inputs]
        self._sum(workspace := self._name("inputs"), calls)
        after: dict[str, str] = {}
        for number, step in enumerate(workflow.steps, 1):
            workspace = self._step(step, step.name or f"step{number}", workspace)
            after |= {step.name: workspace} if step.name and step.name not in after else {}
        self._exports(workspace, after)

    def _needs_serial(self) -> bool:
        workflow = self._workflow
        parts = (part for command in workflow.commands() for part in command.parts)
        is_called = any("(" in self._holes[f"${p.name}"] for p in parts if isinstance(p, Parameter))
        return bool(workflow.inputs or workflow.outputs or workflow.is_early or is_called)

    def _parameter(self, parameter: Parameter, name: str) -> None:
        value, hole = parameter.default, name
        if isinstance(value, bool):
            text, hole = str(value).lower(), f"{self._serial}.Bool({name})"
        elif isinstance(value, int):
            text = str(value)
        elif isinstance(value, float) and math.isfinite(value) and (value or str(value) == "0.0"):
            text, hole = repr(value), f"{self._serial}.Float({name})"
        else:
            text = _string(str(value))
        self._holes[f"${parameter.name}"] = hole
        self._comment(parameter.doc)
        self._add(f"param {name} = {text}", parameter.span)

    def _escapes(self) -> None:
        commands = self._workflow.commands()
        needed = {found for command in commands for found in _UNWRITABLE.findall(_marked(command))}
        for character in sorted(needed):
            self._holes[character] = self._name(_ESCAPES[character])
            self._add(f"val {self._holes[character]} = {_string(character)}")

    def _step(self, step: Step, title: str, workspace: str) -> str:
        """Returns the name of the workspace that it leaves."""
        options = [f"{name} := {_amount(name, value)}" for name, value in step.limits.items()]
        if self._workflow.roots:
            options.append(f"roots := [{', '.join(map(_string, self._workflow.roots))}]")
        options += ['workdir := "outputs"'] * self._workflow.is_early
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
            if len(head) > _WIDTH:
                head = f'val {name} = exec(\n\t{", ".join(args)},\n) (workspace dir) {{"'
            self._add("")
            self._add(f'{head}\n{self._script(command)}"}}', command.span)
            workspace = name
        return workspace

    def _script(self, command: Command) -> str:
        def hole(key: str) -> str:
            return f"{{{{{self._holes[key]}}}}}"

        used = (part for part in command.parts if isinstance(part, Parameter))
        text = _UNWRITABLE.sub(lambda found: hole(found[0]), _marked(command))
        return re.sub("\0", lambda _: hole(f"${next(used).name}"), text).removesuffix("\n") + "\n"

    def _exports(self, last: str, after: dict[str, str]) -> None:
        workflow = self._workflow

        def seen(name: str) -> str:
            return f'{self._serial}.Inside({name}, "outputs")' if workflow.is_early else name

        self._add(f"\n// The workspace after the last command.\nval Workspace = {seen(last)}")
        entries = "".join(f"\n\t{_string(step)}: {seen(name)}," for step, name in after.items())
        self._add("\n// The workspace after each named step.")
        self._add(f"val Steps = [{entries}\n]" if after else "val Steps [string:dir] = [:]")
        if not workflow.outputs:
            self._add(
                "\n// The whole workspace, since no outputs are declared.\nval Main = Workspace\n"
            )
            return
        function, calls = "Part" if workflow.is_cut_short else "Output", []
        for path in workflow.outputs:
            is_in_project = workflow.is_early and path.text.partition("/")[0] == "outputs"
            calls.append(
                (
                    f"{function}({last if is_in_project else 'Workspace'}, {_string(path.text)})",
                    path.span,
                )
            )
        listed = ", ".join(f"`{path.text}`" for path in workflow.outputs[:20])
        self._add("")
        self._comment(f"The declared outputs: {listed}{', ...' * (len(workflow.outputs) > 20)}.")
        self._sum("Main", calls)
        self._add("")

    def _sum(self, name: str, calls: list[tuple[str, Span]]) -> None:
        self._add(f"val {name} = {self._dirs}.Sum([" + "])" * (not calls))
        for call, span in calls:
            self._add(f"\t{self._serial}.{call},", span)
        if calls:
            self._add("])")

    def _name(self, text: str, *, is_private: bool = False) -> str:
        plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
        name = re.sub(r"\W+", "_", plain).lstrip("_")
        name = name if name[:1].isalpha() else f"step{name}" if is_private else f"p{name}"
        name = base = name[0].lower() + name[1:] if is_private else name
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
            self.origins |= {len(self.lines): origin} if origin else {}


def _marked(command: Command) -> str:
    return "".join(part if isinstance(part, str) else "\0" for part in command.parts)


def _amount(name: str, value: int | float) -> str:
    units = (unit for unit, size in reversed(SIZES.items()) if name == "mem" and value % size == 0)
    return next((f"{value // SIZES[unit]} * {unit}" for unit in units), repr(value))

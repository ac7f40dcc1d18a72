"""A serial workflow, whichever of its three forms it was written in."""

from msgspec import Struct

from dataspace_evaluator.core.diagnostics import Diagnostic, Span


class Path(Struct, frozen=True):
    """A path in the workspace, and where the workflow lists it."""

    text: str
    span: Span


class Parameter(Struct, frozen=True):
    """An entry of `inputs.parameters`."""

    name: str
    default: object
    doc: str
    span: Span


class Command(Struct, frozen=True):
    """A shell command, as text and the parameters that are substituted into it."""

    parts: list[str | Parameter]
    span: Span


class Step(Struct, frozen=True):
    """Commands that run in turn, in one image."""

    name: str | None
    image: str
    commands: list[Command]
    limits: dict[str, int | float]
    """The resource limits, by their names as options of an exec."""


class Workflow(Struct):
    """A parsed workflow, and the warnings about its file."""

    doc: str = ""
    parameters: dict[str, Parameter] = {}
    inputs: list[Path] = []
    steps: list[Step] = []
    outputs: list[Path] = []
    is_truncated: bool = False
    """Set if `TARGET` has left out steps, which may be those that make some of the outputs."""
    is_legacy: bool = False
    """Set for the forms of 2018, whose commands start in `/outputs`, and which export only that."""
    roots: list[str] = []
    """Those of `/code`, `/inputs` and `/outputs` that the commands can use."""
    warnings: list[Diagnostic] = []

    def commands(self) -> list[Command]:
        return [command for step in self.steps for command in step.commands]

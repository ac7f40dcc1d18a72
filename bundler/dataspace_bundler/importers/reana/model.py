"""A serial workflow, whichever of its three forms it was written in."""

from msgspec import Struct

from dataspace_evaluator.core.diagnostics import Diagnostic, Span


class Path(Struct, frozen=True):
    text: str
    span: Span


class Parameter(Struct, frozen=True):
    name: str
    default: object
    doc: str
    span: Span


class Command(Struct, frozen=True):
    parts: list[str | Parameter]
    span: Span


class Step(Struct, frozen=True):
    name: str | None
    image: str
    commands: list[Command]
    limits: dict[str, int | float]
    """By the exec's names for them."""


class Workflow(Struct):
    doc: str = ""
    parameters: dict[str, Parameter] = {}
    inputs: list[Path] = []
    steps: list[Step] = []
    outputs: list[Path] = []
    is_cut_short: bool = False
    """`TARGET` has left out steps, which may be those that make some of the outputs."""
    is_early: bool = False
    """If so, commands start in `/outputs`, and that is all that its users see of the workspace."""
    roots: list[str] = []
    """Which of `/code`, `/inputs` and `/outputs` its commands find."""
    warnings: list[Diagnostic] = []

    def commands(self) -> list[Command]:
        return [command for step in self.steps for command in step.commands]

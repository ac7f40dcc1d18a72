"""The `convert` command."""

import click

from dataspace_bundler.modules.registry import WORKFLOW_SUFFIXES, module_suffix
from dataspace_evaluator.core.errors import UsageError
from dataspace_evaluator.language.types.modules import Module

from ..backends.protocol import Backend
from ..evaluation.targets import Target, load_program
from . import options
from .output import emit, notify


@click.command(short_help="Print a reana.yaml as a module.")
@options.argument("file", "paths", default="reana.yaml")
@click.pass_obj
def convert(backend: Backend, file: str) -> None:
    """Print a serial REANA workflow as a module.

    The module gives the same result as the workflow, and shares its cached execs. FILE defaults to
    reana.yaml.

    \b
    dataspace convert reana.yaml > workflow.rf
    """
    if module_suffix(file) not in WORKFLOW_SUFFIXES:
        raise UsageError(f"{file} is not a workflow", "its name ends in `.yaml` or `.yml`")
    module = load_program(backend.stores, Target(file)).loaded.module
    assert isinstance(module, Module)
    for warning in module.warnings:
        notify(str(warning))
    emit(module.syntax.source.text.removesuffix("\n"))

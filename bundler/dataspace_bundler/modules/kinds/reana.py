"""REANA's workflow files, each of which is translated to `.rf`, and frozen as that translation."""

import os
import re

from msgspec.structs import replace

from dataspace_evaluator.language.stdlib.registry import load_system_module
from dataspace_evaluator.language.syntax.lexer import decode_source
from dataspace_evaluator.language.types.checker import check
from dataspace_evaluator.language.types.modules import Loaded

from ..protocol import LoadContext, ModuleKind, read_source

_WORKFLOW_PATTERNS = rb"\bworkflow\W? ?:", rb"\btype\W? ?: *\W?(?:serial|cwl|yadage|snakemake)\b"


class _Reana(ModuleKind):
    def is_module(self, path: str) -> bool:
        """Tell a workflow by its name or its keys, since most YAML files are data."""
        if "reana" in os.path.basename(path).lower():
            return True
        if not os.path.isfile(path):
            return False
        text = read_source(path)
        return all(re.search(pattern, text) for pattern in _WORKFLOW_PATTERNS)

    def load(self, path: str, context: LoadContext) -> Loaded:
        # A YAML file that is published as data needs no parser.
        from ...importers.reana.parse import read_workflow
        from ...importers.reana.translate import write_module

        workflow = read_workflow(decode_source(path, read_source(path)))
        module = check(write_module(workflow, path), load_system_module)
        return Loaded(replace(module, warnings=tuple(workflow.warnings)), module.interface)


REANA = _Reana()

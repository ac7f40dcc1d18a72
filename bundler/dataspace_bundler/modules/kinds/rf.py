"""`.rf` files, which are written in Dataspace's own language."""

from dataspace_evaluator.core.diagnostics import SourceText
from dataspace_evaluator.language.types.checker import check
from dataspace_evaluator.language.types.modules import FrozenInputs, Importer, Module

from ..protocol import Language


class _Rf(Language):
    def compile(
        self, source: SourceText, importer: Importer, frozen: FrozenInputs | None
    ) -> Module:
        return check(source, importer, frozen)


RF = _Rf()

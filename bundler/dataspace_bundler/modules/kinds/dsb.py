"""`.dsb` files, each of which is unpacked into the store and loaded as the bundle that it holds."""

from dataspace_evaluator.language.types.modules import Loaded

from ...bundle.archive import read_archive
from ..protocol import LoadContext, ModuleKind


class _Dsb(ModuleKind):
    def load(self, path: str, context: LoadContext) -> Loaded:
        return context.load_bundle(read_archive(context.store, path), path)


DSB = _Dsb()

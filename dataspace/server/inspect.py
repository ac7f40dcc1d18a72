"""Reads the sources of versions, and compares versions."""

from dataspace_evaluator.language.syntax.lexer import decode_text
from dataspace_evaluator.storage.blobs import transfer

from ..catalog.refs import parse_ref
from ..publishing.diff import Side, compare
from .context import RequestContext


def sources(context: RequestContext, ref: str) -> dict[str, str]:
    """Return the text of a version's modules by path, with the entry point first."""
    stores, version = context.stores, context.catalog.resolve(parse_ref(ref)).available()
    modules = reversed(stores.manifest(version.bundle).modules)
    return {m.path: decode_text(transfer.read_blob(stores.blobs, m.source.digest)) for m in modules}


def difference(context: RequestContext, old: str, new: str) -> dict[str, list[str]]:
    def side(ref: str) -> Side:
        version = context.catalog.resolve(parse_ref(ref)).available()
        return Side(str(version), version.bundle, context.catalog.interface(version.ref))

    return compare(context.stores, side(old), side(new))

"""Publishes a caller's upload. The server derives all that it can, and trusts little."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from dataspace_bundler.bundle.manifest import Manifest
from dataspace_evaluator.core.digests import DIGEST_PATTERN, Digest
from dataspace_evaluator.core.errors import RefusedError, UsageError

from ..catalog.protocol import Publication, Result, Submission
from ..catalog.refs import parse_ref
from ..publishing.data import checked_content
from ..publishing.publish import catalog_imports
from . import candidates
from .blobs import require_accessible, require_artifacts
from .context import RequestContext
from .typecheck_process import interface_within_limits

MAX_MANIFEST_BYTES = 16 << 20
MAX_NESTED_BUNDLES = 100


def publish_upload(
    context: RequestContext, claimed: Submission, through: Sequence[str]
) -> Publication:
    submission = candidates.with_verified_results(
        context, checked_submission(context, claimed, through)
    )
    return context.backend.commit(submission)


def checked_submission(
    context: RequestContext, claimed: Submission, through: Sequence[str]
) -> Submission:
    """Return the submission with the interface, imports and content that its bundle has."""
    name, stores = claimed.ref.name, context.stores
    context.principal.require("publish", name)
    if not all(map(_is_well_formed, claimed.results)):
        raise UsageError("a result's `params` and `part` must be digests, and its `member` a name")
    manifests = _own_manifests(context, claimed.bundle, through)
    artifacts = [
        artifact
        for m in manifests
        for artifact in (*m.inputs(), *(module.source for module in m.modules))
    ]
    require_artifacts(
        context,
        artifacts + [artifact for result in claimed.results for artifact in result.artifacts],
        through,
    )
    content = checked_content(stores, manifests[0])
    if content and not any(manifests[0].bundle_imports()):
        interface = stores.loader().load_bundle(claimed.bundle, name).interface
    else:
        interface = interface_within_limits(stores.settings, claimed.bundle, name)
    imports = catalog_imports(stores, claimed.bundle)
    results = tuple(
        replace(result, bundle=claimed.bundle, inputs=(), text_sources=None)
        for result in claimed.results
    )
    results = claimed_executions(results)
    return replace(claimed, interface=interface, imports=imports, content=content, results=results)


def claimed_executions(results: tuple[Result, ...]) -> tuple[Result, ...]:
    """Limit a publisher's executions to its own version, and trust only outputs that it sent."""
    sent = {stored.digest for result in results for stored in result.artifacts}

    def limited(result: Result) -> Result:
        executions = result.executions and tuple(
            replace(
                each,
                bundle=result.bundle,
                params=result.params,
                is_kept=False,
                is_trusted=all(stored.digest in sent for stored in each.outputs),
            )
            for each in result.executions
            if each.version == result.version
        )
        return replace(result, executions=executions)

    return tuple(map(limited, results))


def _is_well_formed(result: Result) -> bool:
    are_digests = all(re.match(DIGEST_PATTERN, text) for text in (result.params, result.part))
    return are_digests and (result.member + result.maker).isprintable()


def _own_manifests(
    context: RequestContext, bundle: Digest, through: Sequence[str]
) -> list[Manifest]:
    """Return the bundle's manifest, and then the manifests of the `.dsb` files that it imports.

    A manifest is read only if the caller may use it.
    """
    found: list[Manifest] = []
    waiting = [bundle]
    for digest in waiting:  # The list grows as the loop finds nested bundles.
        require_accessible(context, [digest], through)
        if (
            context.stores.blobs.sizes([digest])[digest] > MAX_MANIFEST_BYTES
            or len(waiting) > MAX_NESTED_BUNDLES
        ):
            limits = f"{MAX_MANIFEST_BYTES >> 20} MiB, and nest {MAX_NESTED_BUNDLES} others"
            raise RefusedError(f"a bundle's manifest may be {limits}, at most")
        found.append(context.stores.manifest(digest))
        for _, entry in found[-1].bundle_imports():
            if not entry.version:
                if entry.bundle not in waiting:
                    waiting.append(entry.bundle)
                continue
            version = context.catalog.resolve(parse_ref(entry.version)).available()
            if (str(version), version.bundle) != (entry.version, entry.bundle):
                cause = f"the bundle imports a {entry.version} that is not this catalog's"
                raise RefusedError(cause, "publish it from its sources")
    return found

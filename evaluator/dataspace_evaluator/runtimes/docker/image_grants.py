"""Restricting a published name to public images, and to those that its `image:` grants cover.

A bundle can claim anything about an image, and an engine can hold one under any name. So what
counts is where the image with that exact id came from.
"""

import logging
from collections.abc import Iterable
from contextlib import suppress

from ...core.errors import DataspaceError, DeniedError, NotFoundError, UnavailableError
from ...model.execs import Image
from ...model.grants import DOCKER_HUB, Grantee
from ..oci.references import Reference
from ..oci.registry_client import NotPublicError
from ..oci.registry_logins import is_private_host
from .images import Images, NoEngineError, is_pinned, references

log = logging.getLogger(__name__)


def resolve_for(
    images: Images, name: str, frozen: Image | None, grantees: Iterable[Grantee]
) -> Image:
    """Return the frozen image, or else what the name means now, if all the grantees may use it."""
    reference, image = Reference.parse(name), frozen
    claimed = [reference]
    if frozen and frozen.locator:
        claimed.append(Reference.parse(frozen.locator))
    for grantee in grantees:
        for each in claimed:
            if not grantee.covers_image(each.repository) and _is_private(each):
                raise grantee.lacks_image(each.repository, "its registry has a private address")
    if not image:
        lacking = [each for each in grantees if not each.covers_image(reference.repository)]
        try:
            image = images.resolve(name, is_public=bool(lacking))
        except NotPublicError as error:
            raise lacking[0].lacks_image(reference.repository, error.diagnostics[0].cause) from None
    for grantee in grantees:
        _require_allowed(images, image, grantee)
    return image


def _require_allowed(images: Images, image: Image, grantee: Grantee) -> None:
    """Raise `DeniedError` unless the image is public, built here, or covered by a grant."""
    named, found = Reference.parse(image.name), None
    with suppress(NoEngineError):
        found = images.find(image)
    pulled = list(references(found.get("RepoDigests") or ())) if found else []
    tags = list(references(found.get("RepoTags") or ())) if found else []
    if any(grantee.covers_image(each.repository) for each in (*pulled, *tags)):
        return
    if found and not pulled and (not tags or any(_may_be_built_here(images, t) for t in tags)):
        return
    if not (found or image.locator) and grantee.covers_image(named.repository):
        return
    why = "nothing shows that it is public"
    for source in dict.fromkeys((*references([image.locator]), *(pulled or tags))):
        is_public = not grantee.covers_image(source.repository)
        try:
            summary = images.look_up(source, image.platform, is_public=is_public)
        except DataspaceError as error:
            if not is_public:
                raise
            log.debug("cannot look up %s without a login: %s", source.repository, error)
            if isinstance(error, DeniedError | NotFoundError | UnavailableError):
                why = error.diagnostics[0].cause
            continue
        if summary.id == image.id or (is_pinned(image) and image.locator.endswith(summary.digest)):
            return
    if grantee.covers_image(named.repository):
        cause = f"the image that `{image.name}` stands for here is not from {named.repository}"
        raise DeniedError(cause, "freeze the bundle again")
    raise grantee.lacks_image(named.repository, why)


def _is_private(reference: Reference) -> bool:
    return reference.registry != DOCKER_HUB and is_private_host(f"//{reference.registry}")


def _may_be_built_here(images: Images, tag: Reference) -> bool:
    """Return whether an image that was never pulled has a name that no private image could have."""
    if tag.repository.startswith(f"{DOCKER_HUB}/library/"):
        return True
    return not (_is_private(tag) or images.logins(tag.registry))

"""Connecting to the Docker engine, and resolving image names with it or with their registries."""

import logging
import socket
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import docker
import docker.errors
import requests
import urllib3
from msgspec import Struct
from msgspec.structs import replace

from ...core.activity import advance, current_activity
from ...core.errors import (
    DataspaceError,
    NotFoundError,
    RefusedError,
    UnavailableError,
    in_words,
    root_cause,
)
from ...model.execs import Image
from ..oci.manifest_cache import ManifestCache, ManifestSummary
from ..oci.references import Reference, content_id, platform_name, platforms_for, this_platform
from ..oci.registry_client import NotPublicError, UnreachableRegistryError, look_up
from ..oci.registry_logins import Logins, config_path, login_for
from .engine_traits import EngineTraits

log = logging.getLogger(__name__)

# The client lets urllib3's errors through while it streams a pull.
_UNREACHABLE = (
    docker.errors.DockerException,
    requests.RequestException,
    urllib3.exceptions.HTTPError,
)
_NO_ENGINE = (FileNotFoundError, ConnectionRefusedError, PermissionError, socket.gaierror)

_Inspection = dict[str, Any]
_LookUp = Callable[[Reference, str], ManifestSummary]


class NoEngineError(UnavailableError):
    """There is no engine that this user can connect to, as opposed to one in trouble."""


class LocalImage(Struct, frozen=True):
    """An image that the engine has, with what is needed to start a container from it."""

    id: str
    foreign_platform: str | None
    """The image's platform, if this machine has to emulate it."""
    entrypoint: tuple[str, ...]


class Images:
    """Resolves and pulls the images of one run. Any thread may use it."""

    def __init__(
        self,
        notify: Callable[[str], None],
        *,
        always_pull: bool = False,
        logins: Logins = login_for,
        cache_directory: str = "",
    ) -> None:
        self._manifest_cache = ManifestCache(cache_directory)
        self.logins = logins
        self._notify = notify
        self._always_pull = always_pull
        self._client: docker.DockerClient | None = None
        self._connecting = threading.Lock()
        self._traits: EngineTraits | None = None
        self._resolved: dict[tuple[str, bool], Image] = {}
        self._local_images: dict[str, LocalImage] = {}
        self._locks: dict[str, threading.Lock] = {}

    @contextmanager
    def engine(self) -> Iterator[docker.APIClient]:
        """Yield a client of the engine, and turn its exceptions into `UnavailableError`."""
        try:
            yield self._connect().api
        except docker.errors.APIError as error:
            raise UnavailableError(f"Docker says: {error.explanation}") from None
        except _UNREACHABLE as error:
            absent = isinstance(root_cause(error), _NO_ENGINE)
            raise (NoEngineError if absent else UnavailableError)(
                f"cannot reach the Docker engine: {in_words(error)}",
                "start Docker, check DOCKER_HOST, or use the host's tools with `--runtime host`",
            ) from None

    def traits(self) -> EngineTraits:
        with self._locks.setdefault("/info", threading.Lock()):
            if not self._traits:
                with self.engine() as engine:
                    self._traits = EngineTraits.of(engine.info())
            return self._traits

    def resolve(self, name: str, *, is_public: bool = False) -> Image:
        """Return the engine's image of that name, as `docker run` does, or else the registry's."""
        with self._locks.setdefault(name, threading.Lock()):
            if (key := (name, is_public)) not in self._resolved:
                query = partial(self.look_up, is_public=is_public)
                self._resolved[key] = self._resolve(name, Reference.parse(name), query)
            return self._resolved[key]

    def look_up(
        self, reference: Reference, platform: str, *, is_public: bool = False
    ) -> ManifestSummary:
        return look_up(reference, platform, self.logins, self._manifest_cache, is_public=is_public)

    def require(self, image: Image) -> LocalImage:
        """Return the engine's copy of this exact image. Execs that share it pull it once."""
        with self._locks.setdefault(image.id, threading.Lock()):
            if image.id not in self._local_images:
                found = self.find(image) or self._pull_exact(image)
                platform, here = _platform_of(found), this_platform()
                foreign = None if platform in platforms_for(here) else platform
                if foreign:
                    self._notify(
                        f"the image `{image.name}` is for {foreign} and this machine is {here}, "
                        "so it runs only if Docker can emulate that"
                    )
                entrypoint = (found.get("Config") or {}).get("Entrypoint") or ()
                self._local_images[image.id] = LocalImage(found["Id"], foreign, tuple(entrypoint))
            return self._local_images[image.id]

    def close(self) -> None:
        if self._client:
            self._client.close()

    def _connect(self) -> docker.DockerClient:
        with self._connecting:
            try:
                self._client = self._client or docker.from_env(max_pool_size=256)
            except (ValueError, TypeError, AttributeError, docker.errors.InvalidConfigFile):
                remedy = f"check DOCKER_HOST and {config_path()}"
                raise RefusedError("cannot read Docker's settings", remedy) from None
            return self._client

    def _resolve(self, name: str, reference: Reference, query: _LookUp) -> Image:
        if reference.digest:
            return _pinned_image(name, reference, this_platform())
        if self._always_pull:
            return _from_registry(query, name, reference, "", "if you built it, leave out `--pull`")
        try:
            found = self._inspect(name)
        except NoEngineError as error:
            hint = "if you built it, start Docker or check DOCKER_HOST"
            image = _from_registry(query, name, reference, error.diagnostics[0].cause, hint)
            # A stopped engine may hold another image under this tag.
            self._notify(f"no Docker engine answers, so `{name}` is the registry's image")
            return image
        if not found:
            hint = f"if it is your own, run `docker build -t {name} .` first"
            return _from_registry(query, name, reference, "Docker lacks it", hint)
        locator = _locator_of(query, reference, found)
        return Image(
            name,
            _content_id_of(found),
            locator,
            _platform_of(found),
            "" if locator else found["Id"],
        )

    def find(self, image: Image) -> _Inspection | None:
        """Return the engine's description of this exact image, if it has the image."""
        # `docker load` brings an image's tag, but no locator, and its id may change.
        others = () if is_pinned(image) else (image.engine_id, image.name)
        for handle in filter(None, (image.locator, *others)):
            Reference.parse(handle)  # A bundle may hold any text, and this goes into a URL.
            if (found := self._inspect(handle)) and _matches(image, found):
                return found
        return None

    def _pull_exact(self, image: Image) -> _Inspection:
        """Pull a frozen image by its digest, or raise `NotFoundError` if that gives another."""
        lacking = f"this Docker engine lacks the image that `{image.name}` was frozen as"
        if not image.locator:
            remedy = f"bring {image.engine_id} with `docker save` and `docker load`"
            raise NotFoundError(lacking, f"{remedy}, or push it and freeze the bundle again")
        # An engine keeps one image under an index's digest, and it may be another platform's.
        if not self._inspect(image.locator):
            found = self._pull(image, image.locator, image.platform)
            if _matches(image, found):
                return found
        reference = Reference.parse(image.locator)
        summary = self.look_up(reference, image.platform)
        if not is_pinned(image) and summary.id != image.id:
            cause = f"{lacking}, and {image.locator} is another"
            raise NotFoundError(cause, "freeze the bundle again")
        exact = reference.at(summary.platform_digest)
        return self._inspect(exact) or self._pull(image, exact, summary.platform)

    def _inspect(self, name: str) -> _Inspection | None:
        with self.engine() as engine:
            try:
                return dict(engine.inspect_image(name))  # type: ignore[no-untyped-call]
            except docker.errors.NotFound:
                return None

    def _pull(self, image: Image, locator: str, platform: str) -> _Inspection:
        self._notify(f"pulling {locator}")
        login = self.logins(Reference.parse(locator).registry)
        with self.engine() as engine:
            try:
                problem = _report_pull(
                    engine.pull(
                        locator, platform=platform, auth_config=login, stream=True, decode=True
                    )
                )
            except docker.errors.APIError as error:
                problem = error.explanation
        # An engine may pull an image and still object that it is for another platform.
        if not (found := self._inspect(locator)):
            raise NotFoundError(
                f"cannot pull the image `{image.name}` for {platform}",
                f"check that its registry still has {locator}, and your `docker login`",
                detail=problem or "",
            )
        return found


def _pinned_image(name: str, reference: Reference, platform: str) -> Image:
    """Return the image for a name that has a digest.

    Only a look-up could tell whether the digest is an index's, so the platform is part of the id.
    """
    return Image(name, f"{reference.digest} {platform}", reference.at(reference.digest), platform)


def is_pinned(image: Image) -> bool:
    """Return whether an image's id came from a digest in its name, and not from its content."""
    return image.id == f"{image.locator.partition('@')[2]} {image.platform}"


def _matches(image: Image, found: _Inspection) -> bool:
    if is_pinned(image):
        return _platform_of(found) == image.platform
    return _content_id_of(found) == image.id


def _from_registry(
    query: _LookUp, name: str, reference: Reference, why_asked: str, hint: str
) -> Image:
    """Resolve a name at its registry. `why_asked` and `hint` are added to any error."""
    try:
        summary = query(reference, this_platform())
    except NotPublicError:
        raise
    except DataspaceError as error:
        [diagnostic] = error.diagnostics
        remedy = "; ".join(filter(None, (diagnostic.remedy, hint)))
        cause = ", and ".join(filter(None, (why_asked, diagnostic.cause)))
        raise type(error)(f"cannot find the image `{name}`: {cause}", remedy) from None
    return Image(name, summary.id, reference.at(summary.digest), summary.platform)


def _locator_of(query: _LookUp, reference: Reference, found: _Inspection) -> str:
    """Return the name by which a local image can be pulled, or "" if there is none.

    The name is always in the repository that the module names, whatever other tags the image has.
    """
    digests = sorted(
        {
            known.digest
            for known in references(found.get("RepoDigests") or [])
            if known.repository == reference.repository
        }
    )
    if found["Id"] in digests:
        # This is containerd's store, which lists a digest for every tag, pushed or not.
        sources = (found.get("Identity") or {}).get("Pull") or []
        pulled = references(source.get("Repository", "") for source in sources)
        if not any(source.repository == reference.repository for source in pulled):
            try:
                query(replace(reference, digest=found["Id"]), _platform_of(found))
            # Other errors are raised, since a busy or failing registry may well have the image.
            except (NotFoundError, NotPublicError, UnreachableRegistryError) as error:
                log.debug("the image %s counts as never pushed: %s", found["Id"], error)
                return ""
        return reference.at(found["Id"])
    if len(digests) > 1:
        # The image is in several indexes, and a registry may drop those that have lost their tag.
        try:
            current = query(reference, _platform_of(found))
        except DataspaceError as error:
            log.debug("cannot tell which index of %s is current: %s", reference.repository, error)
        else:
            if current.id == _content_id_of(found):
                return reference.at(current.digest)
    return reference.at(digests[0]) if digests else ""


def references(names: Iterable[str]) -> Iterator[Reference]:
    """Parse image names, and skip those that are malformed."""
    for name in names:
        with suppress(NotFoundError):
            yield Reference.parse(name)


def _platform_of(found: _Inspection) -> str:
    return platform_name(found.get("Os", ""), found.get("Architecture", ""), found.get("Variant"))


def _content_id_of(found: _Inspection) -> str:
    if not found["RootFS"].get("Layers"):
        # With no layers to go by, different images must still not share a key.
        return str(found["Id"])
    return content_id(_platform_of(found), found["RootFS"]["Layers"], found.get("Config"))


def _report_pull(events: Iterable[dict[str, Any]]) -> str | None:
    """Report a pull's progress, and return its error message if it fails."""
    activity, layers = current_activity(), {}
    for event in events:
        # Engines are dropping `error` in favor of `errorDetail`.
        if problem := (event.get("errorDetail") or {}).get("message") or event.get("error"):
            return str(problem)
        if event.get("status") == "Downloading":
            layers[event["id"]] = event["progressDetail"]
        activity.begin("pulling", sum(layer.get("total", 0) for layer in layers.values()))
        advance(sum(layer.get("current", 0) for layer in layers.values()))
    return None

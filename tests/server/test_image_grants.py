"""A private image, or a registry at a private address, needs the grant `image:`."""

import json
import socket
from contextlib import closing

import pytest
from msgspec.structs import replace

from dataspace.auth.model import parse_grant
from dataspace_evaluator.core.errors import DeniedError, UsageError
from dataspace_evaluator.model.grants import Grantee
from dataspace_evaluator.runtimes.docker import image_grants
from dataspace_evaluator.runtimes.docker.images import Images
from dataspace_evaluator.runtimes.oci import registry_client
from dataspace_evaluator.runtimes.oci.registry_logins import is_private_host
from support import write
from support.engine import docker, imported_image, one_exec
from support.registry import (  # noqa: F401
    BASIC,
    Repository,
    registry,
    registry_files,
    serve_http,
    serve_with_tokens,
)


@pytest.mark.parametrize(
    ("prefix", "repository", "is_covered"),
    [
        ("127.0.0.1:1", "127.0.0.1:1/fault", True),
        ("127.0.0.1:1", "127.0.0.1:10/fault", False),
        ("127.0.0.1", "127.0.0.1:1/fault", False),
        ("r.org/team/", "R.org/team/tool", True),
        ("r.org/team", "r.org/team-b/tool", False),
        ("r.org", "docker.io/r.org/tool", False),
        ("lab", "docker.io/lab/tool", True),
        ("tool", "docker.io/library/tool", True),
    ],
)
def test_a_grant_covers_whole_segments(prefix, repository, is_covered):
    assert parse_grant(f"image:{prefix}")
    assert Grantee("a", (prefix,), "").covers_image(repository) is is_covered


@pytest.mark.parametrize("prefix", ["", "/", "r.org/tool:1", "https://r.org", "r.org/*"])
def test_what_is_no_prefix(prefix):
    with pytest.raises(UsageError):
        parse_grant(f"image:{prefix}")


@pytest.mark.parametrize(
    ("address", "is_private"),
    [(a, True) for a in "127.0.0.9 10.0.0.1 100.64.0.1 0.0.0.0 fd00::1 ::ffff:10.0.0.1".split()]
    + [("1.2.3.4", False)],
)
def test_a_name_is_judged_by_its_addresses(monkeypatch, address, is_private):
    found = [(0, 0, 0, "", (each, 0)) for each in ("1.2.3.5", address)]
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: found)
    assert is_private_host("//registry.test:5000") is is_private


def test_a_server_asks_no_private_address_and_no_cache_without_the_grant(
    cli, server, docker_engine
):
    asked = []
    with (
        serve_http(lambda request: asked.append(request.path) or (404, {}, b"")) as host,
        imported_image(name=f"{host}/team/tool:1") as image,
    ):
        source = one_exec("echo ran > {{out}}", before="param image string")
        write({"open.rf": source.replace('"host"', "image")})
        write({"frozen.rf": one_exec("echo ran > {{out}}", image=image)})
        for team in "ab":
            cli.ok("publish", f"{team}/open", "open.rf")
            cli.ok("publish", f"{team}/frozen", "frozen.rf", "--no-materialize")
        cli.ok("grant", "a", f"image:{host}/team")
        assert cli.ok("get", "a/frozen", "-o", "-") == "ran"
        assert cli.ok("get", "a/open", "-image", image, "-o", "-") == "ran"
        assert "lacks a grant such as `image:" in cli.fails("get", "b/frozen")
        for name in (image, f"{host}/other", f"{host}/team/tool@sha256:{'a' * 64}"):
            assert "lacks a grant such as `image:" in cli.fails("get", "b/open", "-image", name)
    assert asked == []


@pytest.fixture
def private(monkeypatch):
    """The hosts that count as private. All others on loopback stand for the internet."""
    hosts = set()
    for module in (image_grants, registry_client):
        monkeypatch.setattr(module, "is_private_host", lambda url: url.split("/")[2] in hosts)
    return hosts


def resolve(name, frozen=None, *prefixes):
    with closing(Images(print)) as images:
        return image_grants.resolve_for(images, name, frozen, [Grantee("lab", prefixes, "")])


def test_only_an_image_that_needs_a_login_needs_the_grant(
    registry,  # noqa: F811
    registry_files,  # noqa: F811
    private,
    docker_engine,
    project,
    monkeypatch,
):
    monkeypatch.setenv("DOCKER_CONFIG", str(project))
    public, secret = Repository(registry, "public"), Repository(registry)
    for repository in (public, secret):
        repository.index(repository.image(repository.path))
    with serve_with_tokens(registry_files) as host:
        write({"config.json": json.dumps({"auths": {host: {"auth": BASIC}}})})
        shown, name = resolve(f"{host}/{public.path}"), f"{host}/{secret.path}"
        hidden = resolve(name, None, host)
        assert resolve(shown.name, shown) == shown
        disguised = replace(shown, id=hidden.id)
        attempts = [(name, None), (name, hidden), (hidden.locator, None), (shown.name, disguised)]

        def refuse_all():
            for attempt in attempts:
                with pytest.raises(DeniedError):
                    resolve(*attempt)

        refuse_all()
        docker("pull", name)
        try:
            docker("tag", name, alias := f"{host}/public/alias")
            by_id = docker("inspect", "--format", "{{.Id}}", name)
            attempts += [(alias, None), (shown.name, replace(disguised, engine_id=by_id))]
            refuse_all()
            assert resolve(name, hidden, name) == hidden
        finally:
            docker("rmi", name, alias)


def test_an_image_that_was_built_here_needs_no_grant(private, image):
    assert resolve(image).engine_id


@pytest.mark.parametrize("how", ["redirect", "realm"])
def test_a_public_registry_cannot_lead_to_a_private_address(private, docker_engine, how):
    asked = []
    with serve_http(lambda request: asked.append(request.path) or (404, {}, b"")) as inner:
        private.add(inner)
        answers = {
            "redirect": (307, {"Location": f"http://{inner}/x"}, b""),
            "realm": (401, {"WWW-Authenticate": f'Bearer realm="http://{inner}/x"'}, b""),
        }
        with (
            serve_http(lambda _: answers[how]) as host,
            pytest.raises(DeniedError, match="private"),
        ):
            resolve(f"{host}/tool")
    assert asked == []

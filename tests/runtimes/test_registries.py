"""Asking registries, with no engine. Names of outside registries are only ever parsed."""

import json
import shutil
import socket
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dataspace_evaluator.core.errors import DataspaceError, NotFoundError
from dataspace_evaluator.runtimes.oci import registry_client
from dataspace_evaluator.runtimes.oci.manifest_cache import ManifestCache
from dataspace_evaluator.runtimes.oci.references import Reference, this_platform
from support import write
from support.registry import (  # noqa: F401
    BASIC,
    IDENTITY_TOKEN,
    PASSWORD,
    USER,
    Repository,
    digest_of,
    registry,
    registry_files,
    serve_http,
    serve_registry,
    serve_with_tokens,
)

DIGEST = "sha256:" + "a" * 64


def look_up(name, platform=None):
    return registry_client.look_up(Reference.parse(name), platform or this_platform())


def refusal(name, platform=None):
    with pytest.raises(DataspaceError) as caught:
        look_up(name, platform)
    return str(caught.value)


@pytest.fixture(autouse=True)
def own_docker_config(project, monkeypatch):
    monkeypatch.setenv("DOCKER_CONFIG", str(project))


@pytest.fixture
def repository(registry):  # noqa: F811
    return Repository(registry)


@pytest.fixture(scope="module", params=["basic", "bearer"])
def guarded(request, registry_files):  # noqa: F811
    basic = {"htpasswd": {"realm": "test", "path": registry_files / "htpasswd"}}
    is_basic = request.param == "basic"
    with (
        serve_registry(registry_files, basic)
        if is_basic
        else serve_with_tokens(registry_files) as address
    ):
        yield address


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("debian", ("docker.io", "library/debian", "latest", "")),
        ("debian:12", ("docker.io", "library/debian", "12", "")),
        ("index.docker.io/debian", ("docker.io", "library/debian", "latest", "")),
        ("lab/bwa_mem:0.7--h5_1", ("docker.io", "lab/bwa_mem", "0.7--h5_1", "")),
        ("localhost/a", ("localhost", "a", "latest", "")),
        ("localhost:5000", ("docker.io", "library/localhost", "5000", "")),
        (f"[::1]:5000/a/b:c@{DIGEST}", ("[::1]:5000", "a/b", "c", DIGEST)),
        (f"images.test/a@{DIGEST}", ("images.test", "a", "latest", DIGEST)),
    ],
)
def test_names_expand_as_dockers_do(name, parts):
    assert Reference.parse(name) == Reference(*parts)


@pytest.mark.parametrize(
    "name",
    [
        "",
        "Debian",
        "a:",
        "a@sha256:12",
        "a/../b",
        "a?b",
        "u:p@h/a",
        "a\n",
        "a" * 999,
        "a" * 400 + "!",
    ],
)
def test_what_is_no_name(name):
    with pytest.raises(NotFoundError, match="is not the name of an image"):
        Reference.parse(name)


@given(st.text("aA1./:-_[]", max_size=12))
def test_a_name_is_refused_or_its_locator_names_the_same_repository(name):
    try:
        reference = Reference.parse(name)
    except NotFoundError:
        return
    assert Reference.parse(reference.at(DIGEST)).repository == reference.repository


@pytest.mark.parametrize(
    ("url", "host", "allowed"),
    [
        ("https://tokens.test/", "images.test", True),
        ("http://images.test/", "images.test", False),
        ("http://127.0.0.1.test/", "127.0.0.1.test", False),
        ("http://127.0.0.1:2/", "images.test", False),
        ("http://tokens.test/", "localhost:1", False),
        ("http://[::1]:2/", "localhost:1", True),
    ],
)
def test_plain_http_stays_on_loopback(url, host, allowed):
    assert registry_client.is_secure_enough(url, host) is allowed


def test_an_index_gives_each_platform_its_own_image(repository):
    listed = "unknown/unknown linux/amd64/v3 linux/amd64 linux/arm/v5 linux/arm/v6 linux/arm64/v8"
    entries = {platform: repository.image("1", platform) for platform in listed.split()}
    index = repository.index(*entries.values())
    for asked, chosen in {
        "linux/amd64": "linux/amd64",
        "linux/arm64": "linux/arm64/v8",
        "linux/arm": "linux/arm/v6",
        "linux/arm/v5": "linux/arm/v5",
    }.items():
        found = look_up(repository.name, asked)
        assert (found.digest, found.platform_digest) == (index["digest"], entries[chosen]["digest"])
    message = refusal(repository.name, "linux/s390x")
    assert "not built for linux/s390x, only for linux/amd64, " in message
    assert "unknown" not in message


def test_layers_settings_and_platform_all_count(repository):
    entries = [
        repository.image("1", "linux/amd64"),
        repository.image("2", "linux/amd64"),
        repository.image("1", "linux/arm64"),
        repository.image("1", "linux/amd64", Env=["A=b"]),
        repository.image("1", "linux/amd64", WorkingDir="/a"),
        repository.image("1", "linux/amd64", Volumes={"/a": {}}),
    ]
    assert len({look_up(f"{repository.name}@{e['digest']}").id for e in entries}) == len(entries)


@pytest.mark.parametrize("place", ["auths", "auths by URL", "credsStore", "credHelpers"])
def test_a_login(repository, guarded, place, project, monkeypatch):
    entry = repository.image("1", tag="latest")
    name = f"{guarded}/{repository.path}"
    assert "denies access without a login" in refusal(name)
    assert f"docker login {guarded}" in refusal(name)
    settings = {
        "auths": {"auths": {guarded: {"auth": BASIC}}},
        "auths by URL": {"auths": {f"https://{guarded}/v2/": {"auth": BASIC}}},
        "credsStore": {"auths": {guarded: {}}, "credsStore": "test"},
        "credHelpers": {"credHelpers": {guarded: "test"}},
    }
    answer = json.dumps({"Username": USER, "Secret": PASSWORD})
    write({"config.json": json.dumps(settings[place]), "netrc": "default login a password b"})
    write({"docker-credential-test": f"#!/bin/sh\n[ $(cat) = {guarded} ] && echo '{answer}'"})
    Path("docker-credential-test").chmod(0o755)
    monkeypatch.setenv("PATH", str(project), prepend=":")
    monkeypatch.setenv("NETRC", str(project / "netrc"))
    assert look_up(name).digest == entry["digest"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ('{"auths": {"HOST": {"auth": "YWRhOnNlY3JldA=="}}}', "denies access to your login"),
        ('{"auths": {"HOST": {"identitytoken": "secret"}}}', "denies access to your login"),
        ('{"auths": {"HOST": {"auth": "secret"}}}', "cannot read Docker's settings"),
        ('{"auths": secret', "cannot read Docker's settings"),
        ('{"credsStore": "absent"}', "`docker-credential-absent` is not on the PATH"),
        ('{"credsStore": "test"}', "`docker-credential-test` failed"),
    ],
)
def test_a_bad_login_is_never_quoted(guarded, settings, message, project, monkeypatch):
    write({"config.json": settings.replace("HOST", guarded)})
    write({"docker-credential-test": "#!/bin/sh\necho secret; exit 1"})
    Path("docker-credential-test").chmod(0o755)
    monkeypatch.setenv("PATH", str(project), prepend=":")
    said = refusal(f"{guarded}/a").replace(str(project), "")
    assert message in said
    assert "secret" not in said
    assert "YWRh" not in said


def test_anonymous_and_identity_tokens(registry, registry_files, repository):  # noqa: F811
    public = Repository(registry, "public")
    entries = [each.image("1", tag="latest") for each in (public, repository)]
    with serve_with_tokens(registry_files) as host:
        assert look_up(f"{host}/{public.path}").digest == entries[0]["digest"]
        write({"config.json": json.dumps({"auths": {host: {"identitytoken": IDENTITY_TOKEN}}})})
        assert look_up(f"{host}/{repository.path}").digest == entries[1]["digest"]


@pytest.mark.parametrize("way", ["certs.d", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "mutual"])
def test_tls(registry_files, repository, way, monkeypatch):  # noqa: F811
    entry = repository.image("1", tag="latest")
    certificate, key = registry_files / "tls.crt", registry_files / "tls.key"
    tls = {"certificate": certificate, "key": key, "clientcas": [certificate] * (way == "mutual")}
    with serve_registry(registry_files, tls=tls) as host:
        name = f"{host}/{repository.path}"
        assert "is not trusted" in refusal(name)
        if way.isupper():
            monkeypatch.setenv(way, str(certificate))
        else:
            write({f"certs.d/{host}/ca.crt": certificate.read_text()})
        if way == "mutual":
            assert host in refusal(name)
            shutil.copy(certificate, f"certs.d/{host}/client.cert")
            assert "needs its `.key`" in refusal(name)
            shutil.copy(key, f"certs.d/{host}/client.key")
        assert look_up(name).digest == entry["digest"]


def test_loopback_takes_no_proxy(repository, monkeypatch):
    entry = repository.image("1", tag="latest")
    for name in ("http_proxy", "https_proxy"):
        monkeypatch.setenv(name, "http://127.0.0.1:1")
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    assert look_up(repository.name).digest == entry["digest"]


@pytest.mark.parametrize("part", ["index", "manifest", "configuration"])
def test_an_altered_document(registry_files, repository, part):  # noqa: F811
    entry = repository.image("1")
    index = repository.index(entry)
    digests = {"index": index["digest"], "manifest": entry["digest"]}
    digest = digests.get(part, repository.engine_ids[0]).removeprefix("sha256:")
    [stored] = registry_files.glob(f"data/**/blobs/sha256/*/{digest}/data")
    stored.write_bytes(stored.read_bytes().replace(b": ", b":\t", 1))
    assert "does not match its digest" in refusal(f"{repository.name}@{index['digest']}")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("status", "headers", "body", "message"),
    [
        (200, {}, b"<html>", "is no manifest"),
        (200, {}, b'{"schemaVersion": 1}', "is not an image"),
        (200, {}, b'{"config": {"digest": "../../a"}}', "is no manifest"),
        (200, {"Docker-Content-Digest": DIGEST}, b"{}", "does not match its digest"),
        (200, {}, b" " * 2000, "a document of over"),
        (401, {"WWW-Authenticate": "Bearer"}, b"", "cannot reach"),
        (429, {}, b"", "too many requests"),
        (503, {}, b"", "HTTP status 503"),
    ],
    ids=range(8),
)
def test_a_server_that_misbehaves(status, headers, body, message, monkeypatch):
    monkeypatch.setattr(registry_client, "MAX_DOCUMENT_BYTES", 1000)
    with serve_http(lambda _: (status, headers, body)) as host:
        assert message in refusal(f"{host}/a")


def test_a_login_does_not_follow_a_redirect():
    config = json.dumps({"os": "linux", "architecture": "amd64", "rootfs": {}}).encode()
    seen = []

    def storage(request):
        seen.append(request.headers["Authorization"])
        return 200, {}, config

    def front(request):
        if not request.headers["Authorization"]:
            return 401, {"WWW-Authenticate": "Basic"}, b""
        if "/blobs/" in request.path:
            return 307, {"Location": f"http://{elsewhere}/blob"}, b""
        return 200, {}, json.dumps({"config": {"digest": digest_of(config)}}).encode()

    with serve_http(storage) as elsewhere, serve_http(front) as host:
        write({"config.json": json.dumps({"auths": {host: {"auth": BASIC}}})})
        assert look_up(f"{host}/a").platform == "linux/amd64"
    assert seen == [None]


def test_a_server_that_never_answers(monkeypatch):
    monkeypatch.setattr(registry_client, "TIMEOUT_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as server:
        assert "no answer in 0.1 s" in refusal(f"127.0.0.1:{server.getsockname()[1]}/a")


def test_a_known_tag_costs_one_head_and_a_passing_failure_is_retried(tmp_path):
    config = json.dumps({"os": "linux", "architecture": "amd64", "rootfs": {}}).encode()
    manifest, asked, failures = {"config": {"digest": digest_of(config)}}, [], [503]

    def answer(request):
        asked.append(request.command)
        body = config if "/blobs/" in request.path else json.dumps(manifest).encode()
        headers = {"Docker-Content-Digest": digest_of(body)}
        return failures.pop() if failures else 200, headers, body * (request.command == "GET")

    def digest():
        asked.clear()
        cache = ManifestCache(str(tmp_path / "listings"))
        return registry_client.look_up(
            Reference.parse(f"{host}/a"), "linux/amd64", cache=cache
        ).digest

    with serve_http(answer) as host:
        first = digest()
        assert (digest(), asked) == (first, ["HEAD"])
        manifest["annotations"] = {}
        assert digest() != first

"""The logins and certificates that the user has set up for Docker."""

import base64
import ipaddress
import json
import logging
import os
import re
import shutil
import socket
import ssl
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlsplit

import docker.auth
import docker.errors

from ...core.errors import DeniedError, RefusedError

log = logging.getLogger(__name__)

Logins = Callable[[str], dict[str, str]]

_ECR = re.compile(r"\d{12}\.dkr\.ecr(?:-fips)?\.([a-z0-9-]+)\.amazonaws\.com(?:\.cn)?")


def login_for(registry: str) -> dict[str, str]:
    """Return a registry's `username` and `password`, or its `identitytoken`, or nothing.

    For ECR, AWS credentials come first, since what `docker login` keeps lasts only 12 hours.
    """
    ecr = _ECR.fullmatch(registry)
    return (ecr and _ecr_login(ecr[1])) or _docker_login(registry)


def _ecr_login(region: str) -> dict[str, str]:
    from ...core import aws

    try:
        with aws.explained(f"log in to ECR in {region}"):
            answer = aws.connect().client("ecr", region).get_authorization_token()
    except DeniedError as error:
        log.info("AWS gives no login for ECR, so Docker's own is tried: %s", error)
        return {}
    token = base64.b64decode(answer["authorizationData"][0]["authorizationToken"]).decode()
    return dict(zip(("username", "password"), token.split(":", 1), strict=True))


def _docker_login(registry: str) -> dict[str, str]:
    path = config_path()
    # These errors are neither quoted nor logged, since they may contain a password.
    try:
        settings = json.loads(path.read_bytes().strip() or "{}")
        logins = docker.auth.load_config(config_dict={"auths": {}} | settings)
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, TypeError, AttributeError, docker.errors.DockerException):
        remedy = "repair the file, or remove it and `docker login` again"
        raise RefusedError(f"cannot read Docker's settings in {path}", remedy) from None
    store = logins.get_credential_store(registry)
    helper, remedy = f"docker-credential-{store}", f"repair it, or take it out of {path}"
    if store and not shutil.which(helper):
        raise RefusedError(f"the credential helper `{helper}` is not on the PATH", remedy)
    try:
        found = logins.resolve_authconfig(registry) or {}
    except (ValueError, TypeError, KeyError, docker.errors.DockerException):
        raise RefusedError(f"`{helper}` failed to give a login for {registry}", remedy) from None
    return {name.lower(): value for name, value in found.items() if value}


def is_private_host(url: str) -> bool:
    """Return whether the URL's host has an address that is not global, such as loopback."""
    try:
        host = (urlsplit(url).hostname or "").rstrip(".")
        if f".{host}".endswith(".localhost"):
            return True
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except socket.gaierror:
        return False  # Only a proxy could reach a name that does not resolve.
    except ValueError:
        return True
    addresses = [ipaddress.ip_address(entry[4][0]) for entry in found]
    return not all((getattr(each, "ipv4_mapped", None) or each).is_global for each in addresses)


def tls_for(registry: str, *, is_anonymous: bool = False) -> ssl.SSLContext:
    """Return TLS settings with the registry's certificates from Docker's `certs.d` directories."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_default_certs()
    rootless = Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "docker")
    for parent in (Path("/etc/docker"), rootless, config_path().parent):
        for path in sorted((parent / "certs.d" / registry).glob("*")):
            try:
                if path.suffix == ".crt":
                    context.load_verify_locations(path)
                elif path.suffix == ".cert" and not is_anonymous:
                    context.load_cert_chain(path, path.with_suffix(".key"), password="")
            except OSError as error:
                cause = f"cannot use the certificate {path}: {error.strerror}"
                remedy = "it must be readable PEM, and a `.cert` needs its `.key` beside it"
                raise RefusedError(cause, remedy) from None
    return context


def config_path() -> Path:
    """Return the path of Docker's `config.json`."""
    return Path(os.environ.get("DOCKER_CONFIG") or os.path.expanduser("~/.docker"), "config.json")

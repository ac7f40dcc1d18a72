"""The secrets and AWS credentials that execs ask for, from the environment of whoever runs them."""

import hmac
import logging
import os
from contextlib import suppress
from functools import cached_property

from ..core.digests import digest_of
from ..core.errors import RefusedError, RunError
from ..model.execs import ExecSpec

log = logging.getLogger(__name__)

_KEY_ID, _KEY, _TOKEN = b"AWS_ACCESS_KEY_ID", b"AWS_SECRET_ACCESS_KEY", b"AWS_SESSION_TOKEN"
_SETTINGS = b"AWS_REGION", b"AWS_DEFAULT_REGION", b"AWS_ENDPOINT_URL", b"AWS_ENDPOINT_URL_S3"
_HASH_KEY_BYTES = 32


class Secrets:
    """Reads the secrets and AWS credentials of one run."""

    def __init__(self, *, allow_aws: bool) -> None:
        self._allow_aws = allow_aws
        self._values: dict[str, bytes] = {}

    def of(self, spec: ExecSpec) -> dict[bytes, bytes]:
        """Return the exec's secret variables, whose values must be masked in its log."""
        found = self._credentials() if spec.aws else {}
        return found | {name.encode(): self._value(name) for name in spec.secrets}

    def facts(self, spec: ExecSpec) -> list[tuple[str, str]]:
        """Return what stands for the exec's credentials and secrets in its key, revealing none."""
        facts: list[tuple[str, str]] = []
        if spec.aws:
            facts.append(("credentials", self._aws_identity))
            # One key id reaches other data in another region, or at another endpoint.
            settings = b"\0".join(map(b"=".join, self.settings(spec).items()))
            facts.append(("AWS region or endpoint", digest_of(settings)))
        for name in spec.secrets:
            message = name.encode() + b"=" + self._value(name)
            facts.append((f"secret {name}", hmac.digest(self._hash_key, message, "sha256").hex()))
        return facts

    def _value(self, name: str) -> bytes:
        """Return a secret. It is read once, so that a script gets the value that is in its key."""
        if name not in self._values:
            if name not in os.environ:
                cause = f"it needs the secret `{name}`, which is not set"
                raise RunError(cause, f"set {name} in the environment that runs Dataspace")
            self._values[name] = os.environb[name.encode()]
        return self._values[name]

    @cached_property
    def _hash_key(self) -> bytes:
        """Return the HMAC key with which secrets are hashed.

        The key is kept outside the store, whose readers could otherwise test guesses of a secret.
        Where it cannot be kept private it lasts for one run, which costs only cache hits.
        """
        state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
        path, new_key = os.path.join(state, "dataspace", "hash-key"), os.urandom(_HASH_KEY_BYTES)
        try:
            if not os.path.exists(path):
                _create_private_file(path, new_key)
            with open(path, "rb") as file:
                status, key = os.fstat(file.fileno()), file.read()
        except OSError as error:
            log.info("execs with secrets are cached only within this run: %s", error)
            return new_key
        is_private = status.st_uid == os.geteuid() and not status.st_mode & 0o077
        if is_private and len(key) == _HASH_KEY_BYTES:
            return key
        log.info("execs with secrets are cached only within this run: %s is no private key", path)
        return new_key

    def settings(self, spec: ExecSpec) -> dict[bytes, bytes]:
        """Return the exec's AWS region and endpoint. They are not secret, so logs show them."""
        return {n: os.environb[n] for n in _SETTINGS if n in os.environb} if spec.aws else {}

    @cached_property
    def _aws_identity(self) -> str:
        """Return an id of the owner of the AWS credentials.

        The key id serves, except that temporary credentials from a profile or a role have a new one
        every hour.
        """
        found = self._credentials()
        if _KEY_ID in os.environb or _TOKEN not in found:
            return found[_KEY_ID].decode()
        from ..core import aws

        caller = aws.connect().call(
            "sts.get_caller_identity", "tell whose AWS credentials these are"
        )
        return str(caller["Arn"]).rpartition("/")[0] or str(caller["Arn"])

    def _credentials(self) -> dict[bytes, bytes]:
        if not self._allow_aws:
            cause = "this exec asks for your AWS credentials, with `$aws` in its image"
            raise RefusedError(cause, "pass `--allow-aws` if you trust it")
        from ..core import aws

        if not (found := aws.connect().credentials()):
            remedy = "set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
            raise RefusedError("this exec asks for AWS credentials, and there are none", remedy)
        values = {_KEY_ID: found.access_key, _KEY: found.secret_key, _TOKEN: found.token}
        return {name: value.encode() for name, value in values.items() if value}


def _create_private_file(path: str, content: bytes) -> None:
    """Create a file atomically, unless another process does so first."""
    from tempfile import NamedTemporaryFile

    os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
    with NamedTemporaryFile(dir=os.path.dirname(path), buffering=0) as file:
        file.write(content)
        os.fsync(file.fileno())
        with suppress(FileExistsError):
            os.link(file.name, path)

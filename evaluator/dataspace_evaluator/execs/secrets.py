"""The secrets and AWS credentials that execs ask for, from the environment of whoever runs them."""

import os
from functools import cached_property

from ..errors import RefusedError, RunError
from ..tasks import ExecSpec

_KEY_ID, _KEY, _TOKEN = b"AWS_ACCESS_KEY_ID", b"AWS_SECRET_ACCESS_KEY", b"AWS_SESSION_TOKEN"
_SETTINGS = b"AWS_REGION", b"AWS_DEFAULT_REGION", b"AWS_ENDPOINT_URL", b"AWS_ENDPOINT_URL_S3"


class Secrets:
    def __init__(self, *, allow_aws: bool) -> None:
        self._allow_aws = allow_aws

    def of(self, spec: ExecSpec) -> dict[bytes, bytes]:
        found = self._credentials() if spec.aws else {}
        for name in spec.secrets:
            if name not in os.environ:
                cause = f"it needs the secret `{name}`, which is not set"
                raise RunError(cause, f"set {name} in the environment that runs Dataspace")
            found[name.encode()] = os.environb[name.encode()]
        return found

    def settings(self, spec: ExecSpec) -> dict[bytes, bytes]:
        """Where the credentials are good. They are no secret, so logs show them."""
        return {n: os.environb[n] for n in _SETTINGS if n in os.environb} if spec.aws else {}

    @cached_property
    def aws_identity(self) -> str:
        """Whose they are. Temporary ones from a profile or a role have a new id every hour."""
        found = self._credentials()
        if _KEY_ID in os.environb or _TOKEN not in found:
            return found[_KEY_ID].decode()
        from ..storage import aws

        caller = aws.connect().call(
            "sts.get_caller_identity", "tell whose AWS credentials these are"
        )
        return str(caller["Arn"]).rpartition("/")[0] or str(caller["Arn"])

    def _credentials(self) -> dict[bytes, bytes]:
        if not self._allow_aws:
            cause = "this exec asks for your AWS credentials, with `$aws` in its image"
            raise RefusedError(cause, "pass `--allow-aws` if you trust it")
        from ..storage import aws

        if not (found := aws.connect().credentials()):
            remedy = "set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
            raise RefusedError("this exec asks for AWS credentials, and there are none", remedy)
        values = {_KEY_ID: found.access_key, _KEY: found.secret_key, _TOKEN: found.token}
        return {name: value.encode() for name, value in values.items() if value}

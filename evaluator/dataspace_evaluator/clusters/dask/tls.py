"""Mutual TLS with one self-signed certificate. Whoever has its key can run code on the cluster."""

import re
from datetime import UTC, datetime, timedelta
from typing import Any, cast

from distributed import Security

from ...core.errors import UsageError
from ...runtimes.oci.references import is_loopback

_PEM = r"-----BEGIN ({0})-----.*?-----END \1-----"
_LIFETIME = timedelta(days=3650)
_MAX_PEM_BYTES = 1 << 20


def client_security(address: str, key_path: str) -> Security:
    """Return the settings with which to reach a scheduler. Only loopback may go without TLS."""
    if not address.startswith("tls://"):
        if not is_loopback(address):
            remedy = "start the cluster with TLS, and use `tls://HOST:PORT`"
            raise UsageError("scripts and secrets would cross the network in the clear", remedy)
        return Security(require_encryption=False)  # type: ignore[no-untyped-call]
    if key_path:
        with open(key_path, errors="replace") as pem:
            return security_of(pem.read(_MAX_PEM_BYTES), key_path)
    security: Any = Security(require_encryption=True)  # type: ignore[no-untyped-call]
    if not (security.tls_ca_file and security.tls_client_cert):
        remedy = "set DATASPACE_CLUSTER_KEY, or Dask's own settings for TLS"
        raise UsageError(f"there is no certificate for {address}", remedy)
    return cast(Security, security)


def security_of(pem: str, name: str) -> Security:
    """Return Dask's settings for a certificate and its key. `name` says where the text is from."""
    kinds = "CERTIFICATE", "(?:[A-Z]+ )?PRIVATE KEY"
    certificate, key = (re.search(_PEM.format(kind), pem, re.DOTALL) for kind in kinds)
    if not (certificate and key):
        raise UsageError(f"{name} must hold a certificate and its private key, as PEM")
    files = {"tls_ca_file": certificate[0] + "\n"}
    for role in ("client", "scheduler", "worker"):
        files |= {f"tls_{role}_cert": certificate[0] + "\n", f"tls_{role}_key": key[0] + "\n"}
    return Security(require_encryption=True, **files)  # type: ignore[no-untyped-call]


def new_pem() -> str:
    """Return a new self-signed certificate and its private key, in one PEM text."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key = ec.generate_private_key(ec.SECP256R1())
    now = datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=dataspace")
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + _LIFETIME)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return (certificate.public_bytes(pem) + secret).decode()

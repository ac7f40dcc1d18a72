"""Mutual TLS with one self-signed certificate. Whoever has its key can run code on the cluster."""

import re
from datetime import UTC, datetime, timedelta

from distributed import Security

from ...core.errors import UsageError

_PEM = r"-----BEGIN ({0})-----.*?-----END \1-----"
_LIFETIME = timedelta(days=3650)


def security_of(pem: str, name: str) -> Security:
    """From a certificate and its key, in one text."""
    kinds = "CERTIFICATE", "(?:[A-Z]+ )?PRIVATE KEY"
    certificate, key = (re.search(_PEM.format(kind), pem, re.DOTALL) for kind in kinds)
    if not (certificate and key):
        raise UsageError(f"{name} must hold a certificate and its private key, as PEM")
    files = {"tls_ca_file": certificate[0] + "\n"}
    for role in ("client", "scheduler", "worker"):
        files |= {f"tls_{role}_cert": certificate[0] + "\n", f"tls_{role}_key": key[0] + "\n"}
    return Security(require_encryption=True, **files)  # type: ignore[no-untyped-call]


def new_pem() -> str:
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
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

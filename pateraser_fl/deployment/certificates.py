"""The coordinator's TLS certificate, and the keys by which it knows the nodes."""

import ipaddress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
    load_ssh_public_key,
)
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from pateraser_fl.deployment.addresses import LOOPBACK
from pateraser_fl.errors import InputError

_VALID_FOR = timedelta(days=3650)
_AUTHORITY = "PatEraser-FL authority"


@dataclass(frozen=True)
class Certificates:
    """In PEM: the authority that hospitals trust, and the server's certificate and private key."""

    authority: bytes
    certificate: bytes
    key: bytes


def new_certificates(host: str) -> Certificates:
    """A certificate for `host` and for loopback. The authority's key signs it and is then thrown away."""
    authority_key = ec.generate_private_key(ec.SECP384R1())
    key = ec.generate_private_key(ec.SECP384R1())
    signs_certificates = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
    authority = (
        _unsigned(_AUTHORITY, authority_key, authority_key)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(signs_certificates, critical=True)
    )
    names = [_host_name(name) for name in dict.fromkeys([host, "localhost", LOOPBACK])]
    server = (
        _unsigned("PatEraser-FL coordinator", key, authority_key)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
    )
    return Certificates(
        authority.sign(authority_key, hashes.SHA384()).public_bytes(Encoding.PEM),
        server.sign(authority_key, hashes.SHA384()).public_bytes(Encoding.PEM),
        key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()),
    )


def check_certificate(text: str) -> None:
    """Refuse text that is no certificate in PEM."""
    try:
        x509.load_pem_x509_certificate(text.encode("ascii"))
    except ValueError:
        raise InputError(
            "The certificate is damaged; ask the coordinator for the file again."
        ) from None


def new_node_key() -> tuple[bytes, str]:
    """A node's private and public key, in the OpenSSH format that Flower reads."""
    key = ec.generate_private_key(ec.SECP384R1())
    public = key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH)
    return key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()), public.decode(
        "ascii"
    )


def registered_form(public_key: str) -> bytes:
    """A node's public key as the SuperLink holds it."""
    try:
        key = load_ssh_public_key(public_key.encode("ascii"))
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, ec.EllipticCurvePublicKey):
        raise InputError(
            "A key is damaged or not an ECDSA key; ask the hospital for the file again."
        )
    return key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)


def _unsigned(
    subject: str, key: ec.EllipticCurvePrivateKey, authority_key: ec.EllipticCurvePrivateKey
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, subject)]))
        .issuer_name(x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, _AUTHORITY)]))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))  # for a hospital whose clock is behind
        .not_valid_after(now + _VALID_FOR)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(authority_key.public_key()),
            critical=False,
        )
    )


def _host_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)

"""The coordinator's TLS certificate, and the keys by which it knows the nodes."""

import ipaddress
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

from pateraser_fl.deployment.addresses import LOOPBACK
from pateraser_fl.errors import InputError

_VALID_FOR = timedelta(days=3650)


def new_certificate(host: str) -> tuple[bytes, bytes]:
    """In PEM, a certificate for `host` and for loopback, and its private key.

    It is signed by that key and can sign no other certificate, so a hospital trusts this one server.
    """
    key = ec.generate_private_key(ec.SECP384R1())
    name = x509.Name.from_rfc4514_string("CN=PatEraser-FL coordinator")
    hosts = [_host_name(one) for one in dict.fromkeys([host, "localhost", LOOPBACK])]
    now = datetime.now(UTC)
    certificate = (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(name)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))  # for a hospital whose clock is behind
        .not_valid_after(now + _VALID_FOR)
        .add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .sign(key, hashes.SHA384())
    )
    private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    return certificate.public_bytes(Encoding.PEM), private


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
    private = key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption())
    return private, public.decode()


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


def _host_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)

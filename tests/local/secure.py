"""A broker locked down as a managed one is: SCRAM over TLS, and no rights until they are granted."""

import ipaddress
import secrets
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    AdminClient,
    ResourcePatternType,
    ResourceType,
)
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from streamrec.local.kafka import SCRAM, LocalKafka, SecureListener
from streamrec.local.server import HOST
from tests.local.waiting import eventually


@dataclass(frozen=True)
class SecureKafka:
    server: LocalKafka
    """Its `brokers` is a plain listener with every right."""
    certificate: Path
    passwords: dict[str, str]

    @property
    def brokers(self):
        return self.server.secure_brokers

    def client_properties(self, user="streamrec"):
        """For librdkafka, and so for `[kafka.properties]`."""
        return {
            "security.protocol": "SASL_SSL",
            "sasl.mechanism": SCRAM,
            "sasl.username": user,
            "sasl.password": self.passwords[user],
            "ssl.ca.location": str(self.certificate),
        }

    def java_properties(self, user="streamrec"):
        """For `write_properties`, and then `--command-config`."""
        login = "org.apache.kafka.common.security.scram.ScramLoginModule required"
        return {
            "security.protocol": "SASL_SSL",
            "sasl.mechanism": SCRAM,
            "sasl.jaas.config": f'{login} username="{user}" password="{self.passwords[user]}";',
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": str(self.certificate),
        }

    def allow(self, kind, name, *operations, user="streamrec", prefixed=False):
        """Grant rights and wait until they hold: `allow("topic", "clicks", "READ", "WRITE")`."""
        admin = AdminClient({"bootstrap.servers": self.server.brokers})
        pattern = ResourcePatternType.PREFIXED if prefixed else ResourcePatternType.LITERAL
        for operation in operations:
            right = ResourceType[kind.upper()], name, pattern, f"User:{user}", "*", AclOperation[operation]
            [created] = admin.create_acls([AclBinding(*right, AclPermissionType.ALLOW)]).values()
            created.result(30)
            granted = AclBindingFilter(*right, AclPermissionType.ALLOW)
            eventually(lambda granted=granted: admin.describe_acls(granted).result())


@contextmanager
def secure_kafka(folder, users=("streamrec",), **broker_properties):
    folder.mkdir(parents=True, exist_ok=True)
    key, certificate = self_signed()
    (folder / "certificate.pem").write_bytes(certificate)
    (folder / "broker.pem").write_bytes(key + certificate)
    passwords = {user: secrets.token_hex(12) for user in users}
    with LocalKafka(folder, secure=SecureListener(folder / "broker.pem", passwords), **broker_properties) as server:
        yield SecureKafka(server, folder / "certificate.pem", passwords)


def self_signed():
    """A key and its certificate for the loopback address, both in PEM."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "streamrec test broker")])
    now, day = datetime.now(UTC), timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(HOST))]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    key_bytes = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return key_bytes, certificate.public_bytes(pem)

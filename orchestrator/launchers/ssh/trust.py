"""Whether a host is who it claims to be. paramiko's own reader stops at wildcards and `@cert-authority`."""

import base64
import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from paramiko import PKey

from orchestrator.launchers.ssh.target import RefusedError, Target, openssh

_CERTIFICATE = "-cert-v01@openssh.com"


@dataclass(frozen=True)
class KnownKeys:
    """What the known_hosts files hold for one host. Each key is "TYPE BASE64"."""

    target: Target
    keys: set[str] = field(default_factory=set)
    authorities: set[str] = field(default_factory=set)
    revoked: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, target: Target) -> "KnownKeys":
        known = cls(target)
        marked = {"@cert-authority": known.authorities, "@revoked": known.revoked}
        for file in filter(lambda file: file.is_file(), target.known_hosts):
            for line in openssh("ssh-keygen", "-F", target.known_as, "-f", str(file)).stdout.splitlines():
                words = line.split()
                if words and words[0] in marked:
                    marked[words[0]].add(" ".join(words[2:4]))
                elif words and not words[0].startswith("#"):
                    known.keys.add(" ".join(words[1:3]))
        return known

    def checkable_first(self, algorithms: Iterable[str]) -> tuple[str, ...]:
        """A host has a key of each type and shows one: ask for one that we can check."""
        types = {key.split()[0] for key in self.keys if key}

        def order(algorithm: str) -> tuple[bool, bool]:
            plain = algorithm.removesuffix(_CERTIFICATE)
            known = ("ssh-rsa" if plain.startswith("rsa-") else plain) in types
            return (plain != algorithm) != bool(self.authorities), not known

        ordered = sorted(algorithms, key=order)
        if self.authorities:
            return tuple(ordered)
        return tuple(algorithm for algorithm in ordered if not algorithm.endswith(_CERTIFICATE))

    def check(self, key: PKey) -> None:
        """Raises, with the way out."""
        ssh_command = f"ssh {self.target.name}"
        shown = f"{key.get_name()} {key.get_base64()}"
        if shown in self.revoked:
            raise RefusedError(f"its host key {key.fingerprint} is marked @revoked in known_hosts")
        if shown in self.keys or self._certifies(key):
            return
        if self.keys:
            raise RefusedError(
                f"its host key {key.fingerprint} is not the one in known_hosts. If it was reinstalled, run "
                f"`ssh-keygen -R '{self.target.known_as}'`, then `{ssh_command}` to accept the new key"
            )
        if not self.target.accepts_new:
            raise RefusedError(
                f"its host key {key.fingerprint} is unknown. Run `{ssh_command}` once, compare the "
                "fingerprint and accept it"
            )

    def _certifies(self, key: PKey) -> bool:
        if not key.public_blob:
            return False
        line = key.public_blob.key_type.encode() + b" " + base64.b64encode(key.public_blob.key_blob)
        try:
            certificate = serialization.load_ssh_public_identity(line)
            assert isinstance(certificate, serialization.SSHCertificate)
            certificate.verify_cert_signature()
        except (ValueError, InvalidSignature, UnsupportedAlgorithm):
            return False
        signer = certificate.signature_key().public_bytes(
            serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
        )
        name = self.target.known_as.removeprefix("[").partition("]")[0].encode()
        return (
            signer.decode() in self.authorities - self.revoked
            and certificate.type is serialization.SSHCertificateType.HOST
            and name in (certificate.valid_principals or [name])
            and certificate.valid_after <= time.time() < certificate.valid_before
            and not certificate.critical_options
        )

"""Keys and certificates, made by the openssl program for one run of the tests."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

EC_KEY = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"]


def openssl(*words):
    subprocess.run(["openssl", *map(str, words)], check=True, capture_output=True)


@dataclass(frozen=True)
class Identity:
    certificate: Path
    key: Path

    def issue(self, name, *extensions, **options):
        """The new certificate's file also holds this one's chain."""
        signer = ["-CA", self.certificate, "-CAkey", self.key]
        issued = make(self.key.parent, name, *extensions, signer=signer, **options)
        with issued.certificate.open("a") as chain:
            chain.write(self.certificate.read_text())
        return issued


def make(folder, name, *extensions, signer=(), key=EC_KEY):
    """Signed by itself, unless there is a `signer`."""
    made = Identity(folder / f"{name}.crt", folder / f"{name}.key")
    words = [*key, *signer, "-noenc", "-keyout", made.key, "-out", made.certificate]
    for extension in extensions:
        words += ["-addext", extension]
    openssl("req", "-config", "/dev/null", "-x509", "-days", 2, "-subj", f"/CN={name}", *words)
    return made


class Certificates:
    """The server's comes through an intermediate, and is for 127.0.0.1 and SERVER_NAME."""

    SERVER_NAME = "weft.test"

    def __init__(self, folder):
        signs = ["basicConstraints=critical,CA:TRUE", "keyUsage=keyCertSign"]
        self.authority = make(folder, "authority", *signs)
        self.other_authority = make(folder, "other-authority", *signs)
        self.server = self.authority.issue("intermediate", *signs).issue(
            "server", f"subjectAltName=IP:127.0.0.1,DNS:{self.SERVER_NAME}"
        )
        self.client = self.authority.issue("client", "extendedKeyUsage=clientAuth")
        self.stranger = self.other_authority.issue("stranger", "extendedKeyUsage=clientAuth")

"""Throw-away certificates."""

from pathlib import Path

from lab.process import run


def make(folder: Path) -> None:
    """Write `<name>.pem` and `<name>.key` for each party.

    `ca` signs `server` and `client`. `server` and `self-signed` are valid for `localhost` alone.
    """

    def one(name: str, *options: str | Path) -> None:
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        files = ["-keyout", folder / f"{name}.key", "-out", folder / f"{name}.pem"]
        run(["openssl", "req", "-x509", *key, "-subj", f"/CN={name}", *map(str, files), *options])

    named = ["-addext", "subjectAltName=DNS:localhost"]
    issuer = ["-CA", str(folder / "ca.pem"), "-CAkey", str(folder / "ca.key")]
    leaf = [*issuer, "-addext", "basicConstraints=critical,CA:FALSE"]
    one("ca")
    one("other-ca")
    one("self-signed", *named)
    one("server", *leaf, *named)
    one("client", *leaf)

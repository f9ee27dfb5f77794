"""Throw-away certificates."""

from collections.abc import Sequence
from pathlib import Path

from lab.process import run

EC = ("ec", "-pkeyopt", "ec_paramgen_curve:P-256")


def issue(
    folder: Path,
    name: str,
    issuer: str | None,
    *extensions: str,
    subject: str | None = None,
    key: Sequence[str] = EC,
    options: Sequence[str] = (),
) -> None:
    """Write `<name>.pem` and `<name>.key`. With no issuer it signs itself.

    It has only the extensions that are given, as lines of openssl.cnf, and with none it is of
    version 1. `options` go to `openssl x509`.
    """
    pem, secret, request, lines = (folder / f"{name}.{it}" for it in ("pem", "key", "csr", "cnf"))
    new_key = ["-newkey", *key, "-nodes", "-keyout", str(secret)]
    run(["openssl", "req", "-new", *new_key, "-subj", f"/CN={subject or name}", "-out", request])
    signer = ["-CA", f"{folder}/{issuer}.pem", "-CAkey", f"{folder}/{issuer}.key"]
    more = [*(signer if issuer else ["-signkey", str(secret)]), *options]
    if extensions:
        lines.write_text("\n".join(extensions))
        more += ["-extfile", str(lines)]
    run(["openssl", "x509", "-req", "-in", request, "-out", pem, *more])


def make(folder: Path) -> None:
    """Write `<name>.pem` and `<name>.key` for each party.

    `ca` signs `server`, `client` and `client-v1`, which is of X.509 version 1. `server` and
    `self-signed` are valid for `localhost` alone.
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
    issue(folder, "client-v1", "ca")

"""Makes a tarball, a .deb and an .rpm of the binary in a wheel. `scripts/package` runs it."""

import gzip
import hashlib
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parents[1]
CRATE = tomllib.loads((ROOT / "Cargo.toml").read_text())["package"]
VERSION, SUMMARY = CRATE["version"], CRATE["description"]
GLIBC = "2.28"
COMPLETIONS = {
    "bash": "bash-completion/completions/novasched",
    "zsh": "zsh/site-functions/_novasched",
    "fish": "fish/vendor_completions.d/novasched.fish",
}


def output(*argv: str | Path) -> str:
    return subprocess.run(argv, check=True, stdout=subprocess.PIPE, text=True).stdout


def write(path: Path, content: str | bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)


def help_texts(binary: Path, *words: str) -> Iterator[tuple[str, str]]:
    # The help shows what a flag's variable is set to.
    text = output("env", "-i", binary, *words, "--help").replace("=]", "]")
    yield " ".join(["novasched", *words]), text
    listed = text.partition("\nCommands:\n")[2].partition("\n\n")[0]
    for name in re.findall(r"^  (\S+)", listed, re.MULTILINE):
        if name != "help":
            yield from help_texts(binary, *words, name)


def manual_page(binary: Path) -> str:
    lines = [f'.TH NOVASCHED 1 "" "novasched {VERSION}"', ".SH NAME", rf"novasched \- {SUMMARY}"]
    for command, text in help_texts(binary):
        escaped = text.replace("\\", r"\e").replace("-", r"\-")
        # A line that begins with a full stop or a quote would be a request to roff.
        lines += [f'.SH "{command.upper()}"', ".nf", *(rf"\&{it}" for it in escaped.splitlines())]
        lines.append(".fi")
    return "\n".join([*lines, ".SH SEE ALSO", "/usr/share/doc/novasched/README.md", ""])


def lay_out(wheel: Path, prefix: Path) -> None:
    """The files as they lie under /usr."""
    binary, share = prefix / "bin/novasched", prefix / "share"
    with zipfile.ZipFile(wheel) as archive:
        write(binary, archive.read(f"novasched-{VERSION}.data/scripts/novasched"))
    binary.chmod(0o755)
    for shell, name in COMPLETIONS.items():
        write(share / name, output(binary, "completions", shell))
    write(share / "man/man1/novasched.1.gz", gzip.compress(manual_page(binary).encode(), mtime=0))
    # Only what git has, since `config` may hold a ledger of someone's trial.
    tracked = output(
        "git", "-C", ROOT, "ls-files", "config", "docs", "examples", "README.md", "LICENSE"
    )
    for name in tracked.splitlines():
        write(share / "doc/novasched" / name, (ROOT / name).read_bytes())
        # Container images are often set up to leave documents out.
        if name.startswith("config/"):
            write(share / "novasched" / name.removeprefix("config/"), (ROOT / name).read_bytes())
    write(share / "doc/novasched/copyright", (ROOT / "LICENSE").read_bytes())
    write(
        prefix / "lib/systemd/system/novasched.service",
        (ROOT / "config/novasched.service").read_text(),
    )
    for path in [prefix, *prefix.rglob("*")]:
        path.chmod(0o755 if path.is_dir() or path == binary else 0o644)


def tarball(prefix: Path, dist: Path) -> None:
    name = f"novasched-{VERSION}-linux-{platform.machine()}"
    owner = ["--owner=0", "--group=0", "--numeric-owner", "--sort=name"]
    rename = f"--transform=s,^usr,{name},"
    output("tar", "-czf", dist / f"{name}.tar.gz", *owner, rename, "-C", prefix.parent, "usr")


def rpm(root: Path, dist: Path) -> None:
    top, spec = root.with_name("rpm"), root.with_name("novasched.spec")
    own = ["/usr/share/novasched", "/usr/share/doc/novasched"]
    files = [f"/{path.relative_to(root)}" for path in root.rglob("*") if path.is_file()]
    lines = [
        "Name: novasched",
        f"Version: {VERSION}",
        "Release: 1",
        f"Summary: {SUMMARY}",
        f"License: {CRATE['license']}",
        "AutoReqProv: no",
        f"Requires: glibc >= {GLIBC}",
        # The binary must stay the one that the other packages have.
        "%global __os_install_post %{nil}",
        "%global _build_id_links none",
        "%description",
        f"{SUMMARY}.",
        "%install",
        f"cp -a {root}/usr %{{buildroot}}/",
        "%files",
        "%defattr(-,root,root,-)",
        *own,
        *(file for file in files if not file.startswith(tuple(own))),
    ]
    write(spec, "\n".join(lines) + "\n")
    output("rpmbuild", "--quiet", "-bb", "--define", f"_topdir {top}", spec)
    (built,) = top.rglob("*.rpm")
    shutil.copy(built, dist)


def deb(root: Path, dist: Path) -> None:
    fields = {
        "Package": "novasched",
        "Version": VERSION,
        "Architecture": output("dpkg", "--print-architecture").strip(),
        "Maintainer": "The novasched project",
        "Depends": f"libc6 (>= {GLIBC})",
        "Recommends": "ca-certificates",
        "Section": "net",
        "Priority": "optional",
        "Description": SUMMARY,
    }
    # Only Debian's zsh looks here, and it does not look in the usual place.
    zsh = root / "usr/share/zsh"
    (zsh / "site-functions").rename(zsh / "vendor-completions")
    files = sorted(path for path in root.rglob("*") if path.is_file())
    fields["Installed-Size"] = str(sum(file.stat().st_size for file in files) // 1024)
    sums = output("env", "-C", root, "md5sum", *(file.relative_to(root) for file in files))
    write(root / "DEBIAN/md5sums", sums)
    write(root / "DEBIAN/control", "".join(f"{key}: {value}\n" for key, value in fields.items()))
    for folder in (root, root / "DEBIAN"):
        folder.chmod(0o755)
    # Debian 10 and 11 cannot read the default of newer releases of Ubuntu.
    output("dpkg-deb", "--root-owner-group", "-Zxz", "--build", root, dist)


def main(dist: Path) -> None:
    (wheel,) = dist.glob("*.whl")
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch, "root")
        lay_out(wheel, root / "usr")
        tarball(root / "usr", dist)
        for unit in root.rglob("novasched.service"):
            unit.write_text(unit.read_text().replace("/usr/local/bin/", "/usr/bin/"))
        rpm(root, dist)
        deb(root, dist)
    files = sorted(dist.iterdir())
    sums = [f"{hashlib.sha256(it.read_bytes()).hexdigest()}  {it.name}\n" for it in files]
    write(dist / "SHA256SUMS", "".join(sums))


if __name__ == "__main__":
    main(Path(sys.argv[1]))

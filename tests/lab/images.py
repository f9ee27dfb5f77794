"""Local stand-ins for the official images, for machines that can pull none. Needs root."""

import functools
import os
import platform
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path

from lab.process import LabError, run

RUNTIME = "novasched-standin-debian"
RABBITMQ = "novasched-standin-rabbitmq"
MARIADB = "novasched-standin-mariadb"
CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"


def exists(image: str) -> bool:
    return bool(run(["docker", "images", "--quiet", image]).strip())


@functools.cache
def runtime() -> str:
    """A minimal system of this machine's own release, so that what is built here runs in it."""
    if not exists(RUNTIME):
        if not shutil.which("debootstrap"):
            raise LabError("debootstrap is not installed: apt-get install debootstrap")
        release = platform.freedesktop_os_release()["VERSION_CODENAME"]
        mirror = run(["apt-get", "indextargets", "--format=$(REPO_URI)", f"Codename: {release}"])
        with tempfile.TemporaryDirectory() as folder:
            root = Path(folder, "root")
            # In a mount namespace of its own, so that its /proc goes with it however it ends.
            bootstrap = ["unshare", "--mount", "debootstrap", "--variant=minbase"]
            run([*bootstrap, release, root, *mirror.split()[:1]])
            unwanted = [f"--exclude=./{path}/*" for path in ("var/cache/apt", "usr/share/doc")]
            run(["tar", "-C", root, *unwanted, "-cf", f"{folder}/root.tar", "."])
            run(["docker", "import", f"{folder}/root.tar", RUNTIME])
    return RUNTIME


def rabbitmq() -> str:
    """This machine's RabbitMQ, set up as the official image is: `guest` may connect from afar."""
    if not exists(RABBITMQ):
        folders = [Path("/usr/lib/erlang"), Path("/usr/lib/rabbitmq")]
        programs = [*folders[0].glob("erts-*/bin/beam.smp"), *folders[0].glob("erts-*/bin/epmd")]
        programs += folders[0].glob("lib/*/priv/lib/*.so")
        derive(
            RABBITMQ,
            [*folders, *libraries(programs)],
            "ENV HOME=/var/lib/rabbitmq LC_ALL=C.UTF-8 RABBITMQ_LOGS=- RUNNING_UNDER_SYSTEMD=true",
            "ENV PATH=/usr/lib/erlang/bin:/usr/lib/rabbitmq/bin:/usr/sbin:/usr/bin:/sbin:/bin",
            "RUN mkdir -p /etc/rabbitmq /var/lib/rabbitmq /var/log/rabbitmq"
            " && echo 'loopback_users.guest = false' > /etc/rabbitmq/rabbitmq.conf",
            'CMD ["rabbitmq-server"]',
        )
    return RABBITMQ


def mariadb() -> str:
    """This machine's MariaDB, which makes a database and its account as the official image does."""
    if not exists(MARIADB):
        programs = [Path("/usr/sbin/mariadbd"), Path("/usr/bin/my_print_defaults")]
        tools = [Path("/usr/bin/mariadb-install-db"), *Path("/usr/share").glob("mysql")]
        tools += Path("/usr/share").glob("mariadb")
        account = "$MARIADB_USER@'%'"
        # The server reads one statement from each line.
        statements = [
            "CREATE DATABASE IF NOT EXISTS $MARIADB_DATABASE",
            f"CREATE OR REPLACE USER {account} IDENTIFIED BY '$MARIADB_PASSWORD'",
            f"GRANT ALL ON $MARIADB_DATABASE.* TO {account}",
        ]
        first_start = "; ".join(f'echo "{statement};"' for statement in statements)
        options = "--user=root --datadir=/var/lib/mysql --skip-name-resolve"
        derive(
            MARIADB,
            [*programs, *tools, *libraries(programs)],
            "RUN mkdir -p /run/mysqld /var/lib/mysql",
            f"CMD mariadb-install-db {options} --skip-test-db --force"
            f" && ({first_start}) > /tmp/first.sql"
            f" && exec mariadbd {options} --init-file=/tmp/first.sql",
        )
    return MARIADB


def prebuilt(image: str, binary: Path) -> str:
    """A build image that already holds the binary."""
    return derive(image, [Path(CERTIFICATES), binary], f"RUN mv {binary} /usr/local/bin/novasched")


def toolchain(target: str) -> str:
    """A build image with this machine's Rust, linker and crates, and a warm target folder."""
    sysroot = Path(run(["rustc", "--print", "sysroot"]).strip())
    cargo_home = Path(os.environ.get("CARGO_HOME") or Path.home() / ".cargo")
    rust = [sysroot / "bin", sysroot / "lib", cargo_home / "registry", *cargo_home.glob("config*")]
    listing = ["apt-cache", "depends", "--recurse", "--installed", "--important"]
    wanted = set(re.findall(r"^[a-z]\S+", run([*listing, "gcc", "libc6-dev"]), re.MULTILINE))
    installed = run(["dpkg-query", "--show", "--showformat=${Package}\\n"]).split()
    files = map(Path, run(["dpkg", "--listfiles", *wanted.intersection(installed)]).splitlines())
    gcc = {
        file.parent.resolve() / file.name for file in files if file.is_absolute() and file.is_file()
    }
    return derive(
        "novasched-standin-rust",
        [*rust, *gcc, Path(target), Path(CERTIFICATES)],
        f"ENV PATH={sysroot}/bin:/usr/bin:/bin CARGO_HOME={cargo_home} CARGO_NET_OFFLINE=true"
        f" CARGO_TARGET_DIR={target}",
        "RUN ln -sf gcc /usr/bin/cc",
    )


def libraries(programs: Iterable[Path]) -> list[Path]:
    """The shared libraries that some programs need and the minimal system lacks."""
    needed = set(re.findall(r"=> (/\S+)", run(["ldd", *programs])))
    script = 'for path; do test -e "$path" || echo "$path"; done'
    lacking = run(
        ["docker", "run", "--rm", "--network=none", runtime(), "sh", "-c", script, "sh", *needed]
    )
    links = [Path(path).parent.resolve() / Path(path).name for path in lacking.split()]
    return sorted({*links, *(link.resolve() for link in links)})


def derive(image: str, paths: Iterable[Path], *instructions: str) -> str:
    """Build an image from the minimal system, with some of this machine's files where they are."""
    with tempfile.TemporaryDirectory() as folder:
        archive = ["tar", "-C", "/", "--format=posix", "-cf", f"{folder}/files.tar"]
        run([*archive, *(path.relative_to("/") for path in paths)])
        lines = [f"FROM {runtime()}", "ADD files.tar /", *instructions, ""]
        Path(folder, "Dockerfile").write_text("\n".join(lines))
        run(["docker", "build", "--force-rm", "--tag", image, folder])
    return image


def compose_command() -> list[str]:
    """`docker compose`, or else the older `docker-compose`."""
    if not shutil.which("docker"):
        raise LabError("Docker is not installed: apt-get install docker.io docker-compose")
    plugin = subprocess.run(["docker", "compose", "version"], capture_output=True, check=False)
    return ["docker", "compose"] if plugin.returncode == 0 else ["docker-compose"]

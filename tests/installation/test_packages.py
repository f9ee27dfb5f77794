"""What `scripts/package` has made in NOVASCHED_DIST. `scripts/check-install dist` runs this."""

import os
import re
import sys
import zipfile
from pathlib import Path

import pytest
import yaml

from lab import images, manual
from lab.nova import Nova
from lab.process import Process, run

pytestmark = pytest.mark.long

#: Each is what docs/installing.md says, in a Debian that has no Rust.
INSTALL = {
    "deb": "apt-get install -y --no-install-recommends /dist/novasched_*.deb",
    "tarball": "tar -xf /dist/novasched-*.tar.gz -C /usr/local --strip-components=1",
    "wheel": "apt-get update && apt-get install -y --no-install-recommends python3-venv"
    " && python3 -m venv /venv && /venv/bin/pip install --no-index /dist/novasched-*.whl",
}
USE = """
    set -e; PATH=/venv/bin:$PATH; cd $(mktemp -d); id -un
    novasched init; novasched serve --cloud cloud.yaml 2>log & worker=$!
    until grep -q 'ready to schedule' log; do kill -0 $worker; sleep 0.1; done
    novasched request --flavor gpu; kill $worker; wait $worker
"""


@pytest.fixture(scope="module")
def dist():
    return Path(os.environ["NOVASCHED_DIST"]).resolve()


def only(folder, pattern):
    (path,) = folder.glob(pattern)
    return path


def test_all_packages_hold_one_binary_for_an_old_glibc(dist, tmp_path):
    assert run(["env", "-C", dist, "sha256sum", "-c", "SHA256SUMS"]).count(": OK") == 4
    deb, rpm, tar = (tmp_path / kind for kind in ("deb", "rpm", "tar"))
    run(["dpkg", "-x", only(dist, "*.deb"), deb])
    run(["rpm", "--install", "--nodeps", "--root", rpm, only(dist, "*.rpm")])
    (tar / "usr").mkdir(parents=True)
    run(["tar", "-xf", only(dist, "*.tar.gz"), "-C", tar / "usr", "--strip-components=1"])
    with zipfile.ZipFile(only(dist, "*manylinux_2_28*.whl")) as wheel:
        (script,) = [name for name in wheel.namelist() if "/scripts/" in name]
        binary = wheel.read(script)

    for root, folder in [(deb, "/usr"), (rpm, "/usr"), (tar, "/usr/local")]:
        usr = root / "usr"
        assert (usr / "bin/novasched").read_bytes() == binary
        unit = (usr / "lib/systemd/system/novasched.service").read_text()
        assert f"\nExecStart={folder}/bin/novasched serve" in unit
        assert "[novasched]" in (usr / "share/novasched/nova.conf.sample").read_text()
        assert "--flavor" in (usr / "share/bash-completion/completions/novasched").read_text()
        page = run(["man", "--warnings", "-l", usr / "share/man/man1/novasched.1.gz"])
        assert ("NOVASCHED PLAN DRAIN" in page, "--evacuate" in page) == (True, True)
    needed = re.findall(r"GLIBC_2\.(\d+)", run(["objdump", "-T", deb / "usr/bin/novasched"]))
    assert max(map(int, needed)) <= 28


@pytest.mark.parametrize("package", INSTALL)
def test_it_answers_in_a_clean_debian_as_a_user_who_is_not_root(dist, bare_broker, package):
    script = f"""
        set -e; if command -v cargo; then exit 1; fi; {INSTALL[package]}
        setpriv --reuid=nobody --regid=nogroup --clear-groups sh -c "$0"
    """
    flags = ["--rm", "--network=host", f"--volume={dist}:/dist:ro"]
    flags += ["--volume=/etc/apt/apt.conf.d:/etc/apt/apt.conf.d:ro"]
    flags += [f"--env=NOVASCHED_TRANSPORT_URL={bare_broker.url()}"]
    flags += ["--env=OS_NOVASCHED__HTTP_LISTEN=off"]
    printed = run(["docker", "run", *flags, images.runtime(), "sh", "-c", script, USE])
    assert re.search(r"^nobody$.* gpu-\d", printed, re.MULTILINE | re.DOTALL), printed


def test_the_wheel_beside_nova_boots_a_server(dist, stack, tmp_path):
    """By the recipe for openstack-ansible."""
    nova_bin, pip = Path(sys.prefix, "bin"), [sys.executable, "-m", "pip"]
    recipe = yaml.safe_load(manual.blocks("docs/installing.md", "yaml")[-1])
    (package,) = recipe["nova_user_pip_packages"]
    command = recipe["nova_scheduler_init_overrides"]["Service"]["ExecStart"]
    stock = (nova_bin / "nova-scheduler").read_bytes()
    run([*pip, "install", "--no-index", package.replace("WHEEL_URL", only(dist, "*.whl").as_uri())])
    try:
        with Nova(stack, ["compute1"]) as nova:
            nova.discover_hosts()
            _, config = stack.write_config("wheel", stack.novasched_config("ask"))
            (tmp_path / "nova.conf").symlink_to(config)
            argv = command.replace("{{ nova_bin }}", str(nova_bin)).split()
            env = {"HOME": str(tmp_path)}
            with Process("wheel", argv, stack.folder, env, "ready to schedule") as worker:
                assert nova.boot(nova.add_flavor("small"))[0]["host"] == "compute1"
                assert "outcome=placed" in worker.log()
    finally:
        run([*pip, "uninstall", "--yes", "novasched"])
    assert (nova_bin / "nova-scheduler").read_bytes() == stock

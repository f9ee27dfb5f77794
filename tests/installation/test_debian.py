"""The worker under Debian's own nova.conf, unit and init script, which the test downloads."""

import os
import re
import shlex
from pathlib import Path

import pytest

from installation.machine import Inbox, private_machine
from lab import caller, conf, manual, seeding
from lab.cloud import Cloud, Host
from lab.driver import ask_driver
from lab.process import Process, novasched_binary, run

KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


def mirror():
    own = run(["apt-get", "indextargets", "--format=$(REPO_URI)", "Label: Debian"])
    found = os.environ.get("NOVASCHED_DEBIAN_MIRROR", own).split()
    assert found, "this machine's apt knows no mirror of Debian; set NOVASCHED_DEBIAN_MIRROR"
    return found[0]


@pytest.fixture(scope="module", params=["bookworm", "trixie"])
def packaged(request, tmp_path_factory):
    """The files of nova-common and nova-scheduler. The machine's own lists are left alone."""
    folder = tmp_path_factory.mktemp(request.param)
    (folder / "lists/partial").mkdir(parents=True)
    (folder / "sources").write_text(f"deb [signed-by={KEYRING}] {mirror()} {request.param} main\n")
    settings = {
        "Dir::Etc::sourcelist": folder / "sources",
        "Dir::Etc::sourceparts": "-",
        "Dir::State::lists": folder / "lists",
        "Dir::State::status": "/dev/null",
        "Dir::Cache": folder,
        "Acquire::Languages": "none",
        "Acquire::Retries": 3,
        "Acquire::IndexTargets::deb::DEP-11::DefaultEnabled": "false",
    }
    apt = ["env", "-C", folder, "apt-get", *(f"-o{key}={it}" for key, it in settings.items())]
    run([*apt, "update"])
    run([*apt, "download", "nova-common", "nova-scheduler"])
    for package in folder.glob("*.deb"):
        run(["dpkg", "-x", package, folder / "files"])
    return folder / "files"


def configured(packaged, stack, uncomment=False):
    """The packaged file, with the stack's addresses and accounts where the installer puts them."""
    text = (packaged / "usr/share/nova-common/nova.conf").read_text()
    if uncomment:
        text = re.sub(r"^#(\w+ =(?! <).*)$", r"\1", text, flags=re.MULTILINE)
    text = re.sub(r"http://(localhost|127\.0\.0\.1):5000", stack.keystone.url, text)
    text = text.replace("region_name = regionOne", "region_name =")
    own = stack.novasched_config("mirror")
    return text + conf.render(
        {section: own[section] for section in ("api_database", "database", "placement")}
        | {
            "DEFAULT": {
                "transport_url": own["DEFAULT"]["transport_url"],
                "service_down_time": seeding.SERVICE_DOWN_TIME,
                "host": f"debian-{caller.new_uuid()[:8]}",
            }
        }
    )


def test_the_unit_starts_a_worker_that_schedules_and_logs(packaged, stack):
    stack.seed(Cloud([Host("one")]))
    [unit] = packaged.rglob("nova-scheduler.service")
    script, *arguments = shlex.split(re.findall(r"^ExecStart=(.*)", unit.read_text(), re.M)[0])
    with private_machine() as machine:
        (logs := machine.root / "var/log/nova").mkdir()
        (file := machine.root / "nova.conf").write_text(configured(packaged, stack))
        (program := machine.root / "nova-scheduler").symlink_to(novasched_binary())
        systemd = Inbox(machine.root / "notify")
        systemd.open()
        machine.syslog.open()
        env = {"DAEMON": program, "CONFIG_FILE": file, "NOTIFY_SOCKET": systemd.path}
        env = {name: str(value) for name, value in env.items()} | {"USE_SYSLOG": "yes"}
        argv = machine.command(packaged / Path(script).relative_to("/"), *arguments)
        with Process(packaged.parent.name, argv, stack.folder, env) as worker:
            worker.wait_for(lambda: systemd.find("READY=1"), "the word to systemd")
            assert stack.caller().ranking() == ["one"]
            worker.wait_for(lambda: machine.syslog.find("outcome=placed"), "syslog's line")
            assert worker.stop() == 0
        systemd.close()
        log = (logs / "nova-scheduler.log").read_text()
        assert ("outcome=placed" in log, " ERROR " in log) == (True, False), log


def test_the_manuals_override_replaces_the_units_command(packaged, stack, tmp_path):
    stack.seed(Cloud([Host("one")]))
    [unit] = packaged.rglob("nova-scheduler.service")
    [override] = manual.blocks("docs/installing.md", "systemd")
    override = override.replace("/usr/bin/novasched", str(novasched_binary()))
    (tmp_path / unit.name).write_text(unit.read_text())
    (folder := tmp_path / f"{unit.name}.d").mkdir()
    (folder / "override.conf").write_text(override)
    # It fails on a unit with two commands, and on Debian's, whose script is missing here.
    run(["systemd-analyze", "verify", "--man=no", tmp_path / unit.name])

    (tmp_path / ".nova").mkdir()
    (tmp_path / ".nova/nova.conf").write_text(configured(packaged, stack))
    argv = re.findall(r"^ExecStart=(.+)", override, re.M)[0].split()
    env = {
        "HOME": str(tmp_path),
        "OS_DEFAULT__LOG_DIR": "",
        "OS_DEFAULT__STATE_PATH": str(tmp_path),
    }
    with Process(f"{packaged.parent.name}-override", argv, stack.folder, env, "ready to schedule"):
        assert stack.caller().ranking() == ["one"]


def test_every_default_that_the_file_shows_may_be_uncommented(packaged, stack):
    [reading] = ask_driver("conf", [{"worker": configured(packaged, stack, uncomment=True)}])
    assert reading["errors"] == []

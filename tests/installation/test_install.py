"""What a new user starts with: the demo, `init`, completions and the systemd unit."""

import os
import re
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import psutil
import pytest

from lab.process import PATIENCE, ROOT, Process, novasched_binary, run
from lab.site import SAMPLE

UNIT = ROOT / "config/novasched.service"


def demo(**env):
    env = {"NOVASCHED_BIN": str(novasched_binary()), "NOVASCHED_TRANSPORT_URL": ""} | env
    return subprocess.run(
        [ROOT / "scripts/demo"], env=os.environ | env, capture_output=True, text=True, check=False
    )


def test_the_demo_shows_answers_and_a_refusal_and_leaves_nothing():
    with tempfile.TemporaryDirectory() as scratch:
        done = demo(TMPDIR=scratch)
        assert done.returncode == 0, done.stdout + done.stderr
        assert re.search(r"west-\d\d.*pinned-\d.*gpu-\d.*No valid host", done.stdout, re.DOTALL)
        assert list(Path(scratch).iterdir()) == []
        folders = [process.info["cwd"] or "" for process in psutil.process_iter(["cwd"])]
        assert not [folder for folder in folders if folder.startswith(scratch)]


def test_the_demo_takes_a_given_broker_unless_a_scheduler_is_on_it(site):
    done = demo(**site.env)
    assert (done.returncode, "private RabbitMQ" in done.stdout) == (0, False), done.stderr
    site.serve(SAMPLE.read_text())
    done = demo(**site.env)
    assert (done.returncode, "a scheduler is using that broker" in done.stderr) == (1, True)


def test_a_lone_binary_writes_a_sample_and_serves_it(site):
    site.binary = shutil.copy(site.binary, site.folder)
    assert site.command("init").returncode == 0
    site.serve(None, 1, "--config-file", "novasched.conf")
    assert site.command("request", "--flavor", "gpu", "--count", "8").returncode == 0
    assert site.command("request", "--flavor", "gpu").returncode == 3


def test_init_overwrites_nothing(site):
    site.cloud_file.write_text("mine")
    done = site.command("init")
    assert (done.returncode, "cloud.yaml already exists" in done.stderr) == (1, True)
    assert [(file.name, file.read_text()) for file in site.folder.iterdir()] == [
        ("cloud.yaml", "mine")
    ]
    assert site.command("init", "new/folder").returncode == 0
    assert (site.folder / "new/folder/cloud.yaml").read_text() == SAMPLE.read_text()


def test_the_package_holds_every_file_that_the_binary_is_built_from():
    listing = ["cargo", "package", "--list", "--allow-dirty", "--manifest-path"]
    packaged = {ROOT / name for name in run([*listing, ROOT / "Cargo.toml"]).splitlines()}
    included = {
        (source.parent / name).resolve()
        for source in ROOT.glob("src/**/*.rs")
        for name in re.findall(r'include_(?:str|bytes)!\("([^"]+)"\)', source.read_text())
        if "tests" not in str(source.relative_to(ROOT))
    }
    assert SAMPLE in included
    assert included | {ROOT / "Cargo.lock"} <= packaged


def test_bash_completes_commands_and_flags():
    script = """source <("$0" completions bash); COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
                _novasched novasched "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[*]}" """
    for words, completion in [("req", "request"), ("request --fla", "--flavor")]:
        argv = ["bash", "-c", script, novasched_binary(), "novasched", *words.split()]
        assert run(argv).split() == [completion]


@pytest.mark.parametrize("shell", ["zsh", "fish"])
def test_other_shells_have_completions(shell):
    assert "extra-spec" in run([novasched_binary(), "completions", shell])


def test_systemd_accepts_the_unit_and_finds_it_hardened(tmp_path):
    unit = tmp_path / UNIT.name
    unit.write_text(UNIT.read_text().replace("/usr/local/bin/novasched", str(novasched_binary())))
    verified = subprocess.run(
        ["systemd-analyze", "verify", unit], capture_output=True, text=True, check=False
    )
    assert (verified.returncode, UNIT.name in verified.stderr) == (0, False), verified.stderr
    # Exposure runs from 0 to 100, and an ordinary unit scores over 90.
    run(["systemd-analyze", "security", "--offline=true", "--threshold=20", unit])


def test_a_worker_tells_systemd_once_it_can_answer(site):
    site.cloud_file.write_text(SAMPLE.read_text())
    with (
        tempfile.TemporaryDirectory() as short,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd,
    ):
        systemd.bind(f"{short}/notify")
        systemd.settimeout(PATIENCE)
        env = site.env | {"NOTIFY_SOCKET": f"{short}/notify"}
        with Process("worker", [site.binary, "serve", "--cloud", "cloud.yaml"], site.folder, env):
            assert b"READY=1" in systemd.recv(4096)
            assert site.command("request", "--flavor", "small").returncode == 0

"""Where the log goes, under the name nova-scheduler and with its flags and options."""

import json
import re

import pytest

from installation.machine import private_machine
from lab import conf
from lab.process import Process, run
from lab.site import SAMPLE

READY = "ready to schedule"


@pytest.fixture
def machine():
    with private_machine() as private:
        yield private


@pytest.fixture
def start(site, machine):
    def start(*flags, **options):
        (program := site.folder / "nova-scheduler").symlink_to(site.binary)
        site.cloud_file.write_text(SAMPLE.read_text())
        file = conf.write(site.folder / "nova.conf", {"DEFAULT": options})
        argv = machine.command(program, "--cloud", site.cloud_file, "--config-file", file, *flags)
        site.workers.append(Process("worker", argv, site.folder, site.env).spawn())
        return site.workers[-1]

    return start


def as_flags_and_as_options(switch):
    flags = [f"--{switch.replace('_', '-')}", "--syslog-log-facility", "LOG_LOCAL3"]
    options = {switch: True, "syslog_log_facility": "local3"}
    return pytest.mark.parametrize(("flags", "options"), [(flags, {}), ([], options)])


@as_flags_and_as_options("use_syslog")
def test_syslog_gets_each_line_even_after_its_restart(site, machine, start, flags, options):
    machine.syslog.open()
    worker = start(*flags, **options)

    line = worker.wait_for(lambda: machine.syslog.find(READY), READY)
    # LOG_LOCAL3 is facility 19, and 6 is the priority `info`.
    assert re.match(rf"<{19 * 8 + 6}>.* nova-scheduler\[{worker.pid}\]: .* INFO ", line)

    machine.syslog.close()
    machine.syslog.open()
    assert site.command("request", "--flavor", "small").returncode == 0
    worker.wait_for(lambda: machine.syslog.find("outcome=placed"), "the decision")


@as_flags_and_as_options("use_journal")
def test_the_journal_gets_each_line_with_its_fields(site, machine, start, flags, options):
    machine.journal.open()
    worker = start(*flags, **options)
    worker.wait_for(lambda: machine.journal.find(READY), READY)
    assert site.command("request", "--flavor", "small").returncode == 0

    entry = worker.wait_for(lambda: machine.journal.find("outcome=placed"), "the decision")
    fields = dict(line.split("=", 1) for line in entry.splitlines())
    assert f"[{fields.pop('REQUEST_ID')}]" in fields.pop("MESSAGE")
    assert fields == {
        "SYSLOG_IDENTIFIER": "nova-scheduler",
        "SYSLOG_FACILITY": "19",
        "PRIORITY": "6",
    }
    # systemd would put a second copy in the journal.
    assert worker.log() == ""


def test_without_either_it_starts_says_so_and_logs_to_standard_error(site, machine, start):
    worker = start("--use-syslog", "--use-journal", "--use-json", "--watch-log-file")
    worker.wait_for_log(READY)

    said = [json.loads(line)["message"] for line in worker.log().splitlines()]
    assert [line.split()[1] for line in said[:2]] == ["use_syslog", "use_journal"]
    check = [site.binary, "check", "--cloud", site.cloud_file, "--use-syslog"]
    assert "warning  log: [DEFAULT] use_syslog" in run(machine.command(*check), site.env)


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        (["--log-config-append=/etc/nova/logging.conf"], {"log_dir": "/var/log/none"}),
        ([], {"logdir": "/var/log/none"}),
    ],
)
def test_a_log_file_that_nova_would_not_open_does_not_stop_it(start, flags, options):
    worker = start(*flags, **options)
    worker.wait_for_log(READY)
    assert "cannot open the log file" in worker.log()

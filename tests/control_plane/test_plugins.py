"""Python filters and weighers: how they are found, what is shown of them, and how they fail."""

import json
import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nova
import psutil
import pytest
import requests
from nova import exception, objects

from lab import caller, conf
from lab.browser import Browser
from lab.cloud import Aggregate, Cloud, Group, Guest, Host, uuid_of
from lab.conf import Repeated
from lab.process import LOOPBACK, PATIENCE, free_port, novasched_binary, run_folder, wait_until
from lab.stack import MODES
from security.tools import JSON_LOG, findings, records, refusal_to_start

ALL_FILTERS = "nova.scheduler.filters.all_filters"
ALL_WEIGHERS = "nova.scheduler.weights.all_weighers"
FILTERS = ["ComputeFilter", "TroubleFilter", "ServerGroupAntiAffinityFilter"]
CONFIG = JSON_LOG | {
    "filter_scheduler": {
        "available_filters": Repeated([ALL_FILTERS, "lab.plugins.TroubleFilter"]),
        "enabled_filters": FILTERS,
        "weight_classes": [ALL_WEIGHERS, "lab.plugins.ShareWeigher"],
    },
    "novasched": {"http_listen": "off"},
}
APART = Group("apart", "anti-affinity", [uuid_of(f"member {n}") for n in range(3)])
RESIDENT = Guest(uuid_of("resident"))


@pytest.fixture(autouse=True)
def cloud(stack):
    hosts = [Host("big"), Host("small", cell=2, memory_mb=8192, guests=[RESIDENT]), Host("bare")]
    seeded = Cloud(hosts, [Aggregate("rack", ["big", "small"])], [APART])
    stack.seed(seeded)
    return seeded


def config(**own):
    return conf.merged(CONFIG, {"novasched": own})


def troubled(trouble, **fields):
    return caller.request_spec(hints={"trouble": trouble}, **fields)


def chosen(stack, spec=None):
    return stack.caller().select(spec or caller.request_spec())[0][0]


def pythons(worker):
    children = psutil.Process(worker.pid).children()
    return [child for child in children if child.status() != psutil.STATUS_ZOMBIE]


def whys(worker):
    return [record.get("why") for record in records(worker, event="decision")]


def hanging(worker):
    return int(worker.wait_for(lambda: re.search(r"hanging in (\d+)", worker.log()), "a hang")[1])


def about_plugins(stack, options):
    (found,) = (each for each in findings(stack, options) if each["subject"] == "plugins")
    return found["severity"], found["detail"]


@pytest.mark.parametrize("mode", MODES)
def test_a_plugin_that_raises_or_crashes_fails_only_its_own_request(stack, mode):
    before = stack.allocations()
    home = objects.Destination(cell=caller.cell_mapping(2), allow_cross_cell_move=True)
    with stack.novasched(mode, CONFIG) as worker:
        for trouble in ("raise", "crash"):
            move = troubled(trouble, instance=RESIDENT.uuid, requested_destination=home)
            # Nova's conductor leaves a moving guest unharmed only on this exception.
            with pytest.raises(exception.NoValidHost, match="The scheduler failed") as failure:
                stack.caller().select(move)
            assert "rack" not in str(failure.value)
            assert stack.allocations() == before
        with pytest.raises(exception.NoValidHost, match="Not on a Friday"):
            chosen(stack, troubled("refuse"))
        assert chosen(stack, troubled("print")).service_host == "big"
        (python,) = pythons(worker)
        shown = " ".join([*python.cmdline(), *python.environ().values()])

    raised, crashed, *_ = whys(worker)
    assert re.match(r"TroubleFilter raised ValueError: no rack for \w+ with \*\*\*", raised)
    assert "ended with exit status: 7 in TroubleFilter" in crashed
    assert "in host_passes" in worker.log()
    assert "a line that looks like an answer" in worker.log()
    assert not re.search("tenant-token|hush-hush|-secret", worker.log() + shown)
    wait_until(
        lambda: not python.is_running() or python.status() == psutil.STATUS_ZOMBIE, "its end"
    )


def test_other_requests_and_health_checks_go_on_while_a_plugin_hangs(stack):
    port = free_port()
    with (
        ThreadPoolExecutor() as pool,
        stack.novasched("mirror", config(http_listen=f"{LOOPBACK}:{port}")) as worker,
    ):
        hung = pool.submit(chosen, stack, troubled("hang"))
        pid = hanging(worker)
        assert chosen(stack).service_host == "big"
        assert requests.get(f"http://{LOOPBACK}:{port}/readyz", timeout=PATIENCE).ok
        assert not hung.done()
        os.kill(pid, signal.SIGKILL)
        assert isinstance(hung.exception(), exception.NoValidHost)


def test_a_plugin_that_hangs_is_ended_and_its_process_replaced(stack):
    with stack.novasched("mirror", config(python_timeout=3, python_processes=1)) as worker:
        with pytest.raises(exception.NoValidHost, match="The scheduler failed"):
            chosen(stack, troubled("hang"))
        assert not psutil.pid_exists(hanging(worker))
        assert chosen(stack).service_host == "big"
    assert "did not answer within 3 s in TroubleFilter" in whys(worker)[0]


def test_a_hanging_process_does_not_outlive_a_killed_worker(stack):
    with stack.novasched("mirror", CONFIG, "mirror") as worker:
        client = stack.caller("mirror").api().client.prepare(version="4.5", timeout=2)
        with ThreadPoolExecutor() as pool:
            pool.submit(
                client.call, caller.new_context(), "select_destinations", spec_obj=troubled("hang")
            )
            python = psutil.Process(hanging(worker))
        worker.signal(signal.SIGKILL)
        wait_until(lambda: not python.is_running() or python.status() == "zombie", "its end")
    stack.rabbit.ctl("purge_queue", "-p", "mirror", "scheduler")


def test_what_a_plugin_writes_ends_with_its_request_and_changes_reach_it(stack):
    with stack.novasched("mirror", config(count_claims_in_flight=False)):
        assert chosen(stack, troubled("scribble")).limits.vcpu == 1
        assert stack.caller().ranking() == ["big"]
        assert chosen(stack).limits.vcpu is None
        assert chosen(stack, troubled("owners")).service_host == "small"
        stack.database.query("DELETE FROM nova_api.aggregate_hosts WHERE host = 'big'")
        assert chosen(stack).service_host == "small"
        stack.database.query("UPDATE nova_cell2.compute_nodes SET free_ram_mb = 0")
        with pytest.raises(exception.NoValidHost, match="not enough hosts"):
            chosen(stack)


def test_a_server_group_holds_under_simultaneous_requests(stack, cloud):
    group = caller.server_group(APART, cloud)
    specs = [caller.request_spec(instance=it, instance_group=group) for it in APART.members]
    with stack.novasched("mirror", CONFIG), ThreadPoolExecutor() as pool:
        calls = [pool.submit(chosen, stack, spec) for spec in specs]
        hosts = [call.result().service_host for call in calls if not call.exception()]
    assert sorted(hosts) == ["big", "small"]


def test_plugins_are_shown_by_name_with_their_time(stack):
    url = f"http://{LOOPBACK}:{(port := free_port())}"
    with stack.novasched("mirror", config(http_listen=f"{LOOPBACK}:{port}")) as worker:
        chosen(stack)
        metrics = requests.get(f"{url}/metrics", timeout=PATIENCE).text
        with Browser(run_folder("browser")) as browser:
            browser.open(url)
            browser.wait_for_text("#decisions", "big")
            browser.click("#decisions tr:first-child")
            assert re.search(
                r"ShareWeigher\s+[\d.]+ ms", browser.wait_for_text("#report", "Time in")
            )
    (decision,) = records(worker, event="decision")
    assert re.fullmatch(r"TroubleFilter [\d.]+ ms; ShareWeigher [\d.]+ ms", decision["plugins"])
    assert 'novasched_plugin_seconds_count{plugin="TroubleFilter"} 1' in metrics

    argv = [novasched_binary(), "explain", *worker.argv[-2:], "--host", "bare"]
    argv += ["--vcpus", "1", "--memory", "1GiB", "--disk", "1GiB"]
    said = subprocess.run(argv, capture_output=True, text=True, timeout=PATIENCE, check=True).stdout
    assert re.search(r"TroubleFilter +3 -> 2 +1 +rejected by TroubleFilter +now +bare", said)
    assert re.search(r"BEST HOSTS .* Share\n", said)
    assert re.search(r"Time in Python:\n  TroubleFilter [\d.]+ ms\n  ShareWeigher", said)
    assert re.search(r"TroubleFilter +fails now", said)


def test_without_plugins_no_python_is_started(stack):
    assert about_plugins(stack, {})[0] == "ok"
    with stack.novasched("mirror") as worker:
        assert stack.caller().ranking()
        assert pythons(worker) == []


def test_check_says_when_it_could_not_look(stack, monkeypatch):
    monkeypatch.setenv("PATH", "/nonexistent")
    severity, detail = about_plugins(stack, {})
    assert (severity, detail[:27]) == ("warning", "could not look for weighers")
    problems = [each for each in findings(stack, CONFIG) if each["severity"] == "problem"]
    assert "set [novasched] python" in json.dumps(problems)
    named = about_plugins(stack, config(python=sys.executable))
    assert named == ("ok", f"{sys.executable} runs TroubleFilter, ShareWeigher")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"novasched": {"python": "/nonexistent/python"}}, "/nonexistent/python, which is to run"),
        ({"novasched": {"python": sys._base_executable}}, "No module named 'nova'"),
        ({"novasched": {"run_in_python": "RamWeigher"}}, "RAMWeigher"),
        ({"filter_scheduler": {"weight_classes": "lab.plugins.Nope"}}, "load lab.plugins.Nope: "),
        ({"filter_scheduler": {"enabled_filters": "Trouble"}}, "Trouble of enabled_filters"),
    ],
)
def test_a_class_that_cannot_be_loaded_stops_start_up_and_fails_check(stack, options, words):
    wrong = conf.merged(CONFIG, options)
    assert words in refusal_to_start(stack.novasched("mirror", wrong))
    problems = [each for each in findings(stack, wrong) if each["severity"] == "problem"]
    assert words in json.dumps(problems)


def test_classes_that_are_put_into_novas_packages_are_found(stack, tmp_path, monkeypatch):
    """The copy of Nova is made of links, but for the two packages that get a new file."""
    folders = ["", "scheduler", "scheduler/filters", "scheduler/weights"]
    original = Path(nova.__file__).parent
    for folder in folders:
        (tmp_path / "nova" / folder).mkdir()
    for folder in folders:
        for entry in (original / folder).iterdir():
            link = tmp_path / "nova" / folder / entry.name
            if not link.exists() and entry.name != "__pycache__":
                link.symlink_to(entry)
    (tmp_path / "nova/scheduler/weights/acme.py").write_text(
        "from nova.scheduler import weights\n"
        "class SmallestWeigher(weights.BaseHostWeigher):\n"
        "    def weight_multiplier(self, host): return -100\n"
        "    def _weigh_object(self, host, spec): return host.total_usable_ram_mb\n"
    )
    (tmp_path / "nova/scheduler/filters/acme.py").write_text(
        "from lab.plugins import TroubleFilter"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)

    with stack.novasched("mirror"):
        assert chosen(stack).service_host == "small"
    severity, detail = about_plugins(stack, {"filter_scheduler": {"enabled_filters": FILTERS}})
    assert (severity, detail.partition(" runs ")[2]) == ("ok", "TroubleFilter, SmallestWeigher")


def test_a_standalone_worker_runs_plugins_too(site, plain):
    site.env["OS_FILTER_SCHEDULER__WEIGHT_CLASSES"] = "lab.plugins.ShareWeigher"
    site.env["OS_ACME__SHARE_WEIGHT_MULTIPLIER"] = "-1"
    (worker,) = site.serve("hosts: [{name: 'h{n}', count: 3, vcpus: 8, memory: 8GiB, disk: 1TiB}]")
    for _ in range(3):
        plain.call({"vcpus": 1, "memory": "1GiB", "disk": "1GiB"})
    listed = plain.call({"action": "list"})["instances"]
    assert len(listed) == 3
    assert len({instance["host"] for instance in listed}) == 1
    assert "ShareWeigher" in worker.log()


@pytest.mark.parametrize(
    ("trouble", "words"),
    [
        ("refuse", 'refuses the request, and says "Not on a Friday."'),
        ("none", "TroubleFilter rejects"),
    ],
)
def test_explain_says_what_a_python_filter_did(site, trouble, words):
    site.env["OS_FILTER_SCHEDULER__AVAILABLE_FILTERS"] = "lab.plugins.TroubleFilter"
    site.env["OS_FILTER_SCHEDULER__ENABLED_FILTERS"] = "TroubleFilter"
    site.cloud_file.write_text("hosts: [{name: h, count: 3, vcpus: 8, memory: 8GiB, disk: 1TiB}]")
    order = ["--vcpus=1", "--memory=1GiB", f"--hint=trouble={trouble}"]
    done = site.command("explain", "--cloud=cloud.yaml", *order)
    assert (done.returncode, words in done.stdout) == (3, True), done.stdout + done.stderr

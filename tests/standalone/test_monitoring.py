"""Health, metrics, and the web page in real Chromium."""

import json
import re

import pytest
import requests
import yaml

from lab.browser import Browser
from lab.process import LOOPBACK, PATIENCE, ROOT, free_port, run_folder, wait_until
from lab.site import SAMPLE
from standalone.helpers import alike, place

TOKEN = "a-token-of-sufficient-length"
LARGE_CLOUD = """
hosts:
  - {name: "east-{nnnn}", count: 4000, zone: east, vcpus: 64, memory: 512GiB, disk: 4TiB}
  - {name: "west-{nnnn}", count: 5000, zone: west, vcpus: 64, memory: 512GiB, disk: 4TiB}
  - {name: "edge-{nnnn}", count: 1000, zone: edge, vcpus: 16, memory: 64GiB, disk: 1TiB}
"""


@pytest.fixture
def site(file_site):
    return file_site


def listen(site, cloud=None, count=1, address=f"{LOOPBACK}:0"):
    """Start workers with a listener, and return their URLs."""
    site.env["OS_NOVASCHED__HTTP_LISTEN"] = address
    workers = site.serve(cloud or SAMPLE.read_text(), count)
    return [re.search(r"listening on (\S+)", worker.log())[1] for worker in workers]


def get(url, **headers):
    with requests.Session() as session:
        session.trust_env = False
        return session.get(url, headers=headers, timeout=60)


def samples(url):
    lines = [line for line in get(f"{url}/metrics").text.splitlines() if line[0] != "#"]
    return {name: float(value) for name, value in (line.rsplit(" ", 1) for line in lines)}


@pytest.fixture(scope="module")
def browser():
    with Browser(run_folder("browser")) as running:
        yield running


def test_workers_take_a_port_each_and_are_ready_only_while_they_consume(site, bare_broker):
    port = free_port()
    urls = listen(site, count=2, address=f"{LOOPBACK}:{port}")
    assert len(set(urls)) == 2
    assert f"http://{LOOPBACK}:{port}" in urls
    assert site.command("health").stdout == "ready in standalone mode\n"

    bare_broker.ctl("stop_app")
    try:
        wait_until(lambda: site.command("health").returncode == 1, "the worker to notice")
        health = json.loads(site.command("health", "--json").stdout)
        assert health == {"ready": False, "mode": None, "why": "not consuming from the broker"}
        assert get(f"http://{LOOPBACK}:{port}/healthz").status_code == 200
    finally:
        bare_broker.ctl("start_app")
    for url in urls:
        probe = ["health", "--address", url.removeprefix("http://")]
        wait_until(lambda probe=probe: site.command(*probe).returncode == 0, "it to recover")

    for worker in site.workers:
        worker.stop()
    gone = site.command("health")
    assert (gone.returncode, "no worker answers" in gone.stdout) == (1, True)


def test_metrics_count_outcomes_and_hold_all_that_the_alerts_use(site, plain):
    (url,) = listen(site)
    plain.call_all([{"flavor": "small"}] * 3 + [{"vcpus": 1, "memory": "8TiB"}])
    plain.call(b"not JSON")
    found = samples(url)
    assert found['novasched_decisions_total{outcome="placed"}'] == 3
    assert found['novasched_decisions_total{outcome="refused"}'] == 1
    (refusal,) = [name for name in found if name.startswith("novasched_refusals_total")]
    assert re.search(r'step="Placement",cause=".*MEMORY_MB', refusal)
    assert found['novasched_request_seconds_count{phase="claim"}'] == 3
    assert found["novasched_rejected_messages_total"] == 1
    assert (found["novasched_nodes"], found["novasched_cells_down"]) == (46, 0)

    (group,) = yaml.safe_load((ROOT / "config/alerts.yml").read_text())["groups"]
    panels = json.loads((ROOT / "config/grafana.json").read_text())["panels"]
    queries = [*group["rules"], *(target for panel in panels for target in panel["targets"])]
    used = set(re.findall(r"novasched_\w+", json.dumps(queries)))
    assert len(used) > len(panels)
    assert used <= {name.partition("{")[0] for name in found}


def test_without_a_token_only_loopback_is_served(site):
    (url,) = listen(site)
    assert get(f"{url}/page/fleet").status_code == 200
    assert get(f"{url}/page/fleet", Host="rebound.example").status_code == 403

    site.env["OS_NOVASCHED__HTTP_LISTEN"] = "0.0.0.0:0"
    refused = site.command("serve", "--cloud", str(site.cloud_file))
    assert refused.returncode == 1
    assert "http_token must be set" in refused.stderr


def test_a_token_guards_the_data_but_not_the_probes(site, browser):
    site.env["OS_NOVASCHED__HTTP_TOKEN"] = TOKEN
    (url,) = listen(site)
    for path in ("/page/plan", "/page/instances"):
        assert requests.post(url + path, json={}, timeout=PATIENCE).status_code == 401
    for path in ("/metrics", "/page/fleet", "/page/decisions", "/page/history"):
        assert get(url + path).status_code == 401
        assert get(url + path, Authorization=f"Bearer {TOKEN[:-1]}").status_code == 401
        assert get(url + path, Authorization=f"Bearer {TOKEN}").status_code == 200
    assert get(f"{url}/readyz").status_code == 200

    browser.open(url)
    browser.wait_for_text("#status", "http_token")
    browser.type("#login input", TOKEN)
    browser.click("#login button")
    browser.wait_for_text("#summary", "46 nodes")
    browser.open("about:blank")


def test_the_page_shows_decisions_as_text_and_explains(site, plain, browser):
    (url,) = listen(site)
    markup = "<img src=x onerror=alert(1)>"
    plain.call({"flavor": "small", "extra_specs": {f"capabilities:{markup}": "1"}})
    for flavor, count in [("large", 60), ("medium", 70), ("pinned", 9), ("gpu", 8), ("gpu", 1)]:
        plain.call({"flavor": flavor, "count": count})
    plain.call({"flavor": "large", "group": "web", "zone": "east", "count": 3})
    browser.errors()
    browser.open(url)
    browser.wait_for_text("#status", "ready, standalone")
    assert browser.wait_for_text("#summary", "guests") == "46 nodes · 2 zones · 150 guests"

    browser.click("#decisions tr:last-child")
    assert markup in browser.wait_for_text("#report", "ComputeCapabilitiesFilter")
    assert browser.evaluate("document.images.length") == 0
    browser.click("#decisions tr:first-child")
    browser.wait_for_text("#report", "RAMWeigher")
    assert browser.evaluate("document.querySelectorAll('.scores tr').length") == 5
    browser.screenshot(browser.folder / "decision.png")

    browser.type("#explain [name=flavor]", "gpu")
    browser.type("#explain [name=host]", "gpu-1")
    browser.click("#explain button")
    assert "gpu-1 fails PciPassthroughFilter" in browser.wait_for_text("#report", "asked about")
    browser.screenshot(browser.folder / "explain.png")
    assert len(site.stays()) == 150

    loaded = browser.evaluate("performance.getEntriesByType('resource').map((one) => one.name)")
    assert all(name.startswith(url) for name in loaded)
    assert browser.errors() == []
    browser.open("about:blank")


def test_the_page_shows_all_workers_decisions_a_hosts_instances_and_a_plan(site, plain, browser):
    site.env |= {"OS_DEFAULT__HOST": "far", "OS_NOVASCHED__HISTORY_DIR": str(site.folder / "far")}
    site.serve(
        alike(6, 'zone: "é\\"1"')
        + "- {name: off, vcpus: 8, memory: 8GiB, disk: 1TiB, disabled: true}"
    )
    for number in range(11):
        place(plain, host=f"h-{1 + number // 7}", name=f"<b>web{number}</b>")
    site.env |= {"OS_DEFAULT__HOST": "near", "OS_NOVASCHED__HISTORY_DIR": str(site.folder / "near")}
    (url,) = listen(site, site.cloud_file.read_text())
    metrics = get(f"{url}/metrics").content.decode()
    for zone, free in [('é\\"1', 37 * 1024), ("nova", 0)]:
        assert f'free_capacity{{zone="{zone}",resource_class="MEMORY_MB"}} {free}\n' in metrics

    browser.errors()
    browser.open(url)
    assert browser.wait_for_text("#decisions", "far").count("placed") == 11
    browser.evaluate(
        "(it => it.onclick({offsetX: 1, offsetY: 1}))(document.querySelectorAll('canvas')[1])"
    )
    assert "<b>web6</b>" in browser.wait_for_text("#report", "7 instances on h-1")
    browser.screenshot(browser.folder / "instances.png")
    browser.click("#plan button")
    assert "88% → 25%" in browser.wait_for_text("#report", "A plan of 7 moves")
    browser.screenshot(browser.folder / "plan.png")
    assert browser.errors() == []
    assert sum(stay["host"] == "h-1" for stay in site.stays()) == 7
    browser.open("about:blank")


def test_ten_thousand_hosts_fit_one_screen_and_can_be_searched(site, plain, browser):
    (url,) = listen(site, LARGE_CLOUD)
    plain.call({"vcpus": 8, "memory": "48GiB", "zone": "edge", "count": 150})
    browser.open(url)
    browser.wait_for_text("#summary", "10,000 nodes · 3 zones")
    assert browser.evaluate("fleet.getBoundingClientRect().bottom < innerHeight")
    browser.screenshot(browser.folder / "large.png")
    browser.type("#search", "west-4321")
    browser.wait_for_text("#node", "west-4321 is up")
    browser.open("about:blank")

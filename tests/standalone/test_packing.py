"""`strategy = pack` and `novasched simulate`, on traces that are made here."""

import json
import random
import uuid
from collections import Counter
from xml.etree import ElementTree

import pytest

from lab.process import run_folder
from lab.site import Site
from standalone.helpers import TINY, act, alike, hosts, offline, place

PACK = {"OS_NOVASCHED__STRATEGY": "pack"}
STACK = "[filter_scheduler]\nram_weight_multiplier = -1\ncpu_weight_multiplier = -1\n"
SIZES = [(1, 2), (2, 4), (2, 16), (4, 8), (8, 16), (8, 32), (16, 32)]
NUMA_HOSTS = """
hosts:
- name: h
  count: 12
  vcpus: 32
  memory: 96GiB
  disk: 1TiB
  allocation_ratios: {vcpus: 1}
  numa: {nodes: 2, huge_pages: [{size: 1GiB, total: 96GiB}]}
"""


@pytest.fixture
def desk():
    """A site without a broker."""
    return Site(run_folder("simulate"), "")


def churn(seed, count):
    """Rows of vcpus, memory_mb, cells, start and end."""
    rng = random.Random(seed)
    sizes = rng.choices(SIZES, [8, 8, 3, 6, 3, 2, 1], k=count)
    return [
        (vcpus, 1024 * gib, 1 + (vcpus > 8), start, start + 1 + int(rng.expovariate(1 / 120)))
        for start, (vcpus, gib) in enumerate(sizes)
    ]


def write(site, name, header, rows):
    lines = [header, *(",".join(map(str, row)) for row in rows)]
    (site.folder / name).write_text("\n".join(lines) + "\n")


def simulate(site, arguments="", status=0):
    files = ["--trace", "trace.csv", "--hosts", "hosts.csv"]
    done = site.command("simulate", *files, *arguments.split(), "--json")
    assert done.returncode == status, done.stderr
    return done.stderr if status else json.loads(done.stdout)


def test_the_measures_of_a_trace_that_can_be_followed_by_hand(desk):
    write(desk, "hosts.csv", "vcpus,memory_mb", [(4, 8192)])
    rows = [(1, 1024, 0, 9), (1, 1024, 0, 9), (4, 1024, 1, 9), (2, 1024, 2, 9), (4, 1024, 9, "")]
    write(desk, "trace.csv", "vcpus,memory_mb,start,end", rows)
    (desk.folder / "R&D.conf").write_text(STACK)
    found = simulate(desk, "current R&D.conf --chart chart.svg")
    spread, stacked = found["results"]

    assert (found["requests"], found["hosts"]) == (5, 2)
    assert spread["flavors"] == [
        {"flavor": "4 vCPU, 1GiB", "requests": 2, "refused": 1, "can_fit": True, "cause": None}
    ]
    assert (spread["vcpus_refused"], spread["hosts_needed"]) == (pytest.approx(4 / 12), 3)
    assert (spread["fill"]["placed"], spread["fill"]["stranded"]) == (2, 0.75)
    assert (stacked["refused"], stacked["hosts_needed"], stacked["fill"]["stranded"]) == (0, 2, 0)
    assert stacked["empty_hosts"] == pytest.approx(3 / 10)
    assert "R&D.conf" in "".join(ElementTree.parse(desk.folder / "chart.svg").getroot().itertext())


def test_packing_strands_less_than_spreading_or_stacking(desk):
    write(
        desk,
        "hosts.csv",
        "cell0_vcpus,cell0_memory_mb,cell1_vcpus,cell1_memory_mb",
        [(16, 49152) * 2],
    )
    (desk.folder / "stack.conf").write_text(STACK)
    stranded = Counter()
    for seed in range(4):
        write(desk, "trace.csv", "vcpus,memory_mb,cells", [row[:3] for row in churn(seed, 300)])
        found = simulate(desk, "current stack.conf pack --host-count 25 --no-hosts-needed")
        stranded.update({it["configuration"]: it["fill"]["stranded"] for it in found["results"]})
    assert stranded["pack"] < stranded["stack.conf"] < stranded["current"]


def test_it_says_what_has_no_effect_and_what_fits_nowhere(desk):
    write(desk, "hosts.csv", "vcpus,memory_mb,count", [(4, 8192, 1)])
    write(desk, "trace.csv", "vcpus,memory_mb,gpus", [(4, 1024, 0)] * 3 + [(1, 1024, 1)])
    (desk.folder / "slip.conf").write_text("[filter_scheduler]\nstrategy = pack\n")
    found = simulate(desk, "nova slip.conf")
    assert found["hosts"] == 1
    assert "did you mean [novasched] strategy?" in found["notes"][0]
    assert found["notes"][1] == "slip.conf gives just what nova does."
    assert "PGPU" in found["results"][0]["flavors"][1]["cause"]


def test_chance_follows_the_seed(desk):
    write(desk, "hosts.csv", "vcpus,memory_mb", [(32, 98304)])
    write(desk, "trace.csv", "vcpus,memory_mb,x,start,end", churn(1, 300))
    (desk.folder / "chance.conf").write_text("[filter_scheduler]\nhost_subset_size = 5\n")
    runs = [simulate(desk, f"chance.conf --no-hosts-needed --seed {seed}") for seed in (1, 1, 2)]
    assert runs[0] == runs[1]
    assert runs[0]["results"] != runs[2]["results"]
    assert "not used: x" in runs[0]["notes"][0]


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbfvCPUs;Memory (MB);Start;End\r\n2;4.096;0;1,5\r\n;;;\r\n4;8192,00;1;\r\n",
        "Requests\n\nRAM_GB\tvcpus\tstart\tend\n8\t4\t1\tNULL\n4\t2\t0\t2\n".encode("utf-16"),
        b"vcpus,memory,created_at,deleted_at\n2,4 GiB,2026-01-01,2026-01-03\n"
        b'"4",8GiB,2026-01-02 10:00\n',
    ],
)
def test_a_trace_is_read_as_people_save_it(desk, saved):
    write(desk, "hosts.csv", "vcpus,memory_mb", [(4, 8192)])
    write(desk, "trace.csv", "vcpus,memory_mb,start,end", [(2, 4096, 0, 2), (4, 8192, 1, "")])
    plain = simulate(desk, "--host-count 1")
    assert plain["results"][0]["flavors"][0]["flavor"] == "4 vCPU, 8GiB"
    (desk.folder / "trace.csv").write_bytes(saved)
    assert simulate(desk, "--host-count 1") == plain


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("a,b\n1,2\n", "no header row"),
        ("vcpus,memory_mb\n", "no requests"),
        ("vcpus,memory_mb\n1,512\n1.5,512\n", "line 3: vcpus is 1.5"),
        ("vcpus,memory_mb\n#N/A,512\n", 'line 2: vcpus is "#N/A"'),
        ("vcpus,memory_mb,memory_gb\n1,512,4\n", "two columns for the same memory"),
        ("vcpus,memory_mb\n1,\n", "line 2: memory_mb is missing"),
        ("vcpus,memory_mb\n1,4,096\n", "line 2: has more values"),
        ("vcpus,memory_mb,start,end\n1,512,5,4\n", "line 2: it ends before it starts"),
        ("vcpus,memory_mb,start\n1,512,01/02/2026\n", "line 2: start is"),
        ("vcpus,memory_mb,cells\n3,512,2\n", "line 2: "),
    ],
)
def test_a_bad_trace_is_refused_with_its_line(desk, text, why):
    write(desk, "hosts.csv", "vcpus,memory_mb", [(4, 8192)])
    (desk.folder / "trace.csv").write_text(text)
    assert why in simulate(desk, status=1)


@pytest.mark.parametrize("strategy", ["nova", "pack"])
def test_workers_refuse_what_the_simulation_does(site, plain, strategy):
    site.env["OS_NOVASCHED__STRATEGY"] = strategy
    (worker,) = site.serve(NUMA_HOSTS)
    rows, living, refused, in_use = churn(7, 400), {}, Counter(), 0
    for number, (vcpus, memory_mb, cells, start, end) in enumerate(rows):
        if number == 250:
            worker.stop()
            site.serve()
        if ended := [instance for instance, (_, until) in living.items() if until <= start]:
            act(plain, "release", instances=ended)
            living = {key: value for key, value in living.items() if key not in ended}
        specs = {"hw:numa_nodes": str(cells), "hw:mem_page_size": "1GB"}
        order = {"vcpus": vcpus, "memory": f"{memory_mb}MiB", "extra_specs": specs}
        reply = plain.call(order | {"instances": [instance := str(uuid.uuid4())]})
        if "error" in reply:
            refused[vcpus] += 1
        else:
            living[instance] = (hosts(reply)[0], end)
        in_use += len({host for host, _ in living.values()})

    write(site, "trace.csv", "vcpus,memory_mb,cells,start,end", rows)
    (result,) = offline(site, "simulate current --trace trace.csv --no-hosts-needed")["results"]
    assert result["refused"] == refused.total() > 0
    lost = sum(vcpus * count for vcpus, count in refused.items())
    assert result["vcpus_refused"] == pytest.approx(lost / sum(row[0] for row in rows))
    assert result["empty_hosts"] == pytest.approx(1 - in_use / (400 * 12))
    assert offline(site, "simulate --history --no-hosts-needed")["requests"] == len(living)


@pytest.mark.parametrize(
    ("scarce", "specs"),
    [
        ("resources: {PGPU: 2}", {"resources:PGPU": "1"}),
        ("child_providers: [{name: g, count: 2, resources: {VGPU: 1}}]", {"resources:VGPU": "1"}),
        ("devices: [{alias: gpu, count: 2}]", {"pci_passthrough:alias": "gpu:1"}),
        ("traits: [CUSTOM_FAST]", {"trait:CUSTOM_FAST": "required"}),
    ],
)
def test_a_scarce_host_is_kept_for_its_guests_even_after_a_restart(site, plain, scarce, specs):
    site.env |= PACK
    cloud = alike(3) + f"- {{name: a-rare, vcpus: 8, memory: 8GiB, disk: 1TiB, {scarce}}}\n"
    cloud += 'pci_aliases: [{name: gpu, vendor_id: "10de", product_id: "1eb8"}]\n'
    (worker,) = site.serve(cloud)
    rare = TINY | {"memory": "4GiB", "extra_specs": specs}
    assert hosts(plain.call(rare)) == ["a-rare"]
    worker.stop()
    site.serve()

    leaders = offline(site, "explain --vcpus 1 --memory 1GiB")["report"]["leaders"]
    assert leaders[-1]["host"] == "a-rare"
    assert leaders[-1]["costs"] == [{"flavor": "custom (1 vCPU, 4GiB)", "instances": 1, "of": 1}]
    assert "a-rare" not in hosts(*(plain.call(TINY) for _ in range(24)))
    assert hosts(plain.call(rare)) == ["a-rare"]


def test_soft_groups_failed_builds_and_bursts_come_before_packing(file_site, plain):
    file_site.env |= PACK | {"OS_FILTER_SCHEDULER__MAX_IO_OPS_PER_HOST": "3"}
    failing = "- {name: a, vcpus: 8, memory: 8GiB, disk: 1TiB, compute: {failed_builds: 1}}\n"
    file_site.serve(alike(4) + failing)
    burst = Counter(hosts(plain.call(TINY | {"count": 7})))
    assert sorted(burst.values()) == [1, 3, 3]
    apart = [place(plain, group="web", policy="soft-anti-affinity") for _ in range(4)]
    assert len({act(plain, "show", instance=it)["host"] for it in apart} - {"a"}) == 4

"""Writes the fixtures that a released binary makes: `python -m compatibility.record BINARY`.

The committed ones are those of commit 0d53505. Record them again only to add a case, and only
with that commit's binary.
"""

import contextlib
import json
import re
import shutil
import socket
import sqlite3
import sys
from pathlib import Path
from typing import Any

from lab.plain import PlainClient
from lab.process import LOOPBACK, LabError, run_folder
from lab.rabbit import RabbitMQ
from lab.site import Site

FIXTURES = Path(__file__).parent / "fixtures"


def instance(number: int) -> str:
    return f"00000000-0000-0000-0000-{number:012}"


#: What the ledger holds: the numbers of the instances, and the order that placed them.
ORDERS: list[tuple[list[int], dict[str, Any]]] = [
    ([101], {"flavor": "medium", "extra_specs": {"trait:HW_CPU_X86_AVX2": "required"}}),
    ([102], {"flavor": "small", "extra_specs": {"resources:CUSTOM_LICENCE": "1"}}),
    ([103, 104], {"flavor": "pinned"}),
    ([105], {"flavor": "pinned", "extra_specs": {"hw:emulator_threads_policy": "isolate"}}),
    ([106], {"flavor": "pages"}),
    ([107], {"flavor": "pages", "memory": "1GiB", "extra_specs": {"hw:mem_page_size": "2MB"}}),
    ([108], {"flavor": "gpu"}),
    ([109], {"flavor": "vgpu"}),
    ([110], {"flavor": "nic"}),
    (
        [111, 112, 113],
        {"flavor": "small", "group": "web", "extra_specs": {"trait:HW_CPU_X86_AVX2": "required"}},
    ),
    ([114, 115], {"flavor": "small", "group": "batch", "zone": "west"}),
    ([116], {"flavor": "small", "group": "pairs", "zone": "west"}),
    ([117], {"flavor": "small", "group": "cache"}),
    ([118], {"flavor": "small", "group": "near", "zone": "east"}),
    ([119], {"flavor": "small", "group": "own", "policy": "anti-affinity", "zone": "east"}),
    # Placed twice, as an instance that is being moved is.
    ([120], {"flavor": "small", "zone": "east"}),
    ([120], {"flavor": "small", "zone": "west"}),
    # Released below, so that the journal names a record that is gone.
    ([121], {"flavor": "small"}),
]


#: What is asked of a worker on that ledger, in order: command lines, and plain messages.
SESSION: list[str | dict[str, Any]] = [
    {"action": "catalog"},
    f"request --flavor pinned --instance {instance(201)} --json",
    f"request --flavor medium --zone east --instance {instance(202)} --instance {instance(203)}",
    f"request --flavor gpu --instance {instance(204)} --project p --user u --json",
    f"request --vcpus 1 --memory 1GiB --hint same_host={instance(122)} --instance {instance(205)}",
    f"request --flavor small --group batch --instance {instance(206)} --json",
    f"request --flavor small --group own --policy anti-affinity --instance {instance(207)} --json",
    *(
        f"request {flags}{form}"
        for flags in [
            "--vcpus 1 --memory 2TiB",
            "--flavor vgpu --count 4",
            "--flavor small --group web --extra-spec trait:HW_CPU_X86_AVX2=required",
            "--flavor smal",
            "--flavor small --zone eats",
            "--flavor small --group wbe",
            "--flavor small --group web --policy affinity",
            "--flavor small --extra-spec hw:numa_nodes=2",
            "--vcpus 1",
        ]
        for form in ("", " --json")
    ),
    f"release {instance(103)} {instance(120)}",
    f"release {instance(106)} {instance(121)}",
    f"release {instance(108)} {instance(111)} {instance(121)} --json",
    {"action": "release", "instances": [instance(110), instance(999)]},
    # These take what the old ledger's instances have given back.
    {"flavor": "pinned", "instances": [instance(208)]},
    {"flavor": "pages", "memory": "16GiB", "instances": [instance(209)]},
    {"flavor": "nic", "instances": [instance(210), instance(211)]},
    {
        "flavor": "small",
        "group": "web",
        "extra_specs": {"trait:HW_CPU_X86_AVX2": "required"},
        "instances": [instance(212)],
    },
    {"flavor": "medium", "dry_run": True},
    {"flavor": "nic", "dry_run": True},
    {"flavor": "gpu", "count": 3},
    {"flavour": "small"},
    {"flavor": "small", "zone": "eats"},
    {"action": "boot"},
    {"action": "update_instance_info", "host": "gpu", "instances": [instance(213)]},
    {"action": "sync_instance_info", "host": "arm", "instances": []},
    {"action": "delete_instance_info", "host": "gpu", "instance": instance(109)},
    {"action": "update_aggregates"},
]


def run_session(site: Site, client: PlainClient, cloud: str) -> list[dict[str, Any]]:
    """Start a worker on the released ledger. Return every answer, and last the ledger's records."""
    shutil.copy(FIXTURES / "cloud.ledger", site.ledger_file)
    site.serve(cloud)
    answers = [
        answer_of(site, step)
        if isinstance(step, str)
        else {"message": step, "reply": client.call(step)}
        for step in SESSION
    ]
    with contextlib.closing(sqlite3.connect(site.ledger_file)) as ledger:
        rows = ledger.execute("SELECT uuid, record FROM instances ORDER BY uuid").fetchall()
    answers.append({"ledger": [[uuid, json.loads(record)] for uuid, record in rows]})
    return list(json.loads(re.sub(r"req-[0-9a-f-]{36}", "REQUEST_ID", json.dumps(answers))))


def answer_of(site: Site, command: str) -> dict[str, Any]:
    done = site.command(*command.split())
    stdout = json.loads(done.stdout) if done.stdout and "--json" in command else done.stdout
    return {"command": command, "status": done.returncode, "stdout": stdout, "stderr": done.stderr}


def json_lines(values: list[dict[str, Any]]) -> str:
    return "".join(json.dumps(value, separators=(",", ":")) + "\n" for value in values)


def write_ledger(binary: Path, broker: RabbitMQ) -> None:
    messages = [order | {"instances": list(map(instance, numbers))} for numbers, order in ORDERS]
    messages.append({"action": "release", "instances": [instance(121)]})
    messages.append({"action": "update_instance_info", "host": "arm", "instances": [instance(122)]})
    with Site(run_folder("record"), broker.url(), binary) as site:
        site.serve((FIXTURES / "cloud.yaml").read_text())
        with contextlib.closing(PlainClient(broker.amqp_url())) as client:
            for message in messages:
                if "error" in (reply := client.call(message)):
                    raise LabError(f"{message} got {reply}")
    with contextlib.closing(sqlite3.connect(site.ledger_file)) as ledger:
        ledger.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    shutil.copy(site.ledger_file, FIXTURES / "cloud.ledger")


def write_offline_answers(binary: Path) -> None:
    folder = run_folder("record")
    shutil.copytree(FIXTURES, folder, dirs_exist_ok=True)
    for conf in folder.glob("*.conf"):
        conf.chmod(0o600)
    with socket.socket() as no_broker:
        no_broker.bind((LOOPBACK, 0))
        address = f"{LOOPBACK}:{no_broker.getsockname()[1]}"
        site = Site(folder, f"rabbit://user:password@{address}/", binary)
        del site.env["OS_NOVASCHED__HTTP_LISTEN"]

        snapshot = site.command("snapshot", "--cloud", "cloud.yaml").stdout
        for place in (folder, FIXTURES):
            (place / "snapshot.yaml").write_text(snapshot)
        (folder / "captured.yaml").write_text(f"captured: 2026-01-02T03:04:05Z\n{snapshot}")

        lines = (FIXTURES / "commands.txt").read_text().splitlines()
        commands = [line + flag for line in lines if line[0] != "#" for flag in ("", " --json")]
        answers = json_lines([answer_of(site, command) for command in commands])
        (FIXTURES / "answers.jsonl").write_text(answers.replace(address, "BROKER"))


def main(binary: Path) -> None:
    with RabbitMQ(run_folder("record-broker")) as broker:
        if not (FIXTURES / "cloud.ledger").exists():
            write_ledger(binary, broker)
        with (
            Site(run_folder("record"), broker.url(), binary) as site,
            contextlib.closing(PlainClient(broker.amqp_url())) as client,
        ):
            answers = run_session(site, client, (FIXTURES / "cloud.yaml").read_text())
            (FIXTURES / "session.jsonl").write_text(json_lines(answers))
    write_offline_answers(binary)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())

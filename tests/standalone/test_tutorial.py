"""The tutorial's commands print what it says that they do."""

import os
import re
import subprocess

import pytest

from lab.process import PATIENCE, ROOT, Process

pytestmark = pytest.mark.quick

#: What differs from run to run.
CHANCE = r"[0-9a-f]{8}-[0-9a-f-]{27}|\d{4}-\d\d-\d\d \d\d:\d\d:\d\d"


def words(text):
    return [re.sub(CHANCE, "*", line).split() for line in text.strip().splitlines()]


def test_the_tutorial_works(site):
    text = (ROOT / "docs/tutorial.md").read_text().replace("fleet.ledger", f"'{site.ledger}'")
    env = site.env | {"PATH": f"{site.binary.parent}:{os.environ['PATH']}"}
    blocks = "".join(re.findall(r"```console\n(.*?)```", text, re.DOTALL)).replace("\\\n", "")
    steps = re.findall(r"^\$ (.*)\n((?:[^$\n].*\n)*)", blocks, re.MULTILINE)
    assert len(steps) > 20
    variables, wrong = "", []

    for command, shown in steps:
        script = ["bash", "-c", f"{variables}exec {command.removesuffix('&')}"]
        if re.match(r"(export )?\w+=", command):
            variables += f"{command}; "
        elif command.endswith("&"):
            name = f"worker{len(site.workers)}"
            site.workers.append(
                Process(name, script, site.folder, env, "ready to schedule").start()
            )
        else:
            done = subprocess.run(
                script,
                cwd=site.folder,
                env=os.environ | env,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                timeout=PATIENCE,
                check=False,
            )
            if sorted(words(done.stdout)) != sorted(words(shown)):
                wrong.append(f"$ {command}\n{done.stdout}")
    assert not wrong, "".join(wrong)

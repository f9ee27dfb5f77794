"""The manual's links, and the answers that it shows for commands that need no worker."""

import re
import subprocess

from lab import manual
from lab.process import ROOT, novasched_binary

PAGES = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in headings}


def test_every_link_leads_somewhere():
    links = [
        (page, *link.partition("#")[::2])
        for page in PAGES
        for link in re.findall(r"\]\(((?!http)[^) ]+)\)", page.read_text())
    ]
    assert links
    for page, path, anchor in links:
        target = page.parent / path if path else page
        assert target.exists(), (page.name, path)
        assert not anchor or anchor in anchors(target), (page.name, path, anchor)


def test_the_answers_for_the_sample_cloud_are_those_shown():
    examples = [
        block.split("\n", 1)
        for page in PAGES
        for block in manual.blocks(str(page), "console")
        if re.match(r"\$ novasched .*--cloud config/cloud.yaml", block)
    ]
    assert len(examples) >= 3
    for command, shown in examples:
        argv = [novasched_binary(), *command.split()[2:], "--ledger", ".run/no.ledger"]
        done = subprocess.run(argv, cwd=ROOT, capture_output=True, text=True, check=False)
        assert done.stdout.startswith(shown), command

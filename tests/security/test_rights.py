"""The rights that the manual asks for are those that every live test runs with."""

import re

from lab import rabbit, schemas
from lab.process import ROOT

MANUAL = (ROOT / "docs/security.md").read_text()


def test_the_brokers_permissions():
    documented = re.findall(r"^ +'(\^.*)'", MANUAL, re.MULTILINE)
    assert documented == [rabbit.WORKER.configure, rabbit.WORKER.write, rabbit.WORKER.read]


def test_the_databases_grants():
    documented = re.findall(r"^GRANT (.*) TO novasched;", MANUAL, re.MULTILINE)
    used = {re.sub(r"cell[1-9]", "cell1", grant) for grant in schemas.WORKER_GRANTS}
    assert set(documented) == used

"""A few cases against Nova's own functions, so that the commands that record keep working."""

import sys

from lab.process import ROOT, run


def oracle(name, *arguments):
    command = [sys.executable, "-m", f"parity.{name}", *arguments]
    return run(command, {"PYTHONPATH": str(ROOT / "tests")}).splitlines()


def test_instances_are_fitted_as_nova_fits_them():
    printed = oracle("fitting", "--cases", "50", "--flavors", "50")

    assert "fitting: 50 cases, 0 disagreements" in printed
    assert "constraints: 50 cases, 0 disagreements" in printed


def test_calls_are_translated_as_nova_translates_them():
    assert "20 cases, 0 disagreements" in oracle("translation", "--cases", "20", "--seed", "1")

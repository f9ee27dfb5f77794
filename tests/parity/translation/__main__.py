"""Prints, as one line of JSON a case, what Nova and novasched each make of generated calls.

Usage: python -m parity.translation DRIVER CASES SEED

Nova's configuration is global, so this is a process of its own. Whichever release of Nova it
imports is the judge.
"""

import importlib
import logging
import sys
import warnings

warnings.simplefilter("ignore")
logging.disable()
# Both must come before the rest of Nova is imported.
monkey_patch = importlib.import_module("nova.monkey_patch")
if hasattr(monkey_patch, "poison_eventlet"):
    monkey_patch.patch(backend="threading")
importlib.import_module("nova.objects").register_all()

importlib.import_module("parity.translation.cases").main(
    sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
)

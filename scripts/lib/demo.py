"""What `scripts/demo` shows. Standard library only."""

import contextlib
import os
import shlex
import sys
import tempfile
import uuid
from pathlib import Path

from lab.process import LabError
from lab.rabbit import RabbitMQ
from lab.site import SAMPLE, Site

PLACED, REFUSED = 0, 3


def show(site: Site, comment: str, arguments: str, expected: int = PLACED) -> None:
    print(f"\n# {comment}\n$ novasched {arguments}")
    done = site.command(*shlex.split(arguments))
    print(done.stdout + done.stderr, end="", flush=True)
    if done.returncode != expected:
        raise LabError(f"that exited with {done.returncode}, not {expected}")


def require_idle_broker(site: Site) -> None:
    """Our workers would take requests that are meant for a scheduler already there."""
    done = site.command("release", "--timeout", "5", str(uuid.uuid4()))
    if "cannot connect" in done.stderr:
        raise LabError(done.stderr.strip())
    if "no worker" not in done.stderr:
        raise LabError("a scheduler is using that broker; name another virtual host, or none")


def main() -> None:
    with contextlib.ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="novasched-demo-")))
        if not (url := os.environ.get("NOVASCHED_TRANSPORT_URL")):
            print("Starting a private RabbitMQ", flush=True)
            url = cleanup.enter_context(RabbitMQ(folder)).url()
        site = cleanup.enter_context(Site(folder, url))
        require_idle_broker(site)
        print("Starting two workers: novasched serve --cloud config/cloud.yaml", flush=True)
        site.serve(SAMPLE.read_text(), 2)

        trainer = uuid.uuid4()
        four_gpus = "request --flavor gpu --extra-spec pci_passthrough:alias=a100:4"
        show(site, "Three web servers, kept apart", "request --flavor medium --count 3 --group web")
        show(site, "Any size, in one zone", "request --vcpus 24 --memory 96GiB --zone west")
        show(site, "Pinned CPUs and huge pages", "request --flavor pinned")
        show(site, "All four GPUs of one host", f"{four_gpus} --instance {trainer}")
        show(site, "Two more do not fit, and it says why", f"{four_gpus} --count 2", REFUSED)
        show(site, "Free the first", f"release {trainer}")
        show(site, "Now they do", f"{four_gpus} --count 2")
    print("\nStopped and cleaned up. docs/standalone.md tells how to go on from here.")


if __name__ == "__main__":
    try:
        main()
    except LabError as error:
        sys.exit(f"The demo failed: {error}")
    except KeyboardInterrupt:
        sys.exit(130)

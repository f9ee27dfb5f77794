"""The recipes of docs/installing.md, on stand-ins for the installers' images."""

import secrets
import shutil
from contextlib import contextmanager

import pytest

from lab import images, manual
from lab.cloud import Cloud, Host
from lab.process import Process, novasched_binary, run, run_folder

PAGE = "docs/installing.md"


@contextmanager
def image(folder, dockerfile, *flags):
    name = f"novasched-test-{secrets.token_hex(4)}"
    (folder / "Dockerfile").write_text(dockerfile)
    run(["docker", "build", "--force-rm", "--tag", name, *flags, folder])
    try:
        yield name
    finally:
        run(["docker", "rmi", "--force", name])


@pytest.mark.parametrize("venv", ["/var/lib/kolla/venv", "/var/lib/openstack"])
def test_the_image_takes_the_place_of_the_stock_command(stack, venv):
    stack.seed(Cloud([Host("one")]))
    folder = run_folder("recipe")
    shutil.copy(novasched_binary(), folder / "novasched")
    _, config = stack.write_config("recipe", stack.novasched_config("ask"))
    config.chmod(0o644)
    stock = f"""
        FROM {images.runtime()}
        RUN mkdir -p {venv}/bin && cp /bin/echo {venv}/bin/nova-scheduler
        ENV PATH={venv}/bin:/usr/local/bin:/usr/bin:/bin
        USER nobody
    """
    (recipe,) = manual.blocks(PAGE, "dockerfile")
    flags = [] if venv in recipe else [f"--build-arg=VENV={venv}"]
    with (
        image(folder, stock) as base,
        image(folder, recipe, f"--build-arg=BASE={base}", *flags) as new,
    ):
        mount = f"--volume={config}:/etc/nova/nova.conf:ro"
        argv = ["docker", "run", "--rm", "--network=host", mount, new, "nova-scheduler"]
        with Process("container", argv, folder, ready_text="ready to schedule"):
            assert stack.caller().ranking() == ["one"]

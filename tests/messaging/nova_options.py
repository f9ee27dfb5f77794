"""Nova's own definitions of its options and flags. A program, since it sets Nova's global state.

`python -m messaging.nova_options names` prints src/config/nova_options.txt. With `options` it
describes every option, and with `flags` it parses each command line on its standard input.
"""

import contextlib
import importlib
import json
import sys
import tempfile
import textwrap
from importlib.metadata import entry_points
from typing import Any

import oslo_messaging
from keystoneauth1 import loading
from nova import config, rpc
from nova.conf import CONF
from oslo_config import cfg, types

from lab.process import LOOPBACK, free_port

SECTIONS = """DEFAULT api_database blazar:physical:host compute database filter_scheduler metrics
    neutron notifications oslo_messaging_notifications oslo_messaging_rabbit pci placement
    scheduler service_user workarounds"""
WITH_CREDENTIALS = ["neutron", "placement", "service_user"]
AUTH_TYPES = ["password", "v3password", "v3applicationcredential", "admin_token", "none"]
KINDS = {
    types.Boolean: "boolean",
    types.Integer: "integer",
    types.Float: "float",
    types.List: "list",
}
VALUES = {
    "boolean": ["true", "false", "", "2"],
    "integer": ["", "-1", "0", "1", "7", "70000", "5000000000", f"{10**30}", f"{-(10**30)}", "1.5"],
    "float": ["", "-1", "0", "0.25", "7", "1e200", "inf", "nan", "x"],
    "list": ["", "odd", "odd,,odder"],
    "multi": ["", "odd"],
    "string": ["", "odd"],
}


def register_as_the_scheduler_does() -> None:
    with tempfile.NamedTemporaryFile("w") as file:
        file.write(f"[DEFAULT]\ntransport_url = rabbit://{LOOPBACK}:{free_port()}/\n")
        file.flush()
        config.parse_args(["nova-scheduler", "--config-file", file.name])
    # Neither connects before it is used.
    target = oslo_messaging.Target(topic="scheduler", server="host")
    rpc.get_server(target, [])
    rpc.get_client(target)
    importlib.import_module("blazarnova.scheduler.filters.blazar_filter")
    for library in entry_points(group="oslo.config.opts"):
        if library.name in ("oslo.service.service", "oslo.service.periodic_task"):
            for group, options in library.load()():
                CONF.register_opts([each for each in options if each.dest not in CONF], group)


def registered(section: str) -> dict[str, tuple[Any, Any]]:
    """Each option with its default, by key."""
    found = (CONF if section == "DEFAULT" else CONF._groups[section])._opts
    return {
        key: (info["opt"], info.get("default", info["opt"].default)) for key, info in found.items()
    }


def credentials() -> dict[str, tuple[Any, Any]]:
    """keystoneauth registers these once it knows the `auth_type`."""
    options = [each for kind in AUTH_TYPES for each in loading.get_auth_plugin_conf_options(kind)]
    return {option.dest: (option, option.default) for option in reversed(options)}


def former_names(section: str, option: Any) -> list[tuple[str, str]]:
    return [(old.group or section, old.name or option.dest) for old in option.deprecated_opts]


def describe(section: str, option: Any, default: Any) -> dict[str, Any]:
    kinds = (name for kind, name in KINDS.items() if isinstance(option.type, kind))
    kind = "multi" if option.multi else next(kinds, "string")
    choices = list(getattr(option.type, "choices", None) or [])
    bounds = [getattr(option.type, end, None) for end in ("min", "max")]
    choices += [default] if isinstance(default, str) else []
    edges = [bound + step for bound in bounds if bound is not None for step in (-1, 0, 1)]

    def accepts(text: str) -> bool:
        with contextlib.suppress(ValueError):
            option.type(text)
            return True
        return False

    return {
        "place": (section, option.dest),
        "kind": kind,
        "default": default,
        "former": former_names(section, option),
        "accepts": {text: accepts(text) for text in [*VALUES[kind], *choices, *map(str, edges)]},
    }


def options() -> list[dict[str, Any]]:
    return [
        describe(section, *definition)
        for section in SECTIONS.split()
        for definition in (
            (credentials() if section in WITH_CREDENTIALS else {}) | registered(section)
        ).values()
    ]


def names() -> str:
    found: dict[str, set[str]] = {section: set() for section in SECTIONS.split()}
    for section in SECTIONS.split():
        for key, (option, _) in registered(section).items():
            for home, name in [(section, key), *former_names(section, option)]:
                found.get(home, set()).add(name)
    found[" ".join(WITH_CREDENTIALS)] = {
        name
        for key, (option, _) in credentials().items()
        for _, name in [("", key), *former_names("", option)]
    }
    return "".join(
        f"[{heading}]\n{textwrap.fill(' '.join(sorted(keys)), 120, break_on_hyphens=False)}\n"
        for heading, keys in found.items()
    )


def parse(arguments: list[str]) -> Any:
    """The options that flags can set, or the exit status."""
    CONF.clear()
    try:
        with contextlib.redirect_stdout(sys.stderr):
            config.parse_args(["nova-scheduler", *arguments], configure_db=False, init_rpc=False)
    except SystemExit as ending:
        return ending.code
    except cfg.Error:
        return 1
    return {each["opt"].dest: CONF[each["opt"].dest] for each in CONF._cli_opts}


def flags() -> dict[str, bool]:
    """Whether each takes a value."""
    return {flag: each.nargs != 0 for flag, each in CONF._oparser._option_string_actions.items()}


if __name__ == "__main__":
    register_as_the_scheduler_does()
    if sys.argv[1] == "names":
        print(names(), end="")
    elif sys.argv[1] == "options":
        print(json.dumps({"options": options(), "names": names(), "flags": flags()}))
    else:
        print(json.dumps([parse(arguments) for arguments in json.load(sys.stdin)]))

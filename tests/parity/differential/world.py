"""Everything that follows from one seed: settings, a cloud, and the calls to make on it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from random import Random

from nova import exception

from lab import past, plugins
from lab.cloud import Cloud, Guest, Host, uuid_of
from parity.differential import clouds, rules, settings
from parity.differential.case import Case
from parity.differential.features import FEATURES, Draft

CASES_PER_WORLD = 52


@dataclass
class World:
    seed: int
    settings: settings.Settings
    cloud: Cloud
    cases: list[Case]


def generate(seed: int) -> World:
    options = settings.generate(seed, clouds.HOST_NAMES)
    world = World(seed, options, clouds.generate(seed, options), [])
    rng = Random(f"cases {seed}")
    while len(world.cases) < CASES_PER_WORLD:
        case = _case(rng, world)
        try:
            case.request_spec(world.cloud)
        except exception.NovaException:
            continue  # The features contradict each other, and nova-api would have said so.
        _add(world, case)
    if settings.tries_shy_rules(seed):
        world.cases += [_plain_boot(seed, CASES_PER_WORLD + extra) for extra in range(6)]
        for _ in range(2):
            _add(world, replace(_plain_boot(seed, len(world.cases)), group="near"))
    # One of the two segments must lack the host that would win without the prefilter.
    for port in ("port-a", "port-b") if seed % 10 == 9 else ():
        case = _plain_boot(seed, len(world.cases))
        case.sends_uuids = True
        case.networks = [{"port_id": uuid_of(port), "network_id": None}]
        world.cases.append(case)
    # Last, so that no case moves a server that has been deleted.
    past.age(world.cloud, Random(f"past {seed}"), share=0.25)
    return world


def with_plugins(world: World) -> World:
    """Puts plugins among the world's rules, and runs those from PyPI as Python too."""
    rng, options = Random(f"plugins {world.seed}"), world.settings["filter_scheduler"]
    options["available_filters"].append("lab.plugins.habits")
    enabled = options["enabled_filters"]
    for name in [*(cls.__name__ for cls in plugins.habits()), *rules.OUT_OF_TREE]:
        if name not in enabled:
            enabled.insert(rng.randint(0, len(enabled)), name)
    weighers = options.get("weight_classes", ["nova.scheduler.weights.all_weighers"])
    options["weight_classes"] = [*weighers, *map(plugins.path, plugins.WEIGHERS)]
    world.cloud.has_requests = True
    world.settings["acme"] = {"share_weight_multiplier": 2.5}
    world.settings["novasched"]["run_in_python"] = list(rules.OUT_OF_TREE)
    return world


def _add(world: World, case: Case) -> None:
    world.cases.append(case)
    for group in world.cloud.groups:
        if group.name == case.group:
            case.hints["group"] = group.uuid
            group.members += [uuid for uuid in case.instances if uuid not in group.members]


def _plain_boot(seed: int, number: int) -> Case:
    """One that nearly every host could take, so that a rule has hosts to tell apart."""
    case = Case(number, [uuid_of(f"instance {seed} {number} 0")], sends_uuids=number % 2 == 0)
    case.properties = {"os_distro": clouds.DISTROS[number % len(clouds.DISTROS)]}
    return case


def _case(rng: Random, world: World) -> Case:
    number = len(world.cases)
    case = Case(number, [uuid_of(f"instance {world.seed} {number} 0")])
    case.flavor = {"vcpus": rng.choice([1, 2, 4]), "memory_mb": rng.choice([1024, 2048, 8192])}
    case.flavor["root_gb"] = rng.choice([10, 20, 40])
    draft = Draft(rng, world.settings, world.cloud, case)

    # Each feature leads in turn, so that none is left out of a short run.
    lead = FEATURES[(world.seed * CASES_PER_WORLD + number) % len(FEATURES)]
    extras = rng.sample(FEATURES, rng.choice([0, 0, 1, 1, 2]))
    operation = rng.choices(list(_OPERATIONS), list(_OPERATIONS.values()))[0]
    for step in dict.fromkeys([*extras, lead, operation]):
        step(draft)
        case.features.append(step.__name__)
    # Placement claims too much when an isolated group and the unnamed one share a provider's class.
    if case.extra_specs.get("group_policy") == "isolate":
        case.extra_specs.pop("resources:VGPU", None)
    _call_form(draft)
    return case


def boot(draft: Draft) -> None:
    """One new server: what a case is unless something else is made of it."""


def multi_create(draft: Draft) -> None:
    first = draft.case.instances[0]
    draft.case.instances += [uuid_of(f"{first} {n}") for n in range(draft.pick(1, 1, 2, 4))]


def _existing_server(draft: Draft, moving: bool) -> Host:
    """Make the case about a guest of the cloud, one of its group if it has a group."""
    groups = {member: group.name for group in draft.cloud.groups for member in group.members}
    fit: list[tuple[Host, Guest]] = [pair for pair in draft.guests() if pair[1].moving == moving]
    preferred = [pair for pair in fit if groups.get(pair[1].uuid) == draft.case.group]
    host, guest = draft.rng.choice(preferred or fit)
    draft.case.instances = [guest.uuid]
    draft.case.project = guest.project
    draft.case.group = groups.get(guest.uuid)
    for name in ("force_hosts", "force_nodes"):
        draft.case.spec_fields.pop(name, None)
    return host


def migrate(draft: Draft) -> None:
    host = _existing_server(draft, moving=True)
    draft.case.destination |= {"cell": host.cell}
    if draft.rng.random() < 0.6:
        draft.case.spec_fields["ignore_hosts"] = [host.name]


def resize_across_cells(draft: Draft) -> None:
    host = _existing_server(draft, moving=True)
    draft.case.destination |= {"cell": host.cell, "allow_cross_cell_move": True}


def evacuate(draft: Draft) -> None:
    host = _existing_server(draft, moving=False)
    draft.case.destination |= {"cell": host.cell}
    draft.case.spec_fields["ignore_hosts"] = [host.name]


def rebuild(draft: Draft) -> None:
    host = _existing_server(draft, moving=False)
    draft.case.destination = {}
    draft.case.hints["_nova_check_type"] = ["rebuild"]
    draft.case.spec_fields |= {"force_hosts": [host.name], "force_nodes": [host.node]}


_OPERATIONS: dict[Callable[[Draft], None], int] = {
    boot: 55,
    multi_create: 22,
    migrate: 5,
    resize_across_cells: 8,
    evacuate: 5,
    rebuild: 5,
}


def _call_form(draft: Draft) -> None:
    case = draft.case
    # With this weigher on, Nova fails on a group's second instance: it cannot load the first.
    if case.group and draft.settings["filter_scheduler"].get("image_props_weight_multiplier"):
        del case.instances[1:]
    several = len(case.instances) > 1
    case.version = draft.rng.choices(["4.5", "4.4", "4.3", "4.0"], [85, 5, 5, 5])[0]
    # Nova's own scheduler fails on this form with this prefilter, for want of `is_bfv`.
    if draft.settings["scheduler"]["query_placement_for_image_type_support"]:
        case.version = case.version.replace("4.0", "4.3")
    # And on a group in this form with this filter, for want of `policies`.
    filters = draft.settings["filter_scheduler"]["enabled_filters"]
    if case.group and "ServerGroupAffinityFilter" in filters:
        case.version = case.version.replace("4.0", "4.3")
    # The oldest form has no room for request groups or for a group's rules.
    if case.request_groups or case.group == "pairs":
        case.version = case.version.replace("4.0", "4.3")
    # Without UUIDs Nova loses count of a group's new members, and without claims of their devices.
    needs_uuids = several and bool(case.group or case.request_groups)
    if needs_uuids:
        case.version = max(case.version, "4.4")
    case.sends_uuids = needs_uuids or (case.version >= "4.4" and draft.rng.random() < 0.55)
    case.return_objects = case.version == "4.5" and draft.rng.random() < 0.97
    # After several instances Nova draws once more for the alternates, and the reply hides how.
    drawn = several and draft.settings["filter_scheduler"]["host_subset_size"]
    case.return_alternates = case.return_objects and not drawn and draft.rng.random() < 0.97

"""What happens to a member of a server group, step by step, and what each step shows."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from nova import exception, objects

from lab import caller
from lab.cloud import Cloud, Group
from lab.identity import ADMIN, User
from lab.process import LabError
from operations.servers import Outcome
from operations.world import AT_ONCE, CROSSES_CELLS, DOOMED, FAR, HOSTS, World


@dataclass(frozen=True)
class Policy:
    name: str
    #: Where a member's peers are: on hosts that make the policy change the scheduler's choice.
    peers: tuple[str, ...]
    max_server_per_host: int | None = None


POLICIES = {
    "affinity": Policy("affinity", ("h2",)),
    "anti-affinity": Policy("anti-affinity", ("h1",)),
    "two per host": Policy("anti-affinity", ("h1", "h1", "h2"), 2),
    "soft-affinity": Policy("soft-affinity", ("h2",)),
    "soft-anti-affinity": Policy("soft-anti-affinity", ("h1",)),
}


@dataclass(frozen=True)
class Story:
    plot: str
    policy: str
    has_peers: bool

    def __str__(self) -> str:
        return f"{self.plot}, {self.policy}, {'with peers' if self.has_peers else 'alone'}"

    @property
    def peers(self) -> tuple[str, ...]:
        if not self.has_peers:
            return ()
        if self.plot in EVACUATIONS and self.policy == "affinity":
            return (DOOMED,)
        return POLICIES[self.policy].peers


@dataclass
class Step:
    name: str
    outcomes: list[Outcome]
    #: Whether the group could then get another member on the host that this one was on before
    #: the step, and on the one that it is on now.
    admits: dict[str, bool] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.name}: {'; '.join(map(str, self.outcomes))} {self.admits or ''}"


class Life:
    """One telling of a story, with a group of its own."""

    def __init__(self, world: World, story: Story) -> None:
        self.world = world
        self.story = story
        self.steps: list[Step] = []
        self._servers = world.servers
        self._policy = POLICIES[story.policy]
        self._group = self._servers.add_group(self._policy.name, self._policy.max_server_per_host)
        self._members: dict[str, Outcome] = {}
        for host in story.peers:
            self.boot(f"a peer on {host}", host=host)
        #: The server that the story is about.
        self.member = ""
        #: Why the story could not be told to its end.
        self.mishap: LabError | None = None

    @property
    def now(self) -> Outcome:
        return self._members[self.member]

    def live(self, plot: "Plot") -> None:
        try:
            plot(self)
        except LabError as error:
            self.mishap = error

    def free_host(self) -> str:
        """The worst host that is up and has no member, which no scheduler would choose unasked."""
        taken = {outcome.host for outcome in self._members.values()}
        down = {DOOMED} if self.story.plot in EVACUATIONS else set()
        return next(host for host in reversed(HOSTS) if host not in taken | down)

    def named_hosts(self) -> Iterable[str]:
        """A peer's host if there is one, and then a free one."""
        yield from self.story.peers[:1]
        yield self.free_host()

    def boot(self, name: str, count: int = 1, **fields: object) -> str:
        booted = self._servers.boot(self.world.small, count, {"group": self._group}, **fields)
        self._members |= booted
        self.steps.append(Step(name, sorted(booted.values(), key=str)))
        return next(iter(booted))

    def begin(self, host: str | None = None) -> None:
        named = {"host": host} if host else {}
        self.member = self.boot(f"boot on {host or 'any host'}", 1, **named)

    def act(self, action: str, arguments: object = None, user: User = ADMIN) -> None:
        shown = arguments.get("host") if isinstance(arguments, dict) else None
        name = f"{action} to {shown}" if shown else action
        self._note(name, self._servers.act(self.member, action, arguments, user))

    def soft_delete(self) -> None:
        self._note("soft delete", self._servers.soft_delete(self.member))

    def _note(self, name: str, outcome: Outcome) -> None:
        before, self._members[self.member] = self.now, outcome
        hosts = sorted(filter(None, {before.host, outcome.host}))
        is_hard = not self._policy.name.startswith("soft-")
        asked = hosts if is_hard and not outcome.error else []
        self.steps.append(Step(name, [outcome], {host: self._admits(host) for host in asked}))

    def _admits(self, host: str) -> bool:
        """Ask the scheduler as the conductor would for a new member, but have it claim nothing."""
        newcomer, policy = caller.new_uuid(), self._policy
        listed = Group("group", policy.name, [*self._members, newcomer], policy.max_server_per_host)
        group = caller.server_group(listed, Cloud())
        group.uuid = self._group
        seen = (it for it in self._members.values() if it.vm_state != "soft-delete")
        group.hosts = sorted({it.host for it in seen if it.host})
        there = objects.Destination(host=host)
        spec = caller.request_spec(
            instance=newcomer, instance_group=group, requested_destination=there
        )
        try:
            return self.world.stack.caller().ranking(spec) == [host]
        except exception.NoValidHost:
            return False


def boot_of_several(life: Life) -> None:
    life.boot("boot three", 3)
    life.boot("boot two more", 2)


def boots_on_named_hosts(life: Life) -> None:
    for host in life.named_hosts():
        life.boot(f"boot two on {host}", 2, host=host)
        life.boot(f"boot on {host}", host=host)
        life.boot(f"boot on {host} by force", availability_zone=f":{host}")


def _end_resize(life: Life, action: str) -> None:
    if life.now.vm_state == "resized":
        life.act(action)


def cold_migration(life: Life) -> None:
    life.begin()
    life.act("migrate")
    _end_resize(life, "confirmResize")
    for host in life.named_hosts():
        life.act("migrate", {"host": host})
        _end_resize(life, "confirmResize")


def resize(life: Life) -> None:
    life.begin()
    for ending in ("revertResize", "confirmResize"):
        life.act("resize", {"flavorRef": life.world.large})
        _end_resize(life, ending)


def cross_cell_resize(life: Life) -> None:
    life.begin()
    life.act("resize", {"flavorRef": life.world.far_only}, CROSSES_CELLS)
    _end_resize(life, "revertResize")
    life.act("migrate", {"host": FAR}, CROSSES_CELLS)
    _end_resize(life, "confirmResize")


def live_migration(life: Life) -> None:
    life.begin()
    life.act("os-migrateLive", {"host": None, "block_migration": "auto"})
    for host in life.named_hosts():
        life.act("os-migrateLive", {"host": host, "block_migration": "auto"})


def shelving(life: Life) -> None:
    life.begin()
    life.act("shelve")
    life.act("unshelve")
    for host in life.named_hosts():
        if life.now.host:
            life.act("shelve")
        life.act("unshelve", {"host": host})


def rebuild_and_soft_delete(life: Life) -> None:
    life.begin()
    life.act("rebuild", {"imageRef": life.world.nova.glance.add_image()})
    life.soft_delete()
    life.boot("boot on its host", host=life.now.host)
    life.act("restore")


Plot = Callable[[Life], None]

#: These find their member on a host that is down.
EVACUATIONS: dict[str, Plot] = {
    "evacuation": lambda life: life.act("evacuate", {}),
    "evacuation to a free host": lambda life: life.act("evacuate", {"host": life.free_host()}),
    "evacuation to a peer": lambda life: life.act("evacuate", {"host": life.story.peers[0]}),
}
PLOTS: dict[str, Plot] = {
    "cross-cell resize": cross_cell_resize,
    "cold migration": cold_migration,
    "shelving": shelving,
    "resize": resize,
    "live migration": live_migration,
    "boots on named hosts": boots_on_named_hosts,
    "boot of several": boot_of_several,
    "rebuild and soft delete": rebuild_and_soft_delete,
}
STORIES = [
    story
    for plot in PLOTS | EVACUATIONS
    for policy in POLICIES
    for story in (Story(plot, policy, False), Story(plot, policy, True))
    if plot != "evacuation to a peer" or set(story.peers) - {DOOMED}
]


def tell(world: World, subject: str, stories: Iterable[Story]) -> dict[Story, Life]:
    """Run the stories side by side, with `subject` as the only scheduler."""

    def begin(story: Story) -> Life:
        life = Life(world, story)
        if story.plot in EVACUATIONS:
            life.begin(DOOMED)
        else:
            life.live(PLOTS[story.plot])
        return life

    def evacuate(life: Life) -> None:
        life.live(EVACUATIONS[life.story.plot])
        world.servers.destroy(life.member)

    with world.scheduler(subject), ThreadPoolExecutor(AT_ONCE) as pool:
        lives = list(pool.map(begin, stories))
        with world.host_down():
            list(pool.map(evacuate, [life for life in lives if life.story.plot in EVACUATIONS]))
    return {life.story: life for life in lives}

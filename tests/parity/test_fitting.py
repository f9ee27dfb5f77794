"""NUMA and PCI fitting agree with Nova's own functions. `scripts/parity fitting` runs more."""

from parity.fitting import oracle

SEED = 1

# Each must be seen in a guest that fits and in one that is refused.
GUEST_FEATURES = [
    *(f"{count} cells" for count in range(1, 5)),
    *(f"cpu policy {one}" for one in (None, "shared", "dedicated", "mixed")),
    *(f"thread policy {one}" for one in (None, "prefer", "isolate", "require")),
    *(f"emulator policy {one}" for one in (None, "share", "isolate")),
    *(f"pages {one}" for one in (None, "small", "large", "any", 4, 2048, 1048576)),
    *(f"pci policy {one}" for one in (None, "legacy", "required", "preferred", "socket")),
    *("pack", "spread", "asymmetric", "networks", "a mixed cell pins nothing"),
]
# Each must be seen in a request that is served and in one that is not.
DEVICE_FEATURES = [
    *("alias", "port", "allotted by mappings", "allotted by spec", "remote_managed True"),
    *(f"dev_type {one}" for one in ("type-PCI", "type-VF", "type-PF", "vdpa")),
    *(f"live_migratable {one}" for one in ("true", "false")),
]
REASONS = """
    TooFewCells Cell(Pages) Cell(Memory) Cell(DedicatedCpus) Cell(Cores) Cell(SharedCpus)
    Cell(CpuOvercommit) Cell(MemoryOvercommit) PciAffinity NetworkAffinity PciAndNetworkAffinity
    MissedByCompute
"""
ERRORS = """
    BadRequirementEmulatorThreadsPolicy CPUThreadPolicyConfigurationInvalid
    FlavorImageLockedMemoryConflict ImageCPUPinningForbidden ImageCPUThreadPolicyForbidden
    ImageNUMATopologyAsymmetric ImageNUMATopologyCPUDuplicates ImageNUMATopologyCPUOutOfRange
    ImageNUMATopologyCPUsUnassigned ImageNUMATopologyForbidden ImageNUMATopologyIncomplete
    ImageNUMATopologyMemoryOutOfRange ImagePCINUMAPolicyForbidden Invalid
    InvalidCPUAllocationPolicy InvalidCPUThreadAllocationPolicy InvalidEmulatorThreadsPolicy
    InvalidMixedInstanceDedicatedMask InvalidNUMANodesNumber InvalidPCINUMAAffinity InvalidRequest
    LockMemoryForbidden MemoryPageSizeForbidden MemoryPageSizeInvalid RealtimeConfigurationInvalid
    RealtimeMaskNotFoundOrInvalid RequiredMixedInstancePolicy RequiredMixedOrRealtimeCPUMask
"""


def test_guests_are_fitted_and_counted_as_nova_does():
    tally = oracle.compare_placing(SEED, 1500)

    assert not tally.disagreements, "\n".join(tally.disagreements[:3])
    wanted = {"fits: after other guests", "fits: threads compared exactly"}
    wanted |= {f"{end}: {one}" for end in ("fits", "refused") for one in GUEST_FEATURES}
    wanted |= {f"{end}: {one}" for end in ("devices", "no devices") for one in DEVICE_FEATURES}
    wanted |= {f"reason: {one}" for one in REASONS.split()}
    assert not wanted - tally.reached.keys()


def test_flavors_and_images_give_novas_topologies_and_errors():
    tally = oracle.compare_constraints(SEED, 3000)

    assert not tally.disagreements, "\n".join(tally.disagreements[:3])
    wanted = {"no topology", *(f"error: {one}" for one in ERRORS.split())}
    wanted |= {f"topology: {one}" for one in (None, "shared", "dedicated", "mixed")}
    assert not wanted - tally.reached.keys()

"""What the generated cases must reach for their agreement to mean something."""

# Each must be seen in an instance that fits and in one that is refused.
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

PLACING = {
    *("fits: after other guests", "fits: threads compared exactly"),
    *(f"{end}: {one}" for end in ("fits", "refused") for one in GUEST_FEATURES),
    *(f"{end}: {one}" for end in ("devices", "no devices") for one in DEVICE_FEATURES),
    *(f"reason: {one}" for one in REASONS.split()),
}
CONSTRAINTS = {
    "no topology",
    *(f"error: {one}" for one in ERRORS.split()),
    *(f"topology: {one}" for one in (None, "shared", "dedicated", "mixed")),
}

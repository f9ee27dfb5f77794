//! Why a host is ruled out, as data. The wording is only for display: no logic may depend on it.

use std::fmt;
use std::net::IpAddr;

use serde::{Serialize, Serializer};
use uuid::Uuid;

use super::{Aggregate, Misfit, Name};

/// Equal for all hosts that fail alike. The amounts, which differ from host to host, are in [`super::Reason`].
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum Cause {
    // Placement: the query.
    #[error("Placement refuses a query that {0}")]
    InvalidQuery(Box<InvalidQuery>),
    #[error("the requested provider {0} is not in Placement")]
    UnknownProvider(Uuid),
    #[error("Placement matches no provider to group {suffix}, which requires nothing")]
    GroupRequiresNothing { suffix: Name },

    // Placement: traits and aggregates.
    #[error("has no resource provider in Placement")]
    NoProvider,
    #[error("is not the requested host")]
    NotInTree,
    #[error("is disabled")]
    ProviderDisabled,
    #[error("lacks trait {0}")]
    MissingTrait(Name),
    #[error("has forbidden trait {0}")]
    ForbiddenTrait(Name),
    #[error("{0}")]
    NotMemberOf(MemberOf),
    /// The host is in the aggregate, but the provider of a class, such as shared storage, is not.
    #[error("its provider of {class} {member_of}")]
    ProviderNotMemberOf { class: Name, member_of: MemberOf },
    #[error("is in forbidden aggregate {0}")]
    ForbiddenAggregate(AggregateRef),

    // Placement: amounts of a resource class.
    #[error("has no {0}")]
    NoInventory(Name),
    #[error("not enough {0}")]
    NotEnough(Name),
    #[error("all of its {0} is reserved")]
    AllReserved(Name),
    #[error("{0} is over max_unit")]
    OverMaxUnit(Name),
    #[error("{0} is under min_unit")]
    UnderMinUnit(Name),
    #[error("{0} is not a multiple of step_size")]
    OffStepSize(Name),

    // Placement: combining providers.
    #[error("has no one provider of {}", .0.join(" and "))]
    NoSingleProvider(Vec<Name>),
    #[error("has no provider for one of the request groups")]
    GroupWithoutProvider,
    #[error("its root provider would give none of the resources")]
    RootProviderUnused,
    #[error("has no subtree that serves the groups of same_subtree")]
    NoSubtree,
    #[error("has too few providers for group_policy=isolate")]
    TooFewProvidersToIsolate,
    #[error("has no combination of providers that serves all the request groups")]
    NoCombination,
    #[error("has too many ways to combine its providers; the search gave up")]
    SearchGaveUp,
    #[error("no allocation candidate suits")]
    NoSuitableCandidate,

    // Placement: what little its API shows.
    #[error("not among Placement's candidates")]
    NotACandidate,
    #[error("could not be verified or claimed")]
    Unclaimable,

    // Cells.
    #[error("has no nova-compute service")]
    NoCell,
    #[error("not in the requested cell")]
    OtherCell,
    #[error("its cell is disabled")]
    CellDisabled,
    #[error("its cell's database does not answer")]
    CellDown,
    #[error("is not mapped to its cell")]
    NotMapped,

    // The hosts that a request names.
    #[error("not the requested host")]
    NotDestination,
    #[error("the request ignores it")]
    Ignored,
    #[error("not the forced host")]
    NotForcedHost,
    #[error("not the forced node")]
    NotForcedNode,
    #[error("has no label {0}")]
    NoLabel(Name),
    #[error("its label {0} is not as requested")]
    OtherLabel(Name),

    // Filters on the host's state.
    #[error("{0}")]
    Service(ServiceProblem),
    #[error("would exceed {option}")]
    OverLimit { option: &'static str },
    #[error("does not report {0}")]
    MissingMetric(Name),
    #[error("is not isolated, and the image is")]
    NotIsolated,
    #[error("is kept for isolated images")]
    KeptForIsolatedImages,

    // Filters on extra specs and image properties.
    #[error("does not meet the flavor's extra specs")]
    ExtraSpecsUnmet,
    #[error("reports nothing for extra spec {key}")]
    CapabilityMissing { key: Name },
    #[error("does not meet extra spec {key}")]
    CapabilityUnmet { key: Name },
    #[error("cannot run the image")]
    ImageUnsupported,
    /// The architecture, hypervisor type and VM mode, as far as the image gives them.
    #[error("cannot run {} guests", .0.join(" "))]
    PlatformUnsupported(Vec<Name>),
    #[error("hypervisor version is not {wanted}")]
    HypervisorVersion { wanted: Name },
    #[error("too few physical address bits")]
    TooFewAddressBits,

    // Filters on aggregates.
    #[error("is in the wrong aggregates")]
    WrongAggregates,
    #[error("has no aggregate metadata for extra spec {key}")]
    MetadataMissing { key: Name },
    #[error("aggregate metadata does not meet extra spec {key}")]
    MetadataUnmet { key: Name },
    #[error("is not in zone {0}")]
    NotInZone(Name),
    #[error("is kept for images with another {property}")]
    KeptForOtherImages { property: Name },
    #[error("is kept for other projects")]
    KeptForOtherProjects,
    #[error("is kept for other flavors")]
    KeptForOtherFlavors,
    #[error("is kept for Blazar's reservations")]
    KeptForReservations,
    #[error("is not in the reservation")]
    NotInReservation,
    #[error("the reservation is another project's")]
    ReservationOfOtherProject,
    #[error("is reserved, or not in the pool for preemptible guests")]
    NotPreemptible,

    // Filters on server groups and hints.
    #[error("the affinity group is on another host")]
    Affinity,
    #[error("holds as many members of the anti-affinity group as it may")]
    AntiAffinity,
    #[error("is in no failure domain")]
    NoFailureDomain,
    #[error("shares a failure domain with the group")]
    SharedFailureDomain,
    #[error("runs none of the instances in the same_host hint")]
    SameHostHint,
    #[error("runs an instance in the different_host hint")]
    DifferentHostHint,
    #[error("does not meet the query hint")]
    QueryHint,
    #[error("is outside {address}/{prefix}")]
    OutsideNetwork { address: IpAddr, prefix: u32 },
    #[error("reports no address")]
    NoAddress,

    // Filters on NUMA cells and PCI devices.
    #[error("reports no NUMA topology")]
    NoNumaTopology,
    #[error("has no hardware threads, which the thread policy requires")]
    NoHardwareThreads,
    #[error("not enough NUMA cells")]
    TooFewNumaCells,
    #[error("{0}")]
    Numa(Misfit),
    #[error("not enough free PCI devices for alias {alias}")]
    TooFewDevicesForAlias { alias: Name },
    #[error("not enough free PCI devices for a port")]
    TooFewDevicesForPort,
    #[error("its devices have {} {}, but alias {} asks for {}", .0.tag, .0.found, .0.alias, .0.wanted)]
    OtherKindOfDevice(Box<DeviceMismatch>),
    #[error("two PCI pools belong to one resource provider")]
    SplitPciProvider,
    #[error("the PCI devices that Placement offers are not free in the host's pools")]
    OfferedDevicesNotFree,
    #[error("the PCI devices that Placement offers are not near NUMA cells that have room")]
    OfferedDevicesNotNear,

    /// A rule's own text, for a rule that is not built in.
    #[error("{0}")]
    Custom(Name),
}

/// A tag in which a host's devices differ from an alias that has their vendor and product.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct DeviceMismatch {
    pub alias: Name,
    pub tag: Name,
    pub found: Name,
    pub wanted: Name,
}

/// Why ComputeFilter takes a host to be out of service.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum ServiceProblem {
    #[error("has no compute service")]
    Missing,
    #[error("compute service is disabled")]
    Disabled,
    #[error("compute service is forced down")]
    ForcedDown,
    #[error("compute service's heartbeat is in the future, so a clock is wrong")]
    HeartbeatInFuture,
    #[error("compute service is down")]
    Down,
}

/// Why Placement would answer a query with 400. The text completes "a query that".
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum InvalidQuery {
    #[error("asks for no resources")]
    NoResources,
    #[error("asks for {amount} of {class:?}")]
    Resource { class: Name, amount: i64 },
    #[error("names the trait {0:?}")]
    TraitName(Name),
    #[error("both requires and forbids {0}")]
    TraitConflict(Name),
    #[error("has the group suffix {0:?}")]
    Suffix(Name),
    #[error("has a group {0:?} with no resources")]
    GroupWithoutResources(Name),
    #[error("has an empty member_of")]
    EmptyMemberOf,
    #[error("has same_subtree={0:?}, which must name suffixed groups")]
    SameSubtree(Vec<String>),
    #[error("has several suffixed groups and no group_policy")]
    NoGroupPolicy,
}

/// One `member_of` of a query: a provider must be in at least one of these aggregates.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct MemberOf(pub Box<[AggregateRef]>);

/// Placement knows an aggregate only by its UUID. [`Cause::name_aggregates`] adds what Nova calls it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct AggregateRef {
    pub uuid: Uuid,
    label: Option<Name>,
}

impl Cause {
    /// Whether the host lies outside the part of the cloud that the request is for, and so was never in question.
    pub fn is_out_of_scope(&self) -> bool {
        matches!(self, Self::NotInTree | Self::NotMemberOf(_) | Self::ForbiddenAggregate(_) | Self::OtherCell)
    }

    /// Makes the text show each aggregate's name and zone in place of its UUID, if it is among `known`.
    pub fn name_aggregates(&mut self, known: &[Aggregate]) {
        let mentioned = match self {
            Self::NotMemberOf(member_of) | Self::ProviderNotMemberOf { member_of, .. } => &mut member_of.0[..],
            Self::ForbiddenAggregate(aggregate) => std::slice::from_mut(aggregate),
            _ => return,
        };
        for AggregateRef { uuid, label } in mentioned {
            *label = known.iter().find(|aggregate| aggregate.uuid == *uuid).map(|aggregate| match aggregate.zone() {
                Some(zone) => format!("{} (zone {zone})", aggregate.name).into(),
                None => aggregate.name.as_str().into(),
            });
        }
    }
}

impl Serialize for Cause {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl From<&[Uuid]> for MemberOf {
    fn from(aggregates: &[Uuid]) -> Self {
        Self(aggregates.iter().copied().map(AggregateRef::from).collect())
    }
}

impl fmt::Display for MemberOf {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.0.iter().map(ToString::to_string).collect();
        match &names[..] {
            [name] => write!(formatter, "is not in aggregate {name}"),
            _ => write!(formatter, "is in none of the aggregates {}", names.join(", ")),
        }
    }
}

impl From<Uuid> for AggregateRef {
    fn from(uuid: Uuid) -> Self {
        Self { uuid, label: None }
    }
}

impl fmt::Display for AggregateRef {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.label {
            Some(label) => formatter.write_str(label),
            None => write!(formatter, "{}", self.uuid),
        }
    }
}

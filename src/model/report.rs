//! The record of a decision. It is for operators, and never reaches a tenant.

use std::fmt;

use serde::{Serialize, Serializer};

use super::{Cause, Name};

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Report {
    /// The nodes in the fleet.
    pub hosts: usize,
    /// The instance that the steps are about: the first, or the one for which no host was left. Counts from 0.
    pub instance_index: usize,
    /// The steps that had a say, in order.
    pub steps: Vec<Step>,
    /// The best hosts, best first.
    pub leaders: Vec<Leader>,
    /// For a refusal whose reasons were worked out.
    pub main_cause: Option<MainCause>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub audits: Vec<Audit>,
    /// The plugins that were run, in order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub plugins: Vec<PluginTime>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct PluginTime {
    pub name: Name,
    pub milliseconds: f64,
}

impl PluginTime {
    /// A plugin that is listed already keeps its place.
    pub fn add_to(self, times: &mut Vec<Self>) {
        match times.iter_mut().find(|time| time.name == self.name) {
            Some(time) => time.milliseconds += self.milliseconds,
            None => times.push(self),
        }
    }
}

impl fmt::Display for PluginTime {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {:.1} ms", self.name, self.milliseconds)
    }
}

/// What a filter in audit mode would have done to the hosts that passed all others, for the first instance.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Audit {
    pub name: Name,
    /// How many it would have removed.
    pub hosts: usize,
    pub of: usize,
    /// Whether the chosen host is among them.
    pub chosen: bool,
    pub reasons: Vec<Tally>,
}

impl fmt::Display for Audit {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let chosen = if self.chosen { ", the chosen one among them" } else { "" };
        write!(formatter, "{} would remove {} of {} hosts{chosen}", self.name, self.hosts, self.of)
    }
}

/// What stops a request on the hosts that it is meant for, however many others the steps remove.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct MainCause {
    pub step: StepKind,
    pub cause: Cause,
    /// The requested zone, if the cause is one of the hosts in it.
    pub zone: Option<String>,
}

impl fmt::Display for MainCause {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}", self.cause)?;
        self.zone.iter().try_for_each(|zone| write!(formatter, " in zone {zone}"))
    }
}

/// One of the steps that narrow the hosts. It is shown and serialised as its name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StepKind {
    /// Keeps the hosts that have an allocation candidate.
    Placement,
    Cells,
    /// Applies the hosts that the request asks for, forces or ignores.
    Destination,
    Filter(Name),
}

impl StepKind {
    pub fn name(&self) -> &str {
        match self {
            Self::Placement => "Placement",
            Self::Cells => "Cells",
            Self::Destination => "Destination",
            Self::Filter(name) => name,
        }
    }
}

impl fmt::Display for StepKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

impl Serialize for StepKind {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Step {
    #[serde(rename = "name")]
    pub kind: StepKind,
    pub before: usize,
    pub after: usize,
    /// Commonest first, but hosts that are out of scope last. Worked out only for refusals and explanations.
    pub reasons: Vec<Tally>,
}

/// The hosts that one step removed for one cause.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Tally {
    pub hosts: usize,
    /// The host that came closest, whose reason this is.
    pub nearest: Name,
    #[serde(flatten)]
    pub reason: Reason,
}

/// Why one host was removed.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Reason {
    pub cause: Cause,
    /// Whether the host would refuse even if it were empty and in service.
    pub permanent: bool,
    pub shortfall: Option<Shortfall>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Shortfall {
    pub asked: i64,
    pub available: i64,
}

impl Reason {
    /// The host can never serve this request as it is set up.
    pub fn never(cause: Cause) -> Self {
        Self { cause, permanent: true, shortfall: None }
    }

    /// The host is full, busy or out of service for now.
    pub fn for_now(cause: Cause) -> Self {
        Self { cause, permanent: false, shortfall: None }
    }

    pub fn short(self, asked: i64, available: i64) -> Self {
        Self { shortfall: Some(Shortfall { asked, available }), ..self }
    }
}

/// What one step says of one host.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Verdict {
    pub step: StepKind,
    /// `None` if the host passes.
    pub objection: Option<Reason>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Leader {
    pub host: Name,
    pub node: Name,
    pub weight: f64,
    pub scores: Vec<Score>,
    /// With the packing strategy, in an explanation: the room that other flavors would lose here, dearest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub costs: Vec<RoomCost>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct RoomCost {
    pub flavor: String,
    /// How many fewer instances of it the host would have room for.
    pub instances: u64,
    /// How many the whole fleet has room for now.
    pub of: u64,
}

/// One weigher's part of a host's weight: normalised and multiplied.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Score {
    pub weigher: Name,
    pub score: f64,
}

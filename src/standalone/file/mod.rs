//! The cloud file: its grammar, and the reading of it.

mod host;
mod instance;
mod number;
mod problem;

use std::collections::BTreeMap;
use std::io::Read;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub use self::host::{ChildEntry, DeviceEntry, HostEntry, NumaEntry, Ratios, Reserved};
pub use self::instance::{Amounts, ComputeEntry, InstanceEntry, OtherAllocationEntry, OtherUsage};
pub use self::number::Whole;
use self::number::whole;
pub use self::problem::{At, Problem};
use crate::catalog::ServerGroupPolicy;
use crate::model::lenient::{is_default, or_default};
use crate::model::pci::PciNumaPolicy;
use crate::model::{Name, Provider, Size, Timestamp, Versions};

/// The newest format that we can read. It has only added keys to the first.
pub const FORMAT: u32 = 2;

/// Room for 100,000 hosts that are each written out in full.
const MAX_BYTES: usize = 1 << 30;
const MAX_VALUES: usize = 100_000_000;
/// Keeps YAML's aliases from expanding a small file until memory runs out.
const VALUES_A_BYTE: usize = 16;
const VALUES_IN_ANY_FILE: usize = 1_000_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CloudFile {
    #[serde(skip_serializing_if = "is_default")]
    pub format: Option<At<Whole>>,
    /// When `novasched snapshot` read this from an OpenStack cloud.
    #[serde(skip_serializing_if = "is_default")]
    pub captured: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    pub nova: Option<Versions>,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub cells: Vec<CellEntry>,
    /// In the order of Nova's ids.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub aggregates: Vec<AggregateEntry>,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub pci_aliases: Vec<AliasEntry>,
    #[serde(deserialize_with = "or_default")]
    pub hosts: Vec<HostEntry>,
    /// Placement's providers for the hosts that list their `nodes`, and sharing providers.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub providers: Vec<At<Provider>>,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub flavors: Vec<FlavorEntry>,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub server_groups: Vec<GroupEntry>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CellEntry {
    pub name: At<Name>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub uuid: Option<Uuid>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub disabled: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub down: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AggregateEntry {
    pub name: At<Name>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub uuid: Option<Uuid>,
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub metadata: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AliasEntry {
    pub name: At<Name>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub vendor_id: At<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub product_id: At<String>,
    /// In place of the two ids: alternatives, each the tags that a pool of devices must have.
    #[serde(default, skip_serializing_if = "is_default")]
    pub specs: Vec<BTreeMap<String, String>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub numa_policy: PciNumaPolicy,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FlavorEntry {
    pub name: At<Name>,
    #[serde(deserialize_with = "whole")]
    pub vcpus: u32,
    pub memory: Size,
    #[serde(default)]
    pub disk: Size,
    #[serde(default, skip_serializing_if = "is_default")]
    pub ephemeral: Size,
    #[serde(default, skip_serializing_if = "is_default")]
    pub swap: Size,
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub extra_specs: IndexMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GroupEntry {
    pub name: At<Name>,
    pub policy: ServerGroupPolicy,
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "whole")]
    pub max_server_per_host: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub uuid: Option<Uuid>,
    /// Members that are among the hosts' `guests`.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub members: Vec<Uuid>,
}

impl CloudFile {
    pub fn read(source: impl Read) -> Result<Self, Problem> {
        let mut bytes = Vec::new();
        source.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes).map_err(|error| Problem::new(0, error))?;
        let parsed = parse::<Self>(&bytes);
        // If the format is newer than ours, that is reported in place of any other mistake, which it probably causes.
        let format = match &parsed {
            Ok(file) => file.format.clone(),
            Err(_) => parse::<Heading>(&bytes).ok().and_then(|heading| heading.format),
        };
        match format.filter(|format| !(1..=FORMAT).contains(&format.0)) {
            Some(format) if format.0 > FORMAT => Err(format.problem(format!(
                "format {} is newer than this novasched, which reads format {FORMAT}; upgrade novasched",
                format.0
            ))),
            Some(format) => Err(format.problem(format!("there is no format {}; write `format: {FORMAT}`", format.0))),
            // A file that was cut short must not empty a fleet.
            None if parsed == Ok(Self::default()) && !parse::<Heading>(&bytes).is_ok_and(|it| it.hosts.is_some()) => {
                let advice = "`novasched init` writes a sample, and `hosts: []` is a fleet of reported hosts alone";
                Err(Problem::new(0, format!("there are no `hosts`; {advice}")))
            }
            None => parsed,
        }
    }
}

#[derive(Deserialize)]
struct Heading {
    format: Option<At<Whole>>,
    hosts: Option<serde::de::IgnoredAny>,
}

fn parse<T: serde::de::DeserializeOwned>(bytes: &[u8]) -> Result<T, Problem> {
    let values = MAX_VALUES.min(VALUES_IN_ANY_FILE + VALUES_A_BYTE * bytes.len());
    // Each of the parser's limits on counts is set, so that only the two above ever hold.
    let options = serde_saphyr::options! {
        with_snippet: false,
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: values },
        budget: serde_saphyr::budget! {
            max_reader_input_bytes: Some(MAX_BYTES),
            max_total_scalar_bytes: MAX_BYTES,
            max_recorded_anchor_bytes: MAX_BYTES,
            max_events: values,
            max_nodes: values,
            max_aliases: values,
            max_anchors: values,
            max_merge_keys: values,
            max_recorded_anchor_events: values,
            enforce_alias_anchor_ratio: false,
        },
    };
    serde_saphyr::from_reader_with_options(bytes, options).map_err(|error| {
        let mut problem = Problem::from(error);
        // Tabs and no-break spaces are invisible, and the parser may blame a neighbouring line for them.
        let text = String::from_utf8_lossy(bytes);
        if problem.message.ends_with("found a tab")
            && let Some((line, _)) = (1..)
                .zip(text.lines())
                .find(|(line, text)| *line >= problem.line && text.trim_start_matches(' ').starts_with('\t'))
        {
            return Problem::new(line, "this line is indented with a tab; use spaces");
        }
        let mut near = (1..).zip(text.lines()).skip(problem.line.saturating_sub(2) as usize).take(2);
        if let Some((line, _)) = near.find(|(_, text)| text.contains('\u{a0}')) {
            problem.message += &format!(" (line {line} has a no-break space; replace it with a plain one)");
        }
        problem
    })
}

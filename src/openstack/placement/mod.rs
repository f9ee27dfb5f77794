//! Placement: its API, and its tables where they are mirrored.

mod batch;
mod change_check;
mod claims;
mod confirm;
mod generations;
mod listing;
pub mod mirror;
mod needs;
mod overfill;
mod reread;
pub mod trees;
mod write;

use std::collections::BTreeMap;
use std::time::Duration;

use foldhash::HashMap;
use reqwest::{Method, StatusCode};
use serde::Deserialize;
use serde_json::Value;
use uuid::Uuid;

use self::batch::Batcher;
use self::generations::Generations;
use super::cache::TtlCache;
use super::http::{self, HttpError, HttpErrorKind, Reply};
use super::keystone::{Session, with_request_id};
use super::{ServiceOptions, StartError};
use crate::model::{
    Allocation, AllocationCandidates, Caller, CandidateQuery, Fault, Holding, Inventory, Name, ProviderAllocation,
    Resources, Timestamp,
};
use crate::scheduler::Written;

const MICROVERSION: (u32, u32) = (1, 36);
const ORDINARY_TIME: Duration = http::PATIENCE;
/// Candidates of a large cloud, or a claim for thousands of instances.
const LONG_TIME: Duration = Duration::from_secs(120);
/// How many calls one piece of work may have under way in Placement at a time.
pub const PARALLEL_READS: usize = 8;

pub type ProviderAllocations = BTreeMap<Uuid, ProviderAllocation>;

pub struct Placement {
    session: Session,
    /// By consumer, our writes whose outcome is unknown.
    doubtful: TtlCache<Uuid, Written>,
    /// Consumers that a claim of ours on a deleted provider has left behind empty.
    left_empty: TtlCache<Uuid, ()>,
    batcher: Batcher<write::Outcome>,
    generations: Generations,
    /// By consumer and provider, the provider's generation after our write, if no other write has met it.
    unraced: TtlCache<(Uuid, Uuid), i64>,
}

/// Who uses one provider.
#[derive(Default, Deserialize)]
pub struct Usage {
    #[serde(rename = "allocations")]
    pub consumers: BTreeMap<Uuid, Use>,
    #[serde(rename = "resource_provider_generation")]
    generation: i64,
    #[serde(skip)]
    pub last_written: Option<Timestamp>,
}

#[derive(Deserialize)]
pub struct Use {
    pub resources: Resources,
    pub consumer_generation: Option<i64>,
}

/// An inventory as the API gives it, without its class and usage.
#[derive(Deserialize)]
struct InventoryRecord {
    total: i64,
    reserved: i64,
    min_unit: i64,
    max_unit: i64,
    step_size: i64,
    allocation_ratio: f64,
}

impl InventoryRecord {
    fn into_inventory(self, class: Name, used: i64) -> Inventory {
        let Self { total, reserved, min_unit, max_unit, step_size, allocation_ratio } = self;
        Inventory { class, total, reserved, min_unit, max_unit, step_size, allocation_ratio, used }
    }
}

/// Placement's account of a failure.
#[derive(Deserialize)]
struct Problem {
    #[serde(default)]
    code: String,
    detail: String,
}

impl Problem {
    /// `None` if the reply is not from Placement itself, such as the error page of a proxy.
    fn of(reply: &Reply) -> Option<Self> {
        #[derive(Deserialize)]
        struct Body {
            errors: Vec<Problem>,
        }
        serde_json::from_slice::<Body>(&reply.body).ok()?.errors.into_iter().next()
    }
}

#[derive(Deserialize)]
struct Candidates {
    allocation_requests: Vec<Allocation>,
    provider_summaries: HashMap<Uuid, Summary>,
}

#[derive(Deserialize)]
struct Summary {
    resources: BTreeMap<Name, Capacity>,
}

#[derive(Deserialize)]
struct Capacity {
    capacity: i64,
    used: i64,
}

impl Placement {
    pub fn new(options: ServiceOptions) -> Result<Self, StartError> {
        let life = Duration::from_secs(3600);
        Ok(Self {
            session: Session::new(options)?,
            doubtful: TtlCache::new(life),
            left_empty: TtlCache::new(life),
            batcher: Batcher::default(),
            generations: Generations::default(),
            unraced: TtlCache::new(LONG_TIME),
        })
    }

    pub fn session(&self) -> &Session {
        &self.session
    }

    /// Makes sure that Placement is new enough and accepts our credentials.
    pub async fn check(&self) -> Result<(), StartError> {
        let reply = self.get(&["resource_providers"], &[("uuid".into(), Uuid::nil().to_string())], None).await?;
        let (major, minor) = MICROVERSION;
        Err(StartError::Fatal(match reply.status.as_u16() {
            401 | 403 => format!(
                "[placement] credentials were rejected by Placement ({}); the user needs the admin or service role",
                reply.status
            ),
            406 => format!("Placement is too old: it lacks microversion {major}.{minor}; upgrade it"),
            300..=399 | 404 => format!(
                "Placement's endpoint answered {}; correct it in the catalog or in [placement] endpoint_override",
                reply.status
            ),
            _ => return Ok(reply.json::<Value>().map(drop)?),
        }))
    }

    /// Asks for one candidate, which reaches tables and rights that [`Self::check`] does not.
    pub async fn try_candidates(&self) -> Result<(), HttpError> {
        let query = [("resources", "VCPU:1"), ("limit", "1")].map(|(key, value)| (key.into(), value.into()));
        self.get(&["allocation_candidates"], &query, None).await?.json::<Value>().map(drop)
    }

    pub async fn lacks_trait(&self, name: &str) -> Result<bool, HttpError> {
        let reply = self.get(&["traits", name], &[], None).await?;
        match reply.status.as_u16() {
            404 => Ok(true),
            // A policy that hides traits is no reason not to start.
            204 | 403 => Ok(false),
            _ => Err(reply.unexpected()),
        }
    }

    pub async fn candidates(&self, query: &CandidateQuery, caller: &Caller) -> Result<AllocationCandidates, Fault> {
        let pairs = query.query_pairs();
        let reply = self.get(&["allocation_candidates"], &pairs, Some(caller)).await?;
        if reply.status == StatusCode::BAD_REQUEST
            && let Some(problem) = Problem::of(&reply)
        {
            tracing::warn!(detail = ?problem.detail, "Placement refused the query for candidates");
            return Ok(AllocationCandidates::default());
        }
        let Candidates { allocation_requests: allocations, provider_summaries } = reply.json()?;
        let free = |summary: Summary| {
            summary.resources.into_iter().map(|(class, it)| (class, it.capacity.saturating_sub(it.used))).collect()
        };
        Ok(AllocationCandidates {
            truncated: query.limit.is_some_and(|limit| allocations.len() >= limit),
            allocations,
            free: provider_summaries.into_iter().map(|(uuid, summary)| (uuid, free(summary))).collect(),
        })
    }

    pub async fn holding(&self, consumer: Uuid, caller: Option<&Caller>) -> Result<Holding, HttpError> {
        let reply = self.get(&["allocations", &consumer.to_string()], &[], caller).await?;
        Ok(Holding { written: last_modified(&reply), ..reply.json()? })
    }

    /// A provider that does not exist has no consumers.
    pub async fn usage(&self, provider: Uuid) -> Result<Usage, HttpError> {
        Ok(self.usage_unless_gone(provider).await?.unwrap_or_default())
    }

    async fn usage_unless_gone(&self, provider: Uuid) -> Result<Option<Usage>, HttpError> {
        let reply = self.get(&["resource_providers", &provider.to_string(), "allocations"], &[], None).await?;
        (!is_gone(&reply)).then(|| Ok(Usage { last_written: last_modified(&reply), ..reply.json()? })).transpose()
    }

    pub async fn aggregates_of(&self, provider: Uuid, caller: &Caller) -> Result<Vec<Uuid>, Fault> {
        #[derive(Deserialize)]
        struct Listing {
            aggregates: Vec<Uuid>,
        }
        let reply = self.get(&["resource_providers", &provider.to_string(), "aggregates"], &[], Some(caller)).await?;
        reply.json().map(|listing: Listing| listing.aggregates).map_err(|error| {
            tracing::warn!(%provider, %error, "cannot read a segment's aggregates");
            let message = format!("Failed to get aggregates for resource provider with UUID {provider}");
            Fault::nova("ResourceProviderAggregateRetrievalFailed", message)
        })
    }

    /// A read is safe to repeat, so a lost connection or a proxy's passing failure costs one more try.
    async fn get(
        &self,
        path: &[&str],
        query: &[(String, String)],
        caller: Option<&Caller>,
    ) -> Result<Reply, HttpError> {
        let time = if path == ["allocation_candidates"] { LONG_TIME } else { ORDINARY_TIME };
        match self.send(Method::GET, path, query, None, time, caller).await {
            Err(error) if matches!(error.kind, HttpErrorKind::Lost | HttpErrorKind::Unreachable) => {}
            Ok(reply) if matches!(reply.status.as_u16(), 502 | 503) => {}
            outcome => return outcome,
        }
        self.send(Method::GET, path, query, None, time, caller).await
    }

    async fn send(
        &self,
        method: Method,
        path: &[&str],
        query: &[(String, String)],
        body: Option<&Value>,
        time: Duration,
        caller: Option<&Caller>,
    ) -> Result<Reply, HttpError> {
        let (major, minor) = MICROVERSION;
        let build = |endpoint: &url::Url| {
            let request = (self.session.client.request(method.clone(), http::join(endpoint, path)))
                .query(query)
                .timeout(self.session.options.timeout.unwrap_or(time))
                .header("OpenStack-API-Version", format!("placement {major}.{minor}"));
            let request = with_request_id(request, caller);
            if let Some(body) = body { request.json(body) } else { request }
        };
        self.session.send("Placement", build).await
    }
}

/// Whether Placement itself says that there is no such thing. A proxy's 404 proves nothing.
fn is_gone(reply: &Reply) -> bool {
    reply.status == StatusCode::NOT_FOUND && Problem::of(reply).is_some()
}

/// When the newest of the things in a reply was written.
fn last_modified(reply: &Reply) -> Option<Timestamp> {
    Some(chrono::DateTime::parse_from_rfc2822(reply.header("Last-Modified")?).ok()?.to_utc())
}

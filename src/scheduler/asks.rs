//! Asks Placement for the candidates of requests that found no host in a mirror filled from its API.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Scheduler;
use super::lanes::Lanes;
use crate::engine::candidates::lacking_amount;
use crate::engine::query::Queries;
use crate::model::{AllocationCandidates, Caller, CandidateQuery, Fault, Resources};
use crate::single_flight::SingleFlight;

/// How many searches a flood of different refusals can keep going in Placement.
const LANES: usize = 2;
const LONGEST_TURN: Duration = Duration::from_secs(2);

type Answer = Result<Arc<AllocationCandidates>, Fault>;
/// The last answer to some queries, and when it was asked for.
type Flight = SingleFlight<(Instant, Answer)>;

pub(super) struct Asks {
    /// An answer can be large, so it is kept only while requests wait for it.
    open: Mutex<Vec<(Queries, Weak<Flight>)>>,
    lanes: Lanes,
}

impl Default for Asks {
    fn default() -> Self {
        Self { open: Mutex::default(), lanes: Lanes::new(LANES, LONGEST_TURN) }
    }
}

impl Asks {
    fn join(&self, queries: &Queries) -> Arc<Flight> {
        let mut open = self.open.lock();
        open.retain(|(_, flight)| flight.strong_count() > 0);
        let found = open.iter().filter(|(asked, _)| asked == queries).find_map(|(_, flight)| flight.upgrade());
        found.unwrap_or_else(|| {
            let flight = Arc::default();
            open.push((queries.clone(), Arc::downgrade(&flight)));
            flight
        })
    }
}

impl Scheduler {
    /// All of Placement's candidates, asked for after now. Requests with the same queries share an answer.
    pub(super) async fn ask_together(&self, queries: &Queries, caller: &Caller) -> Answer {
        let (moment, flight) = (self.clock.now(), self.asks.join(queries));
        let ask = async |_| {
            // A search keeps Placement busy for longer than a whole boot does.
            if Arc::strong_count(&flight) > 1 {
                self.fleet.give_way().await;
            }
            self.asks.lanes.run(async { (self.clock.now(), self.ask_cheaply(queries, caller).await) }).await
        };
        flight.share(|(began, _)| *began > moment, ask).await.1
    }

    async fn ask_cheaply(&self, queries: &Queries, caller: &Caller) -> Answer {
        let mut all = AllocationCandidates::default();
        for query in queries.iter().cloned().collect::<Vec<_>>() {
            // Placement sums the usage of each class in turn, so it is far quicker to ask only for the one that lacks.
            let look = self.with_fleet(move |fleet| (lacking_amount(fleet.providers(), &query), query));
            let (lacking, query) = look.await;
            if let Some(amount) = lacking {
                let narrow = CandidateQuery { limit: Some(1), ..CandidateQuery::of(Resources::from([amount])) };
                if self.source.ask(&narrow, caller).await?.allocations.is_empty() {
                    continue;
                }
            }
            all.extend(self.source.ask(&CandidateQuery { limit: None, ..query }, caller).await?);
        }
        Ok(Arc::new(all))
    }
}

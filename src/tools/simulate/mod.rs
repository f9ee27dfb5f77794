//! Replays a trace through the engine, and measures what a configuration does to a fleet.

pub mod chart;
mod hosts;
mod player;
mod sheet;
mod trace;

use std::cmp::Reverse;

use serde::Serialize;

pub use self::hosts::{Hosts, MOST_HOSTS};
use self::player::Player;
pub use self::sheet::Sheet;
pub use self::trace::Trace;
use super::plan::Progress;
use crate::engine::Policy;
use crate::fleet::NodeIndex;
use crate::model::{Fault, Name, Resources};

/// How many moments of a replay are kept for the chart.
const MOMENTS: usize = 240;

pub struct Simulation<'a> {
    pub trace: &'a Trace,
    pub hosts: &'a Hosts,
    pub host_count: usize,
    /// How many requests the best fill would place. Without it, as many as the hosts' capacity adds up to.
    pub most_requests: Option<usize>,
    pub seeks_hosts_needed: bool,
    pub adds_device_groups: bool,
    pub seed: u64,
    pub progress: Progress<'a>,
}

/// JSON output has it, so the field names are a format. Shares are from 0 to 1.
#[derive(Debug, Default, Serialize)]
pub struct Outcome {
    pub configuration: String,
    pub refused: usize,
    pub vcpus_refused: f64,
    /// The mean share, over the moments at which a request comes.
    pub empty_hosts: f64,
    pub most_instances_on_a_host: usize,
    /// `None` if it was not sought, or even the most hosts are too few.
    pub hosts_needed: Option<usize>,
    pub fill: Fill,
    /// Those with refusals, most first.
    pub flavors: Vec<Refusals>,
    #[serde(skip)]
    moments: Vec<Moment>,
}

/// The requests in order, with nothing leaving, up to the first refusal.
#[derive(Debug, Default, Serialize)]
pub struct Fill {
    pub placed: usize,
    pub most_requests: usize,
    /// The scarcest.
    pub class: Name,
    /// Of that class's capacity.
    pub allocated: f64,
    /// `None` if the trace is too short to fill the hosts.
    pub stranded: Option<f64>,
}

#[derive(Debug, Serialize)]
pub struct Refusals {
    pub flavor: String,
    pub requests: usize,
    pub refused: usize,
    /// False if even an empty host would refuse it.
    pub can_fit: bool,
    /// Why, if so.
    pub cause: Option<String>,
}

#[derive(Debug, PartialEq)]
struct Moment {
    requests: usize,
    hosts_in_use: usize,
    vcpus_refused: i64,
}

impl Outcome {
    /// Whether the two replays went the same way, as when a configuration changes nothing.
    pub fn is_like(&self, other: &Self) -> bool {
        self.moments == other.moments && self.fill.placed == other.fill.placed
    }
}

impl Simulation<'_> {
    pub fn run(&self, configuration: &str, policy: &Policy) -> Result<Outcome, Fault> {
        let (trace, mut player) = (self.trace, self.player(self.host_count, policy)?);
        let mut trial = self.player(self.host_count.max(self.hosts.count()), policy)?;
        let causes: Vec<_> =
            (0..trace.flavors.len()).map(|flavor| trial.objection(flavor)).collect::<Result<_, _>>()?;
        let can_fit: Vec<bool> = causes.iter().map(Option::is_none).collect();
        let mut outcome = Outcome { configuration: configuration.into(), ..Outcome::default() };
        let (mut counts, mut vcpus, mut in_use) = (vec![[0; 2]; trace.flavors.len()], [0; 2], 0);
        let all = trace.arrivals.len();
        for (number, arrival) in trace.arrivals.iter().enumerate() {
            player.depart_before(number);
            let is_refused = usize::from(!player.arrive(number)?);
            counts[arrival.flavor][is_refused] += 1;
            vcpus[is_refused] += trace.flavors[arrival.flavor].request.flavor.vcpus;
            in_use += player.hosts_in_use;
            if number % all.div_ceil(MOMENTS) == 0 || number + 1 == all {
                (self.progress)(&|| format!("{configuration}: {number} of {all} requests"));
                outcome.moments.push(Moment {
                    requests: number + 1,
                    hosts_in_use: player.hosts_in_use,
                    vcpus_refused: vcpus[1],
                });
            }
        }
        for (flavor, [placed, refused]) in counts.into_iter().enumerate().filter(|(_, counts)| counts[1] > 0) {
            let (can_fit, cause, flavor) = (can_fit[flavor], causes[flavor].clone(), trace.flavors[flavor].title());
            outcome.flavors.push(Refusals { flavor, requests: placed + refused, refused, can_fit, cause });
        }
        outcome.flavors.sort_by_key(|it| Reverse(it.refused));
        outcome.refused = outcome.flavors.iter().map(|it| it.refused).sum();
        outcome.vcpus_refused = vcpus[1] as f64 / (vcpus[0] + vcpus[1]) as f64;
        outcome.empty_hosts = 1.0 - in_use as f64 / (all * self.host_count) as f64;
        outcome.most_instances_on_a_host = player.most_on_a_host;
        (self.progress)(&|| format!("{configuration}: filling the hosts"));
        outcome.fill = self.fill(policy, &can_fit)?;
        if self.seeks_hosts_needed && can_fit.contains(&true) {
            outcome.hosts_needed = self.hosts_needed(configuration, policy, &can_fit)?;
        }
        Ok(outcome)
    }

    fn player<'a>(&'a self, hosts: usize, policy: &'a Policy) -> Result<Player<'a>, Fault> {
        Ok(Player::new(self.trace, self.hosts.fleet(hosts, policy)?, policy, self.adds_device_groups, self.seed))
    }

    /// The number of the first request that is refused, though an empty host would take it.
    fn first_refusal(
        &self,
        hosts: usize,
        policy: &Policy,
        can_fit: &[bool],
        with_departures: bool,
    ) -> Result<Option<usize>, Fault> {
        let mut player = self.player(hosts, policy)?;
        for (number, _) in self.trace.arrivals.iter().enumerate().filter(|(_, it)| can_fit[it.flavor]) {
            if with_departures {
                player.depart_before(number);
            }
            if !player.arrive(number)? {
                return Ok(Some(number));
            }
        }
        Ok(None)
    }

    fn fill(&self, policy: &Policy, can_fit: &[bool]) -> Result<Fill, Fault> {
        let (trace, fleet) = (self.trace, self.hosts.fleet(self.host_count, policy)?);
        let capacity_of = |class| {
            (0..fleet.hosts().len() as NodeIndex).filter_map(|id| fleet.tree_of(id)).map(|it| it.usage(class).1).sum()
        };
        let classes = trace.flavors.iter().flat_map(|demand| demand.amounts.keys());
        let mut capacity: Resources = classes.map(|class| (class.clone(), 0)).collect();
        capacity =
            capacity.keys().map(|class| (class.clone(), capacity_of(class))).filter(|it: &(_, i64)| it.1 > 0).collect();
        let amounts = |class: Name| {
            trace.arrivals.iter().map(move |it| if can_fit[it.flavor] { trace.amount(it, &class) } else { 0 })
        };
        let within = |(class, capacity): (&Name, &i64)| {
            let mut sum = 0;
            amounts(class.clone())
                .take_while(|amount| {
                    sum += amount;
                    sum <= *capacity
                })
                .count()
        };
        let refusal = self.first_refusal(self.host_count, policy, can_fit, false)?;
        let placed = refusal.unwrap_or(trace.arrivals.len());
        let most_requests = self.most_requests.or(capacity.iter().map(within).min()).unwrap_or(placed);
        let share =
            |class: &Name, count| amounts(class.clone()).take(count).sum::<i64>() as f64 / capacity[class] as f64;
        let Some(class) = capacity.keys().max_by(|a, b| share(a, most_requests).total_cmp(&share(b, most_requests)))
        else {
            return Ok(Fill::default());
        };
        let (allocated, best) = (share(class, placed), share(class, most_requests));
        let stranded = refusal.filter(|_| best > 0.0).map(|_| 1.0 - allocated / best);
        Ok(Fill { placed, most_requests, class: class.clone(), allocated, stranded })
    }

    /// By bisection. One host more can change later choices for the worse, so a smaller fleet may happen to do too.
    fn hosts_needed(&self, configuration: &str, policy: &Policy, can_fit: &[bool]) -> Result<Option<usize>, Fault> {
        let suffice = |hosts| {
            (self.progress)(&|| format!("{configuration}: trying {hosts} hosts"));
            self.first_refusal(hosts, policy, can_fit, true).map(|refusal| refusal.is_none())
        };
        let least = if can_fit.contains(&false) { 1 } else { self.hosts.to_hold(&self.trace.peak()) };
        let (mut too_few, mut enough, mut step) = (least - 1, least, least.div_ceil(16));
        while !suffice(enough)? {
            if enough == self.hosts.most() {
                return Ok(None);
            }
            (too_few, enough, step) = (enough, (enough + step).min(self.hosts.most()), 2 * step);
        }
        while enough - too_few > 1 {
            let middle = too_few.midpoint(enough);
            if suffice(middle)? { enough = middle } else { too_few = middle }
        }
        Ok(Some(enough))
    }
}

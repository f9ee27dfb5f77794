//! Whole calls, from their RPC arguments to the reply and the claims, against the answers of Nova's scheduler.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::runtime::Runtime;
use uuid::Uuid;

use super::cloud::{Cloud, Mode, Snapshot};
use super::recording;
use crate::config;
use crate::config::oslo::Conf;
use crate::environment::Environment;
use crate::model::{Caller, Claim, Fault, NetworkNeeds, Selection};
use crate::scheduler::{Refresh, Scheduler};
use crate::wire::failure;
use crate::wire::select::Call;

const ORACLE: &str = "differential";
/// Weights closer than this are equal, as in `reference.py`.
const TIE: f64 = 1e-8;
const NO_CHANCE: &str = "host_subset_size = 1\nshuffle_best_same_weighed_hosts = false";
/// The user of every call. Version 4.0 has it only in the context.
const USER: &str = "0c1ea5e0000040008000000000000002";

#[derive(Deserialize)]
struct Line {
    seed: u32,
    options: String,
    cloud: Box<RawValue>,
    cases: Vec<Case>,
}

#[derive(Deserialize)]
struct Case {
    number: u32,
    args: Box<RawValue>,
    network: Network,
    /// The exception's class and message.
    failure: Option<String>,
    /// For each instance its host, then its alternates.
    selections: Vec<Vec<Choice>>,
    /// The project and user of each instance that was claimed for.
    consumers: BTreeMap<Uuid, [String; 2]>,
    /// For each time that Nova ranked the hosts, the weights by node.
    weights: Vec<BTreeMap<String, f64>>,
}

/// What Nova learned from Neutron.
#[derive(Deserialize)]
struct Network {
    remote_managed_port: bool,
    segment_aggregates: Vec<Vec<Uuid>>,
    /// Whether that is where the call failed.
    failed: bool,
}

#[derive(Deserialize)]
struct Choice {
    /// All of the selection but its allocation, in the form of `plain`.
    fields: Value,
    /// Nova takes any of these, by the order of Placement's answer. Only null, if the call claims nothing.
    allocations: Vec<Value>,
}

struct World {
    seed: u32,
    options: String,
    snapshot: Arc<Snapshot>,
    cases: Vec<Case>,
}

/// What novasched made of a case.
struct Answer {
    call: Call,
    result: Result<Vec<Vec<Selection>>, Fault>,
    claims: Vec<(Claim, [String; 2])>,
}

static WORLDS: LazyLock<Vec<World>> = LazyLock::new(|| {
    let runtime = runtime();
    let world = |Line { seed, options, cloud, cases }| World {
        seed,
        options,
        snapshot: Arc::new(runtime.block_on(Snapshot::read(cloud.get()))),
        cases,
    };
    recording::read(ORACLE).into_iter().map(world).collect()
});

fn runtime() -> Runtime {
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap()
}

impl World {
    /// The world's options, with more lines for `[filter_scheduler]`.
    fn conf(&self, overrides: &str) -> Conf {
        Conf::parse(&format!("{}\n[filter_scheduler]\n{overrides}\n", self.options)).unwrap()
    }

    /// Puts each case to a new scheduler, and describes those that `check` objects to.
    fn replay(
        &self,
        conf: &Conf,
        mode: Mode,
        mut check: impl FnMut(&Case, &Answer) -> Result<(), String>,
    ) -> Vec<String> {
        let runtime = runtime();
        let objection = |case: &Case| {
            let objection = check(case, &runtime.block_on(self.answer(case, conf, mode))).err()?;
            let again = format!("scripts/parity differential --seed {} --case {}", self.seed, case.number);
            Some(format!("seed {}, case {}, {mode:?}: {objection}\nto see it live: {again}", self.seed, case.number))
        };
        self.cases.iter().filter_map(objection).collect()
    }

    async fn answer(&self, case: &Case, conf: &Conf, mode: Mode) -> Answer {
        let (snapshot, neutron) = (self.snapshot.clone(), case.neutron());
        let cloud = Arc::new(Cloud { snapshot, mode, neutron, claims: Default::default() });
        let (policy, settings) =
            (config::policy::read(conf).unwrap(), config::worker::scheduler_settings(conf).unwrap());
        let scheduler = Scheduler::new(policy, settings, cloud.clone(), cloud.clone(), Environment::real());
        scheduler.refresh(Refresh::Full).await.unwrap();

        let caller = Arc::new(Caller { user_id: Some(USER.into()), ..Caller::default() });
        let call = Call::parse(&case.args, &caller).unwrap();
        let result = scheduler.select(Arc::new(call.request.clone()), caller, &()).await.result.map(|mut placed| {
            placed.keep();
            placed.selections.clone()
        });
        Answer { call, result, claims: cloud.claims.lock().clone() }
    }

    fn is_novas(&self, case: &Case, answer: &Answer) -> Result<(), String> {
        same("the exception", &case.failure, &answer.failure())?;
        let consumers = answer.claims.iter().map(|(claim, owner)| (claim.instance, owner.clone()));
        same("the consumers", &case.consumers, &consumers.collect())?;
        same("how many claims", &case.consumers.len(), &answer.claims.len())?;
        let Ok(selections) = &answer.result else { return Ok(()) };

        let reply = plain(answer.call.reply(selections));
        // An old caller gets one selection for each instance, not a list.
        let row = |row: &Value| row.as_array().cloned().unwrap_or_else(|| vec![row.clone()]);
        let rows: Vec<Vec<Value>> = reply.as_array().unwrap().iter().map(row).collect();
        let novas = case.selections.iter().map(|row| row.iter().map(|it| it.fields["nodename"].as_str()).collect());
        let ours = rows.iter().map(|row| row.iter().map(|it| it["nodename"].as_str()).collect());
        same::<Vec<Vec<_>>>("the nodes", &novas.collect(), &ours.collect())?;

        for (index, (choices, row)) in case.selections.iter().zip(rows).enumerate() {
            let instance = answer.call.request.instance_uuids.as_ref().map(|uuids| uuids[index]);
            let claim = answer.claims.iter().find(|(claim, _)| Some(claim.instance) == instance);
            let claimed = plain(json!(claim.map(|(claim, _)| &claim.allocation)));
            choices[0].allows(&claimed)?;
            for (place, (choice, mut fields)) in choices.iter().zip(row).enumerate() {
                if let Some(text) = fields.as_object_mut().unwrap().remove("allocation_request") {
                    let offered = plain(serde_json::from_str(text.as_str().unwrap()).unwrap());
                    if place == 0 && offered != claimed {
                        return Err(format!("the reply has {offered}, but the claim was for {claimed}"));
                    }
                    choice.allows(&offered)?;
                }
                same("a selection", &choice.fields, &fields)?;
            }
        }
        self.has_room_for(answer)
    }

    fn has_room_for(&self, answer: &Answer) -> Result<(), String> {
        let mut free = self.snapshot.free.clone();
        for (provider, taken) in answer.claims.iter().flat_map(|(claim, _)| &claim.allocation.by_provider) {
            for (class, amount) in &taken.resources {
                let left = free.get_mut(provider).unwrap().get_mut(class).unwrap();
                *left -= amount;
                if *left < 0 {
                    return Err(format!("the claims take more {class} than {provider} has"));
                }
            }
        }
        Ok(())
    }

    /// Checks what Nova's first ranking settles, whatever is drawn. Returns how many hosts outweigh the first chosen.
    fn follows_novas_weights(&self, case: &Case, answer: &Answer, conf: &Conf) -> Result<usize, String> {
        let is_lone = answer.call.request.count() == 1;
        // Whether a later instance finds room can depend on the draws before it.
        if is_lone || case.weights.is_empty() {
            same("the exception", &case.failure, &answer.failure())?;
        }
        let Ok(selections) = &answer.result else { return Ok(0) };
        let weights = &case.weights[0];
        let weight = |it: &Selection| weights.get(&*it.node).copied().ok_or(format!("Nova rules out {}", it.node));
        let (chosen, alternates) = selections[0].split_first().unwrap();
        let chosen_weight = weight(chosen)?;
        let rank = weights.values().filter(|other| **other > chosen_weight + TIE).count();
        if rank >= option(conf, "filter_scheduler", "host_subset_size", 1) {
            return Err(format!("{rank} hosts outweigh {} in {weights:?}", chosen.node));
        }
        if is_lone && answer.call.request.wants_alternates {
            let others = self.snapshot.nodes().filter(|node| node.cell == chosen.cell && node.name != chosen.node);
            let mut novas: Vec<f64> = others.filter_map(|node| weights.get(&*node.name).copied()).collect();
            novas.sort_by(|a, b| b.total_cmp(a));
            novas.truncate(option(conf, "scheduler", "max_attempts", 3) - 1);
            let ours = alternates.iter().map(weight).collect::<Result<Vec<_>, _>>()?;
            if novas.len() != ours.len() || novas.iter().zip(&ours).any(|(a, b)| (a - b).abs() > TIE) {
                return Err(format!("the alternates weigh {ours:?}, not {novas:?}"));
            }
        }
        Ok(rank)
    }
}

impl Case {
    fn neutron(&self) -> Result<NetworkNeeds, Fault> {
        let Network { remote_managed_port, ref segment_aggregates, failed } = self.network;
        if failed {
            let (class, message) = self.failure.as_ref().unwrap().split_once(": ").unwrap();
            return Err(Fault::nova(class.to_owned().leak(), message));
        }
        Ok(NetworkNeeds { remote_managed_port, segment_aggregates: segment_aggregates.clone(), fault: None })
    }
}

impl Choice {
    fn allows(&self, allocation: &Value) -> Result<(), String> {
        match self.allocations.contains(allocation) {
            true => Ok(()),
            false => Err(format!("{allocation} is none of Nova's candidates, {}", json!(self.allocations))),
        }
    }
}

impl Answer {
    fn failure(&self) -> Option<String> {
        Some(failure::from_fault(self.result.as_ref().err()?, "req-replay").to_string())
    }
}

/// Versioned objects as maps, with their name and version but not their list of changes. Lists of names are sets.
fn plain(value: Value) -> Value {
    match value {
        Value::Object(mut object) => {
            if let Some(Value::Object(mut data)) = object.remove("nova_object.data") {
                let text = |key: &str| object[key].as_str().unwrap();
                let kind = format!("{} {}", text("nova_object.name"), text("nova_object.version"));
                data.insert("object".into(), kind.into());
                object = data;
            }
            object.into_iter().map(|(key, value)| (key, plain(value))).collect()
        }
        Value::Array(mut items) => {
            items.sort_by(|a, b| a.as_str().cmp(&b.as_str()));
            items.into_iter().map(plain).collect()
        }
        other => other,
    }
}

fn same<T: PartialEq + Serialize>(what: &str, novas: &T, ours: &T) -> Result<(), String> {
    if novas == ours { Ok(()) } else { Err(format!("{what}\n  Nova: {}\n  ours: {}", json!(novas), json!(ours))) }
}

fn option(conf: &Conf, section: &str, name: &str, default: usize) -> usize {
    conf.section(section).integer(name).unwrap().map_or(default, |value| value as usize)
}

fn assert_agreement(mode: Mode) {
    assert!(WORLDS.iter().map(|world| world.cases.len()).sum::<usize>() >= 500);
    let replay =
        |world: &World| world.replay(&world.conf(NO_CHANCE), mode, |case, answer| world.is_novas(case, answer));
    recording::assert_none(ORACLE, &WORLDS.iter().flat_map(replay).collect::<Vec<_>>());
}

#[test]
fn the_mirror_answers_as_nova_does() {
    assert_agreement(Mode::Mirror);
}

#[test]
fn asking_for_candidates_answers_as_nova_does() {
    assert_agreement(Mode::Ask);
}

#[test]
fn draws_and_shuffles_stay_within_novas_weights() {
    let mut ranks = BTreeSet::new();
    for world in WORLDS.iter() {
        let conf = world.conf("");
        let shuffles = conf.section("filter_scheduler").boolean("shuffle_best_same_weighed_hosts").unwrap();
        let draws = option(&conf, "filter_scheduler", "host_subset_size", 1) > 1;
        // In so many draws, missing one of the subset's three places has a chance of under one in a billion.
        let times = if draws { 3 } else { usize::from(shuffles == Some(true)) };
        for _ in 0..times {
            let check = |case: &Case, answer: &Answer| {
                ranks.insert(world.follows_novas_weights(case, answer, &conf)?);
                Ok(())
            };
            recording::assert_none(ORACLE, &world.replay(&conf, Mode::Mirror, check));
        }
    }
    assert_eq!(ranks, [0, 1, 2].into());
}

#[test]
fn a_multiplier_that_is_ten_percent_off_is_caught() {
    // A world with hosts whose weights are close enough for so small an error to reorder them.
    let world = &WORLDS[2];
    let multiplier = world.conf("").section("filter_scheduler").float("ram_weight_multiplier").unwrap().unwrap();
    let wrong = world.conf(&format!("{NO_CHANCE}\nram_weight_multiplier = {}", multiplier * 1.1));

    let caught = world.replay(&wrong, Mode::Mirror, |case, answer| world.is_novas(case, answer));

    assert!(caught.first().is_some_and(|it| it.contains("the nodes") && it.contains("--seed 2 --case")), "{caught:?}");
}

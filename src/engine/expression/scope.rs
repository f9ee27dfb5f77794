//! What an expression runs in: the placing of one instance, and the facts that are derived from it on demand.

use std::cell::{Cell, OnceCell, RefCell};

use foldhash::HashMap;

use super::term::{Domain, MOST_STEPS};
use super::value::{Problem, Value};
use crate::engine::RuleContext;
use crate::fleet::NodeIndex;
use crate::model::{Inventory, MigrationKind, Node, Tree};

pub const OPERATIONS: [&str; 4] = ["boot", "move", "resize", "rebuild"];

pub struct Scope<'a> {
    pub context: RuleContext<'a>,
    /// Shows every host as it would be without instances, to tell whether a rejection is permanent.
    pub is_emptied: bool,
    /// The variables of the loops that are running, by depth.
    pub locals: RefCell<Vec<Value<'a>>>,
    steps_left: Cell<u64>,
    current_host: OnceCell<Option<&'a str>>,
    by_zone: OnceCell<HashMap<&'a str, u32>>,
}

impl<'a> Scope<'a> {
    pub fn new(context: RuleContext<'a>, is_emptied: bool) -> Self {
        let (locals, current_host, by_zone) = Default::default();
        Self { context, is_emptied, locals, steps_left: Cell::new(MOST_STEPS), current_host, by_zone }
    }

    /// Runs with a full allowance of steps, so that no verdict depends on which host was asked about first.
    #[inline]
    pub fn afresh<T>(&self, run: impl FnOnce() -> T) -> T {
        let left = self.steps_left.replace(MOST_STEPS);
        let result = run();
        self.steps_left.set(left);
        result
    }

    pub fn spend(&self, steps: u64) -> Result<(), Problem> {
        let left = self.steps_left.get().checked_sub(steps);
        self.steps_left.set(left.unwrap_or(0));
        left.map(drop).ok_or(Problem::TooCostly)
    }

    #[inline]
    pub fn node(&self, id: NodeIndex) -> &'a Node {
        &self.context.fleet.host(id).node
    }

    pub fn zone(&self, id: NodeIndex) -> &'a str {
        self.context.fleet.membership(id).zone().unwrap_or(self.context.shared.default_availability_zone)
    }

    pub fn tree(&self, id: NodeIndex) -> Result<&'a Tree, Problem> {
        self.context.fleet.tree_of(id).ok_or(Problem::NoProvider)
    }

    pub fn inventories(&self, id: NodeIndex) -> Result<impl Iterator<Item = &'a Inventory> + use<'a>, Problem> {
        Ok(self.tree(id)?.providers.iter().flat_map(|provider| &provider.inventories))
    }

    pub fn operation(&self) -> &'static str {
        let request = self.context.request;
        match request.extras.migration.map(|migration| migration.kind) {
            _ if request.is_rebuild() => "rebuild",
            Some(MigrationKind::Resize) => "resize",
            Some(MigrationKind::Move) => "move",
            // Nova's conductor names the cell of every instance that exists already, and does not say why it moves.
            None if request.destination.cell.is_some() || request.destination.allow_cross_cell_move => "move",
            None => "boot",
        }
    }

    /// The host that has the instance now.
    fn current_host(&self) -> Option<&'a str> {
        *self.current_host.get_or_init(|| {
            let instance = self.context.instance.filter(|_| self.operation() != "boot")?;
            self.context.fleet.hosts().iter().find(|host| host.instances.contains(instance)).map(|it| &*it.node.host)
        })
    }

    pub fn source_host(&self) -> Option<&'a str> {
        self.current_host().or_else(|| match (self.operation(), self.context.fleet.hosts()) {
            // A standalone resize is first tried on a fleet of its own host alone, with the instance taken out.
            ("resize", [only]) => Some(&only.node.host),
            // The fleet may not have heard of the instance yet. A move that must leave its host lists that one first.
            ("move", _) => self.context.request.ignore_hosts.first().map(String::as_str),
            _ => None,
        })
    }

    /// By host, the other members of the group. An instance that moves must not stand in its own way.
    pub fn members(&self) -> impl Iterator<Item = (&'a str, u32)> {
        let counts = self.context.group.members_on.iter().filter(|_| !self.is_emptied);
        counts.map(|(host, &count)| (&**host, count.saturating_sub(u32::from(self.current_host() == Some(host)))))
    }

    pub fn members_on(&self, id: NodeIndex) -> u32 {
        match self.context.group.count_on_node(id) {
            count if count == 0 || self.is_emptied => 0,
            count => count - u32::from(self.current_host() == Some(&self.node(id).host)),
        }
    }

    pub fn members_in_zone(&self, id: NodeIndex) -> u32 {
        let by_zone = self.by_zone.get_or_init(|| {
            let zone = |host| self.context.fleet.aggregates_of(host).find_map(|aggregate| aggregate.zone());
            let mut counts = HashMap::default();
            for (host, count) in self.members() {
                *counts.entry(zone(host).unwrap_or(self.context.shared.default_availability_zone)).or_default() +=
                    count;
            }
            counts
        });
        by_zone.get(self.zone(id)).copied().unwrap_or(0)
    }

    /// The members by their hosts' value under a key. Of several aggregates with the key, the oldest counts.
    pub fn members_by(&self, domain: Domain, key: &str) -> HashMap<&'a str, u32> {
        let (fleet, mut counts) = (self.context.fleet, HashMap::default());
        for (host, count) in self.members() {
            let value = match domain {
                Domain::Metadata => fleet.aggregates_of(host).find_map(|it| it.metadata.get(key)).map(String::as_str),
                Domain::Label => fleet.nodes_of(host).next().and_then(|id| self.value_of(id, domain, key)),
            };
            if let Some(value) = value {
                *counts.entry(value).or_default() += count;
            }
        }
        counts
    }

    pub fn value_of(&self, id: NodeIndex, domain: Domain, key: &str) -> Option<&'a str> {
        match domain {
            Domain::Metadata => {
                let aggregates = &self.context.fleet.membership(id).aggregates;
                aggregates.iter().find_map(|aggregate| aggregate.metadata.get(key)).map(String::as_str)
            }
            Domain::Label => self.node(id).labels.get(key).map(|value| &**value),
        }
    }
}

//! Aggregates, and the classes of hosts that belong to the same ones.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use crate::model::Aggregate;

/// Indexes [`Aggregates::classes`].
pub type ClassId = u32;

/// One combination of aggregates. Clouds have few, so a rule that reads only aggregates is run once per class.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Membership {
    ids: Vec<i64>,
    /// In order of id.
    pub aggregates: Vec<Arc<Aggregate>>,
}

impl Membership {
    /// What the aggregates have under one metadata key.
    pub fn values<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a str> {
        self.aggregates.iter().filter_map(move |aggregate| aggregate.metadata.get(key).map(String::as_str))
    }

    pub fn zone(&self) -> Option<&str> {
        self.aggregates.iter().find_map(|aggregate| aggregate.zone())
    }
}

#[derive(Clone, Debug)]
pub struct Aggregates {
    all: Arc<Vec<Aggregate>>,
    by_id: HashMap<i64, Arc<Aggregate>>,
    classes: Vec<Membership>,
    class_of_ids: HashMap<Vec<i64>, ClassId>,
}

impl Default for Aggregates {
    /// Class 0 is that of hosts in no aggregate.
    fn default() -> Self {
        Self {
            all: Arc::default(),
            by_id: HashMap::default(),
            classes: vec![Membership::default()],
            class_of_ids: HashMap::from_iter([(Vec::new(), 0)]),
        }
    }
}

impl Aggregates {
    pub fn all(&self) -> &[Aggregate] {
        &self.all
    }

    /// May include classes that no host is in any more.
    pub fn classes(&self) -> &[Membership] {
        &self.classes
    }

    pub(super) fn get(&self, id: i64) -> Option<&Aggregate> {
        self.by_id.get(&id).map(|aggregate| &**aggregate)
    }

    /// Returns the ids of the aggregates that came, went or changed.
    pub(super) fn replace(&mut self, all: Arc<Vec<Aggregate>>) -> HashSet<i64> {
        let is_same = Arc::ptr_eq(&self.all, &all) || self.all == all;
        self.all = all;
        if is_same {
            return HashSet::default();
        }
        let by_id = self.all.iter().map(|aggregate| (aggregate.id, Arc::new(aggregate.clone()))).collect();
        let old = std::mem::replace(&mut self.by_id, by_id);
        self.classes = self.classes.iter().map(|class| self.resolve(class.ids.clone())).collect();
        old.keys().chain(self.by_id.keys()).copied().filter(|id| old.get(id) != self.by_id.get(id)).collect()
    }

    pub(super) fn class_of(&mut self, ids: &[i64]) -> ClassId {
        if let Some(&class) = self.class_of_ids.get(ids) {
            return class;
        }
        let class = self.classes.len() as ClassId;
        self.classes.push(self.resolve(ids.to_vec()));
        self.class_of_ids.insert(ids.to_vec(), class);
        class
    }

    /// Forgets every class but the first; all hosts must then be classed again.
    pub(super) fn forget_classes(&mut self) {
        self.classes.truncate(1);
        self.class_of_ids.retain(|ids, _| ids.is_empty());
    }

    fn resolve(&self, ids: Vec<i64>) -> Membership {
        Membership { aggregates: ids.iter().filter_map(|id| self.by_id.get(id).cloned()).collect(), ids }
    }
}

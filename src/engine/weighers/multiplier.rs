//! A weigher's multiplier, which a host's aggregates may override.

use std::cell::OnceCell;

use smallvec::SmallVec;

use crate::fleet::{Fleet, Membership, NodeIndex};
use crate::model::python;

/// The largest size of a multiplier or ratio: beyond any use, and small enough that no weight overflows.
pub const LARGEST_FACTOR: f64 = 1e100;

/// The multipliers that any aggregate sets.
pub(super) struct Overrides<'a> {
    fleet: &'a Fleet,
    keys: SmallVec<[&'a str; 4]>,
}

impl<'a> Overrides<'a> {
    pub fn of(fleet: &'a Fleet) -> Self {
        let mut keys = SmallVec::new();
        for key in fleet.aggregates().all().iter().flat_map(|aggregate| aggregate.metadata.keys()) {
            if key.ends_with("_weight_multiplier") && !keys.contains(&key.as_str()) {
                keys.push(key.as_str());
            }
        }
        Self { fleet, keys }
    }

    pub fn multiplier(&self, key: Option<&'a str>, configured: f64) -> Multiplier<'a> {
        let key = key.unwrap_or_default();
        let classes = if self.keys.contains(&key) { self.fleet.aggregates().classes().len() } else { 0 };
        Multiplier { fleet: self.fleet, key, configured, by_class: vec![OnceCell::new(); classes] }
    }
}

pub(super) struct Multiplier<'a> {
    fleet: &'a Fleet,
    key: &'a str,
    pub configured: f64,
    /// Empty if no aggregate has the key.
    by_class: Vec<OnceCell<f64>>,
}

impl Multiplier<'_> {
    /// The multiplier of every host, if no aggregate overrides it.
    pub fn uniform(&self) -> Option<f64> {
        self.by_class.is_empty().then_some(self.configured)
    }

    pub fn is_zero(&self) -> bool {
        self.uniform() == Some(0.0)
    }

    #[inline]
    pub fn of(&self, id: NodeIndex) -> f64 {
        match self.by_class.get(self.fleet.summaries()[id as usize].class as usize) {
            Some(known) => *known.get_or_init(|| self.least(self.fleet.membership(id)).unwrap_or(self.configured)),
            None => self.configured,
        }
    }

    /// The lowest value among a host's aggregates. As in Nova, if one is not a number, all are ignored.
    fn least(&self, membership: &Membership) -> Option<f64> {
        let parse = |text| python::float(text).filter(|factor| factor.abs() <= LARGEST_FACTOR);
        membership.values(self.key).map(parse).reduce(|least, next| Some(least?.min(next?)))?
    }
}

//! A filter that keeps one of a host's counts below a limit.

use std::cell::OnceCell;

use crate::engine::filters::Filter;
use crate::fleet::{Fleet, NodeIndex, WeigherInput};
use crate::model::{Cause, Fault, Mappings, Reason, python};

pub struct Ceiling<'a> {
    fleet: &'a Fleet,
    counts: &'a [f64],
    /// The option, which is also the aggregates' metadata key.
    option: &'static str,
    configured: i64,
    /// Empty unless aggregates may override the limit.
    by_class: Vec<OnceCell<i64>>,
}

impl<'a> Ceiling<'a> {
    pub fn new(fleet: &'a Fleet, weigher_input: WeigherInput, option: &'static str, configured: i64) -> Self {
        Self { fleet, counts: fleet.weigher_input(weigher_input), option, configured, by_class: Vec::new() }
    }

    /// Takes the lowest limit among a host's aggregates. As in Nova, if one is not a number, all are ignored.
    pub fn with_overrides(self) -> Self {
        Self { by_class: vec![OnceCell::new(); self.fleet.aggregates().classes().len()], ..self }
    }

    fn limit(&self, id: NodeIndex) -> i64 {
        let Some(known) = self.by_class.get(self.fleet.summaries()[id as usize].class as usize) else {
            return self.configured;
        };
        *known.get_or_init(|| {
            let limits = self.fleet.membership(id).values(self.option).map(python::int);
            limits.reduce(|least, next| Some(least?.min(next?))).flatten().unwrap_or(self.configured)
        })
    }
}

impl Filter for Ceiling<'_> {
    #[inline]
    fn passes(&self, id: NodeIndex, _: Option<&Mappings>) -> Result<bool, Fault> {
        Ok((self.counts[id as usize] as i64) < self.limit(id))
    }

    fn why_not(&self, id: NodeIndex) -> Reason {
        let (count, limit) = (self.counts[id as usize] as i64, self.limit(id));
        let reason = Reason { permanent: limit < 1, ..Reason::for_now(Cause::OverLimit { option: self.option }) };
        reason.short(count.saturating_add(1), limit)
    }
}

//! The sum of a shadow run.

use std::collections::VecDeque;

use serde::{Serialize, Serializer};

use super::{Agreement, Comparison};

const MOST_TIMES: usize = 10_000;

#[derive(Debug, Default, Serialize)]
pub struct Tally {
    pub same: u64,
    pub different: u64,
    pub unclear: u64,
    /// Requests that claim nothing, cannot be read, or came while too many comparisons were under way.
    pub skipped: u64,
    pub our_ms: Times,
    pub their_ms: Times,
}

/// The latest times.
#[derive(Debug, Default)]
pub struct Times(VecDeque<f64>);

#[derive(Debug, PartialEq, Serialize)]
pub struct Spread {
    pub median: f64,
    pub p95: f64,
    pub max: f64,
}

impl Tally {
    pub fn add(&mut self, comparison: &Comparison) {
        *match comparison.agreement {
            Agreement::Same => &mut self.same,
            Agreement::Different => &mut self.different,
            Agreement::Unclear => &mut self.unclear,
        } += 1;
        self.our_ms.add(comparison.our_ms);
        self.their_ms.add(comparison.their_ms);
    }
}

impl Times {
    fn add(&mut self, time: Option<f64>) {
        self.0.extend(time);
        if self.0.len() > MOST_TIMES {
            self.0.pop_front();
        }
    }

    pub fn spread(&self) -> Option<Spread> {
        let mut times = Vec::from(self.0.clone());
        times.sort_by(f64::total_cmp);
        let at = |percent: usize| times.get((times.len() * percent).div_ceil(100).checked_sub(1)?).copied();
        Some(Spread { median: at(50)?, p95: at(95)?, max: at(100)? })
    }
}

impl Serialize for Times {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.spread().serialize(serializer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_latest_times_count() {
        let mut times = Times::default();
        assert_eq!(times.spread(), None);
        (0..=MOST_TIMES).rev().for_each(|time| times.add(Some(time as f64 + 1.0)));
        assert_eq!(times.spread(), Some(Spread { median: 5000.0, p95: 9500.0, max: 10_000.0 }));
    }
}

//! Tells when a provider's generation has moved only because of our own claims, which saves reading it all again.

use std::ops::RangeInclusive;

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use uuid::Uuid;

/// By provider: from a generation that it was seen to have, to that plus the writes of ours that were sent later and
/// succeeded. Each of those adds at least one. So if it has exactly the last, nobody else has moved it since the first.
#[derive(Default)]
pub struct Generations(Mutex<HashMap<Uuid, RangeInclusive<i64>>>);

/// The providers of a write, each with its range when the write was sent.
pub struct Sending(HashMap<Uuid, RangeInclusive<i64>>);

impl Sending {
    /// The provider's generation after the write, if that is the only one since it was last heard of.
    pub fn next(&self, provider: Uuid) -> Option<i64> {
        Some(self.0.get(&provider)?.end().saturating_add(1))
    }
}

/// A provider's range as it was before a read. A write that is counted later may not be in what the read saw.
pub struct Expected(Option<RangeInclusive<i64>>);

impl Expected {
    /// Whether only allocations can have been written while the generation went from `known` to `found`.
    pub fn explains(&self, known: i64, found: i64) -> bool {
        known == found || self.0.as_ref().is_some_and(|range| range.contains(&known) && *range.end() == found)
    }
}

impl Generations {
    pub fn expected(&self, provider: Uuid) -> Expected {
        Expected(self.0.lock().get(&provider).cloned())
    }

    pub fn note_seen(&self, provider: Uuid, generation: i64) {
        let mut ranges = self.0.lock();
        if ranges.get(&provider).is_none_or(|range| !range.contains(&generation)) {
            ranges.insert(provider, generation..=generation);
        }
    }

    pub fn before_write(&self, providers: HashSet<Uuid>) -> Sending {
        let ranges = self.0.lock();
        Sending(providers.into_iter().filter_map(|uuid| Some((uuid, ranges.get(&uuid)?.clone()))).collect())
    }

    pub fn note_written(&self, Sending(providers): Sending) {
        let mut ranges = self.0.lock();
        for (provider, start) in providers.into_iter().map(|(provider, range)| (provider, *range.start())) {
            // A range that began meanwhile may include this write already.
            if let Some(range) = ranges.get_mut(&provider).filter(|range| *range.start() == start) {
                *range = start..=range.end().saturating_add(1);
            }
        }
    }

    pub fn keep_only(&self, providers: &HashSet<Uuid>) {
        self.0.lock().retain(|provider, _| providers.contains(provider));
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    const PROVIDER: Uuid = Uuid::nil();

    #[test]
    fn our_own_claims_explain_a_generation_and_one_more_does_not() {
        let generations = Generations::default();
        generations.note_seen(PROVIDER, 7);
        (0..2).for_each(|_| generations.note_written(generations.before_write(HashSet::from_iter([PROVIDER]))));
        let expected = generations.expected(PROVIDER);
        assert!(expected.explains(7, 9) && expected.explains(8, 9));
        assert!(!expected.explains(7, 10) && !expected.explains(6, 9));
    }

    /// Reads and writes each begin, take effect and end at random moments, among changes by others.
    #[test]
    fn no_interleaving_hides_a_change_by_another() {
        let mut explained = 0;
        for seed in 0..500 {
            let (mut rng, generations) = (Rng::with_seed(seed), Generations::default());
            let (mut actual, mut known, mut others) = (0, 0, Vec::new());
            let (mut sent, mut committed, mut asked, mut answered) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
            for _ in 0..200 {
                match rng.u8(..25) {
                    0 => {
                        actual += 1;
                        others.push(actual);
                    }
                    1 | 2 => sent.push(generations.before_write(HashSet::from_iter([PROVIDER]))),
                    3..=7 => committed.extend(take(&mut sent, &mut rng).inspect(|_| actual += 1)),
                    8..=12 => take(&mut committed, &mut rng).into_iter().for_each(|it| generations.note_written(it)),
                    13 | 14 => asked.push((generations.expected(PROVIDER), known)),
                    15..=19 => answered.extend(take(&mut asked, &mut rng).map(|read| (read, actual))),
                    _ => {
                        let Some(((expected, before), found)) = take(&mut answered, &mut rng) else { continue };
                        if before != found && expected.explains(before, found) {
                            explained += 1;
                            assert!(!others.iter().any(|it| (before + 1..=found).contains(it)), "seed {seed}");
                        }
                        generations.note_seen(PROVIDER, found);
                        known = found;
                    }
                }
            }
        }
        assert!(explained > 100, "{explained}");
    }

    fn take<T>(items: &mut Vec<T>, rng: &mut Rng) -> Option<T> {
        (!items.is_empty()).then(|| items.swap_remove(rng.usize(..items.len())))
    }
}

//! A set of CPU numbers.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use smallvec::SmallVec;

/// CPU numbers are below this, on hosts and in instances. Linux itself stops at 8,192 CPUs.
pub const MAX_CPUS: u16 = 16_384;

/// CPU numbers as a bit set, held inline for hosts of up to 256 CPUs. Stored as a list of numbers.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct CpuSet {
    /// Never ends in a zero, so that equal sets have equal words.
    words: SmallVec<[u64; 4]>,
}

impl CpuSet {
    pub fn insert(&mut self, cpu: u16) {
        let word = usize::from(cpu / 64);
        if self.words.len() <= word {
            self.words.resize(word + 1, 0);
        }
        self.words[word] |= 1 << (cpu % 64);
    }

    pub fn contains(&self, cpu: u16) -> bool {
        self.word(usize::from(cpu / 64)) & (1 << (cpu % 64)) != 0
    }

    pub fn len(&self) -> usize {
        self.words.iter().map(|word| word.count_ones() as usize).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.words.is_empty()
    }

    /// The members in ascending order.
    pub fn iter(&self) -> impl Iterator<Item = u16> + '_ {
        self.words.iter().enumerate().flat_map(|(index, &word)| ones(word).map(move |bit| (index * 64 + bit) as u16))
    }

    pub fn union(&self, other: &Self) -> Self {
        self.combine(other, |ours, theirs| ours | theirs)
    }

    pub fn intersection(&self, other: &Self) -> Self {
        self.combine(other, |ours, theirs| ours & theirs)
    }

    pub fn difference(&self, other: &Self) -> Self {
        self.combine(other, |ours, theirs| ours & !theirs)
    }

    /// How many members are in `within` and not in `except`, without building that set.
    pub fn count_within(&self, within: &Self, except: &Self) -> usize {
        let common = self.words.iter().zip(&within.words).enumerate();
        common.map(|(index, (ours, theirs))| (ours & theirs & !except.word(index)).count_ones() as usize).sum()
    }

    fn insert_range(&mut self, first: u16, last: u16) {
        self.insert(last);
        for word in first / 64..=last / 64 {
            let (low, high) = (first.saturating_sub(word * 64), (last - word * 64).min(63));
            self.words[usize::from(word)] |= (u64::MAX << low) & (u64::MAX >> (63 - high));
        }
    }

    fn word(&self, index: usize) -> u64 {
        self.words.get(index).copied().unwrap_or(0)
    }

    fn combine(&self, other: &Self, operation: impl Fn(u64, u64) -> u64) -> Self {
        let length = self.words.len().max(other.words.len());
        let mut words: SmallVec<_> = (0..length).map(|index| operation(self.word(index), other.word(index))).collect();
        while words.last() == Some(&0) {
            words.pop();
        }
        Self { words }
    }
}

/// The positions of the set bits of `word`, lowest first.
pub fn ones(mut word: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let bit = (word != 0).then(|| word.trailing_zeros() as usize)?;
        word &= word - 1;
        Some(bit)
    })
}

impl FromIterator<u16> for CpuSet {
    fn from_iter<I: IntoIterator<Item = u16>>(cpus: I) -> Self {
        let mut set = Self::default();
        cpus.into_iter().for_each(|cpu| set.insert(cpu));
        set
    }
}

/// Reads Nova's notation, such as `0-7,^3,12`, and refuses in Nova's words.
impl FromStr for CpuSet {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = |text: &str| text.trim().parse::<i64>().ok();
        let (mut included, mut excluded) = (Self::default(), Self::default());
        for rule in text.split(',').map(str::trim).filter(|rule| !rule.is_empty()) {
            let (set, kind, numbers) = match rule.strip_prefix('^') {
                Some(numbers) => (&mut excluded, "exclusion", numbers),
                None => (&mut included, "inclusion", rule),
            };
            let (kind, (first, last)) =
                numbers.split_once('-').map_or((kind, (numbers, numbers)), |ends| ("range", ends));
            let ends = number(first).zip(number(last)).filter(|(first, last)| first <= last);
            let (first, last) = ends.ok_or_else(|| format!("Invalid {kind} expression '{rule}'"))?;
            set.insert_range(cpu_number(first)?, cpu_number(last)?);
        }
        Ok(included.difference(&excluded))
    }
}

pub fn cpu_number(number: i64) -> Result<u16, String> {
    let cpu = u16::try_from(number).ok().filter(|&cpu| cpu < MAX_CPUS);
    cpu.ok_or_else(|| format!("CPU number {number} is not from 0 to {}", MAX_CPUS - 1))
}

impl fmt::Debug for CpuSet {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_set().entries(self.iter()).finish()
    }
}

impl Serialize for CpuSet {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter())
    }
}

impl<'de> Deserialize<'de> for CpuSet {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let cpus: Result<Self, String> = Vec::<i64>::deserialize(deserializer)?.into_iter().map(cpu_number).collect();
        cpus.map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn novas_notation_is_read() {
        for (text, expected) in [
            ("", vec![]),
            (" 1 , 3-5,, ^4", vec![1, 3, 5]),
            ("^2-3,0-4", vec![0, 1, 4]),
            ("62-129,^64-127", vec![62, 63, 128, 129]),
            ("16383", vec![16383]),
        ] {
            assert_eq!(text.parse(), Ok(CpuSet::from_iter(expected)), "{text}");
        }
    }

    #[test]
    fn bad_notation_is_refused() {
        for (text, message) in [
            ("3-1", "Invalid range expression '3-1'"),
            ("-1", "Invalid range expression '-1'"),
            ("^x", "Invalid exclusion expression '^x'"),
            ("0,x", "Invalid inclusion expression 'x'"),
            ("0-4000000000", "CPU number 4000000000 is not from 0 to 16383"),
        ] {
            assert_eq!(text.parse::<CpuSet>(), Err(message.to_owned()));
        }
    }

    #[test]
    fn sets_of_different_lengths_combine() {
        let (low, wide) = (CpuSet::from_iter([1, 2]), CpuSet::from_iter([2, 300]));
        assert_eq!(low.union(&wide).iter().collect::<Vec<_>>(), [1, 2, 300]);
        assert_eq!(wide.intersection(&low), CpuSet::from_iter([2]));
        assert!(wide.difference(&wide).is_empty());
        assert_eq!(wide.count_within(&wide, &low), 1);
    }
}

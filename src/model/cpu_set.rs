//! A set of CPU numbers.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use smallvec::SmallVec;

/// CPU numbers are below this, on hosts and in guests. Linux itself stops at 8,192 CPUs.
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
        let checked = |cpu: i64| {
            let number = u16::try_from(cpu).ok().filter(|&number| number < MAX_CPUS);
            number.ok_or_else(|| de::Error::custom(format!("CPU number {cpu} is not from 0 to {}", MAX_CPUS - 1)))
        };
        Vec::<i64>::deserialize(deserializer)?.into_iter().map(checked).collect()
    }
}

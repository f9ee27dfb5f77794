//! What an allocation takes from its providers.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::LazyLock;

use serde::de::Visitor;
use serde::{Deserialize, Deserializer, Serialize};
use smallvec::SmallVec;
use uuid::Uuid;

use crate::model::{Name, ProviderAllocation, USUAL_CLASSES};
use crate::scheduler::sandbox;

pub type ByProvider = BTreeMap<Uuid, ProviderAllocation>;

/// Each provider, class and amount, in that order. Every worker keeps one for every instance, and as maps it would
/// take six times the memory.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "BTreeMap<Uuid, Share>", into = "ByProvider")]
pub struct Amounts(SmallVec<[(Uuid, Name, i64); 3]>);

/// A [`ProviderAllocation`] as it is read.
#[derive(Deserialize)]
struct Share {
    resources: BTreeMap<Class, i64>,
}

/// The usual resource classes are read without making a copy for each instance.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Class(Name);

impl<'de> Deserialize<'de> for Class {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        static USUAL: LazyLock<[Name; 3]> = LazyLock::new(|| USUAL_CLASSES.map(Name::from));
        struct Text;
        impl Visitor<'_> for Text {
            type Value = Class;

            fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str("a resource class")
            }

            fn visit_str<E>(self, text: &str) -> Result<Class, E> {
                Ok(Class(USUAL.iter().find(|usual| ***usual == *text).map_or_else(|| text.into(), Name::clone)))
            }
        }
        deserializer.deserialize_str(Text)
    }
}

impl Amounts {
    /// The amounts of the [`USUAL_CLASSES`], if it takes nothing else, and nothing from another provider.
    pub fn usual_of(&self, provider: Uuid) -> Option<[i64; 3]> {
        let mut amounts = [0; 3];
        for (from, class, amount) in self.iter() {
            amounts[USUAL_CLASSES.iter().position(|usual| from == provider && **usual == **class)?] = amount;
        }
        (!self.0.is_empty()).then_some(amounts)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Uuid, &Name, i64)> {
        self.0.iter().map(|(provider, class, amount)| (*provider, class, *amount))
    }

    pub fn of(&self, provider: Uuid, class: &Name) -> i64 {
        self.iter().find(|held| (held.0, held.1) == (provider, class)).map_or(0, |(.., amount)| amount)
    }

    pub fn by_provider(&self) -> impl Iterator<Item = (Uuid, impl Iterator<Item = (&Name, i64)>)> {
        let shares = self.0.chunk_by(|one, next| one.0 == next.0);
        shares.map(|share| (share[0].0, share.iter().map(|(_, class, amount)| (class, *amount))))
    }
}

/// `combine` joins two amounts of the same provider and class.
pub fn merged<'a>(amounts: impl Iterator<Item = (Uuid, &'a Name, i64)>, combine: fn(i64, i64) -> i64) -> ByProvider {
    let mut merged = ByProvider::new();
    for (provider, class, amount) in amounts {
        let so_far = merged.entry(provider).or_default().resources.entry(class.clone());
        so_far.and_modify(|so_far| *so_far = combine(*so_far, amount)).or_insert(amount);
    }
    merged
}

impl From<&ByProvider> for Amounts {
    fn from(by_provider: &ByProvider) -> Self {
        Self(sandbox::amounts(by_provider).map(|(provider, class, n)| (provider, class.clone(), n)).collect())
    }
}

impl From<BTreeMap<Uuid, Share>> for Amounts {
    fn from(shares: BTreeMap<Uuid, Share>) -> Self {
        let amounts = shares.into_iter().flat_map(|(provider, share)| {
            share.resources.into_iter().map(move |(Class(class), amount)| (provider, class, amount))
        });
        Self(amounts.collect())
    }
}

impl From<Amounts> for ByProvider {
    fn from(amounts: Amounts) -> Self {
        merged(amounts.iter(), i64::saturating_add)
    }
}

//! What an allocation takes from its providers.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::model::{Name, ProviderAllocation};
use crate::scheduler::sandbox;

pub type ByProvider = BTreeMap<Uuid, ProviderAllocation>;

/// Each provider, class and amount, in that order. Every worker keeps one for every instance, and as maps it would
/// take six times the memory.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "ByProvider", into = "ByProvider")]
pub struct Amounts(Box<[(Uuid, Name, i64)]>);

impl Amounts {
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
        let mut amounts = Vec::with_capacity(by_provider.values().map(|share| share.resources.len()).sum());
        amounts.extend(sandbox::amounts(by_provider).map(|(provider, class, n)| (provider, class.clone(), n)));
        Self(amounts.into())
    }
}

impl From<ByProvider> for Amounts {
    fn from(by_provider: ByProvider) -> Self {
        Self::from(&by_provider)
    }
}

impl From<Amounts> for ByProvider {
    fn from(amounts: Amounts) -> Self {
        merged(amounts.iter(), i64::saturating_add)
    }
}

//! Finds out whether claims that Placement has accepted took more than there is.
//!
//! When two claims meet on a provider, Placement tries the later one again within the same transaction. Under
//! REPEATABLE READ, the default of MariaDB and MySQL, that check still sees the usage from before the earlier claim.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use uuid::Uuid;

use super::Placement;
use super::mirror::Mirror;
use crate::model::{Caller, Claim, Fault, Name, Resources};
use crate::openstack::database::{CHUNK, List, Union};

const PARALLEL_READS: usize = 8;

/// One resource class of one provider.
#[derive(Deserialize)]
struct Level {
    total: i64,
    reserved: i64,
    allocation_ratio: f64,
    #[serde(skip)]
    used: i64,
}

type Levels = Vec<(Uuid, Name, Level)>;

impl Level {
    /// In Placement's own arithmetic.
    fn overflows(&self) -> bool {
        self.used as f64 > self.total.saturating_sub(self.reserved) as f64 * self.allocation_ratio
    }
}

impl Placement {
    /// Reads the mirror if there is one, and else the API.
    pub async fn is_overfilled_by(
        &self,
        claims: &[Claim],
        mirror: Option<&Mirror>,
        caller: &Caller,
    ) -> Result<bool, Fault> {
        let mut claimed: BTreeMap<Uuid, BTreeSet<&Name>> = BTreeMap::new();
        for (provider, allocation) in claims.iter().flat_map(|claim| &claim.allocation.by_provider) {
            claimed.entry(*provider).or_default().extend(allocation.resources.keys());
        }
        let providers: Vec<Uuid> = claimed.keys().copied().collect();
        let levels = match mirror {
            Some(mirror) => mirrored_levels(mirror, &providers).await?,
            None => {
                let reads: Vec<_> = providers.iter().map(|provider| self.levels(*provider, caller)).collect();
                stream::iter(reads).buffer_unordered(PARALLEL_READS).try_concat().await?
            }
        };
        Ok(levels.iter().any(|(provider, class, level)| {
            level.overflows() && claimed.get(provider).is_some_and(|classes| classes.contains(class))
        }))
    }

    async fn levels(&self, provider: Uuid, caller: &Caller) -> Result<Levels, Fault> {
        #[derive(Deserialize)]
        struct Inventories {
            inventories: BTreeMap<Name, Level>,
        }
        #[derive(Deserialize)]
        struct Usages {
            usages: Resources,
        }
        let uuid = provider.to_string();
        let [of_inventories, of_usages] = ["inventories", "usages"].map(|part| ["resource_providers", &uuid, part]);
        let (inventories, usages) =
            tokio::try_join!(self.get(&of_inventories, &[], Some(caller)), self.get(&of_usages, &[], Some(caller)))?;
        let (Inventories { inventories }, Usages { usages }) = (inventories.json()?, usages.json()?);
        let with_usage = |(class, level): (Name, Level)| {
            let used = usages.get(&class).copied().unwrap_or(0);
            (provider, class, Level { used, ..level })
        };
        Ok(inventories.into_iter().map(with_usage).collect())
    }
}

async fn mirrored_levels(mirror: &Mirror, providers: &[Uuid]) -> Result<Levels, Fault> {
    let used = "(SELECT SUM(a.used) FROM allocations a \
                WHERE a.resource_provider_id = p.id AND a.resource_class_id = x.resource_class_id)";
    let columns = ["p.uuid", "n.name", "x.total", "x.reserved", "x.allocation_ratio", used];
    let from = "resource_providers p STRAIGHT_JOIN inventories x ON x.resource_provider_id = p.id \
                STRAIGHT_JOIN resource_classes n ON n.id = x.resource_class_id WHERE p.uuid IN (?)";
    let mut levels = Levels::new();
    for chunk in providers.chunks(CHUNK) {
        let query = Union::default().select_in(0, &columns, from, &List::of(chunk)).finish();
        for mut row in mirror.database.rows(query).await? {
            if let (_, Some(provider), Some(class)) = (row.sum(), row.uuid(), row.text()) {
                let (total, reserved, allocation_ratio) = (row.sum(), row.sum(), row.float().unwrap_or(0.0));
                levels.push((
                    provider,
                    class.as_str().into(),
                    Level { total, reserved, allocation_ratio, used: row.sum() },
                ));
            }
        }
    }
    Ok(levels)
}

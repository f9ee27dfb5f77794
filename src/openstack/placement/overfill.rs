//! Finds out whether claims that Placement has accepted took more than there is.
//!
//! When two claims meet on a provider, Placement tries the later one again within the same transaction. Under
//! REPEATABLE READ, the default of MariaDB and MySQL, that check still sees the usage from before the earlier claim.

use std::collections::{BTreeMap, BTreeSet};

use chrono::TimeDelta;
use futures_util::{StreamExt, TryStreamExt, stream};
use uuid::Uuid;

use super::listing::Listed;
use super::mirror::Mirror;
use super::{InventoryRecord, PARALLEL_READS, Placement, reread, trees};
use crate::database::{CHUNK, List, Query, Row};
use crate::model::{Caller, Claim, Fault, Inventory, Name, Timestamp};

/// Writes that overlap in a busy Placement can be dated this far apart.
const SAME_MOMENT: TimeDelta = TimeDelta::seconds(5);

/// Each with its provider.
type Inventories = Vec<(Uuid, Inventory)>;

impl Placement {
    /// Reads the mirror if there is one, and else the API.
    pub async fn is_overfilled_by(
        &self,
        claims: &[Claim],
        mirror: Option<&Mirror>,
        caller: &Caller,
    ) -> Result<bool, Fault> {
        Ok(!self.was_alone(claims, caller).await? && !self.overfilled_by(claims, mirror, caller).await?.is_empty())
    }

    /// Whether these claims, `written` at that time, share an overfilled provider with others of the same moment, and
    /// would have fitted without those. A provider that an operator has made smaller does not look like that.
    pub async fn was_raced(
        &self,
        claims: &[Claim],
        written: Timestamp,
        mirror: Option<&Mirror>,
        caller: &Caller,
    ) -> Result<bool, Fault> {
        let ours: BTreeSet<Uuid> = claims.iter().map(|claim| claim.instance).collect();
        for (provider, inventory) in self.overfilled_by(claims, mirror, caller).await? {
            let mut others = self.usage(provider).await?.consumers;
            others.retain(|consumer, _| !ours.contains(consumer));
            let holdings = self.holdings_of(others.keys().copied().collect(), caller).await?;
            let rivals = others.values().zip(holdings).filter(|(_, held)| held.written >= Some(written - SAME_MOMENT));
            let taken: i64 = rivals.filter_map(|(used, _)| used.resources.get(&inventory.class)).sum();
            if inventory.used - taken <= inventory.capacity() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn overfilled_by(
        &self,
        claims: &[Claim],
        mirror: Option<&Mirror>,
        caller: &Caller,
    ) -> Result<Inventories, Fault> {
        let mut claimed: BTreeMap<Uuid, BTreeSet<&Name>> = BTreeMap::new();
        for (provider, allocation) in claims.iter().flat_map(|claim| &claim.allocation.by_provider) {
            claimed.entry(*provider).or_default().extend(allocation.resources.keys());
        }
        let providers: Vec<Uuid> = claimed.keys().copied().collect();
        let mut inventories = match mirror {
            Some(mirror) => mirrored_inventories(mirror, &providers).await?,
            None => {
                let reads: Vec<_> = providers.iter().map(|provider| self.inventories(*provider, caller)).collect();
                stream::iter(reads).buffer_unordered(PARALLEL_READS).try_concat().await?
            }
        };
        inventories.retain(|(provider, inventory)| {
            inventory.used > inventory.capacity()
                && claimed.get(provider).is_some_and(|classes| classes.contains(&inventory.class))
        });
        Ok(inventories)
    }

    /// Whether the generations show that no other write has met ours. That costs a third of reading the usage.
    async fn was_alone(&self, claims: &[Claim], caller: &Caller) -> Result<bool, Fault> {
        let shares =
            claims.iter().flat_map(|claim| claim.allocation.by_provider.keys().map(|it| (claim.instance, *it)));
        let expected = shares.map(|share| Some((share.1, self.unraced.take(&share)?)));
        let Some(expected) = expected.collect::<Option<BTreeMap<Uuid, i64>>>() else { return Ok(false) };
        let has = async |(provider, generation): (Uuid, i64)| {
            let reply = self.get(&["resource_providers", &provider.to_string()], &[], Some(caller)).await?;
            Ok(reply.json::<Listed>()?.generation == generation)
        };
        let reads: Vec<_> = expected.into_iter().map(has).collect();
        stream::iter(reads).buffer_unordered(PARALLEL_READS).try_all(std::future::ready).await
    }

    async fn inventories(&self, provider: Uuid, caller: &Caller) -> Result<Inventories, Fault> {
        let uuid = provider.to_string();
        let [of_inventories, of_usages] = ["inventories", "usages"].map(|part| ["resource_providers", &uuid, part]);
        let (inventories, usages) =
            tokio::try_join!(self.get(&of_inventories, &[], Some(caller)), self.get(&of_usages, &[], Some(caller)))?;
        let (reread::Inventories { inventories }, reread::Sums { usages, .. }) = (inventories.json()?, usages.json()?);
        let with_usage = |(class, record): (Name, InventoryRecord)| {
            let used = usages.get(&class).copied().unwrap_or(0);
            (provider, record.into_inventory(class, used))
        };
        Ok(inventories.into_iter().map(with_usage).collect())
    }
}

async fn mirrored_inventories(mirror: &Mirror, providers: &[Uuid]) -> Result<Inventories, Fault> {
    let used = "(SELECT SUM(a.used) FROM allocations a \
                WHERE a.resource_provider_id = p.id AND a.resource_class_id = x.resource_class_id) AS used";
    let columns = [&["p.uuid", "n.name", used], &trees::INVENTORY_COLUMNS[..]].concat();
    let from = "resource_providers p STRAIGHT_JOIN inventories x ON x.resource_provider_id = p.id \
                STRAIGHT_JOIN resource_classes n ON n.id = x.resource_class_id WHERE p.uuid IN (?)";
    let mut inventories = Inventories::new();
    for chunk in providers.chunks(CHUNK) {
        let add = |(), row: &Row| {
            let inventory = trees::inventory(row, row.text_or_empty("name")?.into(), row.int_or_zero("used")?)?;
            inventories.extend(row.uuid("uuid")?.map(|provider| (provider, inventory)));
            Ok(())
        };
        mirror.database.each(Query::select_in(&columns, from, &List::of(chunk)), add).await?;
    }
    Ok(inventories)
}

//! Reads all about some of a cell's nodes and hosts.

use std::sync::LazyLock;

use foldhash::HashMap;
use uuid::Uuid;

use super::UNFINISHED_MIGRATION;
use super::cells::CellMapping;
use super::nodes::{COLUMNS, NodeParser, SMALL_COLUMNS};
use crate::model::{HostInstances, Name, Node, Service};
use crate::openstack::database::{CHUNK, DbError, Fields, List, Union, checksum_of, seconds};

const NODE: i64 = 1;
const SERVICE: i64 = 2;
const INSTANCE: i64 = 3;
const ARRIVAL: i64 = 4;
const DEPARTURE: i64 = 5;
const PROPERTY: i64 = 6;

/// Checksums of a node's small columns and of its large ones.
pub static NODE_CHECKSUMS: LazyLock<[String; 2]> = LazyLock::new(|| {
    let (small, large) = COLUMNS.split_at(SMALL_COLUMNS);
    [checksum_of(&[&["id", "updated_at"], small].concat()), checksum_of(large)]
});
pub static LAST_SEEN: LazyLock<String> = LazyLock::new(|| seconds("COALESCE(last_seen_up, created_at)"));
pub const INSTANCE_CHECKSUM: &str = "CRC32(i.uuid)";
pub const ARRIVAL_CHECKSUM: &str = "CRC32(CONCAT(m.id, m.instance_uuid))";
pub const PROPERTY_CHECKSUM: &str = "CRC32(CONCAT_WS('=', s.`key`, s.value))";
/// Like Nova, this takes deleted metadata rows too.
pub const PROPERTIES: &str = "instances i JOIN instance_system_metadata s ON s.instance_uuid = i.uuid \
                              WHERE i.deleted = 0 AND s.`key` LIKE 'image|_%' ESCAPE '|'";

/// A node's row as it was read.
pub struct NodeRow {
    pub checksums: [i64; 2],
    /// `None` if the row is of no use.
    pub node: Option<Node>,
}

#[derive(Default)]
pub struct HostRows {
    pub service: Option<Service>,
    pub instances: HostInstances,
    /// The sum of the instances' checksums.
    pub checksum: i64,
    /// Unfinished migrations away from here, which hold their instances' allocations.
    pub departures: Vec<Uuid>,
}

/// A node that was asked for and is not here is gone. Every host that was asked for is here.
#[derive(Default)]
pub struct Details {
    pub nodes: HashMap<Uuid, NodeRow>,
    pub hosts: HashMap<Name, HostRows>,
}

pub struct HostReader<'a> {
    pub cell: &'a CellMapping,
    pub parser: &'a NodeParser,
    pub release: u32,
    pub image_properties: bool,
}

/// The columns that [`HostReader::service`] reads.
pub fn service_columns() -> [&'static str; 4] {
    ["disabled", "disabled_reason", "forced_down", &LAST_SEEN]
}

impl HostReader<'_> {
    /// Reads the nodes, and no earlier than them these hosts and the nodes' own. Up to [`CHUNK`] of each take one
    /// round trip, unless a node turns out to be on a host that was not named.
    pub async fn read(&self, nodes: &[Uuid], hosts: impl IntoIterator<Item = Name>) -> Result<Details, DbError> {
        let database = &self.cell.link.database;
        let mut details = Details::default();
        let mut union = Union::default();
        let columns = [&["uuid", &NODE_CHECKSUMS[0], &NODE_CHECKSUMS[1]], &COLUMNS[..]].concat();
        for chunk in nodes.chunks(CHUNK) {
            database.each(union.finish(), |row| self.take(row, &mut details)).await?;
            union.select_in(NODE, &columns, "compute_nodes WHERE uuid IN (?) AND deleted = 0", &List::of(chunk));
        }
        let mut unread: Vec<_> = hosts.into_iter().collect();
        loop {
            unread.sort_unstable();
            unread.dedup();
            details.hosts.extend(unread.iter().map(|host| (host.clone(), HostRows::default())));
            for chunk in unread.chunks(CHUNK) {
                self.select_hosts(&mut union, &List::of(chunk));
                database.each(union.finish(), |row| self.take(row, &mut details)).await?;
            }
            database.each(union.finish(), |row| self.take(row, &mut details)).await?;
            let hosts = details.nodes.values().filter_map(|row| Some(&row.node.as_ref()?.host));
            unread = hosts.filter(|host| !details.hosts.contains_key(*host)).cloned().collect();
            if unread.is_empty() {
                break;
            }
        }
        for HostInstances { uuids: instances, arriving, .. } in
            details.hosts.values_mut().map(|rows| &mut rows.instances)
        {
            for uuids in [instances, arriving] {
                uuids.sort_unstable();
                uuids.dedup();
                uuids.shrink_to_fit();
            }
        }
        Ok(details)
    }

    fn select_hosts(&self, union: &mut Union, hosts: &List) {
        let services = "services WHERE host IN (?) AND `binary` = 'nova-compute' AND deleted = 0";
        // Left to itself, the optimiser may prefer the index that begins with `deleted`, and scan every instance.
        let instances = "instances i WHERE i.host IN (?) AND i.deleted + 0 = 0";
        let moves = |end: &str| format!("migrations m WHERE m.{end}_compute IN (?) AND {UNFINISHED_MIGRATION}");
        union
            .select_in(SERVICE, &[&["host"], &service_columns()[..]].concat(), services, hosts)
            .select_in(INSTANCE, &["i.host", INSTANCE_CHECKSUM, "i.uuid"], instances, hosts)
            .select_in(ARRIVAL, &["m.dest_compute", ARRIVAL_CHECKSUM, "m.instance_uuid"], &moves("dest"), hosts)
            .select_in(DEPARTURE, &["m.source_compute", "m.uuid"], &moves("source"), hosts);
        if self.image_properties {
            let columns = ["i.host", PROPERTY_CHECKSUM, "s.`key`", "s.value"];
            union.select_in(PROPERTY, &columns, &format!("{PROPERTIES} AND i.host IN (?)"), hosts);
        }
    }

    fn take(&self, mut row: Fields, details: &mut Details) {
        let tag = row.sum();
        if tag == NODE {
            if let Some(uuid) = row.uuid() {
                let checksums = [row.sum(), row.sum()];
                let node = self.parser.node(uuid, self.cell.uuid, self.release, row);
                details.nodes.insert(uuid, NodeRow { checksums, node });
            }
            return;
        }
        let Some(host) = row.text().and_then(|host| details.hosts.get_mut(host.as_str())) else { return };
        if matches!(tag, INSTANCE | ARRIVAL | PROPERTY) {
            host.checksum += row.sum();
        }
        match tag {
            SERVICE => host.service = Some(self.service(&mut row)),
            INSTANCE => host.instances.uuids.extend(row.uuid()),
            ARRIVAL => host.instances.arriving.extend(row.uuid()),
            DEPARTURE => host.departures.extend(row.uuid()),
            _ => {
                if let (Some(key), Some(value)) = (row.text(), row.text())
                    && let Some(name) = key.strip_prefix("image_")
                {
                    let property = (self.parser.names.get(name), self.parser.names.get(&value));
                    *host.instances.image_properties.entry(property).or_default() += 1;
                }
            }
        }
    }

    pub fn service(&self, row: &mut Fields) -> Service {
        Service {
            disabled: row.flag(),
            disabled_reason: row.text().map(|reason| self.parser.names.get(&reason)),
            forced_down: row.flag(),
            // No time at all would mean "always up".
            last_seen: Some(row.time().unwrap_or_default()),
        }
    }
}

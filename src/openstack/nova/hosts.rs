//! Reads all about some of a cell's nodes and hosts.

use std::sync::LazyLock;

use foldhash::HashMap;
use uuid::Uuid;

use super::cells::CellMapping;
use super::migrations;
use super::nodes::{LARGE_COLUMNS, NodeParser, SMALL_COLUMNS};
use crate::database::{CHUNK, DbError, List, Row, RowError, Union, checksum_of, row_checksum, seconds};
use crate::model::{HostInstances, Name, Node, Service};

#[derive(Clone, Copy)]
enum Kind {
    Node,
    Service,
    Instance,
    Arrival,
    ImageProperty,
}

/// The columns `small_checksum` and `large_checksum`, which cover a node's small columns and its large ones.
pub static NODE_CHECKSUMS: LazyLock<[String; 2]> = LazyLock::new(|| {
    let small = checksum_of(&[&["id", "updated_at"], SMALL_COLUMNS].concat());
    [format!("{small} AS small_checksum"), format!("{} AS large_checksum", checksum_of(LARGE_COLUMNS))]
});
pub static LAST_SEEN: LazyLock<String> = LazyLock::new(|| seconds("COALESCE(last_seen_up, created_at)", "last_seen"));
pub const INSTANCE_CHECKSUM: &str = "CRC32(CONCAT(i.uuid, i.vm_state <=> 'soft-delete'))";
pub const ARRIVAL_CHECKSUM: &str = "CRC32(CONCAT(m.id, m.instance_uuid))";
pub const PROPERTY_CHECKSUM: &str = "CRC32(CONCAT_WS('=', s.`key`, s.value))";
/// Follows `instances i`. Like Nova, this takes deleted metadata rows too.
pub const PROPERTIES: &str = "STRAIGHT_JOIN instance_system_metadata s ON s.instance_uuid = i.uuid \
                              WHERE i.deleted = 0 AND s.`key` LIKE 'image|_%' ESCAPE '|'";
/// The only index that finds a host's live instances without its deleted ones, or those of other hosts.
pub const HOST_INDEX: &str = "instances_host_deleted_cleaned_idx";

/// A node's row as it was read.
pub struct NodeRow {
    pub checksums: [i64; 2],
    /// `None` if the node has not reported yet, or its row is corrupt.
    pub node: Option<Node>,
}

#[derive(Default)]
pub struct HostRows {
    pub service: Option<Service>,
    pub instances: HostInstances,
    /// The sum of the instances' checksums.
    pub checksum: i64,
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

/// The host, and the columns that [`HostReader::service`] reads.
pub fn service_columns() -> [&'static str; 5] {
    ["host", "disabled", "disabled_reason", "forced_down", &LAST_SEEN]
}

impl HostReader<'_> {
    /// Reads the nodes, the named hosts and the nodes' own hosts. No host is read before the nodes, or an instance that
    /// has just landed would count twice. Up to [`CHUNK`] of each take one round trip, unless a node turns out to be
    /// on a host that was not named.
    pub async fn read(&self, nodes: &[Uuid], hosts: impl IntoIterator<Item = Name>) -> Result<Details, DbError> {
        let database = &self.cell.link.database;
        let has_index = self.cell.link.has_host_index().await?;
        let mut details = Details::default();
        let mut union = Union::default();
        let columns = [&["uuid", &NODE_CHECKSUMS[0], &NODE_CHECKSUMS[1]], SMALL_COLUMNS, LARGE_COLUMNS].concat();
        // Each chunk is sent when the next is added, so that the last goes together with the first hosts.
        for chunk in nodes.chunks(CHUNK) {
            database.each(union.finish(), |kind, row| self.add(kind, row, &mut details)).await?;
            union.select_in(Kind::Node, &columns, "compute_nodes WHERE uuid IN (?) AND deleted = 0", &List::of(chunk));
        }
        let mut unread: Vec<_> = hosts.into_iter().collect();
        loop {
            unread.sort_unstable();
            unread.dedup();
            details.hosts.extend(unread.iter().map(|host| (host.clone(), HostRows::default())));
            for chunk in unread.chunks(CHUNK) {
                self.select_hosts(&mut union, &List::of(chunk), has_index);
                database.each(union.finish(), |kind, row| self.add(kind, row, &mut details)).await?;
            }
            database.each(union.finish(), |kind, row| self.add(kind, row, &mut details)).await?;
            let hosts = details.nodes.values().filter_map(|row| Some(&row.node.as_ref()?.host));
            unread = hosts.filter(|host| !details.hosts.contains_key(*host)).cloned().collect();
            if unread.is_empty() {
                break;
            }
        }
        for HostRows { instances, .. } in details.hosts.values_mut() {
            for uuids in [&mut instances.uuids, &mut instances.soft_deleted, &mut instances.arriving] {
                uuids.sort_unstable();
                uuids.dedup();
                uuids.shrink_to_fit();
            }
        }
        Ok(details)
    }

    fn select_hosts(&self, union: &mut Union<Kind>, hosts: &List, has_index: bool) {
        let services = "services WHERE host IN (?) AND `binary` = 'nova-compute' AND deleted = 0";
        // Left to itself, the optimiser may prefer the index that begins with `deleted`, and scan every instance.
        let table = if has_index { format!("instances i FORCE INDEX ({HOST_INDEX})") } else { "instances i".into() };
        let instances = format!("{table} WHERE i.host IN (?) AND i.deleted = 0");
        let arrivals = format!("{} AND m.dest_compute IN (?)", migrations::with_a_task());
        let instance = ["i.host", &row_checksum(INSTANCE_CHECKSUM), "i.uuid", "i.vm_state"];
        let arrival = ["m.dest_compute AS host", &row_checksum(ARRIVAL_CHECKSUM), "m.instance_uuid"];
        union
            .select_in(Kind::Service, &service_columns(), services, hosts)
            .select_in(Kind::Instance, &instance, &instances, hosts)
            .select_in(Kind::Arrival, &arrival, &arrivals, hosts);
        if self.image_properties {
            let columns = ["i.host", &row_checksum(PROPERTY_CHECKSUM), "s.`key`", "s.value"];
            union.select_in(Kind::ImageProperty, &columns, &format!("{table} {PROPERTIES} AND i.host IN (?)"), hosts);
        }
    }

    fn add(&self, kind: Kind, row: &Row, details: &mut Details) -> Result<(), RowError> {
        // SQL matches names regardless of case, so a row may be of a host that was not asked for.
        let host = row.nullable_text("host")?.and_then(|host| details.hosts.get_mut(&*host));
        match (kind, host) {
            (Kind::Node, _) => {
                if let Some(uuid) = row.uuid("uuid")? {
                    let checksums = [row.int("small_checksum")?, row.int("large_checksum")?];
                    let node = self.parser.node(uuid, self.cell.uuid, self.release, row);
                    details.nodes.insert(uuid, NodeRow { checksums, node });
                }
            }
            (_, None) => {}
            (Kind::Service, Some(host)) => host.service = Some(self.service(row)?),
            (Kind::Instance, Some(host)) => {
                host.checksum += row.int_or_zero("checksum")?;
                let uuid = row.uuid("uuid")?;
                host.instances.uuids.extend(uuid);
                if row.text_or_empty("vm_state")? == "soft-delete" {
                    host.instances.soft_deleted.extend(uuid);
                }
            }
            (Kind::Arrival, Some(host)) => {
                host.checksum += row.int_or_zero("checksum")?;
                host.instances.arriving.extend(row.uuid("instance_uuid")?);
            }
            (Kind::ImageProperty, Some(host)) => {
                host.checksum += row.int_or_zero("checksum")?;
                if let Some(name) = row.text_or_empty("key")?.strip_prefix("image_")
                    && let Some(value) = row.nullable_text("value")?
                {
                    let property = (self.parser.names.get(name), self.parser.names.get(&value));
                    *host.instances.image_properties.entry(property).or_default() += 1;
                }
            }
        }
        Ok(())
    }

    pub fn service(&self, row: &Row) -> Result<Service, RowError> {
        Ok(Service {
            disabled: row.flag("disabled")?,
            disabled_reason: row.nullable_text("disabled_reason")?.map(|reason| self.parser.names.get(&reason)),
            forced_down: row.flag("forced_down")?,
            // `None` would mean a host that is always up, so a row with no time counts as last seen in 1970.
            last_seen: Some(row.time("last_seen")?.unwrap_or_default()),
        })
    }
}

//! Facts that no decision needs, but that show why one goes wrong. Only the operator's commands read them.

use std::collections::BTreeSet;

use foldhash::HashMap;
use uuid::Uuid;

use crate::database::{CHUNK, List, Query, Row, RowError, Union};
use crate::model::Fault;
use crate::model::pci::PciPool;
use crate::openstack::Cloud;

impl Cloud {
    /// By host in lower case, the cell that it is mapped to.
    pub async fn host_mappings(&self) -> Result<HashMap<String, Option<Uuid>>, Fault> {
        let text = "SELECT h.host, c.uuid FROM host_mappings h LEFT JOIN cell_mappings c ON c.id = h.cell_id";
        let mapping = |row: &Row| Ok((row.text_or_empty("host")?.to_lowercase(), row.uuid("uuid")?));
        Ok(self.api.read(Query::new(text, []), mapping).await?.into_iter().collect())
    }

    /// By node, the PCI devices that its pools leave out: those of instances, and their parents and children. The table
    /// has a device's vendor, product and type, but not the tags of `[pci] device_spec`.
    pub async fn taken_devices(&self, cell: Uuid) -> Result<HashMap<Uuid, Vec<PciPool>>, Fault> {
        let text = "SELECT n.uuid, d.vendor_id, d.product_id, d.dev_type, d.numa_node, COUNT(*) AS devices \
                    FROM compute_nodes n JOIN pci_devices d ON d.compute_node_id = n.id AND d.deleted = 0 \
                    WHERE n.deleted = 0 AND d.status IN ('claimed', 'allocated', 'unclaimable', 'unavailable') \
                    GROUP BY n.uuid, d.vendor_id, d.product_id, d.dev_type, d.numa_node";
        let mut taken = HashMap::<Uuid, Vec<PciPool>>::default();
        let mut add = |(), row: &Row| {
            let tag = |name: &'static str| Ok((name.to_owned(), row.text_or_empty(name)?.into()));
            let pool = PciPool {
                count: row.int("devices")?.try_into().unwrap_or(u32::MAX),
                numa_node: row.nullable_int("numa_node")?.and_then(|id| id.try_into().ok()),
                tags: ["vendor_id", "product_id", "dev_type"].into_iter().map(tag).collect::<Result<_, RowError>>()?,
            };
            taken.entry(row.uuid("uuid")?.unwrap_or_default()).or_default().push(pool);
            Ok(())
        };
        for cell in self.cells().iter().filter(|it| it.uuid == cell) {
            cell.link.database.each(Query::new(text, []), &mut add).await?;
        }
        Ok(taken)
    }

    /// Those of some consumers that Nova has no use for on `host`. It has one for an instance that is there, being built
    /// or on the move, and for such an instance's migrations, one of which may hold its only allocation. Fails if a cell
    /// does not answer, since it might know them.
    pub async fn strays(&self, host: &str, consumers: &[Uuid]) -> Result<Vec<Uuid>, Fault> {
        let is_busy = "(i.task_state IS NOT NULL OR i.vm_state IN ('building', 'resized')) AS is_busy";
        let instances = "instances i WHERE i.uuid IN (?) AND i.deleted + 0 = 0";
        let migrations = "migrations m STRAIGHT_JOIN instances i ON i.uuid = m.instance_uuid WHERE m.uuid IN (?) AND i.deleted + 0 = 0";
        let if_wanted = |row: &Row| {
            let is_wanted = row.flag("is_busy")? || row.text_or_empty("host")?.eq_ignore_ascii_case(host);
            Ok(row.uuid("uuid")?.filter(|_| is_wanted))
        };
        let mut wanted = BTreeSet::new();
        for list in consumers.chunks(CHUNK).map(List::of) {
            // A build passes from the API database to its cell, so reading them in that order cannot miss it.
            let builds = Query::select_in(&["instance_uuid"], "build_requests WHERE instance_uuid IN (?)", &list);
            wanted.extend(self.api.read(builds, |row| row.uuid("instance_uuid")).await?);
            for cell in self.cells().iter() {
                let query = Union::default()
                    .select_in((), &["i.uuid", "i.host", is_busy], instances, &list)
                    .select_in((), &["m.uuid", "i.host", is_busy], migrations, &list)
                    .finish();
                wanted.extend(cell.link.database.read(query, if_wanted).await?);
            }
        }
        Ok(consumers.iter().copied().filter(|consumer| !wanted.contains(&Some(*consumer))).collect())
    }
}
